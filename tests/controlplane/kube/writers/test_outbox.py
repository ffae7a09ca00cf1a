import asyncio

import pytest

from controlplane.kube.writers import outbox as module
from controlplane.kube.writers.outbox import Outbox
from tests.support.waiting import eventually
from watchers.api.protocol import ApiError
from watchers.backoff import Backoff


class StepInputs:
    """An outbox whose writes fail with the given statuses first."""

    def __init__(self):
        self.outbox = Outbox(binds_queued=lambda: False)
        self.tries = []

    def write(self, name, *statuses):
        failures = list(statuses)

        async def write():
            self.tries.append(name)
            if failures:
                raise ApiError(failures.pop(0), "refused")

        return write

    async def drain(self):
        running = asyncio.create_task(self.outbox.run())
        try:
            await eventually(lambda: not len(self.outbox), "the outbox is empty", 5)
        finally:
            running.cancel()
            await asyncio.wait([running])


@pytest.fixture
def inputs(monkeypatch):
    monkeypatch.setattr(module, "_BACKOFF", Backoff(0.02))
    return StepInputs()


async def test_statuses_are_coalesced_and_go_before_events_of_which_the_oldest_are_dropped(inputs, monkeypatch):
    monkeypatch.setattr(module, "_MOST_EVENTS", 2)
    for name in ("old", "newer", "newest"):
        inputs.outbox.post_event(name, inputs.write(name))
    for name in ("a", "b", "a"):
        inputs.outbox.post_status(name, inputs.write(name))
    await inputs.drain()
    assert (inputs.tries, inputs.outbox.dropped) == (["a", "b", "newer", "newest"], 1)


@pytest.mark.parametrize(
    ("post", "statuses", "tries", "errors", "dropped"),
    [
        (Outbox.post_status, [409, 0, 403], 4, 2, 0),
        (Outbox.post_status, [404], 1, 0, 0),
        (Outbox.post_event, [0, 409], 2, 1, 0),
        (Outbox.post_event, [403], 1, 1, 1),
        (Outbox.post_event, [500] * 9, 4, 4, 1),
    ],
)
async def test_it_is_empty_only_once_no_try_is_left(inputs, post, statuses, tries, errors, dropped):
    post(inputs.outbox, "key", inputs.write("key", *statuses))
    await inputs.drain()
    assert (len(inputs.tries), inputs.outbox.errors, inputs.outbox.dropped) == (tries, errors, dropped)


async def test_a_status_that_keeps_failing_has_one_retry_however_often_it_is_posted(monkeypatch):
    monkeypatch.setattr(module, "_BACKOFF", Backoff(60, 60))
    inputs = StepInputs()
    running = asyncio.create_task(inputs.outbox.run())
    for tries in (1, 2, 3):
        inputs.outbox.post_status("key", inputs.write("key", 403))
        await eventually(lambda tries=tries: len(inputs.tries) == tries, "it is tried")
    running.cancel()
    assert len(inputs.outbox) == 1
