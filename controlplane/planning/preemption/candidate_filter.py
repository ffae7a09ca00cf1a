"""Skips the running pods whose eviction could not help a job. On a full node, that is most of them."""

from collections.abc import Container
from functools import cached_property

from cache.model.pod import Pod
from cache.model.queue import FlavorResource, QueueId
from cache.state.cluster import ClusterState
from cache.state.footprint import Footprint
from cache.state.quota.queues import Charge
from controlplane.planning import constraints
from controlplane.planning.options import Option
from controlplane.planning.preemption.victim_groups import is_leaving


class CandidateFilter:
    """A cheap test that may pass a useless pod, but never skips a useful one."""

    def __init__(self, state: ClusterState, option: Option, queues: Container[QueueId] | None) -> None:
        """`queues` are those in which queued work may be evicted. None means all."""
        self._state, self._job, self._queues = state, option.job, queues
        job, sets = option.job, option.on_nodes.sets if option.on_nodes else ()
        self._wanted, self._rules = job.total(sets), [each.shape.rule for each in sets]
        self._any_helps = bool(job.min_free) or any(
            constraints.concern(state, each) or each.queue not in ("", job.queue) for each in sets
        )
        self._account = state.queues.accounts.get(job.queue)
        self._demand = dict(option.demand)
        self._short: dict[FlavorResource, bool] = {}
        self._scarce: dict[int, set[str]] = {}
        self.pods_checked = 0

    def passes(self, uid: str) -> bool:
        state = self._state
        self.pods_checked += 1
        pod, footprint = state.pods.get(uid), state.footprints.get(uid)
        if pod is None or footprint is None:
            return True
        workload = state.workloads.covering(pod)
        charged = workload.uid if workload else uid
        if self._may_help(pod, footprint, state.queues.charges.get(uid) or state.queues.charges.get(charged)):
            return True
        # What is leaving frees room in any queue, and without it that queue may no longer borrow.
        return pod.terminating or (
            (workload is not None or uid in state.reservations.by_victim) and is_leaving(state, charged)
        )

    def is_in_the_way(self, queue: QueueId) -> bool:
        """Return whether the queue uses anything that the job lacks, in quota or on some node."""
        if self._any_helps or self._scarce_somewhere - {name for _, name in self._demand}:  # Not all of it is counted.
            return True
        used = (fr for fr, amount in self._state.queues.accounts[queue].taken.items() if amount)
        return any(fr[1] in self._scarce_somewhere or self._is_short(fr) for fr in used)

    @cached_property
    def _scarce_somewhere(self) -> set[str]:
        nodes = self._state.nodes
        return {
            name
            for usable in map(nodes.traits.usable, self._rules)
            for name, most in self._wanted.items()
            if (nodes.fitting(((name, most),), usable) != usable).any()
        }

    def _may_help(self, pod: Pod, footprint: Footprint, charge: Charge | None) -> bool:
        if charge:
            # A gang may span queues, and then counts in only one of them.
            if self._queues is not None and charge.queue not in self._queues and not pod.membership:
                return False
            # The use of the job's own queue also decides what the job may reclaim.
            if charge.queue == self._job.queue or any(self._is_short(fr) for fr, _ in charge.demand):
                return True
        return self._any_helps or self._frees_room(footprint)

    def _is_short(self, flavor_resource: FlavorResource) -> bool:
        if flavor_resource not in self._short:
            most = max(self._demand.get(flavor_resource, 0), self._wanted.get(flavor_resource[1], 0))
            self._short[flavor_resource] = self._account is not None and self._account.available(flavor_resource) < most
        return self._short[flavor_resource]

    def _frees_room(self, footprint: Footprint) -> bool:
        """Return whether the pod uses a resource of which its node has too little for the whole job."""
        row = footprint.row
        if (scarce := self._scarce.get(row)) is None:
            spare = self._state.nodes.spare
            scarce = self._scarce[row] = {name for name, most in self._wanted.items() if spare(row, name) < most}
        return any(name in scarce for name, _ in footprint.requests)
