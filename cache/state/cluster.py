"""The view: records, claims and holds go in, and every index follows. Here are its parts, and what spans them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from cache.model.claim import Claim
from cache.model.cluster import PriorityClass
from cache.model.gang import GangsKey, JobKey
from cache.model.job import Job
from cache.model.pod import Pod
from cache.model.queue import QueueRef, Route
from cache.model.search import SearchBudget
from cache.model.workload import Workload
from cache.state import adoption
from cache.state.charges import Settlement
from cache.state.devices.cards import Cards
from cache.state.devices.cpus import Cpus
from cache.state.devices.dra import Devices
from cache.state.devices.resource_policies import Units
from cache.state.footprint import Footprint
from cache.state.ingestion import Filing
from cache.state.job_builder import job_of
from cache.state.jobs.disruption_budgets import Budgets
from cache.state.jobs.gangs import Gangs
from cache.state.jobs.run_times import RunTimes
from cache.state.jobs.workloads import Workloads
from cache.state.journal import Journal
from cache.state.nodes.affinity import Census
from cache.state.nodes.occupancy import Occupancy
from cache.state.nodes.residents import Residents
from cache.state.nodes.storage import Storage
from cache.state.nodes.table import NodeTable
from cache.state.nodes.topology import Topology
from cache.state.quota.history import History
from cache.state.quota.queues import Queues
from cache.state.reservations.assumed import Claims
from cache.state.reservations.store import Holds
from cache.state.unreadable import Unreadable

_NO_CLASS = PriorityClass("", 0)


class View:
    def __init__(
        self, *, hold_timeout: float = 300, half_life: float = 0, clock: Callable[[], float] | None = None
    ) -> None:
        self.now = 0.0
        """Unix seconds: the time as of which it stands."""
        self.clock = clock or (lambda: self.now)
        """Times the events that come between two calls of `advance`."""
        self.journal = Journal()
        self.budget = SearchBudget()
        self.pods: dict[str, Pod] = {}
        """By uid. Finished pods are kept only for their gangs and workloads."""
        self.nodes = NodeTable(self.journal)
        self.residents = Residents(self.journal, self.nodes)
        self.census = Census(self.journal)
        self.storage = Storage(self.journal)
        self.devices, self.cards = Devices(self.journal, self.nodes), Cards(self.journal, self.nodes)
        self.cpus, self.units = Cpus(self.journal, self.nodes), Units(self.journal, self.nodes)
        keepers = self.devices, self.cards, self.cpus, self.units
        occupancy = Occupancy(self.journal, self.nodes, self.residents, self.census, self.storage, keepers)
        self.footprints, self.ports, self.charge = occupancy.footprints, occupancy.ports, occupancy.charge
        unsettled: dict[str, None] = {}
        self.gangs = Gangs(self.journal, self.pods.get, unsettled)
        self.history = History(half_life)
        self.queues = Queues(self.journal, self.nodes, self.history, self.clock)
        self.workloads = Workloads(self.journal, self.nodes, self.queues, self.charge, unsettled, hold_timeout)
        self.topology = Topology(self.journal, self.nodes)
        self.budgets = Budgets(self.journal, self.pods)
        self.yielders = 0
        """How many pods and workloads agree to be evicted from reserved room."""
        self.run_times = RunTimes()
        self.unreadable = Unreadable(self._review_jobs)
        self._classes: dict[str, PriorityClass] = {}

        # How claims go in.
        self._claims = claims = Claims()
        self.claims, self.expected, self.dead_claims = claims.open, claims.expected, claims.dead
        settlement = Settlement(self, claims, occupancy)
        self.claim, self.release = settlement.claim, settlement.release
        self.expect, self.reach = settlement.expect, settlement.reach

        # How records and holds go in.
        self._filing = filing = Filing(self, claims, settlement, unsettled)
        self.put_pod, self.remove_pod = filing.put_pod, filing.remove_pod
        self.put_workload, self.remove_workload = filing.put_workload, filing.remove_workload
        self.put_group, self.put_namespace, self.put_budget = filing.put_group, filing.put_namespace, filing.put_budget
        self.holds = Holds(self.journal, self.nodes, self.queues, self.charge, filing.note_hold)

    @property
    def behind_peers(self) -> bool:
        """Whether a peer has placed something whose effect on others this replica cannot know yet."""
        return any(claim.entangled for claim in self.unseen_claims())

    def unseen_claims(self) -> Iterator[Claim]:
        """Claims on versions of objects that the watches are yet to show. An unreadable kind will show none."""
        return (claim for claim in self._claims.unseen.values() if not self.unreadable.hides(claim.subject))

    def job(self, key: JobKey) -> Job | None:
        """What is left to place or admit under this key."""
        job = job_of(self, key)
        if job and self.unreadable.kinds:
            job = self.unreadable.restrict(job)
        if job and job.terms.yields and self._is_guarded(job):  # Its agreement to be evicted would be worth nothing.
            return replace(job, terms=job.terms._replace(yields=False))
        return job

    def waits(self, pod: Pod) -> bool:
        return pod.uid not in self.footprints and pod.wants_node

    def footprints_of(self, uid: str) -> list[tuple[Footprint, int]]:
        """Return a pod's footprint, or those of a workload's unused node assignments, each with a count."""
        if footprint := self.footprints.get(uid):
            return [(footprint, 1)]
        tenure = self.workloads.tenures.get(uid)
        seats = tenure.seats.values() if tenure else ()
        return [(each.footprint(node), pods) for each in seats for node, pods in each.free.items()]

    def is_claimed(self, uid: str) -> bool:
        return self._claims.get(uid) is not None

    def route_of(self, pod: Pod) -> Route | None:
        """None for a pod that is unlimited, or that runs on its workload's grant."""
        if pod.seat and self.workloads.covering(pod):
            return None
        return self.queues.direct(self.queue_named_by(pod), pod.namespace)

    def queue_named_by(self, pod: Pod) -> QueueRef | None:
        rule = pod.membership and self.gangs.rule_of(pod)
        return (rule and rule.queue) or pod.queue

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
            self._filing.reroute(rerouted)
        self.workloads.expire(now)
        self._filing.drain()

    def put_priority_class(self, name: str, priority_class: PriorityClass | None) -> None:
        if self._classes.pop(name, None) != priority_class:
            for workload in self.workloads.by_uid.values():
                self.journal.job(workload.uid)
        if priority_class:
            self._classes[name] = priority_class
        self.gangs.put_priority(name, priority_class and priority_class.value)

    def _review_jobs(self) -> None:
        waiting = (self.gangs.job_key(pod) for pod in self.pods.values() if pod.wants_node)
        for key in (*waiting, *self.workloads.by_uid):
            self.journal.job(key)

    def _is_guarded(self, job: Job) -> bool:
        pods = job.pods or [pod_set.sample for pod_set in job.sets]
        return job.terms.protected or any(pod.terms.protected or any(self.budgets.covering(pod)) for pod in pods)


def _shard(route: Route | None, namespace: str) -> str:
    return (route.queue if route else "") or namespace
