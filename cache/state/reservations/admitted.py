"""The room that an admitted workload keeps on nodes while it waits for a pod."""

from collections import Counter
from collections.abc import Callable
from itertools import chain, islice

from cache.model.pod import Pod
from cache.model.reservation import NodeAssignment, VolumeChoice
from cache.model.workload import PodSetAssignment
from cache.state.counts import bump
from cache.state.footprint import Footprint
from cache.state.nodes.table import NodeTable
from cache.state.nodes.volume_supply import VolumeSupply


class NodeAssignments:
    """The node assignments of one template.

    A pod that ends leaves its assignment to the next, as long as the workload needs that many."""

    def __init__(
        self,
        nodes: NodeTable,
        supply: VolumeSupply,
        charge: Callable[[Footprint, int], None],
        admission: PodSetAssignment,
        pod: Pod,
    ) -> None:
        self._nodes, self._charge, self._shape, self._matches = nodes, charge, pod.shape, pod.matches
        self.admission, self._needed = admission, admission.size
        self.reserved = True
        """Whether free assignments keep their room. False from a timeout until an assignment is reopened."""
        self.free: dict[str, int] = {}
        """By node."""
        self.taken: dict[str, str] = {}
        """By the pod's uid, the node whose assignment it took."""
        self._lapsed: dict[str, int] = {}
        self._supply = supply
        self._volumes: dict[str, tuple[VolumeChoice, ...]] = {}
        """The volumes that are kept for its claims, by node. No object stores them, so each replica chooses."""
        for node, pods in admission.nodes:
            self._change_free(node, pods)

    def footprint(self, node: str) -> Footprint:
        return Footprint(
            self._nodes.row(node), self._shape.requests, self._shape, self._matches, self._volumes.get(node, ())
        )

    def assignments(self) -> list[NodeAssignment]:
        """Return the assignments that no pod has taken."""
        shape, matches, volumes = self._shape, self._matches, self._volumes
        return [
            NodeAssignment(node, shape.requests, (), volumes.get(node, ()), (), n, shape, matches)
            for node, n in self.free.items()
        ]

    def next_free(self, pod: Pod, most: int) -> list[str]:
        """Return the nodes of up to `most` free assignments that the pod can take."""
        assigned = (node for node, pods in self.free.items() if self._serves(node, pod) for _ in range(pods))
        return list(islice(assigned, most))

    def kept(self) -> Counter[str]:
        """Return the assignments that no pod has, with those that have lapsed."""
        return Counter(self.free) + Counter(self._lapsed)

    def take(self, pod: Pod, node: str) -> None:
        if pod.uid in self.taken:
            return
        if node not in self.free and node not in self._lapsed:
            # It went elsewhere, most likely because its assignment had become useless.
            useless = (each for each in self.free if not self._serves(each, pod))
            node = next(chain(useless, self.free, self._lapsed), node)
        self.taken[pod.uid] = node
        if node in self.free:
            self._change_free(node, -1)
        elif node in self._lapsed:
            bump(self._lapsed, node, -1)

    def give_back(self, uid: str) -> None:
        """Free the node assignment of a pod that was never bound."""
        if node := self.taken.pop(uid, ""):
            if self.reserved:
                self._change_free(node, 1)
                self._trim()
            else:
                bump(self._lapsed, node, 1)

    def reopen(self, pod: Pod) -> bool:
        """Free the node assignment of a bound pod that has ended. Return whether any assignment is free now."""
        if self.taken.pop(pod.uid, ""):
            self._change_free(pod.node, 1)
        else:  # It ended unseen, as before a restart, so any of the assignments may be the one that it left.
            while self._lapsed:
                self._change_free(*self._lapsed.popitem())
        self._trim()
        return bool(self.free)

    def restate(self, pod: Pod, size: int) -> None:
        """Follow a change of the template, of the rules that select it, or of how many pods are still needed."""
        self._needed = min(size, self.admission.size)
        self._trim()
        if (pod.shape, pod.matches) != (self._shape, self._matches):
            old = [(self.footprint(node), pods) for node, pods in self.free.items()]
            self._shape, self._matches = pod.shape, pod.matches
            for (footprint, pods), node in zip(old, self.free, strict=True):
                self._charge(self.footprint(node), pods)
                self._charge(footprint, -pods)

    def choose_volumes(self) -> None:
        """Follow a change of the claims or the volumes. A choice that is still good stays."""
        for node, pods in self.free.items() if self._shape.volumes else ():
            old = self.footprint(node)
            if (chosen := self._supply.choices(self._shape, old.row)) != old.volumes:
                self._volumes[node] = chosen
                self._charge(self.footprint(node), pods)
                self._charge(old, -pods)

    def lapse(self) -> None:
        self.reserved = False
        for node, pods in list(self.free.items()):
            bump(self._lapsed, node, pods)
            self._change_free(node, -pods)

    def _trim(self) -> None:
        spare = sum(self.free.values()) + len(self.taken) - self._needed
        while spare > 0 and self.free:
            node, pods = next(reversed(self.free.items()))
            self._change_free(node, -min(pods, spare))
            spare -= pods

    def _change_free(self, node: str, pods: int) -> None:
        if self._shape.volumes and node not in self.free:
            self._volumes[node] = self._supply.choices(self._shape, self._nodes.row(node))
        bump(self.free, node, pods)
        self._charge(self.footprint(node), pods)

    def _serves(self, node: str, pod: Pod) -> bool:
        row = self._nodes.rows[node]
        usable = self._nodes.traits.usable(pod.shape.rule)
        return bool(usable[row]) and not self._nodes.overdrawn(row, self._shape.requests)
