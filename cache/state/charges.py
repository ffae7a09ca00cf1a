"""Recomputes what a pod or a workload is charged, from its record and its assumed reservation."""

from collections.abc import Iterable

from cache.model.pod import Pod
from cache.model.queue import NON_PREEMPTIBLE, Demand, QueueId, limit_of, unflavored
from cache.model.reservation import Reservation
from cache.model.terms import Lifetime
from cache.state.cluster import ClusterState
from cache.state.footprint import Footprint
from cache.state.nodes.residents import FIXED
from cache.state.quota.queues import Charge


class Charges:
    def __init__(self, state: ClusterState) -> None:
        self._state = state

    def settle_all(self, pods: Iterable[Pod]) -> None:
        """Recompute the charges of these pods, or for a template those of its workload."""
        for pod in pods:
            self.settle(pod.uid if pod.uid in self._state.pods else pod.uid.partition("/")[0])

    def settle(self, uid: str) -> None:
        state, assumed = self._state, self._state.reservations.assumed_for(uid)
        if uid in state.workloads.by_uid or (assumed and assumed.admission):
            state.workloads.settle(uid, assumed and assumed.admission)
            state.journal.job(uid)
            return
        pod = state.pods.get(uid)
        if (pod and pod.nominated) or uid in state.reservations.by_job:
            state.journal.job(uid)
        if pod:
            self._follow_job(pod, assumed)
            footprint, charge = self._footprint_and_charge(pod, assumed)
        else:
            footprint, charge = self._footprint_and_charge_of_unseen(assumed) if assumed else (None, None)
        if not charge:
            state.demands.forget(uid)
        own_charge = state.workloads.charge_of(pod) if pod and pod.pod_set else None
        if own_charge and footprint:
            charge, footprint = own_charge, footprint._replace(stratum=None)
            state.queues.meter.remove(uid)
        elif pod and footprint and pod.node and (charge or (pod.ours and not pod.pod_set)):
            used = charge.demand if charge else unflavored(footprint.requests)
            state.queues.meter.put(
                uid, (charge.queue if charge else "", pod.namespace, pod.terms.user), used, pod.started
            )
        else:
            state.queues.meter.remove(uid)
        if charge or uid in state.queues.charges:
            state.queues.put_charge(uid, charge)
        if footprint or uid in state.footprints:
            state.occupancy.put(uid, footprint)

    def _follow_job(self, pod: Pod, assumed: Reservation | None) -> None:
        state = self._state
        lost = bool(pod.pod_set or pod.membership) and state.repairs.follow_pod(pod)
        if pod.pod_set:
            state.workloads.put_pod(pod, pod.node or (assumed.node if assumed else ""), lost=lost)
        if pod.membership:
            covered = pod.pod_set is not None and state.workloads.covering(pod) is not None
            unadmitted = not pod.node and bool(state.workloads.why_unadmitted(pod))
            state.gangs.put_member(pod, assumed=assumed is not None, covered=covered, unadmitted=unadmitted)
        elif pod.wants_node:
            state.journal.job(pod.uid)

    def _footprint_and_charge(self, pod: Pod, assumed: Reservation | None) -> tuple[Footprint | None, Charge | None]:
        if pod.node and not pod.finished:
            node, requests, volumes, allocations = pod.node, pod.shape.requests, None, pod.allocations
        elif assumed:
            node, requests, volumes, allocations = assumed.node, assumed.requests, assumed.volumes, assumed.allocations
        else:
            return None, None
        state = self._state
        route = state.route_of(pod)
        queue = (route.queue if route else "") or (assumed.queue if assumed else "")
        priority = state.gangs.priority_of(pod)
        charge = Charge(queue, pod.namespace, priority, self._demand(pod, queue), pod.terms.user) if queue else None
        queued = queue or (pod.pod_set and state.workloads.covering(pod))
        stratum = FIXED if pod.terms.life is Lifetime.NODE else None if queued else priority
        row = state.nodes.row(node)
        return Footprint(row, requests, pod.shape, pod.matches, volumes or (), stratum, allocations), charge

    def _demand(self, pod: Pod, queue: QueueId) -> Demand:
        state = self._state
        terms = pod.terms._replace(protected=True) if state.gangs.is_protected(pod) else pod.terms
        wanted = state.demands.charge_pod(pod, state.queues.limits_for(queue, pod.namespace, terms))
        old, account = state.queues.charges.get(pod.uid), state.queues.accounts.get(queue)
        if terms.protected and account and old and old.queue == queue and not old.is_non_preemptible:
            # Work that is marked while it runs must fit the guarantee too, or it stays open to reclaim.
            marked = (each for each in wanted if limit_of(each[0])[0] == NON_PREEMPTIBLE)
            if any(amount > account.available(each) for each, amount in marked):
                return tuple(each for each in wanted if limit_of(each[0])[0] != NON_PREEMPTIBLE)
        return wanted

    def _footprint_and_charge_of_unseen(self, assumed: Reservation) -> tuple[Footprint, Charge | None]:
        charge = Charge(assumed.queue, "", 0, assumed.quota[0][1]) if assumed.queue else None
        return Footprint(self._state.nodes.row(assumed.node), assumed.requests, allocations=assumed.allocations), charge
