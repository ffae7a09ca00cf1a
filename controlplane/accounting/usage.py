"""Reports what was used, from the daily totals."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from cache.model.queue_policy import period_around
from cache.model.resources import CPU
from cache.state.cluster import ClusterState
from cache.state.quota.meter import DAY, Day
from controlplane.insight.amounts import in_bytes, moment
from controlplane.insight.sight import Sight
from controlplane.runtime.steps import Steps

GROUPINGS = ("day", "queue", "namespace", "user")


def days_since(state: ClusterState, since: float, now: float) -> dict[int, Day]:
    """Return the days from the one that has `since` in it, with what is not stored yet."""
    meter = state.queues.meter
    return {start: day for start, day in sorted((meter.days | dict(meter.up_to(now))).items()) if start + DAY > since}


def usage(days: dict[int, Day], by: Sequence[str], sight: Sight) -> Steps[list[dict[str, Any]]]:
    """Return one row for each group, in hours of pieces, cores or GiB."""
    groups: dict[tuple[str, ...], Counter[str]] = {}
    for start, day in days.items():
        date = f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d}"
        for payer, used in day.totals.items():
            if sight.sees(payer[1]):
                named = dict(zip(GROUPINGS, (date, *payer), strict=True))
                groups.setdefault(tuple(named[each] for each in by), Counter()).update(used)
        yield
    return [
        {name: value or None for name, value in zip(by, key, strict=True)}
        | {"hours": {name: _hours(name, seconds) for name, seconds in sorted(used.items()) if seconds >= 0.5}}
        for key, used in sorted(groups.items())
    ]


def budgets(state: ClusterState, sight: Sight, now: float) -> list[dict[str, Any]]:
    rows = []
    for key, account in state.queues.accounts.items():
        policy, queues = account.queue.policy, [each.queue.id for each in account.subtree()]
        for resource, hours in policy.hours if sight.sees_queue(key) else ():
            start, end = period_around(now, policy.period)
            spent = _hours(resource, state.queues.meter.spent(queues, resource, start, now)[0])
            budget = {"hours": _hours(resource, 3600 * hours), "spent": spent, "renews": moment(end)}
            rows.append({"queue": key, "resource": resource, "period": policy.period} | budget)
    return rows


def _hours(resource: str, seconds: float) -> float:
    return round(seconds / 3600 / (1000 if resource == CPU else 2**30 if in_bytes(resource) else 1), 4)
