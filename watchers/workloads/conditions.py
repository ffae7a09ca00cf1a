"""The conditions of a Workload, and the parts of its status that depend on time."""

from typing import NamedTuple

from watchers.readers.fields import Fields

QUOTA_RESERVED, ADMITTED, PODS_READY, FINISHED = "QuotaReserved", "Admitted", "PodsReady", "Finished"
EVICTED, PREEMPTED, REQUEUED, DEACTIVATION = "Evicted", "Preempted", "Requeued", "DeactivationTarget"

REPAIRING, GROWING, AMENDED = "Repairing", "Growing", "Amended"
"""Rouse's own: the workload lacks a node, it waits to grow, and its admission was last changed while it ran."""

# Reasons for an eviction, besides PREEMPTED.
PODS_READY_TIMEOUT, ADMISSION_CHECK, OUT_OF_SYNC = "PodsReadyTimeout", "AdmissionCheck", "OutOfSync"
CLUSTER_QUEUE_STOPPED, LOCAL_QUEUE_STOPPED = "ClusterQueueStopped", "LocalQueueStopped"
NODE_FAILURES = "NodeFailures"
DEACTIVATED = "Deactivated"
"""It is also the start of the reasons that name a cause."""

BACKING_OFF = (PODS_READY_TIMEOUT, ADMISSION_CHECK)
"""After these a Workload waits until `requeueAt`, and goes to the back of its queue."""


class Condition(NamedTuple):
    holds: bool = False
    reason: str = ""
    """Empty when there is no such condition."""
    message: str = ""
    since: int = 0


_ABSENT = Condition()


class Conditions(dict[str, Condition]):
    def __missing__(self, kind: str) -> Condition:
        return _ABSENT


def read_conditions(status: Fields) -> Conditions:
    conditions = Conditions()
    for each in status.children("conditions"):
        holds, since = each.text("status") == "True", each.seconds("lastTransitionTime")
        conditions[each.text("type")] = Condition(holds, each.text("reason"), each.text("message"), since)
    return conditions


PAST_RUNS, PAST_RUNS_V1BETA1 = "accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds"


def past_runs(status: Fields) -> int:
    """Return for how many seconds the Workload was admitted before."""
    return status.integer(PAST_RUNS, status.integer(PAST_RUNS_V1BETA1, least=0), least=0)


def time_left(spec: Fields, status: Fields) -> int | None:
    """Return what the execution limit allows to one admission."""
    limit = spec.integer("maximumExecutionTimeSeconds", least=1)
    return max(limit - past_runs(status), 0) if limit else None
