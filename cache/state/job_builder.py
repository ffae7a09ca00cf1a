"""Makes the job that stands under a key: a lone pod, gangs, or a workload."""

from dataclasses import replace

from cache.model.amendment import Amendment
from cache.model.decision import Cause, Reason, Rejection
from cache.model.gang import GangsKey, GroupApi, JobKey
from cache.model.job import Job, MinMembers, PodSet, Repeated, refusal
from cache.model.pod import Pod
from cache.model.queue import Route, Stop, tenant_of
from cache.model.rank import in_rank_order
from cache.model.resources import PODS
from cache.model.terms import HOLD_ANNOTATION, together
from cache.model.workload import Subject, Workload
from cache.state.amendments import missing_part
from cache.state.cluster import ClusterState
from cache.state.group_quota import QUEUED
from cache.state.jobs.gang import Gang
from cache.state.jobs.layouts import laid_out
from cache.state.jobs.quorum import Quorum
from cache.state.template_layouts import layout_of

_HELD = Rejection("On hold", (Cause(Reason.HELD, f"it has the annotation {HOLD_ANNOTATION}"),))


def job_of(state: ClusterState, key: JobKey) -> Job | None:
    """Return what is left to place or admit under this key."""
    job = _job_under(state, key)
    if job is None:
        return None
    if not job.workload and job.sets[0].sample.pod_set:
        _inherit_from_workload(state, job)
    _add_expectations(state, job)
    if _is_held(state, job):
        job.obstacle = _HELD
    job.limit = job.terms.run_time if state.bookings.open else None
    if moved := state.reservations.moved:
        pod = state.pods.get(job.workload.owner) if job.workload else job.sets[0].sample
        makers = job.workload, pod and pod.owner
        job.mover = next((each.uid for each in makers if each and each.uid in moved), "")
    if job.recovers:
        job.share = -1
    if state.unreadable.kinds:
        job = state.unreadable.restrict(job)
    if job.terms.evictable and _is_guarded(state, job):  # Its agreement to be evicted would be worth nothing.
        return replace(job, terms=job.terms._replace(evictable=False))
    return job


def _add_expectations(state: ClusterState, job: Job) -> None:
    """Give the job its run time, what else its Job states, and its queue's objection to it, if there is one."""
    work, account = job.workload or job.sets[0].sample, state.queues.accounts.get(job.queue)
    terms = state.terms_of(work, job.queue)
    if terms.run_time and job.terms == work.terms:
        job.terms = job.terms._replace(run_time=terms.run_time)
    if terms.evictable and not work.terms.evictable and all(state.terms_of(pod, "").evictable for pod in job.pods):
        job.terms = job.terms._replace(evictable=True)
    keeps_its_turn = account is None or account.queue.strict or bool(job.sets[0].sample.pod_set)
    job.expect(
        state.run_time_of(work, job.terms, job.queue),
        keeps_its_turn=keeps_its_turn,
        part_of=account.largest_part if account else lambda _: 0,
    )
    if (
        account
        and not (job.obstacle or job.running or job.repairs)
        and (cause := state.queues.policy(job.queue).objection(job.terms))
    ):
        job.obstacle = Rejection("Refused by its queue's policy", (Cause(Reason.NOT_ALLOWED, cause),))


def _is_held(state: ClusterState, job: Job) -> bool:
    """Return whether the job is on hold. That keeps it from starting, and stops nothing that has started."""
    if not (job.terms.held or state.on_hold) or job.running or job.recovers or job.half_started:
        return job.terms.held and bool(job.workload and job.workload.pending)
    if job.workload:
        return job.terms.held or job.workload.uid in state.on_hold
    pod, gangs = job.sets[0].sample, () if isinstance(job.key, str) else state.gangs.of_job(job.key)
    makers = [*(group.uid for gang in gangs for group in gang.groups.values()), pod.owner and pod.owner.uid]
    return not pod.pod_set and (job.terms.held or not state.on_hold.isdisjoint(makers))


def _is_guarded(state: ClusterState, job: Job) -> bool:
    pods = job.pods or [pod_set.sample for pod_set in job.sets]
    return job.terms.protected or any(
        pod.terms.protected or any(state.disruption_budgets.covering(pod)) for pod in pods
    )


def _job_under(state: ClusterState, key: JobKey) -> Job | None:
    if not isinstance(key, str):
        return _gang_job(state, key)
    if pod := state.pods.get(key):
        return _lone_job(state, pod) if not pod.membership and state.waits(pod) else None
    workload = state.workloads.by_uid.get(key)
    if workload is None or state.reservations.assumed_for(key) or workload.subject in state.workloads.paused:
        return None
    if workload.pending:
        return workload_job(state, state.workloads.as_asked(workload))
    return _amending_job(state, *missing) if (missing := missing_part(state, workload)) else None


def _amending_job(state: ClusterState, part: Workload, amendment: Amendment) -> Job:
    """Return the job that repairs or grows a running workload. Growth queues from when it was asked for."""
    charge = state.queues.charges.get(part.uid)
    job = workload_job(state, part, Route(charge.queue if charge else "") if amendment.repairs else None)
    job.amendment, job.recovers, job.running = amendment, amendment.repairs, not amendment.repairs
    job.layout = tuple(each._replace(parts=(), pools=()) for each in job.layout)
    account = state.queues.accounts.get(job.queue)
    if amendment.repairs:
        job.obstacle = None
    elif account and any(check.finds_nodes for check in account.queue.checks):
        job.obstacle = refusal(f"it cannot grow while it runs, since an admission check of {job.queue} finds its nodes")
    else:
        job.created = int(state.repairs.short_since[part.uid])
    return job


def _inherit_from_workload(state: ClusterState, job: Job) -> None:
    """Give the pods of an admitted workload its priority."""
    if workload := state.workloads.covering(job.sets[0].sample):
        job.priority = workload.priority
        job.running |= workload.uid in state.repairs.lacking  # It is the workload that reserves.


def _lone_job(state: ClusterState, pod: Pod) -> Job:
    route = state.route_of(pod)
    queue = route.queue if route else ""
    limits = state.queues.limits_for(queue, pod.namespace, pod.terms) if queue else ()
    return Job(
        pod.uid,
        queue or pod.namespace,
        pod.priority,
        pod.created,
        pod.arrival,
        (PodSet(pod.shape, pod.matches, (pod,), queue, state.pod_set_key(pod), limits),),
        obstacle=refusal(pod.problem) if pod.problem else _blocked(route) or _unadmitted(state, pod),
        queue=queue,
        tenant=pod.namespace if queue else "",
        pod_priority=pod.priority,
        terms=pod.terms,
        reserved=pod.uid in state.reservations.by_job,
    )


def _gang_job(state: ClusterState, key: GangsKey) -> Job | None:
    gangs = state.gangs.of_job(key)
    if not any(gang.waiting for gang in gangs):
        return None
    quorum = Quorum(state.gangs, key)
    job = quorum.job()
    if any(gang.rule and gang.rule.layout for gang in gangs):
        job = laid_out(job, quorum.waiting, lambda uid: state.nodes.names[state.footprints[uid].row])
    sets, terms = [], []
    for pod_set in job.sets:
        pod = pod_set.sample
        route, assigned = state.route_of(pod), state.pod_set_key(pod)
        # Node assignments are in the order of the network.
        pods = in_rank_order(pod_set.pods) if assigned else pod_set.pods
        sets.append(PodSet(pod_set.shape, pod_set.matches, pods, route.queue if route else "", assigned))
        terms.append(pod.terms)
        job.queue, job.obstacle = job.queue or sets[-1].queue, job.obstacle or _blocked(route)
    job.terms = together(terms)._replace(protected=any(gang.protected for gang in gangs))
    if gangs[0].rule and gangs[0].rule.priority_class:
        job.terms = job.terms._replace(priority_class=gangs[0].rule.priority_class)
    if any(gang.rule and not gang.rule.preempts for gang in gangs):
        job.terms = job.terms._replace(preempts=False)
    job.sets = tuple(
        each._replace(limits=state.queues.limits_for(each.queue, job.namespace, job.terms)) for each in sets
    )
    job.shard, job.tenant = state.gangs_shard(key), key[0].namespace if job.queue else ""
    job.pod_priority, job.reserved = job.priority, key in state.reservations.by_job
    job.recovers = key in state.repairs.broken_gangs and bool(quorum.gaps)
    if account := state.queues.accounts.get(job.queue):
        _add_group_quota(state, job, gangs[0])
        if account.queue.fair:
            offered, used = state.nodes.offered_in_total, gangs[0].started_requests()
            job.share = max((used[name] / offered[name] for name in used.keys() & offered.keys() - {PODS}), default=0)
    return job


def _add_group_quota(state: ClusterState, job: Job, gang: Gang) -> None:
    if (group := gang.groups.get(GroupApi.VOLCANO)) and group.rule.group_charge:
        job.enqueued = group.status.get("phase") == QUEUED
        job.kept_quota = group.uid if group.uid in state.queues.charges else ""
        job.min_resources = () if gang.started else group.rule.group_charge


def _unadmitted(state: ClusterState, pod: Pod) -> Rejection | None:
    cause = pod.pod_set and state.workloads.why_unadmitted(pod)
    return Rejection("Waiting for its Workload", (Cause(Reason.QUOTA, cause),)) if cause else None


def workload_job(state: ClusterState, workload: Workload, route: Route | None = None) -> Job:
    route = route or state.queues.direct(workload.queue, workload.namespace)
    if route is None and workload.subject is Subject.WORKLOAD:
        route = Route("", problem=f"no quota applies to namespace {workload.namespace} any more")
    queue, templates = route.queue if route else "", workload.templates
    limits = state.queues.limits_for(queue, workload.namespace, workload.terms)
    classes = [state.priority_class(each.priority_class) for each in templates if each.pod.ours]
    return Job(
        workload.uid,
        queue or workload.namespace,
        workload.priority,
        workload.created,
        workload.arrival,
        tuple(PodSet(t.pod.shape, t.pod.matches, Repeated(t.pod, t.size), queue, "", limits) for t in templates),
        minimums=tuple(MinMembers(min(each.minimum, each.size), (index,)) for index, each in enumerate(templates)),
        obstacle=refusal(workload.problem) if workload.problem else _blocked(route),
        queue=queue,
        tenant=tenant_of(workload.queue),
        weight=route.weight if route else 1,
        # Only pods that could preempt by their own priority class give their workload that right.
        pod_priority=min((each.value if each.preempts else -(2**31) for each in classes), default=-(2**31)),
        terms=workload.terms,
        workload=workload,
        recovers=workload.lost_nodes,
        layout=layout_of(state, workload),
        reserved=workload.uid in state.reservations.by_job,
    )


def _blocked(route: Route | None) -> Rejection | None:
    if route and route.problem:
        reason = Reason.QUEUE_INACTIVE if route.queue else Reason.QUEUE_MISSING
        return Rejection("Waiting for its queue", (Cause(reason, route.problem),))
    if route and route.stop is not Stop.NONE:
        return Rejection("Waiting for its queue", (Cause(Reason.QUEUE_INACTIVE, "its LocalQueue is stopped"),))
    return None
