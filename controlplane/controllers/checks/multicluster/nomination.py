"""Chooses the workers that are offered a Workload."""

from controlplane.controllers.checks.case import CheckedWorkload
from controlplane.runtime.settings import Settings
from watchers.workloads import conditions as types

_AT_A_TIME = 3


def nominate(
    case: CheckedWorkload, check: str, clusters: list[str], usable: list[str], settings: Settings
) -> list[str]:
    """Set `status.nominatedClusterNames`, unless another controller does. Both lists are in order of preference."""
    record = case.record
    stored = record.status.texts("nominatedClusterNames")
    if settings.dispatch == "external":
        return list(stored)
    # An unreachable worker stays nominated, or its copy would lose its position in the queue.
    chosen = [name for name in clusters if name in stored]
    room = len(clusters)
    if settings.dispatch == "incremental":
        others = (each.seconds("lastTransitionTime") for each in record.checks if each.text("name") != check)
        began = max([record.conditions[types.QUOTA_RESERVED].since, *others])
        rounds = int(max(record.now - began, 0) // settings.dispatch_interval) + 1
        if (room := rounds * _AT_A_TIME) < len(clusters):
            case.wake_at(began + rounds * settings.dispatch_interval)
    chosen += [name for name in usable if name not in chosen][: max(room - len(chosen), 0)]
    if set(chosen) != set(stored):
        record.raw_status["nominatedClusterNames"] = chosen
    return chosen
