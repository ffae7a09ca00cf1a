"""Annotations of work that would change what its own scheduler does, and that Rouse does not honour."""

from collections.abc import Iterator

from watchers.readers.fields import Fields

_INSTEAD = {
    "sla-waiting-time": "a job that has waited for reserve-after gets a reservation",
    "volcano.sh/cooldown-time": "a QueuePolicy's runTime.min shields work from preemption",
    "volcano.sh/revocable-zone": "a Booking gives nodes to a queue for a time",
    "volcano.sh/jdb-min-available": "a PodDisruptionBudget limits evictions",
    "volcano.sh/jdb-max-unavailable": "a PodDisruptionBudget limits evictions",
    "volcano.sh/task-topology-affinity": "pod affinity keeps tasks together",
    "volcano.sh/task-topology-anti-affinity": "pod anti-affinity keeps tasks apart",
    "volcano.sh/vgpu-podgroup-policy": "shares are packed onto cards",
    "hami.io/gpu-scheduler-policy": "shares are packed onto cards",
    "hami.io/node-scheduler-policy": "the setting placement chooses among nodes",
}


def ignored_annotations(obj: Fields) -> Iterator[str]:
    annotations = obj.child("metadata").child("annotations")
    for key in sorted(_INSTEAD.keys() & annotations.raw.keys()):
        yield f"{annotations.path(key)} is ignored; in Rouse, {_INSTEAD[key]}"
