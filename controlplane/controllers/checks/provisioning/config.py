"""Reads a ProvisioningRequestConfig."""

from collections.abc import Callable
from typing import NamedTuple

from watchers.api.protocol import Object
from watchers.readers.fields import Fields, quote
from watchers.workloads.needs import needs_of
from watchers.workloads.operator_labels import is_operators

_MOST_PARAMETERS, _LONGEST_PARAMETER = 100, 255

Likeness = Callable[[Object], object]
"""Pod sets whose templates give equal values are merged in the request."""


def _whole(template: Object) -> object:
    """Return the whole template, except the labels with which an operator tells its roles apart."""
    metadata = Fields(template).child("metadata")
    labels = {key: value for key, value in metadata.child("labels").raw.items() if not is_operators(key)}
    return labels, metadata.child("annotations").raw, template.get("spec")


def _needs(template: Object) -> object:
    """Return the parts of the template that decide where its pods may run."""
    needs = needs_of(Fields(template).child("spec"))
    for container in (*needs["containers"], *needs["initContainers"]):
        if ports := [port for port in Fields(container).children("ports") if port.has("hostPort")]:
            container["ports"] = [port.raw for port in ports]
        else:
            container.pop("ports", None)
    return needs


_MERGE_POLICIES: dict[str, Likeness] = {
    "IdenticalPodTemplates": _whole,
    "IdenticalWorkloadSchedulingRequirements": _needs,
}


class Config(NamedTuple):
    class_name: str
    parameters: dict[str, str]
    resources: frozenset[str]
    """The managed resources. Empty stands for all."""
    retries: int
    first_pause: int
    longest_pause: int
    selectors: dict[str, str]
    """By node label, the detail of the request's status that gives its value."""
    likeness: Likeness | None
    problem: str

    def pause_after(self, attempt: int) -> int:
        return min(self.first_pause << min(attempt - 1, 32), self.longest_pause)


def read_config(name: str, spec: Fields) -> Config:
    retry, parameters = spec.child("retryStrategy"), spec.child("parameters").labels()
    if len(parameters) > _MOST_PARAMETERS:
        spec.note("parameters", f"has more than {_MOST_PARAMETERS} entries")
    for key, value in parameters.items():
        if len(value) > _LONGEST_PARAMETER:
            spec.child("parameters").reject(key, f"is longer than {_LONGEST_PARAMETER} characters")
    return Config(
        spec.required_text("provisioningClassName"),
        parameters,
        frozenset(spec.texts("managedResources")),
        retry.integer("backoffLimitCount", 3, least=0),
        retry.integer("backoffBaseSeconds", 60, least=0),
        retry.integer("backoffMaxSeconds", 1800, least=0),
        {
            each.required_text("key"): each.required_text("valueFromProvisioningClassDetail")
            for each in spec.child("podSetUpdates").children("nodeSelector")
        },
        spec.choice("podSetMergePolicy", _MERGE_POLICIES) if spec.text("podSetMergePolicy") else None,
        spec.problem and f"ProvisioningRequestConfig {quote(name)}: {spec.problem}",
    )
