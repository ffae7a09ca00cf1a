"""Credentials in the form that requests use, renewed when they expire, change on disk or are turned down."""

import asyncio
import ipaddress
import logging
import math
import ssl
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from yarl import URL

from watchers.api.credentials import Credentials, CredentialsError, CredentialSource, Files, Tls
from watchers.backoff import Backoff

log = logging.getLogger(__name__)

CHECK_INTERVAL = 1.0
RENEW_AHEAD = 60.0


@dataclass(frozen=True, slots=True)
class Access:
    credentials: Credentials
    tls: ssl.SSLContext
    """Pooled connections are filed under it, so a new certificate gets new connections."""
    proxy: URL | None


class Keyring:
    def __init__(self, source: CredentialSource, access: Access, files: Files) -> None:
        self.access = access
        self.problem = ""
        """Why the last renewal failed. The credentials from before stay in use."""
        self._source = source
        self._files = files
        self._renew_at = _renewal_time(access)
        self._check_at = 0.0
        self._rest_until = 0.0
        self._backoff = Backoff(CHECK_INTERVAL, 10)
        self._renewal: asyncio.Task[None] | None = None

    @classmethod
    async def open(cls, source: CredentialSource) -> "Keyring":
        files = Files()
        return cls(source, await _load(source, files, None), files)

    async def close(self) -> None:
        if renewal := self._renewal:
            renewal.cancel()
            await asyncio.wait([renewal])

    async def current(self) -> Access:
        """Return the access to use now. Wait for a renewal only if its credentials have expired."""
        if time.time() >= self.access.credentials.expires:
            await self.replace(self.access)
        elif (now := time.monotonic()) >= self._check_at:
            self._check_at = now + CHECK_INTERVAL
            if time.time() >= self._renew_at or self._files.changed():
                self._start_renewal()
        return self.access

    async def replace(self, spent: Access) -> bool:
        """Renew credentials that have expired or met a 401. Return whether there now are others to try."""
        if self.access is spent:
            self._start_renewal()
            if self._renewal:
                await asyncio.wait([self._renewal])
        return self.access.credentials != spent.credentials

    def _start_renewal(self) -> None:
        if not self._renewal and time.monotonic() >= self._rest_until:
            self._renewal = asyncio.create_task(self._renew(), name="renew credentials")

    async def _renew(self) -> None:
        before, files = self.access, Files()
        try:
            self.access = await _load(self._source, files, before)
        except CredentialsError as error:
            if str(error) != self.problem:
                log.warning("cannot renew credentials", extra={"cause": str(error)})
            self.problem = str(error)
        else:
            self.problem, self._files, self._renew_at = "", files, _renewal_time(self.access)
        finally:
            self._renewal = None
        if self.access.credentials != before.credentials:
            self._backoff.reset()
            log.info("renewed credentials", extra={"source": self._source.name})
        # A stream of 401s must not become a stream of plugin runs. But a plugin that caches has nothing new until
        # the expiry, and must be asked again then.
        rest, life = self._backoff.next(), self.access.credentials.expires - time.time()
        self._rest_until = time.monotonic() + (life if 0 < life < rest else rest)


def _renewal_time(access: Access) -> float:
    expires = access.credentials.expires
    return expires - min(RENEW_AHEAD, (expires - time.time()) / 2) if expires < math.inf else math.inf


async def _load(source: CredentialSource, files: Files, before: Access | None) -> Access:
    try:
        credentials = await source.load(files)
        server = _http_url(credentials.server, "server")
        if before and before.credentials.server != credentials.server:
            raise ValueError(f"the server has changed to {credentials.server}; restart Rouse to follow it")
        tls = before.tls if before and before.credentials.tls == credentials.tls else _tls_context(credentials.tls)
        return Access(credentials, tls, _proxy(server, credentials))
    except (OSError, ValueError) as error:
        raise CredentialsError(f"{source.name}: {error}") from None


def _http_url(text: str, field: str) -> URL:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError(f"{field} must be an http:// or https:// URL")
    if field == "server" and (url.user or url.password):
        raise ValueError("server must not hold a user name or password")
    return url


def _proxy(server: URL, credentials: Credentials) -> URL | None:
    """Return the proxy to the server, if any. aiohttp would search the environment for it on every request."""
    if credentials.proxy:
        return _http_url(credentials.proxy, "proxy-url")
    proxy = credentials.ambient_proxy and urllib.request.getproxies().get(server.scheme)
    if not proxy or _goes_direct(server):
        return None
    return _http_url(proxy if "://" in proxy else f"http://{proxy}", f"${server.scheme.upper()}_PROXY")


def _goes_direct(server: URL) -> bool:
    """Return whether the server is reached without a proxy.

    As for kubectl: loopback is never proxied, and $NO_PROXY may name networks as well as hosts."""
    if server.host == "localhost" or urllib.request.proxy_bypass(f"{server.host}:{server.port}"):
        return True
    if (address := _network(server.host or "")) is None:
        return False
    exempt = map(_network, urllib.request.getproxies().get("no", "").split(","))
    return address.is_loopback or any(network and address.network_address in network for network in exempt)


def _network(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    try:
        return ipaddress.ip_network(text.strip(), strict=False)
    except ValueError:
        return None


def _tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not tls.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif tls.authority:
        # kubectl trusts any certificate that it is given, not only a root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            context.load_verify_locations(cadata=tls.authority.decode("ascii", errors="ignore"))
        except ssl.SSLError:
            raise ValueError("the certificate authority is not a PEM certificate") from None
    else:
        context.load_default_certs()
    if tls.certificate:
        # The ssl module takes keys from files only. This one is private and gone at once.
        with tempfile.TemporaryDirectory() as folder:
            pair = Path(folder, "client.pem")
            pair.write_bytes(tls.certificate + b"\n" + tls.key)
            try:
                context.load_cert_chain(pair, password="")
            except ssl.SSLError:
                raise ValueError("the client certificate and key are not a matching, unencrypted PEM pair") from None
    return context
