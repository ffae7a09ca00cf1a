"""Membership through Leases. Expiry is judged by when a renewal was seen, so clocks need not agree."""

import asyncio
import contextlib
import logging
import math
from random import Random
from typing import NamedTuple

from controlplane.pulse import Pulse, now
from controlplane.replication.members import Members, Role
from controlplane.writers.timestamps import micro_timestamp, moment
from watchers.api.kinds import LEASES
from watchers.api.protocol import Api, ApiError, Object
from watchers.backoff import Backoff
from watchers.informer import Informer

log = logging.getLogger(__name__)

INSTANCE_LABEL = "rouse.scheduler/instance"
ROLE_ANNOTATION = "rouse.scheduler/role"
ADDRESS_ANNOTATION = "rouse.scheduler/address"
_ROLE_FORMAT = ADDRESS_FORMAT = "v1:"

# Fractions of the duration. A holder gives up well before its peers give it up, so its last requests can land.
_RENEW_AFTER = 0.2
_TRUST_FOR = 0.7


class _Lease(NamedTuple):
    holder: str
    active: bool
    uid: str
    version: int
    duration: float
    seen_at: float

    @property
    def expires(self) -> float:
        return self.seen_at + self.duration


class LeaseMembers(Members):
    """With `exclusive`, all replicas contend for one Lease; otherwise each has its own."""

    def __init__(
        self, api: Api, identity: str, *, namespace: str, instance: str, duration: float, exclusive: bool, rng: Random
    ) -> None:
        super().__init__(identity)
        self.live = ()
        self.problem = "acquiring its Lease"
        self.term = 0
        self.address = ""
        """`HOST:PORT` of its API, for the command line to find."""
        self._api, self._namespace, self._instance, self._duration = api, namespace, instance, duration
        self._name = f"{instance}-{'leader' if exclusive else identity}"
        self._leases: dict[str, _Lease] = {}
        self._valid_until = self._renew_at = 0.0
        self._left = False
        self._writing = asyncio.Lock()
        self._pulse = Pulse()
        self._backoff = Backoff(cap=duration * _RENEW_AFTER / 2, rng=rng)
        query = {"labelSelector": f"{INSTANCE_LABEL}={instance}"}
        self.informer = Informer(api, LEASES, self, namespace=namespace, query=query, rng=rng)

    @property
    def held(self) -> bool:
        return now() < self._valid_until

    def become(self, role: Role) -> None:
        self.role, self._renew_at = role, 0.0
        self._recount()
        self._pulse.notify()

    async def refresh(self) -> None:
        await self.informer.resync()

    async def leave(self) -> None:
        async with self._writing:
            self._left, self._valid_until = True, 0.0
            lease = self._leases.get(self._name)
            if lease and lease.holder == self.identity:
                await self._delete(self._name, lease)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.informer.run(), name="follow leases")
            while not self.informer.synced:
                self.problem = self.informer.problem or self.problem
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        await self.informer.wait_synced()
            while True:
                self._recount()
                if now() >= self._renew_at and not self.standing_by:
                    await self._renew()
                    continue
                deadlines = [self._renew_at, self._valid_until, *(lease.expires for lease in self._leases.values())]
                await self._pulse.wait(min((time for time in deadlines if time > now()), default=None))

    # The sink of its own informer.

    def key(self, obj: Object) -> str:
        return str(obj["metadata"]["name"])

    def put(self, obj: Object) -> None:
        metadata, spec = obj["metadata"], obj.get("spec") or {}
        known, version = self._leases.get(self.key(obj)), int(metadata["resourceVersion"])
        if known is None or known.version < version:
            active = (metadata.get("annotations") or {}).get(ROLE_ANNOTATION) == _ROLE_FORMAT + Role.ACTIVE
            duration = spec.get("leaseDurationSeconds") or self._duration
            holder, uid = spec.get("holderIdentity") or "", metadata.get("uid", "")
            self._leases[self.key(obj)] = _Lease(holder, active, uid, version, duration, now())

    def remove(self, key: str) -> None:
        self._leases.pop(key, None)

    def reached(self, version: int) -> None:
        self._recount()
        self._pulse.notify()

    def _recount(self) -> None:
        alive = {name: lease for name, lease in self._leases.items() if lease.holder and now() < lease.expires}
        peers = {lease.holder: lease.active for lease in alive.values() if lease.holder != self.identity}
        self.standing_by = self._name in alive and alive[self._name].holder != self.identity
        if self.standing_by:
            self._valid_until = 0.0
        if self.held:
            peers[self.identity] = self.role is Role.ACTIVE
        elif not self.problem:
            self.problem = "its Lease has lapsed"
        live = tuple(sorted(peers))
        owners = tuple(replica for replica in live if peers[replica])
        if (live, owners) != (self.live, self.owners):
            if owners != self.owners:
                log.info("shards are shared anew", extra={"replicas": list(owners)})
            self.live, self.owners = live, owners
            self.on_change()

    async def _renew(self) -> None:
        sent = now()
        self._renew_at = sent + self._duration * _RENEW_AFTER
        try:
            async with self._writing:
                if self._left or not self.wanted():
                    return
                self.put(await self._write())
        except ApiError as error:
            self._failed(error)
            return
        self._backoff.reset()
        resumed = not self.held
        self._valid_until, self.problem = sent + self._duration * _TRUST_FOR, ""
        if resumed:
            self.term += 1
            # Whatever kept this replica from renewing may have kept it from seeing its peers renew.
            self._leases = {name: lease._replace(seen_at=now()) for name, lease in self._leases.items()}
            self._recount()
            self.on_change()
        for name, lease in list(self._leases.items()):
            if now() >= lease.expires and self._leases.get(name) is lease:
                await self._delete(name, lease)

    async def _write(self) -> Object:
        known = self._leases.get(self._name)
        self.tenure += not (known and known.holder == self.identity)
        advertised = {ADDRESS_ANNOTATION: ADDRESS_FORMAT + self.address} if self.address else {}
        # Without the uid, an update of a Lease that is gone would create it, as if nobody had held it meanwhile.
        guard = {"uid": known.uid, "resourceVersion": str(known.version)} if known else {}
        metadata = {
            "name": self._name,
            "labels": {INSTANCE_LABEL: self._instance},
            "annotations": {ROLE_ANNOTATION: _ROLE_FORMAT + self.role} | advertised,
        } | {field: value for field, value in guard.items() if value}
        seconds, renewed = math.ceil(self._duration), micro_timestamp(moment())
        spec = {"holderIdentity": self.identity, "leaseDurationSeconds": seconds, "renewTime": renewed}
        lease = {"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": metadata, "spec": spec}
        method, path = (
            ("PUT", LEASES.path(self._namespace, self._name)) if known else ("POST", LEASES.path(self._namespace))
        )
        return await self._api.call(method, path, lease, timeout=self._duration * _TRUST_FOR / 2)

    def _failed(self, error: ApiError) -> None:
        self._renew_at = now() + self._backoff.next()
        if error.status in (404, 409):
            self.informer.relist()
        if error.status == 404 or "UID in precondition" in error.message:
            self._valid_until = 0.0
            self.remove(self._name)
        problem = f"cannot write its Lease in namespace {self._namespace}: {error}"
        if not self.held and error.status != 409 and not self.problem.startswith("cannot"):
            log.warning("cannot write the Lease", extra={"cause": problem})
        if not self.held:
            self.problem = problem

    async def _delete(self, name: str, lease: _Lease) -> None:
        options = {"preconditions": {"resourceVersion": str(lease.version)}}
        with contextlib.suppress(ApiError):
            await self._api.call("DELETE", LEASES.path(self._namespace, name), options, timeout=1)
