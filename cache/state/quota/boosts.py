"""Adds the room that is booked for a queue to its quota."""

from collections.abc import Mapping

from cache.model.queue import MAX_DEPTH, Demand, Queue, QueueId, Quota


def boosted(queues: Mapping[QueueId, Queue], boosts: Mapping[QueueId, Demand]) -> Mapping[QueueId, Queue]:
    """Return the queues with these amounts added to their guarantees, and to the limits of the queues above."""
    edited = dict(queues) if boosts else {}
    for key, amounts in boosts.items():
        for height in range(MAX_DEPTH):
            if (queue := edited.get(key)) is None:
                break
            quotas = {each[:2]: each for each in queue.quotas}
            for flavor_resource, amount in amounts:
                if quota := quotas.get(flavor_resource):
                    quotas[flavor_resource] = _raised(quota, amount, own=not height)
            edited[key], key = queue._replace(quotas=tuple(quotas.values())), queue.parent
    return edited or queues


def _raised(quota: Quota, amount: int, *, own: bool) -> Quota:
    ceiling, nominal = (None if each is None else each + amount for each in (quota.ceiling, quota.nominal))
    if own and quota.pool is not None:  # Other queues cannot use the nodes, so they may not borrow the quota.
        lent = quota.pool if quota.lending_limit is None else quota.lending_limit
        return quota._replace(pool=quota.pool + amount, lending_limit=lent)
    return quota._replace(ceiling=ceiling, nominal=nominal)
