import asyncio
from random import Random

from controlplane.scheduler.replication.leases import LeaseMembers
from tests.support.waiting import eventually
from watchers.api.kinds import LEASES


class Unwatching:
    """An API server whose watches lag without end."""

    def __init__(self, api):
        self.call = api.call

    async def stream(self, *_, **__):
        yield []
        await asyncio.Event().wait()


async def test_a_lease_that_went_unseen_is_taken_anew_and_not_renewed(sandbox):
    """The server takes an update of a missing Lease for a creation, unless it has a uid. Another may have led since."""
    api = Unwatching(sandbox.api)
    members = LeaseMembers(api, "a", namespace="default", instance="unseen", duration=2, exclusive=True, rng=Random(0))
    running = asyncio.create_task(members.run())
    try:
        await eventually(lambda: members.held, "the Lease")
        tenure = members.tenure
        await api.call("DELETE", LEASES.path("default", "unseen-leader"))
        await eventually(lambda: members.tenure > tenure and members.held, "a new tenure")
    finally:
        running.cancel()
        await asyncio.wait([running])
        await members.leave()
