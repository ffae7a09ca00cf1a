"""Kueue's fast admission: a pod group is admitted as copies of one pod, and its later pods may turn out to differ."""

from collections.abc import Collection
from typing import NamedTuple

from controlplane.controllers.workloads.record import Record
from watchers.api.protocol import Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.readers.requests import effective_requests, template_requests
from watchers.workloads.members import QueuedObject
from watchers.workloads.mirror import unpack
from watchers.workloads.needs import needs_of
from watchers.workloads.pods import PodState
from watchers.workloads.podsets import descend

_REVISION = "controller-revision-hash"


class QueuedPod(NamedTuple):
    uid: str
    state: PodState
    member: QueuedObject

    def obj(self) -> Object:
        return unpack(self.member.packed)


class Keeper(NamedTuple):
    """The queued StatefulSet that creates all the pods of a group."""

    replicas: int
    revision: str
    """Its newest revision."""
    partitioned: bool
    """Whether it makes pods of two revisions, so that starting over would not make them alike."""

    def supersedes(self, pod: Fields, template: Fields) -> bool:
        """Return whether the pod shows that the StatefulSet has moved on from the Workload's template."""
        return not self.partitioned and _revision(pod) != _revision(template)

    def is_newest(self, pod: Fields) -> bool:
        return _revision(pod) == self.revision


def keeper_of(stateful_sets: Collection[QueuedObject]) -> Keeper | None:
    if len(stateful_sets) != 1:
        return None
    root = Fields(unpack(next(iter(stateful_sets)).packed))
    if not descend(root, ("metadata", "labels")).text(kueue_keys.QUEUE_LABEL):
        return None
    partition = descend(root, ("spec", "updateStrategy", "rollingUpdate")).integer("partition")
    return Keeper(root.child("spec").integer("replicas", 1), root.child("status").text("updateRevision"), partition > 0)


def model(gated: list[QueuedPod], keeper: Keeper | None) -> QueuedPod:
    """Return the pod that stands for the group.

    That is the newest, since the template may have changed, or of two revisions that run side by side, the one that
    covers both."""
    if not (keeper and keeper.partitioned):
        return gated[-1]
    sorts = [(pod, Fields(pod.obj())) for pod in {pod.state.role: pod for pod in gated}.values()]
    return next((pod for pod, own in sorts if all(covers(own, other) for _, other in sorts)), gated[0])


def template_of(record: Record) -> Fields:
    """Return the only pod template of a fast group's Workload."""
    return next(iter(record.pod_sets.values()), Fields({})).child("template")


def in_its_pod_set(pod: QueuedPod, record: Record, keeper: Keeper | None) -> QueuedPod:
    """Put a pod that differs from the admitted one into the admitted pod set, if that covers its needs."""
    if not pod.state.gated or pod.state.role in record.sizes or len(record.sizes) != 1:
        return pod
    own, template = Fields(pod.obj()), template_of(record)
    if (keeper and keeper.supersedes(own, template)) or not covers(template, own):
        return pod
    return pod._replace(state=pod.state._replace(role=next(iter(record.sizes))))


def covers(template: Fields, pod: Fields) -> bool:
    """Return whether the pod has the template's placement rules, and requests no more than it."""
    admitted, asked = _requests(template), _requests(pod)
    return _rules(template) == _rules(pod) and all(amount <= admitted.get(name, 0) for name, amount in asked.items())


def _requests(pod: Fields) -> dict[str, int]:
    spec = pod.child("spec")
    return dict(effective_requests(spec, spec.children("containers"), template_requests))


def _rules(pod: Fields) -> object:
    needs = needs_of(pod.child("spec"))
    needs.pop("resources", None)
    containers = (*needs.pop("initContainers"), *needs.pop("containers"))
    return needs, [port for each in containers for port in each.get("ports", ()) if port.get("hostPort")]


def _revision(pod: Fields) -> str:
    return descend(pod, ("metadata", "labels")).text(_REVISION)
