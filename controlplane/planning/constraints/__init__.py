"""Rules that depend on what runs where. Each file holds a filter, its cause and what wakes it."""

from cache.model.job import PodSet
from cache.view.view import View
from controlplane.planning.constraints import affinity, attachments, ports, spread, volumes
from controlplane.planning.constraints.filter import Constraint, Filter

CONSTRAINTS: tuple[Constraint, ...] = (
    volumes.filters,
    attachments.filters,
    ports.filters,
    affinity.attracting,
    affinity.repelling,
    spread.filters,
)


def filters(view: View, pod_set: PodSet) -> list[Filter]:
    return [found for constraint in CONSTRAINTS for found in constraint(view, pod_set)]
