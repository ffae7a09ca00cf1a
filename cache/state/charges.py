"""Brings what each pod and workload is charged, and its job, in line with its record and its claim."""

from collections.abc import Iterable

from cache.model.pod import Pod
from cache.model.queue import unflavored
from cache.model.reservation import Reservation
from cache.model.terms import Life
from cache.state.cluster import ClusterState
from cache.state.footprint import Footprint
from cache.state.nodes.residents import FIXED
from cache.state.quota.queues import Charge


class Settlement:
    def __init__(self, view: ClusterState) -> None:
        self._view = view

    def settle_all(self, pods: Iterable[Pod]) -> None:
        """A template stands for its workload."""
        for pod in pods:
            self.settle(pod.uid if pod.uid in self._view.pods else pod.uid.partition("/")[0])

    def settle(self, uid: str) -> None:
        view, claim = self._view, self._view.reservations.assumed_for(uid)
        if uid in view.workloads.by_uid or (claim and claim.grant):
            view.workloads.settle(uid, claim and claim.grant)
            view.journal.job(uid)
            return
        pod = view.pods.get(uid)
        if (pod and pod.nominated) or uid in view.reservations.by_job:
            view.journal.job(uid)
        if pod:
            self._follow_job(pod, claim)
            footprint, charge = self._burden(pod, claim)
        else:
            footprint, charge = self._burden_of_unseen(claim) if claim else (None, None)
        if charge or uid in view.queues.charges:
            view.queues.put_charge(uid, charge)
        if footprint or uid in view.footprints:
            view.occupancy.put(uid, footprint)

    def _follow_job(self, pod: Pod, claim: Reservation | None) -> None:
        view = self._view
        if pod.seat:
            view.workloads.put_pod(pod, pod.node or (claim.node if claim else ""))
        if pod.membership:
            covered = pod.seat is not None and view.workloads.covering(pod) is not None
            view.gangs.put_member(pod, claimed=claim is not None, covered=covered)
        elif pod.wants_node:
            view.journal.job(pod.uid)

    def _burden(self, pod: Pod, claim: Reservation | None) -> tuple[Footprint | None, Charge | None]:
        if pod.node and not pod.finished:
            node, requests, volumes, allotments = pod.node, pod.shape.requests, None, pod.allotments
        elif claim:
            node, requests, volumes, allotments = claim.node, claim.requests, claim.volumes, claim.allotments
        else:
            return None, None
        view = self._view
        route = view.route_of(pod)
        queue = (route.queue if route else "") or (claim.queue if claim else "")
        priority = view.gangs.priority_of(pod)
        charge = Charge(queue, pod.namespace, priority, unflavored(requests)) if queue else None
        queued = queue or (pod.seat and view.workloads.covering(pod))
        stratum = FIXED if pod.terms.life is Life.NODE else None if queued else priority
        row = view.nodes.row(node)
        return Footprint(row, requests, pod.shape, pod.matches, volumes or (), stratum, allotments), charge

    def _burden_of_unseen(self, claim: Reservation) -> tuple[Footprint, Charge | None]:
        charge = Charge(claim.queue, "", 0, unflavored(claim.requests)) if claim.queue else None
        return Footprint(self._view.nodes.row(claim.node), claim.requests, allotments=claim.allotments), charge
