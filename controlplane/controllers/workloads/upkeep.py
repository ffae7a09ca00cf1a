"""The rules for a Workload whose job runs: it follows the job's size, and is requeued if it cannot be repaired."""

from collections import Counter
from collections.abc import Callable

from cache.model.amendment import by_rank, in_runs
from cache.model.pod import Phase
from cache.model.terms import Lifetime, Terms
from cache.model.workload import Admission, Resizing, Workload
from cache.state.amendments import as_it_runs
from cache.state.cluster import ClusterState
from controlplane.controllers.context import Context
from controlplane.controllers.workloads import transitions
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.runner import Runner
from controlplane.controllers.workloads.steps import Lane, Step
from controlplane.runtime.settings import Settings
from watchers.api.protocol import Object
from watchers.readers import kueue_keys
from watchers.workloads import conditions as types
from watchers.workloads.admission import HOSTNAME_LEVEL, admission_of
from watchers.workloads.podsets import MAIN

_MOST_UNHEALTHY = 8  # Kueue's CRD allows no more.
_FOR_A_NEW_NODE = 900  # seconds
_LOOK_AGAIN = 5.0


def recovery_timeout(state: ClusterState, settings: Settings, terms: Terms) -> float:
    """Return how long a job may lack a node, or 0 for ever. An autoscaler is given the time to bring one."""
    usual = settings.recovery_timeout
    return terms.recovery_timeout or (max(usual, _FOR_A_NEW_NODE) if usual and state.queues.autoscaler else usual)


def spelt(state: ClusterState, admission: Admission) -> Object:
    """Return the admission as a Workload's status has it."""
    return admission_of(
        admission, lambda name: node.labels.get(HOSTNAME_LEVEL) if (node := state.nodes.get(name)) else name
    )


class Upkeep:
    def __init__(self, record: Record, workload: Workload, context: Context, wake_at: Callable[[float], None]) -> None:
        self._record, self._workload, self._context, self._wake_at = record, workload, context, wake_at
        self._state, self._admitted = context.state, context.state.workloads.admitted.get(workload.uid)

    @property
    def runs_as_admitted(self) -> bool:
        """Whether a job that can be resized runs a pod in each place that it has a node for."""
        state, workload, admitted = self._state, self._workload, self._admitted
        if not (admitted and workload.resizes):
            return False
        pods = (state.pods.get(uid) for covered in admitted.covered.values() for uid in covered)
        running = sum(pod is not None and pod.phase is Phase.RUNNING for pod in pods)
        places = sum(
            min(t.size, each.size) for t, each in zip(workload.templates, admitted.admission.sets, strict=False)
        )
        lost = sum(each.total() for each in state.repairs.lacking.get(workload.uid, {}).values())
        return 0 < running >= places - lost and (lost > 0 or workload.uid in state.repairs.short_since)

    @property
    def has_victims(self) -> bool:
        """Whether some of the job's pods are about to be evicted. A lower parallelism would then delete others."""
        pods, victims = self._state.workloads.pods_of(self._workload), self._state.reservations.by_victim
        return any(not pods[uid].terminating for uid in pods.keys() & victims.keys())

    def resize(self, runner: Runner) -> Step | None:
        """Bring the Workload to its job's size. The admission shrinks first, and only the planner makes it grow."""
        record, state = self._record, self._state
        pods = state.workloads.pods_of(self._workload).values()
        live = Counter(pod.pod_set.template for pod in pods if pod.pod_set and not (pod.finished or pod.terminating))
        wanted = (
            runner.sizes(record, live) if self._admitted and not state.reservations.assumed_for(record.uid) else None
        )
        is_stale = record.origin.serves and record.reclaimable
        if wanted is None or wanted.keys() != record.sizes.keys() or (wanted == record.sizes and not is_stale):
            return None
        done = Counter(record.reclaimable) & Counter(runner.reclaimable)
        admission = as_it_runs(state, self._workload)
        sizes = [min(each.size, wanted[each.name]) for each in admission.sets]
        if sizes != list(record.admitted_sizes.values()) or done != Counter(record.reclaimable):
            pairs = zip(admission.sets, sizes, strict=True)
            sets = tuple(each._replace(size=size, nodes=in_runs(by_rank(each)[:size])) for each, size in pairs)
            record.raw_status["reclaimablePods"] = [{"name": name, "count": count} for name, count in done.items()]
            return transitions.amend(
                record, spelt(state, admission._replace(sets=sets)), "Shrunk", f"It keeps {sum(sizes)} pods"
            )
        for pod_set in record.raw_spec["podSets"]:
            pod_set["count"] = size = wanted[pod_set.get("name", MAIN)]
            if pod_set.get("minCount", 0) > size:
                del pod_set["minCount"]
        resizes = record.origin.resizes or Resizing.BY_OWNER
        record.annotate(kueue_keys.ORIGIN_ANNOTATION, record.origin._replace(resizes=resizes).encoded())
        return record.update_step()

    def recovery(self) -> Step | None:
        """Say what the Workload lacks, and requeue it once it has lacked a node for too long."""
        record, state, uid = self._record, self._state, self._record.uid
        lost, rejection = state.repairs.lacking.get(uid), self._context.reason(uid)
        is_broken, known = bool(lost) or uid in state.repairs.stuck, record.conditions[types.REPAIRING]
        if state.reservations.assumed_for(uid) or uid in state.workloads.unreviewed:
            self._wake_at(record.now + 1)
            return None
        if not is_broken:
            growing = record.conditions[types.GROWING]
            if known.holds or (growing.holds and uid not in state.repairs.short_since):
                transitions.forget_lack(record)
                return record.status_step()
            if rejection and growing.message != rejection.headline:
                record.set(types.GROWING, True, "Pending", rejection.headline)
                return record.status_step(lane=Lane.STATUS)
            return None
        names = sorted({node for each in (lost or {}).values() for node in each})[:_MOST_UNHEALTHY]
        if not known.holds:
            if lost and not rejection and state.repairs.enabled:  # The planner may be about to repair it.
                self._wake_at(record.now + 1)
                return None
            message = f"It has lost {', '.join(names) or 'a node'}. {rejection.headline if rejection else ''}".strip()
            record.set(types.REPAIRING, True, types.NODE_FAILURES, message)
            record.raw_status["unhealthyNodes"] = [{"name": name} for name in names]
            return record.status_step(record.notice(types.REPAIRING, message, warns=True))
        return self._give_up(known.since)

    def _give_up(self, since: int) -> Step | None:
        """Evict the Workload once its recovery timeout has passed, unless a preemption for it is under way."""
        record, workload, state = self._record, self._workload, self._state
        timeout = recovery_timeout(state, self._context.settings, workload.terms)
        if not timeout or workload.terms.life is not Lifetime.BATCH or self._can_do_without():
            return None
        reservation = state.reservations.by_job.get(workload.uid)
        if record.now < since + timeout or (reservation and reservation.victims):
            self._wake_at(since + timeout if record.now < since + timeout else record.now + _LOOK_AGAIN)
            return None
        return transitions.evict(
            record, types.NODE_FAILURES, f"No node was found for its lost pods within {timeout:g} s"
        )

    def _can_do_without(self) -> bool:
        """Return whether the job is resizable and still has its minimum of pods bound."""
        workload, covered = self._workload, self._admitted.covered.values() if self._admitted else ()
        bound = sum(uid in self._state.footprints for each in covered for uid in each)
        least = workload.templates[0].minimum if workload.resizes is Resizing.BY_ROUSE else 1
        return bool(workload.resizes) and bound >= least
