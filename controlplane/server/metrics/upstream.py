"""Rouse's metrics under the names that the dashboards and alerts of Kueue and Volcano use."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from cache.model.queue import queue_name
from controlplane.server.metrics import queues, waits
from controlplane.telemetry.series import Family, Histogram, Labels, Readings

Reading = float | Histogram
Own = Mapping[str, str]
"""The labels of one of Rouse's series."""


class Alias(NamedTuple):
    name: str
    source: Family
    labels: Mapping[str, str]
    """Each value is a format of the source's labels, and of `name` and `cohort`, which are the queue's and its
    parent's."""
    where: Callable[[Own], bool] = lambda _: True
    value: Callable[[Reading], Reading] = lambda reading: reading


def _times(factor: float) -> Callable[[Reading], Reading]:
    def scaled(reading: Reading) -> Reading:
        if isinstance(reading, Histogram):
            return Histogram([bound * factor for bound in reading.bounds], reading.counts, reading.total * factor)
        return reading * factor

    return scaled


def _count(reading: Reading) -> Reading:
    return sum(reading.counts) if isinstance(reading, Histogram) else reading


def _is_workload(own: Own) -> bool:
    return own["kind"] == "workload"


def _amounts(word: str, source: Family) -> Iterator[Alias]:
    """Yield Volcano's three series for one figure of a queue. It counts all but memory in thousandths."""
    name = f"volcano_queue_{word}"
    yield Alias(f"{name}_milli_cpu", source, _QUEUE_NAME, lambda own: own["resource"] == "cpu", _times(1000))
    yield Alias(f"{name}_memory_bytes", source, _QUEUE_NAME, lambda own: own["resource"] == "memory")
    labels = _QUEUE_NAME | {"resource": "{resource}"}
    yield Alias(f"{name}_scalar_resources", source, labels, lambda own: "/" in own["resource"], _times(1000))


_CLUSTER_QUEUE, _QUEUE_NAME = {"cluster_queue": "{name}"}, {"queue_name": "{name}"}
_IN_COHORT = _CLUSTER_QUEUE | {"cohort": "{cohort}"}
_RESOURCE = _IN_COHORT | {"flavor": "{flavor}", "resource": "{resource}"}
_LOCAL_QUEUE = {"namespace": "{namespace}", "name": "{local}"}
_AWAKE = Family("queue_awake_jobs", "", ("queue",))
ALIASES = (
    Alias("kueue_pending_workloads", _AWAKE, _CLUSTER_QUEUE | {"status": "active"}),
    Alias("kueue_pending_workloads", queues.QUEUE_PARKED, _CLUSTER_QUEUE | {"status": "inadmissible"}),
    Alias("kueue_admitted_active_workloads", queues.QUEUE_CHARGED, _CLUSTER_QUEUE),
    Alias("kueue_reserving_active_workloads", queues.QUEUE_CHARGED, _CLUSTER_QUEUE),
    Alias("kueue_cluster_queue_status", queues.QUEUE_ACTIVE, _CLUSTER_QUEUE | {"status": "active"}),
    Alias(
        "kueue_cluster_queue_status",
        queues.QUEUE_ACTIVE,
        _CLUSTER_QUEUE | {"status": "pending"},
        value=lambda up: not up,
    ),
    Alias("kueue_cluster_queue_nominal_quota", queues.NOMINAL, _RESOURCE),
    Alias("kueue_cluster_queue_resource_usage", queues.USED, _RESOURCE),
    Alias("kueue_cluster_queue_resource_reservation", queues.USED, _RESOURCE),
    Alias("kueue_cluster_queue_weighted_share", queues.QUEUE_SHARE, _IN_COHORT, value=_times(1000)),
    Alias("kueue_admitted_workloads_total", waits.WAITS, _CLUSTER_QUEUE, _is_workload, _count),
    Alias("kueue_admission_wait_time_seconds", waits.WAITS, _CLUSTER_QUEUE, _is_workload),
    Alias("kueue_evicted_workloads_total", waits.EVICTED, _CLUSTER_QUEUE | {"reason": "{reason}"}),
    Alias("kueue_finished_workloads_total", waits.FINISHED, _CLUSTER_QUEUE),
    Alias("kueue_local_queue_pending_workloads", queues.LOCAL_WAITING, _LOCAL_QUEUE | {"status": "active"}),
    Alias("kueue_local_queue_admitted_active_workloads", queues.LOCAL_RUNNING, _LOCAL_QUEUE),
    *_amounts("allocated", queues.USED),
    *_amounts("deserved", queues.NOMINAL),
    *_amounts("capacity", queues.LIMIT),
    *_amounts("real_capacity", queues.LIMIT),
    Alias("volcano_queue_share", queues.QUEUE_SHARE, _QUEUE_NAME),
    Alias("volcano_unschedule_job_count", queues.QUEUE_PARKED, {}),
    Alias("volcano_total_preemption_attempts", waits.PREEMPTED, {}),
    Alias("volcano_e2e_job_scheduling_latency_milliseconds", waits.WAITS, {}, value=_times(1000)),
)
_KINDS = {"kueue": ("ClusterQueue/",), "volcano": ("Queue/", "NamespaceQueue/")}


def upstream_readings(readings: Readings, owns: Callable[[str], bool]) -> Readings:
    """Return the aliases of these readings. Only a queue's owner gives its gauges, since dashboards add replicas up."""
    parked, parents = readings[queues.QUEUE_PARKED], {key[0]: key[1] for key in readings[queues.QUEUE_ACTIVE]}
    awake = {key: _sum(jobs, _times(-1)(parked[key])) for key, jobs in readings[queues.QUEUE_WAITING].items()}
    found: Readings = {}
    for alias in ALIASES:
        project, _, name = alias.name.partition("_")
        description = f"From rouse_{queues.QUEUE_WAITING.name if name == 'pending_workloads' else alias.source.name}"
        series = found.setdefault(Family(name, description, tuple(alias.labels), f"{project}_"), {})
        for values, reading in (awake if alias.source is _AWAKE else readings[alias.source]).items():
            own = dict(zip(alias.source.labels, values, strict=True))
            queue = own.get("queue")
            if queue is not None and not (
                queue.startswith(_KINDS[project]) and (alias.source in waits.FAMILIES or owns(queue))
            ):
                continue
            if alias.where(own):
                names = {
                    "local": own.get("name"),
                    "name": queue_name(queue or ""),
                    "cohort": queue_name(parents.get(queue or "", "")),
                }
                labels: Labels = tuple(each.format_map(own | names) for each in alias.labels.values())
                value = alias.value(reading)
                series[labels] = _sum(series[labels], value) if labels in series else value
    return found


def _sum(one: Reading, other: Reading) -> Reading:
    if isinstance(one, Histogram) and isinstance(other, Histogram):
        return Histogram(
            one.bounds, [a + b for a, b in zip(one.counts, other.counts, strict=True)], one.total + other.total
        )
    assert not (isinstance(one, Histogram) or isinstance(other, Histogram))
    return one + other
