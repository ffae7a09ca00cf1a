"""Makes the job that stands under a key: a lone pod, gangs, or a workload."""

from dataclasses import replace

from cache.model.decision import Cause, Reason, Rejection
from cache.model.gang import GangsKey, GroupApi, JobKey
from cache.model.job import Job, MinMembers, PodSet, Repeated, refusal
from cache.model.pod import Pod
from cache.model.queue import QueueRef, Route, Stop, Via, tenant_of
from cache.model.rank import in_rank_order
from cache.model.shape import shape
from cache.model.terms import Terms
from cache.model.workload import Admission, PodSetAssignment, Subject, Template, Workload
from cache.state.cluster import ClusterState
from cache.state.jobs.gang import Gang, State
from cache.state.jobs.layouts import laid_out
from cache.state.jobs.quorum import Quorum
from cache.state.template_layouts import layout_of

QUEUED, UNQUEUED = "Inqueue", (None, "", "Pending")
"""Phases of a Volcano PodGroup."""


def job_of(state: ClusterState, key: JobKey) -> Job | None:
    """Return what is left to place or admit under this key."""
    job = _job_under(state, key)
    if job and state.unreadable.kinds:
        job = state.unreadable.restrict(job)
    if job and job.terms.yields and _is_guarded(state, job):  # Its agreement to be evicted would be worth nothing.
        return replace(job, terms=job.terms._replace(yields=False))
    return job


def _is_guarded(state: ClusterState, job: Job) -> bool:
    pods = job.pods or [pod_set.sample for pod_set in job.sets]
    return job.terms.protected or any(pod.terms.protected or any(state.budgets.covering(pod)) for pod in pods)


def _job_under(state: ClusterState, key: JobKey) -> Job | None:
    if not isinstance(key, str):
        return _gang_job(state, key)
    if pod := state.pods.get(key):
        return _lone_job(state, pod) if not pod.membership and state.waits(pod) else None
    workload = state.workloads.by_uid.get(key)
    if (
        workload
        and workload.pending
        and not state.reservations.assumed_for(key)
        and workload.subject not in state.workloads.paused
    ):
        return workload_job(state, state.workloads.as_asked(workload))
    return None


def _lone_job(state: ClusterState, pod: Pod) -> Job:
    route = state.route_of(pod)
    queue = route.queue if route else ""
    return Job(
        pod.uid,
        queue or pod.namespace,
        pod.priority,
        pod.created,
        pod.arrival,
        (PodSet(pod.shape, pod.matches, (pod,), queue, state.pod_set_key(pod)),),
        obstacle=refusal(pod.problem) if pod.problem else _blocked(route),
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
    assert job
    if any(gang.rule and gang.rule.layout for gang in gangs):
        job = laid_out(job, quorum.waiting, lambda uid: state.nodes.names[state.footprints[uid].row])
    sets, terms = [], []
    for pod_set in job.sets:
        pod = pod_set.sample
        route, assigned = state.route_of(pod), state.pod_set_key(pod)
        pods = in_rank_order(pod_set.pods) if assigned else pod_set.pods  # Seats are in the order of the network.
        sets.append(PodSet(pod_set.shape, pod_set.matches, pods, route.queue if route else "", assigned))
        terms.append(pod.terms)
        job.queue, job.obstacle = job.queue or sets[-1].queue, job.obstacle or _blocked(route)
    job.sets, job.terms = tuple(sets), together(terms)
    if any(gang.rule and not gang.rule.preempts for gang in gangs):
        job.terms = job.terms._replace(preempts=False)
    job.shard, job.tenant = state.gangs_shard(key), key[0].namespace if job.queue else ""
    job.pod_priority, job.reserved, job.enqueued = (
        job.priority,
        key in state.reservations.by_job,
        any(map(_has_paid, gangs)),
    )
    return job


def _has_paid(gang: Gang) -> bool:
    group = gang.groups.get(GroupApi.VOLCANO)
    return group is not None and bool(group.rule.deposit) and group.status.get("phase") == QUEUED


def together(terms: list[Terms]) -> Terms:
    if len(terms) == 1:
        return terms[0]
    run_times = [each.run_time for each in terms if each.run_time is not None]
    return Terms(
        run_time=max(run_times) if len(run_times) == len(terms) else None,
        yields=all(each.yields for each in terms),
        protected=any(each.protected for each in terms),
        preempts=all(each.preempts for each in terms),
        life=max(each.life for each in terms),
    )


def workload_job(state: ClusterState, workload: Workload) -> Job:
    route = state.queues.direct(workload.queue, workload.namespace)
    if route is None and workload.subject is Subject.WORKLOAD:
        route = Route("", problem=f"no quota applies to namespace {workload.namespace} any more")
    queue, templates = route.queue if route else "", workload.templates
    classes = [state.priority_class(each.priority_class) for each in templates if each.pod.ours]
    return Job(
        workload.uid,
        queue or workload.namespace,
        workload.priority,
        workload.created,
        workload.arrival,
        tuple(PodSet(each.pod.shape, each.pod.matches, Repeated(each.pod, each.size), queue) for each in templates),
        minimums=tuple(MinMembers(min(each.minimum, each.size), (index,)) for index, each in enumerate(templates)),
        obstacle=refusal(workload.problem) if workload.problem else _blocked(route),
        queue=queue,
        tenant=tenant_of(workload.queue),
        weight=route.weight if route else 1,
        # Only pods that could preempt by their own priority class give their workload that right.
        pod_priority=min((each.value if each.preempts else -(2**31) for each in classes), default=-(2**31)),
        terms=workload.terms,
        workload=workload,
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


def deposit_of(state: ClusterState, gang: Gang) -> Workload | None:
    """A Volcano group as a workload, for as long as its pods have not come. Then they are charged in its place,
    or not at all while they cannot be placed."""
    group = gang.groups.get(GroupApi.VOLCANO)
    if group is None or group.problem or group.status.get("phase") not in (QUEUED, *UNQUEUED):
        return None
    if gang.count(State.WAITING) >= group.rule.minimum or gang.counts.keys() - {State.WAITING, State.ASIDE}:
        return None
    namespace, name, _ = gang.key
    ref = group.rule.queue or QueueRef(Via.NAMESPACE, namespace)
    pod = Pod(f"{group.uid}/main", namespace, name, 0, 0, {}, shape(group.rule.deposit), ours=False)
    admission = None
    if group.status.get("phase") == QUEUED:
        route = state.queues.direct(ref, namespace)
        each = state.queues.demand_of(pod.shape)
        admission = Admission(route.queue if route else "", (PodSetAssignment("main", 1, each),))
    return Workload(
        group.uid,
        namespace,
        name,
        group.version,
        ref,
        (Template("main", pod, 1, 1),),
        group.created,
        state.gangs.priorities.get(group.rule.priority_class, 0),
        pending=admission is None,
        admission=admission,
        subject=Subject.GROUP,
        quota_only=True,
        owner=group.owner,
    )
