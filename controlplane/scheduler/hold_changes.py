"""The holds that a round of planning has made or ended, until the ledger has them."""

from collections.abc import Callable

from cache.model.gang import JobKey
from cache.model.reservation import Hold
from cache.state.cluster import View


class HoldChanges:
    def __init__(self, view: View, owns: Callable[[str], bool]) -> None:
        self._view, self._holds, self._owns = view, view.holds, owns
        self._before: dict[JobKey, Hold | None] = {}
        self._stale: dict[JobKey, tuple[str, Hold | None]] = {}
        """For each job whose hold is out of date: its shard, and what the hold should be."""

    @property
    def any_stale(self) -> bool:
        return bool(self._stale) and any(self._owns(shard) for shard, _ in self._stale.values())

    def put(self, key: JobKey, hold: Hold | None) -> None:
        if (old := self._holds.by_job.get(key)) != hold:
            self._before.setdefault(key, old)
            self._holds.put(key, hold)

    def review(self, key: JobKey, *, waits: bool) -> None:
        hold = self._holds.by_job.get(key)
        wanted = hold if waits else self._for_foreign_pod(key, hold)
        if wanted != hold and (either := wanted or hold):
            self._stale[key] = either.shard, wanted
        else:
            self._stale.pop(key, None)

    def end_stale(self) -> None:
        """Ends the holds of jobs that have gone, and follows other schedulers' nominations."""
        for key, (shard, wanted) in list(self._stale.items()):
            if self._owns(shard):
                del self._stale[key]
                self.put(key, wanted)

    def take(self) -> tuple[list[tuple[JobKey, Hold | None]], Callable[[], None]]:
        """The changes, and what takes them back."""
        before, self._before = self._before, {}

        def restore() -> None:
            for key, hold in before.items():
                self._holds.put(key, hold)

        return [(key, self._holds.by_job.get(key)) for key in before], restore

    def _for_foreign_pod(self, key: JobKey, hold: Hold | None) -> Hold | None:
        """Returns the hold of another scheduler's waiting pod: its nomination, or else a reservation that it has."""
        view = self._view
        pod = view.pods.get(key) if isinstance(key, str) else None
        if pod is None or pod.ours or pod.terminating or pod.uid in view.footprints or view.workloads.seats_of(pod):
            return None
        if not pod.nominated:
            return hold if hold and hold.until else None
        places, rank = ((pod.nominated, pod.shape.requests),), (-pod.priority, 0, 0)  # Age does not outrank it.
        return Hold(key, pod.namespace, rank, places, (), made=pod.created, until=0, foreign=True)
