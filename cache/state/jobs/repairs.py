"""Finds the running jobs that have lost nodes, and the workloads that have fewer pods than they ask for."""

from collections import Counter
from collections.abc import Callable, Iterable

from cache.model.gang import GangsKey
from cache.model.pod import Phase, Pod
from cache.model.shape import NodeRule
from cache.model.terms import Lifetime
from cache.model.workload import PodSetAssignment, Template, Workload
from cache.state.bookings import Bookings
from cache.state.jobs.admitted import AdmittedWorkload
from cache.state.jobs.gangs import Gangs
from cache.state.jobs.workloads import Workloads
from cache.state.journal import Journal
from cache.state.nodes.health import NodeHealth
from cache.state.nodes.table import NodeTable
from cache.state.quota.queues import Queues
from cache.state.reservations.store import Reservations

LostNodes = dict[str, Counter[str]]
"""By template, how many of its assignments on each node can take no pod."""


class Repairs:
    def __init__(
        self,
        journal: Journal,
        nodes: NodeTable,
        health: NodeHealth,
        queues: Queues,
        bookings: Bookings,
        reservations: Reservations,
        gangs: Gangs,
        workloads: Workloads,
    ) -> None:
        self._journal, self._nodes, self._health, self._queues = journal, nodes, health, queues
        self._bookings, self._reservations, self._gangs, self._workloads = bookings, reservations, gangs, workloads
        self.enabled = True
        """Without it losses are only noted, which is how the load test shows what repair is worth."""
        self.lacking: dict[str, LostNodes] = {}
        """By the uid of a workload."""
        self.stuck: dict[str, None] = {}
        """The workloads without assigned nodes that have lost a pod, and whose pods are not all bound again."""
        self.short_since: dict[str, float] = {}
        """The workloads that may grow, and since when."""
        self.lost_pods: dict[str, Pod] = {}
        self.broken_gangs: dict[GangsKey, float] = {}
        """Those that have lost a member and are not whole again, and since when."""
        self.on_change: Callable[[str | GangsKey], None] = lambda _: None
        """Gets a lost pod that may now be evicted, or a gang that has broken."""
        workloads.lacks_nodes = self.lacking.__contains__

    def follow_pod(self, pod: Pod) -> bool:
        """Return whether a member of a gang or a workload has lost its node. A lone pod is left to Kubernetes."""
        lost = bool(pod.node) and not pod.finished and self._health.has_lost(pod)
        if lost and not (pod.terminating or pod.has_faulty_device):
            workload = self._workloads.named_by(pod)
            lost = not (workload and sum(each.size for each in workload.templates) < 2)
        if not lost:
            self.lost_pods.pop(pod.uid, None)
            return False
        self.lost_pods[pod.uid] = pod
        self._break_gang(pod)
        self.on_change(pod.uid)
        return True

    def note_end(self, old: Pod, new: Pod | None) -> None:
        """Note that a bound member has gone or has finished."""
        if not (new and new.phase is Phase.SUCCEEDED) and self._health.has_closed(old):
            self._break_gang(old)
            if (workload := self._workloads.covering(old)) and (admitted := self._workloads.admitted.get(workload.uid)):
                admitted.has_lost_a_pod = True

    def note_rejection(self, pod: Pod, *, for_devices: bool) -> None:
        """Note that an admitted pod fits nowhere, so its assigned nodes may be overfull or lack devices."""
        workload, assigned = self._workloads.covering(pod), self._workloads.assignments_of(pod)
        if workload and assigned and pod.pod_set:
            self._workloads.unreviewed[workload.uid], admitted = None, self._workloads.admitted[workload.uid]
            if for_devices and admitted.reopened_at and not admitted.lost:
                admitted.unfit.setdefault(pod.pod_set.template, set()).update(assigned.free)

    def note_misplaced(self, uid: str) -> None:
        """Note a waiting pod whose node selector names nodes that its workload no longer has."""
        if pod := self._gangs.find_pod(uid):
            self.lost_pods[uid] = pod
            self.on_change(uid)

    def may_evict(self, pod: Pod) -> bool:
        """Return whether a lost pod is to make way: its controller will replace it, and a node awaits the new one."""
        if not (self.enabled and pod.owner) or pod.terminating:
            return False
        if pod.node and pod.terms.life is not Lifetime.BATCH and not pod.has_faulty_device:
            return False  # A StatefulSet makes no new pod until the old one is known to be gone.
        if workload := self._workloads.covering(pod):
            uid = workload.uid
            is_settled = uid not in self._workloads.unreviewed and not self._reservations.assumed_for(uid)
            return is_settled and uid not in self.lacking and not workload.evicted_at
        return pod.membership is not None

    def review(self, now: float) -> None:
        """Bring the lists of workloads up to date. Those that lack nodes may have got them back in any way."""
        for key in [key for key in self.broken_gangs if self._is_whole(key)]:
            del self.broken_gangs[key]
            self._journal.job(key)
        workloads = self._workloads
        uids = [*(workloads.unreviewed | dict.fromkeys(self.lacking))]
        workloads.unreviewed.clear()
        for uid in uids:
            workload, admitted = workloads.by_uid.get(uid), workloads.admitted.get(uid)
            before = self.lacking.pop(uid, None), uid in self.stuck, self.short_since.pop(uid, None)
            self.stuck.pop(uid, None)
            if workload and admitted and workload.admitted_at and not workload.evicted_at:
                self._review(workload, admitted, before[2] or now)
            after = self.lacking.get(uid), uid in self.stuck, self.short_since.get(uid)
            if after[2] and not after[0]:  # Its last victim may have gone, or its pods may be elsewhere.
                self._journal.job(uid)
            if before != after:
                self._journal.job(uid)
                workloads.announce(uid)
            for pod in admitted.lost if admitted and uid not in self.lacking else ():
                self.on_change(pod)

    def review_nodes(self, names: Iterable[str] | None = None) -> None:
        """Have the workloads reviewed that keep assignments on these nodes, or on any."""
        changed = None if names is None else set(names)
        for uid, by_set in self._reservations.admitted.items():
            if any(each.free and (changed is None or not changed.isdisjoint(each.free)) for each in by_set.values()):
                self._workloads.unreviewed[uid] = None

    def _review(self, workload: Workload, admitted: AdmittedWorkload, short_since: float) -> None:
        pairs = list(zip(workload.templates, admitted.admission.sets, strict=False))
        lost = {each.name: found for each, assignment in pairs if (found := self._lost(admitted, each, assignment))}
        if lost:
            self.lacking[workload.uid] = lost
        elif admitted.has_lost_a_pod:
            pods = self._workloads.pods_of(workload)
            covered = [pods[uid] for each in admitted.covered.values() for uid in each if uid in pods]
            if sum(bool(pod.node) for pod in covered) >= sum(min(each.size, given.size) for each, given in pairs):
                admitted.has_lost_a_pod = False
            elif not admitted.nodes and (admitted.lost or not all(pod.node for pod in covered)):
                self.stuck[workload.uid] = None
        if workload.resizes and any(each.size > assignment.size for each, assignment in pairs):
            self.short_since[workload.uid] = short_since

    def _lost(self, admitted: AdmittedWorkload, template: Template, assignment: PodSetAssignment) -> Counter[str]:
        assigned, lost = admitted.nodes.get(template.name), Counter[str]()
        if not (assigned and assigned.free) or self._health.is_widespread:
            return lost
        flavors = filter(None, (self._queues.flavors.get(name) for (name, _), _ in assignment.each))
        rule, now = template.pod.shape.rule, self._queues.now()
        tolerations = tuple(dict.fromkeys((*rule.tolerations, *(each for it in flavors for each in it.tolerations))))
        booked = self._bookings.active_against(admitted.admission.queue, now)
        usable = self._nodes.traits.usable(NodeRule(rule.selector, tolerations, rule.features, booked))
        for node, pods in assigned.free.items():
            if not usable[self._nodes.rows[node]] or node in admitted.unfit.get(template.name, ()):
                lost[node] = pods
            elif excess := self._excess(node, template, admitted):
                lost[node] = min(pods, excess)
        return lost

    def _excess(self, node: str, template: Template, admitted: AdmittedWorkload) -> int:
        """Return how many such pods are too many for the node. Reservations and lost pods will make way."""
        row, leaving = self._nodes.rows[node], Counter[str]()
        if not self._nodes.overdrawn(row, template.pod.shape.requests):
            return 0
        for reservation in self._reservations.by_job.values() if node in self._reservations.on_node else ():
            leaving.update(dict(reservation.by_node.get(node, ())))
        for pod in (pod for pod in admitted.lost.values() if pod.node == node):
            leaving.update(dict(pod.shape.requests))
        requests = template.pod.shape.requests
        return max(0, *(-((self._nodes.spare(row, name) + leaving[name]) // amount) for name, amount in requests))

    def _break_gang(self, pod: Pod) -> None:
        gang = None if pod.pod_set else self._gangs.of_pod(pod)
        if gang and gang.rule and gang.rule.minimum > 1 and gang.job_key not in self.broken_gangs:
            self.broken_gangs[gang.job_key] = self._queues.now()
            self.on_change(gang.job_key)

    def _is_whole(self, key: GangsKey) -> bool:
        """Return whether the gangs have their minimums on working nodes, or have no pods at all."""
        gangs = [gang for gang in self._gangs.of_job(key) if gang.members]
        if any(gang.rule and sum(gang.started.values()) < gang.rule.minimum for gang in gangs):
            return False
        return not any(
            uid in gang.members and not pod.terminating for uid, pod in self.lost_pods.items() for gang in gangs
        )
