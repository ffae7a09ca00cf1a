"""A change to the admission of a workload that runs: other nodes for some pods, or quota and nodes for more."""

from itertools import groupby
from typing import NamedTuple

from cache.model.queue import Demand
from cache.model.workload import Admission, PodSetAssignment


class Amendment(NamedTuple):
    """A repair or growth of an admission. The job planned for it asks only for the missing pods."""

    admission: Admission
    """The current admission, less the pods that are no longer needed."""
    nodes: tuple[tuple[str, ...], ...]
    """For each pod set, the node of each rank. A repair fills those that are empty."""
    anchors: tuple[frozenset[str], ...]
    """For each pod set, the nodes that its missing pods must be near."""
    paid: Demand
    """The part of the missing pods' demand that the workload is charged already."""
    repairs: bool

    def applied(self, addition: Admission) -> Admission:
        """Return the whole admission, given that of the missing pods."""
        sets = zip(self.admission.sets, self.nodes, addition.sets, strict=True)
        return self.admission._replace(sets=tuple(self._merged(*each) for each in sets))

    def _merged(self, old: PodSetAssignment, ranks: tuple[str, ...], more: PodSetAssignment) -> PodSetAssignment:
        new = iter(by_rank(more))
        names = [*(name or next(new, "") for name in ranks), *new]
        size = old.size if self.repairs else old.size + more.size
        return PodSetAssignment(old.name, size, old.each or more.each, in_runs(names))


def by_rank(assignment: PodSetAssignment) -> list[str]:
    return [node for node, pods in assignment.nodes for _ in range(pods)]


def in_runs(names: list[str]) -> tuple[tuple[str, int], ...]:
    return tuple((name, len(list(run))) for name, run in groupby(names) if name)
