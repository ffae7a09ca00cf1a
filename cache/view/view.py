"""The view: records and claims go in, and every index follows from them."""

from collections.abc import Iterable

from cache.model.claim import Claim
from cache.model.cluster import Namespace
from cache.model.gang import JobKey
from cache.model.job import Job, lone_job
from cache.model.pod import Pod
from cache.model.wake import Topic
from cache.view.census import Census
from cache.view.changes import Journal
from cache.view.counts import bump_in
from cache.view.footprint import Footprint
from cache.view.gangs import Gangs
from cache.view.nodes import NodeTable
from cache.view.quorum import Quorum
from cache.view.storage import Storage


class View:
    def __init__(self) -> None:
        self.journal = Journal()
        self.pods: dict[str, Pod] = {}
        """By uid. Finished pods are kept only for their gangs."""
        self.nodes = NodeTable(self.journal)
        self.census = Census(self.journal)
        self.storage = Storage(self.journal)
        self.gangs = Gangs(self.journal, self.pods.get)
        self.ports: dict[tuple[int, str], dict[tuple[int, str], int]] = {}
        """For each (port, protocol), the (row, address) pairs that hold it."""
        self.claims: dict[str, Claim] = {}
        """The ledger's claims that the watch has not settled."""
        self.expected: dict[str, Claim] = {}
        """Room kept for what peers are about to claim. It is local and never bound."""
        self.dead_claims: dict[str, Claim] = {}
        """Those whose pod has changed without being bound. They keep their room until they are released."""
        self._unseen: dict[str, Claim] = {}
        self._footprints: dict[str, Footprint] = {}
        self._pods_version = 0

    @property
    def behind_peers(self) -> bool:
        """Whether a peer has placed a pod whose effect on others this replica cannot know yet."""
        return any(claim.entangled for claim in self._unseen.values())

    def job(self, key: JobKey) -> Job | None:
        """What is left to place under this key."""
        if not isinstance(key, str):
            return Quorum(self.gangs, key).job()
        pod = self.pods.get(key)
        return lone_job(pod) if pod and self.waits(pod) and not pod.membership else None

    def waits(self, pod: Pod) -> bool:
        return pod.wants_node and pod.uid not in self._footprints

    def shard(self, pod: Pod) -> str:
        key = self.gangs.job_key(pod)
        return pod.namespace if isinstance(key, str) else key[0].namespace

    def put_pod(self, pod: Pod) -> None:
        old = self.pods.get(pod.uid)
        if pod == old:
            assert old
            old.version, old.told = pod.version, pod.told
            self._review_claim(pod.uid)
        elif pod.finished and not pod.membership:
            self.remove_pod(pod.uid)
        else:
            pod.arrival = old.arrival if old else pod.version
            self._replace(pod.uid, old, pod)

    def remove_pod(self, uid: str) -> None:
        self._drop_claim(uid)
        self._replace(uid, self.pods.get(uid), None)

    def reach(self, pods_version: int) -> None:
        """The pod watch has delivered everything up to this version, so a pod that is still unknown is gone."""
        self._pods_version = pods_version
        for claim in [claim for claim in self._unseen.values() if claim.version <= pods_version]:
            self._review_claim(claim.uid)
            self._settle(claim.uid)

    def put_namespace(self, name: str, namespace: Namespace | None) -> None:
        self._settle_all(self.census.put_namespace(name, namespace))

    def claim(self, claim: Claim) -> None:
        """Charges are keyed by uid, so a replay counts once. Of two claims on a pod the later version stands."""
        known = self.claims.get(claim.uid)
        if known is None or known.version < claim.version:
            self.claims[claim.uid] = claim
            self.expected.pop(claim.uid, None)
            self._review_claim(claim.uid)
            self._settle(claim.uid)

    def release(self, uid: str, version: int) -> None:
        known = self.claims.get(uid)
        if known and known.version <= version:
            self._drop_claim(uid)
            self._settle(uid)

    def expect(self, uid: str, claim: Claim | None) -> None:
        self.expected.pop(uid, None)
        if claim:
            self.expected[uid] = claim
        self._settle(uid)

    def charge(self, footprint: Footprint, sign: int) -> None:
        self._charge_beyond_requests(footprint, sign)
        self.nodes.charge(footprint.row, footprint.requests, sign)

    def _replace(self, uid: str, old: Pod | None, new: Pod | None) -> None:
        if old and not old.finished:
            self.census.remove(old)
        if old and old.membership and not (new and new.membership and new.membership.gang == old.membership.gang):
            self.gangs.remove_member(old)
        # Declared before the old shape is retracted, so that a query which both have lives on.
        rematched = self.census.declare(new.shape) if new and not new.finished else []
        if new:
            self.pods[uid] = new
            if not new.finished:
                self.census.add(new)
            self._review_claim(uid)
        else:
            self.pods.pop(uid, None)
        if old and old.wants_node and not old.membership:
            self.journal.job(uid)
        self._settle(uid)
        self._settle_all(rematched)
        if old and not old.finished:
            self._settle_all(self.census.retract(old.shape))

    def _review_claim(self, uid: str) -> None:
        pod, claim = self.pods.get(uid), self.claims.get(uid)
        if pod and (pod.node or pod.finished):
            self._drop_claim(uid)
        elif claim:
            self._unseen.pop(uid, None)
            self.dead_claims.pop(uid, None)
            if pod and pod.version > claim.version:
                self.dead_claims[uid] = claim
            elif pod is None and claim.version <= self._pods_version:
                self._drop_claim(uid)
            elif pod is None or pod.version < claim.version:
                self._unseen[uid] = claim

    def _drop_claim(self, uid: str) -> None:
        for claims in (self.claims, self.expected, self.dead_claims, self._unseen):
            claims.pop(uid, None)

    def _settle_all(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._settle(pod.uid)

    def _settle(self, uid: str) -> None:
        """Brings the charges, the gang and the job of one pod in line with its record and its claim."""
        pod, claim = self.pods.get(uid), self.claims.get(uid) or self.expected.get(uid)
        old, new = self._footprints.pop(uid, None), self._footprint(pod, claim)
        if new:
            self._footprints[uid] = new
        if old and new and (old.row, old.requests) == (new.row, new.requests):
            if old != new:
                self._charge_beyond_requests(new, 1)
                self._charge_beyond_requests(old, -1)
        else:
            for footprint, sign in ((new, 1), (old, -1)):
                if footprint:
                    self.charge(footprint, sign)
        if pod and pod.membership:
            self.gangs.put_member(pod, claimed=claim is not None)
        elif pod and pod.wants_node:
            self.journal.job(uid)

    def _footprint(self, pod: Pod | None, claim: Claim | None) -> Footprint | None:
        if pod and pod.node and not pod.finished:
            return Footprint(self.nodes.row(pod.node), pod.shape.requests, pod.shape, pod.matches)
        if claim is None:
            return None
        row = self.nodes.row(claim.node)
        if pod is None:
            return Footprint(row, claim.requests)
        return Footprint(row, claim.requests, pod.shape, pod.matches, claim.volumes)

    def _charge_beyond_requests(self, footprint: Footprint, sign: int) -> None:
        row, _, shape, matches, choices = footprint
        if shape is None:
            return
        if matches or shape.queries:
            self.census.charge(row, shape, matches, sign)
        if shape.volumes:
            self.storage.charge(self.nodes.names[row], shape.volumes, choices, sign)
        for port in shape.ports:
            bump_in(self.ports, (port.port, port.protocol), (row, port.address), sign)
            if sign < 0:
                self.journal.signal(Topic.PORT, (port.port, port.protocol))
