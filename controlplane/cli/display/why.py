"""One job's story."""

import re
from collections.abc import Iterator

from controlplane.cli.display import words
from controlplane.cli.display.screen import Cell, Screen, Style, Styled, aligned
from watchers.api.protocol import Object

_MOST_HOLDERS, _MOST_NODES, _MOST_MOMENTS = 8, 12, 5
_STATES = {
    "Claimed": "is starting",
    "QuotaReserved": "has its quota, and waits to be admitted",
    "Evicted": "is being evicted",
    "Inactive": "asks for no quota",
    "Finished": "has finished",
    "Gated": "is held by a scheduling gate",
    "Terminating": "is terminating",
    "NotScheduledByRouse": "is left to another scheduler",
}


def has_started(answer: Object, *, stand_in: bool) -> bool:
    if answer.get("state") == "Claimed":
        return not stand_in and answer["job"].get("state") != "waiting"
    return answer.get("state") in ("Bound", "Admitted", "Finished") and answer["job"].get("state") != "waiting"


def show_why(screen: Screen, answer: Object, *, wide: bool, stand_in: bool) -> None:
    job, started = answer["job"], has_started(answer, stand_in=stand_in)
    only_here = stand_in and answer.get("state") == "Claimed"
    decision = _STATES.get(answer.get("state", ""), "is running" if started else "is waiting")
    screen.line(
        Styled(words.reference(job), Style.BOLD),
        f" in {job['namespace']} ",
        Styled("could start now" if only_here else decision, Style.GOOD if started else Style.WARNING),
        Styled(f" ({answer['reason']})" if answer.get("reason") else "", Style.DIM),
    )
    screen.line()
    summary = "nothing has started it yet: is Rouse running?" if only_here else _summary(answer)
    message = answer.get("message") or answer.get("lastTold") or ""
    for text in (summary, "" if message.rstrip(".").lower() in summary.lower() else message):
        if text:
            screen.paragraph(words.sentence(text), "  ")
    groups: list[dict[str, list[Cell]]] = [
        {"Short of": [*_shortfall(answer)], "Held by": [*_holders(answer, wide)]},
        {"To start it": [*_changes(answer)], "Wakes when": _wakes(answer.get("wakesWhen") or [])},
        {"In line": _place(answer), "Starts": _start(answer), **_facts(answer, wide, started)},
        {"History": [*_history(answer, wide)]},
    ]
    for group in groups:
        if any(group.values()):
            screen.line()
        for label, entries in group.items():
            screen.section(label, entries, 15)


def _summary(answer: Object) -> str:
    """Less the sentences that the shortfall is about to repeat."""
    scopes = [short["scope"] for short in answer.get("shortfall") or () if short.get("scope")]
    first, *rest = re.split(r"(?<=\.) ", answer.get("summary") or "")
    return " ".join([first, *(each for each in rest if not any(scope in each for scope in scopes))])


def _shortfall(answer: Object) -> Iterator[Cell]:
    for short in answer.get("shortfall") or ():
        resource, needed, available = short["resource"], short["needed"], short["available"]
        missing, needs, has = (words.amount(resource, each) for each in (needed - available, needed, available))
        where = f" {short['scope']}" if short.get("scope") else ""
        lacks = f"{missing} {resource}" if needed > available else resource
        yield f"{lacks}: it needs {needs}, with {has if available > 0 else 'none'} available{where}"
    if missing_pods := answer.get("missingPods"):
        what = "" if answer.get("reason") == "MembersMissing" else "room for "
        yield f"{what}{words.count(missing_pods, 'more pod')}"


def _holders(answer: Object, wide: bool) -> Iterator[Cell]:
    holders, home = answer.get("holders") or [], answer["job"]["namespace"]
    shown = holders if wide else holders[:_MOST_HOLDERS]
    yield from aligned(
        [
            (
                words.reference(holder, home),
                words.amounts(holder.get("holds")),
                f"queue {holder['queue']}" if wide and holder.get("queue") else "",
                f"priority {holder['priority']}" if holder.get("priority") else "",
                "reserved, not running yet" if holder.get("reserved") else _end(holder),
            )
            for holder in shown
        ]
    )
    if len(holders) > len(shown):
        yield Styled(f"and {words.count(len(holders) - len(shown), 'more job')}, which -o wide lists", Style.DIM)
    if (others := answer.get("otherHolders") or {}).get("jobs"):
        holds = words.amounts(others.get("holds"))
        yield f"{'and ' if holders else ''}{words.count(others['jobs'], 'other job')}" + (holds and f", with {holds}")


def _end(holder: Object) -> str:
    if holder.get("terminating"):
        return "being deleted"
    if (left := words.seconds_until(holder.get("endsBy"))) is None:
        return ""
    return f"ends within {words.duration(left)}" if left > 0 else "due to end"


def _changes(answer: Object) -> Iterator[Cell]:
    for index, change in enumerate(answer.get("changes") or ()):
        text = change["text"].rstrip(".")
        first, space, rest = text.partition(" ")
        text = (first.lower() if first.istitle() and first.isalpha() else first) + space + rest
        text = f"{'or ' if index else ''}{text}{'' if change.get('verified') else ' (untested)'}"
        yield Styled(text, Style.GOOD if change.get("verified") and not index else Style.PLAIN)


def _wakes(conditions: list[str]) -> list[Cell]:
    return [f"{'or ' if index else ''}{text}" for index, text in enumerate(conditions)]


def _place(answer: Object) -> list[Cell]:
    return [words.ordinal(answer["position"])] if answer.get("position") else []


def _start(answer: Object) -> list[Cell]:
    if not (estimate := answer.get("estimatedStart")):
        return []
    if not isinstance(estimate, dict) or (earliest := words.seconds_until(estimate.get("earliest"))) is None:
        return ["no estimate"]
    latest = words.seconds_until(estimate.get("latest"))
    soonest = words.duration(earliest)
    if latest is None:
        return [
            f"in {soonest} at the earliest" if earliest >= 1 else "when running work ends, which has no stated time"
        ]
    if latest < 1:
        return ["at any moment"]
    if earliest < 1:
        return [f"within {words.duration(latest)}"]
    return [f"in about {soonest}" if soonest == words.duration(latest) else f"in {soonest} to {words.duration(latest)}"]


def _facts(answer: Object, wide: bool, started: bool) -> dict[str, list[Cell]]:
    job = answer["job"]
    size = ": ".join(
        filter(None, (job.get("pods") and words.count(job["pods"], "pod"), words.amounts(job.get("requests"))))
    )
    if job.get("state") == "waiting" and job.get("runningPods"):
        size += f" (besides {job['runningPods']:,} running)"
    facts = {
        "Uses" if started else "Asks for": size,
        "Nodes": words.some(answer.get("nodes") or [], None if wide else _MOST_NODES),
        "Queue": job.get("queue"),
        "Priority": job.get("priority"),
        "Age": words.age(job.get("created")),
        "Replica": wide and answer.get("owner"),
        "Trace": wide and answer.get("traceId"),
    }
    return {label: [str(fact)] for label, fact in facts.items() if fact}


def _history(answer: Object, wide: bool) -> Iterator[Cell]:
    moments = answer.get("timeline") or []
    shown = moments if wide else moments[-_MOST_MOMENTS:]
    if len(moments) > len(shown):
        yield Styled(f"{len(moments) - len(shown)} earlier, which -o wide lists", Style.DIM)
    rows = []
    for each in shown:
        detail = each.get("detail") or ""
        repeated = detail == answer.get("message")
        rows.append((f"{words.age(each['time'])} ago", each["event"], "for the reason above" if repeated else detail))
    yield from aligned(rows)
    if answer.get("replica") and answer.get("owner") not in (None, answer["replica"]):
        yield Styled(f"replica {answer['owner']} schedules it, and has all its rejections and wakes", Style.DIM)
