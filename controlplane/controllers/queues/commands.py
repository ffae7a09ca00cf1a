"""Carries out Volcano's Commands that open and close a Queue. Those for Volcano Jobs are left where they are."""

from functools import partial
from typing import NamedTuple

from cache.model.queue import queue_id
from controlplane.controllers.context import Context
from controlplane.controllers.queues.elastic_status import is_closed
from controlplane.controllers.queues.stored import CLOSED_BY_PARENT, StoredQueue, patch_status
from controlplane.kube.requests import patch_at, unless_missing
from controlplane.kube.writers.events import Regarding
from watchers.api.protocol import Kind, Object
from watchers.informers.store import RecordStore
from watchers.queues.queue_kinds import VOLCANO_QUEUE, Key
from watchers.queues.volcano import CLOSING, OPEN
from watchers.readers.fields import Fields
from watchers.readers.metadata import read_version

COMMANDS = Kind("bus.volcano.sh/v1alpha1", "commands")

_OPEN, _CLOSE = "OpenQueue", "CloseQueue"


class _Command(NamedTuple):
    version: int
    """The first field, so that commands sort in the order in which they were given."""
    regarding: Regarding
    action: str
    queue: str
    queue_uid: str


def _read_command(obj: Object) -> _Command | None:
    root = Fields(obj)
    metadata, target, action = root.child("metadata"), root.child("target"), root.text("action")
    done = metadata.has("deletionTimestamp")  # It is only kept by somebody's finalizer.
    if done or action not in (_OPEN, _CLOSE) or target.text("kind") != VOLCANO_QUEUE.name:
        return None
    regarding = Regarding(COMMANDS.api_version, "Command", *map(metadata.text, ("namespace", "name", "uid")))
    return _Command(read_version(metadata), regarding, action, target.text("name"), target.text("uid"))


class Commands:
    def __init__(self, context: Context) -> None:
        store = RecordStore(_read_command, on_reached=self._post)
        self._context, self._api, self._waiting = context, context.api, store.records
        own = context.settings.namespace
        self._trusted = sorted({"default", "volcano-system", own, *context.settings.command_namespaces})
        self._under_way: set[str] = set()
        context.follow(COMMANDS, store)
        context.on_reshard.append(self._post)

    def _post(self) -> None:
        for queue in dict.fromkeys(command.queue for command in self._waiting.values()):
            if self._is_ours(queue):
                self._context.outbox.post_status((COMMANDS, queue), partial(self._serve, queue))

    def _is_ours(self, queue: str) -> bool:
        context = self._context
        rivalled = context.rivals.volcano_controller or context.rivals.volcano_scheduler
        return context.may_write() and not rivalled and context.owns(queue_id(VOLCANO_QUEUE.name, queue))

    async def _serve(self, queue: str) -> None:
        if queue in self._under_way:
            return
        self._under_way.add(queue)
        try:
            while self._is_ours(queue):
                waiting = [(command, key) for key, command in self._waiting.items() if command.queue == queue]
                if not waiting:
                    return
                command, key = min(waiting)
                await self._carry_out(command)
                if self._waiting.get(key) == command:
                    del self._waiting[key]
        finally:
            self._under_way.remove(queue)

    async def _carry_out(self, command: _Command) -> None:
        path = COMMANDS.path(command.regarding.namespace, command.regarding.name)
        # The queue is read first. If a peer finishes this command and a later one meanwhile, its version has moved on.
        queue = await self._read_queue(command.queue)
        current = await unless_missing(self._api.call("GET", path))
        if not current or current["metadata"]["uid"] != command.regarding.uid:
            return
        key = Key(VOLCANO_QUEUE, "", command.queue)
        if command.regarding.namespace not in self._trusted:
            note = f"A Queue is opened or closed only from {', '.join(self._trusted)}; see command-namespace"
            self._warn(command.regarding, command, note)
        elif queue is None or command.queue_uid not in ("", queue["metadata"]["uid"]):
            self._warn(command.regarding, command, f"target: {key} does not exist")
        elif refusal := await self._apply(command, key, queue):
            self._warn(
                Regarding(key.kind.api.api_version, "Queue", "", key.name, queue["metadata"]["uid"]), command, refusal
            )
        await unless_missing(self._api.call("DELETE", path, {"preconditions": {"uid": command.regarding.uid}}))

    async def _apply(self, command: _Command, key: Key, queue: Object) -> str:
        """Open or close the Queue. Return why that was refused, or the empty string."""
        api, stored, closes = self._api, StoredQueue.read(queue), command.action == _CLOSE
        if key.name == "root" and closes:
            return f"{key} cannot be closed"
        parent = await self._read_queue(Fields(queue).child("spec").text("parent", "root"))
        waits = not closes and key.name != "root" and parent is not None and is_closed(StoredQueue.read(parent))
        if waits != stored.closed_by_parent:
            mark = {"annotations": {CLOSED_BY_PARENT: "true" if waits else "false"}}
            stored = StoredQueue.read(await patch_at(api, key.path, stored.version, {"metadata": mark}))
        if waits:
            return f"{key} stays closed until its parent is opened"
        if closes != is_closed(stored):
            await patch_status(api, key.path, stored.version, {"state": CLOSING if closes else OPEN})
        return ""

    async def _read_queue(self, name: str) -> Object | None:
        """Read a Queue by field selector, because the name is a user's text and must not become part of a path."""
        escaped = name.translate({ord(special): f"\\{special}" for special in "\\,="})
        query = {"fieldSelector": f"metadata.name={escaped}"}
        listed = await unless_missing(self._api.call("GET", VOLCANO_QUEUE.api.path(), query=query))
        return next(iter(listed["items"]), None) if listed else None

    def _warn(self, regarding: Regarding, command: _Command, note: str) -> None:
        self._context.events.post(regarding, "CommandRefused", command.action, note, warns=True)
