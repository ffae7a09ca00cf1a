"""Why a job's layout cannot be met, and what would change that."""

from collections.abc import Iterable, Iterator

from cache.model.decision import Cause, Reason, Rejection
from cache.model.hints import Mask, Room, Signal, Topic, Wake
from cache.model.topology import Level, Part
from controlplane.planning import explain
from controlplane.planning.topology.domain_capacity import Terrain, loose_sets, room_by_domain, shared_code
from controlplane.planning.trial import Trial

_MOST_FAULTS = 2
_PODS, _SUBGROUP, _SLICE = "its pods", "each of its subgroups", "each of its slices"


class Wait:
    def __init__(self, terrain: Terrain) -> None:
        self._terrain, self._view = terrain, terrain.view
        self._rooms: dict[object, Room] = {}
        self._certain: list[Cause] = []
        self._likely: list[Cause] = []
        self._levels: list[Level] = []
        self._walk(terrain.root, terrain.view.nodes.traits.present, _PODS)

    def rejection(self, trial: Trial) -> Rejection:
        terrain = self._terrain
        plain = explain.no_arrangement(trial, list(dict.fromkeys(terrain.bounds)), max(terrain.job.needs).pods)
        wakes: list[Wake] = [wake for wake in plain.wakes if not isinstance(wake, Room)]
        wakes += [Signal(Topic.NETWORK), *self._rooms.values()]
        wakes += [signal for each in terrain.distances.values() for signal in each.wakes]
        wakes += [signal for bound in terrain.bounds if bound.exclusive for signal in bound.exclusive.wakes]
        apart = [self._apart(term.level) for each in terrain.distances.values() for term in each.binding]
        causes = tuple(dict.fromkeys((*(self._certain or self._likely), *apart)))
        others = (*trial.obstacles, *self._faults()) if causes else ()
        return plain._replace(causes=causes or plain.causes, others=others, wakes=()).waking(*wakes)

    def _walk(self, part: Part, allowed: Mask, noun: str) -> None:
        terrain, allowed = self._terrain, self._terrain.permitted(part, allowed)
        musts, hard = terrain.musts(terrain.least(part)), bool(part.near and part.near.hard)
        rooms = {kind: list(self._rooms_of(part, kind, allowed, musts[kind])) for kind in terrain.pods(part.sets)}
        # Until what is lacking has come, nothing else can help the part.
        short = next((kind for kind in musts if all(room.found < room.needed for room in rooms[kind])), None)
        if hard:
            causes = self._certain if short is not None and terrain.is_needed(part) else self._likely
            causes.append(self._cause(part, noun))
        for kind in {terrain.kind_of[index] for index in loose_sets(part)} if short is None else (short,):
            for room in rooms[kind]:
                key = kind, room.needed, id(room.domains), None if room.within is None else room.within.tobytes()
                self._rooms.setdefault(key, room)
        for each in self._distinct(part) if short is None else ():
            self._walk(
                each, allowed, _PODS if part is terrain.root else _SLICE if part.slices or noun == _SLICE else _SUBGROUP
            )

    def _distinct(self, part: Part) -> Iterable[Part]:
        """Of subgroups or slices that are alike, one stands for all."""
        if part is self._terrain.root:
            return part.parts
        pods = self._terrain.pods
        return {(each.near, each.anchors, each.need, *pods(each.sets).items()): each for each in part.parts}.values()

    def _rooms_of(self, part: Part, number: int, allowed: Mask, pods: int) -> Iterator[Room]:
        terrain, needed = self._terrain, max(1, pods)
        rule, requests, usable, *_ = terrain.kinds[number]
        within, ladder, anchors = allowed & usable, terrain.ladder(part), terrain.anchors(part)
        slots = self._view.nodes.slots(requests, within)
        if not (part.near and part.near.hard):
            yield Room(rule, requests, needed, int(slots.sum()), within)
            return
        for codes in (ladder.rungs[rung] for rung in ladder.widest):
            domains = codes == (shared_code(codes, anchors) or -1) if anchors else codes > 0
            found = room_by_domain(codes, slots * domains).max()
            yield Room(rule, requests, needed, int(found), within & domains, codes)

    def _cause(self, part: Part, noun: str) -> Cause:
        assert part.near
        level, ladder, anchors = part.near.level, self._terrain.ladder(part), self._terrain.anchors(part)
        self._levels.append(level)
        rungs = [ladder.rungs[rung] for rung in ladder.widest]
        if not any(codes.any() for codes in rungs):
            text = f"no node is in a domain of {level}"
        elif not anchors:
            text = f"no single domain of {level} has room for {noun}"
        elif any(shared_code(codes, anchors) for codes in rungs):
            text = f"the domain of {level} in which its other pods run has no room"
        else:
            text = f"its pods that run are not in one domain of {level}"
        return Cause(Reason.NETWORK_TOPOLOGY, text)

    def _apart(self, level: Level) -> Cause:
        self._levels.append(level)
        if not self._view.topology.division(level).any():
            return Cause(Reason.NETWORK_TOPOLOGY, f"no node is in a domain of {level}")
        return Cause(Reason.NETWORK_TOPOLOGY, f"it needs domains of {level} without a group that it keeps apart from")

    def _faults(self) -> list[Cause]:
        problems = self._view.topology.tiers.problems if any(not level.label for level in self._levels) else {}
        first = sorted(problems.items())[:_MOST_FAULTS]
        return [Cause(Reason.NETWORK_TOPOLOGY, f"HyperNode {name}: {problem}") for name, problem in first]
