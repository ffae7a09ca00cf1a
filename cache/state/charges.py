"""Brings what each pod and workload is charged, and its job, in line with its record and its claim."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from cache.model.claim import Claim
from cache.model.pod import Pod
from cache.model.queue import unflavored
from cache.model.terms import Life
from cache.model.workload import Subject
from cache.state.footprint import Footprint
from cache.state.nodes.occupancy import Occupancy
from cache.state.nodes.residents import FIXED
from cache.state.quota.queues import Charge
from cache.state.reservations.assumed import Claims

if TYPE_CHECKING:
    from cache.state.cluster import View


class Settlement:
    def __init__(self, view: "View", claims: Claims, occupancy: Occupancy) -> None:
        self._view, self._claims, self._occupancy = view, claims, occupancy

    def claim(self, claim: Claim) -> None:
        """Charges are keyed by uid, so a replay counts once. Of two claims on an object the later one stands."""
        known = self._claims.open.get(claim.uid)
        if known is None or (known.expires, known.version) < (claim.expires, claim.version):
            self._claims.open[claim.uid] = claim
            self._claims.expected.pop(claim.uid, None)
            self.review(claim.uid)

    def release(self, uid: str, version: int) -> None:
        known = self._claims.open.get(uid)
        if known and known.version <= version:
            self._claims.drop(uid)
            self.settle(uid)

    def expect(self, uid: str, claim: Claim | None) -> None:
        self._claims.expected.pop(uid, None)
        if claim:
            self._claims.expected[uid] = claim
        self.settle(uid)

    def reach(self, version: int, subject: Subject = Subject.POD) -> None:
        """The watch has delivered everything up to this version, so an object that is still unknown is gone."""
        self._claims.reached[subject] = version
        for claim in [each for each in self._claims.unseen.values() if each.subject is subject]:
            if claim.version <= version:
                self.review(claim.uid)

    def review(self, uid: str) -> None:
        """Settles it, after asking whether its claim still stands."""
        self._claims.review(uid, self._view.pods.get(uid) or self._view.workloads.by_uid.get(uid))
        self.settle(uid)

    def settle_all(self, pods: Iterable[Pod]) -> None:
        """A template stands for its workload."""
        for pod in pods:
            self.settle(pod.uid if pod.uid in self._view.pods else pod.uid.partition("/")[0])

    def settle(self, uid: str) -> None:
        view, claim = self._view, self._claims.get(uid)
        if uid in view.workloads.by_uid or (claim and claim.grant):
            view.workloads.settle(uid, claim and claim.grant)
            view.journal.job(uid)
            return
        pod = view.pods.get(uid)
        if (pod and pod.nominated) or uid in view.holds.by_job:
            view.journal.job(uid)
        if pod:
            self._follow_job(pod, claim)
            footprint, charge = self._burden(pod, claim)
        else:
            footprint, charge = self._burden_of_unseen(claim) if claim else (None, None)
        if charge or uid in view.queues.charges:
            view.queues.put_charge(uid, charge)
        if footprint or uid in view.footprints:
            self._occupancy.put(uid, footprint)

    def _follow_job(self, pod: Pod, claim: Claim | None) -> None:
        view = self._view
        if pod.seat:
            view.workloads.put_pod(pod, pod.node or (claim.node if claim else ""))
        if pod.membership:
            covered = pod.seat is not None and view.workloads.covering(pod) is not None
            view.gangs.put_member(pod, claimed=claim is not None, covered=covered)
        elif pod.wants_node:
            view.journal.job(pod.uid)

    def _burden(self, pod: Pod, claim: Claim | None) -> tuple[Footprint | None, Charge | None]:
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

    def _burden_of_unseen(self, claim: Claim) -> tuple[Footprint, Charge | None]:
        charge = Charge(claim.queue, "", 0, unflavored(claim.requests)) if claim.queue else None
        return Footprint(self._view.nodes.row(claim.node), claim.requests, allotments=claim.allotments), charge
