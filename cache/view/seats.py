"""The room that an admitted workload keeps on nodes until its pods come."""

from collections.abc import Callable
from itertools import islice

from cache.model.pod import Pod
from cache.model.workload import SetGrant
from cache.view.counts import bump
from cache.view.footprint import Footprint
from cache.view.nodes import NodeTable


class Seats:
    """Of one template. Each seat is taken once: a pod that replaces a finished one finds room like any other."""

    def __init__(self, nodes: NodeTable, charge: Callable[[Footprint, int], None], grant: SetGrant, pod: Pod) -> None:
        self._nodes, self._charge, self._shape, self._matches = nodes, charge, pod.shape, pod.matches
        self.grant = grant
        self.free: dict[str, int] = {}
        """By node."""
        self.taken: dict[str, str] = {}
        """By the pod's uid, the node whose seat it took."""
        for node, pods in grant.nodes:
            self._offer(node, pods)

    def footprint(self, node: str) -> Footprint:
        return Footprint(self._nodes.row(node), self._shape.requests, self._shape, self._matches)

    def next_free(self, pod: Pod, most: int) -> list[str]:
        """Seats that the pod can really take, a node's name for each."""
        seats = (node for node, pods in self.free.items() if self._serves(node, pod) for _ in range(pods))
        return list(islice(seats, most))

    def take(self, pod: Pod, node: str) -> None:
        if pod.uid not in self.taken and self.free:
            if node not in self.free:  # It went elsewhere, most likely because its seat had become useless.
                node = next((each for each in self.free if not self._serves(each, pod)), next(iter(self.free)))
            self.taken[pod.uid] = node
            self._offer(node, -1)

    def give_back(self, uid: str) -> None:
        if node := self.taken.pop(uid, ""):
            self._offer(node, 1)

    def restate(self, pod: Pod) -> None:
        """Follows a change of the template, or of the rules that select it."""
        if (pod.shape, pod.matches) != (self._shape, self._matches):
            old = [(self.footprint(node), pods) for node, pods in self.free.items()]
            self._shape, self._matches = pod.shape, pod.matches
            for (footprint, pods), node in zip(old, self.free, strict=True):
                self._charge(self.footprint(node), pods)
                self._charge(footprint, -pods)

    def close(self) -> None:
        for node, pods in list(self.free.items()):
            self._offer(node, -pods)

    def _offer(self, node: str, pods: int) -> None:
        bump(self.free, node, pods)
        self._charge(self.footprint(node), pods)

    def _serves(self, node: str, pod: Pod) -> bool:
        row = self._nodes.rows[node]
        usable = self._nodes.traits.usable(pod.shape.rule)
        return bool(usable[row]) and not self._nodes.overdrawn(row, self._shape.requests)
