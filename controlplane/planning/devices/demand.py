"""Resolves a pod's ResourceClaims into claims to allocate, allocations to share, or a reason to wait."""

from typing import NamedTuple

from cache.model.decision import Cause, Reason
from cache.model.device_asks import ClaimRequest, DeviceAsk
from cache.model.devices import MOST_USERS, ClaimSpec, DeviceAllocation
from cache.model.hints import Signal
from cache.state.devices.dra import PUBLISHED, Devices, about


class ResolvedClaim(NamedTuple):
    want: ClaimRequest
    spec: ClaimSpec
    allocation: DeviceAllocation | None = None


class UnmetError(Exception):
    """A claim cannot be served on any node."""

    def __init__(self, text: str, *hints: Signal, reason: Reason = Reason.DEVICES, ends: float | None = None) -> None:
        super().__init__(text)
        self.cause, self.hints, self.ends = Cause(reason, text, on_any_node=True), hints, ends


def title(want: ClaimRequest) -> str:
    return f"resource claim {want.key.partition('/')[2] or want.name}"


def misplaced(key: str) -> Cause:
    """Return the cause by which the device sweeper recognises that an allocation is in a pod's way."""
    return Cause(
        Reason.DEVICES, f"{title(ClaimRequest('', key))} is allocated already, with devices that it cannot use there"
    )


def hints_of(ask: DeviceAsk) -> list[Signal]:
    named = [want for want in ask.wants if want.key or want.template]
    hints = [about("claim", want.key) if want.key else about("template", want.template) for want in named]
    return hints + [about("group", str(want.group[0])) for want in named if want.group]


def resolve(devices: Devices, want: ClaimRequest) -> ResolvedClaim:
    resolved = _look_up(devices, want)
    if resolved.allocation is None:
        if resolved.spec.problem:
            raise UnmetError(f"{title(want)}: {resolved.spec.problem}", reason=Reason.INVALID)
        for name in (option.device_class for options in resolved.spec.requests for option in options):
            if name not in devices.classes:
                raise UnmetError(f"DeviceClass {name} does not exist", about("class", name))
            if problem := devices.classes[name].problem:
                raise UnmetError(f"DeviceClass {name}: {problem}", about("class", name), reason=Reason.INVALID)
    return resolved


def _look_up(devices: Devices, want: ClaimRequest) -> ResolvedClaim:
    if spec := want.spec or devices.templates.get(want.template):
        return ResolvedClaim(want, spec)
    if want.template:
        raise UnmetError(f"ResourceClaimTemplate {want.template} does not exist")
    if not want.key:
        raise UnmetError(f"its {title(want)} has not been made from its template yet")
    record = devices.record(want.key)
    if record is None or record.deleting:
        raise UnmetError(f"{title(want)} {'is being deleted' if record else 'does not exist'}")
    holder = devices.holder(want)
    if want.owner and record.controller != want.owner and not (holder and record.controller == holder.uid):
        nor = ", nor by its PodGroup through an equal entry of resourceClaims" if want.group else ""
        raise UnmetError(f"{title(want)} is not controlled by this pod{nor}")
    state = devices.claims[want.key]
    if not (allocations := state.allocations):
        return ResolvedClaim(want, record.spec)
    # A group is one consumer, however many of its members are being placed.
    if (len(record.reserved - state.left - {holder.uid}) if holder else state.consumers) >= MOST_USERS:
        raise UnmetError(f"{title(want)} has the {MOST_USERS} consumers that a claim can have")
    if record.unmet_condition and not state.vacated:
        raise UnmetError(f"{title(want)} waits for its binding condition {record.unmet_condition}")
    picks = allocations[0].picks
    # A write that came late may have allocated what had been given to another claim by then.
    if not state.users and devices.usage.overdraws(picks, devices.pools.current()):
        hints = {about(change, pick.driver) for pick in picks for change in ("freed", "relieved")}
        raise UnmetError(misplaced(want.key).text, PUBLISHED, *sorted(hints))
    return ResolvedClaim(want, record.spec, allocations[0])
