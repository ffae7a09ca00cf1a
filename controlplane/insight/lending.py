"""What a queue lends, what it could lend, and what is reserved in it for waiting jobs."""

from collections import Counter
from typing import Any

from cache.model.queue import FlavorResource, QueueId
from cache.state.cluster import ClusterState
from cache.state.quota.account import Account
from controlplane.insight.amounts import natural


class Lending:
    """Shares borrowed quota out among its lenders: borrowers draw on a pool, so each gives the same part."""

    def __init__(self, state: ClusterState) -> None:
        self._reserved = Counter[tuple[QueueId, FlavorResource]]()
        self._parts: dict[tuple[Account, FlavorResource], float] = {}
        for queue, demand in (each for reservation in state.reservations.by_job.values() for each in reservation.quota):
            for account in state.queues.accounts[queue].path() if queue in state.queues.accounts else ():
                self._reserved.update({(account.queue.id, key): amount for key, amount in demand})

    def row(self, account: Account, key: FlavorResource) -> dict[str, Any]:
        lendable = _idle(account, key) if account.parent else 0
        lent = round(lendable * self._part_lent(account.parent, key)) if account.parent and lendable else 0
        amounts = {"held": self._reserved[account.queue.id, key], "lendable": lendable, "lent": lent}
        return {name: natural(key[1], amount) for name, amount in amounts.items()}

    def _part_lent(self, parent: Account, key: FlavorResource) -> float:
        """Return the part of its children's idle quota that is in use, below it or elsewhere in the tree."""
        if (parent, key) not in self._parts:
            children = parent.children
            own = max(0, parent.nominal.get(key, 0) - sum(each.nominal.get(key, 0) for each in children))
            idle = own + sum(_idle(each, key) for each in children)
            borrowed = sum(max(0, each.used().get(key, 0) - each.nominal.get(key, 0)) for each in children)
            outward = _idle(parent, key) * self._part_lent(parent.parent, key) if parent.parent else 0
            self._parts[parent, key] = min(1, (borrowed + outward) / idle) if idle else 0
        return self._parts[parent, key]


def _idle(account: Account, key: FlavorResource) -> int:
    """Return the part of the queue's guarantee that it does not use and may lend."""
    return max(0, account.nominal.get(key, 0) - max(account.used().get(key, 0), account.kept.get(key, 0)))
