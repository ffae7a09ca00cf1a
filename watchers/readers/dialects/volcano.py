"""Volcano's PodGroups, and the group that it makes for the pods of one controller."""

from functools import lru_cache

from cache.model.gang import Counting, GangKey, GangRule, Membership
from cache.model.queue import VOLCANO_DEFAULT, QueueRef, Via
from cache.model.resources import Resources
from watchers.readers.dialects import coscheduling
from watchers.readers.dialects.declaration import Stated, read_minimum, read_name
from watchers.readers.dialects.volcano_layout import MODE, TIER, read_group_layout, read_pod_layout
from watchers.readers.fields import Fields
from watchers.readers.metadata import read_controller
from watchers.readers.requests import demand

FAMILY = "volcano"
_NAME = "scheduling.k8s.io/group-name"
_MINIMUM = "scheduling.volcano.sh/group-min-member"
_ROLE = "volcano.sh/task-spec"
_QUEUE = "scheduling.volcano.sh/queue-name"
_PER_CONTROLLER = "podgroup-"
ALLOCATION_GATE = "scheduling.volcano.sh/queue-allocation-gate"
_OF_NAMESPACE = "namespace/"
KEYS = frozenset((_NAME, _MINIMUM, MODE, TIER))


def read_membership(namespace: str, metadata: Fields, labels: Fields, annotations: Fields) -> Stated[Membership] | None:
    role = annotations.text(_ROLE).strip() or labels.text(_ROLE)
    layout = read_pod_layout(annotations)
    if name := read_name(annotations, _NAME):
        # Volcano's controller reads the minimum only from the owner, and makes a group of 1 if the template has it.
        is_stated = name.startswith(_PER_CONTROLLER) and annotations.has(_MINIMUM)
        minimum = (read_minimum(annotations, _MINIMUM) or 0) if is_stated else 0
        rule = GangRule(minimum, layout=layout, overrides_group=is_stated) if layout or is_stated else None
        return Stated(Membership(GangKey(namespace, name, FAMILY), role, rule), annotations, _NAME)
    if annotations.has(_MINIMUM) and (owner := read_controller(metadata)):
        key, minimum = _MINIMUM, read_minimum(annotations, _MINIMUM) or 0
        queue = _reference(namespace, annotations.text(_QUEUE))
        rule = GangRule(
            minimum, counting=Counting.RUNNING_AND_SUCCEEDED, queue=queue, layout=layout, overrides_group=True
        )
    elif layout and layout.near and (layout.near.hard or coscheduling.KEYS.isdisjoint({*labels.raw, *annotations.raw})):
        # A mere wish does not contest the gang that another dialect gives the pod.
        key, owner = TIER, read_controller(metadata) or metadata.text("uid")
        rule = GangRule(1, counting=Counting.RUNNING, layout=layout)
    else:
        return None
    return Stated(Membership(GangKey(namespace, _PER_CONTROLLER + owner, FAMILY), role, rule), annotations, key)


def is_per_controller(gang: GangKey) -> bool:
    """Return whether this is the group that Volcano makes for the pods of one controller."""
    return gang.family == FAMILY and gang.name.startswith(_PER_CONTROLLER)


def read_queue(namespace: str, spec: Fields, annotations: Fields) -> QueueRef | None:
    """Return the queue that a pod names itself. The queue of its group, if it has one, takes precedence."""
    if annotations.has(_QUEUE) or annotations.has(_NAME) or spec.raw.get("schedulerName") == "volcano":
        return _reference(namespace, annotations.text(_QUEUE))
    return None


@lru_cache(maxsize=4096)
def _reference(namespace: str, text: str) -> QueueRef:
    name = text.strip() or VOLCANO_DEFAULT
    if name.startswith(_OF_NAMESPACE):
        return QueueRef(Via.NAMESPACE_QUEUE, namespace, name.removeprefix(_OF_NAMESPACE))
    return QueueRef(Via.VOLCANO_QUEUE, namespace, name)


def read_group_rule(namespace: str, spec: Fields) -> GangRule:
    minimum = spec.integer("minMember", least=0)
    tasks = spec.child("minTaskMember")
    roles = sorted((role, count) for role in tasks.raw if (count := tasks.integer(role, least=0)))
    min_resources = spec.child("minResources")
    layout = read_group_layout(spec)
    subgroups = layout.subgroups if layout else ()
    return GangRule(
        max(minimum, sum(each.least * each.size for each in subgroups), 1),
        role_minimums=tuple(roles) if sum(count for _, count in roles) <= minimum else (),
        counting=Counting.RUNNING_AND_SUCCEEDED,
        priority_class=spec.text("priorityClassName"),
        queue=_reference(namespace, spec.text("queue")),
        group_charge=_group_charge(demand(min_resources, min_resources.amounts())),
        whole=any(each.size > 1 or each.least for each in subgroups),
        layout=layout,
    )


def _group_charge(stated: Resources) -> Resources:
    """Return the amounts without the copies that Volcano's controller adds in a ResourceQuota's spelling."""
    return tuple(each for each in stated if not each[0].startswith(("requests.", "limits.", "count/")))
