"""Volcano's PodGroups, and the group that it makes for the pods of one controller."""

from cache.model.gang import Counting, GangKey, GangRule, Membership
from watchers.readers.dialects.declaration import Stated, read_minimum, read_name
from watchers.readers.fields import Fields
from watchers.readers.metadata import read_controller
from watchers.readers.refusals import refuse_volcano_group

FAMILY = "volcano"
_NAME = "scheduling.k8s.io/group-name"
_MINIMUM = "scheduling.volcano.sh/group-min-member"
_ROLE = "volcano.sh/task-spec"
KEYS = frozenset((_NAME, _MINIMUM))


def read_membership(namespace: str, metadata: Fields, labels: Fields, annotations: Fields) -> Stated[Membership] | None:
    role = annotations.text(_ROLE).strip() or labels.text(_ROLE)
    if name := read_name(annotations, _NAME):
        return Stated(Membership(GangKey(namespace, name, FAMILY), role), annotations, _NAME)
    if annotations.has(_MINIMUM) and (controller := read_controller(metadata)):
        rule = GangRule(read_minimum(annotations, _MINIMUM) or 0, counting=Counting.RUNNING_AND_SUCCEEDED)
        gang = GangKey(namespace, f"podgroup-{controller}", FAMILY)
        return Stated(Membership(gang, role, rule), annotations, _MINIMUM)
    return None


def read_group_rule(spec: Fields) -> GangRule:
    minimum = spec.integer("minMember", least=0)
    tasks = spec.child("minTaskMember")
    roles = sorted((role, count) for role in tasks.raw if (count := tasks.integer(role, least=0)))
    refuse_volcano_group(spec)
    return GangRule(
        minimum or 1,
        role_minimums=tuple(roles) if sum(count for _, count in roles) <= minimum else (),
        counting=Counting.RUNNING_AND_SUCCEEDED,
        priority_class=spec.text("priorityClassName"),
    )
