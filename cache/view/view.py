"""The view: records, claims and holds go in, and every index follows from them."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from cache.model.claim import Claim
from cache.model.cluster import Budget, Namespace, PriorityClass
from cache.model.gang import GangKey, GangsKey, GroupApi, JobKey, PodGroup
from cache.model.hold import Hold
from cache.model.job import Job
from cache.model.pod import Pod
from cache.model.queue import QueueRef, Route, Via, unflavored
from cache.model.terms import Life
from cache.model.wake import Topic
from cache.model.workload import Subject, Workload
from cache.view import adoption
from cache.view.budgets import Budgets
from cache.view.cards import Cards
from cache.view.census import Census
from cache.view.changes import Journal
from cache.view.claims import Claims
from cache.view.cpus import Cpus
from cache.view.curb import Curb
from cache.view.devices import Devices
from cache.view.footprint import Footprint
from cache.view.gangs import Gangs
from cache.view.history import History
from cache.view.holds import Holds
from cache.view.jobs import deposit_of, job_of
from cache.view.nodes import NodeTable
from cache.view.occupancy import Occupancy
from cache.view.queues import Charge, Queues
from cache.view.residents import FIXED, Residents
from cache.view.run_times import RunTimes
from cache.view.storage import Storage
from cache.view.topology import Topology
from cache.view.units import Units
from cache.view.workloads import Workloads

_NO_CLASS = PriorityClass("", 0)


class View:
    def __init__(
        self, *, hold_timeout: float = 300, half_life: float = 0, clock: Callable[[], float] | None = None
    ) -> None:
        self.now = 0.0
        """Unix seconds: the time as of which it stands."""
        self._clock = clock or (lambda: self.now)
        """Times the events that come between two calls of `advance`."""
        self.journal = Journal()
        self.pods: dict[str, Pod] = {}
        """By uid. Finished pods are kept only for their gangs and workloads."""
        self._unsettled: dict[str, None] = {}
        self.nodes = NodeTable(self.journal)
        self.residents = Residents(self.journal, self.nodes)
        self.census = Census(self.journal)
        self.storage = Storage(self.journal)
        self.devices, self.cards = Devices(self.journal, self.nodes), Cards(self.journal, self.nodes)
        self.cpus, self.units = Cpus(self.journal, self.nodes), Units(self.journal, self.nodes)
        keepers = self.devices, self.cards, self.cpus, self.units
        self._occupancy = Occupancy(self.journal, self.nodes, self.residents, self.census, self.storage, keepers)
        self.footprints, self.ports = self._occupancy.footprints, self._occupancy.ports
        self.charge = self._occupancy.charge
        self.gangs = Gangs(self.journal, self.pods.get, self._unsettled)
        self.history = History(half_life)
        self.queues = Queues(self.journal, self.nodes, self.history, self._clock)
        self.workloads = Workloads(self.journal, self.nodes, self.queues, self.charge, self._unsettled, hold_timeout)
        self._curb = Curb(self.workloads.by_uid)
        self.holds = Holds(self.journal, self.nodes, self.queues, self.charge, self._note_hold)
        self.topology = Topology(self.journal, self.nodes)
        self.budgets = Budgets(self.journal, self.pods)
        self.yielders = 0
        """How many pods and workloads agree to be evicted from reserved room."""
        self.run_times = RunTimes()
        self._claims = Claims()
        self.claims, self.expected, self.dead_claims = self._claims.open, self._claims.expected, self._claims.dead
        self._classes: dict[str, PriorityClass] = {}
        self._deposits: dict[GangKey, str] = {}

    @property
    def behind_peers(self) -> bool:
        """Whether a peer has placed something whose effect on others this replica cannot know yet."""
        return any(claim.entangled for claim in self._claims.unseen.values())

    def job(self, key: JobKey) -> Job | None:
        """What is left to place or admit under this key."""
        job = job_of(self, key)
        if job and job.terms.yields and self._is_guarded(job):  # Its agreement to be evicted would be worth nothing.
            return replace(job, terms=job.terms._replace(yields=False))
        return job

    def waits(self, pod: Pod) -> bool:
        return pod.wants_node and pod.uid not in self.footprints

    def is_claimed(self, uid: str) -> bool:
        return self._claims.get(uid) is not None

    def route_of(self, pod: Pod) -> Route | None:
        """None for a pod that is unlimited, or that runs on its workload's grant."""
        if pod.seat and self.workloads.covering(pod):
            return None
        return self.queues.direct(self._queue_named_by(pod), pod.namespace)

    def seat_key(self, pod: Pod) -> str:
        """Alike for pods that share seats, and empty without any."""
        return f"{pod.namespace}/{pod.seat}" if pod.seat and self.workloads.seats_of(pod) else ""

    def priority_class(self, name: str) -> PriorityClass:
        default = (each for each in self._classes.values() if each.default)
        return self._classes.get(name) or next(default, _NO_CLASS)

    def shard(self, pod: Pod) -> str:
        key = self.gangs.job_key(pod)
        return _shard(self.route_of(pod), pod.namespace) if isinstance(key, str) else self.gangs_shard(key)

    def gangs_shard(self, key: GangsKey) -> str:
        gang = self.gangs.by_key.get(key[0])
        ref = gang.rule.queue if gang and gang.rule else None
        return _shard(self.queues.direct(ref, key[0].namespace), key[0].namespace)

    def workload_shard(self, workload: Workload) -> str:
        return _shard(self.queues.direct(workload.queue, workload.namespace), workload.namespace)

    def advance(self, now: float) -> None:
        """Catches up with the clock and the queue objects. It comes before any planning."""
        self.now = now
        if self.units.stale:
            adoption.catch_up(self)
        if rerouted := self.queues.refresh():
            self._reroute(rerouted)
        self.workloads.expire(now)
        self._drain()

    def put_pod(self, pod: Pod) -> None:
        if pod.allotments:
            self.devices.restate(pod)
        adoption.adopt(self, pod)
        old = self.pods.get(pod.uid)
        if pod.finished and old and old.node and not old.finished:
            self.run_times.note(old.terms, old.started, self._clock())
        if pod == old:
            assert old
            old.version, old.told = pod.version, pod.told
            self._claims.review(pod.uid, old)
        elif pod.finished and not (pod.membership or pod.seat):
            self.remove_pod(pod.uid)
        else:
            pod.arrival = old.arrival if old else pod.version
            self._replace_pod(pod.uid, old, pod)

    def remove_pod(self, uid: str) -> None:
        self.devices.forget(uid)
        self._claims.drop(uid)
        self._replace_pod(uid, self.pods.get(uid), None)

    def put_workload(self, workload: Workload) -> None:
        adoption.adopt_templates(self, workload)
        old = self.workloads.by_uid.get(workload.uid)
        if old and old.admitted_at and not (old.evicted_at or workload.grant or workload.pending):
            self.run_times.note(old.terms, old.admitted_at, self._clock())
        self._curb.apply(old, workload, self._clock())
        if workload == old:
            assert old
            old.version = workload.version
            if self.is_claimed(old.uid):
                self._review(old.uid)
        else:
            workload.arrival = workload.arrival or (old.arrival if old else workload.version)
            same_grant = old and old.grant and old.granted_at == workload.granted_at
            workload.granted_version = old.granted_version if old and same_grant else workload.version
            self._replace_workload(workload.uid, old, workload)
        self._drain()

    def remove_workload(self, uid: str) -> None:
        self._claims.drop(uid)
        self._curb.forget(uid)
        self._replace_workload(uid, self.workloads.by_uid.get(uid), None)
        self._drain()

    def put_group(self, key: GangKey, api: GroupApi, group: PodGroup | None) -> None:
        adoption.note_group(self, key, api, group)
        self.devices.put_group(key, api, group)
        self.gangs.put_group(key, api, group)
        self._drain()

    def put_namespace(self, name: str, namespace: Namespace | None) -> None:
        self._settle_all(self.census.put_namespace(name, namespace))

    def put_priority_class(self, name: str, priority_class: PriorityClass | None) -> None:
        if self._classes.pop(name, None) != priority_class:
            for workload in self.workloads.by_uid.values():
                self.journal.job(workload.uid)
        if priority_class:
            self._classes[name] = priority_class
        self.gangs.put_priority(name, priority_class and priority_class.value)

    def put_budget(self, namespace: str, name: str, budget: Budget | None) -> None:
        if self.budgets.put(namespace, name, budget) and self.yielders:
            self._unsettled |= {uid: None for uid, pod in self.pods.items() if pod.terms.yields and not pod.node}
            self._unsettled |= {uid: None for uid, each in self.workloads.by_uid.items() if each.terms.yields}

    def reach(self, version: int, subject: Subject = Subject.POD) -> None:
        """The watch has delivered everything up to this version, so an object that is still unknown is gone."""
        self._claims.reached[subject] = version
        for claim in [each for each in self._claims.unseen.values() if each.subject is subject]:
            if claim.version <= version:
                self._review(claim.uid)

    def claim(self, claim: Claim) -> None:
        """Charges are keyed by uid, so a replay counts once. Of two claims on an object the later version stands."""
        known = self.claims.get(claim.uid)
        if known is None or known.version < claim.version:
            self.claims[claim.uid] = claim
            self.expected.pop(claim.uid, None)
            self._review(claim.uid)

    def release(self, uid: str, version: int) -> None:
        known = self.claims.get(uid)
        if known and known.version <= version:
            self._claims.drop(uid)
            self._settle(uid)

    def expect(self, uid: str, claim: Claim | None) -> None:
        self.expected.pop(uid, None)
        if claim:
            self.expected[uid] = claim
        self._settle(uid)

    def _is_guarded(self, job: Job) -> bool:
        pods = job.pods or [pod_set.sample for pod_set in job.sets]
        return job.terms.protected or any(pod.terms.protected or any(self.budgets.covering(pod)) for pod in pods)

    def _note_hold(self, hold: Hold) -> None:
        self._curb.note(hold)
        for victim in hold.victims if self.budgets.by_namespace else ():
            pod, workload = self.pods.get(victim.uid), self.workloads.by_uid.get(victim.uid)
            pods = self.workloads.pods_of(workload).values() if workload else [pod] if pod else []
            if victim.ground:
                self.budgets.spend((each for each in pods if each.node and not each.terminating), self._clock())

    def _reroute(self, refs: set[QueueRef]) -> None:
        """Finding the pods takes a pass over all of them, which an index would cost at every pod event."""
        if any(ref.via is not Via.LOCAL_QUEUE for ref in refs):
            names = {ref.name for ref in refs if ref.via is not Via.NAMESPACE}
            namespaces = {ref.namespace for ref in refs if ref.via is Via.NAMESPACE}
            concerned = (
                pod
                for pod in self.pods.values()
                if pod.namespace in namespaces or ((ref := self._queue_named_by(pod)) and ref.name in names)
            )
            self._unsettled |= {pod.uid: None for pod in concerned if not pod.node or self._moved(pod)}
            self.gangs.deposits_changed |= dict.fromkeys(self._deposits)
            refs = refs | {ref for ref in self.workloads.by_ref if ref.via is not Via.LOCAL_QUEUE}
        for uid in (*(uid for ref in refs for uid in self.workloads.by_ref.get(ref, ())), *self._deposits.values()):
            self.journal.job(uid)

    def _queue_named_by(self, pod: Pod) -> QueueRef | None:
        rule = pod.membership and self.gangs.rule_of(pod)
        return (rule and rule.queue) or pod.queue

    def _moved(self, pod: Pod) -> bool:
        route, charge = self.route_of(pod), self.queues.charges.get(pod.uid)
        return (route.queue if route else "") != (charge.queue if charge else "")

    def _drain(self) -> None:
        while self._unsettled or self.gangs.deposits_changed:
            uids = list(self._unsettled)
            self._unsettled.clear()
            for uid in uids:
                self._settle(uid)
            while self.gangs.deposits_changed:
                self._follow_deposit(self.gangs.deposits_changed.popitem()[0])

    def _follow_deposit(self, key: GangKey) -> None:
        gang, old = self.gangs.by_key.get(key), self._deposits.pop(key, "")
        deposit = deposit_of(self, gang) if gang else None
        if deposit:
            self._deposits[key] = deposit.uid
        if old and not (deposit and deposit.uid == old):
            self.remove_workload(old)
        if deposit:
            self.put_workload(deposit)

    def _replace_pod(self, uid: str, old: Pod | None, new: Pod | None) -> None:
        self.yielders += bool(new and new.terms.yields) - bool(old and old.terms.yields)
        if old and not old.finished:
            self.census.remove(old)
        if old and old.membership and not (new and new.membership and new.membership.gang == old.membership.gang):
            self.gangs.remove_member(old)
        if old and old.seat and not (new and new.seat == old.seat):
            self.workloads.remove_pod(old)
        # Declared before the old shape is retracted, so that a query which both have lives on.
        rematched = self.census.declare(new.shape) if new and not new.finished else []
        if new:
            self.pods[uid] = new
            if not new.finished:
                self.census.add(new)
            self._claims.review(uid, new)
        else:
            self.pods.pop(uid, None)
        if old and old.wants_node and not old.membership:
            self.journal.job(uid)
        self._settle(uid)
        self._settle_all(rematched)
        if old and not old.finished:
            self._settle_all(self.census.retract(old.shape))
        self._tell_preemptors(old, new)

    def _tell_preemptors(self, old: Pod | None, new: Pod | None) -> None:
        if old and self.holds.by_victim:
            self.holds.victim_changed(old.uid)
            if workload := self.workloads.named_by(old):
                self.holds.victim_changed(workload.uid)
        if (new and new.node) or (old and old.node and old.membership):
            self.journal.signal(Topic.EVICTABLE)

    def _replace_workload(self, uid: str, old: Workload | None, new: Workload | None) -> None:
        self.yielders += bool(new and new.terms.yields) - bool(old and old.terms.yields)
        gone, come = ([each.pod for each in w.templates if each.pod.ours] if w else [] for w in (old, new))
        for pod in gone:
            self.census.remove(pod)
        rematched = [each for pod in come for each in self.census.declare(pod.shape)]
        for pod in come:
            self.census.add(pod)
        self.workloads.file(uid, new)
        self._claims.review(uid, new)
        self._settle(uid)
        self._settle_all(rematched)
        for pod in gone:
            self._settle_all(self.census.retract(pod.shape))
        self.journal.job(uid)
        self.holds.victim_changed(uid)
        if new and new.grant:
            self.journal.signal(Topic.EVICTABLE)

    def _review(self, uid: str) -> None:
        self._claims.review(uid, self.pods.get(uid) or self.workloads.by_uid.get(uid))
        self._settle(uid)

    def _settle_all(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._settle(pod.uid if pod.uid in self.pods else pod.uid.partition("/")[0])

    def _settle(self, uid: str) -> None:
        """Brings all that one pod or workload is charged, and its job, in line with its record and its claim."""
        pod, claim = self.pods.get(uid), self._claims.get(uid)
        if uid in self.workloads.by_uid or (claim and claim.grant):
            self.workloads.settle(uid, claim and claim.grant, claim.namespace if claim else "")
            self.journal.job(uid)
            return
        if pod and pod.seat:
            self.workloads.put_pod(pod, pod.node or (claim.node if claim else ""))
        if pod and pod.membership:
            covered = pod.seat is not None and self.workloads.covering(pod) is not None
            self.gangs.put_member(pod, claimed=claim is not None, covered=covered)
        elif pod and pod.wants_node:
            self.journal.job(uid)
        footprint, charge = self._burden(pod, claim)
        self.queues.put_charge(uid, charge)
        self._occupancy.put(uid, footprint)

    def _burden(self, pod: Pod | None, claim: Claim | None) -> tuple[Footprint | None, Charge | None]:
        if pod and pod.node and not pod.finished:
            node, requests, volumes, allotments = pod.node, pod.shape.requests, None, pod.allotments
        elif claim:
            node, requests, volumes, allotments = claim.node, claim.requests, claim.volumes, claim.allotments
        else:
            return None, None
        route = self.route_of(pod) if pod else None
        queue = (route.queue if route else "") or (claim.queue if claim else "")
        priority = self.gangs.priority_of(pod) if pod else 0
        namespace = pod.namespace if pod else claim.namespace if claim else ""
        charge = Charge(queue, namespace, priority, unflavored(requests)) if queue else None
        if pod is None:
            return Footprint(self.nodes.row(node), requests, allotments=allotments), charge
        queued = queue or (pod.seat and self.workloads.covering(pod))
        stratum = FIXED if pod.terms.life is Life.NODE else None if queued else priority
        row = self.nodes.row(node)
        return Footprint(row, requests, pod.shape, pod.matches, volumes or (), stratum, allotments), charge


def _shard(route: Route | None, namespace: str) -> str:
    return (route.queue if route else "") or namespace
