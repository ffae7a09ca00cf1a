"""Says which jobs depend on each optional kind, and how to mend a kind that cannot be listed."""

from collections.abc import Callable
from functools import partial

from cache.model.cards import card_request_of
from cache.model.device_asks import DeviceAsk
from cache.model.gang import GroupApi
from cache.model.job import Job
from cache.model.numa import ZoneAsk, devices_in
from cache.model.pod import Pod
from cache.model.queue import VOLCANO_DEFAULT, QueueRef, Via
from cache.model.workload import Subject
from cache.state.cluster import ClusterState
from cache.state.unreadable import UnreadableKind
from watchers.api.protocol import ApiError, Kind
from watchers.queues import queue_kinds
from watchers.queues.catalog import READERS
from watchers.readers.dialects import volcano
from watchers.readers.gangs import group_key, group_kind
from watchers.readers.topology import HYPERNODES
from watchers.workloads.kinds import KINDS, WORKLOADS
from watchers.workloads.trainjob import RUNTIME_KINDS

_Test = Callable[[ClusterState, Job], bool]
_QUOTAS = queue_kinds.QUOTA_TREE.api, queue_kinds.ELASTIC_QUOTA.api, queue_kinds.LEGACY_ELASTIC_QUOTA.api
_VOLCANO = queue_kinds.VOLCANO_QUEUE.api, queue_kinds.NAMESPACE_QUEUE.api, group_kind(GroupApi.VOLCANO)
_SUBJECTS = {WORKLOADS: Subject.WORKLOAD, group_kind(GroupApi.VOLCANO): Subject.GROUP}
_GROUPS = {group_kind(api): api for api in GroupApi}
_LONGEST_CAUSE = 300


def describe(state: ClusterState, kind: Kind, error: ApiError) -> UnreadableKind:
    hides_owners = kind in (WORKLOADS, *_QUOTAS, *_VOLCANO, *_GROUPS)
    concerns = partial(_test_for(kind), state)
    return UnreadableKind(_message(kind, error), concerns, hides_owners, _SUBJECTS.get(kind), _job_kinds(kind))


def _job_kinds(kind: Kind) -> tuple[str, ...]:
    return tuple(each.name for each in KINDS if kind == each.api or (each.patches and kind in RUNTIME_KINDS))


def _message(kind: Kind, error: ApiError) -> str:
    name = f"{kind.plural}.{kind.group}"
    if error.status == 403:
        remedy = "allow Rouse's service account to list and watch them"
    elif "conversion webhook" in error.message:
        remedy = (
            "start their conversion webhook again, write each object once so that it is stored in the current version "
            f"(`kubectl get {name} -A -o json | kubectl replace -f -`), and only then stop the webhook"
        )
    else:
        remedy = f"find out why `kubectl get {name} -A` fails, from the API server's log"
    return f"{name} cannot be read ({str(error)[:_LONGEST_CAUSE]}). To mend this, {remedy}"


def _test_for(kind: Kind) -> _Test:
    """Return the test of whether a job depends on objects of this kind."""
    if kind == WORKLOADS:  # Workloads are also charged to the leaves of an ElasticQuotaTree.
        return lambda state, job: _is_workload(job) or _is_in_quota_tree(state, job)
    if kind in _VOLCANO:
        return _is_volcanos
    if kind in _QUOTAS:
        return _may_have_elastic_quota
    if kind == queue_kinds.KUBE_QUEUE.api:
        return _is_in_quota_tree
    if any(kind == queue_kind.api for queue_kind in READERS):
        return lambda state, job: any(ref.via is Via.LOCAL_QUEUE for ref in _queues_named(state, job))
    if kind in _GROUPS:
        family = group_key("", "", _GROUPS[kind]).family
        return lambda _, job: _is_of_family(job, family)
    if kind == HYPERNODES:
        return lambda _, job: bool(job.layout) and _is_of_family(job, volcano.FAMILY)
    if test := _OF_PODS.get(kind.group):
        return lambda _, job: any(each.sample.ours and test(each.sample) for each in job.sets)
    names = _job_kinds(kind)
    return lambda _, job: bool(job.workload and job.workload.made_for and job.workload.made_for.kind in names)


_OF_PODS: dict[str, Callable[[Pod], object]] = {
    "resource.k8s.io": lambda pod: pod.shape.ask(DeviceAsk),
    "scheduling.koordinator.sh": lambda pod: card_request_of(pod.shape),
    "topology.node.k8s.io": lambda pod: pod.shape.ask(ZoneAsk) or devices_in(pod.shape.requests),
    "scheduling.alibabacloud.com": lambda _: True,  # A ResourcePolicy may select any pod.
}
"""By API group: whether its objects have a say in where a pod may run."""


def _queues_named(state: ClusterState, job: Job) -> list[QueueRef]:
    """Return the queues that the job would be charged to. Pods that run on a Workload's quota have none."""
    if job.workload:
        return [job.workload.queue]
    pods = (each.sample for each in job.sets if not state.workloads.covering(each.sample))
    return [state.queue_named_by(pod) or QueueRef(Via.NAMESPACE, pod.namespace) for pod in pods]


def _is_workload(job: Job) -> bool:
    return job.workload is not None and job.workload.subject is Subject.WORKLOAD


def _is_of_family(job: Job, family: str) -> bool:
    return not isinstance(job.key, str) and any(key.family == family for key in job.key)


def _is_in_quota_tree(state: ClusterState, job: Job) -> bool:
    account = state.queues.accounts.get(job.queue)
    return account is not None and account.queue.takes_suspended_jobs


def _is_volcanos(state: ClusterState, job: Job) -> bool:
    ways = Via.VOLCANO_QUEUE, Via.NAMESPACE_QUEUE
    return _is_of_family(job, volcano.FAMILY) or any(ref.via in ways for ref in _queues_named(state, job))


def _may_have_elastic_quota(state: ClusterState, job: Job) -> bool:
    """Return whether an elastic quota may apply to the job.

    Any namespace may have one, and it applies to all work there that names no other queue."""
    return any(
        ref.via in (Via.NAMESPACE, Via.QUOTA_NAME) or (ref.via, ref.name) == (Via.VOLCANO_QUEUE, VOLCANO_DEFAULT)
        for ref in _queues_named(state, job)
    )
