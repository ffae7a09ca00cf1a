"""Usage history as a JSON document, the same in Redis and in the cluster."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import orjson

from cache.model.queue import QueueId
from cache.state.quota.history import UsageHistory

FORMAT = 1

_Row = tuple[QueueId, str, dict[str, float]]


class UnreadableSnapshotError(ValueError):
    """Its text is the cause."""


def dump(history: UsageHistory, now: float, most_bytes: int | None = None) -> bytes:
    """Return the history as a document.

    To fit in `most_bytes`, leave out the tenants that have the smallest part in their queue's past."""
    rows = [
        (queue, tenant, whole)
        for queue, tenant, past in history.everything(now)
        if (whole := {resource: amount // 1 for resource, amount in past.items() if amount >= 1})
    ]
    document = _document(rows, now)
    if most_bytes is None or len(document) <= most_bytes:
        return document
    totals = defaultdict[tuple[QueueId, str], float](float)
    for queue, _, past in rows:
        for resource, amount in past.items():
            totals[queue, resource] += amount
    rows.sort(key=lambda row: -max(amount / totals[row[0], resource] for resource, amount in row[2].items()))
    while rows and len(document) > most_bytes:
        del rows[int(len(rows) * 0.98 * most_bytes / len(document)) :]
        document = _document(rows, now)
    return document


def merge(history: UsageHistory, document: bytes | str, now: float) -> None:
    """Merge the document into the history. If it cannot be read, change nothing and raise UnreadableSnapshotError."""
    try:
        snapshot = orjson.loads(document)
    except orjson.JSONDecodeError as error:
        raise UnreadableSnapshotError(f"it is not JSON: {error}") from None
    found = snapshot.get("format") if isinstance(snapshot, dict) else None
    if found != FORMAT:
        raise UnreadableSnapshotError(f"its format is {found!r:.20}, and this version reads {FORMAT}")
    at = _number(snapshot.get("at"), "at")
    rows = [
        (queue, tenant, {resource: _number(amount, "an amount") for resource, amount in _items(past, "a tenant")})
        for queue, tenants in _items(snapshot.get("queues"), "queues")
        for tenant, past in _items(tenants, "a queue")
    ]
    for queue, tenant, past in rows:
        history.merge(queue, tenant, past, at, now)


def _document(rows: Iterable[_Row], now: float) -> bytes:
    queues: dict[QueueId, dict[str, dict[str, float]]] = {}
    for queue, tenant, past in rows:
        queues.setdefault(queue, {})[tenant] = past
    return orjson.dumps({"format": FORMAT, "at": now, "queues": queues})


def _items(value: object, what: str) -> Iterable[tuple[str, Any]]:
    if not isinstance(value, dict):
        raise UnreadableSnapshotError(f"{what} is not an object")
    return value.items()


def _number(value: object, what: str) -> float:
    if not isinstance(value, int | float) or not 0 <= value < 1e100:
        raise UnreadableSnapshotError(f"{what} is not a number from 0 to 1e100")
    return float(value)
