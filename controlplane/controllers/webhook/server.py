"""Serves AdmissionReviews over HTTPS, under a certificate that can be replaced while it listens."""

import base64
import logging
import os
import ssl
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial

import orjson
from aiohttp import web

from controlplane.controllers.webhook.review import DeniedError, Review
from controlplane.kube.authority.signer import Pems
from controlplane.runtime.listening import listening
from controlplane.runtime.settings import Address
from watchers.api.protocol import ApiError, Object
from watchers.parsing import count_marks

log = logging.getLogger(__name__)

Reviewer = Callable[[Review], Awaitable[None]]

_LARGEST_REVIEW = 8 * 2**20  # an object and its old version, of 3 MiB each at most
_MOST_VALUES = 500_000


class WebhookServer:
    def __init__(self, reviewers: Mapping[str, Reviewer]) -> None:
        self._reviewers = reviewers
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def use(self, pems: Pems) -> None:
        """Use this certificate for new connections. `ssl` reads only files, and a memfd needs no writable disk."""
        if hasattr(os, "memfd_create"):
            with os.fdopen(os.memfd_create("webhook"), "wb", buffering=0) as memory:
                memory.write(pems.certificate + pems.key)
                self._tls.load_cert_chain(f"/proc/self/fd/{memory.fileno()}")
        else:
            with tempfile.NamedTemporaryFile(buffering=0) as file:
                file.write(pems.certificate + pems.key)
                self._tls.load_cert_chain(file.name)

    def listening(self, address: Address) -> AbstractAsyncContextManager[Address]:
        app = web.Application(client_max_size=_LARGEST_REVIEW)
        for path, reviewer in self._reviewers.items():
            app.router.add_post(path, partial(_answer, reviewer))
        return listening(app, address, "webhook-listen", tls=self._tls, grace=1)


async def _answer(reviewer: Reviewer, request: web.Request) -> web.Response:
    if count_marks(content := await request.read()) > _MOST_VALUES:
        return web.Response(status=413, text=f"the review has more than {_MOST_VALUES:,} values\n")
    try:
        review = Review.read(orjson.loads(content))
    except ValueError as error:
        return web.Response(status=400, text=f"not an AdmissionReview: {error}\n")
    response: Object = {"uid": review.uid, "allowed": True}
    try:
        await reviewer(review)
        response |= {"warnings": review.warnings} if review.warnings else {}
        if review.patch:
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(review.patch)).decode()}
    except DeniedError as error:
        response |= {"allowed": False, "status": {"code": 403, "reason": "Forbidden", "message": f"{review}: {error}"}}
    except ApiError as error:
        # An error and no denial, so that the entry's failure policy decides.
        log.warning("could not review an object", extra={"object": str(review), "cause": str(error)})
        return web.Response(status=500, text=f"{review}: the API server did not answer it: {error}")
    body = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=orjson.dumps(body), content_type="application/json")
