"""Explains why a job's layout cannot be met, and what would change that."""

from collections.abc import Iterable, Iterator

from cache.model.decision import Cause, Reason, Rejection
from cache.model.hints import Mask, QueueingHint, Room, Signal, Topic
from cache.model.topology import Level, Part
from controlplane.planning import explain
from controlplane.planning.topology.domain_capacity import (
    DomainCapacity,
    anchor_rows,
    loose_sets,
    required_level,
    room_by_domain,
    shared_code,
    widest_divisions,
)
from controlplane.planning.trial import Trial

_MOST_FAULTS = 2
_PODS, _SUBGROUP, _SLICE = "its pods", "each of its subgroups", "each of its slices"


class LayoutDiagnosis:
    def __init__(self, capacity: DomainCapacity) -> None:
        self._capacity, self._state = capacity, capacity.state
        self._rooms: dict[object, Room] = {}
        self._certain: list[Cause] = []
        self._likely: list[Cause] = []
        self._levels: list[Level] = []
        self._walk(capacity.root, capacity.state.nodes.traits.present, _PODS)

    def rejection(self, trial: Trial) -> Rejection:
        capacity = self._capacity
        plain = explain.no_arrangement(trial, list(dict.fromkeys(capacity.bounds)), max(capacity.job.minimums).pods)
        hints: list[QueueingHint] = [hint for hint in plain.hints if not isinstance(hint, Room)]
        hints += [Signal(Topic.NETWORK), *self._rooms.values()]
        hints += [signal for each in capacity.anti_affinities.values() for signal in each.hints]
        hints += [signal for bound in capacity.bounds if bound.exclusive for signal in bound.exclusive.hints]
        apart = [self._apart(term.level) for each in capacity.anti_affinities.values() for term in each.blocking]
        causes = tuple(dict.fromkeys((*(self._certain or self._likely), *apart)))
        others = (*trial.obstacles, *self._faults()) if causes else ()
        return plain._replace(causes=causes or plain.causes, others=others, hints=()).with_hints(*hints)

    def _walk(self, part: Part, allowed: Mask, noun: str) -> None:
        capacity, allowed = self._capacity, self._capacity.permitted(part, allowed)
        required_pods, level = capacity.required_pods(capacity.least(part)), required_level(part)
        rooms = {
            kind: list(self._rooms_of(part, kind, allowed, required_pods[kind])) for kind in capacity.pods(part.sets)
        }
        # Until what is lacking has come, nothing else can help the part.
        short = next((kind for kind in required_pods if all(room.found < room.needed for room in rooms[kind])), None)
        if level:
            causes = self._certain if short is not None and capacity.is_needed(part) else self._likely
            causes.append(self._cause(part, level, noun))
        for kind in {capacity.kind_of[index] for index in loose_sets(part)} if short is None else (short,):
            for room in rooms[kind]:
                key = kind, room.needed, id(room.domains), None if room.within is None else room.within.tobytes()
                self._rooms.setdefault(key, room)
        noun = _PODS if part is capacity.root else _SLICE if part.slices or noun == _SLICE else _SUBGROUP
        for each in self._distinct(part) if short is None else ():
            self._walk(each, allowed, noun)

    def _distinct(self, part: Part) -> Iterable[Part]:
        """Return the inner parts, with one standing for all subgroups or slices that are alike."""
        if part is self._capacity.root:
            return part.parts
        pods = self._capacity.pods
        return {(each.near, each.anchors, each.need, *pods(each.sets).items()): each for each in part.parts}.values()

    def _rooms_of(self, part: Part, number: int, allowed: Mask, pods: int) -> Iterator[Room]:
        capacity, needed = self._capacity, max(1, pods)
        rule, requests, usable, *_ = capacity.kinds[number]
        within, anchors = allowed & usable, anchor_rows(self._state, part)
        slots = self._state.nodes.slots(requests, within)
        if not (level := required_level(part)):
            yield Room(rule, requests, needed, int(slots.sum()), within)
            return
        for codes in widest_divisions(self._state, level):
            domains = codes == (shared_code(codes, anchors) or -1) if anchors else codes > 0
            found = room_by_domain(codes, slots * domains).max()
            yield Room(rule, requests, needed, int(found), within & domains, codes)

    def _cause(self, part: Part, level: Level, noun: str) -> Cause:
        self._levels.append(level)
        divisions, anchors = widest_divisions(self._state, level), anchor_rows(self._state, part)
        if not any(codes.any() for codes in divisions):
            text = f"no node is in a domain of {level}"
        elif not anchors:
            text = f"no single domain of {level} has room for {noun}"
        elif any(shared_code(codes, anchors) for codes in divisions):
            text = f"the domain of {level} in which its other pods run has no room"
        else:
            text = f"its pods that run are not in one domain of {level}"
        return Cause(Reason.NETWORK_TOPOLOGY, text)

    def _apart(self, level: Level) -> Cause:
        self._levels.append(level)
        if not self._state.topology.division(level).any():
            return Cause(Reason.NETWORK_TOPOLOGY, f"no node is in a domain of {level}")
        return Cause(Reason.NETWORK_TOPOLOGY, f"it needs domains of {level} without a group that it keeps apart from")

    def _faults(self) -> list[Cause]:
        problems = self._state.topology.tiers.problems if any(not level.label for level in self._levels) else {}
        first = sorted(problems.items())[:_MOST_FAULTS]
        return [Cause(Reason.NETWORK_TOPOLOGY, f"HyperNode {name}: {problem}") for name, problem in first]
