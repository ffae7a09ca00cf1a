"""Dynamic resource allocation: a pod goes where all its resource claims can be allocated, or are already."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from cache.model.allocation import Allocations
from cache.model.decision import Cause, Reason
from cache.model.device_asks import ClaimAllocation, DeviceAsk, allocation_of
from cache.model.devices import DeviceAllocation, Pick
from cache.model.hints import Signal, Topic
from cache.model.job import PodSet
from cache.model.selectors import NODE_NAME, Operator, Requirement
from cache.state.cluster import ClusterState
from cache.state.devices.dra import ASSIGNMENT_ENDED, PUBLISHED, about
from cache.state.nodes.table import Amounts
from controlplane.planning.constraints.filter import Filter
from controlplane.planning.devices.demand import ResolvedClaim, UnmetError, hints_of, misplaced, resolve, title
from controlplane.planning.devices.search import Choice
from controlplane.planning.devices.selector import SelectorError, SelectorTimeoutError
from controlplane.planning.devices.table import DeviceTable, table_of


def concerns(state: ClusterState, pod_set: PodSet) -> bool:
    return pod_set.shape.ask(DeviceAsk) is not None or bool(state.devices.extended and _extended(state, pod_set))


def filters(state: ClusterState, pod_set: PodSet) -> Iterator[Filter]:
    for name in _extended(state, pod_set):
        offering = state.nodes.offered.get(name, np.zeros(state.nodes.size, np.int64)) > 0
        device_class = state.devices.extended[name]
        text = f"its claim for {name} of DeviceClass {device_class} is yet to be made"
        if name not in state.devices.backed:
            text = f"while any node offers {name} through a device plugin, DeviceClass {device_class} gives none"
        yield Filter(offering, Cause(Reason.DEVICES, text), (Signal(Topic.CAPACITY), about("class", device_class)))
    if (ask := pod_set.shape.ask(DeviceAsk)) is None:
        return
    hints = hints_of(ask)
    try:
        claims, table = _resolve_all(state, ask)
    except UnmetError as unmet:
        yield Filter(np.zeros(state.nodes.size, np.bool_), unmet.cause, (*hints, *unmet.hints), ends=unmet.ends)
        return
    for want, _, allocation in claims:
        if allocation:
            yield Filter(state.nodes.traits.selected(allocation.nodes), misplaced(want.key), tuple(hints))
    if table:
        unallocated = [each for each in claims if not each.allocation]
        hints += [*_definitions(unallocated), *(about("freed", driver) for driver in sorted(table.drivers))]
        hints += [ASSIGNMENT_ENDED] if table.drivers else []
        # Pods that share a claim need its devices only once.
        shared = any(each.want.key for each in unallocated)
        cause = Cause(Reason.DEVICES, _shortage(table, unallocated))
        yield Filter(table.slots > 0, cause, tuple(hints), slots=None if shared else table.slots.copy())


def allocate(state: ClusterState, pod_set: PodSet, row: int) -> Allocations:
    if (ask := pod_set.shape.ask(DeviceAsk)) is None:
        return ()
    claims, table = _resolve_all(state, ask)
    choices, numbers = table.choices(row) if table else [], iter(range(len(claims)))
    given = []
    for want, spec, allocation in claims:
        if allocation is None:
            number = next(numbers)
            allocation = _allocation([each for each in choices if each.claim == number], state.nodes.names[row])
        given.append(allocation_of(ClaimAllocation(want.name, want.key, spec.digest, allocation)))
    return tuple(given)


def preference(state: ClusterState, pod_set: PodSet) -> Iterator[Amounts]:
    if ask := pod_set.shape.ask(DeviceAsk):
        with suppress(UnmetError):
            if table := _resolve_all(state, ask)[1]:
                yield table.points


def _extended(state: ClusterState, pod_set: PodSet) -> list[str]:
    return [name for name, _ in pod_set.shape.requests if name in state.devices.extended]


def _resolve_all(state: ClusterState, ask: DeviceAsk) -> tuple[list[ResolvedClaim], DeviceTable | None]:
    """Resolve the pod's claims, and return them with the table for those that are yet to be allocated."""
    claims = [resolve(state.devices, want) for want in ask.wants]
    if not (unallocated := [each for each in claims if not each.allocation]):
        return claims, None
    keys = tuple(each.want.key for each in unallocated if each.want.key)
    try:
        return claims, table_of(state, tuple(each.spec for each in unallocated), keys)
    except SelectorError as error:
        raise UnmetError(
            f"{_titles(unallocated)}: {error}", *_definitions(unallocated), reason=Reason.INVALID
        ) from None
    except SelectorTimeoutError as error:
        raise UnmetError("the devices that it could use are still being evaluated", ends=error.resumes) from None


def _definitions(claims: list[ResolvedClaim]) -> list[Signal]:
    """Return the hints for changes to the ResourceSlices and DeviceClasses that these claims depend on."""
    names = {option.device_class for each in claims for options in each.spec.requests for option in options}
    return [PUBLISHED, *(about("class", name) for name in sorted(names))]


def _titles(claims: list[ResolvedClaim]) -> str:
    return " and ".join(title(each.want) for each in claims)


def _shortage(table: DeviceTable, claims: list[ResolvedClaim]) -> str:
    for (want, _, _), spec in zip(claims, table.specs, strict=True):
        for options in spec.requests:
            bars = {bar for option in options for bar in table.matchings[option].bars}
            if "" not in bars:
                request = f"request {options[0].name.partition('/')[0]} of {title(want)}"
                if bars:
                    return f"the devices that match {request} {' or '.join(sorted(bars))}"
                return f"no device of a complete pool matches {request}"
    if table.gave_up:
        return f"the search for devices for {_titles(claims)} reached its limit"
    return f"too few free devices satisfy {_titles(claims)}"


def _allocation(choices: list[Choice], node: str) -> DeviceAllocation:
    picks, requirements, local = [], set[Requirement](), False
    for _, option, (device, share, _) in choices:
        amounts = sorted((device.capacities[name].name, str(nanos)) for name, nanos in (share or {}).items())
        picks.append(
            Pick(option.name, *device.pool, device.name, option.admin, None if share is None else tuple(amounts))
        )
        if isinstance(device.place, str) or device.binds_to_node or len(device.place) != 1:
            local = True
        else:
            requirements.update(device.place[0])
    term = (Requirement(NODE_NAME, Operator.IN, (node,)),) if local else tuple(sorted(requirements))
    return DeviceAllocation(tuple(sorted(picks, key=lambda pick: pick[:4])), (term,))
