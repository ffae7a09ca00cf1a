"""Resource policies and bursting."""

from collections.abc import Iterator

from cache.model.allotment import Allotments
from cache.model.job import PodSet
from cache.view.nodes import Amounts
from cache.view.view import View
from controlplane.planning.constraints.filter import Filter


def filters(view: View, pod_set: PodSet) -> Iterator[Filter]:
    return iter(())


def allot(view: View, pod_set: PodSet, row: int) -> Allotments:
    return ()


def preference(view: View, pod_set: PodSet) -> Iterator[Amounts]:
    return iter(())


def concerns(view: View, pod_set: PodSet) -> bool:
    return False
