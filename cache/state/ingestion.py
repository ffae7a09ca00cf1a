"""Stores the records of pods, workloads and PodGroups, and updates the indexes and charges that they affect."""

from copy import copy

from cache.model.cluster import Budget, Namespace
from cache.model.devices import DeviceClass, ResourceClaim
from cache.model.gang import GangKey, GroupApi, JobKey, PodGroup
from cache.model.hints import Topic
from cache.model.pod import Pod
from cache.model.queue import QueueRef, Via
from cache.model.reservation import Reservation
from cache.model.terms import USUAL_TERMS, Lifetime, Terms
from cache.model.workload import Workload
from cache.state import adoption
from cache.state.charges import Charges
from cache.state.cluster import ClusterState
from cache.state.counts import drop_from
from cache.state.group_quota import group_charge_of
from cache.state.jobs.preemption_loops import PreemptionLoops
from cache.state.jobs.run_times import class_of


def _job_uid(pod: Pod | None) -> str:
    return pod.owner.uid if pod and pod.owner and pod.ours and not pod.pod_set and pod.owner.kind == "Job" else ""


class Ingestion:
    def __init__(self, state: ClusterState) -> None:
        self._state, self._reservations, self._unsettled = state, state.reservations, state.unsettled
        self._charges = Charges(state)
        state.reservations.on_assumed = self._charges.settle
        state.reservations.on_waiting = self._note_waiting_reservation
        self._loops = PreemptionLoops(state.workloads.by_uid)
        self._group_charges: dict[GangKey, str] = {}
        self._pods_of_job: dict[str, dict[str, None]] = {}

    def put_pod(self, pod: Pod) -> None:
        state = self._state
        if pod.allocations:
            state.devices.restate(pod)
        adoption.adopt(state, pod)
        old = state.pods.get(pod.uid)
        if pod.finished and old and old.node and not old.finished and old.ours and not old.pod_set:
            self._finish(old, pod, old.started, state.gangs.job_key(old))
        if pod.problem and pod.node and pod.ours and old and old.problem != pod.problem:
            state.on_problem(pod)
        if old and old.node == pod.node and old == pod:
            old.version, old.told = pod.version, pod.told
            self._reservations.review(pod.uid, old)
        elif pod.finished and not (pod.membership or pod.pod_set):
            self.remove_pod(pod.uid, ended=True)
        else:
            pod.arrival = old.arrival if old else pod.version
            self._replace_pod(pod.uid, old, pod)
            if pod.ours and not pod.node:
                state.on_unbound(pod)

    def remove_pod(self, uid: str, *, ended: bool = False) -> None:
        state = self._state
        if (old := state.pods.get(uid)) and old.node and old.ours and not (old.finished or old.pod_set or ended):
            self._tell_end(old, None)
        state.devices.forget(uid)
        self._reservations.forget(uid)
        self._replace_pod(uid, state.pods.get(uid), None)

    def put_workload(self, workload: Workload) -> None:
        self._put_workload(workload)
        self.drain()

    def remove_workload(self, uid: str) -> None:
        self._remove_workload(uid)
        self.drain()

    def _put_workload(self, workload: Workload) -> None:
        state = self._state
        adoption.adopt_templates(state, workload)
        old = state.workloads.by_uid.get(workload.uid)
        if old and workload.finished and not old.finished:
            self._finish(old, workload, 0 if old.evicted_at else old.admitted_at, old.uid)
        elif old:  # Its size shrinks as pods finish.
            workload.job_class = old.job_class if old.admission and workload.admission else None
        if workload.admission and not workload.job_class:
            queue = workload.admission.queue
            workload.job_class = class_of(workload, state.terms_of(workload, queue), queue)
        self._loops.apply(old, workload, state.clock())
        if old and old == workload:
            old.version, old.says_it_lacks = workload.version, workload.says_it_lacks
            old.past, old.remarks = workload.past, workload.remarks
            if old.uid in state.repairs.lacking or old.uid in state.repairs.short_since:
                state.journal.job(old.uid)  # That job has a copy of the record.
            if state.reservations.assumed_for(old.uid):
                self._reservations.review(old.uid, old)
                self._charges.settle(old.uid)
        else:
            workload.arrival = workload.arrival or (old.arrival if old else workload.version)
            same_admission = old and old.admission and old.quota_reserved_at == workload.quota_reserved_at
            workload.quota_reserved_version = old.quota_reserved_version if old and same_admission else workload.version
            self._replace_workload(workload.uid, old, workload)

    def _finish(self, old: Pod | Workload, new: Pod | Workload, started: int, job: JobKey) -> None:
        state = self._state
        if started and old.terms.life is Lifetime.BATCH:
            queue = charge.queue if (charge := state.queues.charges.get(old.uid)) else ""
            job_class = old.job_class if isinstance(old, Workload) else None
            state.run_times.learn(
                job_class or class_of(old, state.terms_of(old, queue), queue), state.clock() - started, job
            )
        self._tell_end(old, new)

    def _tell_end(self, old: Pod | Workload, new: Pod | Workload | None) -> None:
        for listener in self._state.on_finished:
            listener(old, new)

    def _remove_workload(self, uid: str) -> None:
        if (old := self._state.workloads.by_uid.get(uid)) and not (old.finished or old.quota_only):
            self._tell_end(old, None)
        self._reservations.forget(uid)
        self._loops.forget(uid)
        self._replace_workload(uid, self._state.workloads.by_uid.get(uid), None)

    def put_group(self, key: GangKey, api: GroupApi, group: PodGroup | None) -> None:
        state = self._state
        for pod in adoption.note_group(state, key, api, group):
            self.put_pod(pod)
        state.devices.put_group(key, api, group)
        state.gangs.put_group(key, api, group)
        self.drain()

    def put_job_terms(self, uid: str, terms: Terms) -> None:
        """Store what a Job that is in no queue states for its pods."""
        state, old = self._state, self._state.job_terms.pop(uid, USUAL_TERMS)
        if terms != USUAL_TERMS:
            state.job_terms[uid] = terms
        self._count_evictable(terms.evictable - old.evictable)
        if terms != old and (pods := self._pods_of_job.get(uid)):
            self._unsettled |= pods
            state.journal.signal(Topic.EVICTABLE)

    def put_claim(self, key: str, claim: ResourceClaim | None) -> None:
        state = self._state
        for uid in state.devices.put_claim(key, claim):
            self.put_pod(copy(state.pods[uid]))
        users = state.devices.claims[key].users if key in state.devices.claims else ()
        self._unsettled |= {uid: None for uid in (*users, *state.demands.sharers(key)) if uid in state.queues.charges}

    def put_device_class(self, name: str, device_class: DeviceClass | None) -> None:
        state = self._state
        state.devices.put_class(name, device_class)
        users = (uid for claim in state.devices.claims.values() for uid in claim.users)
        self._unsettled |= {uid: None for uid in users if uid in state.queues.charges}

    def put_namespace(self, name: str, namespace: Namespace | None) -> None:
        self._charges.settle_all(self._state.affinity.put_namespace(name, namespace))

    def put_budget(self, namespace: str, name: str, budget: Budget | None) -> None:
        state = self._state
        if state.disruption_budgets.put(namespace, name, budget) and state.evictable_count:
            waiting = (pod for pod in state.pods.values() if not pod.node)
            self._unsettled |= {pod.uid: None for pod in waiting if state.terms_of(pod, "").evictable}
            self._unsettled |= {uid: None for uid, each in state.workloads.by_uid.items() if each.terms.evictable}

    def _note_waiting_reservation(self, reservation: Reservation) -> None:
        state = self._state
        self._loops.note(reservation)
        for named in filter(None, (state.pods.get(victim.uid) for victim in reservation.victims)):
            state.workloads.note_victim(named)
        for victim in reservation.victims if state.disruption_budgets.by_namespace else ():
            pod, workload = state.pods.get(victim.uid), state.workloads.by_uid.get(victim.uid)
            pods = state.workloads.pods_of(workload).values() if workload else [pod] if pod else []
            if victim.reason:
                state.disruption_budgets.spend(
                    (each for each in pods if each.node and not each.terminating), state.clock()
                )

    def readopt(self) -> None:
        """Take in again the pods and workloads whose resource policy or Job has changed."""
        for record in adoption.outdated(self._state):
            if isinstance(record, Pod):
                self.put_pod(record)
            else:
                self.put_workload(record)

    def reroute(self, refs: set[QueueRef]) -> None:
        """Recharge and review the work whose queue has changed.

        This scans all pods, since an index would slow every pod event."""
        state = self._state
        if any(ref.via is not Via.LOCAL_QUEUE for ref in refs):
            names = {ref.name for ref in refs if ref.via is not Via.NAMESPACE}
            namespaces = {ref.namespace for ref in refs if ref.via is Via.NAMESPACE}
            concerned = (
                pod
                for pod in state.pods.values()
                if pod.namespace in namespaces or ((ref := state.queue_named_by(pod)) and ref.name in names)
            )
            self._unsettled |= {
                pod.uid: None for pod in concerned if not pod.node or pod.namespace in namespaces or self._moved(pod)
            }
            self._unsettled |= dict.fromkeys(state.workloads.admitted if namespaces else ())
            state.gangs.group_charges_changed |= dict.fromkeys(self._group_charges)
            refs = refs | {ref for ref in state.workloads.by_ref if ref.via is not Via.LOCAL_QUEUE}
        for uid in (
            *(uid for ref in refs for uid in state.workloads.by_ref.get(ref, ())),
            *self._group_charges.values(),
        ):
            state.journal.job(uid)

    def follow_nodes(self, names: set[str]) -> None:
        """Look again at the members of gangs and workloads on nodes that have changed."""
        state = self._state
        state.repairs.review_nodes(names)
        for row in (state.nodes.rows[name] for name in names if name in state.nodes.rows):
            pods = filter(None, map(state.pods.get, state.residents.on_row.get(row, ())))
            members = (pod for pod in pods if pod.node and (pod.membership or pod.pod_set))
            lost = state.repairs.lost_pods
            self._unsettled |= {pod.uid: None for pod in members if pod.uid in lost or state.health.has_lost(pod)}

    def drain(self) -> None:
        """Recompute the charges of everything in `unsettled`."""
        state = self._state
        while self._unsettled or state.gangs.group_charges_changed:
            uids = list(self._unsettled)
            self._unsettled.clear()
            for uid in uids:
                self._charges.settle(uid)
            while state.gangs.group_charges_changed and not self._unsettled:
                self._follow_group_charge(state.gangs.group_charges_changed.popitem()[0])

    def _moved(self, pod: Pod) -> bool:
        state = self._state
        route, charge = state.route_of(pod), state.queues.charges.get(pod.uid)
        return (route.queue if route else "") != (charge.queue if charge else "")

    def _follow_group_charge(self, key: GangKey) -> None:
        state = self._state
        gang, old = state.gangs.by_key.get(key), self._group_charges.pop(key, "")
        group_charge = group_charge_of(state, gang) if gang else None
        if group_charge:
            self._group_charges[key] = group_charge.uid
        if old and not (group_charge and group_charge.uid == old):
            self._remove_workload(old)
        if group_charge:
            self._put_workload(group_charge)

    def _replace_pod(self, uid: str, old: Pod | None, new: Pod | None) -> None:
        state = self._state
        self._count_evictable(bool(new and new.terms.evictable) - bool(old and old.terms.evictable))
        if (before := _job_uid(old)) != (after := _job_uid(new)):
            drop_from(self._pods_of_job, before, uid)
            if after:
                self._pods_of_job.setdefault(after, {})[uid] = None
        live_old = old if old and not old.finished else None
        live_new = new if new and not new.finished else None
        state.movable_pods += bool(live_new and live_new.is_replica) - bool(live_old and live_old.is_replica)
        if not live_new:
            state.repairs.lost_pods.pop(uid, None)
        if live_old and live_old.node and not live_new and (live_old.membership or live_old.pod_set):
            state.repairs.note_end(live_old, new)
        if live_old:
            state.affinity.remove(live_old)
        if old and old.membership and not (new and new.membership and new.membership.gang == old.membership.gang):
            state.gangs.remove_member(old)
        if old and old.pod_set and not (new and new.pod_set == old.pod_set):
            state.workloads.remove_pod(old)
        # Declared before the old shape is retracted, so that a query which both have lives on.
        rematched = state.affinity.declare(live_new.shape) if live_new else []
        if new:
            state.pods[uid] = new
            if live_new:
                state.affinity.add(live_new)
            self._reservations.review(uid, new)
        else:
            state.pods.pop(uid, None)
        if old and old.wants_node and not old.membership:
            state.journal.job(uid)
        self._charges.settle(uid)
        self._charges.settle_all(rematched)
        if live_old:
            self._charges.settle_all(state.affinity.retract(live_old.shape))
        self._tell_preemptors(old, new)

    def _count_evictable(self, change: int) -> None:
        state = self._state
        if change > 0 and not state.evictable_count:  # Until now, no job with a reservation has looked for victims.
            for key in state.reservations.backfill:
                state.journal.signal(Topic.RESERVATION, key)
        state.evictable_count += change

    def _tell_preemptors(self, old: Pod | None, new: Pod | None) -> None:
        state = self._state
        if old and state.reservations.by_victim:
            state.reservations.victim_changed(old.uid)
            if workload := state.workloads.named_by(old):
                state.reservations.victim_changed(workload.uid)
        if (new and new.node) or (old and old.node and old.membership):
            state.journal.signal(Topic.EVICTABLE)

    def _replace_workload(self, uid: str, old: Workload | None, new: Workload | None) -> None:
        state = self._state
        self._count_evictable(bool(new and new.terms.evictable) - bool(old and old.terms.evictable))
        gone, come = ([each.pod for each in w.templates if each.pod.ours] if w else [] for w in (old, new))
        for pod in gone:
            state.affinity.remove(pod)
        rematched = [each for pod in come for each in state.affinity.declare(pod.shape)]
        for pod in come:
            state.affinity.add(pod)
        state.workloads.file(uid, new)
        state.gangs.put_workload(old, new)
        self._reservations.review(uid, new)
        self._charges.settle(uid)
        self._charges.settle_all(rematched)
        for pod in gone:
            self._charges.settle_all(state.affinity.retract(pod.shape))
        state.journal.job(uid)
        state.reservations.victim_changed(uid)
        if new and new.admission:
            state.journal.signal(Topic.EVICTABLE)
