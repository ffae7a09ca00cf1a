"""The holds that a round of planning has made or ended, until the ledger has them."""

from collections.abc import Callable

from cache.model.gang import JobKey
from cache.model.hold import Hold
from cache.view.view import View


class HoldChanges:
    def __init__(self, view: View, owns: Callable[[str], bool]) -> None:
        self._holds, self._owns = view.holds, owns
        self._before: dict[JobKey, Hold | None] = {}
        self._stale: dict[JobKey, None] = {}

    @property
    def any_stale(self) -> bool:
        return bool(self._stale)

    def put(self, key: JobKey, hold: Hold | None) -> None:
        if (old := self._holds.by_job.get(key)) != hold:
            self._before.setdefault(key, old)
            self._holds.put(key, hold)

    def review(self, key: JobKey, *, waits: bool) -> None:
        hold = self._holds.by_job.get(key)
        if hold and not waits and self._owns(hold.shard):
            self._stale[key] = None
        else:
            self._stale.pop(key, None)

    def end_stale(self) -> bool:
        """Ends the holds of jobs that have gone. Returns whether there were any."""
        stale, self._stale = self._stale, {}
        for key in stale:
            self.put(key, None)
        return bool(stale)

    def take(self) -> tuple[list[tuple[JobKey, Hold | None]], Callable[[], None]]:
        """The changes, and what takes them back."""
        before, self._before = self._before, {}

        def restore() -> None:
            for key, hold in before.items():
                self._holds.put(key, hold)

        return [(key, self._holds.by_job.get(key)) for key in before], restore
