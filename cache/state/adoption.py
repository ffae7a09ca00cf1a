"""What other objects of its namespace make of a pod: the resource policy that selects it, and the gang of its Job."""

from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING

from cache.model.gang import GangKey, GroupApi, Membership, PodGroup
from cache.model.pod import Pod
from cache.model.workload import Workload

if TYPE_CHECKING:
    from cache.state.cluster import View


def adopt(view: "View", pod: Pod) -> None:
    """Completes a record that the view does not hold yet. A pod waits as a member until its Job is known."""
    view.units.adopt(pod)
    if pod.implied:
        pod.membership = None if _is_plain(_job(view, pod.implied)) else Membership(pod.implied)


def adopt_templates(view: "View", workload: Workload) -> None:
    for template in workload.templates:
        if template.pod.ours:
            template.pod.created = workload.created  # A policy's timeout runs from here.
            view.units.adopt(template.pod)


def note_group(view: "View", key: GangKey, api: GroupApi, group: PodGroup | None) -> None:
    """Before the group is filed. A Job's pods leave or join its gang as it stops or starts being one."""
    gang = view.gangs.by_key.get(key)
    if not (api is GroupApi.JOB and group and gang) or _is_plain(_job(view, key)) == _is_plain(group):
        return
    if _is_plain(group):
        view.gangs.put_group(key, api, group)
        for member in list(gang.members.values()):
            view.put_pod(copy(member.pod))
    else:
        view.units.stale.add(key.namespace)


def catch_up(view: "View") -> None:
    """One pass over all pods for any number of changes, which an index would cost at every pod event."""
    namespaces, view.units.stale = view.units.stale, set()
    for pod in [pod for pod in view.pods.values() if pod.namespace in namespaces]:
        if view.units.is_outdated(pod) or (pod.implied and not pod.membership):
            view.put_pod(copy(pod))
    for workload in [each for each in view.workloads.by_uid.values() if each.namespace in namespaces]:
        outdated = any(each.pod.ours and view.units.is_outdated(each.pod) for each in workload.templates)
        if outdated and (workload.pending or workload.grant):
            templates = tuple(each._replace(pod=copy(each.pod)) for each in workload.templates)
            view.put_workload(replace(workload, templates=templates))


def _job(view: "View", key: GangKey) -> PodGroup | None:
    gang = view.gangs.by_key.get(key)
    return gang.groups.get(GroupApi.JOB) if gang else None


def _is_plain(job: PodGroup | None) -> bool:
    return job is not None and not job.rule.minimum
