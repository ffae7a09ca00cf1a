"""What each tenant of each queue has used, in resource-seconds that fade with a half-life."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import exp, expm1, inf, log

from cache.model.queue import Demand, QueueId

_NOTHING = 0.01  # resource-seconds
_FIRST_SWEEP = 1024  # entries


@dataclass(slots=True)
class _Entry:
    at: float
    """When `past` was brought up to date. `use` has not changed since."""
    own_since: float
    """All of `past` was counted here, after this time."""
    past: dict[str, float] = field(default_factory=dict)
    use: dict[str, int] = field(default_factory=dict)


class UsageHistory:
    """A tenant is a namespace, or `namespace/localqueue`. Times are Unix seconds. A half-life of 0 turns it off."""

    def __init__(self, half_life: float) -> None:
        self.half_life = half_life
        self.changes = 0
        """Rises whenever something other than decay has changed the figures, except use that simply goes on."""
        self._decay = log(2) / half_life if half_life else 0.0
        self._entries: dict[tuple[QueueId, str], _Entry] = {}
        self._in_use = 0
        self._sweep_at = _FIRST_SWEEP

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def queues(self) -> set[QueueId]:
        """The queues that have been used lately."""
        return {queue for queue, _ in self._entries}

    @property
    def accruing(self) -> bool:
        return self._in_use > 0

    def charge(self, queue: QueueId, tenant: str, demand: Demand, sign: int, now: float) -> None:
        if not (self._decay and demand):
            return
        entry = self._entry(queue, tenant, now)
        if now > entry.at:
            entry.past, entry.at = self._past(entry, now), now
        use = entry.use
        self._in_use -= bool(use)
        for (_, resource), amount in demand:
            if total := use.get(resource, 0) + sign * amount:
                use[resource] = total
            else:
                use.pop(resource, None)
        self._in_use += bool(use)
        if entry.past:
            self.changes += 1
        elif not use:
            del self._entries[queue, tenant]

    def consumed(self, queue: QueueId, tenant: str, now: float, lookahead: float = 0) -> dict[str, float]:
        """Return the tenant's past use by resource, with flavors summed.

        `lookahead` adds that many seconds of the present use."""
        entry = self._entries.get((queue, tenant))
        if entry is None:
            return {}
        consumed = self._past(entry, now)
        if lookahead:
            for resource, amount in entry.use.items():
                consumed[resource] = consumed.get(resource, 0.0) + amount * lookahead
        return consumed

    def everything(self, now: float) -> Iterator[tuple[QueueId, str, dict[str, float]]]:
        """Yield the past use of each tenant, and forget whatever has decayed to nothing."""
        for key, entry in list(self._entries.items()):
            if past := self._past(entry, now):
                yield *key, past
            elif not entry.use and self._entries.get(key) is entry:
                del self._entries[key]

    def merge(self, queue: QueueId, tenant: str, consumed: Mapping[str, float], at: float, now: float) -> None:
        """Take in what another replica had counted up to `at`.

        Both saw the same cluster, so the figures overlap. Only use that is known to be later than `at` is added to
        the other's, and the larger figure stands: nothing is counted twice, however often this is called.
        """
        if not self._decay:
            return
        entry = self._entry(queue, tenant, now)
        now = max(now, entry.at)
        at = min(at, now)
        own = self._past(entry, now)
        later = own if entry.own_since >= at else self._accrued(entry.use, now - max(at, entry.at))
        kept = exp(-self._decay * (now - at))
        merged = dict(own)
        for resource, amount in consumed.items():
            total = amount * kept + later.get(resource, 0.0)
            if total >= max(own.get(resource, 0.0), _NOTHING):
                merged[resource] = total
        if merged != own:
            entry.past, entry.at, entry.own_since = merged, now, -inf
        elif not (own or entry.use):
            del self._entries[queue, tenant]

    def _entry(self, queue: QueueId, tenant: str, now: float) -> _Entry:
        entry = self._entries.get((queue, tenant))
        if entry is None:
            if len(self._entries) >= self._sweep_at:
                for _ in self.everything(now):
                    pass
                self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._entries))
            entry = self._entries[queue, tenant] = _Entry(at=now, own_since=now)
        return entry

    def _past(self, entry: _Entry, now: float) -> dict[str, float]:
        elapsed = max(0.0, now - entry.at)
        kept = exp(-self._decay * elapsed)
        past = self._accrued(entry.use, elapsed)
        for resource, amount in entry.past.items():
            if resource in past:
                past[resource] += amount * kept
            elif amount * kept >= _NOTHING:
                past[resource] = amount * kept
        return past

    def _accrued(self, use: Mapping[str, int], elapsed: float) -> dict[str, float]:
        seconds = -expm1(-self._decay * elapsed) / self._decay
        return {resource: amount * seconds for resource, amount in use.items() if amount > 0} if seconds > 0 else {}
