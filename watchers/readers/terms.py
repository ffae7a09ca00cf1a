"""The marks by which work says how long it runs and whether it may be evicted."""

import math
import re
from functools import lru_cache

from cache.model.terms import (
    CHECKPOINTED_ANNOTATION,
    EVICTABLE_ANNOTATION,
    HOLD_ANNOTATION,
    NOTICE_ANNOTATION,
    RECOVERY_ANNOTATION,
    RUN_TIME_ANNOTATION,
    USER_ANNOTATION,
    USUAL_TERMS,
    Lifetime,
    Terms,
)
from watchers.readers.fields import Fields
from watchers.readers.kueue_keys import QUEUE_LABEL

_PREEMPTIBLE = (
    "volcano.sh/preemptable",
    "quota.scheduling.alibabacloud.com/preemptible",
    "quota.scheduling.koordinator.sh/preemptible",
)
EDITED_BY_USERS = RUN_TIME_ANNOTATION, EVICTABLE_ANNOTATION, NOTICE_ANNOTATION, RECOVERY_ANNOTATION, HOLD_ANNOTATION
KEYS = frozenset((*_PREEMPTIBLE, *EDITED_BY_USERS, USER_ANNOTATION, CHECKPOINTED_ANNOTATION))
_LONGEST_USER = 253
_TRUE = ("true", "t", "1")
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)"
_DURATION = re.compile(rf"{_PART}|(?:{_PART}[dhms]){{1,4}}")
_SWITCH = {"true": True, "false": False}


def read_terms(
    labels: Fields,
    annotations: Fields,
    *,
    limit: int | None = None,
    preempts: bool = True,
    life: Lifetime = Lifetime.BATCH,
    priority_class: str = "",
) -> Terms:
    """Read a job's terms from its labels and annotations. `limit` is a run time that Kubernetes or Kueue enforces."""
    if KEYS.isdisjoint(labels.raw) and KEYS.isdisjoint(annotations.raw):
        return _shared(Terms(limit, False, False, preempts, life, "", priority_class))
    marks = [holder.text(key) for holder in (annotations, labels) for key in _PREEMPTIBLE if holder.has(key)]
    run_times = [each for each in (limit, read_duration(annotations, RUN_TIME_ANNOTATION)) if each is not None]
    terms = Terms(
        min(run_times, default=None),
        annotations.has(EVICTABLE_ANNOTATION) and bool(annotations.choice(EVICTABLE_ANNOTATION, _SWITCH)),
        any(mark.strip().lower() not in _TRUE for mark in marks),
        preempts,
        life,
        annotations.text(USER_ANNOTATION)[:_LONGEST_USER],
        priority_class,
        annotations.seconds(CHECKPOINTED_ANNOTATION),
        read_duration(annotations, NOTICE_ANNOTATION) or 0,
        read_duration(annotations, RECOVERY_ANNOTATION),
        annotations.has(HOLD_ANNOTATION) and bool(annotations.choice(HOLD_ANNOTATION, _SWITCH)),
    )
    return _shared(terms)


def read_job_terms(job: Fields) -> Terms:
    """Read what a Job states for its pods. A queued Job's Workload has that instead."""
    labels, annotations = (job.child("metadata").child(part) for part in ("labels", "annotations"))
    if labels.has(QUEUE_LABEL):
        return USUAL_TERMS
    return read_terms(labels, annotations, limit=job.child("spec").integer("activeDeadlineSeconds", least=1) or None)


@lru_cache(maxsize=1024)
def _shared(terms: Terms) -> Terms:
    return USUAL_TERMS if terms == USUAL_TERMS else terms


def read_duration(holder: Fields, key: str) -> int | None:
    """Read a duration in whole seconds, or return None if there is none."""
    text = holder.text(key).strip()
    if not text:
        return None
    parts = re.findall(f"{_PART}([dhms]?)", text) if _DURATION.fullmatch(text) else []
    if seconds := math.ceil(sum(float(number) * _UNITS[unit] for number, unit in parts)):
        return seconds
    holder.reject(key, "is not a duration above 0, such as 90s, 45m or 1d12h")
    return None
