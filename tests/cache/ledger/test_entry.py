import orjson
import pytest

from cache.ledger.entry import Entry, UnreadableEntryError, decode, encode
from cache.model.allocation import Allocation
from cache.model.gang import GangKey
from cache.model.reservation import (
    NodeAssignment,
    PreemptionReason,
    Reservation,
    ReservationKind,
    Victim,
    VolumeChoice,
    assume,
)
from cache.model.workload import Admission, PodSetAssignment, Subject

# Replicas of two versions share a ledger during an upgrade. Version 0.1.0 wrote these, so never edit them.
FEWEST_KEYS = (
    b'{"claims":[{"uid":"u1","namespace":"ns","name":"p","version":7,"node":"n",'
    b'"requests":[["cpu",500],["memory",9007199254740993]],"author":"a","entangled":true,'
    b'"volumes":[["ns/data","pv"]],"next_member":"u2","doubtful":true}],'
    b'"releases":[["u0",3]],"members":["a"],"checkpoint":true,"format":1}'
)
EVERY_KEY = (
    b'{"claims":[{"uid":"u1","namespace":"ns","name":"p","version":7,"node":"n","requests":[["cpu",500],["memory",'
    b'9007199254740993]],"author":"a","entangled":true,"volumes":[["ns/data","pv"]],"next_member":"u2",'
    b'"doubtful":true,"queue":"Queue/q","subject":"pod","grant":null,"allotments":[["cards",[[0,1],"shared"]]]},'
    b'{"uid":"w1","namespace":"ns","name":"w","version":8,"node":"","requests":[],"author":"a","entangled":false,'
    b'"volumes":[],"next_member":"","doubtful":false,"queue":"","subject":"workload","grant":["ClusterQueue/q",'
    b'[["main",2,[[["spot","cpu"],500]],[["n",2]]]]],"allotments":[]}],"releases":[["u0",3]],"members":["a"],'
    b'"checkpoint":true,"turn":0.5,"holds":[["u4",null],[[["ns","g","volcano"]],{"job":[["ns","g","volcano"]],'
    b'"shard":"ns","rank":[-1,2,3],"places":[["m",[["cpu",500],["memory",9007199254740993]]],["n",[["cpu",500],'
    b'["memory",9007199254740993]]]],"charges":[["Queue/q",[[["spot","cpu"],500]]]],"made":1.25,"until":31.25,'
    b'"victims":[["pod","v",4,"InCohortReclamation","why"],["workload","w",5,null,""]],"start":null,'
    b'"allotments":[["n",[["cards",[[0,1],"shared"]]]],["n",[["cards",[[0,1],"shared"]]]]],"entangled":[["u5","m"]],'
    b'"shunned":["u6"]}],["u3",{"job":"u3","shard":"ns","rank":[0,2,3],"places":[["n",[["cpu",500],["memory",'
    b'9007199254740993]]]],"charges":[],"made":1.25,"until":31.25,"victims":[],"start":9.5,"allotments":[],'
    b'"entangled":[],"shunned":[]}]],"format":1}'
)
REQUESTS, DEMAND = (("cpu", 500), ("memory", 2**53 + 1)), ((("spot", "cpu"), 500),)
CARDS = (Allocation("cards", ((0, 1), "shared")),)
POD = ("u1", "ns", "p", 7, "n", REQUESTS, "a", True, (VolumeChoice("ns/data", "pv"),), "u2", True)
ADMISSION = Admission("ClusterQueue/q", (PodSetAssignment("main", 2, DEMAND, (("n", 2),)),))
WORKLOAD = assume("w1", "ns", "w", 8, "", (), "a", subject=Subject.WORKLOAD, admission=ADMISSION)
BACKFILL = Reservation(
    ReservationKind.BACKFILL, "u3", (NodeAssignment("n", REQUESTS),), shard="ns", rank=(0, 2, 3), made=1.25, until=31.25
)
NOMINATED = BACKFILL._replace(
    kind=ReservationKind.NOMINATED,
    owner=(GangKey("ns", "g", "volcano"),),
    nodes=(NodeAssignment("m", REQUESTS, entangled=("u5",)), NodeAssignment("n", REQUESTS, (CARDS, CARDS))),
    quota=(("Queue/q", DEMAND),),
    rank=(-1, 2, 3),
    victims=(Victim(Subject.POD, "v", 4, PreemptionReason.RECLAIM, "why"), Victim(Subject.WORKLOAD, "w", 5)),
    shunned=("u6",),
)
RELEASED = [Reservation(ReservationKind.ASSUMED, "u0", version=3), Reservation(ReservationKind.BACKFILL, "u4")]
SMALL = Entry([assume(*POD)], RELEASED[:1], ["a"], checkpoint=True)
RESERVED = [assume(*POD, "Queue/q", allocations=CARDS), WORKLOAD, NOMINATED, BACKFILL._replace(start=9.5)]
FULL = Entry(RESERVED, RELEASED, ["a"], checkpoint=True, turn=0.5)


@pytest.mark.parametrize(
    ("payload", "entry"),
    [(FEWEST_KEYS, SMALL), (FEWEST_KEYS.replace(b'"uid"', b'"later":1,"uid"'), SMALL), (EVERY_KEY, FULL)],
)
def test_what_the_release_wrote_is_read_whole(payload, entry):
    assert decode(payload) == entry


def test_the_release_finds_every_key_that_it_wrote_itself():
    written = orjson.loads(encode(FULL))
    for each in written["claims"]:
        del each["expires"]
    for _, each in written["holds"][1:]:
        del each["foreign"], each["moves"], each["awaited"], each["overruns"]
    assert written == orjson.loads(EVERY_KEY)


def test_reservations_for_other_schedulers_come_back_as_they_were():
    nominated = BACKFILL._replace(kind=ReservationKind.NOMINATED, owner="u7", until=0, foreign=True)
    entry = Entry([assume(*POD, expires=40.5), nominated, BACKFILL._replace(foreign=True)], [], [])
    assert decode(encode(entry)) == entry


def test_the_work_that_a_reservation_awaits_comes_back():
    entry = Entry([BACKFILL._replace(start=9.5, awaited=("u8", "w2"), overruns=3)], [], [])
    assert decode(encode(entry)) == entry


@pytest.mark.parametrize(
    "payload",
    [b"", b"[]", b"{}", FEWEST_KEYS.replace(b'"format":1', b'"format":2'), FEWEST_KEYS.replace(b'"node":"n",', b"")],
)
def test_what_cannot_be_read_is_refused(payload):
    with pytest.raises(UnreadableEntryError):
        decode(payload)


def test_a_move_comes_back_as_it_was_and_has_a_reason_that_the_release_knows():
    victims = (Victim(Subject.POD, "v", 3, PreemptionReason.MOVE, "moved"),)
    clearing = BACKFILL._replace(kind=ReservationKind.NOMINATED, victims=victims)
    entry = Entry([clearing, BACKFILL._replace(kind=ReservationKind.MOVED, owner="move/set/v")], [], [])
    assert decode(encode(entry)) == entry and b"Defragmentation" not in encode(entry)
