"""One entry of the ledger, and its stored form.

The keys and the order of values below are format 1, which replicas of different releases share. The format has its own
words: an assumed reservation is a "claim", and a nominated or backfill reservation is a "hold".
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from cache.model.allocation import Allocation, Allocations
from cache.model.gang import GangKey, JobKey
from cache.model.reservation import (
    MOVE,
    NodeAssignment,
    PreemptionReason,
    Reservation,
    ReservationKind,
    Victim,
    VolumeChoice,
    assume,
)
from cache.model.workload import Admission, PodSetAssignment, Subject

FORMAT = 1

_Stored = dict[str, Any]


class Entry(NamedTuple):
    reserved: Sequence[Reservation] = ()
    """Each replaces its owner's earlier reservation."""
    released: Sequence[Reservation] = ()
    """These end before the others are added. Only the owner is stored, and the version of an assumed one."""
    members: Sequence[str] = ()
    """Replicas that have put all the assumed reservations they know into this epoch."""
    checkpoint: bool = False
    """Whether `reserved` and `members` are complete, so that nothing earlier need be kept."""
    turn: float = 0
    """The most seconds that peers should wait for the author's next entry. One that keeps losing the head check sets
    it."""

    @property
    def assumed(self) -> list[Reservation]:
        """The binds and admissions to carry out."""
        return [each for each in self.reserved if each.is_assumed]

    @property
    def waiting(self) -> list[Reservation]:
        """The nominated and backfill reservations."""
        return [each for each in self.reserved if not each.is_assumed]


class UnreadableEntryError(ValueError):
    pass


def encode(entry: Entry) -> bytes:
    ended = [(each.owner, None) for each in entry.released if not each.is_assumed]
    stored = {
        "format": FORMAT,
        "claims": [_encode_assumed(each) for each in entry.assumed],
        "releases": [(each.owner, each.version) for each in entry.released if each.is_assumed],
        "holds": [*ended, *((each.owner, _encode_waiting(each)) for each in entry.waiting)],
        "members": entry.members,
        "checkpoint": entry.checkpoint,
        "turn": entry.turn,
    }
    return orjson.dumps(stored, default=_values)


def decode(payload: bytes) -> Entry:
    try:
        stored = orjson.loads(payload)
        if stored["format"] != FORMAT:
            raise ValueError(f"format {stored['format']!r} is not {FORMAT}")
        holds = stored.get("holds", ())
        reserved = [*map(_decode_assumed, stored["claims"]), *(_decode_waiting(each) for _, each in holds if each)]
        released = [Reservation(ReservationKind.ASSUMED, uid, version=version) for uid, version in stored["releases"]]
        released += [Reservation(ReservationKind.BACKFILL, _job_key(key)) for key, each in holds if not each]
        return Entry(reserved, released, stored["members"], stored["checkpoint"], float(stored.get("turn", 0)))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UnreadableEntryError(f"{type(error).__name__}: {error}") from error


def _encode_assumed(reservation: Reservation) -> _Stored:
    return {
        "uid": reservation.owner,
        "namespace": reservation.namespace,
        "name": reservation.name,
        "version": reservation.version,
        "node": reservation.node,
        "requests": reservation.requests,
        "author": reservation.author,
        "entangled": reservation.entangled,
        "volumes": reservation.volumes,
        "next_member": reservation.next_member,
        "doubtful": reservation.doubtful,
        "queue": reservation.queue,
        "subject": reservation.subject,
        "grant": reservation.admission,
        "allotments": reservation.allocations,
        "expires": reservation.expires,
    }


def _decode_assumed(stored: _Stored) -> Reservation:
    admission = _tuples(stored.get("grant"))
    return assume(
        stored["uid"],
        stored["namespace"],
        stored["name"],
        stored["version"],
        stored["node"],
        tuple((name, amount) for name, amount in stored["requests"]),
        stored["author"],
        entangled=stored.get("entangled", False),
        volumes=tuple(VolumeChoice(claim, volume) for claim, volume in stored.get("volumes", ())),
        next_member=stored.get("next_member", ""),
        doubtful=stored.get("doubtful", False),
        queue=stored.get("queue", ""),
        subject=Subject(stored.get("subject", "pod")),
        admission=Admission(admission[0], tuple(PodSetAssignment(*each) for each in admission[1]))
        if admission
        else None,
        allocations=_allocations(stored.get("allotments", ())),
        expires=stored.get("expires", 0),
    )


def _encode_waiting(reservation: Reservation) -> _Stored:
    return {
        "job": reservation.owner,
        "shard": reservation.shard,
        "rank": reservation.rank,
        "places": [(each.node, each.requests) for each in reservation.nodes],
        "charges": reservation.quota,
        "made": reservation.made,
        "until": reservation.until,
        "victims": reservation.victims,
        "start": reservation.start,
        "awaited": reservation.awaited,
        "overruns": reservation.overruns,
        "allotments": [(each.node, given) for each in reservation.nodes for given in each.allocations],
        "entangled": [(uid, each.node) for each in reservation.nodes for uid in each.entangled],
        "shunned": reservation.shunned,
        "foreign": reservation.foreign,
        "moves": any(victim.reason is PreemptionReason.MOVE for victim in reservation.victims),
    }


def _decode_waiting(stored: _Stored) -> Reservation:
    given, entangled = dict[str, list[Allocations]](), dict[str, list[str]]()
    for node, each in stored.get("allotments", ()):
        given.setdefault(node, []).append(_allocations(each))
    for uid, node in stored.get("entangled", ()):
        entangled.setdefault(node, []).append(uid)
    nodes = (
        NodeAssignment(node, _tuples(requests), tuple(given.get(node, ())), entangled=tuple(entangled.get(node, ())))
        for node, requests in stored["places"]
    )
    moves = PreemptionReason.MOVE if stored.get("moves") else None
    victims = tuple(
        Victim(Subject(subject), uid, version, reason and (moves or PreemptionReason(reason)), message)
        for subject, uid, version, reason, message in stored["victims"]
    )
    is_nominated = victims or (stored.get("foreign") and not stored["until"])
    kind = ReservationKind.NOMINATED if is_nominated else ReservationKind.BACKFILL
    return Reservation(
        ReservationKind.MOVED if str(stored["job"]).startswith(MOVE) else kind,
        _job_key(stored["job"]),
        tuple(nodes),
        _tuples(stored["charges"]),
        shard=stored["shard"],
        rank=_tuples(stored["rank"]),
        made=stored["made"],
        until=stored["until"],
        start=stored.get("start"),
        awaited=tuple(stored.get("awaited", ())),
        overruns=stored.get("overruns", 0),
        victims=victims,
        shunned=tuple(stored.get("shunned", ())),
        foreign=stored.get("foreign", False),
    )


def _values(record: object) -> tuple[object, ...]:
    """Return the values that format 1 stores for a nested record. A field that is added to one is not stored."""
    match record:
        case Allocation(kind, parts):
            return kind, parts
        case VolumeChoice(claim, volume):
            return claim, volume
        case Admission(queue, sets):
            return queue, sets
        case PodSetAssignment(name, size, each, nodes):
            return name, size, each, nodes
        case Victim(subject, uid, version, reason, message):
            known = PreemptionReason.RESERVATION if reason is PreemptionReason.MOVE else reason  # To earlier releases.
            return subject, uid, version, known, message
        case tuple():
            return tuple(record)
    raise TypeError(f"{type(record).__name__} cannot be stored")


def _allocations(stored: Any) -> Allocations:
    return tuple(Allocation(kind, _tuples(parts)) for kind, parts in stored)


def _job_key(stored: str | list[list[str]]) -> JobKey:
    return stored if isinstance(stored, str) else tuple(GangKey(*gang) for gang in stored)


def _tuples(stored: Any) -> Any:
    return tuple(map(_tuples, stored)) if isinstance(stored, list) else stored
