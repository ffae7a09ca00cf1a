"""Reads the URL of Redis. No error here holds any part of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from urllib.parse import unquote

_COMMON = ("db", "username", "password")
TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SENTINEL = ("sentinel_username", "sentinel_password", "sentinel_password_file")
_OPTIONS = {
    "redis": _COMMON,
    "rediss": _COMMON + TLS_OPTIONS,
    "unix": _COMMON,
    "redis+sentinel": _COMMON + _SENTINEL,
    "rediss+sentinel": _COMMON + _SENTINEL + TLS_OPTIONS,
}
_URL = re.compile(r"(?P<scheme>[^:]*)://(?:(?P<login>[^/?]*)@)?(?P<hosts>[^/?]*)(?P<path>[^?]*)(?:\?(?P<query>.*))?")
_HOST = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([-\w]{1,63}(?:\.[-\w]{1,63})*\.?))(?::([0-9]{1,5}))?", re.ASCII)
_ESCAPES = "in a password or an option, write / ? # @ & % and a space as %2F %3F %23 %40 %26 %25 and %20"


@dataclass(slots=True, repr=False)
class RedisAddress:
    tls: bool
    options: dict[str, str]
    hosts: list[tuple[str, int]]
    lone_user: bool
    """Whether no colon comes before the @. Some clients read that as a user, others as a password."""
    socket: str = ""
    master: str = ""

    @property
    def sentinel_password_file(self) -> Path | None:
        return Path(file) if (file := self.options.get("sentinel_password_file")) else None


def parse(url: str) -> RedisAddress:
    """Parse the URL, or raise a ValueError that quotes none of it: any part may be a piece of the password."""
    parts = _URL.fullmatch(url)
    if not parts or (scheme := parts["scheme"].lower()) not in _OPTIONS:
        raise ValueError(f"the URL must start with one of {', '.join(f'{known}://' for known in _OPTIONS)}")
    if re.search(r"[#\s]", url) or not url.isprintable() or "@" in url[parts.end("hosts") :]:
        raise ValueError(f"the URL has a character out of place: {_ESCAPES}")
    user, colon, password = (parts["login"] or "").partition(":")
    target = RedisAddress(scheme.startswith("rediss"), {}, [], lone_user=bool(user and not colon))
    database = _locate(target, scheme, parts["hosts"], parts["path"])
    given = [("username", user), ("password", password), ("db", database), *_query(scheme, parts["query"] or "")]
    for name, value in given:
        if value and target.options.setdefault(name, unquote(value)) != unquote(value):
            raise ValueError(f"the URL gives {name} twice")
    if not re.fullmatch("[0-9]{1,9}", target.options.get("db", "0")):
        raise ValueError("the URL's database must be a number, as in /0")
    return target


def _locate(target: RedisAddress, scheme: str, hosts: str, path: str) -> str:
    """Fill in where the server is, and return what is left of the path: the database."""
    if scheme == "unix":
        if hosts or not path.strip("/"):
            raise ValueError("the URL must give the socket's absolute path, as in unix:///run/redis.sock")
        target.socket = unquote(path)
        return ""
    sentinel = scheme.endswith("+sentinel")
    target.hosts = [_host(host, 26379 if sentinel else 6379) for host in hosts.split(",")]
    if not sentinel:
        if len(target.hosts) > 1:
            raise ValueError(f"the URL has several hosts, which only {scheme}+sentinel:// takes")
        return path.strip("/")
    master, _, database = path.strip("/").partition("/")
    if not master:
        raise ValueError(f"the URL must name the master, as in {scheme}://host:26379/mymaster")
    target.master = unquote(master)
    return database


def _host(text: str, default_port: int) -> tuple[str, int]:
    match = _HOST.fullmatch(text)
    if not match or not 0 < (port := int(match[3] or default_port)) < 65536:
        raise ValueError("the URL needs HOST, HOST:PORT or [IPv6]:PORT, with a port from 1 to 65535")
    return match[1] or match[2], port


def _query(scheme: str, query: str) -> Iterator[tuple[str, str]]:
    known = _OPTIONS[scheme]
    for position, option in enumerate(filter(None, query.split("&")), 1):
        name, _, value = option.partition("=")
        if name not in known:
            near = get_close_matches(name, known, n=1, cutoff=0.75)
            hint = f"did you mean {near[0]}?" if near else f"it takes {', '.join(known)}"
            raise ValueError(f"the URL's option number {position} is unknown to {scheme}://; {hint}")
        if not value:
            raise ValueError(f"the URL's option {name} has no value")
        yield name, value
