from random import Random
from types import SimpleNamespace

from controlplane.kube.writers.events import Events, Regarding


async def test_an_event_fits_the_api_servers_limits_whatever_the_names_and_the_note():
    writes, sent = [], []

    async def call(method, path, event):
        sent.append(event)

    outbox = SimpleNamespace(post_event=lambda _, write: writes.append(write))
    events = Events(SimpleNamespace(call=call), outbox, controller="a" * 62 + ".b", identity="me", rng=Random(0))
    events.post(Regarding("v1", "Pod", "ns", "P:" + "p" * 250, "uid"), "Reason", "Action", "é" * 600)
    await writes[0]()
    [event] = sent
    assert event["reportingController"] == "a" * 62
    assert event["note"] == "é" * 512
    assert event["metadata"]["name"].startswith("p-ppp")
    assert len(event["metadata"]["name"]) <= 253
