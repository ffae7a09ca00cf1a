"""The connection to Redis, direct or through Sentinel. No error or description here holds a password."""

import asyncio
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from redis.asyncio import ConnectionPool, Redis, SSLConnection, UnixDomainSocketConnection
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool
from redis.backoff import NoBackoff
from redis.credentials import CredentialProvider
from redis.exceptions import AuthenticationError

CONNECT_TIMEOUT = 2.0
SOCKET_TIMEOUT = 5.0

_COMMON = ("db", "username", "password")
_TLS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SENTINEL = ("sentinel_username", "sentinel_password", "sentinel_password_file")
_OPTIONS = {
    "redis": _COMMON,
    "rediss": _COMMON + _TLS,
    "unix": _COMMON,
    "redis+sentinel": _COMMON + _SENTINEL,
    "rediss+sentinel": _COMMON + _SENTINEL + _TLS,
}
_URL = re.compile(r"(?P<scheme>[^:]*)://(?:(?P<login>[^/?]*)@)?(?P<hosts>[^/?]*)(?P<path>[^?]*)(?:\?(?P<query>.*))?")
_HOST = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([-\w]{1,63}(?:\.[-\w]{1,63})*\.?))(?::([0-9]{1,5}))?", re.ASCII)
_ESCAPES = "in a password or an option, write / ? # @ & % and a space as %2F %3F %23 %40 %26 %25 and %20"
_LONGEST_PASSWORD = 16_384


def open_redis(url: str, password_file: Path | None = None) -> Redis:
    """A client that connects when first used, replies in bytes and never repeats a command.

    Raises ValueError if the URL, or a file that is named, cannot be used.
    """
    target = _parse(url)
    shared = _connection_settings(target)
    login = _Login.of(target.options, "", password_file)
    if target.lone_user and not (password_file or "password" in target.options):
        raise ValueError("the text before the @ could be a user or a password: write :PASSWORD@ or USER:PASSWORD@")
    # Past its limit the pool raises instead of waiting, and the default of 100 is within reach of the workers.
    own = shared.copy()
    own.update(max_connections=10_000, db=int(target.options.get("db", 0)), credential_provider=login)
    pool: ConnectionPool
    if target.master:
        sentinel_login = _Login.of(target.options, "sentinel_", target.sentinel_password_file)
        asking = shared | {"ssl": target.tls, "credential_provider": sentinel_login, "socket_timeout": CONNECT_TIMEOUT}
        pool = _SentinelPool(target.master, Sentinel(target.hosts, sentinel_kwargs=asking), ssl=target.tls, **own)  # type: ignore[no-untyped-call]
    elif target.socket:
        pool = ConnectionPool(UnixDomainSocketConnection, path=target.socket, **own)
    else:
        own["host"], own["port"] = target.hosts[0]
        pool = ConnectionPool(SSLConnection, **own) if target.tls else ConnectionPool(**own)
    return Redis.from_pool(pool)


@contextmanager
def cancellable() -> Iterator[None]:
    """Wraps Redis commands. They use `wait_for`, which on Python 3.11 can swallow a task's cancellation."""
    try:
        yield
    finally:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError


def describe(url: str) -> str:
    """The URL with its passwords masked."""
    try:
        _parse(url)
    except ValueError:
        return "(an invalid Redis URL)"
    return re.sub(r"([?&]\w*password=)[^&]+", r"\1***", re.sub(r"^([^:]*://[^:/?]*:)[^/?]+@", r"\1***@", url))


def passwords(url: str, password_file: Path | None = None) -> Iterator[str]:
    """The passwords that a valid URL and its files hold now, for logs to mask."""
    target = _parse(url)
    yield from (value for name, value in target.options.items() if name.endswith("password"))
    for file in filter(None, (password_file, target.sentinel_password_file)):
        with suppress(ValueError):
            yield _read_password(file)


@dataclass(slots=True, repr=False)
class _Target:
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


def _parse(url: str) -> _Target:
    """Quotes no part of the URL in an error: in a malformed one, any part may be a piece of the password."""
    parts = _URL.fullmatch(url)
    if not parts or (scheme := parts["scheme"].lower()) not in _OPTIONS:
        raise ValueError(f"the URL must start with one of {', '.join(f'{known}://' for known in _OPTIONS)}")
    if re.search(r"[#\s]", url) or not url.isprintable() or "@" in url[parts.end("hosts") :]:
        raise ValueError(f"the URL has a character out of place: {_ESCAPES}")
    user, colon, password = (parts["login"] or "").partition(":")
    target = _Target(scheme.startswith("rediss"), {}, [], lone_user=bool(user and not colon))
    database = _locate(target, scheme, parts["hosts"], parts["path"])
    given = [("username", user), ("password", password), ("db", database), *_query(scheme, parts["query"] or "")]
    for name, value in given:
        if value and target.options.setdefault(name, unquote(value)) != unquote(value):
            raise ValueError(f"the URL gives {name} twice")
    if not re.fullmatch("[0-9]{1,9}", target.options.get("db", "0")):
        raise ValueError("the URL's database must be a number, as in /0")
    return target


def _locate(target: _Target, scheme: str, hosts: str, path: str) -> str:
    """Fills in where the server is, and returns what is left of the path: the database."""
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


def _connection_settings(target: _Target) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "socket_connect_timeout": CONNECT_TIMEOUT,
        "socket_timeout": SOCKET_TIMEOUT,
        # After a lost reply only the caller knows whether a command may run again.
        "retry": Retry(NoBackoff(), 0),
        # RESP3 brings nothing that Rouse uses, and some proxies and managed services lack it.
        "protocol": 2,
    }
    if not target.tls:
        return settings
    files = {name: target.options[name] for name in _TLS if name in target.options}
    _check_certificates(files)
    return settings | files | {"ssl_cert_reqs": "required", "ssl_check_hostname": True}


def _check_certificates(files: dict[str, str]) -> None:
    """A wrong file would otherwise look like a server that is away, for ever."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if "ssl_keyfile" in files and "ssl_certfile" not in files:
        raise ValueError("the URL gives ssl_keyfile without ssl_certfile")
    names = "ssl_ca_certs"
    try:
        if "ssl_ca_certs" in files:
            context.load_verify_locations(files["ssl_ca_certs"])
        names = "ssl_certfile or ssl_keyfile"
        if "ssl_certfile" in files:
            # Without a password, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(files["ssl_certfile"], files.get("ssl_keyfile"), password="")
    except OSError as error:
        cause = (
            "expected unencrypted PEM, and a key that matches" if isinstance(error, ssl.SSLError) else error.strerror
        )
        raise ValueError(f"cannot load the URL's {names}: {cause}") from None


@dataclass(slots=True, repr=False)
class _Login(CredentialProvider):
    user: str
    password: str | Path

    @classmethod
    def of(cls, options: dict[str, str], prefix: str, file: Path | None) -> "_Login | None":
        user, password = options.get(f"{prefix}username", ""), options.get(f"{prefix}password", "")
        if file and password:
            raise ValueError(f"the URL has a {prefix}password and so does a file; give only one")
        if file:
            _read_password(file)
        return cls(user, file or password) if user or file or password else None

    async def get_credentials_async(self) -> tuple[str] | tuple[str, str]:
        try:
            password = _read_password(self.password) if isinstance(self.password, Path) else self.password
        except ValueError as error:
            raise AuthenticationError(str(error)) from None
        return (self.user, password) if self.user else (password,)


def _read_password(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            password = stream.read(_LONGEST_PASSWORD + 1).rstrip("\n")
    except OSError as error:
        raise ValueError(f"cannot read the password file {file}: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"the password file {file} is not UTF-8 text") from None
    if not password or "\n" in password or len(password) > _LONGEST_PASSWORD:
        raise ValueError(f"the password file {file} must hold one line, of 1 to {_LONGEST_PASSWORD} characters")
    return password


class _SentinelPool(SentinelConnectionPool):
    async def aclose(self) -> None:
        try:
            await super().aclose()
        finally:
            await self.sentinel_manager.aclose()
