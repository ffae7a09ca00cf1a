"""The outcome as tables of plain text, for the terminal and for the page alike."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from controlplane.cli.display import words

Outcome = dict[str, Any]


class Table(NamedTuple):
    title: str
    heads: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


def duration(seconds: float | None) -> str:
    """Return the duration in its two largest units."""
    if seconds is None:
        return "-"
    left, parts = abs(round(seconds)), list[str]()
    for unit, size in words.TIME_UNITS:
        if parts or left >= size:
            parts.append(f"{left // size}{unit}" if left >= size else "")
            left %= size
    return "-" * (seconds < 0) + "".join(parts[:2]) or "0s"


def headline(outcome: Outcome) -> str:
    states = Counter(job["state"] for job in outcome["jobs"])
    span = f" over {duration(outcome['duration'])}" if outcome["duration"] else ""
    jobs = ", ".join(f"{number:,} {state}" for state, number in sorted(states.items())) or "none"
    pods, nodes = words.count(len(outcome["placed"]), "pod"), words.count(outcome["nodes"], "node")
    return f"Placed {pods}{span} in a cluster of {nodes}. Jobs: {jobs}."


def tables_of(outcome: Outcome) -> list[Table]:
    """Return the outcome's tables that have rows."""
    waiting = [(job, each["reason"], each["message"]) for job, each in outcome["waiting"].items()]
    evictions = [(duration(each["time"]), each["what"], each["message"]) for each in outcome["evictions"]]
    skipped = [(each["what"], str(each["count"]), each["reason"]) for each in outcome["skipped"]]
    use = [
        (name, words.amount(name, each["capacity"]), *(f"{each[key]:.0%}" for key in ("mean", "peak", "atEnd")))
        for name, each in outcome["utilisation"].items()
    ]
    waits = [
        (
            name or "(no queue)",
            str(each["started"]),
            str(each["waiting"]),
            *(duration(each[k]) for k in ("p50", "p95", "max")),
        )
        for name, each in outcome["queues"].items()
    ]
    tables = (
        Table("Placed", ("Pod", "Node"), list(outcome["placed"].items())),
        Table("Waiting at the end", ("Job", "Reason", "Message"), waiting),
        Table("Evicted", ("At", "What", "Why"), evictions),
        Table("Waits", ("Queue", "Started", "Waiting", "Median", "95th", "Longest"), waits),
        Table("Utilisation", ("Resource", "Capacity", "Mean", "Peak", "At the end"), use),
        Table("Skipped", ("What", "Count", "Why"), skipped),
    )
    return [table for table in tables if table.rows]


def jobs_table(outcome: Outcome) -> Table:
    times = ("created", "wait", "started", "ended")
    rows = [
        (
            job["job"],
            job["kind"],
            job["queue"] or "-",
            job["status"],
            *(duration(job[key]) for key in times),
            str(job["evictions"]),
        )
        for job in outcome["jobs"]
    ]
    return Table("Jobs", ("Job", "Kind", "Queue", "State", "Created", "Waited", "Started", "Ended", "Evictions"), rows)
