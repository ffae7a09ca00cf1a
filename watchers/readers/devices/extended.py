"""Extended resources that DRA backs. A pod gets them through one claim of its own, which its status names."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cache.model.device_asks import ClaimRequest
from cache.model.resources import Resources
from watchers.api.protocol import Object
from watchers.readers.devices.claims import read_claim_template
from watchers.readers.fields import Fields
from watchers.readers.requests import template_requests

STATUS = "extendedResourceClaimStatus"
_OF_A_CLASS = "deviceclass.resource.kubernetes.io/"
_ENTRY = "(extended resources)"  # No entry of `spec.resourceClaims` can have this name.


class ExtendedRequest(NamedTuple):
    name: str
    container: str
    resource: str
    device_class: str
    number: int


def class_behind(resource: str, backed: Mapping[str, str]) -> str:
    """Return the DeviceClass that a resource comes from, or the empty string. Each class has a resource of its name."""
    return resource.removeprefix(_OF_A_CLASS) if resource.startswith(_OF_A_CLASS) else backed.get(resource, "")


def requests_in(spec: Fields, backed: Mapping[str, str]) -> Iterator[ExtendedRequest]:
    for index, container in enumerate((*spec.children("initContainers"), *spec.children("containers"))):
        amounts = ((name, nanos // 10**9) for name, nanos in sorted(template_requests(container).items()))
        claimed = ((name, number) for name, number in amounts if number and class_behind(name, backed))
        for place, (name, number) in enumerate(claimed):
            request = f"container-{index}-request-{place}"
            yield ExtendedRequest(request, container.text("name"), name, class_behind(name, backed), number)


def claim_spec(requests: list[ExtendedRequest]) -> Object:
    def exactly(each: ExtendedRequest) -> Object:
        return {"deviceClassName": each.device_class, "allocationMode": "ExactCount", "count": each.number}

    return {"devices": {"requests": [{"name": each.name, "exactly": exactly(each)} for each in requests]}}


def of_template(spec: Fields, backed: Mapping[str, str]) -> tuple[ClaimRequest | None, set[str]]:
    """Return the claim that a pod of this template will get, and the resources that it stands for."""
    if not (requests := list(requests_in(spec, backed))):
        return None, set()
    made = read_claim_template({"spec": {"spec": claim_spec(requests)}})
    return ClaimRequest(_ENTRY, spec=made), {each.resource for each in requests}


def of_pod(status: Fields, namespace: str, uid: str) -> tuple[ClaimRequest, set[str]]:
    """Return the claim that a pod's status names, and the resources that it stands for."""
    stated = status.child(STATUS)
    resources = {each.text("resourceName") for each in stated.children("requestMappings")}
    return ClaimRequest(_ENTRY, f"{namespace}/{stated.text('resourceClaimName')}", uid), resources


def without(requests: Resources, resources: set[str]) -> Resources:
    return tuple(each for each in requests if each[0] not in resources)
