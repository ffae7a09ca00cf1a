"""Files the records of pods, workloads and groups, and settles whatever else each one concerns."""

from cache.model.cluster import Budget, Namespace
from cache.model.gang import GangKey, GroupApi, PodGroup
from cache.model.hints import Topic
from cache.model.pod import Pod
from cache.model.queue import QueueRef, Via
from cache.model.reservation import Reservation
from cache.model.workload import Workload
from cache.state import adoption
from cache.state.charges import Settlement
from cache.state.cluster import ClusterState
from cache.state.job_builder import deposit_of
from cache.state.jobs.preemption_loops import Curb


class Filing:
    def __init__(self, view: ClusterState) -> None:
        self._view, self._reservations, self._unsettled = view, view.reservations, view.unsettled
        self._settlement = Settlement(view)
        view.reservations.on_assumed, view.reservations.on_waiting = self._settlement.settle, self._note_hold
        self._curb = Curb(view.workloads.by_uid)
        self._deposits: dict[GangKey, str] = {}

    def put_pod(self, pod: Pod) -> None:
        view = self._view
        if pod.allotments:
            view.devices.restate(pod)
        adoption.adopt(view, pod)
        old = view.pods.get(pod.uid)
        if pod.finished and old and old.node and not old.finished:
            view.run_times.note(old.terms, old.started, view.clock())
        if old and old.node == pod.node and old == pod:
            old.version, old.told = pod.version, pod.told
            self._reservations.review(pod.uid, old)
        elif pod.finished and not (pod.membership or pod.seat):
            self.remove_pod(pod.uid)
        else:
            pod.arrival = old.arrival if old else pod.version
            self._replace_pod(pod.uid, old, pod)

    def remove_pod(self, uid: str) -> None:
        view = self._view
        view.devices.forget(uid)
        self._reservations.forget(uid)
        self._replace_pod(uid, view.pods.get(uid), None)

    def put_workload(self, workload: Workload) -> None:
        self._put_workload(workload)
        self.drain()

    def remove_workload(self, uid: str) -> None:
        self._remove_workload(uid)
        self.drain()

    def _put_workload(self, workload: Workload) -> None:
        view = self._view
        adoption.adopt_templates(view, workload)
        old = view.workloads.by_uid.get(workload.uid)
        if old and old.admitted_at and not (old.evicted_at or workload.grant or workload.pending):
            view.run_times.note(old.terms, old.admitted_at, view.clock())
        self._curb.apply(old, workload, view.clock())
        if old and old == workload:
            old.version = workload.version
            if view.reservations.assumed_for(old.uid):
                self._reservations.review(old.uid, old)
                self._settlement.settle(old.uid)
        else:
            workload.arrival = workload.arrival or (old.arrival if old else workload.version)
            same_grant = old and old.grant and old.granted_at == workload.granted_at
            workload.granted_version = old.granted_version if old and same_grant else workload.version
            self._replace_workload(workload.uid, old, workload)

    def _remove_workload(self, uid: str) -> None:
        self._reservations.forget(uid)
        self._curb.forget(uid)
        self._replace_workload(uid, self._view.workloads.by_uid.get(uid), None)

    def put_group(self, key: GangKey, api: GroupApi, group: PodGroup | None) -> None:
        view = self._view
        for pod in adoption.note_group(view, key, api, group):
            self.put_pod(pod)
        view.devices.put_group(key, api, group)
        view.gangs.put_group(key, api, group)
        self.drain()

    def put_namespace(self, name: str, namespace: Namespace | None) -> None:
        self._settlement.settle_all(self._view.census.put_namespace(name, namespace))

    def put_budget(self, namespace: str, name: str, budget: Budget | None) -> None:
        view = self._view
        if view.budgets.put(namespace, name, budget) and view.yielders:
            self._unsettled |= {uid: None for uid, pod in view.pods.items() if pod.terms.yields and not pod.node}
            self._unsettled |= {uid: None for uid, each in view.workloads.by_uid.items() if each.terms.yields}

    def _note_hold(self, hold: Reservation) -> None:
        view = self._view
        self._curb.note(hold)
        for victim in hold.victims if view.budgets.by_namespace else ():
            pod, workload = view.pods.get(victim.uid), view.workloads.by_uid.get(victim.uid)
            pods = view.workloads.pods_of(workload).values() if workload else [pod] if pod else []
            if victim.ground:
                view.budgets.spend((each for each in pods if each.node and not each.terminating), view.clock())

    def readopt(self) -> None:
        """Take in again the pods and workloads whose resource policy or Job has changed."""
        for record in adoption.outdated(self._view):
            self.put_pod(record) if isinstance(record, Pod) else self.put_workload(record)

    def reroute(self, refs: set[QueueRef]) -> None:
        """Finding the pods takes a pass over all of them, which an index would cost at every pod event."""
        view = self._view
        if any(ref.via is not Via.LOCAL_QUEUE for ref in refs):
            names = {ref.name for ref in refs if ref.via is not Via.NAMESPACE}
            namespaces = {ref.namespace for ref in refs if ref.via is Via.NAMESPACE}
            concerned = (
                pod
                for pod in view.pods.values()
                if pod.namespace in namespaces or ((ref := view.queue_named_by(pod)) and ref.name in names)
            )
            self._unsettled |= {pod.uid: None for pod in concerned if not pod.node or self._moved(pod)}
            view.gangs.deposits_changed |= dict.fromkeys(self._deposits)
            refs = refs | {ref for ref in view.workloads.by_ref if ref.via is not Via.LOCAL_QUEUE}
        for uid in (*(uid for ref in refs for uid in view.workloads.by_ref.get(ref, ())), *self._deposits.values()):
            view.journal.job(uid)

    def drain(self) -> None:
        """Settles all that is unsettled. Nothing that it calls may drain, or each PodGroup would deepen the stack."""
        view = self._view
        while self._unsettled or view.gangs.deposits_changed:
            uids = list(self._unsettled)
            self._unsettled.clear()
            for uid in uids:
                self._settlement.settle(uid)
            while view.gangs.deposits_changed and not self._unsettled:
                self._follow_deposit(view.gangs.deposits_changed.popitem()[0])

    def _moved(self, pod: Pod) -> bool:
        view = self._view
        route, charge = view.route_of(pod), view.queues.charges.get(pod.uid)
        return (route.queue if route else "") != (charge.queue if charge else "")

    def _follow_deposit(self, key: GangKey) -> None:
        view = self._view
        gang, old = view.gangs.by_key.get(key), self._deposits.pop(key, "")
        deposit = deposit_of(view, gang) if gang else None
        if deposit:
            self._deposits[key] = deposit.uid
        if old and not (deposit and deposit.uid == old):
            self._remove_workload(old)
        if deposit:
            self._put_workload(deposit)

    def _replace_pod(self, uid: str, old: Pod | None, new: Pod | None) -> None:
        view = self._view
        view.yielders += bool(new and new.terms.yields) - bool(old and old.terms.yields)
        lived, lives = old if old and not old.finished else None, new if new and not new.finished else None
        if lived:
            view.census.remove(lived)
        if old and old.membership and not (new and new.membership and new.membership.gang == old.membership.gang):
            view.gangs.remove_member(old)
        if old and old.seat and not (new and new.seat == old.seat):
            view.workloads.remove_pod(old)
        # Declared before the old shape is retracted, so that a query which both have lives on.
        rematched = view.census.declare(lives.shape) if lives else []
        if new:
            view.pods[uid] = new
            if lives:
                view.census.add(lives)
            self._reservations.review(uid, new)
        else:
            view.pods.pop(uid, None)
        if old and old.wants_node and not old.membership:
            view.journal.job(uid)
        self._settlement.settle(uid)
        self._settlement.settle_all(rematched)
        if lived:
            self._settlement.settle_all(view.census.retract(lived.shape))
        self._tell_preemptors(old, new)

    def _tell_preemptors(self, old: Pod | None, new: Pod | None) -> None:
        view = self._view
        if old and view.reservations.by_victim:
            view.reservations.victim_changed(old.uid)
            if workload := view.workloads.named_by(old):
                view.reservations.victim_changed(workload.uid)
        if (new and new.node) or (old and old.node and old.membership):
            view.journal.signal(Topic.EVICTABLE)

    def _replace_workload(self, uid: str, old: Workload | None, new: Workload | None) -> None:
        view = self._view
        view.yielders += bool(new and new.terms.yields) - bool(old and old.terms.yields)
        gone, come = ([each.pod for each in w.templates if each.pod.ours] if w else [] for w in (old, new))
        for pod in gone:
            view.census.remove(pod)
        rematched = [each for pod in come for each in view.census.declare(pod.shape)]
        for pod in come:
            view.census.add(pod)
        view.workloads.file(uid, new)
        self._reservations.review(uid, new)
        self._settlement.settle(uid)
        self._settlement.settle_all(rematched)
        for pod in gone:
            self._settlement.settle_all(view.census.retract(pod.shape))
        view.journal.job(uid)
        view.reservations.victim_changed(uid)
        if new and new.grant:
            view.journal.signal(Topic.EVICTABLE)
