"""Suspends or gates labelled work, so that none of it starts before it is admitted."""

import hashlib
import re
from collections.abc import Callable

from controlplane.controllers.webhook import leader_worker_sets
from controlplane.controllers.webhook.marks import check_marks, marks_without_effect
from controlplane.controllers.webhook.review import ANNOTATIONS, LABELS, Review
from controlplane.controllers.workloads.record import Record
from controlplane.runtime.pulse import wall
from controlplane.runtime.settings.values import is_object_name
from watchers.api.protocol import Api, ApiError, Kind, Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads.kinds import DEPLOYMENT, LEADER_WORKER_SET, POD, STATEFUL_SET, WORKLOADS, JobKind, kind_of
from watchers.workloads.members import is_from_kueue, managed_by, workload_name
from watchers.workloads.podsets import MAIN, descend

DEFAULT_QUEUE = "default"

Dispatches = Callable[[str, str], bool]
"""Whether the LocalQueue of this namespace and name sends its work to other clusters."""

_TEMPLATE_LABELS, _TEMPLATE_ANNOTATIONS = ("spec", "template", *LABELS), ("spec", "template", *ANNOTATIONS)
_GROUP_ANNOTATIONS = (
    kueue_keys.GROUP_TOTAL_ANNOTATION,
    kueue_keys.GROUP_SERVING_ANNOTATION,
    kueue_keys.GROUP_FAST_ANNOTATION,
)
_HANDED_DOWN = (kueue_keys.QUEUE_LABEL, kueue_keys.PRIORITY_CLASS_LABEL)
_MOST_ANCESTORS = 5
_OWNER_TIMEOUT = 4.0


async def suspend_or_gate(api: Api, review: Review, dispatches: Dispatches, *, default_queue: bool = False) -> None:
    """Suspend or gate the object if it is queued. With `default_queue`, first put an unlabelled job in that queue."""
    kind = kind_of(review.api.api_version, review.kind)
    is_left_alone = kind is STATEFUL_SET and descend(review.new, LABELS).has(leader_worker_sets.NAME_LABEL)
    # Any change to such a template would restart its pods, so `take_over` marks each of them instead.
    is_left_alone |= (
        kind is STATEFUL_SET and review.old is not None and is_from_kueue(review.old) and is_from_kueue(review.new)
    )
    if kind is None or is_left_alone or _exempt(kind, review.new) or await _is_covered(api, kind, review):
        return
    if default_queue and not queue_of(review.new):
        review.set((*LABELS, kueue_keys.QUEUE_LABEL), DEFAULT_QUEUE)
    if queue_of(review.new) is not None:
        check_marks(kind, review.new)
        review.warnings += marks_without_effect(review.new)
        review.check()
    if kind is DEPLOYMENT:
        _hand_down(review)
    elif kind is LEADER_WORKER_SET:
        for template in leader_worker_sets.templates(review) if queue_of(review.new) or queue_of(review.old) else ():
            _hand_down(review, template)
    elif kind is STATEFUL_SET:
        _hand_down(review)
        _form_group(review)
    elif (queue := queue_of(review.new)) and not review.old:
        if kind is POD:
            leader_worker_sets.join_group(review)
            await _gate(api, review)
        else:
            for path in filter(None, (kind.suspend, kind.also_suspend)):
                review.set(path, True)
            # The field cannot change later, and one that is set already is the user's word.
            if kind.managed_by and not managed_by(kind, review.new) and dispatches(review.namespace, queue):
                review.set(kind.managed_by, kueue_keys.MULTIKUEUE)
    review.check()


async def take_over(api: Api, review: Review, dispatches: Dispatches) -> None:
    """Queue a pod whose template only has Kueue's mark. Its StatefulSet or its LeaderWorkerSet names the queue."""
    kind, reference = _controller(review.new)
    owner = await _read_owner(api, kind, review.namespace, reference) if kind is STATEFUL_SET else None
    if set_name := descend(review.new, LABELS).text(leader_worker_sets.NAME_LABEL):
        owner = Fields(await _read(api, LEADER_WORKER_SET.api, review.namespace, set_name) or {})
    if not (owner and queue_of(owner)):
        return
    labels = descend(owner, LABELS)
    for key in filter(labels.has, _HANDED_DOWN):
        review.set((*LABELS, key), labels.text(key))
    if not set_name:
        review.set((*LABELS, kueue_keys.GROUP_NAME), None)
        review.set((*ANNOTATIONS, kueue_keys.GROUP_NAME), workload_name(STATEFUL_SET, owner.child("metadata")))
        review.set((*ANNOTATIONS, kueue_keys.ROLE_ANNOTATION), MAIN)
        for key, value in zip(_GROUP_ANNOTATIONS, (str(max(1, replicas(owner))), "true", "true"), strict=True):
            review.set((*ANNOTATIONS, key), value)
    await suspend_or_gate(api, review, dispatches)


def warn_of_unknown_kind(review: Review) -> None:
    """Tell the author of an object that its queue label has no effect, in the reply and on the object."""
    text = f"Rouse cannot queue a {review.kind}, so the label {kueue_keys.QUEUE_LABEL} has no effect on it"
    text += "; put the label on the template of the jobs or pods that it makes"
    review.warnings.append(text)
    review.set((*ANNOTATIONS, kueue_keys.NOT_QUEUED_ANNOTATION), text)


def queue_of(job: Fields | None) -> str | None:
    labels = descend(job, LABELS) if job else None
    return labels.text(kueue_keys.QUEUE_LABEL) if labels and labels.has(kueue_keys.QUEUE_LABEL) else None


def _exempt(kind: JobKind, job: Fields) -> bool:
    return bool(kind.exempt and descend(job, kind.exempt[:-1]).raw.get(kind.exempt[-1]))


async def _is_covered(api: Api, kind: JobKind, review: Review) -> bool:
    """Return whether the object descends from a queued job, or is a pod of the admitted Workload that it names."""
    job, ancestors = review.new, set[str]()
    for _ in range(_MOST_ANCESTORS):
        above, reference = _controller(job)
        if not (above and above.suspend and (owner := await _read_owner(api, above, review.namespace, reference))):
            break
        if queue_of(owner) and not _exempt(above, owner):
            return True
        job = owner
        ancestors.add(reference.text("uid"))
    name = descend(review.new, ANNOTATIONS).text(kueue_keys.WORKLOAD_ANNOTATION)
    if kind is not POD or not (found := await _read(api, WORKLOADS, review.namespace, name)):
        return False
    workload = Record(found, wall())
    if not workload.admitted or workload.evicted or workload.finished:
        return False
    return not workload.owners or not ancestors.isdisjoint(workload.owners)


def _controller(job: Fields) -> tuple[JobKind | None, Fields]:
    for reference in job.child("metadata").children("ownerReferences"):
        if reference.flag("controller"):
            return kind_of(reference.text("apiVersion"), reference.text("kind")), reference
    return None, job


async def _read_owner(api: Api, kind: JobKind, namespace: str, reference: Fields) -> Fields | None:
    owner = await _read(api, kind.api, namespace, reference.text("name"))
    return Fields(owner) if owner and owner["metadata"]["uid"] == reference.text("uid") else None


async def _read(api: Api, kind: Kind, namespace: str, name: str) -> Object | None:
    """Read an object from the API server, since a child can be created before any watch has shown its owner."""
    if not is_object_name(name) or "/" in namespace:
        return None
    try:
        return await api.call("GET", kind.path(namespace, name), timeout=_OWNER_TIMEOUT)
    except ApiError as error:
        if error.status not in (400, 404):
            raise
        return None


async def _gate(api: Api, review: Review) -> None:
    spec = review.new.child("spec")
    if spec.text("nodeName"):
        spec.reject(
            "nodeName", f"would start the pod without admission; remove it or the label {kueue_keys.QUEUE_LABEL}"
        )
    gates = [gate.raw for gate in spec.children("schedulingGates")]
    if {"name": kueue_keys.ADMISSION_GATE} not in gates:
        review.set(("spec", "schedulingGates"), [*gates, {"name": kueue_keys.ADMISSION_GATE}])
    review.set((*LABELS, kueue_keys.MANAGED_LABEL), "true")
    review.set((*ANNOTATIONS, kueue_keys.WORKLOAD_ANNOTATION), None)  # The Workload that it names is not its own.
    # The scale subresource shows no labels, so it changes a StatefulSet's size unseen and leaves its template behind.
    kind, reference = _controller(review.new)
    if kind is STATEFUL_SET and descend(review.new, ANNOTATIONS).has(kueue_keys.GROUP_TOTAL_ANNOTATION):
        owner = await _read_owner(api, kind, review.namespace, reference)
        if owner and queue_of(owner) and (size := replicas(owner)):
            review.set((*ANNOTATIONS, kueue_keys.GROUP_TOTAL_ANNOTATION), str(size))


def _hand_down(review: Review, template: tuple[str, ...] = ("spec", "template")) -> None:
    """Copy the queue and priority labels to the template. One that only the template has is the user's, and stays."""
    for key in _HANDED_DOWN:
        value = descend(review.new, LABELS).text(key) if queue_of(review.new) else ""
        former = descend(review.old, LABELS).text(key) if review.old and queue_of(review.old) else ""
        if value:
            review.set((*template, *LABELS, key), value)
        elif former and descend(review.new, (*template, *LABELS)).text(key) == former:
            review.set((*template, *LABELS, key), None)


def _form_group(review: Review) -> None:
    """Mark a queued StatefulSet's template so that its pods form one group, or unmark it if it left its queue."""
    new, old = review.new, review.old
    if not queue_of(new):
        if queue_of(old):
            review.set((*_TEMPLATE_LABELS, kueue_keys.GROUP_NAME), None)
            for key in _GROUP_ANNOTATIONS:
                review.set((*_TEMPLATE_ANNOTATIONS, key), None)
        return
    name, total = "", str(max(1, replicas(new)))
    if old and queue_of(old) and (name := descend(old, _TEMPLATE_LABELS).text(kueue_keys.GROUP_NAME)):
        if replicas(new) and replicas(old) and queue_of(new) != queue_of(old):
            remedy = "the pods are admitted as one group, so scale to 0 first"
            descend(new, LABELS).note(kueue_keys.QUEUE_LABEL, f"cannot change: {remedy}")
        # Any change to the template replaces the pods.
        if replicas(old) or not replicas(new):
            total = descend(old, _TEMPLATE_ANNOTATIONS).text(kueue_keys.GROUP_TOTAL_ANNOTATION, total)
    review.set((*_TEMPLATE_LABELS, kueue_keys.GROUP_NAME), name or _group_name(review))
    review.set((*_TEMPLATE_ANNOTATIONS, kueue_keys.GROUP_NAME), None)  # It would win over the label.
    for key, value in zip(_GROUP_ANNOTATIONS, (total, "true", "true"), strict=True):
        review.set((*_TEMPLATE_ANNOTATIONS, key), value)


def replicas(job: Fields) -> int:
    return job.child("spec").integer("replicas", 1, least=0)


def _group_name(review: Review) -> str:
    """Name a StatefulSet's group. A new object has no uid yet, so the request's tells it from an earlier namesake."""
    unique = review.new.child("metadata").text("uid") if review.old else review.uid
    stem = re.sub("[^a-z0-9]+", "-", review.name)[:42].strip("-")
    return f"statefulset-{stem}-{hashlib.sha256(unique.encode()).hexdigest()[:8]}"
