"""Why a job waits, as the planner sees it at this moment."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from cache.backlog.backlog import Backlog
from cache.backlog.equivalence_class import EquivalenceClass
from cache.backlog.reasons import Reasons
from cache.model.decision import Reason, Reserving, rejection_of
from cache.model.gang import JobKey
from cache.model.hints import Room
from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from cache.state.job_builder import job_of
from cache.state.transaction import Transaction
from controlplane.insight.amounts import naturals, spelt
from controlplane.insight.changes.probe import Case, Probe
from controlplane.insight.changes.search import changes
from controlplane.insight.holders import Holder, holders
from controlplane.insight.shortfall import never_fits
from controlplane.insight.sight import Sight
from controlplane.insight.titles import Title, title_of
from controlplane.insight.wording import WORDING
from controlplane.planning.explain import fragmented
from controlplane.planning.order import likely_demand
from controlplane.planning.policy import Policy
from controlplane.planning.turns import JobsAhead

Answer = dict[str, Any]

_MOST_KEPT, _MOST_SHOWN = 200, 20  # holders, before and after those of other tenants are taken out
_MOST_LACKS_IN_WORDS = 2
_STILL_SEARCHING = "It may fit: the search reached its limit before it could tell, and will go on."


def summary_only(summary: str) -> Answer:
    """Return an answer with only a summary, for work that does not wait for the planner."""
    lists: Answer = {"shortfall": [], "limitsReached": [], "holders": [], "changes": []}
    return {"summary": summary, "missingPods": 0, "otherHolders": {"jobs": 0, "holds": {}}} | lists


def explain(
    state: ClusterState,
    backlog: Backlog,
    policy: Policy,
    key: JobKey,
    *,
    scratch: bool = False,
    seconds: float = 3,
    workload_classes: Mapping[str, int] | None = None,
) -> Answer:
    """Return why the job waits. With `scratch`, also try edits of nodes and queues, which the state treats as real
    until they are undone."""
    job = job_of(state, key)
    if job is None:
        workload = state.workloads.by_uid.get(key) if isinstance(key, str) else None
        is_anothers = workload and workload.subject in state.workloads.paused
        return summary_only(
            "Rouse leaves it to another controller that is running." if is_anothers else "It waits no more."
        )
    filed = backlog.class_of(key)
    if (obstacle := filed and filed.head()[1].obstacle) and obstacle.reason is Reason.QUEUE_ORDER:
        job.obstacle = job.obstacle or obstacle  # Only the engine counts a user's jobs against `perUser.maxWaiting`.
    probe = Probe(state, backlog, policy, seconds, scratch=scratch)
    decision = probe.decision(job)
    rejection = rejection_of(decision)
    if rejection is None:
        return summary_only("It fits as things stand, and starts when its turn comes.")
    if (told := backlog.reason(key)) and not told.limits_reached:  # A longer search has proved what this one cannot.
        rejection = rejection._replace(limits_reached=())
    probe.workload_classes = workload_classes or {}
    probe.jobs_ahead = None if job.obstacle else JobsAhead(state, backlog.waiting(), job, policy)
    reservation = state.reservations.by_job.get(key)
    backfill = reservation if reservation and not reservation.victims else None
    preempts = isinstance(decision, Reserving) and decision.reservation.victims
    with Transaction(state) as transaction:
        if backfill and scratch:  # Or the job would keep to its reservation, whatever is changed.
            transaction.reserve(backfill._replace(until=0))
        return _explain_rejection(Case(probe, job, rejection), None if preempts else backfill)


def _explain_rejection(case: Case, backfill: Reservation | None) -> Answer:
    state, job, rejection = case.state, case.job, case.rejection
    never = never_fits(state, rejection)
    rivals = [] if never else holders(state, job, rejection, case.lacks)
    summary = _STILL_SEARCHING if rejection.limits_reached else WORDING[rejection.reason].summary
    words = [never] if never else [summary, *map(str, case.lacks[:_MOST_LACKS_IN_WORDS])]
    if not never and (scattered := _scattered(case)):
        words.append(f"The cause is fragmentation: {scattered} is free in all, but too little of it on any one node.")
    if outsiders := _outside_queues(case, rivals):
        words.append("It is within its queue's guarantee, but work in no queue has the room, and is listed first.")
        rivals.sort(key=lambda each: each.title not in outsiders)
    if first := case.probe.ahead_of(job):
        words.append(f"The first is {title_of(state, first.workload or first.sets[0].sample)}.")
    if backfill:
        words.append("Room is reserved for it as it frees up.")
    rest = Counter[str]()
    for holder in rivals[_MOST_KEPT:]:
        rest.update(holder.amounts)
    stored = Reasons()
    stored.put(job.key, rejection)
    return {name: value for name, value in (stored.get(job.key) or {}).items() if name != "format"} | {
        "summary": " ".join(words),
        "shortfall": [lack.row() for lack in case.lacks],
        "missingPods": rejection.missing_pods,
        "limitsReached": [each.name.lower() for each in rejection.limits_reached],
        "holders": [holder.row(state) for holder in rivals[:_MOST_KEPT]],
        "otherHolders": {"jobs": len(rivals[_MOST_KEPT:]), "holds": naturals(rest.items())},
        "changes": changes(case, rivals),
    }


def _outside_queues(case: Case, rivals: list[Holder]) -> set[Title]:
    """Return the holders that no reclaim can evict, if they keep a job from its guarantee."""
    state, account = case.state, case.state.queues.accounts.get(case.job.queue)
    if account and case.meets(Reason.RESOURCES) and account.guarantees(likely_demand(account, case.job)):
        return {each.title for each in rivals if not (each.is_queued(state) or each.reserved)}
    return set()


def _scattered(case: Case) -> str:
    """Return the free amount of a resource that would be enough, if it were not spread over the nodes."""
    nodes = case.state.nodes
    for room in (each for each in case.rejection.hints if isinstance(each, Room) and case.meets(Reason.RESOURCES)):
        among = nodes.traits.usable(room.rule) if room.within is None else room.within
        for name in fragmented(case.state, room.requests, among, room.needed):
            return spelt(name, sum(nodes.free[name][among].tolist()), exactly=False)
    return ""


def reasons_of(
    state: ClusterState, backlog: Backlog, policy: Policy, classes: Sequence[EquivalenceClass], seconds: float
) -> list[Any]:
    """Return a reason and a message for as many equivalence classes as time allows, or None where one would start."""
    probe, deadline, found = Probe(state, backlog, policy, seconds, scratch=False), time.monotonic() + seconds, []
    for eq_class in classes:
        if time.monotonic() > deadline:
            break
        rejection = rejection_of(probe.decision(eq_class.head()[1])) if eq_class.jobs else None
        found.append(rejection and (rejection.reason.value, rejection.message))
    return found


def as_seen(answer: Answer, sight: Sight) -> Answer:
    """Return the answer with other tenants' work reduced to totals, and their names removed."""
    shown, jobs, amounts = list[Answer](), answer["otherHolders"]["jobs"], Counter(answer["otherHolders"]["holds"])
    for holder in answer["holders"]:
        if len(shown) < _MOST_SHOWN and sight.sees(holder["namespace"]):
            shown.append(holder)
        else:
            jobs += 1
            amounts.update(holder["holds"])
    others = {"jobs": jobs, "holds": {resource: round(amount, 3) for resource, amount in amounts.items()}}
    seen: Answer = _censored(answer | {"holders": shown, "otherHolders": others}, sight)
    return seen


def _censored(value: Any, sight: Sight) -> Any:
    if isinstance(value, dict):
        return {key: _censored(each, sight) for key, each in value.items()}
    if isinstance(value, list):
        return [_censored(each, sight) for each in value]
    return sight.censored(value) if isinstance(value, str) else value
