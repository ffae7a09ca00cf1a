"""Cuts an object down to what scheduling reads, so that a snapshot can be passed on."""

import re
from typing import Any

from watchers.api.protocol import Object
from watchers.manifests.document import DEEPEST

_OF_METADATA = (
    *("name", "namespace", "uid", "resourceVersion", "generation", "labels", "annotations", "ownerReferences"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "finalizers"),
)
_OF_POD = (
    *("containers", "initContainers", "nodeName", "nodeSelector", "affinity", "tolerations", "schedulerName"),
    *("topologySpreadConstraints", "runtimeClassName", "priorityClassName", "priority", "preemptionPolicy", "overhead"),
    *("resources", "resourceClaims", "volumes", "schedulingGates", "schedulingGroup", "hostNetwork", "hostUsers"),
    *("activeDeadlineSeconds", "terminationGracePeriodSeconds", "restartPolicy", "workloadRef"),
)
_OF_CONTAINER = ("name", "resources", "ports", "restartPolicy", "restartPolicyRules")
_OF_CONTAINER_STATUS = ("name", "resources", "allocatedResources")
_KEPT_UNDER = {
    "metadata": _OF_METADATA,
    "containers": _OF_CONTAINER,
    "initContainers": _OF_CONTAINER,
    "containerStatuses": _OF_CONTAINER_STATUS,
    "initContainerStatuses": _OF_CONTAINER_STATUS,
    "volumes": ("name", "persistentVolumeClaim", "ephemeral"),
    "conditions": ("type", "status", "reason", "lastTransitionTime"),
    "csi": ("driver", "volumeHandle"),
    "trainer": ("numNodes", "resourcesPerNode"),
}
_DROPPED = frozenset(
    (
        *("env", "envFrom", "command", "args", "image", "images", "entrypoint", "runtimeEnvYAML", "serveConfigV2"),
        *("rayStartParams", "gcsFaultToleranceOptions", "autoscalerOptions", "initializer", "plugins", "message"),
        *("parameters", "mountOptions", "flexVolume", "binaryData", "ephemeralContainerStatuses", "attachmentMetadata"),
        *("addresses", "nodeInfo", "podIP", "podIPs", "hostIPs", "providerID", "secretRef"),
    )
)
_VERBATIM = frozenset(
    ("labels", "matchLabels", "nodeSelector", "nodeLabels", "attributes", "minTaskMember", "resources")
)
"""Their keys are the user's own words."""
_READ_ANNOTATIONS = re.compile(
    r"(?!kubectl\.)([\w.-]+\.)?"
    r"(kubernetes\.io|k8s\.io|x-k8s\.io|volcano\.sh|koordinator\.sh|alibabacloud\.com|aliyun\.com|rouse\.scheduler)/.*"
    r"|(hami\.io|nvidia\.com)/.*|ALIYUN_COM_GPU.*|cpuset.*|cpu-policy|sla-waiting-time"
)


def trimmed(obj: Object) -> Object:
    data = {"data": obj["data"]} if obj["kind"] == "ConfigMap" and "data" in obj else {}
    kept: Object = _trimmed(_shallow(obj, DEEPEST), "")
    return kept | data


def _shallow(value: Any, levels: int) -> Any:
    """Return the value without its deepest levels.

    A custom resource can hold more levels than a file may, and one such object must not cost the snapshot."""
    if type(value) is list:
        return [_shallow(item, levels - 1) for item in value] if levels else None
    if type(value) is dict:
        return {key: _shallow(item, levels - 1) for key, item in value.items()} if levels else None
    return value


def _trimmed(value: Any, under: str) -> Any:
    if type(value) is list:
        return [_trimmed(item, under) for item in value]
    if type(value) is not dict or under in _VERBATIM:
        return value
    if under == "annotations":
        return {key: text for key, text in value.items() if _READ_ANNOTATIONS.fullmatch(key)}
    allowed = _OF_POD if under == "spec" and "containers" in value else _KEPT_UNDER.get(under, value)
    return {
        key: _trimmed(item, key)
        for key, item in value.items()
        if key in allowed and key not in _DROPPED and key != "data"
    }
