"""Stamps work with the user who submitted it, and keeps tenants from stating or changing that."""

from collections.abc import Iterator
from typing import Any

from cache.model.terms import USER_ANNOTATION
from controlplane.controllers.webhook.review import Review
from controlplane.runtime.settings import Settings
from watchers.api.protocol import Kind
from watchers.manifests.kinds import VOLCANO_JOBS
from watchers.readers.kueue_keys import QUEUE_LABEL
from watchers.workloads.kinds import KINDS, kind_of
from watchers.workloads.members import asks_kube_queue, is_switched_off

STAMPED = {
    **{kind.api: kind.name for kind in KINDS},
    VOLCANO_JOBS: "Job",
    Kind("batch/v1", "cronjobs"): "CronJob",
    Kind("apps/v1", "replicasets"): "ReplicaSet",
    Kind("apps/v1", "daemonsets"): "DaemonSet",
    Kind("v1", "replicationcontrollers"): "ReplicationController",
}
"""Their templates are stamped too, so what their controllers make has the right user and needs no review."""
_MARK = ("metadata", "annotations", USER_ANNOTATION)
_DEEPEST = 12

Path = tuple[str | int, ...]


def stamp_user(settings: Settings, review: Review) -> None:
    holders = [(), *_templates(review.new.raw.get("spec"), ("spec",))]
    stated = {path: _at(review.new.raw, (*path, *_MARK)) for path in holders}
    is_trusted = review.user in settings.trusted_submitters
    if review.old:
        # A template that has no stamp stays as it is, since any change would replace its pods.
        user = _at(review.old.raw, _MARK)
        for path in holders:
            former = _at(review.old.raw, (*path, *_MARK)) if _at(review.old.raw, path) else user
            review.set((*path, *_MARK), former or (user if stated[path] else None))
    elif any(stated.values()) or _is_for_rouse(settings, review, holders):
        user = next(filter(None, stated.values()), review.user) if is_trusted else review.user
        for path in holders:
            review.set((*path, *_MARK), user)


def _is_for_rouse(settings: Settings, review: Review, holders: list[Path]) -> bool:
    """Return whether the work names a queue or this scheduler, or is suspended for an elastic quota's queue."""
    raw = review.new.raw
    names = (_at(raw, (*path, "spec", "schedulerName")) for path in holders)
    labelled = any(_at(raw, (*path, "metadata", "labels", QUEUE_LABEL)) for path in holders)
    kind = kind_of(review.api.api_version, review.kind)
    waits = (
        kind is not None and bool(kind.suspend) and (is_switched_off(kind, review.new) or asks_kube_queue(review.new))
    )
    return labelled or waits or any(name in settings.scheduler_names for name in names)


def _templates(value: Any, path: Path) -> Iterator[Path]:
    """Yield the paths of the templates of pods and of Jobs, wherever a kind keeps them."""
    if len(path) > _DEEPEST or (isinstance(value, dict) and "containers" in value):
        return
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, part in parts:
        if str(key).lower().endswith("template") and isinstance(part, dict) and isinstance(part.get("spec"), dict):
            yield (*path, key)
        yield from _templates(part, (*path, key))


def _at(value: Any, path: Path) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value
