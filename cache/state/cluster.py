"""The cluster state: every index that planning reads. Planning changes it only through a `Transaction`."""

from collections import Counter
from collections.abc import Callable, Iterator

from cache.model.cluster import PriorityClass
from cache.model.gang import GangsKey, JobKey
from cache.model.pod import Pod
from cache.model.queue import QueueId, QueueRef, Route
from cache.model.quota_rules import QuotaRules
from cache.model.reservation import Reservation
from cache.model.run_time import UNKNOWN, RunTime
from cache.model.search import SearchBudget
from cache.model.terms import Lifetime, Terms
from cache.model.workload import Workload
from cache.state.bookings import Bookings
from cache.state.devices.cards import Cards
from cache.state.devices.cpus import Cpus
from cache.state.devices.dra import Devices
from cache.state.devices.resource_policies import ResourcePolicies
from cache.state.footprint import Footprint
from cache.state.jobs.disruption_budgets import DisruptionBudgets
from cache.state.jobs.gangs import Gangs
from cache.state.jobs.repairs import Repairs
from cache.state.jobs.run_times import RunTimes, class_of
from cache.state.jobs.workloads import Workloads
from cache.state.journal import Journal
from cache.state.nodes.affinity import AffinityIndex
from cache.state.nodes.health import NodeHealth
from cache.state.nodes.occupancy import Occupancy
from cache.state.nodes.residents import Residents
from cache.state.nodes.storage import Storage
from cache.state.nodes.table import NodeTable
from cache.state.nodes.topology import Topology
from cache.state.nodes.volume_supply import VolumeSupply
from cache.state.quota.demands import Demands
from cache.state.quota.history import UsageHistory
from cache.state.quota.queues import Queues
from cache.state.reservations.store import Reservations
from cache.state.unreadable import Unreadable

_NO_CLASS, _NO_RULES = PriorityClass("", 0), QuotaRules()


class ClusterState:
    def __init__(
        self,
        *,
        hold_timeout: float = 300,
        half_life: float = 0,
        clock: Callable[[], float] | None = None,
        quota_rules: QuotaRules = _NO_RULES,
    ) -> None:
        self.now = 0.0
        """The time of the last `advance`, in Unix seconds."""
        self.clock = clock or (lambda: self.now)
        """Times the events that come between two calls of `advance`."""
        self.journal = Journal()
        self.search_budget = SearchBudget()
        self.pods: dict[str, Pod] = {}
        """By uid. Finished pods are kept only for their gangs and workloads."""
        self.nodes = NodeTable(self.journal)
        self.residents = Residents(self.journal, self.nodes)
        self.affinity = AffinityIndex(self.journal)
        self.storage = Storage(self.journal)
        self.volume_supply = VolumeSupply(self.storage, self.nodes)
        self.devices, self.cards = Devices(self.journal, self.nodes), Cards(self.journal, self.nodes)
        self.cpus, self.resource_policies = Cpus(self.journal, self.nodes), ResourcePolicies(self.journal, self.nodes)
        indexes = self.devices, self.cards, self.cpus, self.resource_policies
        self.occupancy = occupancy = Occupancy(
            self.journal, self.nodes, self.residents, self.affinity, self.storage, indexes
        )
        self.footprints, self.ports, self.charge = occupancy.footprints, occupancy.ports, occupancy.charge
        self.unsettled = unsettled = dict[str, None]()
        """The pods and workloads whose charges are to be worked out again."""
        self.gangs = Gangs(self.journal, self.pods.get, unsettled)
        self.history = UsageHistory(half_life)
        self.queues = Queues(self.journal, self.nodes, self.history, self.clock)
        self.demands = Demands(self.devices, quota_rules, unsettled)
        self.reservations = Reservations(self.journal, self.nodes, self.queues, self.charge, self.record_of)
        self.workloads: Workloads = Workloads(
            self.journal,
            self.nodes,
            self.queues,
            self.demands,
            self.reservations,
            self.volume_supply,
            self.charge,
            unsettled,
            hold_timeout,
        )
        self.health = NodeHealth(self.journal, self.nodes, self.clock)
        self.bookings = Bookings(self.journal, self.nodes, self.residents, self.queues)
        self.repairs = Repairs(
            self.journal,
            self.nodes,
            self.health,
            self.queues,
            self.bookings,
            self.reservations,
            self.gangs,
            self.workloads,
        )
        self.topology = Topology(self.journal, self.nodes)
        self.disruption_budgets = DisruptionBudgets(self.journal, self.pods)
        self.evictable_count = 0
        """How many pods, Jobs and workloads agree to be evicted from reserved room."""
        self.movable_pods = 0
        """How many bound pods are of a Deployment, and may be moved."""
        self.moves_made = Counter[JobKey]()
        """By waiting job, how often work has been moved for it."""
        self.on_problem: Callable[[Pod], None] = lambda _: None
        """Gets a bound pod with a field that has become unreadable."""
        self.on_unbound: Callable[[Pod], None] = lambda _: None
        """Gets each new record of an unbound pod that names Rouse."""
        self.run_times = RunTimes()
        self.job_terms: dict[str, Terms] = {}
        """By the uid of a Job, what it states for its pods, with its `activeDeadlineSeconds` as the run time."""
        self.on_hold: set[str] = set()
        """The uids of the Jobs and PodGroups that are on hold."""
        self.on_finished: list[Callable[[Pod | Workload, Pod | Workload | None], None]] = []
        """Each gets the last record of a pod or a workload that has ended, and its final one unless it was deleted."""
        self.unreadable = Unreadable(self.review_jobs)
        self.priority_classes: dict[str, PriorityClass] = {}

    @property
    def behind_peers(self) -> bool:
        """Whether a peer has placed something whose effect on others this replica cannot know yet."""
        return any(assumed.entangled for assumed in self.unseen_assumed())

    def unseen_assumed(self) -> Iterator[Reservation]:
        """Yield the assumed reservations whose object version the watch is yet to show, if their kind is readable."""
        return (assumed for assumed in self.reservations.unseen.values() if not self.unreadable.hides(assumed.subject))

    def waits(self, pod: Pod) -> bool:
        return pod.uid not in self.footprints and pod.wants_node

    def footprints_of(self, uid: str) -> list[tuple[Footprint, int]]:
        """Return a pod's footprint, or those of a workload's unused node assignments, each with a count."""
        if footprint := self.footprints.get(uid):
            return [(footprint, 1)]
        return list(self.reservations.footprints(self.reservations.admitted_for(uid)))

    def record_of(self, uid: str) -> Pod | Workload | None:
        return self.pods.get(uid) or self.workloads.by_uid.get(uid)

    def terms_of(self, work: Pod | Workload, queue: QueueId) -> Terms:
        """Return the work's terms, with those that its Job states, or else its queue's default run time."""
        terms = work.terms
        if self.job_terms and isinstance(work, Pod) and work.owner and (stated := self.job_terms.get(work.owner.uid)):
            terms = terms._replace(
                run_time=min(filter(None, (terms.run_time, stated.run_time)), default=None),
                evictable=terms.evictable or stated.evictable,
                checkpointed_at=max(terms.checkpointed_at, stated.checkpointed_at),
                notice=terms.notice or stated.notice,
                recovery_timeout=terms.recovery_timeout or stated.recovery_timeout,
            )
        if (
            terms.run_time is None
            and terms.life is Lifetime.BATCH
            and (limit := self.queues.policy(queue).default_run_time)
        ):
            terms = terms._replace(run_time=limit)
        return terms

    def run_time_of(self, work: Pod | Workload, terms: Terms, queue: QueueId) -> RunTime:
        if not (self.run_times.samples and terms.life is Lifetime.BATCH):
            return UNKNOWN if terms.run_time is None else RunTime(terms.run_time)
        return self.run_times.of((isinstance(work, Workload) and work.job_class) or class_of(work, terms, queue))

    def route_of(self, pod: Pod) -> Route | None:
        """Return the pod's route to its queue, or None if no quota applies or its workload is charged instead."""
        if pod.pod_set and self.workloads.covering(pod):
            return None
        return self.queues.direct(self.queue_named_by(pod), pod.namespace)

    def queue_named_by(self, pod: Pod) -> QueueRef | None:
        rule = pod.membership and self.gangs.rule_of(pod)
        return (rule and rule.queue) or pod.queue

    def pod_set_key(self, pod: Pod) -> str:
        """Return the key of the node assignments kept for the pod's pod set, or the empty string."""
        return f"{pod.namespace}/{pod.pod_set}" if pod.pod_set and self.workloads.assignments_of(pod) else ""

    def priority_class(self, name: str) -> PriorityClass:
        default = (each for each in self.priority_classes.values() if each.default)
        return self.priority_classes.get(name) or next(default, _NO_CLASS)

    def shard(self, pod: Pod) -> str:
        key = self.gangs.job_key(pod)
        return _shard(self.route_of(pod), pod.namespace) if isinstance(key, str) else self.gangs_shard(key)

    def gangs_shard(self, key: GangsKey) -> str:
        gang = self.gangs.by_key.get(key[0])
        ref = gang.rule.queue if gang and gang.rule else None
        return _shard(self.queues.direct(ref, key[0].namespace), key[0].namespace)

    def workload_shard(self, workload: Workload) -> str:
        return _shard(self.queues.direct(workload.queue, workload.namespace), workload.namespace)

    def review_jobs(self) -> None:
        waiting = (self.gangs.job_key(pod) for pod in self.pods.values() if pod.wants_node)
        for key in (*waiting, *self.workloads.by_uid):
            self.journal.job(key)


def _shard(route: Route | None, namespace: str) -> str:
    return (route.queue if route else "") or namespace
