"""The result of a simulation, as `-o json` prints it. Times are whole seconds from the start."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from cache.model.decision import Reason
from cache.model.resources import CPU, PODS
from controlplane.kube.writers.timestamps import stamp
from controlplane.scheduler.life_cycle import Status
from controlplane.simulator.apiserver.store import name_of
from controlplane.simulator.history import Timeline
from controlplane.simulator.roster import SimulatedJob, WaitReason
from controlplane.simulator.scenario import Scenario, Skipped
from controlplane.simulator.world import World
from watchers.api.protocol import Object

_MOST_POINTS = 500
_MOST_LOCATED = 10  # To find a line, a file may be read again.

Changes = dict[int, Counter[str]]
"""By time, what is added to each of several counts."""


def outcome_of(
    world: World, history: Timeline, scenario: Scenario, span: tuple[float, float], notes: list[str]
) -> Object:
    return _Outcome(world, history, *span).spelt(scenario, notes)


class _Outcome:
    def __init__(self, world: World, history: Timeline, start: float, end: float) -> None:
        self._world, self._history, self._roster, self._start = world, history, world.roster, start
        self._duration = round(end - start)
        self._standings = {entry: self._roster.standing(entry) for entry in self._roster.entries.values()}
        self._keys = _keys_of(self._standings)

    def spelt(self, scenario: Scenario, notes: list[str]) -> Object:
        stays, jobs = self._history.stays.values(), list(filter(None, map(self._job, self._standings)))
        standings = [(entry, each) for entry, each in self._standings.items() if each]
        left_alone = (Skipped(f"{e.kind} {e.namespace}/{e.name}", s.message) for e, s in standings if not s.reason)
        utilisation, use = self._utilisation()
        return {
            "start": stamp(self._start),
            "duration": self._duration,
            "placed": {stay.pod: stay.node for stay in stays if stay.placed},
            "waiting": {self._keys[entry]: self._waiting(entry, each) for entry, each in standings if each.reason},
            "alreadyBound": {stay.pod: stay.node for stay in stays if not stay.placed},
            "evictions": [
                {"time": self._at(each.time), "job": self._keys[each.entry], "what": each.what, "message": each.message}
                for each in self._history.evictions
            ],
            "jobs": jobs,
            "waits": _waits(jobs),
            "queues": {name: _waits(each) for name, each in _by_queue(jobs).items()},
            "nodes": len(self._world.state.nodes.traits.nodes) - self._world.state.nodes.traits.nodes.count(None),
            "utilisation": utilisation,
            "series": {"use": use, "waiting": _steps(_backlog(jobs)).get("waiting", [])},
            "skipped": [{"what": w, "count": n, "reason": why} for w, why, n in (*scenario.skipped, *left_alone)],
            "notes": [*scenario.notes, *notes, *self._notes(scenario), *islice(self._faults(scenario), _MOST_LOCATED)],
        }

    def _at(self, time: float) -> int:
        return round(time - self._start)

    def _waiting(self, entry: SimulatedJob, standing: WaitReason) -> Object:
        said = {"reason": str(standing.reason), "message": standing.message}
        return said | {"kind": entry.kind, "queue": self._roster.queue_of(entry)}

    def _job(self, entry: SimulatedJob) -> Object | None:
        course = self._history.courses[entry]
        if not (state := self._state(entry)):
            return None
        started = course.started or (course.admitted if state != "waiting" else None)
        return {
            "job": self._keys[entry],
            "kind": entry.kind,
            "queue": self._roster.queue_of(entry) or course.queue,
            "status": Status.FAILED.value if state == "evicted" else self._roster.status(entry).value,
            "state": state,
            "created": self._at(entry.created),
            "started": started and self._at(started),
            "ended": self._at(course.ended) if course.ended and state in ("finished", "evicted") else None,
            "wait": started and max(round(started - entry.created), 0),
            "evictions": course.evictions,
        }

    def _state(self, entry: SimulatedJob) -> str:
        """Return the job's state, which is empty if it was over before the start or has no pods to run."""
        course, standing = self._history.courses[entry], self._standings[entry]
        if standing:
            return "waiting" if standing.reason else "skipped"
        if any(pod.node and not pod.finished for pod in self._roster.pods_of(entry)):
            return "running"
        if any(each.admission for each in self._roster.workloads_of(entry)):
            return "admitted"
        if not course.ended:
            return ""
        return "evicted" if course.evictions and not (entry.run or any(entry.pods) or entry.workloads) else "finished"

    def _utilisation(self) -> tuple[Object, Object]:
        nodes, changes = self._world.state.nodes, defaultdict[int, Counter[str]](Counter)
        for stay in (each for each in self._history.stays.values() if nodes.get(each.node)):
            changes[self._at(stay.began)].update(dict(stay.requests))
            if stay.ended is not None:
                changes[self._at(stay.ended)].subtract(dict(stay.requests))
        used, figures, shares = _exact_steps(changes), {}, {}
        for name, offered in sorted(nodes.offered_in_total.items()):
            if not offered or name == PODS or not (name in used or name == CPU or "/" in name):
                continue
            steps, unit = used.get(name, [(0, 0)]), 1000 if name == CPU else 1
            area = sum(amount * (until - at) for (at, amount), (until, _) in pairwise([*steps, (self._duration, 0)]))
            figures[name] = {
                "capacity": offered / unit if offered % unit else offered // unit,
                "mean": round((area / self._duration if self._duration else steps[-1][1]) / offered, 4),
                "peak": round(max(amount for _, amount in steps) / offered, 4),
                "atEnd": round(steps[-1][1] / offered, 4),
            }
            shares[name] = [(at, round(amount / offered, 4)) for at, amount in _thinned(steps)]
        return figures, shares

    def _faults(self, scenario: Scenario) -> Iterator[str]:
        """Yield where in the files the invalid work is."""
        invalid = {entry: each for entry, each in self._standings.items() if each and each.reason == Reason.INVALID}
        named = {(entry.namespace, entry.name, entry.kind): entry for entry in invalid}
        named |= {(*name, "Pod"): entry for entry in invalid for name in entry.pods.values()}
        for item in scenario.work if invalid else ():
            entry = named.get((*name_of(item.obj), item.obj["kind"]))
            if entry and (standing := invalid.pop(entry, None)):
                yield f"{item.document.place}: {item.document.title}: {standing.message}"

    def _notes(self, scenario: Scenario) -> list[str]:
        world, notes = self._world, []
        if scenario.header and scenario.header.unread:
            notes.append(f"The snapshot lacks what its taker might not list: {', '.join(scenario.header.unread)}")
        if not any(world.state.nodes.traits.nodes):
            notes.append("The files hold no Node. To try quota alone, give --scheduler-name rouse")
        if lost := sum(not world.state.nodes.get(stay.node) for stay in self._history.stays.values()):
            notes.append(f"Pods that are bound to a node which the files lack: {lost}")
        if idle := sum(not self._state(entry) for entry in self._standings):
            notes.append(f"Jobs that had ended before the start, or have no pods to run: {idle}")
        if world.kubelets.overrun:
            notes.append(
                f"Pods or jobs that had outlived their run time, and so run for ever: {world.kubelets.overrun}"
            )
        problems = ((name, each.problem) for name, each in world.state.queues.accounts.items() if each.problem)
        notes += (f"{name} admits nothing: {problem.message}" for name, problem in problems if problem)
        return notes + [f"Passed over, as by the live Rouse: {each}" for each in world.unreadable]


def _keys_of(standings: dict[SimulatedJob, WaitReason | None]) -> dict[SimulatedJob, str]:
    """Return each job's key in the result.

    Of several kinds' objects with one name, one that waits gets the plain key."""
    taken: dict[str, SimulatedJob] = {}
    for entry in sorted(standings, key=lambda entry: not standings[entry]):
        plain = f"{entry.namespace}/{entry.name}"
        taken[f"{entry.namespace}/{entry.kind}/{entry.name}" if plain in taken else plain] = entry
    return {entry: key for key, entry in taken.items()}


def _by_queue(jobs: list[Object]) -> dict[str, list[Object]]:
    queues = defaultdict[str, list[Object]](list)
    for job in jobs:
        queues[job["queue"]].append(job)
    return dict(sorted(queues.items()))


def _waits(jobs: list[Object]) -> Object:
    """Return the figures of the waits of the jobs that started in the simulation."""
    waits = sorted(job["wait"] for job in jobs if job["started"] is not None and job["started"] >= 0)
    counts = {"started": len(waits), "waiting": sum(job["state"] == "waiting" for job in jobs)}
    shares = {"p50": 50, "p95": 95, "max": 100}
    return counts | {
        name: waits[-(-len(waits) * share // 100) - 1] if waits else None for name, share in shares.items()
    }


def _backlog(jobs: list[Object]) -> Changes:
    """Jobs that have arrived and never started."""
    changes = defaultdict[int, Counter[str]](Counter)
    for job in jobs:
        if job["started"] is not None or job["state"] == "waiting":
            changes[max(job["created"], 0)]["waiting"] += 1
        if job["started"] is not None:
            changes[max(job["started"], job["created"], 0)]["waiting"] -= 1
    return changes


def _exact_steps(changes: Changes) -> dict[str, list[tuple[int, int]]]:
    steps: dict[str, list[tuple[int, int]]] = {}
    for time in sorted(changes):
        for name, change in changes[time].items():
            line = steps.setdefault(name, [(0, 0)] if time else [])
            line.append((time, change + (line[-1][1] if line else 0)))
    return steps


def _steps(changes: Changes) -> dict[str, Sequence[tuple[int, int]]]:
    return {name: _thinned(line) for name, line in _exact_steps(changes).items()}


def _thinned(steps: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Keeps the last step of each short stretch of time."""
    if len(steps) <= _MOST_POINTS:
        return steps
    width = steps[-1][0] / _MOST_POINTS
    return [steps[0], *{int(step[0] / width): step for step in steps[1:]}.values()]
