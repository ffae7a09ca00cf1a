"""Follows each workload's admission: what it is charged, and which pods run on it."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from cache.heap import KeyedHeap, pop_due
from cache.model.pod import Pod
from cache.model.queue import JOBS, Demand, QueueId, Via, demand, tenant_of, with_limits
from cache.model.shape import shape
from cache.model.workload import Admission, PodSetAssignment, Resizing, Subject, Workload, in_flavors
from cache.state.counts import drop_from
from cache.state.footprint import Footprint
from cache.state.jobs.admitted import AdmittedWorkload, charged
from cache.state.jobs.workload_index import WorkloadIndex
from cache.state.journal import Journal
from cache.state.nodes.table import NodeTable
from cache.state.nodes.volume_supply import VolumeSupply
from cache.state.quota.demands import Demands, claim_requests_of
from cache.state.quota.queues import Charge, Queues
from cache.state.reservations.admitted import NodeAssignments
from cache.state.reservations.store import Reservations


class Workloads(WorkloadIndex):
    """Methods that change how other pods are charged or placed add them to `unsettled`."""

    def __init__(
        self,
        journal: Journal,
        nodes: NodeTable,
        queues: Queues,
        demands: Demands,
        reservations: Reservations,
        volumes: VolumeSupply,
        charge: Callable[[Footprint, int], None],
        unsettled: dict[str, None],
        hold_timeout: float,
    ) -> None:
        super().__init__()
        self._journal, self._queues, self._unsettled, self._hold_timeout = journal, queues, unsettled, hold_timeout
        self._new_assignments, self._reserved = partial(NodeAssignments, nodes, volumes, charge), reservations.admitted
        self._demands = demands
        self.admitted: dict[str, AdmittedWorkload] = {}
        self.paused: set[Subject] = set()
        self._deadlines = KeyedHeap[str, float]()
        self._reopened: dict[str, None] = {}
        self._tree_version = queues.version
        self._volumes, self._volumes_version = volumes, volumes.version
        self._news: dict[str, None] = {}
        self.unreviewed: dict[str, None] = {}
        """The admitted workloads that may have come to lack nodes or pods, or have ceased to."""
        self.lacks_nodes: Callable[[str], bool] = lambda _: False
        self._victims = reservations.by_victim.keys()

    def pause(self, subject: Subject, paused: bool) -> None:
        if paused != (subject in self.paused):
            self.paused ^= {subject}
            for uid in self.by_uid:
                self._journal.job(uid)

    def file(self, uid: str, new: Workload | None) -> None:
        """Store and index a workload, or with None remove it."""
        old = self._index(uid, new)
        if old and new is None:
            self._end(uid, old)
        for each in filter(None, (old, new)):
            self._queues.touch(each.queue)
            if not (old and new) or old.finished != new.finished:
                self._unsettle_waiting(each)
        before, after = old.owner if old else "", new.owner if new else ""
        for owner in (before, after) if before != after else ():  # One may have come or ceased to pay for another.
            self._unsettled |= {other.uid: None for other in self._owned_by(owner) if other.uid != uid}

    def settle(self, uid: str, assumed: Admission | None) -> None:
        """Recompute the workload's charge and node assignments from its record, or from a newer assumed admission."""
        workload = self.by_uid.get(uid)
        admission = assumed or (workload and workload.admission)
        if workload and workload.subject is Subject.WORKLOAD:
            self._follow_admission(workload, admission or None, assumed=assumed is not None)
        charge = None
        if (
            admission
            and (queue := self._charged_queue(admission, workload))
            and not (workload and self._is_prepaid(workload))
        ):
            tenant, priority = (tenant_of(workload.queue), workload.priority) if workload else ("", 0)
            charge = Charge(
                queue, tenant, priority, self._demand(uid, queue, admission), workload.terms.user if workload else ""
            )
        else:
            self._demands.forget(uid)
        if charge and workload and workload.admitted_at:
            payer = charge.queue, workload.namespace, charge.user
            self._queues.meter.put(uid, payer, charge.demand, workload.admitted_at)
        else:
            self._queues.meter.remove(uid)
        if charge and (admitted := self.admitted.get(uid)) and admitted.charged_alone:
            rest = Counter(dict(charge.demand))
            for each, pods in Counter(admitted.charged_alone.values()).items():
                rest.subtract({flavor_resource: amount * pods for flavor_resource, amount in each})
            charge = charge._replace(demand=demand(+rest))
        self._queues.put_charge(uid, charge)

    def charge_of(self, pod: Pod) -> Charge | None:
        """Return the charge of a bound pod whose workload can do without it, and so does not pay for it itself."""
        workload = self.named_by(pod)
        if not (workload and workload.resizes is Resizing.BY_ROUSE and (admitted := self.admitted.get(workload.uid))):
            return None
        assignment, charge = admitted.admission.sets[0], None
        if pod.node and not pod.finished and pod.uid not in admitted.lost:
            queue = self._charged_queue(admitted.admission, workload)
            wanted = with_limits(assignment.each, self._queues.limits_for(queue, workload.namespace, workload.terms))
            charge = Charge(queue, tenant_of(workload.queue), workload.priority, wanted, workload.terms.user)
        share = charge.demand if charge and pod.uid in admitted.covered.get(assignment.name, ()) else None
        if admitted.charged_alone.pop(pod.uid, None) != share:
            self._recharge(workload)
        if share:
            admitted.charged_alone[pod.uid] = share
        return charge

    def charged(self, workload: Workload) -> Demand:
        total = charged(workload.admission, workload, self.admitted.get(workload.uid)) if workload.admission else ()
        return tuple(each for each in total if each[0] != JOBS)

    def _demand(self, uid: str, queue: QueueId, admission: Admission) -> Demand:
        workload, account = self.by_uid.get(uid), self._queues.accounts.get(queue)
        if not (workload and account):
            return charged(admission, workload, self.admitted.get(uid))
        wants = [want for template in workload.templates for want in claim_requests_of(template.pod.shape)]
        shared = self._demands.share(uid, wants, flavored=account.queue.groups is not None) if wants else ()
        extra = in_flavors(shared, account.queue, admission.sets) if shared else ()
        total = charged(admission, workload, self.admitted.get(uid), extra)
        return with_limits(total, self._queues.limits_for(queue, workload.namespace, workload.terms))

    def why_unadmitted(self, pod: Pod) -> str:
        """Return why a waiting pod that names a Workload may not be bound, or the empty string if it may."""
        workload = self.named_by(pod)
        if not (workload and pod.pod_set) or workload.finished or self.covering(pod):
            return ""
        if workload.uid not in self.admitted:
            return f"Workload {workload.name} has no quota"
        return f"the pod is beyond what Workload {workload.name} was granted for its pod set {pod.pod_set.template}"

    def as_asked(self, workload: Workload) -> Workload:
        """Return the workload with what it asks of its queue.

        The PodGroup of a job that has a Workload asks for nothing: that Workload pays for the same pods."""
        if not self._is_prepaid(workload):
            return workload
        free = tuple(each._replace(pod=replace(each.pod, shape=shape(()))) for each in workload.templates)
        return replace(workload, templates=free)

    def covering(self, pod: Pod) -> Workload | None:
        """Return the workload on whose admission the pod runs, if any."""
        workload = self.named_by(pod)
        if not (workload and pod.pod_set and (admitted := self.admitted.get(workload.uid))):
            return None
        is_covered = pod.uid in admitted.covered.get(pod.pod_set.template, ()) or pod.uid in admitted.lost
        return workload if is_covered else None

    def assignments_of(self, pod: Pod) -> NodeAssignments | None:
        workload = self.covering(pod)
        assigned = self.admitted[workload.uid].nodes.get(pod.pod_set.template) if workload and pod.pod_set else None
        return assigned if assigned and assigned.reserved else None

    def put_pod(self, pod: Pod, node: str, *, lost: bool = False) -> None:
        """File a pod that names a Workload. `node` is where it is bound or assumed."""
        assert pod.pod_set
        self._index_pod(pod)
        workload, template = self.named_by(pod), pod.pod_set.template
        admitted = workload and self.admitted.get(workload.uid)
        assignment = (
            next((each for each in admitted.admission.sets if each.name == template), None) if admitted else None
        )
        if not (workload and admitted and assignment and assignment.size):
            return
        # An admission that is only assumed has no time, and no pod yet. It can fall in the second of an evicted pod.
        made_since = 0 < admitted.quota_reserved_at <= pod.created - pod.terminating
        of_this_run = made_since or not (pod.finished or pod.terminating)
        admitted.lost.pop(pod.uid, None)
        self._cover(workload, admitted, assignment, pod, of_this_run=of_this_run, lost=lost)
        admitted.came |= of_this_run and not pod.gated
        if lost or admitted.has_lost_a_pod or pod.finished or self.lacks_nodes(workload.uid):
            self.unreviewed[workload.uid] = None
        if assigned := admitted.nodes.get(template):
            if node and pod.uid in admitted.covered[template]:
                assigned.take(pod, node)
            elif not pod.node:
                assigned.give_back(pod.uid)
            elif (lost and pod.uid in assigned.taken) or (
                pod.finished and pod.uid not in admitted.ended and (of_this_run or pod.uid in assigned.taken)
            ):
                admitted.ended.add(pod.uid)
                self._reopen(workload, assigned, pod)

    def _cover(
        self,
        workload: Workload,
        admitted: AdmittedWorkload,
        assignment: PodSetAssignment,
        pod: Pod,
        *,
        of_this_run: bool,
        lost: bool,
    ) -> None:
        """Decide whether the pod has a place in the admission."""
        template = assignment.name
        covered, is_alone = admitted.covered.setdefault(template, {}), workload.resizes is Resizing.BY_ROUSE
        if pod.disruption_target and pod.uid in admitted.charged_alone:
            admitted.evicted.add(pod.uid)
        if pod.finished or lost or (pod.terminating and not pod.node):
            self._uncover(workload, admitted, pod)
            if lost and of_this_run:
                admitted.lost[pod.uid], admitted.has_lost_a_pod = pod, True
            return
        # The admission has been reduced by a victim's place before that is evicted.
        has_given_up = is_alone and self._is_leaving(pod) and pod.uid not in admitted.late_victims
        if pod.uid in covered or (of_this_run and not has_given_up and admitted.has_place(workload, pod)):
            covered[pod.uid] = None
            drop_from(admitted.surplus, template, pod.uid)
            admitted.ended.discard(pod.uid)
            if admitted.growth.put(pod, assignment):
                self._recharge(workload)
        elif of_this_run:
            admitted.surplus.setdefault(template, {})[pod.uid] = None
            if not is_alone and admitted.growth.put_surplus(pod, assignment):
                self._recharge(workload)

    def _is_leaving(self, pod: Pod) -> bool:
        return pod.terminating or pod.uid in self._victims

    def _displaced(self, workload: Workload, admitted: AdmittedWorkload) -> int:
        """Return how many pods run without a place, if a victim has one."""
        if not admitted.surplus or admitted.charged_alone.keys().isdisjoint(self._victims):
            return 0
        pods = self.pods_of(workload)
        surplus = (pods[uid] for each in admitted.surplus.values() for uid in each if uid in pods)
        return sum(bool(pod.node) and not self._is_leaving(pod) for pod in surplus)

    def note_victim(self, pod: Pod) -> None:
        """Have the victim leave its place to a running pod that has none."""
        if (workload := self.named_by(pod)) and (admitted := self.admitted.get(workload.uid)) and admitted.surplus:
            self._unsettled[workload.uid] = None

    def remove_pod(self, pod: Pod) -> None:
        assert pod.pod_set
        self._drop_pod(pod)
        if (workload := self.named_by(pod)) and (admitted := self.admitted.get(workload.uid)):
            admitted.ended.discard(pod.uid)
            admitted.lost.pop(pod.uid, None)
            self.unreviewed[workload.uid] = None
            if (assigned := admitted.nodes.get(pod.pod_set.template)) and pod.uid in assigned.taken:
                if pod.node:
                    self._reopen(workload, assigned, pod)
                else:
                    assigned.give_back(pod.uid)
            self._uncover(workload, admitted, pod)

    def expire(self, now: float) -> None:
        """Catch up with the clock, and with the queue tree."""
        if self._tree_version != self._queues.version:
            self._tree_version = self._queues.version
            self._unsettled |= {uid: None for uid in self.admitted if self.by_uid[uid].queue.via is not Via.LOCAL_QUEUE}
        if self._volumes_version != self._volumes.version:
            self._volumes_version = self._volumes.version
            for assignments in (each for by_set in self._reserved.values() for each in by_set.values()):
                assignments.choose_volumes()
        while self._reopened:
            uid = self._reopened.popitem()[0]
            self.admitted[uid].reopened_at = now
            self._deadlines.put(uid, now + self._hold_timeout)
        for uid in pop_due(self._deadlines, now) if self.admitted else ():
            if self.lacks_nodes(uid) and self.admitted[uid].reopened_at:  # It is being repaired.
                self._deadlines.put(uid, now + self._hold_timeout)
                continue
            admitted = self.admitted[uid]
            admitted.expired = True
            self._lapse(admitted, self.by_uid[uid])
            self._news[uid] = None

    def next_deadline(self) -> float | None:
        first = self._deadlines.first()
        return first[0] if first else None

    def announce(self, uid: str) -> None:
        self._news[uid] = None

    def take_news(self) -> list[str]:
        """Return the workloads whose node assignments have expired, or that have lost or regained nodes."""
        news, self._news = list(self._news), {}
        return news

    def pods_never_came(self, uid: str) -> bool:
        admitted = self.admitted.get(uid)
        return admitted is not None and admitted.expired and not admitted.came

    def _follow_admission(self, workload: Workload, admission: Admission | None, *, assumed: bool) -> None:
        admitted, late_victims = self.admitted.get(workload.uid), frozenset[str]()
        is_amended = assumed and workload.admission is not None
        quota_reserved_at = 0 if assumed and not is_amended else workload.quota_reserved_at
        if admitted or workload.admission:
            self.unreviewed[workload.uid] = None
        displaced = self._displaced(workload, admitted) if admitted else 0
        if admitted and (
            displaced or admitted.admission != admission or admitted.quota_reserved_at not in (0, quota_reserved_at)
        ):
            if admission and admitted.charged_alone and admitted.quota_reserved_at == quota_reserved_at:
                late_victims = admitted.victims_left_in(admission, workload, self._victims, displaced)
            self._end(workload.uid, workload)
            admitted = None
        if admission is None:
            return
        templates = {template.name: template for template in workload.templates}
        if admitted is None:
            admitted = self.admitted[workload.uid] = AdmittedWorkload(admission, quota_reserved_at)
            admitted.late_victims = late_victims
            for each in admission.sets:
                if each.nodes and each.name in templates:
                    admitted.nodes[each.name] = self._new_assignments(each, templates[each.name].pod)
                    self._reserved[workload.uid] = admitted.nodes
            self._unsettle(self.pods_of(workload).values())
        admitted.quota_reserved_at = quota_reserved_at
        if (workload.evicted_at and not assumed) or not admitted.nodes.keys() <= templates.keys():
            self._release_nodes(admitted, workload)
        for name, assigned in admitted.nodes.items():
            assigned.restate(templates[name].pod, templates[name].size)
        if admitted.keeps_nodes and workload.admitted_at and not assumed:
            self._deadlines.put(
                workload.uid, max(workload.admitted_at, workload.amended_at, admitted.reopened_at) + self._hold_timeout
            )

    def _charged_queue(self, admission: Admission, workload: Workload | None) -> QueueId:
        """Return the queue that is charged for the admission.

        As with pods, the charge for an elastic quota follows the namespace when the tree is edited."""
        if workload is None or workload.subject is Subject.GROUP or workload.queue.via is Via.LOCAL_QUEUE:
            return admission.queue
        for ref in (workload.queue, None):
            if (route := self._queues.direct(ref, workload.namespace)) and route.queue:
                return route.queue
        return admission.queue

    def _is_prepaid(self, workload: Workload) -> bool:
        siblings = self._owned_by(workload.owner) if workload.subject is Subject.GROUP else ()
        return any(each.subject is Subject.WORKLOAD for each in siblings)

    def _recharge(self, workload: Workload) -> None:
        self._unsettled[workload.uid] = None
        self._queues.touch(workload.queue)

    def _reopen(self, workload: Workload, assigned: NodeAssignments, pod: Pod) -> None:
        if assigned.reopen(pod):
            self._reopened[workload.uid] = None
            if not assigned.reserved:
                assigned.reserved = True
                self._unsettle_waiting(workload)

    def _uncover(self, workload: Workload, admitted: AdmittedWorkload, pod: Pod) -> None:
        assert pod.pod_set
        if admitted.growth.remove(pod.uid) | bool(admitted.charged_alone.pop(pod.uid, None)):
            self._recharge(workload)
        template = pod.pod_set.template
        drop_from(admitted.surplus, template, pod.uid)
        if pod.uid in admitted.covered.get(template, ()):
            del admitted.covered[template][pod.uid]
            pods = self.pods_of(workload)
            self._unsettle(pods[uid] for uid in admitted.surplus.get(template, ()) if uid in pods)

    def _unsettle(self, pods: Iterable[Pod]) -> None:
        """Have the pods settled in the order in which they get places: those that run and stay come first."""
        for pod in sorted(pods, key=lambda pod: (not pod.node, pod.terminating, pod.gated)):
            self._unsettled.pop(pod.uid, None)
            self._unsettled[pod.uid] = None

    def _unsettle_waiting(self, workload: Workload) -> None:
        self._unsettled |= {uid: None for uid, pod in self.pods_of(workload).items() if not pod.node}

    def _lapse(self, admitted: AdmittedWorkload, workload: Workload) -> None:
        self._deadlines.discard(workload.uid)
        self._reopened.pop(workload.uid, None)
        if admitted.keeps_nodes:
            self._unsettle_waiting(workload)
        for assigned in admitted.nodes.values():
            assigned.lapse()

    def _release_nodes(self, admitted: AdmittedWorkload, workload: Workload) -> None:
        self._lapse(admitted, workload)
        admitted.nodes = {}
        self._reserved.pop(workload.uid, None)

    def _end(self, uid: str, workload: Workload) -> None:
        if admitted := self.admitted.pop(uid, None):
            self._release_nodes(admitted, workload)
            self.unreviewed[uid] = None
            self._unsettle(self.pods_of(workload).values())
