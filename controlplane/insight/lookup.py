"""Finds work by the kind and the name that its user knows."""

from cache.model.pod import Pod
from cache.model.workload import Subject, Workload
from cache.state.cluster import ClusterState
from controlplane.insight.titles import GANG, POD, POD_GROUP, WORKLOAD, Title, goes_by, makers, spells, title_of
from controlplane.insight.work import Record, Work, current
from controlplane.runtime.steps import Steps, chunks
from watchers.readers.kueue_keys import GROUP_NAME

_SCANNED_AT_ONCE = 4096


def find(state: ClusterState, namespace: str, word: str, name: str) -> Steps[tuple[Record | None, Work | None]]:
    """Return the pod or Workload of that name, if one is asked for, and the work.

    `word` is a kind as kubectl takes it."""
    pods = yield from _pods_called(state, namespace, word, name)
    workloads = yield from _workloads_called(state, namespace, word, name, pods)
    named: Record | None = None
    records: list[Record] = [*workloads, *pods]
    if spells(word, POD):
        named, records = next(reversed(pods), None), records if pods else []
    else:
        named = workloads[-1] if workloads and spells(word, WORKLOAD) else None
        records += [pod for each in workloads for pod in state.workloads.pods_of(each).values()]
    work, seen = None, set[str]()
    for chunk in chunks(records):
        for record in filter(None, (current(state, each) for each in chunk)):
            if record.uid in seen:
                continue
            seen.add(record.uid)
            if work:
                work.add(state, record)
            else:
                title = title_of(state, record)
                # A StatefulSet whose template names its own group has a Workload that does not tell of it.
                is_sets = title.kind == WORKLOAD and spells(word, "StatefulSet")
                work = Work(state, Title(namespace, "StatefulSet", name) if is_sets else title, record)
        yield
    return named, work


def _pods_called(state: ClusterState, namespace: str, word: str, name: str) -> Steps[list[Pod]]:
    """Find the pods of this name or owner.

    An index would cost at every pod event, and questions are rare: so this is a scan, in short steps."""
    if spells(word, WORKLOAD):
        return []
    is_pod, is_gang, found = spells(word, POD), spells(word, POD_GROUP) or spells(word, GANG), []
    for chunk in chunks(list(state.pods.values()), _SCANNED_AT_ONCE):
        near = [pod for pod in chunk if pod.namespace == namespace]
        if is_pod:
            found += [pod for pod in near if pod.name == name and not pod.finished]
        elif is_gang:
            found += [pod for pod in near if pod.membership and pod.membership.gang.name == name]
        else:  # What an object makes is named after it.
            for likely in chunks(pod for pod in near if pod.owner and pod.owner.name.startswith(name[:32])):
                found += [pod for pod in likely if any(goes_by(each, word, name) for each in makers(pod))]
                yield
        yield
    return found


def _workloads_called(
    state: ClusterState, namespace: str, word: str, name: str, pods: list[Pod]
) -> Steps[list[Workload]]:
    of_pods, pod_uids = set[str | None](), set[str]()
    for some in chunks(pods, _SCANNED_AT_ONCE):
        of_pods.update(pod.pod_set.workload if pod.pod_set else pod.labels.get(GROUP_NAME) for pod in some)
        pod_uids.update(pod.uid for pod in some)
        yield
    is_workload, is_group, found = spells(word, WORKLOAD), spells(word, POD_GROUP) or spells(word, GANG), []

    def is_called(each: Workload) -> bool:
        if each.subject is Subject.WORKLOAD and (each.name in of_pods or each.owner in pod_uids):
            return True
        if is_workload or is_group:
            return each.name == name and is_workload == (each.subject is Subject.WORKLOAD)
        may_be = (each.made_for.name if each.made_for else each.name).startswith(name)
        return may_be and not spells(word, POD) and goes_by(title_of(state, each), word, name)

    for chunk in chunks(list(state.workloads.by_uid.values()), _SCANNED_AT_ONCE // 4):
        found += [each for each in chunk if each.namespace == namespace and is_called(each)]
        yield
    return found
