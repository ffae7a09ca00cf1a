"""`preemptPolicy: BeforeNextUnit`: a job is first tried, with preemption, on ever longer runs of its first units."""

from collections.abc import Iterator
from dataclasses import replace

from cache.model.job import PodSet
from cache.model.resource_policy import Tiered
from cache.model.shape import altered
from controlplane.planning.options import Option


def count(sets: tuple[PodSet, ...]) -> int:
    """Return how many stages come before the one with all units."""
    asks = (pod_set.shape.ask(Tiered) for pod_set in sets if not pod_set.admitted_as)
    return max((len(ask.policy.pools) - 1 for ask in asks if ask and ask.policy.preempts_early), default=0)


def stages(options: list[Option], how_many: int) -> Iterator[Option]:
    for units in range(1, how_many + 1):
        for option in options:
            if option.on_nodes:
                sets = tuple(_confined(pod_set, units) for pod_set in option.on_nodes.sets)
                yield replace(option, on_nodes=replace(option.on_nodes, sets=sets))


def _confined(pod_set: PodSet, units: int) -> PodSet:
    old, ask = pod_set.shape, pod_set.shape.ask(Tiered)
    if not (ask and ask.policy.preempts_early):
        return pod_set
    selector = tuple(own + pool.nodes for own in old.rule.selector for pool in ask.policy.pools[:units])
    return pod_set._replace(shape=altered(old, rule=old.rule._replace(selector=selector)))
