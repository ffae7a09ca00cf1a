"""The connection to Redis, direct or through Sentinel. No error or description here holds a password."""

import asyncio
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from redis.asyncio import ConnectionPool, Redis, SSLConnection, UnixDomainSocketConnection
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool
from redis.backoff import NoBackoff
from redis.credentials import CredentialProvider
from redis.exceptions import AuthenticationError

from cache.redis.url import TLS_OPTIONS, RedisAddress, parse

CONNECT_TIMEOUT = 2.0
SOCKET_TIMEOUT = 5.0

_LONGEST_PASSWORD = 16_384


def open_redis(url: str, password_file: Path | None = None) -> Redis:
    """Return a client that connects when first used, replies in bytes and never repeats a command.

    Raise ValueError if the URL, or a file that is named, cannot be used."""
    target = parse(url)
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
    """Raise a cancellation that Redis commands have swallowed, as their `wait_for` can on Python 3.11."""
    try:
        yield
    finally:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError


def cause_of(error: Exception) -> str:
    """Return the error's text without the command, script and all, that a failed transaction quotes ahead of it."""
    return str(error).rpartition(" of pipeline caused error: ")[2]


def describe(url: str) -> str:
    """Return the URL with its passwords masked."""
    try:
        parse(url)
    except ValueError:
        return "(an invalid Redis URL)"
    return re.sub(r"([?&]\w*password=)[^&]+", r"\1***", re.sub(r"^([^:]*://[^:/?]*:)[^/?]+@", r"\1***@", url))


def passwords(url: str, password_file: Path | None = None) -> Iterator[str]:
    """Yield the passwords that a valid URL and its files hold now, for logs to mask."""
    target = parse(url)
    yield from (value for name, value in target.options.items() if name.endswith("password"))
    for file in filter(None, (password_file, target.sentinel_password_file)):
        with suppress(ValueError):
            yield _read_password(file)


def _connection_settings(target: RedisAddress) -> dict[str, Any]:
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
    files = {name: target.options[name] for name in TLS_OPTIONS if name in target.options}
    _check_certificates(files)
    return settings | files | {"ssl_cert_reqs": "required", "ssl_check_hostname": True}


def _check_certificates(files: dict[str, str]) -> None:
    """Check that the certificate files can be loaded.

    A wrong file would otherwise look like a server that is away, for ever."""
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
