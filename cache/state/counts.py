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
    counts = groups.get(group)
    if counts is None:
        if by:
            groups[group] = {key: by}
    elif total := counts.get(key, 0) + by:
        counts[key] = total
    else:
        counts.pop(key, None)
        if not counts:
            del groups[group]


def drop_from(groups: dict[G, dict[K, V]], group: G, key: K) -> None:
    if (members := groups.get(group)) is not None:
        members.pop(key, None)
        if not members:
            del groups[group]
