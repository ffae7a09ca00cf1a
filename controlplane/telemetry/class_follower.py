"""Brings a job's story up to date with the rejections and wakes of its equivalence class.

The class keeps those itself. A job catches up when it is tried, leaves or is asked about, so a decision costs the
same however many jobs share it.
"""

from collections.abc import Callable

from cache.backlog.backlog import Backlog
from cache.backlog.equivalence_class import EquivalenceClass
from cache.backlog.job_events import JobEvent, Moment
from cache.model.decision import Decision, Rejection
from cache.state.cluster import ClusterState
from controlplane.telemetry.story import Story, counted

_WAKES_KEPT = 8


class ClassFollower:
    def __init__(self, state: ClusterState, backlog: Backlog, add: Callable[[Story, Moment], None]) -> None:
        self._state, self._backlog, self._add = state, backlog, add
        self._wakes: dict[EquivalenceClass, dict[int, tuple[float, str]]] = {}
        """The time and the cause of each class's last wakes, by their numbers."""

    def follow(self, story: Story) -> None:
        """Add the rejections that the story has missed, and move it to the job's present class."""
        old, eq_class = story.eq_class, self._backlog.class_of(story.key)
        if old and old.parks > story.heard:
            self._hear(story, old)
        if eq_class is old:
            return
        if old:
            self._note_passes(story, old, old.wakes)
            if not old.jobs:
                self._wakes.pop(old, None)
        same = old and eq_class and old.signature == eq_class.signature
        story.eq_class, story.changed = eq_class, bool(story.told) and not same
        if eq_class:
            story.heard, story.wakes = eq_class.parks - eq_class.parked, eq_class.wakes
            story.latest = max(story.latest, self._state.now)
            if eq_class.parked:
                self._hear(story, eq_class)

    def tried(self, story: Story, eq_class: EquivalenceClass, decision: Decision) -> None:
        self.follow(story)
        if eq_class.woken_by:
            kept = self._wakes.setdefault(eq_class, {})
            kept.setdefault(eq_class.wakes, (self._state.now, eq_class.woken_by))
            if len(kept) > _WAKES_KEPT:
                del kept[next(iter(kept))]
        cause = "the watchdog tried it again" if eq_class.overdue else eq_class.woken_by
        self._note_passes(story, eq_class, eq_class.wakes - bool(eq_class.woken_by))
        story.wakes = eq_class.wakes
        # Each member of a gang changes it by coming, mostly to no effect.
        if story.changed:
            cause = (
                "" if isinstance(decision, Rejection) and decision.message == story.told else "it or its queue changed"
            )
        if story.told and cause:
            self._add(story, Moment(self._state.now, JobEvent.WOKEN, cause))
            story.told = ""
        story.latest, story.changed = max(story.latest, self._state.now), False

    def passed_lately(self, story: Story) -> Moment | None:
        """Return one moment for the wakes that the story does not have yet, since more may follow."""
        if not (story.told and story.eq_class and story.eq_class.wakes > story.wakes):
            return None
        passed = self._passed(story, story.eq_class, story.eq_class.wakes)
        return passed._replace(time=max(story.latest, passed.time))

    def _hear(self, story: Story, eq_class: EquivalenceClass) -> None:
        for moment in eq_class.rejections_since(story.heard):
            if moment.detail != story.told:
                earlier = (number for number, (time, _) in self._wakes.get(eq_class, {}).items() if time <= moment.time)
                self._note_passes(story, eq_class, max(earlier, default=0))
                self._add(story, moment)
            story.told, story.changed = moment.detail, False
        story.heard = eq_class.parks

    def _note_passes(self, story: Story, eq_class: EquivalenceClass, wakes: int) -> None:
        if story.told and wakes > story.wakes:
            self._add(story, self._passed(story, eq_class, wakes))
        story.wakes = max(story.wakes, wakes)

    def _passed(self, story: Story, eq_class: EquivalenceClass, wakes: int) -> Moment:
        """Return one moment for the wakes up to this number in which the job's turn did not come."""
        time, cause = self._wakes.get(eq_class, {}).get(wakes, (self._state.now, eq_class.woken_by))
        text = f"jobs like it were woken {counted(wakes - story.wakes, 'time')}, and its turn did not come"
        return Moment(time, JobEvent.PASSED, f"{text}; last cause: {cause}" if cause else text)
