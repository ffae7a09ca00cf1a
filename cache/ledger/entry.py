"""One entry of the ledger, and its stored form."""

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from cache.model.claim import Claim, VolumeChoice

FORMAT = 1


class Entry(NamedTuple):
    claims: Sequence[Claim] = ()
    releases: Sequence[tuple[str, int]] = ()
    """(uid, version) of claims that can no longer bind. They apply before `claims`."""
    members: Sequence[str] = ()
    """Replicas that have put all the claims they know into this epoch."""
    checkpoint: bool = False
    """`claims` and `members` are complete, so nothing earlier need be kept."""
    turn: float = 0
    """Its author keeps losing the head check, and asks its peers to wait for its next entry, or this many seconds."""


class UnreadableEntryError(ValueError):
    pass


def encode(entry: Entry) -> bytes:
    claims = [claim._asdict() | {"volumes": [list(choice) for choice in claim.volumes]} for claim in entry.claims]
    return orjson.dumps(entry._asdict() | {"format": FORMAT, "claims": claims})


def decode(payload: bytes) -> Entry:
    try:
        fields = orjson.loads(payload)
        if fields["format"] != FORMAT:
            raise ValueError(f"format {fields['format']!r} is not {FORMAT}")
        claims = []
        for claim in fields["claims"]:
            claim["requests"] = tuple((name, amount) for name, amount in claim["requests"])
            claim["volumes"] = tuple(VolumeChoice(*choice) for choice in claim["volumes"])
            claims.append(Claim._make(claim[name] for name in Claim._fields))
        releases = [(uid, version) for uid, version in fields["releases"]]
        return Entry(claims, releases, fields["members"], fields["checkpoint"], float(fields.get("turn", 0)))
    except (ValueError, LookupError, TypeError) as error:
        raise UnreadableEntryError(f"{type(error).__name__}: {error}") from error
