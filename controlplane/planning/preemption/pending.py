"""Sums up the preemptions that are under way, so that a search for victims need not go through each of theirs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from cache.model.queue import Demand, QueueId
from cache.model.reservation import Reservation
from cache.model.search import FEW_RESERVATIONS
from cache.state.cluster import ClusterState
from cache.state.transaction import Transaction
from controlplane.planning.options import Option


class FreedVictims:
    """Other jobs' victims whose quota counts as free already, so that they are no candidates."""

    def __init__(self, state: ClusterState) -> None:
        self._state, self.transaction = state, Transaction(state)
        self.uids: set[str] = set()

    def restore(self, pods: Iterable[str]) -> list[str]:
        """Charge the victims that these pods belong to again, and return their uids.

        They still take room on their nodes, which a job can only wait for if they are candidates."""
        state, restored = self._state, []
        for uid in pods if self.uids else ():
            workload = state.workloads.covering(pod) if (pod := state.pods.get(uid)) else None
            for victim in self.uids & {uid, workload.uid if workload else uid}:
                self.uids.remove(victim)
                charge = state.queues.charges[victim]
                self.transaction.charge_quota(charge.queue, charge.demand)
                restored.append(victim)
        return restored


@contextmanager
def quota_of_victims_freed(
    state: ClusterState, option: Option, blocking: Sequence[Reservation]
) -> Iterator[FreedVictims]:
    """Free the quota of other jobs' victims.

    Victims that free more of the job's scarcest resource than their preemptor takes are left, since the job may want
    the rest."""
    gone, freed, charges = FreedVictims(state), Counter[tuple[QueueId, Demand]](), state.queues.charges
    offered, size = state.nodes.offered_in_total, option.size
    scarcest = max(size, key=lambda name: size[name] / (offered.get(name) or 1), default="")
    amounts: dict[Demand, int] = {}

    def amount_in(demand: Demand) -> int:
        if (known := amounts.get(demand)) is None:
            known = amounts[demand] = sum(amount for (_, name), amount in demand if name == scarcest)
        return known

    for reservation in (each for each in blocking if each.quota) if len(blocking) > FEW_RESERVATIONS else ():
        own = {each.uid: charges[each.uid] for each in reservation.victims if each.reason and each.uid in charges}
        if sum([amount_in(each.demand) for each in own.values()]) <= amount_in(reservation.quota[0][1]):
            for uid, charge in own.items():
                freed[charge.queue, charge.demand] += uid not in gone.uids
                gone.uids.add(uid)
    with gone.transaction as transaction:
        for (queue, demand), times in freed.items():
            transaction.charge_quota(queue, demand, -times)
        yield gone
