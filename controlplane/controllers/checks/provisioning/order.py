"""Builds the ProvisioningRequest and the PodTemplates for one attempt of one check."""

import copy
import hashlib
from functools import cached_property

from cache.model.workload import PodSetAssignment
from controlplane.controllers.checks.case import CheckedWorkload
from controlplane.controllers.checks.provisioning.config import Config
from controlplane.controllers.workloads import additions
from controlplane.controllers.workloads.draft import owner_reference
from controlplane.controllers.workloads.facts import Facts
from watchers.api.protocol import Kind, Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads.mirror import unpack
from watchers.workloads.needs import digest
from watchers.workloads.origin import versioned

REQUESTS = Kind("autoscaling.x-k8s.io/v1", "provisioningrequests")
TEMPLATES = Kind("v1", "podtemplates")

_PARAMETER_PREFIX = "provreq.kueue.x-k8s.io/"
_LONGEST_NAME = 253


def attempt_of(case: CheckedWorkload, check: str) -> int:
    return case.check(check).integer("retryCount", least=0) + 1


def request_name(case: CheckedWorkload, check: str) -> str:
    return _limited(f"{case.record.name}-{check}", f"-{attempt_of(case, check)}")


def _limited(stem: str, ending: str = "") -> str:
    if len(stem + ending) > _LONGEST_NAME:
        ending = f"-{hashlib.sha256(stem.encode()).hexdigest()[:8]}{ending}"
        stem = stem[: _LONGEST_NAME - len(ending)].rstrip(".")
    return stem + ending


class RequestedCapacity:
    def __init__(self, case: CheckedWorkload, check: str, config: Config, facts: Facts) -> None:
        assert case.workload.admission
        self._case, self._config, self._facts = case, config, facts
        self.name = request_name(case, check)
        self.sets = [
            assignment
            for template, assignment in zip(case.workload.templates, case.workload.admission.sets, strict=True)
            if assignment.size
            and (not config.resources or any(n and name in config.resources for name, n in template.pod.shape.requests))
        ]

    @cached_property
    def reservation(self) -> str:
        """An id of the quota reservation and the spec. A request cannot be edited, so a new spec needs a new one."""
        return f"{self._case.reservation}/{digest(self._spec)}"

    @property
    def template_names(self) -> list[str]:
        return list(self._merged)

    def request(self) -> Object:
        return self._object(REQUESTS, "ProvisioningRequest", self.name) | {"spec": self._spec}

    def template(self, name: str) -> Object:
        """Return the PodTemplate of this name. Raise ConflictError if the admission contradicts it."""
        assignment, record = self._merged[name][0], self._case.record
        template = copy.deepcopy(dict(record.pod_sets[assignment.name].child("template").raw))
        additions.add(template, record, assignment, self._facts)
        _make_valid(additions.made(template, "spec"))
        return self._object(TEMPLATES, "PodTemplate", name) | {"template": template}

    @cached_property
    def _merged(self) -> dict[str, list[PodSetAssignment]]:
        """The pod sets, grouped by the name of their PodTemplate."""
        groups: dict[str, list[PodSetAssignment]] = {}
        for assignment in self.sets:
            template = dict(self._case.record.pod_sets[assignment.name].child("template").raw)
            alike = self._config.likeness(template) if self._config.likeness else assignment.name
            flavors = sorted({flavor for (flavor, _), _ in assignment.each})
            groups.setdefault(digest([alike, flavors]), []).append(assignment)
        return {_limited(f"ppt-{self.name}-{group[0].name}"): group for group in groups.values()}

    @cached_property
    def _spec(self) -> Object:
        parameters = dict(self._config.parameters)
        for obj in (self._case.record.obj, *(unpack(each.packed) for each in self._case.owners[:1])):
            for key, value in Fields(obj).child("metadata").child("annotations").labels().items():
                if key.startswith(_PARAMETER_PREFIX):
                    parameters[key.removeprefix(_PARAMETER_PREFIX)] = value
        pod_sets = [
            {"podTemplateRef": {"name": name}, "count": sum(each.size for each in group)}
            for name, group in self._merged.items()
        ]
        spec = {"provisioningClassName": self._config.class_name, "podSets": pod_sets}
        return spec | ({"parameters": parameters} if parameters else {})

    def _object(self, api: Kind, kind: str, name: str) -> Object:
        record = self._case.record
        metadata = {
            "namespace": record.namespace,
            "name": name,
            "labels": {kueue_keys.MANAGED_LABEL: "true"},
            "annotations": {kueue_keys.MADE_FOR_ANNOTATION: versioned({"reservation": self.reservation})},
            "ownerReferences": [owner_reference(record.obj, controls=True)],
        }
        return {"apiVersion": api.api_version, "kind": kind, "metadata": metadata}


def _make_valid(spec: Object) -> None:
    """Make a pod spec valid. A Workload's template may lack what an operator fills in, and each pod's own volumes."""
    volumes = {each.text("name") for each in Fields(spec).children("volumes")}
    for key in spec.keys() & {"initContainers", "containers"}:
        containers = []
        for index, container in enumerate(Fields(spec).children(key)):
            named = {"name": container.text("name", f"{key.lower()}-{index}"), "image": container.text("image", "none")}
            uses = {
                field: [each.raw for each in container.children(field) if each.text("name") in volumes]
                for field in container.raw.keys() & {"volumeMounts", "volumeDevices"}
            }
            containers.append({**container.raw, **named, **uses})
        spec[key] = containers
