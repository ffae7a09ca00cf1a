"""Rouse's own QueuePolicy, which applies to a queue of any dialect."""

from collections.abc import Mapping
from typing import NamedTuple

from cache.model.queue import Problem, Queue, QueueId
from cache.model.queue_policy import Period, QueuePolicy
from watchers.queues.common import Assembly, invalid, read_amounts
from watchers.queues.queue_kinds import Key
from watchers.readers.fields import Fields, Raw
from watchers.readers.own_fields import check_known, read_queue_id
from watchers.readers.quantity import clamp
from watchers.readers.terms import read_duration

_PERIODS: dict[str, Period] = {"day": "day", "week": "week", "month": "month"}


class StatedPolicy(NamedTuple):
    created: int
    queue: QueueId
    policy: QueuePolicy
    problem: Problem | None


def read_policy(key: Key, obj: Raw) -> StatedPolicy:
    root = Fields(obj)
    spec = root.child("spec")
    run_time, per_user, budget = spec.child("runTime"), spec.child("perUser"), spec.child("budget")
    check_known(spec, ("queue", "runTime", "perUser", "budget", "priorityClasses"))
    check_known(run_time, ("default", "max", "min"))
    check_known(per_user, ("max", "maxWaiting"))
    check_known(budget, ("period", "hours"))
    spec.required_text("queue")
    default, most, least = (read_duration(run_time, name) for name in ("default", "max", "min"))
    for name, value in (("default", default), ("min", least)):
        if value and most and value > most:
            run_time.reject(name, "is above max")
    policy = QueuePolicy(
        key.name,
        default,
        most,
        least,
        tuple(sorted(read_amounts(per_user.child("max")).items())),
        per_user.integer("maxWaiting", 1, least=1) if per_user.has("maxWaiting") else None,
        budget.choice("period", _PERIODS, "month") or "month",
        _read_hours(budget.child("hours")),
        spec.texts("priorityClasses"),
    )
    queue = read_queue_id(spec, "queue")
    return StatedPolicy(root.child("metadata").seconds("creationTimestamp"), queue, policy, invalid(key, root))


def _read_hours(hours: Fields) -> tuple[tuple[str, float], ...]:
    """Read a budget to the second. Other amounts are rounded up to whole pieces."""
    return tuple((name, clamp(3600 * hours.nanos(name), name) / 3600) for name in sorted(read_amounts(hours)))


def apply(policies: Mapping[Key, StatedPolicy], queues: dict[QueueId, Queue]) -> Assembly:
    """Give each queue its oldest policy, even one that is only partly readable. Return the policies' problems."""
    made, first = Assembly(), dict[QueueId, Key]()
    for key, (_, queue, policy, problem) in sorted(policies.items(), key=lambda each: (each[1].created, each[0].name)):
        if queue not in queues:
            problem = problem or Problem("QueueNotFound", f"{key}: spec.queue: there is no {queue}")
        elif first.setdefault(queue, key) != key:
            problem = Problem("Duplicate", f"{key}: spec.queue: the older {first[queue]} is for {queue}")
        else:
            queues[queue] = queues[queue]._replace(policy=policy)
        if problem:
            made.problems[key] = problem
    return made
