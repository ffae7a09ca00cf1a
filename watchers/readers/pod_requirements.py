"""What a pod's spec asks of a node. It is read once for all the pods, and all their events, that say the same."""

import marshal
from collections.abc import Sequence
from typing import Any, NamedTuple

from cache.model.resources import Resources
from cache.model.shape import ANY_ADDRESS, HostPort, NodePreference, NodeRule
from watchers.readers.fields import Fields, Raw
from watchers.readers.node_rules import read_node_preferences, read_node_rule
from watchers.readers.requests import effective_requests, is_sidecar, resized_requests, stated_requests

# The readers below are shown these fields and no others, so what is remembered cannot depend on anything else.
_OF_ANY_SPEC = ("resources", "overhead")
_OF_OUR_SPEC = (*_OF_ANY_SPEC, "nodeSelector", "affinity", "tolerations", "hostNetwork", "hostUsers")
_OF_CONTAINERS = ("name", "resources", "allocatedResources", "ports", "restartPolicy", "restartPolicyRules")
_CONTAINERS, _REPORTS = ("containers", "initContainers"), ("containerStatuses", "initContainerStatuses")
_MOST_KNOWN, _LONGEST_KNOWN = 1024, 4096


class Needs(NamedTuple):
    requests: Resources
    ports: tuple[HostPort, ...]
    rule: NodeRule | None
    """Only for a pod of ours."""
    preferences: tuple[NodePreference, ...]
    problem: str


_known: dict[bytes, Needs] = {}


def read_needs(spec: Fields, status: Fields, conditions: Sequence[Fields], *, bound: bool, ours: bool) -> Needs:
    excerpt = {"spec": _excerpt(spec.raw, _OF_OUR_SPEC if ours else _OF_ANY_SPEC, _CONTAINERS), "ours": ours}
    if bound and (reports := _excerpt(status.raw, ("resources", "allocatedResources"), _REPORTS)):
        reports["conditions"] = [each.raw for each in conditions if each.raw.get("type") == "PodResizePending"]
        excerpt["status"] = reports
    try:
        key = marshal.dumps(excerpt, 2)  # Later versions depend on reference counts.
    except ValueError:
        key = b""
    if (found := _known.get(key)) is None:
        found = _read(Fields(excerpt), ours=ours)
        if 0 < len(key) <= _LONGEST_KNOWN:
            if len(_known) >= _MOST_KNOWN:
                _known.clear()
            _known[key] = found
    if found.problem:
        spec.adopt(found.problem)
    return found


def read_ports(spec: Fields, containers: Sequence[Fields]) -> tuple[HostPort, ...]:
    found = set()
    for container in (*containers, *filter(is_sidecar, spec.children("initContainers"))):
        for port in container.children("ports"):
            if number := port.integer("hostPort", least=0):
                found.add(HostPort(number, port.text("protocol", "TCP"), port.text("hostIP", ANY_ADDRESS)))
    return tuple(sorted(found))


def _read(root: Fields, *, ours: bool) -> Needs:
    spec, status = root.child("spec"), root.child("status")
    containers = spec.children("containers")
    requests_of = resized_requests(spec, status, status.children("conditions")) if status.raw else stated_requests
    requests, ports = effective_requests(spec, containers, requests_of), read_ports(spec, containers)
    rule, preferences = (read_node_rule(spec, containers), read_node_preferences(spec)) if ours else (None, ())
    return Needs(requests, ports, rule, preferences, root.problem)


def _excerpt(holder: Raw, keys: Sequence[str], lists: Sequence[str]) -> dict[str, Any]:
    """Copy these keys, and the relevant fields of the containers in these lists.

    What is malformed is kept as it is, for the readers to report."""
    excerpt = {key: holder[key] for key in keys if key in holder}
    for key in lists:
        if type(items := holder.get(key)) is list:
            excerpt[key] = [
                {field: item[field] for field in _OF_CONTAINERS if field in item} if type(item) is dict else item
                for item in items
            ]
        elif items is not None:
            excerpt[key] = items
    return excerpt
