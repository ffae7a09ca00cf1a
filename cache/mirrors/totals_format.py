"""The stored forms of a day's totals and of the learned run times. Each is format 1."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from cache.state.quota.meter import Day, Totals

FORMAT = 1
OTHERS = "(others)"
_MOST_BYTES = 900_000  # of a ConfigMap's 1 MiB


class UnreadableRecordError(ValueError):
    pass


def dump_day(day: Day) -> str:
    """Return the day as JSON. If that is too large, the users who used least are added up within their queues."""
    totals = day.totals
    while True:
        rows = [[*payer, {name: round(amount, 1) for name, amount in used.items()}] for payer, used in totals.items()]
        text = orjson.dumps({"format": FORMAT, "until": day.until, "totals": rows})
        if len(text) <= _MOST_BYTES or len(folded := _folded(totals)) == len(totals):
            return text.decode()
        totals = folded


def load_day(text: str) -> Day:
    try:
        stored = _load(text)
        rows = ((str(queue), str(namespace), str(user), used) for queue, namespace, user, used in stored["totals"])
        totals = {row[:3]: {name: float(amount) for name, amount in row[3].items()} for row in rows}
        return Day(float(stored["until"]), totals)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UnreadableRecordError(str(error)) from error


def dump_run_times(samples: Mapping[str, Sequence[int]]) -> str:
    return orjson.dumps({"format": FORMAT, "classes": list(samples.items())}).decode()


def load_run_times(text: str) -> dict[str, list[int]]:
    try:
        return {str(key): [max(1, int(each)) for each in samples] for key, samples in _load(text)["classes"]}
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise UnreadableRecordError(str(error)) from error


def _load(text: str) -> Any:
    stored = orjson.loads(text)
    if stored["format"] != FORMAT:
        raise ValueError(f"its format, {stored['format']!r:.20}, is not {FORMAT}")
    return stored


def _folded(totals: Totals) -> Totals:
    order = sorted(totals, key=lambda payer: sum(totals[payer].values()))
    folded: dict[tuple[str, str, str], Counter[str]] = {}
    for index, payer in enumerate(order):
        key = (payer[0], OTHERS, OTHERS) if index < len(order) // 2 else payer
        folded.setdefault(key, Counter()).update(totals[payer])
    return {payer: dict(used) for payer, used in folded.items()}
