"""Who is asking, and which namespaces they may see. The API server decides both, and without it nobody is let in."""

import asyncio
import hashlib
import re
import secrets
from collections.abc import Container, Iterable
from functools import partial
from typing import NamedTuple

import orjson
from aiohttp import web

from controlplane.insight.sight import EVERYTHING, Sight
from controlplane.runtime.cached import Cached
from controlplane.runtime.settings.values import is_loopback
from controlplane.runtime.steps import chunks
from controlplane.server.web.limits import Rate, RefusedError
from watchers.api.protocol import Api, ApiError, Kind, Object

_TOKEN_REVIEWS = Kind("authentication.k8s.io/v1", "tokenreviews")
_ACCESS_REVIEWS = Kind("authorization.k8s.io/v1", "subjectaccessreviews")

TRUSTED_FOR = 30.0
_MOST_TOKENS, _MOST_RIGHTS = 1024, 20_000
_REVIEWS_AT_ONCE, _REVIEW_TIMEOUT = 16, 5.0
_TOKEN = re.compile(r"[!-~]{1,16384}")
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]+))(?::[0-9]+)?")
_OWN_NAMES = "localhost", "localhost.", "0.0.0.0"
_PROXY_HEADERS = "Forwarded", "X-Forwarded-For", "X-Forwarded-Host"


class Caller(NamedTuple):
    name: str
    subject: bytes = b""
    """The user as a SubjectAccessReview names it, in JSON. Empty for one on loopback, who sees all."""


_LOCAL = Caller("loopback")


class Authorizer:
    def __init__(self, api: Api | None, *, trusts_loopback: bool, secret: str = "") -> None:
        """Without an `api`, no token is accepted but the `secret`, whose bearer sees all."""
        self._api, self._trusts_loopback, self._secret = api, trusts_loopback, secret
        self._callers = Cached[Caller | None](_MOST_TOKENS, TRUSTED_FOR)
        self._rights = Cached[bool](_MOST_RIGHTS, TRUSTED_FOR)
        self._reviews = asyncio.Semaphore(_REVIEWS_AT_ONCE)
        self._new_tokens = Rate("new tokens from this address", 100, 0.1)

    async def caller(self, request: web.Request) -> Caller:
        token = _token(request)
        if token is None:
            if self._trusts_loopback and _is_local(request):
                return _LOCAL
            raise RefusedError(401, "send a Kubernetes token, as Authorization: Bearer TOKEN or X-Rouse-Token: TOKEN")
        if not _TOKEN.fullmatch(token):
            raise RefusedError(401, "the token is empty, too long, or has characters that no token has")
        if secrets.compare_digest(token, self._secret):
            return _LOCAL
        digest = hashlib.sha256(token.encode()).digest()
        if digest not in self._callers:
            self._new_tokens.spend(request.remote)
        if caller := await self._callers.get(partial(self._authenticate, token), digest):
            return caller
        raise RefusedError(401, "the API server does not accept this token")

    async def sight(self, caller: Caller, namespaces: Iterable[str], existing: Container[str]) -> Sight:
        """Return what the caller may see of these namespaces.

        Any other counts as hidden, unless the caller sees all."""
        if caller is _LOCAL or await self._may_read(caller, ""):
            return EVERYTHING
        visible: set[str] = set()
        for some in chunks(sorted(set(namespaces) - {""}), 8 * _REVIEWS_AT_ONCE):
            rights = await asyncio.gather(*(self._may_read(caller, namespace) for namespace in some))
            visible.update(namespace for namespace, allowed in zip(some, rights, strict=True) if allowed)
        return Sight(frozenset(visible), existing)

    async def require_namespace(self, caller: Caller, namespace: str) -> None:
        if not (await self.sight(caller, [namespace], ())).sees(namespace):
            raise RefusedError(403, f"{caller.name} may not list pods in namespace {namespace}")

    async def require_path(self, caller: Caller, path: str) -> None:
        """Require RBAC's `get` on a non-resource URL, as Kubernetes' own components do for /metrics."""
        if caller is not _LOCAL and not await self._may(caller, "nonResourceAttributes", verb="get", path=path):
            raise RefusedError(403, f"{caller.name} may not get the non-resource URL {path}")

    async def _may_read(self, caller: Caller, namespace: str) -> bool:
        return await self._may(caller, "resourceAttributes", verb="list", resource="pods", namespace=namespace)

    async def _may(self, caller: Caller, field: str, **attributes: str) -> bool:
        review = partial(self._authorize, caller, {field: attributes})
        return await self._rights.get(review, (caller.subject, *attributes.values()))

    async def _authenticate(self, token: str) -> Caller | None:
        status = await self._review(_TOKEN_REVIEWS, "TokenReview", {"token": token})
        user = status.get("user") or {}
        if status.get("authenticated") is not True or not user.get("username"):
            return None
        subject = {"user": user["username"]} | {key: user[key] for key in ("uid", "groups", "extra") if key in user}
        return Caller(user["username"], orjson.dumps(subject, option=orjson.OPT_SORT_KEYS))

    async def _authorize(self, caller: Caller, wanted: Object) -> bool:
        status = await self._review(_ACCESS_REVIEWS, "SubjectAccessReview", orjson.loads(caller.subject) | wanted)
        return status.get("allowed") is True

    async def _review(self, api: Kind, kind: str, spec: Object) -> Object:
        if self._api is None:
            raise RefusedError(401, "this server accepts no tokens")
        review = {"apiVersion": api.api_version, "kind": kind, "spec": spec}
        try:
            async with asyncio.timeout(2 * _REVIEW_TIMEOUT), self._reviews:
                return (await self._api.call("POST", api.path(), review, timeout=_REVIEW_TIMEOUT)).get("status") or {}
        except (ApiError, TimeoutError) as error:
            # Not the error's own text, which names addresses and accounts to somebody who may be nobody.
            lacks_right = isinstance(error, ApiError) and error.status == 403
            cause = f"Rouse may not create {api.plural}" if lacks_right else "the API server does not answer"
            raise RefusedError(503, f"cannot check who is asking: {cause}", 0 if lacks_right else 5) from None


def _token(request: web.Request) -> str | None:
    if "X-Rouse-Token" in request.headers:
        return request.headers["X-Rouse-Token"].strip()
    scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _is_local(request: web.Request) -> bool:
    """Return whether the user of this machine makes the request.

    A browser on this machine also calls from loopback, for any site that it has open, and so does a proxy."""
    headers = request.headers
    host = headers.get("Host", "localhost").lower()
    origin = f"{request.scheme}://{host}"
    named = _AUTHORITY.fullmatch(host)
    return (
        is_loopback(request.remote or "")
        and named is not None
        and (named[2] in _OWN_NAMES or is_loopback(named[1] or named[2]))  # or DNS could be rebound
        and headers.get("Origin", origin).lower() == origin
        and headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        and not any(name in headers for name in _PROXY_HEADERS)
    )
