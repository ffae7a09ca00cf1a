"""One grant, from its claim until it is given up: the pods that run on it, and what it is charged."""

from dataclasses import dataclass, field

from cache.model.pod import Pod
from cache.model.queue import JOBS, NO_FLAVOR, Demand, Stock, demand
from cache.model.resources import Resources
from cache.model.workload import Grant, SetGrant, Subject, Workload
from cache.state.counts import bump
from cache.state.reservations.admitted import Seats


class Growth:
    """What covered pods have gained by being resized in place."""

    def __init__(self) -> None:
        self.total: dict[Stock, int] = {}
        self._by_pod: dict[str, Demand] = {}
        self._born_with: dict[str, Resources] = {}

    def put(self, pod: Pod, granted: SetGrant) -> bool:
        """Returns whether the total has changed."""
        if not pod.node:
            # What was injected at its creation would come back with each admission, and have it reclaimed each time.
            self._born_with[pod.uid] = pod.shape.requests
            return False
        now, born = dict(pod.shape.requests), dict(self._born_with.get(pod.uid, ()))
        over = ((stock, now.get(stock[1], 0) - max(paid, born.get(stock[1], 0))) for stock, paid in granted.each)
        return self._set(pod.uid, tuple(each for each in over if each[1] > 0))

    def remove(self, uid: str) -> bool:
        self._born_with.pop(uid, None)
        return self._set(uid, ())

    def _set(self, uid: str, new: Demand) -> bool:
        old = self._by_pod.pop(uid, ())
        if new:
            self._by_pod[uid] = new
        for amounts, sign in ((old, -1), (new, 1)):
            for stock, amount in amounts:
                bump(self.total, stock, sign * amount)
        return old != new


@dataclass(slots=True)
class Tenure:
    grant: Grant
    granted_at: int
    seats: dict[str, Seats] = field(default_factory=dict)
    """By template, until it is evicted."""
    covered: dict[str, dict[str, None]] = field(default_factory=dict)
    """By template, the live pods that run on the grant. Any beyond its size are ordinary pods."""
    surplus: dict[str, dict[str, None]] = field(default_factory=dict)
    ended: set[str] = field(default_factory=set)
    """The finished pods that have reopened a seat already."""
    growth: Growth = field(default_factory=Growth)
    reopened_at: float = 0
    came: bool = False
    expired: bool = False

    @property
    def holds_seats(self) -> bool:
        return any(seats.held for seats in self.seats.values())


def charged(grant: Grant, workload: Workload | None, tenure: Tenure | None) -> Demand:
    sizes = {template.name: template.size for template in workload.templates} if workload else {}
    total = dict(tenure.growth.total) if tenure else {}
    for each in grant.sets:
        for stock, amount in each.each:
            bump(total, stock, amount * min(each.size, sizes.get(each.name, each.size)))
    if (workload is None or workload.subject is Subject.WORKLOAD) and any(flavor == NO_FLAVOR for flavor, _ in total):
        total[JOBS] = 1
    return demand(total)
