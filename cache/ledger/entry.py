"""One entry of the ledger, and its stored form."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from cache.model.allocation import Allotment, Allotments
from cache.model.claim import Claim, VolumeChoice
from cache.model.gang import GangKey, JobKey
from cache.model.reservation import Ground, Hold, Victim
from cache.model.workload import Grant, SetGrant, Subject

FORMAT = 1


class Entry(NamedTuple):
    claims: Sequence[Claim] = ()
    releases: Sequence[tuple[str, int]] = ()
    """(uid, version) of claims that can no longer bind. They apply before `claims`."""
    members: Sequence[str] = ()
    """Replicas that have put all the claims they know into this epoch."""
    checkpoint: bool = False
    """`claims`, `holds` and `members` are complete, so nothing earlier need be kept."""
    turn: float = 0
    """Its author keeps losing the head check, and asks its peers to wait for its next entry, or this many seconds."""
    holds: Sequence[tuple[JobKey, Hold | None]] = ()
    """Each replaces the job's hold, or with None ends it."""


class UnreadableEntryError(ValueError):
    pass


def encode(entry: Entry) -> bytes:
    claims = [claim._asdict() for claim in entry.claims]
    holds = [(key, hold and hold._asdict()) for key, hold in entry.holds]
    return orjson.dumps(entry._asdict() | {"format": FORMAT, "claims": claims, "holds": holds}, default=list)


def decode(payload: bytes) -> Entry:
    try:
        fields = orjson.loads(payload)
        if fields["format"] != FORMAT:
            raise ValueError(f"format {fields['format']!r} is not {FORMAT}")
        return Entry(
            [_claim(claim) for claim in fields["claims"]],
            [(uid, version) for uid, version in fields["releases"]],
            fields["members"],
            fields["checkpoint"],
            float(fields.get("turn", 0)),
            [(_job_key(key), hold and _hold(hold)) for key, hold in fields.get("holds", ())],
        )
    except (ValueError, LookupError, TypeError) as error:
        raise UnreadableEntryError(f"{type(error).__name__}: {error}") from error


def _claim(stored: dict[str, Any]) -> Claim:
    fields = Claim._field_defaults | stored
    fields["requests"] = tuple((name, amount) for name, amount in fields["requests"])
    fields["volumes"] = tuple(VolumeChoice(*choice) for choice in fields["volumes"])
    fields["allotments"] = _allotments(fields["allotments"])
    fields["subject"] = Subject(fields["subject"])
    if fields["grant"]:
        queue, sets = _tuples(fields["grant"])
        fields["grant"] = Grant(queue, tuple(SetGrant(*each) for each in sets))
    return Claim._make(fields[name] for name in Claim._fields)


def _hold(stored: dict[str, Any]) -> Hold:
    hold = Hold._make(_tuples((Hold._field_defaults | stored)[name]) for name in Hold._fields)
    victims = [
        Victim(Subject(subject), uid, version, ground and Ground(ground), message)
        for subject, uid, version, ground, message in stored["victims"]
    ]
    allotments = tuple((node, _allotments(each)) for node, each in hold.allotments)
    return hold._replace(job=_job_key(stored["job"]), victims=tuple(victims), allotments=allotments)


def _allotments(stored: Any) -> Allotments:
    return tuple(Allotment(kind, _tuples(parts)) for kind, parts in stored)


def _job_key(stored: str | list[list[str]]) -> JobKey:
    return stored if isinstance(stored, str) else tuple(GangKey(*gang) for gang in stored)


def _tuples(stored: Any) -> Any:
    return tuple(map(_tuples, stored)) if isinstance(stored, list) else stored
