"""Refuses the edits that would stop queued work for nothing: a queue that does not exist, or a malformed annotation."""

from controlplane.controllers.webhook.review import ANNOTATIONS, DeniedError, Review
from controlplane.controllers.webhook.suspending import queue_of, replicas
from watchers.api.protocol import Api
from watchers.queues.queue_kinds import LOCAL_QUEUE
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.readers.terms import EDITED_BY_USERS, read_terms
from watchers.workloads.kinds import POD, JobKind, kind_of
from watchers.workloads.members import is_switched_off
from watchers.workloads.pods import is_gated
from watchers.workloads.podsets import descend

_TIMEOUT = 1.5


def check_new_annotations(review: Review) -> None:
    """Deny the edit if it makes one of Rouse's annotations malformed. One that was so already is no obstacle."""
    new, old = (descend(each or Fields({}), ANNOTATIONS) for each in (review.new, review.old))
    changed = {key: new.raw[key] for key in EDITED_BY_USERS if new.has(key) and new.raw[key] != old.raw.get(key)}
    edit = Fields({"metadata": {"annotations": changed}})
    read_terms(Fields({}), descend(edit, ANNOTATIONS))
    if edit.problem:
        raise DeniedError(edit.problem)


async def check_new_queue(api: Api, review: Review) -> None:
    """Deny the edit if the LocalQueue is missing. The API server is asked, since the queue may be brand new."""
    kind, queue = kind_of(review.api.api_version, review.kind), queue_of(review.new)
    if not (kind and queue and queue != queue_of(review.old) and _runs(kind, review.new)):
        return
    query = {"fieldSelector": f"metadata.name={queue}"}
    if not (await api.call("GET", LOCAL_QUEUE.api.path(review.namespace), query=query, timeout=_TIMEOUT))["items"]:
        cause = f"is no LocalQueue in namespace {review.namespace}, and the edit would stop running work"
        review.new.child("metadata").child("labels").reject(kueue_keys.QUEUE_LABEL, cause)
        review.check()


def _runs(kind: JobKind, job: Fields) -> bool:
    if kind.finished(job):
        return False
    if kind is POD:
        return not is_gated(job)
    return not is_switched_off(kind, job) if kind.suspend else replicas(job) > 0
