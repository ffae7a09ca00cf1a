"""What other objects of its namespace make of a pod: the resource policy that selects it, and the gang of its Job."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

from cache.model.gang import GangKey, GroupApi, Membership, PodGroup
from cache.model.pod import Pod
from cache.model.workload import Workload
from cache.state.cluster import ClusterState


def adopt(state: ClusterState, pod: Pod) -> None:
    """Give a pod that is not stored yet its resource policy and its Job's gang. It waits until that Job is known."""
    state.resource_policies.adopt(pod)
    if pod.implied:
        pod.membership = None if _is_plain(_job(state, pod.implied)) else Membership(pod.implied)


def adopt_templates(state: ClusterState, workload: Workload) -> None:
    for template in workload.templates:
        if template.pod.ours:
            template.pod.created = workload.created  # A policy's timeout runs from here.
            state.resource_policies.adopt(template.pod)


def note_group(state: ClusterState, key: GangKey, api: GroupApi, group: PodGroup | None) -> list[Pod]:
    """Return the pods that leave a Job's gang as it stops being one. Call it before the group is stored."""
    gang = state.gangs.by_key.get(key)
    if not (api is GroupApi.JOB and group and gang) or _is_plain(_job(state, key)) == _is_plain(group):
        return []
    if _is_plain(group):
        state.gangs.put_group(key, api, group)
        return [copy(member.pod) for member in gang.members.values()]
    state.resource_policies.stale.add(key.namespace)
    return []


def outdated(state: ClusterState) -> Iterator[Pod | Workload]:
    """Yield a copy of each record to adopt again. This scans all pods, since an index would slow every pod event."""
    namespaces, state.resource_policies.stale = state.resource_policies.stale, set()
    for pod in [pod for pod in state.pods.values() if pod.namespace in namespaces]:
        if state.resource_policies.is_outdated(pod) or (pod.implied and not pod.membership):
            yield copy(pod)
    for workload in [each for each in state.workloads.by_uid.values() if each.namespace in namespaces]:
        is_outdated = any(
            each.pod.ours and state.resource_policies.is_outdated(each.pod) for each in workload.templates
        )
        if is_outdated and (workload.pending or workload.admission):
            templates = tuple(each._replace(pod=copy(each.pod)) for each in workload.templates)
            yield replace(workload, templates=templates)


def _job(state: ClusterState, key: GangKey) -> PodGroup | None:
    gang = state.gangs.by_key.get(key)
    return gang.groups.get(GroupApi.JOB) if gang else None


def _is_plain(job: PodGroup | None) -> bool:
    return job is not None and not job.rule.minimum
