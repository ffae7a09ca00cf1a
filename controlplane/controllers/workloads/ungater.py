"""Lifts the gates of a started job's pods: each gets its domain, or its place in an elastic job."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from cache.model.selectors import Labels
from cache.model.workload import Admission, Workload
from cache.state.counts import drop_from
from controlplane.controllers.context import Context
from controlplane.controllers.workloads.additions import ConflictError, add, has_gate
from controlplane.controllers.workloads.facts import Facts
from controlplane.controllers.workloads.inventory import Inventory
from controlplane.controllers.workloads.places import pin, places_of, selector_of
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.step_queue import StepQueue
from controlplane.controllers.workloads.steps import Event, Step, Write, regarding
from controlplane.controllers.workloads.writer import Writer
from controlplane.runtime.pulse import wall
from watchers.api.kinds import PODS
from watchers.api.protocol import Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads.members import Key
from watchers.workloads.mirror import Mirror, pack, unpack
from watchers.workloads.pods import is_gated
from watchers.workloads.progress import pod_finished

_WRITES_AT_ONCE = 64
_LOOK_AGAIN = 2.0  # seconds; a pod can be seen before its Workload's admission, or before its node
_LOST = (
    "Pods of the pod set {} stay gated, since the nodes that were assigned to them are gone or have lost their labels. "
    "Deactivate and activate the Workload to have it assigned afresh"
)


class _Pod(NamedTuple):
    pod_set: str
    selector: Labels
    packed: bytes
    """The whole object, while it has the gate."""


class Ungater:
    def __init__(self, context: Context, inventory: Inventory, may_write: Callable[[], bool]) -> None:
        self._context, self._inventory, self._may_write = context, inventory, may_write
        self._keys: dict[str, Key] = {}
        self._live: dict[Key, dict[str, _Pod]] = {}
        self._gated: dict[Key, dict[str, _Pod]] = {}
        self._told_lost: dict[Key, set[str]] = {}
        self._steps = StepQueue(self._decide, self._take, after_pass=lambda: None, object_of=inventory.object_of)
        mirror = Mirror(self._put)
        self._informer = context.follow(PODS, mirror, optional=False, query={"labelSelector": kueue_keys.POD_SET_LABEL})
        self._writer = Writer(context, {PODS: mirror})
        self._facts = Facts(context.state.queues)
        inventory.listeners.append(lambda keys: self._steps.enqueue(key for key in keys if self._concerns(key)))
        context.on_reshard.append(lambda: self._steps.enqueue(self._gated))

    async def run(self) -> None:
        await self._informer.wait_synced()
        await self._steps.run()

    def _concerns(self, key: Key) -> bool:
        return key in self._gated or key in self._live

    def _put(self, uid: str, obj: Object | None) -> None:
        if old := self._keys.pop(uid, None):
            drop_from(self._live, old, uid)
            drop_from(self._gated, old, uid)
        pod = Fields(obj or {})
        metadata = pod.child("metadata")
        key = metadata.text("namespace"), metadata.child("annotations").text(kueue_keys.WORKLOAD_ANNOTATION)
        # One that still has the admission gate is told its domain as that is lifted.
        if obj and key[1] and not (metadata.has("deletionTimestamp") or pod_finished(pod) or is_gated(pod)):
            packed = pack({"apiVersion": "v1", "kind": "Pod"} | obj) if has_gate(pod) else b""
            known = _Pod(metadata.child("labels").text(kueue_keys.POD_SET_LABEL), selector_of(obj), packed)
            self._keys[uid] = key
            (self._gated if packed else self._live).setdefault(key, {})[uid] = known
        if waiting := [each for each in (old, key) if each and each in self._gated]:
            self._steps.enqueue(waiting)
        stored = self._inventory.workload(old or key)
        if stored and (workload := self._context.state.workloads.by_uid.get(stored.uid)) and workload.resizes:
            self._inventory.changed([stored.key])

    def _decide(self, key: Key) -> Step | None:
        state, gated, stored = self._context.state, self._gated.get(key), self._inventory.workload(key)
        workload = state.workloads.by_uid.get(stored.uid) if stored else None
        if workload and workload.amended_at and workload.admission:
            self._mark_misplaced(key, workload, workload.admission)
        if not gated:
            self._told_lost.pop(key, None)
            return None
        self._steps.enqueue_after(key, _LOOK_AGAIN)
        if not (stored and workload and self._may_write() and self._context.owns(state.workload_shard(workload))):
            return None
        if (
            workload.uid in state.repairs.lacking
            and state.repairs.enabled
            and not all(t.pod.ours for t in workload.templates)
        ):
            return None  # Another scheduler's pod would be sent to the node that is lost.
        record = Record(unpack(stored.packed), wall())
        if not record.admitted or record.evicted or record.finished:
            return None
        writes = []
        for name in sorted({each.pod_set for each in gated.values()}):
            pods = {uid: unpack(each.packed) for uid, each in gated.items() if each.pod_set == name}
            if workload.resizes:
                pods = self._with_places(record, workload, name, pods)
            started = (each.selector for each in self._live.get(key, {}).values() if each.pod_set == name)
            places = places_of(state, record, name)
            domains = places.assign(list(pods.values()), started) if places else {uid: {} for uid in pods}
            if places and places.lost and not domains:
                self._tell_lost(key, record, name)
            for uid, domain in islice(domains.items(), _WRITES_AT_ONCE):
                pin(pods[uid], domain)
                writes.append(Write("PUT", PODS, pods[uid]))
        return Step(writes, preconditions=[record.precondition]) if writes else None

    def _with_places(self, record: Record, workload: Workload, name: str, pods: dict[str, Object]) -> dict[str, Object]:
        """Return the pods that the admission covers. Give them their flavors, which an empty pod set lacked."""
        admitted = self._context.state.workloads.admitted.get(workload.uid)
        assignment = next(
            (each for each in (workload.admission.sets if workload.admission else ()) if each.name == name), None
        )
        if not (admitted and assignment) or self._context.state.reservations.assumed_for(workload.uid):
            return {}
        covered = {uid: pod for uid, pod in pods.items() if uid in admitted.covered.get(name, ())}
        for pod in covered.values():
            with suppress(ConflictError):  # Its template has the flavor as it was when the job started.
                add(pod, record, assignment, self._facts)
        return covered

    def _mark_misplaced(self, key: Key, workload: Workload, admission: Admission) -> None:
        """Mark for replacement the waiting pods that are pinned to nodes which a repair has given up."""
        state, assigned = self._context.state, {each.name: each.nodes for each in admission.sets}
        for uid, known in self._live.get(key, {}).items():
            pod, nodes = state.pods.get(uid), assigned.get(known.pod_set)
            if pod and nodes and known.selector and not pod.node and pod.created <= workload.amended_at:
                labels = (node.labels for name, _ in nodes if (node := state.nodes.get(name)))
                if not any(known.selector.items() <= each.items() for each in labels):
                    state.repairs.note_misplaced(uid)

    def _tell_lost(self, key: Key, record: Record, pod_set: str) -> None:
        if pod_set not in (told := self._told_lost.setdefault(key, set())):
            told.add(pod_set)
            self._writer.post(Event(regarding(record.obj), "TopologyLost", _LOST.format(pod_set), warns=True))

    async def _take(self, _: Key, step: Step) -> None:
        if self._may_write():
            await self._writer.take(step)
