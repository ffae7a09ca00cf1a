"""Serves the webhook on every replica, and keeps its Secret, its certificate and its registration in step."""

import logging
from collections.abc import Awaitable, Collection
from contextlib import nullcontext
from datetime import timedelta
from functools import partial

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from controlplane.controllers.context import Context
from controlplane.controllers.queues.managed_catalog import KIND_NAMES, WHY, essence, item_of
from controlplane.controllers.webhook.binding import RELAYED, BindReviewer, Relay, review_bind
from controlplane.controllers.webhook.registration import (
    BIND,
    CHILDREN,
    DEFAULT,
    GUARD,
    MANAGE,
    RELABEL,
    STATED_USER,
    SUSPEND,
    TAKE_OVER,
    UNKNOWN_KIND,
    USER,
    Registration,
    bind_entry,
    entries,
)
from controlplane.controllers.webhook.relabelling import check_new_annotations, check_new_queue
from controlplane.controllers.webhook.review import DeniedError, Review
from controlplane.controllers.webhook.server import Reviewer, WebhookServer
from controlplane.controllers.webhook.suspending import (
    DEFAULT_QUEUE,
    Dispatches,
    suspend_or_gate,
    take_over,
    warn_of_unknown_kind,
)
from controlplane.controllers.webhook.users import stamp_user
from controlplane.kube.authority.secret import SharedSecret
from controlplane.kube.authority.signer import Signer, hosts, subject
from controlplane.runtime.errors import UserError
from controlplane.runtime.pulse import Pulse, now, wall
from controlplane.runtime.settings import Address
from controlplane.runtime.work_queue import WorkQueue
from watchers.api.protocol import ApiError, Object
from watchers.backoff import Backoff
from watchers.informers.store import RecordStore
from watchers.queues.queue_kinds import LOCAL_QUEUE

log = logging.getLogger(__name__)

SHARD = ":webhook"
_PACE = 0.1  # seconds between rounds, so that a quarrel with another writer stays cheap
_LONGEST_WAIT = 3600.0  # the wall clock may jump


def _namespace_if_default(local_queue: Object) -> str | None:
    return str(local_queue["metadata"]["namespace"]) if local_queue["metadata"]["name"] == DEFAULT_QUEUE else None


class Webhook:
    def __init__(
        self, context: Context, dispatches: Dispatches = lambda *_: False, binds: BindReviewer | None = None
    ) -> None:
        self._context, settings = context, context.settings
        self._dispatches = dispatches
        assert settings.webhook_listen
        self._address = settings.webhook_listen
        if not settings.webhook_service and self._address.host in ("0.0.0.0", "::"):
            raise UserError(
                f"webhook-listen: the API server cannot call {self._address}; name one address, or set webhook-service"
            )
        self._pulse = Pulse()
        self._queue = WorkQueue[None](self._maintain, backoff=Backoff(0.2, 30), pace=lambda: _PACE)
        self._serving: Signer | None = None
        self._complaints: dict[str, str] = {}
        self._relay = binds and Relay(context, binds, lambda: self._registration.bundle)
        reviewers: dict[str, Reviewer] = {SUSPEND: self._suspend, CHILDREN: self._suspend, RELABEL: self._relabel}
        reviewers |= {DEFAULT: self._default, MANAGE: partial(self._suspend, default_queue=True), GUARD: self._guard}
        reviewers |= {USER: self._stamp, STATED_USER: self._stamp, TAKE_OVER: self._take_over, UNKNOWN_KIND: self._warn}
        if binds and self._relay:
            reviewers |= {BIND: self._relay.review, RELAYED: partial(review_bind, binds)}
        self._server = WebhookServer(reviewers)
        self._secret = SharedSecret(context, self._changed)
        self._registration = Registration(context, self._changed)
        self._defaults = RecordStore(_namespace_if_default, self._changed)
        query = {"fieldSelector": f"metadata.name={DEFAULT_QUEUE}"}
        self._local_queues = context.follow(LOCAL_QUEUE.api, self._defaults, query=query, metadata_only=True)
        context.on_reshard.append(self._changed)

    @property
    def problem(self) -> str:
        """Why the webhook is not ready, or the empty string.

        Registration does not count: in a rollout, the replica that registers may have no webhook yet."""
        if self._serving:
            return ""
        return ": ".join(["the webhook has no certificate yet", *self._complaints.values()])

    async def run(self) -> None:
        async with self._relay.connected() if self._relay else nullcontext():
            await self._serve()

    async def _serve(self) -> None:
        async with self._server.listening(self._address) as self._address:
            await self._pulse.until(lambda: self._secret.synced and self._registration.synced)
            self._changed()
            await self._queue.run()

    async def _maintain(self, _: None) -> bool:
        self._reload(self._address)
        succeeded = await self._attempt("Secret", self._secret.maintain())
        self._reload(self._address)  # The first authority may have come meanwhile, and calls follow the registration.
        succeeded &= await self._attempt("registration", self._register(self._address))
        waits = [self._secret.renew_in, *(deadline - now() for deadline in self._registration.trust.deadlines())]
        self._queue.add_after(None, min([_LONGEST_WAIT, *(wait for wait in waits if wait > 0)]))
        return succeeded

    def _changed(self) -> None:
        self._queue.add(None)
        self._pulse.notify()

    def _reload(self, address: Address) -> None:
        signer = self._registration.trust.to_serve(self._serving, self._secret.newest, self._secret.previous)
        if not signer or (self._serving and self._serving.pems == signer.pems):
            return
        settings = self._context.settings
        host = f"{settings.webhook_service}.{settings.namespace}.svc" if settings.webhook_service else address.host
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        lifetime = timedelta(seconds=max(0, signer.expires - wall()))
        self._server.use(signer.issue(subject("rouse-webhook"), lifetime, usage, hosts(host)))
        self._serving = signer
        log.info("serving the webhook under a new certificate", extra={"host": host, "days": lifetime.days})

    async def _register(self, address: Address) -> None:
        """Update the registration. Only one replica does, or those with different settings would fight over it."""
        context, newest = self._context, self._secret.newest
        if not (newest and context.may_write() and context.owns(SHARD)):
            return
        bundle = self._registration.trust.to_publish(self._serving, newest)
        wanted = [] if context.rivals.kueue else entries(context.settings, address, bundle, self._defaulting)
        wanted += [bind_entry(context.settings, address, bundle)] if self._relay else []
        await self._registration.maintain(wanted)

    async def _attempt(self, what: str, step: Awaitable[None]) -> bool:
        """Run a step of the upkeep, log its problem unless that repeats, and return whether it succeeded."""
        try:
            await step
            cause, succeeded = self._secret.problem if what == "Secret" else "", True
        except ApiError as error:
            # A peer was quicker, or the server is away: the watch has the news of both.
            cause, succeeded = "" if error.status == 409 or error.transient else str(error), False
        if not cause:
            self._complaints.pop(what, None)
        elif self._complaints.get(what) != cause:
            self._complaints[what] = cause
            log.warning(f"cannot keep the webhook's {what}", extra={"cause": cause})
        return succeeded

    async def _suspend(self, review: Review, *, default_queue: bool = False) -> None:
        if not self._context.rivals.kueue:
            await suspend_or_gate(self._context.api, review, self._dispatches, default_queue=default_queue)

    async def _take_over(self, review: Review) -> None:
        if not self._context.rivals.kueue:
            await take_over(self._context.api, review, self._dispatches)

    async def _warn(self, review: Review) -> None:
        warn_of_unknown_kind(review)

    async def _stamp(self, review: Review) -> None:
        stamp_user(self._context.settings, review)

    async def _relabel(self, review: Review) -> None:
        if not self._context.rivals.kueue:
            check_new_annotations(review)
            await check_new_queue(self._context.api, review)

    @property
    def _defaulting(self) -> Collection[str]:
        """The namespaces with a default queue. Until LocalQueues can be listed, the registration remembers them."""
        return self._defaults.records.values() if self._local_queues.synced else self._registration.defaulting

    async def _default(self, review: Review) -> None:
        if review.namespace in self._defaulting:
            await self._suspend(review, default_queue=True)

    async def _guard(self, review: Review) -> None:
        """Deny edits of a managed object. An edit that restores it passes, so Rouse's own user need not be known."""
        settings, old, new = self._context.settings, review.old, review.new
        if self._context.rivals.kueue or not (settings.managed_resources and old and review.api in KIND_NAMES):
            return
        item = item_of(review.api, old.raw, settings.instance)
        changes = essence(review.api, new.raw) != essence(review.api, old.raw)
        if item and changes and not item.describes(new.raw, settings.instance):
            raise DeniedError(f"it cannot be edited. {WHY}")
