"""Amounts and times as answers give them."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from cache.model.queue import JOBS
from cache.model.resources import CPU, MAX_AMOUNT, MEMORY, PODS
from cache.state.quota.account import UNLIMITED, Account
from controlplane.kube.writers.timestamps import stamp

_LAST_TIME = datetime.max.replace(tzinfo=UTC).timestamp() - 1
_BINARY = ("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)


def natural(resource: str, amount: int) -> float:
    """Return the amount in cores, bytes or pieces."""
    if resource == CPU:
        if amount % 1000:
            return amount / 1000
        amount //= 1000
    return amount if amount <= MAX_AMOUNT else float(amount)


def naturals(amounts: Iterable[tuple[str, int]]) -> dict[str, float]:
    return {resource: natural(resource, amount) for resource, amount in sorted(amounts) if amount}


def quota_rows(account: Account, *, implicit_pods: bool = True) -> list[dict[str, Any]]:
    """Return a queue's quota and use by flavor resource. Without `implicit_pods`, pods count only under a quota."""
    used, rows = account.used(), []
    in_use = {each for each in used if implicit_pods or each[1] != PODS}
    for flavor, resource in sorted((account.nominal.keys() | account.ceiling.keys() | in_use) - {JOBS}):
        key = flavor, resource
        nominal, limit, amount = account.nominal.get(key), account.most_usable(key), used.get(key, 0)
        rows.append(
            {
                "flavor": flavor,
                "resource": resource,
                "nominal": None if nominal is None else natural(resource, nominal),
                "used": natural(resource, amount),
                "borrowed": 0 if nominal is None else natural(resource, max(0, amount - nominal)),
                "limit": natural(resource, limit) if limit < UNLIMITED else None,
            }
        )
    return rows


def in_bytes(resource: str) -> bool:
    return resource in (MEMORY, "ephemeral-storage") or resource.startswith("hugepages-")


def spelt(resource: str, amount: int, *, exactly: bool = True) -> str:
    """Return the amount as in a manifest, with the resource: `1.5 cpu`, `512Mi memory`."""
    for suffix, unit in _BINARY if in_bytes(resource) else ():
        if amount >= unit and not (exactly and amount % unit):
            return f"{round(amount / unit, 1):g}{suffix} {resource}"
    return f"{natural(resource, amount)} {resource}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(words: Iterable[str], most: int = 3) -> str:
    every = list(words)
    *first, last = every if len(every) <= most else [*every[:most], f"{len(every) - most} more"]
    return f"{', '.join(first)} and {last}" if first else last


def moment(seconds: float) -> str:
    return stamp(min(seconds, _LAST_TIME))
