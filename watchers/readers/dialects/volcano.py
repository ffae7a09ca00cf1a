"""Volcano's PodGroups, and the group that it makes for the pods of one controller."""

from functools import lru_cache

from cache.model.gang import Counting, GangKey, GangRule, Membership
from cache.model.queue import VOLCANO_DEFAULT, QueueRef, Via
from cache.model.resources import Resources
from watchers.readers.dialects.declaration import Stated, read_minimum, read_name
from watchers.readers.dialects.volcano_layout import read_group_layout
from watchers.readers.fields import Fields
from watchers.readers.metadata import read_controller
from watchers.readers.requests import demand

FAMILY = "volcano"
_NAME = "scheduling.k8s.io/group-name"
_MINIMUM = "scheduling.volcano.sh/group-min-member"
_ROLE = "volcano.sh/task-spec"
_QUEUE = "scheduling.volcano.sh/queue-name"
_OF_NAMESPACE = "namespace/"
KEYS = frozenset((_NAME, _MINIMUM))


def read_membership(namespace: str, metadata: Fields, labels: Fields, annotations: Fields) -> Stated[Membership] | None:
    role = annotations.text(_ROLE).strip() or labels.text(_ROLE)
    if name := read_name(annotations, _NAME):
        return Stated(Membership(GangKey(namespace, name, FAMILY), role), annotations, _NAME)
    if annotations.has(_MINIMUM) and (controller := read_controller(metadata)):
        queue = _reference(namespace, annotations.text(_QUEUE))
        rule = GangRule(read_minimum(annotations, _MINIMUM) or 0, counting=Counting.RUNNING_AND_SUCCEEDED, queue=queue)
        gang = GangKey(namespace, f"podgroup-{controller}", FAMILY)
        return Stated(Membership(gang, role, rule), annotations, _MINIMUM)
    return None


def read_queue(namespace: str, spec: Fields, annotations: Fields) -> QueueRef | None:
    """What a pod says itself. Its group, if it has one, speaks first."""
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
    deposit = spec.child("minResources")
    return GangRule(
        minimum or 1,
        role_minimums=tuple(roles) if sum(count for _, count in roles) <= minimum else (),
        counting=Counting.RUNNING_AND_SUCCEEDED,
        priority_class=spec.text("priorityClassName"),
        queue=_reference(namespace, spec.text("queue")),
        deposit=_deposit(demand(deposit, deposit.amounts())),
        layout=read_group_layout(spec),
    )


def _deposit(stated: Resources) -> Resources:
    """Volcano's controller also lists each amount in a ResourceQuota's spelling, which is no resource."""
    return tuple(each for each in stated if not each[0].startswith(("requests.", "limits.", "count/")))
