"""Prints the answer to `why`."""

import re
from collections.abc import Iterator

from controlplane.cli.display import words
from controlplane.cli.display.screen import Cell, Screen, Style, Styled, aligned
from watchers.api.protocol import Object

_MOST_HOLDERS, _MOST_CHANGES, _MOST_NODES = 3, 3, 12
_VERBS = {"succeeded": "has", "failed": "has"}
_STYLES = {"running": Style.GOOD, "succeeded": Style.GOOD, "invalid": Style.BAD, "failed": Style.BAD}


def styled_status(status: str, text: str) -> Styled:
    return Styled(text, _STYLES.get(status, Style.WARNING))


def has_started(answer: Object, *, stand_in: bool) -> bool:
    if answer["job"].get("state") == "waiting":
        return False
    if answer.get("state") == "Claimed":
        return not stand_in
    has_run = answer.get("status") in ("succeeded", "failed")
    return has_run or answer.get("state") in ("Bound", "Admitted", "Finished")


def show_why(screen: Screen, answer: Object, *, wide: bool, stand_in: bool) -> None:
    job, started = answer["job"], has_started(answer, stand_in=stand_in)
    only_here = stand_in and answer.get("state") == "Claimed"
    status = answer.get("status") or ("running" if started else "waiting")
    screen.line(
        Styled(words.reference(job), Style.BOLD),
        f" in {job['namespace']} ",
        styled_status(status, "could start now" if only_here else f"{_VERBS.get(status, 'is')} {status}"),
        Styled(f" ({answer['reason']})" if answer.get("reason") else "", Style.DIM),
    )
    screen.line()
    summary = "nothing has started it yet: is Rouse running?" if only_here else _summary(answer)
    message = answer.get("message") or answer.get("lastTold") or ""
    for text in (summary, "" if message.rstrip(".").lower() in summary.lower() else message):
        if text:
            screen.paragraph(words.sentence(words.in_local_time(text)), "  ")
    groups: list[dict[str, list[Cell]]] = [
        {"Short of": [*_shortfall(answer)], "Used by": [*_holders(answer, wide)]},
        {"To start it": [*_changes(answer)][: None if wide else _MOST_CHANGES]},
        {"Starts": _start(answer), "Position": _position(answer), **_facts(answer, wide, started)},
    ]
    if wide:
        groups += [{"Wakes when": _wakes(answer.get("wakesWhen") or [])}, {"History": [*_history(answer)]}]
    for group in groups:
        if any(group.values()):
            screen.line()
        for label, entries in group.items():
            screen.section(label, entries, 15)


def _summary(answer: Object) -> str:
    """Return the summary without the sentences that the shortfall is about to repeat."""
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
        used = words.amounts(others.get("holds"))
        yield f"{'and ' if holders else ''}{words.count(others['jobs'], 'other job')}" + (used and f", with {used}")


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


def _wakes(hints: list[str]) -> list[Cell]:
    return [f"{'or ' if index else ''}{text}" for index, text in enumerate(hints)]


def _position(answer: Object) -> list[Cell]:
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
    expected = estimate.get("expected") or estimate["latest"]
    about = f"in about {words.duration(words.seconds_until(expected) or 0)}, at {words.clock(expected)}"
    if soonest == words.duration(latest):
        return [about]
    return [f"{about} ({f'{soonest} to' if earliest >= 1 else 'within'} {words.duration(latest)})"]


def _facts(answer: Object, wide: bool, started: bool) -> dict[str, list[Cell]]:
    job = answer["job"]
    size = ": ".join(
        filter(None, (job.get("pods") and words.count(job["pods"], "pod"), words.amounts(job.get("requests"))))
    )
    if job.get("state") == "waiting" and job.get("runningPods"):
        size += f" (besides {job['runningPods']:,} running)"
    elif job.get("status") in ("running in part", "repairing"):
        size += f" ({job['runningPods']:,} of the {job['askedPods']:,} that it asks for have a node)"
    facts = {
        "Uses" if started else "Asks for": size,
        "Nodes": words.some(answer.get("nodes") or [], None if wide else _MOST_NODES),
        "Reserved for it": words.some(answer.get("heldNodes") or [], None if wide else _MOST_NODES),
        "Queue": job.get("queue"),
        "Priority": job.get("priority"),
        "Age": words.age(job.get("created")),
        "Replica": wide and answer.get("owner"),
        "Trace": wide and answer.get("traceId"),
    }
    return {label: [str(fact)] for label, fact in facts.items() if fact}


def _history(answer: Object) -> Iterator[Cell]:
    rows = []
    for each in answer.get("timeline") or ():
        detail = each.get("detail") or ""
        repeated = detail == answer.get("message")
        rows.append((f"{words.age(each['time'])} ago", each["event"], "for the reason above" if repeated else detail))
    yield from aligned(rows)
    if answer.get("replica") and answer.get("owner") not in (None, answer["replica"]):
        yield Styled(f"replica {answer['owner']} schedules it, and has all its rejections and wakes", Style.DIM)
