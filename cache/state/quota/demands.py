"""Works out what a pod asks of a queue: its requests, and the devices that it claims.

Every charge begins here: that of a pod, of a workload's template and of a PodGroup's minimum.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from cache.model.device_asks import ClaimRequest, DeviceAsk, uses_in
from cache.model.devices import ClaimSpec, DeviceRequestOption
from cache.model.pod import Pod
from cache.model.quantity import round_up
from cache.model.queue import Demand, Limit, unflavored, with_limits
from cache.model.quota_rules import DeviceSource, QuotaRules
from cache.model.resources import CPU, MAX_AMOUNT, Resources, resources
from cache.model.shape import Shape
from cache.state.counts import drop_from
from cache.state.devices.dra import Devices

DEVICE_CLASS = "deviceclass/"
"""Followed by a class's name, this is Volcano's resource for the devices of that class."""
_BILLION = 10**9


class Demands:
    """Computes quota demands. With `flavored`, they follow Kueue's rules for a ClusterQueue."""

    def __init__(self, devices: Devices, rules: QuotaRules, unsettled: dict[str, None]) -> None:
        self._devices, self.rules, self._unsettled = devices, rules, unsettled
        self._mappings = {each.device_class: each for each in rules.mappings}
        self.measure: Callable[[DeviceRequestOption, DeviceSource | None], int] = lambda *_: 0
        """Returns the most of a source that one matching device takes, in billionths, or with None the most matching
        devices that one node has. It needs CEL, so the planner supplies it."""
        self._users: dict[str, dict[str, None]] = {}
        """By shared claim, the charged pods and workloads that name it. The first of them pays for it."""
        self._shared_by: dict[str, list[str]] = {}

    def of(self, shape: Shape, limits: tuple[Limit, ...] = ()) -> Demand:
        """Return what one waiting pod asks of a queue without flavors, leaving out the claims that it may share."""
        wanted = unflavored(self.requests(shape) if shape.asks else shape.requests)
        return with_limits(wanted, limits) if limits else wanted

    def requests(self, shape: Shape, *, flavored: bool = False) -> Resources:
        """Return what counts of one pod's requests and private claims."""
        claimed = self._claimed((want for want in claim_requests_of(shape) if not self._is_shared(want)), flavored)
        amounts = self._transformed(shape.requests) if flavored else shape.requests
        return resources(claimed + Counter(dict(amounts))) if claimed else amounts

    def unpaid(self, shapes: Iterable[Shape], *, flavored: bool = False) -> Resources:
        """Return what these pods' shared claims add, as far as nobody pays for them yet."""
        shared = {want.key: want for shape in shapes for want in claim_requests_of(shape) if self._is_shared(want)}
        return resources(self._claimed((want for key, want in shared.items() if key not in self._users), flavored))

    def charge_pod(self, pod: Pod, limits: tuple[Limit, ...]) -> Demand:
        """Return what a bound or assumed pod is charged, and note it as a user of its shared claims."""
        if not pod.allocations:
            return self.of(pod.shape, limits)
        wants = [use.want for use in uses_in(pod.allocations)]
        amounts = self._claimed((want for want in wants if not self._is_shared(want)), False)
        amounts.update(dict(self.share(pod.uid, wants)))
        return with_limits(unflavored(resources(amounts + Counter(dict(pod.shape.requests)))), limits)

    def share(self, uid: str, wants: Sequence[ClaimRequest], *, flavored: bool = False) -> Resources:
        """Note which shared claims a pod or a workload uses from now on, and return those that it pays for."""
        shared = {want.key: want for want in wants if self._is_shared(want)}
        for key in self._shared_by.pop(uid, ()):
            if key not in shared:
                drop_from(self._users, key, uid)
                self._unsettled |= dict.fromkeys(list(self._users.get(key, ()))[:1])
        for key in shared:
            self._users.setdefault(key, {})[uid] = None
            self._shared_by.setdefault(uid, []).append(key)
        paid = (want for key, want in shared.items() if next(iter(self._users[key])) == uid)
        return resources(self._claimed(paid, flavored))

    def forget(self, uid: str) -> None:
        if uid in self._shared_by:
            self.share(uid, ())

    def sharers(self, key: str) -> Iterable[str]:
        return self._users.get(key, ())

    def missing(self, shape: Shape) -> Iterator[str]:
        """Yield the objects without which the pod's devices cannot be counted."""
        for want in claim_requests_of(shape):
            if not self._spec(want):
                yield f"ResourceClaim {want.key}" if want.key else f"ResourceClaimTemplate {want.template}"

    def _is_shared(self, want: ClaimRequest) -> bool:
        record = self._devices.record(want.key)
        return bool(want.key) and (not want.owner or (record is not None and record.controller != want.owner))

    def _spec(self, want: ClaimRequest) -> ClaimSpec | None:
        record = self._devices.record(want.key)
        return want.spec or self._devices.templates.get(want.template) or (record.spec if record else None)

    def _claimed(self, wants: Iterable[ClaimRequest], flavored: bool) -> Counter[str]:
        """Count the devices of claims. Until a claim is allocated, each request counts as its largest alternative."""
        total = Counter[str]()
        for want in wants:
            spec, record = self._spec(want), self._devices.record(want.key)
            picks = Counter(pick.request for pick in record.allocation.picks) if record and record.allocation else None
            for options in spec.requests if spec else ():
                largest = Counter[str]()
                for option in (each for each in options if not each.admin):
                    count = picks[option.name] if picks else option.number or self.measure(option, None)
                    largest |= Counter({name: count * n for name, n in self._per_device(option, flavored).items()})
                total += largest
        return total

    def _per_device(self, option: DeviceRequestOption, flavored: bool) -> dict[str, int]:
        """Return what one device counts as. A ClusterQueue counts it once, under the first name that applies."""
        amounts, device_class = {}, self._devices.classes.get(option.device_class)
        if mapping := self._mappings.get(option.device_class):
            measured = max((self.measure(option, source) for source in mapping.sources), default=_BILLION)
            amounts[mapping.resource] = _whole(measured, mapping.resource)
        elif device_class and device_class.extended_resource:
            amounts[device_class.extended_resource] = 1
        if not (flavored and amounts):
            amounts[DEVICE_CLASS + option.device_class] = 1
        for name, nanos in () if flavored else option.capacity:
            amounts[f"{name.rpartition('/')[2]}.{DEVICE_CLASS}{option.device_class}"] = _whole(nanos, name)
        return amounts

    def _transformed(self, requests: Resources) -> Resources:
        rules = self.rules
        if not (rules.transformations or rules.excluded):
            return requests
        kept = {name: amount for name, amount in requests if not name.startswith(rules.excluded)}
        total = Counter(kept)
        for each in (each for each in rules.transformations if each.input in kept):
            factor = _nanos(kept, each.multiply_by) if each.multiply_by in kept else _BILLION
            for name, per_unit in each.outputs:
                total[name] += _whole(_nanos(kept, each.input) * factor * per_unit // _BILLION**2, name)
            total[each.input] -= kept[each.input] * each.replaces
        return resources(total)


def claim_requests_of(shape: Shape) -> Sequence[ClaimRequest]:
    return ask.wants if (ask := shape.ask(DeviceAsk)) else ()


def _nanos(amounts: dict[str, int], name: str) -> int:
    return amounts[name] * (_BILLION // 1000 if name == CPU else _BILLION)


def _whole(nanos: int, name: str) -> int:
    return min(round_up(nanos, name), MAX_AMOUNT)
