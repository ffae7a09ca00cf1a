"""Nested dictionaries that forget a key when it is empty, so that memory follows what exists."""

from typing import TypeVar

K = TypeVar("K")
G = TypeVar("G")
V = TypeVar("V")


def bump(counts: dict[K, int], key: K, by: int) -> None:
    total = counts.get(key, 0) + by
    if total:
        counts[key] = total
    else:
        counts.pop(key, None)


def bump_in(groups: dict[G, dict[K, int]], group: G, key: K, by: int) -> None:
    counts = groups.setdefault(group, {})
    bump(counts, key, by)
    if not counts:
        del groups[group]


def drop_from(groups: dict[G, dict[K, V]], group: G, key: K) -> None:
    members = groups.get(group, {})
    members.pop(key, None)
    if not members:
        groups.pop(group, None)
