"""Membership through Leases. Expiry is judged by when a renewal was seen, so clocks need not agree."""

import asyncio
import contextlib
import logging
import math
from random import Random
from typing import NamedTuple

from controlplane.kube.labels import ADDRESS_ANNOTATION, INSTANCE_LABEL
from controlplane.kube.writers.timestamps import micro_timestamp, moment
from controlplane.runtime.pulse import Pulse, now
from controlplane.scheduler.replication.members import Members, Role
from watchers.api.kinds import LEASES
from watchers.api.protocol import Api, ApiError, Object
from watchers.backoff import Backoff
from watchers.informers.informer import Informer

log = logging.getLogger(__name__)

ROLE_ANNOTATION = "rouse.scheduler/role"
_ROLE_FORMAT = _ADDRESS_FORMAT = "v1:"
_FALLBACK_SUFFIX = "/fallback"
"""Appended to the name of a leader that has left Redis, so that no peer takes it for that member in Redis."""

# Fractions of the duration. A holder gives up well before its peers give it up, so its last requests can land.
_RENEW_AFTER = 0.2
_TRUST_FOR = 0.7
_ASK_AGAIN_AFTER = 0.01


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


def renewed_lease(metadata: Object, holder: str, duration: float) -> Object:
    spec = {
        "holderIdentity": holder,
        "leaseDurationSeconds": math.ceil(duration),
        "renewTime": micro_timestamp(moment()),
    }
    return {"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": metadata, "spec": spec}


class LeaseMembers(Members):
    """Replicas that use Redis each have a Lease. With `exclusive`, or after `fall_back`, they contend for the leader's.

    Each kind writes its Lease and then lists the others before it admits, so the two never work at the same time.
    """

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
        self._leader_name, self._own_name = f"{instance}-leader", f"{instance}-{identity}"
        self._name = self._leader_name if exclusive else self._own_name
        self._leases: dict[str, _Lease] = {}
        self._valid_until = self._renew_at = 0.0
        self._left = False
        self._writing = asyncio.Lock()
        self._pulse = Pulse()
        self._backoff = Backoff(cap=duration * _RENEW_AFTER / 2, rng=rng)
        query = {"labelSelector": f"{INSTANCE_LABEL}={instance}"}
        self.informer = Informer(api, LEASES, self, namespace=namespace, query=query, rng=rng)
        self.informer.ends_on_restore = True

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
            self._left = True
            await self._give_up()

    async def fall_back(self, *, cleanly: bool) -> None:
        """Contend for the leader's Lease. This replica's own is left to expire, unless it leaves `cleanly`.

        Leaving cleanly means that no bind is on its way."""
        async with self._writing:
            self._valid_until = 0.0
            if cleanly:
                await self._give_up()
            self._turn_to(self._leader_name)

    async def rejoin(self) -> None:
        """Return to this replica's own Lease.

        A leader takes that before it gives up the leader's, so that its reservations stay valid."""
        async with self._writing:
            self._turn_to(self._own_name)
            if self.held and not await self._take():
                self._valid_until = 0.0
            self._recount()

    async def delete_leader_lease(self, version: int) -> None:
        await self._delete(self._leader_name, version)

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
            holder = holder.removesuffix(_FALLBACK_SUFFIX)
            self._leases[self.key(obj)] = _Lease(holder, active, uid, version, duration, now())

    def remove(self, key: str) -> None:
        self._leases.pop(key, None)

    def reached(self, version: int) -> None:
        self._recount()
        self._pulse.notify()

    @property
    def _exclusive(self) -> bool:
        return self._name == self._leader_name

    def _turn_to(self, name: str) -> None:
        self._name, self._renew_at = name, 0.0
        self.fallen_back = self._exclusive
        self._recount()
        self._pulse.notify()

    def _recount(self) -> None:
        alive = {name: lease for name, lease in self._leases.items() if lease.holder and now() < lease.expires}
        peers = {lease.holder: lease.active for lease in alive.values() if lease.holder != self.identity}
        taken = {name for name, lease in alive.items() if lease.holder != self.identity}
        if self._name in taken:
            self._valid_until = 0.0
        self.standing_by = self._name in taken or (self._exclusive and bool(peers) and not self.held)
        leader = None if self._exclusive else self._leases.get(self._leader_name)
        before = self.live, self.owners, self.leader_version, self.has_other_leader
        self.leader_version, self.has_other_leader = leader.version if leader else 0, self._leader_name in taken
        if self.held:
            peers[self.identity] = self.role is Role.ACTIVE
        elif not self.problem:
            self.problem = "its Lease has lapsed"
        live = tuple(sorted(peers))
        owners = tuple(replica for replica in live if peers[replica])
        if (live, owners, self.leader_version, self.has_other_leader) != before:
            if owners != self.owners:
                log.info("shards are shared anew", extra={"replicas": list(owners)})
            self.live, self.owners = live, owners
            self.on_change()

    async def _renew(self) -> None:
        if self._exclusive and not self.held and self._wants_lease:
            await self.refresh()  # Taking the leader's Lease stops any peer that a lagging watch has hidden.
        async with self._writing:
            if not self._wants_lease:
                self._renew_at = now() + self._duration * _ASK_AGAIN_AFTER
                return
            if not await self._take():
                return
        for name, lease in list(self._leases.items()):
            if now() >= lease.expires and self._leases.get(name) is lease and name != self._leader_name:
                await self._delete(name, lease.version)

    @property
    def _wants_lease(self) -> bool:
        """Whether to take or renew the Lease. A leader gives way to replicas that use Redis, by letting it expire."""
        gives_way = self._exclusive and any(replica != self.identity for replica in self.live)
        return not (self._left or gives_way) and self.wanted()

    async def _take(self) -> bool:
        """Write the Lease, and return whether that is known to have worked."""
        sent = now()
        self._renew_at = sent + self._duration * _RENEW_AFTER
        try:
            self.put(await self._write(self.identity + _FALLBACK_SUFFIX * self.fallen_back))
        except ApiError as error:
            self._failed(error)
            return False
        self._backoff.reset()
        resumed = not self.held
        self._valid_until, self.problem = sent + self._duration * _TRUST_FOR, ""
        if resumed:
            self.term += 1
            if not self._exclusive:
                # Whatever kept this replica from renewing may have kept it from seeing its peers renew.
                peers = (name for name in self._leases if name != self._leader_name)
                self._leases |= {name: self._leases[name]._replace(seen_at=now()) for name in peers}
            self._recount()
            self.on_change()
        return True

    async def _give_up(self) -> None:
        self._valid_until = 0.0
        lease = self._leases.get(self._name)
        if not (lease and lease.holder == self.identity):
            return
        if self.fallen_back:  # The Lease must stay, as the sign that the ledger in Redis is out of date.
            with contextlib.suppress(ApiError):
                await self._write(holder="")
        else:
            await self._delete(self._name, lease.version)

    async def _write(self, holder: str) -> Object:
        known = self._leases.get(self._name)
        self.tenure += not (known and known.holder == self.identity)
        advertised = {ADDRESS_ANNOTATION: _ADDRESS_FORMAT + self.address} if self.address else {}
        # Without the uid, an update of a Lease that is gone would create it, as if nobody had held it meanwhile.
        guard = {"uid": known.uid, "resourceVersion": str(known.version)} if known else {}
        role = Role.ACTIVE if self.fallen_back else self.role  # Peers must stop before a leader's first admission.
        metadata = {
            "name": self._name,
            "labels": {INSTANCE_LABEL: self._instance},
            "annotations": {ROLE_ANNOTATION: _ROLE_FORMAT + role} | advertised,
        } | {field: value for field, value in guard.items() if value}
        lease = renewed_lease(metadata, holder, self._duration)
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

    async def _delete(self, name: str, version: int) -> None:
        options = {"preconditions": {"resourceVersion": str(version)}}
        with contextlib.suppress(ApiError):
            await self._api.call("DELETE", LEASES.path(self._namespace, name), options, timeout=1)
