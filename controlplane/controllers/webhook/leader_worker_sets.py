"""Makes each leader of a queued LeaderWorkerSet, with its workers, a pod group that is admitted by itself."""

import hashlib
import re

from controlplane.controllers.webhook.review import ANNOTATIONS, LABELS, Review
from watchers.readers import kueue_keys
from watchers.workloads.podsets import descend

_LWS = "leaderworkerset.sigs.k8s.io/"
NAME_LABEL, SIZE_ANNOTATION = _LWS + "name", _LWS + "size"


def templates(review: Review) -> list[tuple[str, ...]]:
    """Return the paths of the set's pod templates. Reject options that make workers wait for their leader."""
    spec = review.new.child("spec")
    if spec.text("startupPolicy") == "LeaderReady":
        spec.reject("startupPolicy", "makes no workers until their leader runs, so no group could be admitted whole")
    if (annotations := descend(review.new, ANNOTATIONS)).has(_LWS + "exclusive-topology"):
        remedy = f"use {kueue_keys.REQUIRED_TOPOLOGY_ANNOTATION} and {kueue_keys.SET_GROUP_ANNOTATION}"
        annotations.note(_LWS + "exclusive-topology", f"makes no workers until their leader is bound; {remedy}")
    keys = filter(spec.child("leaderWorkerTemplate").has, ("leaderTemplate", "workerTemplate"))
    return [("spec", "leaderWorkerTemplate", key) for key in keys]


def join_group(review: Review) -> None:
    """Put a pod of a LeaderWorkerSet into its group. It is named NAME-GROUP, or as a worker NAME-GROUP-INDEX."""
    labels, annotations = descend(review.new, LABELS), descend(review.new, ANNOTATIONS)
    name = labels.text(NAME_LABEL)
    found = name and re.fullmatch(rf"({re.escape(name)}-[0-9]+)(?:-([0-9]+))?", review.name)
    if not (found and annotations.has(SIZE_ANNOTATION)) or labels.has(kueue_keys.GROUP_NAME):
        return
    # The revision is part of the name, since an update replaces a group with one that may need more.
    digest = hashlib.sha256(f"{found[1]} {labels.text(_LWS + 'template-revision-hash')}".encode()).hexdigest()[:8]
    stem = re.sub("[^a-z0-9]+", "-", found[1])[-49:].strip("-")
    review.set((*LABELS, kueue_keys.GROUP_NAME), f"lws-{stem}-{digest}")
    review.set((*ANNOTATIONS, kueue_keys.GROUP_TOTAL_ANNOTATION), annotations.text(SIZE_ANNOTATION))
    review.set((*ANNOTATIONS, kueue_keys.GROUP_SERVING_ANNOTATION), "true")
    review.set((*ANNOTATIONS, kueue_keys.ROLE_ANNOTATION), "worker" if found[2] else "leader")
