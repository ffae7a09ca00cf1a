"""Who the replicas are, as the rest of a replica needs to know it."""

from collections.abc import Callable
from enum import StrEnum

from controlplane.scheduler.replication.shards import owner


class Role(StrEnum):
    JOINING = "joining"
    """Alive, and owns no shard until it has caught up."""
    ACTIVE = "active"
    LEAVING = "leaving"
    """Has given up its shards and is finishing its reservations."""


class Members:
    """The membership of a replica that is alone, as in a dry run. `LeaseMembers` finds its peers."""

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.role = Role.JOINING
        self.term = 1
        """Goes up each time that its membership resumes after a lapse."""
        self.tenure = 1
        """Goes up each time that it takes a Lease which it did not hold last, so that another may have."""
        self.live: tuple[str, ...] = (identity,)
        self.owners: tuple[str, ...] = ()
        self.standing_by = False
        self.owns_nothing = False
        """Whether its shards are left to another instance that has the same scheduler name."""
        self.fallen_back = False
        """Whether it has left Redis, and leads or stands by with a ledger in memory."""
        self.leader_version = 0
        """For a replica that uses Redis, the version of the leader's Lease, or 0 if there is none.

        That Lease shows that somebody has scheduled without Redis, so it stays until Redis has a new epoch."""
        self.has_other_leader = False
        """Whether another replica still holds the leader's Lease."""
        self.problem = ""
        self.on_change: Callable[[], None] = lambda: None
        self.wanted: Callable[[], bool] = lambda: True
        """Whether to stay a member."""

    @property
    def held(self) -> bool:
        """Whether every peer still counts this replica as alive."""
        return True

    def owner(self, shard: str) -> str | None:
        return owner(shard, self.owners)

    def owns(self, shard: str) -> bool:
        return owner(shard, self.owners) == self.identity and not self.owns_nothing

    def acts_for(self, author: str) -> bool:
        """Return whether this replica may carry out an author's reservations: its own, or those of one that is gone."""
        return author == self.identity or author not in self.live

    def become(self, role: Role) -> None:
        self.role = role
        self.owners = self.live if role is Role.ACTIVE else ()
        self.on_change()

    async def run(self) -> None:
        """Keep the membership."""

    async def refresh(self) -> None:
        """Return once `live` rests on a reading that began after this call."""

    async def delete_leader_lease(self, version: int) -> None:
        """Delete the leader's Lease, unless it has changed since that version."""

    async def leave(self) -> None:
        """Give up the membership, so that no peer need wait for it to expire."""
