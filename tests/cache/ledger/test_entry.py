import pytest

from cache.ledger.entry import Entry, UnreadableEntryError, decode, encode
from cache.model.gang import GangKey
from cache.model.reservation import Ground, Reservation, Victim, VolumeChoice, assume
from cache.model.workload import Grant, SetGrant, Subject

# Replicas of two versions share a ledger during an upgrade. Never edit this.
FORMAT_1 = (
    b'{"claims":[{"uid":"u1","namespace":"ns","name":"p","version":7,"node":"n",'
    b'"requests":[["cpu",500],["memory",9007199254740993]],"author":"a","entangled":true,'
    b'"volumes":[["ns/data","pv"]],"next_member":"u2","doubtful":true}],'
    b'"releases":[["u0",3]],"members":["a"],"checkpoint":true,"format":1}'
)
REQUESTS = (("cpu", 500), ("memory", 2**53 + 1))
CLAIM = assume("u1", "ns", "p", 7, "n", REQUESTS, "a", True, (VolumeChoice("ns/data", "pv"),), "u2", True)
ENTRY = Entry([CLAIM], [("u0", 3)], ["a"], checkpoint=True, holds=[])
GANGS = (GangKey("ns", "g", "volcano"),)
DEMAND = ((("spot", "cpu"), 500),)
GRANT = Grant("ClusterQueue/q", (SetGrant("main", 2, DEMAND, (("n", 2),)),))
VICTIMS = (Victim(Subject.POD, "v", 4, Ground.RECLAIM, "why"), Victim(Subject.WORKLOAD, "w", 5))
HOLD = Reservation(GANGS, "ns", (-1, 2, 3), (("n", REQUESTS),), (("Queue/q", DEMAND),), 1.25, 31.25, VICTIMS)
WITH_QUEUES = ENTRY._replace(
    claims=[CLAIM._replace(queue="Queue/q"), CLAIM._replace(subject=Subject.WORKLOAD, grant=GRANT)],
    holds=[(GANGS, HOLD), ("u3", HOLD._replace(job="u3", victims=(), start=9.5)), ("u4", None)],
)


def test_grants_and_holds_come_back_as_they_were():
    entry = decode(encode(WITH_QUEUES))
    assert entry == WITH_QUEUES
    assert (entry.holds[0][0][0].name, entry.holds[0][1].victims[0].ground) == ("g", Ground.RECLAIM)


@pytest.mark.parametrize("payload", [FORMAT_1, FORMAT_1.replace(b'"uid"', b'"later":1,"uid"'), encode(ENTRY)])
def test_decoding(payload):
    assert decode(payload) == ENTRY


@pytest.mark.parametrize(
    "payload",
    [b"", b"[]", b"{}", FORMAT_1.replace(b'"format":1', b'"format":2'), FORMAT_1.replace(b'"node":"n",', b"")],
)
def test_what_cannot_be_read_is_refused(payload):
    with pytest.raises(UnreadableEntryError):
        decode(payload)
