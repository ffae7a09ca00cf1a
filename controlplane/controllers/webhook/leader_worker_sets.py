"""Makes each leader of a queued LeaderWorkerSet, with its workers, a pod group that is admitted by itself."""

import hashlib
import re

from controlplane.controllers.webhook.review import Review
from watchers.readers import kueue_keys
from watchers.workloads.podsets import descend

_LWS = "leaderworkerset.sigs.k8s.io/"
NAME_LABEL, SIZE_ANNOTATION = _LWS + "name", _LWS + "size"
_LABELS, _ANNOTATIONS = ("metadata", "labels"), ("metadata", "annotations")


def templates(review: Review) -> list[tuple[str, ...]]:
    """Return the paths of its pod templates, and note what keeps its workers from existing before their leader runs."""
    spec = review.new.child("spec")
    if spec.text("startupPolicy") == "LeaderReady":
        spec.reject("startupPolicy", "makes no workers until their leader runs, so no group could be admitted whole")
    if (annotations := descend(review.new, _ANNOTATIONS)).has(_LWS + "exclusive-topology"):
        remedy = f"use {kueue_keys.REQUIRED_TOPOLOGY_ANNOTATION} and {kueue_keys.SET_GROUP_ANNOTATION}"
        annotations.note(_LWS + "exclusive-topology", f"makes no workers until their leader is bound; {remedy}")
    keys = filter(spec.child("leaderWorkerTemplate").has, ("leaderTemplate", "workerTemplate"))
    return [("spec", "leaderWorkerTemplate", key) for key in keys]


def join_group(review: Review) -> None:
    """Put a pod of a LeaderWorkerSet into its group. It is named NAME-GROUP, or as a worker NAME-GROUP-INDEX."""
    labels, annotations = descend(review.new, _LABELS), descend(review.new, _ANNOTATIONS)
    name = labels.text(NAME_LABEL)
    found = name and re.fullmatch(rf"({re.escape(name)}-[0-9]+)(?:-([0-9]+))?", review.name)
    if not (found and annotations.has(SIZE_ANNOTATION)) or labels.has(kueue_keys.GROUP_NAME):
        return
    # The revision is part of the name, since an update replaces a group with one that may need more.
    digest = hashlib.sha256(f"{found[1]} {labels.text(_LWS + 'template-revision-hash')}".encode()).hexdigest()[:8]
    stem = re.sub("[^a-z0-9]+", "-", found[1])[-49:].strip("-")
    review.set((*_LABELS, kueue_keys.GROUP_NAME), f"lws-{stem}-{digest}")
    review.set((*_ANNOTATIONS, kueue_keys.GROUP_TOTAL_ANNOTATION), annotations.text(SIZE_ANNOTATION))
    review.set((*_ANNOTATIONS, kueue_keys.GROUP_SERVING_ANNOTATION), "true")
    review.set((*_ANNOTATIONS, kueue_keys.ROLE_ANNOTATION), "worker" if found[2] else "leader")
