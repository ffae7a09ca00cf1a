"""The cluster that the scenes share, and their means of observing it."""

import asyncio
import os
import shlex
import shutil
import sys
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

import orjson

from controlplane.cli.demo.collector import TraceCollector
from controlplane.runtime.errors import UserError
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.network import get
from controlplane.sandbox.process import Process
from controlplane.sandbox.replica import RouseProcess
from watchers.api.protocol import Object

T = TypeVar("T")

PROGRAM = sys.executable, "-m", "controlplane.cli"

_POLL = 0.1


class SceneError(UserError):
    """The cluster did not do what a scene is there to show."""


class Scene(NamedTuple):
    title: str
    play: Callable[["Stage"], Awaitable[None]]


class Stage:
    def __init__(
        self, sandbox: Sandbox, replicas: Sequence[RouseProcess], collector: TraceCollector, patience: float = 60
    ) -> None:
        self.collector, self.folder = collector, sandbox.folder
        self.sandbox, self.api, self.replicas, self._patience = sandbox, sandbox.api, replicas, patience
        self.gangs: dict[str, list[Object]] = {}
        """The pods that scenes have submitted, by the name of their gang."""

    def say(self, line: str) -> None:
        print(f"   {line}".rstrip(), flush=True)

    def require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise SceneError(otherwise)

    async def until(self, observe: Callable[[], Awaitable[T | None]], what: str) -> T:
        """Return the first observation that is not empty."""
        try:
            async with asyncio.timeout(self._patience):
                while not (seen := await observe()):
                    await asyncio.sleep(_POLL)
                return seen
        except TimeoutError:
            raise SceneError(f"waited {self._patience:g} s in vain for {what}") from None

    async def submit(self, gang: str, pods: list[Object], group: Object | None = None) -> None:
        self.gangs[gang] = pods
        await manifests.create_all(self.api, [group, *pods] if group else pods)

    async def pods(self, gang: str) -> list[Object]:
        return [await manifests.read(self.api, pod) for pod in self.gangs[gang]]

    async def nodes_of(self, gang: str) -> list[str]:
        """Return the node of each of the gang's pods that is bound."""
        return [node for pod in await self.pods(gang) if (node := pod["spec"].get("nodeName"))]

    async def bound(self, gang: str) -> str:
        """Wait until all the gang's pods are bound, and return their nodes as text."""

        async def whole() -> list[str] | None:
            nodes = await self.nodes_of(gang)
            return nodes if len(nodes) == len(self.gangs[gang]) else None

        return ", ".join(sorted(set(await self.until(whole, f"gang {gang} to be bound"))))

    def why_url(self, work: Object, replica: int = 0) -> str:
        namespace, name = work["metadata"]["namespace"], work["metadata"]["name"]
        return f"{self.replicas[replica].url}/api/v1/namespaces/{namespace}/{work['kind'].lower()}s/{name}/why"

    async def answer(self, work: Object, replica: int = 0) -> Object:
        status, text = await get(self.why_url(work, replica))
        return dict(orjson.loads(text)) if status == 200 else {}

    async def settled(self, work: Object, reason: str | None) -> Object:
        """Wait until every replica gives this reason or, for None, says that the work has nodes. Return the answer."""

        async def agreed() -> Object | None:
            answers = [await self.answer(work, index) for index in range(len(self.replicas))]
            fitting = (each.get("reason") == reason if reason else each.get("nodes") for each in answers)
            return answers[0] if all(fitting) else None

        return await self.until(
            agreed, f"{work['metadata']['name']} to {f'be parked for {reason}' if reason else 'run'}"
        )

    async def parked(self, gang: str, reason: str) -> Object:
        """Wait until every replica gives this reason and the pods have been told. Return the answer."""

        async def told() -> bool:
            conditions = [each["status"].get("conditions") or [{}] for each in await self.pods(gang)]
            return all(each[0].get("status") == "False" for each in conditions)

        answer = await self.settled(self.gangs[gang][0], reason)
        await self.until(told, f"the pods of gang {gang} to be told why they wait")
        return answer

    async def rouse(self, *arguments: str, exits: Collection[int] = (0,)) -> None:
        """Run a command as a user would, in the sandbox's folder, and show it with all that it prints."""
        typed = shlex.join(["rouse", *arguments])
        self.say("")
        self.say(f"$ {typed}")
        # The user's own ROUSE_* settings are meant for another cluster.
        env = {name: value for name, value in os.environ.items() if not name.startswith("ROUSE_")}
        env |= {
            "KUBECONFIG": str(self.sandbox.kubeconfig),
            "COLUMNS": str(shutil.get_terminal_size((120, 24)).columns - 3),
        }
        in_folder = "/bin/sh", "-c", 'cd "$0" && exec "$@"', self.folder
        command = Process(f"rouse-{arguments[0]}", [*in_folder, *PROGRAM, *arguments], self.folder, env)
        try:
            code = await command.wait(self._patience)
        finally:
            command.kill()
        for line in command.log.rstrip().splitlines():
            self.say(line)
        self.require(code in exits, f"`{typed}` exited with code {code}")

    async def total(self, *metrics: str, **labels: str) -> int:
        """Return the sum of these metrics over the replicas."""
        return int(sum([await replica.metric(name, **labels) for replica in self.replicas for name in metrics]))
