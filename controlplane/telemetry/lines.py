"""Brings a job's story up to date with the rejections and wakes of the line that it stands in.

A line keeps those itself. A job catches up when it is tried, leaves or is asked about, so a verdict costs the same
however many jobs share it.
"""

from collections.abc import Callable

from cache.backlog.backlog import Backlog, Line
from cache.backlog.job_events import Event, Moment
from cache.model.decision import Rejection, Verdict
from cache.state.cluster import ClusterState
from controlplane.telemetry.passes import LineWakes
from controlplane.telemetry.story import Story


class LineFollower:
    def __init__(self, view: ClusterState, backlog: Backlog, add: Callable[[Story, Moment], None]) -> None:
        self._view, self._backlog, self._add = view, backlog, add
        self._wakes = LineWakes()

    def follow(self, story: Story) -> None:
        old, line = story.line, self._backlog.line_of(story.key)
        if old and old.parks > story.heard:
            self._hear(story, old)
        if line is old:
            return
        if old:
            self._note_passes(story, old, old.wakes)
            self._wakes.left(old)
        story.line, story.changed = line, bool(story.told) and not (old and line and old.signature == line.signature)
        if line:
            story.heard, story.wakes = line.parks - line.parked, line.wakes
            story.latest = max(story.latest, self._view.now)
            if line.parked:
                self._hear(story, line)

    def tried(self, story: Story, line: Line, verdict: Verdict) -> None:
        self.follow(story)
        self._wakes.note(line, self._view.now)
        cause = "the watchdog tried it again" if line.overdue else line.woken_by
        self._note_passes(story, line, line.wakes - bool(line.woken_by))
        story.wakes = line.wakes
        # Each member of a gang changes it by coming, mostly to no effect.
        if story.changed:
            cause = (
                "" if isinstance(verdict, Rejection) and verdict.message == story.told else "it or its queue changed"
            )
        if story.told and cause:
            self._add(story, Moment(self._view.now, Event.WOKEN, cause))
            story.told = ""
        story.latest, story.changed = max(story.latest, self._view.now), False

    def passed_lately(self, story: Story) -> Moment | None:
        """For the wakes that its story does not have yet, since more may follow."""
        if not (story.told and story.line and story.line.wakes > story.wakes):
            return None
        passed = self._wakes.passed(story.line, story.wakes, story.line.wakes, self._view.now)
        return passed._replace(time=max(story.latest, passed.time))

    def _hear(self, story: Story, line: Line) -> None:
        for moment in line.rejections_since(story.heard):
            if moment.detail != story.told:
                self._note_passes(story, line, self._wakes.count_at(line, moment.time))
                self._add(story, moment)
            story.told, story.changed = moment.detail, False
        story.heard = line.parks

    def _note_passes(self, story: Story, line: Line, wakes: int) -> None:
        if story.told and wakes > story.wakes:
            self._add(story, self._wakes.passed(line, story.wakes, wakes, self._view.now))
        story.wakes = max(story.wakes, wakes)
