"""AdmissionReviews over HTTPS, under a certificate that can be replaced while it listens."""

import base64
import logging
import os
import socket
import ssl
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

import orjson
from aiohttp import web

from controlplane.errors import UserError
from controlplane.settings import Address
from controlplane.webhook.review import DeniedError, Review
from controlplane.webhook.signer import Pems
from watchers.api.protocol import ApiError, Object

log = logging.getLogger(__name__)

Reviewer = Callable[[Review], Awaitable[None]]

_LARGEST_REVIEW = 8 * 2**20  # an object and its old version, of 3 MiB each at most


class Server:
    def __init__(self, reviewers: Mapping[str, Reviewer]) -> None:
        self._reviewers = reviewers
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def use(self, pems: Pems) -> None:
        """For new connections. `ssl` reads only files, and on Linux this one needs no writable disk."""
        if hasattr(os, "memfd_create"):
            with os.fdopen(os.memfd_create("webhook"), "wb", buffering=0) as memory:
                memory.write(pems.certificate + pems.key)
                self._tls.load_cert_chain(f"/proc/self/fd/{memory.fileno()}")
        else:
            with tempfile.NamedTemporaryFile(buffering=0) as file:
                file.write(pems.certificate + pems.key)
                self._tls.load_cert_chain(file.name)

    @asynccontextmanager
    async def listening(self, address: Address) -> AsyncIterator[Address]:
        """Yields the address with the port that it got."""
        app = web.Application(client_max_size=_LARGEST_REVIEW)
        for path, reviewer in self._reviewers.items():
            app.router.add_post(path, partial(_answer, reviewer))
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, address.host, address.port, ssl_context=self._tls).start()
            except OSError as error:
                plain = error.errno and not isinstance(error, socket.gaierror) and os.strerror(error.errno)
                cause = plain or error.strerror or error
                raise UserError(f"webhook-listen: cannot listen on {address}: {cause}") from error
            yield Address(address.host, runner.addresses[0][1])
        finally:
            await runner.cleanup()


async def _answer(reviewer: Reviewer, request: web.Request) -> web.Response:
    try:
        review = Review.read(orjson.loads(await request.read()))
    except ValueError as error:
        return web.Response(status=400, text=f"not an AdmissionReview: {error}\n")
    response: Object = {"uid": review.uid, "allowed": True}
    try:
        await reviewer(review)
        if review.patch:
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(review.patch)).decode()}
    except DeniedError as error:
        response |= {"allowed": False, "status": {"code": 403, "reason": "Forbidden", "message": f"{review}: {error}"}}
    except ApiError as error:
        # An error and no denial, so that the entry's failure policy decides.
        log.warning("could not review an object", extra={"object": str(review), "cause": str(error)})
        return web.Response(status=500, text=f"{review}: cannot read its owner: {error}")
    body = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=orjson.dumps(body), content_type="application/json")
