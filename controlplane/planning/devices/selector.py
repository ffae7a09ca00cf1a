"""A CEL selector, compiled once, and evaluated once for all devices that are alike in what it reads."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from cache.model.devices import Device
from controlplane.planning.devices import library

Reads = tuple[tuple[bool, str], ...]
MOST_COST, MOST_BYTES = 1_000_000, 10 * 1024
_MOST_DECISIONS = 1 << 16
_STEPS_PER_MICROSECOND = 20
_STRING = r"""[rR](?:\"\"\"[\s\S]*?\"\"\"|'''[\s\S]*?'''|"[^"\n]*"|'[^'\n]*')|""" + "|".join(
    rf"{mark}(?:\\.|[^\\])*?{mark}" for mark in ('"""', "'''", '"', "'")
)
_TOKEN = re.compile(
    rf"""(?P<string>{_STRING})|//.*|
    (?P<device>\bdevice\b)(?:\s*\.\s*(?:
        (?P<fixed>driver|allowMultipleAllocations)\b|
        (?P<map>attributes|capacity)(?P<index>(?=\s*\[
            (?:\s*["'](?P<domain>[\w.-]+)["']\s*\]\s*\.\??\s*(?P<name>\w++)(?!\s*\())?
        ))?
    ))?""",
    re.VERBOSE,
)


class SelectorError(Exception):
    """A selector is invalid or fails. The text continues a sentence that begins with the selector's title."""


class SelectorTimeoutError(Exception):
    """The time slice is used up. Results so far are kept, so a later attempt gets further."""

    resumes = 0.0
    """The Unix time of that attempt."""


class TimeAllowance:
    """What is left of a time slice, in estimated microseconds since planning has no clock."""

    def __init__(self, left: int) -> None:
        self._left = left

    def spend(self, amount: int) -> None:
        if self._left <= 0:
            raise SelectorTimeoutError
        self.charge(amount)

    def charge(self, amount: int) -> None:
        """Count work that is done already, without raising."""
        self._left -= amount


def values_read(reads: Sequence[tuple[bool, str]] | None, device: Device) -> Hashable:
    """Return all that a selector can tell this device from others by."""
    if reads is None:
        return device.pool[0], device.shareable, *device.attributes.items(), *device.capacities.items()
    values = [(device.capacities if is_capacity else device.attributes).get(name) for is_capacity, name in reads]
    return device.pool[0], device.shareable, *values


class Selector:
    def __init__(self, text: str) -> None:
        self._text = text
        self._program: Any = None
        self._problem, self._effort = "", 0
        self.reads: list[tuple[bool, str]] | None = []
        """The values that the selector reads: whether each is a capacity, and its name. None if it may read any."""
        self._domains: set[str] = set()
        self._decisions: dict[Hashable, bool | str] = {}

    def check(self, allowance: TimeAllowance) -> None:
        if self._program is None and not self._problem:
            allowance.spend(500 + 20 * len(self._text))
            self._problem = self._compile()
        if self._problem:
            raise SelectorError(self._problem)

    def accepts(self, device: Device, allowance: TimeAllowance) -> bool:
        """Return whether the device matches. Call `check` first."""
        key = values_read(self.reads, device)
        if (decision := self._decisions.get(key)) is None:
            allowance.spend(self._effort)
            if len(self._decisions) >= _MOST_DECISIONS:
                self._decisions.clear()
            decision = self._decisions[key] = self._evaluate(device)
        if isinstance(decision, str):
            raise SelectorError(decision)
        return decision

    def _compile(self) -> str:
        if len(self._text.encode()) > MOST_BYTES:
            return f"is longer than {MOST_BYTES} bytes"
        try:
            program = library.environment().compile(_TOKEN.sub(self._rewrite, self._text))
        except RuntimeError as error:
            return f"cannot be compiled: {_brief(error)}"
        from controlplane.planning.devices.cost import cost_of  # Slow to import, and few clusters need it.

        try:
            cost = cost_of(program.serialize(), library.OWN_FUNCTIONS)
        except RecursionError:
            return "is nested too deeply"
        if cost > MOST_COST:
            return f"could cost more than the limit of {MOST_COST:,} steps on one device"
        self._program, self._effort = program, 60 + len(self._domains) + cost // _STEPS_PER_MICROSECOND
        return ""

    def _rewrite(self, token: re.Match[str]) -> str:
        """Note what a token reads, and send indexing by domain to a second map.

        In Kubernetes an unknown domain is an empty map, and yet not `in` its parent. The runtime's maps have no
        default, so the second map is padded with every string in the selector."""
        if token["string"]:
            self._domains.add(token["string"].lstrip("rR").strip("\"'"))
        elif token["name"] and self.reads is not None:
            self.reads.append((token["map"] == "capacity", f"{token['domain']}/{token['name']}"))
        elif token["device"] and not token["fixed"]:
            self.reads = None
        return f"{token[0]}_" if token["index"] is not None else token[0]

    def _evaluate(self, device: Device) -> bool | str:
        attributes = {
            name: library.semver(str(value)) if kind == "version" else value
            for name, (kind, value) in device.attributes.items()
        }
        capacities = {name: library.quantity(each.value) for name, each in device.capacities.items()}
        padding: dict[str, Any] = {domain: {} for domain in (*self._domains, device.pool[0])}
        variable: dict[str, Any] = {"driver": device.pool[0], "allowMultipleAllocations": device.shareable}
        for field, values in (("attributes", _by_domain(attributes)), ("capacity", _by_domain(capacities))):
            variable |= {field: values, f"{field}_": padding | values}
        try:
            result = self._program.eval(data={"device": variable})
        except RuntimeError as error:
            return f"fails on a device of {device.pool[0]}: {_brief(error)}"
        if (kind := result.type().name()) == "ERROR":
            return f"fails on a device of {device.pool[0]}: {_brief(result.value())}"
        return bool(result.value()) if kind == "BOOL" else "does not yield true or false"


def _by_domain(values: Mapping[str, object]) -> dict[str, dict[str, object]]:
    domains: dict[str, dict[str, object]] = {}
    for key, value in values.items():
        domain, _, name = key.partition("/")
        domains.setdefault(domain, {})[name] = value
    return domains


def _brief(error: object) -> str:
    line = str(error).partition("\n")[0]
    return re.sub(r"^([A-Z_]+: )+(<input>:\d+:\d+: )?| \[[A-Z_]+\]$| \(in container ''\)", "", line)[:160]
