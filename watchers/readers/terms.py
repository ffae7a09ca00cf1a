"""The marks by which work says how long it runs and whether it may be evicted."""

import math
import re
from functools import lru_cache

from cache.model.terms import EVICTABLE_ANNOTATION, RUN_TIME_ANNOTATION, USUAL_TERMS, Lifetime, Terms
from watchers.readers.fields import Fields

_PREEMPTIBLE = (
    "volcano.sh/preemptable",
    "quota.scheduling.alibabacloud.com/preemptible",
    "quota.scheduling.koordinator.sh/preemptible",
)
KEYS = frozenset((*_PREEMPTIBLE, RUN_TIME_ANNOTATION, EVICTABLE_ANNOTATION))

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
) -> Terms:
    """`limit` is a run time that something enforces."""
    if KEYS.isdisjoint(labels.raw) and KEYS.isdisjoint(annotations.raw):
        return _unmarked(limit, preempts, life)
    marks = [holder.text(key) for holder in (annotations, labels) for key in _PREEMPTIBLE if holder.has(key)]
    run_times = [each for each in (limit, _run_time(annotations)) if each is not None]
    return Terms(
        run_time=min(run_times, default=None),
        yields=annotations.has(EVICTABLE_ANNOTATION) and bool(annotations.choice(EVICTABLE_ANNOTATION, _SWITCH)),
        protected=any(mark.strip().lower() not in _TRUE for mark in marks),
        preempts=preempts,
        life=life,
    )


@lru_cache(maxsize=1024)
def _unmarked(limit: int | None, preempts: bool, life: Lifetime) -> Terms:
    terms = Terms(limit, preempts=preempts, life=life)
    return USUAL_TERMS if terms == USUAL_TERMS else terms


def _run_time(annotations: Fields) -> int | None:
    text = annotations.text(RUN_TIME_ANNOTATION).strip()
    if not text:
        return None
    parts = re.findall(f"{_PART}([dhms]?)", text) if _DURATION.fullmatch(text) else []
    if seconds := math.ceil(sum(float(number) * _UNITS[unit] for number, unit in parts)):
        return seconds
    annotations.reject(RUN_TIME_ANNOTATION, "is not a duration above 0, such as 90s, 45m or 1d12h")
    return None
