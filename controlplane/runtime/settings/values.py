"""Parses and formats the values of settings. Each parser raises a ValueError that gives the cause."""

import ipaddress
import re
from collections.abc import Callable
from decimal import Decimal
from ipaddress import IPv6Address
from pathlib import Path
from typing import NamedTuple

from cache.model.selectors import Operator, Requirement
from controlplane.runtime.errors import suggest
from watchers.readers.labels import is_label_key

_UNITS = {"h": Decimal(3600), "m": Decimal(60), "s": Decimal(1), "ms": Decimal("0.001")}
_DURATION_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?(ms|h|m|s) ?")
_LONGEST_DURATION = 365 * 24 * 3600
_SWITCH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_DNS_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def parse_duration(text: str) -> float:
    """Return the seconds in text such as `90s`, `1h30m` or `250ms`."""
    if text == "0":
        return 0.0
    if not re.fullmatch(f"(?:{_DURATION_PART.pattern})+", text):
        raise ValueError(f"{text!r} is not a duration; write a number and a unit, as in 250ms, 90s, 5m or 1h30m")
    seconds = sum(Decimal(number) * _UNITS[unit] for number, unit in _DURATION_PART.findall(text))
    if seconds > _LONGEST_DURATION:
        raise ValueError(f"{text!r} is longer than a year")
    return float(seconds)


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(Decimal(str(seconds)), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{amount.normalize():f}{unit}" for amount, unit in parts if amount) or "0"


def duration_or_off(text: str) -> float:
    # Helm and other YAML 1.1 tools rewrite a bare `off` as `false`.
    return 0.0 if text.lower() in ("off", "false") else parse_duration(text)


def duration_from(shortest: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if (seconds := parse_duration(text)) < shortest:
            raise ValueError(f"{text!r} is shorter than {format_duration(shortest)}")
        return seconds

    return parse


def integer_between(lowest: int, highest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch("[0-9]{1,18}", text) or not lowest <= int(text) <= highest:
            raise ValueError(f"{text!r} is not a whole number from {lowest} to {highest}")
        return int(text)

    return parse


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"{text!r} is not a choice; {suggest(text, choices)}")
        return text.lower()

    return parse


def parse_switch(text: str) -> bool:
    if text.lower() not in _SWITCH:
        raise ValueError(f"{text!r} is neither true nor false")
    return _SWITCH[text.lower()]


def parse_path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"{text!r} starts with a home directory that is not known") from None


def parse_address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[(.+)\]|([-\w.]*)):([^:]+)", text, re.ASCII)
    if not match:
        raise ValueError(f"{text!r} is not HOST:PORT, as in 127.0.0.1:8080, [::1]:8080 or :8080")
    bracketed, host, port = match.groups()
    if bracketed:
        try:
            host = str(IPv6Address(bracketed))
        except ValueError:
            raise ValueError(f"{bracketed!r} is not an IPv6 address") from None
    return Address(host or "0.0.0.0", integer_between(0, 65535)(port))


def parse_scheduler_name(text: str) -> str:
    if not re.fullmatch(r"[-\w./]{1,253}", text, re.ASCII):
        raise ValueError(f"{text!r} is not a scheduler name: use up to 253 letters, digits, '-', '_', '.' and '/'")
    return text


def is_object_name(text: str) -> bool:
    return len(text) <= 253 and re.fullmatch(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*", text) is not None


def is_namespace(text: str) -> bool:
    return len(text) <= 63 and re.fullmatch(_DNS_LABEL, text) is not None


def parse_instance(text: str) -> str:
    if len(text) > 63 or not is_object_name(text):
        raise ValueError(
            f"{text!r} cannot name a Lease and be a label value: "
            "use up to 63 lower-case letters and digits, with '-' or '.' between them"
        )
    return text


def parse_namespace(text: str) -> str:
    if not is_namespace(text):
        raise ValueError(f"{text!r} is not a namespace: use up to 63 lower-case letters and digits, with '-' between")
    return text


def parse_topology_level(text: str) -> str:
    network, named, label = text.rpartition("=")
    if named and (len(network) > 20 or not re.fullmatch(_DNS_LABEL, network)):
        raise ValueError(f"{network!r} is not a type: use up to 20 lower-case letters and digits, with '-' between")
    if not is_label_key(label):
        raise ValueError(f"{label!r} is not the key of a label")
    return text


def parse_requirement(text: str) -> Requirement:
    """Parse one term of a label selector. Commas separate the terms, so a set's values are separated by spaces."""
    match = re.fullmatch(r"(!?)([^\s!=]+)(?:\s*(!?)==?\s*([\w.-]*)|\s+(not)?in\s*\(([\w.\s-]+)\))?", text)
    absent, key, unequal, value, outside, listed = match.groups() if match else ("",) * 6
    if not is_label_key(key) or (absent and (value is not None or listed)):
        raise ValueError(f"{text!r} is not KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (A B) or KEY notin (A B)")
    if value is None and not listed:
        return Requirement(key, Operator.DOES_NOT_EXIST if absent else Operator.EXISTS)
    operator = Operator.NOT_IN if unequal or outside else Operator.IN
    return Requirement(key, operator, tuple(listed.split()) if listed else (value,))


def format_requirement(requirement: Requirement) -> str:
    key, operator, listed = requirement
    if operator in (Operator.EXISTS, Operator.DOES_NOT_EXIST):
        return "!" * (operator is Operator.DOES_NOT_EXIST) + key
    if len(listed) == 1:
        return f"{key}{'!' * (operator is Operator.NOT_IN)}={listed[0]}"
    return f"{key} {operator.lower()} ({' '.join(listed)})"


def parse_database(text: str) -> str:
    scheme, is_url, _ = text.partition("://")
    if is_url and scheme not in ("postgres", "postgresql"):
        raise ValueError("it is neither the path of an SQLite file nor a URL such as postgresql://USER@HOST/NAME")
    return text
