"""Defines the managed flavors and priority classes."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from cache.model.node import Node
from watchers.api.protocol import Kind, Object
from watchers.queues.queue_kinds import FLAVOR
from watchers.readers.fields import Fields, Raw
from watchers.workloads.kinds import WORKLOAD_PRIORITY_CLASSES

MANAGED_BY = "rouse.scheduler/managed-by"
"""A label, whose value is the instance."""
HARDWARE = "rouse.scheduler/hardware"
"""An annotation, `v1:<label>=<value>`, from which a GPU flavor can be restored while it has no nodes."""
_HARDWARE_FORMAT = "v1:"

WHY = "Rouse manages it while the setting managed-resources is on. For other values, make one under another name"

FLAVORS, CLASSES = FLAVOR.api, WORKLOAD_PRIORITY_CLASSES
KIND_NAMES = {FLAVORS: "ResourceFlavor", CLASSES: "WorkloadPriorityClass"}
_CONTENT = {FLAVORS: ("spec",), CLASSES: ("value", "description")}

# The clouds' labels come first: a node has them from its start, and autoscalers know them for a pool without nodes.
_SUFFIX_BY_LABEL = {
    "cloud.google.com/gke-accelerator": "-gke",
    "eks.amazonaws.com/instance-gpu-name": "-eks",
    "karpenter.k8s.aws/instance-gpu-name": "-karpenter",
    "k8s.amazonaws.com/accelerator": "-aws",
    "karpenter.azure.com/sku-gpu-name": "-aks",
    "aliyun.accelerator/nvidia_name": "-ack",
    "nvidia.com/gpu.product": "",
    "amd.com/gpu.product-name": "",
    "beta.amd.com/gpu.product-name": "-beta",
}
_GPU_TOLERATIONS = [
    {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "amd.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "sku", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"},
]


class ManagedObject(NamedTuple):
    api: Kind
    name: str
    content: Object
    hardware: str = ""

    def describes(self, obj: Raw, instance: str) -> bool:
        return essence(self.api, obj) == essence(self.api, self.manifest(instance, {}))

    def manifest(self, instance: str, metadata: Object) -> Object:
        """Return the object to write, keeping whatever else `metadata` has."""
        notes = {key: value for key, value in metadata.get("annotations", {}).items() if key != HARDWARE}
        own = {
            "name": self.name,
            "labels": metadata.get("labels", {}) | {MANAGED_BY: instance},
            "annotations": notes | ({HARDWARE: self.hardware} if self.hardware else {}),
        }
        head = {"apiVersion": self.api.api_version, "kind": KIND_NAMES[self.api], "metadata": metadata | own}
        return head | self.content


class Model(NamedTuple):
    label: str
    value: str

    def flavors(self) -> tuple[ManagedObject, ManagedObject]:
        """Return the flavor under its plain name, and under a hashed one for when another model has taken that."""
        hardware = f"{_HARDWARE_FORMAT}{self.label}={self.value}"
        content = {"spec": {"nodeLabels": {self.label: self.value}, "tolerations": _GPU_TOLERATIONS}}
        name = f"gpu-{re.sub('[^a-z0-9]+', '-', self.value.lower())}{_SUFFIX_BY_LABEL[self.label]}"
        digest = hashlib.sha256(hardware.encode()).hexdigest()[:6]
        plain = ManagedObject(FLAVORS, name, content, hardware)
        return plain, plain._replace(name=f"{name}-{digest}")


FIXED = (
    # A flavor can ask for labels but not for their absence, and CPU nodes have none in common.
    ManagedObject(FLAVORS, "cpu", {"spec": {}}),
    ManagedObject(CLASSES, "low", {"value": 100, "description": "Work that can wait. Managed by Rouse."}),
    ManagedObject(CLASSES, "medium", {"value": 1000, "description": "Everyday work. Managed by Rouse."}),
    ManagedObject(CLASSES, "high", {"value": 10000, "description": "Urgent work. Managed by Rouse."}),
)


def models(nodes: Iterable[Node | None]) -> list[Model]:
    found = set()
    for node in filter(None, nodes):
        if label := next((label for label in _SUFFIX_BY_LABEL if node.labels.get(label)), None):
            found.add(Model(label, node.labels[label]))
    return sorted(found)


def essence(api: Kind, obj: Raw) -> list[object]:
    """Return the parts of an object that Rouse manages."""
    metadata = Fields(obj).child("metadata")
    marks = metadata.child("labels").text(MANAGED_BY), metadata.child("annotations").text(HARDWARE)
    return [*marks, *(obj.get(key) or None for key in _CONTENT[api])]


def item_of(api: Kind, obj: Raw, instance: str) -> ManagedObject | None:
    """Return the definition of a managed object. Return None for a user's object, or a copy under another name."""
    metadata = Fields(obj).child("metadata")
    if metadata.child("labels").text(MANAGED_BY) != instance:
        return None
    hardware = metadata.child("annotations").text(HARDWARE)
    label, _, value = hardware.removeprefix(_HARDWARE_FORMAT).partition("=")
    flavors = Model(label, value).flavors() if label in _SUFFIX_BY_LABEL else ()
    return next((item for item in (*FIXED, *flavors) if (item.api, item.name) == (api, metadata.text("name"))), None)
