"""The cluster that the scenes share, and their means of observing it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import orjson

from controlplane.errors import UserError
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.network import get
from controlplane.sandbox.replica import RouseProcess
from watchers.api.protocol import Object

T = TypeVar("T")

_POLL = 0.1


class SceneError(UserError):
    """The cluster did not do what a scene is there to show."""


class Stage:
    def __init__(self, sandbox: Sandbox, replicas: Sequence[RouseProcess], patience: float = 60) -> None:
        self.sandbox, self.api, self.replicas, self._patience = sandbox, sandbox.api, replicas, patience
        self.gangs: dict[str, list[Object]] = {}
        """The pods that scenes have submitted, by the name of their gang."""

    def say(self, line: str) -> None:
        print(f"   {line}", flush=True)

    def require(self, holds: object, otherwise: str) -> None:
        if not holds:
            raise SceneError(otherwise)

    async def until(self, observe: Callable[[], Awaitable[T | None]], what: str) -> T:
        """The first observation that is not empty."""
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
        """One for each of its pods that is bound."""
        return [node for pod in await self.pods(gang) if (node := pod["spec"].get("nodeName"))]

    async def bound(self, gang: str) -> str:
        """Waits until all of its pods are, and says where."""

        async def whole() -> list[str] | None:
            nodes = await self.nodes_of(gang)
            return nodes if len(nodes) == len(self.gangs[gang]) else None

        return ", ".join(sorted(set(await self.until(whole, f"gang {gang} to be bound"))))

    def why_url(self, gang: str, replica: int = 0) -> str:
        metadata = self.gangs[gang][0]["metadata"]
        return f"{self.replicas[replica].url}/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/why"

    async def parked(self, gang: str, reason: str) -> Object:
        """Waits until every replica gives this reason and the pods have been told. Returns the answer."""

        async def agreed() -> Object | None:
            replies = [await get(self.why_url(gang, index)) for index in range(len(self.replicas))]
            answers: list[Object] = [orjson.loads(text) if status == 200 else {} for status, text in replies]
            return answers[0] if all(answer.get("reason") == reason for answer in answers) else None

        async def told() -> bool:
            conditions = [each["status"].get("conditions") or [{}] for each in await self.pods(gang)]
            return all(each[0].get("status") == "False" for each in conditions)

        answer = await self.until(agreed, f"gang {gang} to be parked for {reason}")
        await self.until(told, f"the pods of gang {gang} to be told why they wait")
        return answer

    async def total(self, *metrics: str, **labels: str) -> int:
        """Summed over the replicas."""
        return int(sum([await replica.metric(name, **labels) for replica in self.replicas for name in metrics]))
