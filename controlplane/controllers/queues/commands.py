"""Carries out Volcano's Commands that open and close a Queue. Those for Volcano Jobs are left where they are."""

from functools import partial
from typing import NamedTuple

from cache.model.queue import queue_id
from controlplane.controllers.context import Context
from controlplane.controllers.queues.elastic_status import is_closed
from controlplane.controllers.queues.stored import CLOSED_BY_PARENT, StoredQueue, patch_metadata, patch_status
from controlplane.kube.writers.events import Regarding
from watchers.api.protocol import ApiError, Kind, Object
from watchers.queues.queue_kinds import VOLCANO_QUEUE, Key
from watchers.queues.volcano import CLOSING, OPEN
from watchers.readers.fields import Fields
from watchers.readers.metadata import read_key, read_version

COMMANDS = Kind("bus.volcano.sh/v1alpha1", "commands")

_OPEN, _CLOSE = "OpenQueue", "CloseQueue"


class _Command(NamedTuple):
    version: int
    """The first field, so that commands kind in the order in which they were given."""
    regarding: Regarding
    action: str
    queue: str
    queue_uid: str


class Commands:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: dict[str, _Command] = {}
        self._under_way: set[str] = set()
        context.follow(COMMANDS, self)
        context.on_reshard.append(self._post)

    def key(self, obj: Object) -> str:
        return read_key(Fields(obj).child("metadata"))

    def put(self, obj: Object) -> None:
        root = Fields(obj)
        metadata, target, action = root.child("metadata"), root.child("target"), root.text("action")
        self.remove(self.key(obj))
        if action in (_OPEN, _CLOSE) and target.text("kind") == VOLCANO_QUEUE.name:
            if metadata.has("deletionTimestamp"):  # Done, and only kept by somebody's finalizer.
                return
            regarding = Regarding(COMMANDS.api_version, "Command", *map(metadata.text, ("namespace", "name", "uid")))
            command = _Command(read_version(metadata), regarding, action, target.text("name"), target.text("uid"))
            self._waiting[self.key(obj)] = command

    def remove(self, key: str) -> None:
        self._waiting.pop(key, None)

    def reached(self, version: int) -> None:
        self._post()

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
        current = await self._call("GET", path)
        if not current or current["metadata"]["uid"] != command.regarding.uid:
            return
        key = Key(VOLCANO_QUEUE, "", command.queue)
        if queue is None or command.queue_uid not in ("", queue["metadata"]["uid"]):
            self._warn(command.regarding, command, f"target: {key} does not exist")
        elif refusal := await self._apply(command, key, queue):
            self._warn(
                Regarding(key.kind.api.api_version, "Queue", "", key.name, queue["metadata"]["uid"]), command, refusal
            )
        await self._call("DELETE", path, {"preconditions": {"uid": command.regarding.uid}})

    async def _apply(self, command: _Command, key: Key, queue: Object) -> str:
        api, stored, closes = self._context.api, StoredQueue.read(queue), command.action == _CLOSE
        if key.name == "root" and closes:
            return f"{key} cannot be closed"
        parent = await self._read_queue(Fields(queue).child("spec").text("parent", "root"))
        waits = not closes and key.name != "root" and parent is not None and is_closed(StoredQueue.read(parent))
        if waits != stored.closed_by_parent:
            mark = {"annotations": {CLOSED_BY_PARENT: "true" if waits else "false"}}
            stored = StoredQueue.read(await patch_metadata(api, key.path, stored.version, mark))
        if waits:
            return f"{key} stays closed until its parent is opened"
        if closes != is_closed(stored):
            await patch_status(api, key.path, stored.version, {"state": CLOSING if closes else OPEN})
        return ""

    async def _read_queue(self, name: str) -> Object | None:
        """Read a Queue by field selector, because the name is a user's text and must not become part of a path."""
        escaped = name.translate({ord(special): f"\\{special}" for special in "\\,="})
        listed = await self._call("GET", VOLCANO_QUEUE.api.path(), query={"fieldSelector": f"metadata.name={escaped}"})
        return next(iter(listed["items"]), None) if listed else None

    async def _call(
        self, method: str, path: str, body: object = None, query: dict[str, str] | None = None
    ) -> Object | None:
        try:
            return await self._context.api.call(method, path, body, query=query)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def _warn(self, regarding: Regarding, command: _Command, note: str) -> None:
        self._context.events.post(regarding, "CommandRefused", command.action, note, warns=True)
