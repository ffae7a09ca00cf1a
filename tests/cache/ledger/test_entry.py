import pytest

from cache.ledger.entry import Entry, UnreadableEntryError, decode, encode
from cache.model.claim import Claim, VolumeChoice

# Replicas of two versions share a ledger during an upgrade. Never edit this.
FORMAT_1 = (
    b'{"claims":[{"uid":"u1","namespace":"ns","name":"p","version":7,"node":"n",'
    b'"requests":[["cpu",500],["memory",9007199254740993]],"author":"a","entangled":true,'
    b'"volumes":[["ns/data","pv"]],"next_member":"u2","doubtful":true}],'
    b'"releases":[["u0",3]],"members":["a"],"checkpoint":true,"format":1}'
)
REQUESTS = (("cpu", 500), ("memory", 2**53 + 1))
CLAIM = Claim("u1", "ns", "p", 7, "n", REQUESTS, "a", True, (VolumeChoice("ns/data", "pv"),), "u2", True)
ENTRY = Entry([CLAIM], [("u0", 3)], ["a"], checkpoint=True)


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
