"""Requests into bytes, and bytes into objects, events and errors."""

import json
import re
from collections.abc import Mapping
from urllib.parse import quote, urlencode

import orjson

from watchers.api.protocol import ApiError, Object

_PLAIN_PATH = re.compile(r"(?:/[a-zA-Z0-9][a-zA-Z0-9._-]*)+")
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_DEEPEST = 300
"""Beyond the 255 levels that orjson writes, so whatever Rouse could write back is read whole."""
_LONGEST_MESSAGE = 300


class TooDeep:
    """Stands for a value that is nested too deeply to parse.

    It cannot be written as JSON, so whatever would keep, hash or send that part of the object refuses it by name.
    """


def encode_target(path: str, query: Mapping[str, str] | None) -> str:
    """Return the path and query of a URL, in which no name can be taken for syntax."""
    try:
        if not _PLAIN_PATH.fullmatch(path):
            if not path.startswith("/") or {"", ".", ".."}.intersection(path[1:].split("/")):
                raise ApiError(400, f"{path!r} is not the path of an object")
            path = quote(path)
        return f"{path}?{urlencode(query)}" if query else path
    except UnicodeError:
        raise ApiError(400, f"the path or query of {path!r} is not valid Unicode") from None


def encode_body(body: object) -> bytes:
    try:
        return orjson.dumps(body)
    except TypeError as error:
        raise ApiError(400, f"the request's body cannot be written as JSON: {error}") from None


def decode(data: bytes) -> Object:
    """Parse a JSON object, or raise ValueError."""
    try:
        found = orjson.loads(data)
    except orjson.JSONDecodeError:
        # The server stores what orjson refuses: nesting 10,000 deep and, in raw fields, broken Unicode.
        # One such object must not make a whole page of a list unreadable.
        found = json.loads(_mark_deep_values(data).decode(errors="replace"), parse_constant=lambda _: TooDeep())
    if not isinstance(found, dict):
        raise ValueError("not a JSON object")
    return found


def _mark_deep_values(data: bytes) -> bytes:
    """Replace each value at level `_DEEPEST` with NaN, which no API server sends."""
    kept = []
    depth = start = 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _DEEPEST:
                kept += [data[start : token.start()], b"NaN"]
        elif token[0] in (b"]", b"}"):
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    if depth:
        raise ValueError("brackets do not match")
    return b"".join([*kept, data[start:]])


def refusal(status: int, body: bytes, retry_after: str | None) -> ApiError:
    """Return the error for an answer that is not a success. A proxy's answer may be any text."""
    try:
        message = str(decode(body)["message"])
    except (ValueError, KeyError):
        message = " ".join(body[:_LONGEST_MESSAGE].decode(errors="replace").split()) or "no reason was given"
    seconds = float(retry_after) if retry_after and retry_after.isdecimal() else None
    return ApiError(status, message, seconds)


class EventSplitter:
    """Cuts a watch's chunks into events of any size, in linear time."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []

    @property
    def inside_event(self) -> bool:
        return bool(self._unfinished)

    def feed(self, chunk: bytes) -> list[Object]:
        *lines, rest = chunk.split(b"\n")
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
        if rest:
            self._unfinished.append(rest)
        return [_event(line) for line in lines if line and not line.isspace()]


def _event(line: bytes) -> Object:
    try:
        return decode(line)
    except ValueError as error:
        # A change is lost, and only a list can tell which. An ERROR event makes the reader fetch one.
        return {"type": "ERROR", "object": {"code": 502, "message": f"a watch event is unreadable: {error}"}}
