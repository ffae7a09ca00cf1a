"""The rules by which a Workload is admitted, evicted, deactivated or requeued, whatever its job."""

from collections.abc import Callable

from cache.model.decision import Reason, Rejection
from cache.model.queue import Stop
from cache.model.terms import Lifetime
from cache.model.workload import Workload
from controlplane.controllers.workloads import transitions
from controlplane.controllers.workloads.facts import Facts
from controlplane.controllers.workloads.inventory import StoredWorkload
from controlplane.controllers.workloads.record import JOB_ENDED, Record
from controlplane.controllers.workloads.steps import Lane, Step
from controlplane.runtime.settings import Settings
from watchers.readers import kueue_keys
from watchers.workloads import conditions as types
from watchers.workloads.admission import spell_amount
from watchers.workloads.conditions import time_left

_LONGEST_BACKOFF = 3600
_INADMISSIBLE = (Reason.INVALID, Reason.QUEUE_MISSING, Reason.QUEUE_INACTIVE, Reason.NOT_ALLOWED)


class Rules:
    """Each public method checks one rule, and returns the step that it calls for, if any."""

    def __init__(
        self, record: Record, workload: Workload, facts: Facts, settings: Settings, wake_at: Callable[[float], None]
    ) -> None:
        self._record, self._workload, self._facts, self._settings = record, workload, facts, settings
        self._wake_at = wake_at

    def class_value(self) -> Step | None:
        """Update the priority if the value of the Workload's WorkloadPriorityClass has changed."""
        record = self._record
        value = self._facts.workload_priority(record.priority_class) if record.priority_class else None
        taken = record.spec.integer("priority") if record.origin.priority is None else record.origin.priority
        if value is None or value == taken:
            return None
        record.raw_spec["priority"] = value
        record.annotate(kueue_keys.ORIGIN_ANNOTATION, record.origin._replace(priority=value).encoded())
        return record.update_step()

    def reclaiming(self, counts: dict[str, int]) -> Step | None:
        """Record, by pod set, how many pods have finished and need their quota no more."""
        record, known = self._record, self._record.reclaimable
        if record.reserved:  # Quota that was given back may be in use by others.
            counts = {name: max(counts.get(name, 0), known.get(name, 0)) for name in known | counts}
        counts = {name: min(n, record.sizes[name]) for name, n in counts.items() if n and record.sizes.get(name)}
        if counts == known:
            return None
        record.raw_status["reclaimablePods"] = [{"name": name, "count": count} for name, count in counts.items()]
        return record.status_step()

    def deactivation(self) -> Step | None:
        """Turn `spec.active` off for a Workload that is marked for deactivation, and evict an inactive one."""
        record = self._record
        target, evicted = record.conditions[types.DEACTIVATION], record.conditions[types.EVICTED]
        if record.spec.flag("active", True):
            if target.holds:
                record.raw_spec["active"] = False
                return record.update_step()
            return None
        out = record.reserved or not record.conditions[types.REQUEUED].holds
        if evicted.holds and evicted.reason.startswith(types.DEACTIVATED) and out and not target.holds:
            return None
        record.unset(types.DEACTIVATION)
        transitions.set_requeue_state(record, 0, None)
        if target.holds:
            return transitions.evict(record, types.DEACTIVATED, f"Deactivated. {target.message}", target.reason)
        return transitions.evict(record, types.DEACTIVATED, "Deactivated, since spec.active is false")

    def failed_checks(self) -> Step | None:
        """Deactivate a Workload that a check has rejected, or evict one whose check asks for a retry."""
        record = self._record
        if not record.spec.flag("active", True) or (record.reserved and record.evicted):
            return None
        for state in ("Rejected", "Retry"):
            if not (checks := [check for check in record.checks if check.text("state") == state]):
                continue
            said = "; ".join(f"{check.text('name')}: {check.text('message') or state}" for check in checks)
            if state == "Rejected":
                message = f"An admission check rejected it ({said})"
                return transitions.mark_for_deactivation(
                    record, types.ADMISSION_CHECK, message, "AdmissionCheckRejected"
                )
            until = max(
                (check.seconds("lastTransitionTime") or record.now) + check.integer("requeueAfterSeconds", least=0)
                for check in checks
            )
            transitions.set_requeue_state(record, self._requeues, until if until > record.now else None)
            return transitions.evict(record, types.ADMISSION_CHECK, f"An admission check asks for a retry ({said})")
        return None

    def stopped_queue(self) -> Step | None:
        evicting = (Stop.DRAIN,) if self._record.admitted else (Stop.DRAIN, Stop.HOLD)
        for reason, (stop, queue) in self._stops().items():
            if stop in evicting:
                return transitions.evict(self._record, reason, f"{queue} is stopped")
        return None

    def ready_checks(self) -> Step | None:
        """Keep the Workload's checks in step with its queue's, and admit it once all are ready."""
        record, admission = self._record, self._workload.admission
        if record.admitted or not admission or not (policy := self._facts.policy(admission.queue)).valid:
            return None
        wanted = transitions.applying(policy.checks, admission)
        if set(wanted) != {check.text("name") for check in record.checks}:
            transitions.set_checks(record, wanted)
            return record.status_step()
        if any(check.text("state") != "Ready" for check in record.checks):
            return None
        if not record.status.has("clusterName") and (unplaced := record.lacking_domains(self._workload)):
            message = f"The pod set {unplaced[0]} requires a topology, and no check has found nodes for it"
            return transitions.evict(record, types.OUT_OF_SYNC, message)
        return transitions.admit(record)

    def execution_limit(self) -> Step | None:
        record = self._record
        left = time_left(record.spec, record.status)
        if record.admitted and left is not None and self.has_passed(record.conditions[types.ADMITTED].since + left + 1):
            message = f"It has run for its limit of {record.spec.integer('maximumExecutionTimeSeconds')} s"
            return transitions.mark_for_deactivation(record, transitions.OUT_OF_TIME, message)
        workload = self._workload
        usual = self._facts.policy(workload.admission.queue).run_time if workload.admission else None
        if usual and record.admitted and workload.terms.life is Lifetime.BATCH:
            limit = workload.terms.run_time or usual
            if self.has_passed(record.conditions[types.ADMITTED].since + limit + 1):
                message = f"It has run for {limit} s, and its queue's QueuePolicy enforces run times"
                return transitions.mark_for_deactivation(record, transitions.OUT_OF_TIME, message)
        return None

    def retention(self) -> Step | None:
        """Delete a finished Workload once it has been kept for `keep-finished`."""
        record, kept = self._record, self._settings.keep_finished
        finished = record.conditions[types.FINISHED]
        # A job that has not ended would only get a new Workload.
        if kept is None or record.leaving or finished.reason not in JOB_ENDED:
            return None
        return record.delete_step() if self.has_passed(finished.since + kept) else None

    def readiness(self, ready: bool) -> Step | None:
        record = self._record
        known = record.conditions[types.PODS_READY]
        if not (self._settings.pods_ready_timeout and record.admitted) or known.holds == ready:
            return None
        if ready:
            reason = "Recovered" if known.reason == "WaitForRecovery" else "Started"
            record.set(types.PODS_READY, True, reason, "All its pods are ready or have succeeded")
        else:
            record.set(types.PODS_READY, False, "WaitForRecovery", "Some of its pods are no longer ready")
        return record.status_step(lane=Lane.STATUS)

    def unready(self, *, has_pods: bool, never_came: bool) -> Step | None:
        """Evict a Workload whose pods are not ready in time. Without `has_pods`, another controller reports on them."""
        record, timeout = self._record, self._settings.pods_ready_timeout
        ready = record.conditions[types.PODS_READY]
        if not record.admitted:
            return None
        if never_came:
            return self._time_out("No pod came to the nodes that were reserved for it", "WaitForStart")
        if not timeout or ready.holds or not (has_pods or ready.reason):
            return None
        recovering = ready.reason == "WaitForRecovery"
        if self.has_passed((ready if recovering else record.conditions[types.ADMITTED]).since + timeout + 1):
            cause = "WaitForRecovery" if recovering else "WaitForStart"
            return self._time_out(f"Its pods were not all ready within {timeout:g} s", cause)
        return None

    def requeueing(self) -> Step | None:
        """Requeue an evicted Workload once its back-off has passed, or its queue admits again."""
        record = self._record
        requeued, until = record.conditions[types.REQUEUED], record.status.child("requeueState").seconds("requeueAt")
        if not record.spec.flag("active", True) or not (until or (requeued.reason and not requeued.holds)):
            return None
        if stopped := self._stops().get(requeued.reason):  # It is queued already, so this only informs.
            return transitions.requeue(record)._replace(lane=Lane.STATUS) if stopped[0] is Stop.NONE else None
        return transitions.requeue(record) if self.has_passed(until) else None

    def explanation(self, rejection: Rejection | None, stored: StoredWorkload) -> Step | None:
        """Write why the Workload waits into its QuotaReserved condition, unless the old message is still true."""
        record = self._record
        said = record.conditions[types.QUOTA_RESERVED]
        if stored.told and stored.told.message != said.message:
            stored.told = None
        if gates := record.metadata.child("annotations").text(kueue_keys.GATED_BY_ANNOTATION):
            reason, message = "AdmissionGated", f"Admission is gated by {gates}"
        elif rejection and self._workload.pending:
            reason, message = "Inadmissible" if rejection.reason in _INADMISSIBLE else "Pending", rejection.message
            if said.message == message:
                stored.told = rejection
            elif stored.told and not rejection.outdates(stored.told):
                return None
        else:
            return None
        if (said.reason, said.message) == (reason, message):
            return None
        record.set(types.QUOTA_RESERVED, False, reason, message)
        record.raw_status["resourceRequests"] = [
            {
                "name": each.name,
                "resources": {name: spell_amount(amount * each.size, name) for name, amount in each.pod.shape.requests},
            }
            for each in self._workload.templates
        ]
        return record.status_step(record.notice(reason, message, warns=True), lane=Lane.STATUS)

    @property
    def _requeues(self) -> int:
        return self._record.status.child("requeueState").integer("count", least=0)

    def _time_out(self, message: str, cause: str) -> Step:
        record, settings, count = self._record, self._settings, self._requeues + 1
        if 0 < settings.requeue_limit < count:
            message = f"{message}, and it has been requeued {count - 1} times"
            return transitions.mark_for_deactivation(record, "RequeuingLimitExceeded", message)
        first = settings.requeue_backoff
        pause = min(first * 2 ** min(count - 1, 32), max(first, _LONGEST_BACKOFF))
        transitions.set_requeue_state(record, count, record.now + pause)
        return transitions.evict(record, types.PODS_READY_TIMEOUT, message, cause)

    def _stops(self) -> dict[str, tuple[Stop, str]]:
        """Return each queue's stop policy and name, by eviction reason. An invalid queue's policy is ignored."""
        workload = self._workload
        route = self._facts.route(workload.queue)
        queue = workload.admission.queue if workload.admission else route.queue if route else ""
        policy = self._facts.policy(queue)
        return {
            types.CLUSTER_QUEUE_STOPPED: (policy.stop if policy.valid else Stop.NONE, queue),
            types.LOCAL_QUEUE_STOPPED: (
                route.stop if route and not route.problem else Stop.NONE,
                f"{workload.queue.via} {workload.queue.name}",
            ),
        }

    def has_passed(self, moment: float) -> bool:
        """Return whether `moment` has come. If not, reconcile again then.

        Times in a status are whole seconds, so callers add one to a limit."""
        if self._record.now < moment:
            self._wake_at(moment)
        return self._record.now >= moment
