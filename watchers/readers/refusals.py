"""Hard constraints that Rouse cannot honour. Work that states one is refused rather than run without it."""

from collections.abc import Callable

from watchers.readers.fields import Fields, quote

_Test = Callable[[Fields, str], bool]


def _stated(holder: Fields, key: str) -> bool:
    return bool(holder.raw[key])


def other_than(*harmless: str) -> _Test:
    return lambda holder, key: holder.text(key).strip() not in ("", *harmless)


def refuse(holder: Fields, key: str, feature: str, is_hard: _Test = _stated) -> None:
    if key in holder.raw and is_hard(holder, key):
        value = holder.raw[key]
        given = f" (given {quote(value)})" if isinstance(value, str) else ""
        holder.note(key, f"Rouse does not support {feature}{given}")
