"""Which nodes are down or gone, and which have failed lately."""

from collections.abc import Callable

from cache.model.pod import Pod
from cache.model.selectors import CORDON
from cache.state.journal import Journal
from cache.state.nodes.table import NodeTable

REMEMBERED_FOR = 24 * 3600
_WIDESPREAD = 0.55  # With this part of the nodes down, the fault is more likely the control plane's, as for Kubernetes.


class NodeHealth:
    def __init__(self, journal: Journal, nodes: NodeTable, clock: Callable[[], float]) -> None:
        self._journal, self._nodes, self._clock = journal, nodes, clock
        self.failed_at: dict[str, float] = {}
        """By node, when it last went down or came back."""
        self._up: set[str] = set()
        self._down: set[str] = set()
        self._gone: set[str] = set()
        """The deleted nodes that still have pods."""
        self._changed: set[str] = set()
        self.is_widespread = False
        """Whether so many nodes were down at the last `take_changed` that none of them counts as lost."""
        self._next_tidying = 0.0
        nodes.followers += (self._follow,)

    def has_lost(self, pod: Pod) -> bool:
        """Return whether a bound pod is of no more use to its job, and its node is to blame."""
        if pod.terminating:
            return self.has_closed(pod)
        is_out = pod.node in self._gone or (pod.node in self._down and not pod.outlasts_outage)
        return pod.has_faulty_device or (is_out and not self.is_widespread)

    def has_closed(self, pod: Pod) -> bool:
        """Return whether the pod's node would not take it again."""
        if (node := self._nodes.get(pod.node)) is None:
            return pod.node in self._gone
        if pod.ours and not self._nodes.traits.usable(pod.shape.rule)[self._nodes.rows[pod.node]]:
            return True
        offered = dict(node.allocatable)
        has_shrunk = any(amount > offered.get(name, amount) for name, amount in pod.shape.requests)
        return node.is_down or CORDON in node.taints or pod.has_faulty_device or has_shrunk

    def take_changed(self, now: float) -> set[str]:
        """Return the nodes whose pods are to be looked at again."""
        if now >= self._next_tidying:
            self._next_tidying = now + 600
            self.failed_at = {name: time for name, time in self.failed_at.items() if time + REMEMBERED_FOR > now}
        if not self._changed:
            return self._changed
        self._gone = {name for name in self._gone if name in self._nodes.rows}
        changed, self._changed = self._changed, set()
        is_widespread = len(self._down) > max(2, _WIDESPREAD * (len(self._down) + len(self._up)))
        if is_widespread != self.is_widespread:
            self.is_widespread, changed = is_widespread, changed | self._down
        return changed

    def _follow(self, row: int) -> None:
        if self._journal.muted:
            return
        name, node = self._nodes.names[row], self._nodes.traits.nodes[row]
        was_up = name in self._up
        self._changed.add(name)
        self._up.discard(name)
        self._down.discard(name)
        self._gone.discard(name)
        if node is None:
            self._gone.add(name)
            self.failed_at.pop(name, None)
            return
        (self._down if node.is_down else self._up).add(name)
        failed_at = self._clock() if was_up and node.is_down else max(node.recovered_at, self.failed_at.get(name, 0))
        if failed_at and failed_at + REMEMBERED_FOR > self._clock():
            self.failed_at[name] = failed_at
