"""The faults: drawn from a seed, in episodes whose faults overlap, and dealt to three replicas and their servers."""

import asyncio
import re
import signal
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from enum import StrEnum
from random import Random
from typing import NamedTuple

from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.replica import RouseProcess
from loadtests.chaos.redis_faults import FaultyRedis

REPLICAS = 3
RECOVERY_LIMIT = 90.0
_OVERLAP = 0.4
_LARGEST_EPISODE = 4


class Kind(StrEnum):
    KILL = "kill"
    SHORT_FREEZE = "short-freeze"
    LONG_FREEZE = "long-freeze"
    CLEAN_RESTART = "clean-restart"
    REDIS_FLUSH = "redis-flush"
    REDIS_RESTART = "redis-restart"
    REDIS_FAILOVER = "redis-failover"
    API_RESTART = "api-restart"


class Fault(NamedTuple):
    kind: Kind
    replica: int
    delay: float
    """Seconds from the start of its episode."""
    severity: float
    """From 0 to 1: how long it lasts, within the range of its kind."""

    @property
    def target(self) -> str:
        server = self.kind.partition("-")[0]
        return server if server in ("redis", "api") else f"replica {self.replica}"


def draw_episodes(count: int, kinds: Sequence[Kind], rng: Random) -> list[list[Fault]]:
    """From a shuffled deck, so that even a short run has every kind."""
    episodes: list[list[Fault]] = []
    deck: list[Kind] = []
    for _ in range(count):
        deck = deck or rng.sample(kinds, len(kinds))
        if not episodes or len(episodes[-1]) == _LARGEST_EPISODE or rng.random() > _OVERLAP:
            episodes.append([])
        episodes[-1].append(Fault(deck.pop(), rng.randrange(REPLICAS), rng.random(), rng.random()))
    return episodes


class Saboteur:
    def __init__(
        self, sandbox: Sandbox, redis: FaultyRedis, flags: Sequence[str], lease: float, note: Callable[[str], None]
    ) -> None:
        self._sandbox, self._redis, self._flags, self._lease, self._note = sandbox, redis, flags, lease, note
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self.all_replicas: list[RouseProcess] = []
        self.replicas = [self._start_replica() for _ in range(REPLICAS)]
        self.dealt = Counter[Kind]()
        self.unclean_stops: list[str] = []

    async def deal(self, episode: Sequence[Fault]) -> None:
        """Returns once every fault is over. Faults with the same target take turns."""
        async with asyncio.TaskGroup() as tasks:
            for fault in episode:
                tasks.create_task(self._deal(fault))

    async def stop(self, replica: RouseProcess) -> None:
        if code := await replica.stop():
            self.unclean_stops.append(f"{replica.process.name} exited with code {code} after SIGTERM")

    async def _deal(self, fault: Fault) -> None:
        await asyncio.sleep(fault.delay)
        async with self._turns[fault.target]:
            replica = self.replicas[fault.replica] if fault.target.startswith("replica") else None
            victim = replica.process.name if replica else fault.target
            # The worst moment is between a claim and its binds, which chance alone would seldom hit.
            await self._redis.next_entry(_identity(replica) if replica else "")
            self._note(f"{fault.kind} of {victim} begins")
            self.dealt[fault.kind] += 1
            await self._inflict(fault)
            self._note(f"{fault.kind} of {victim} is over")

    async def _inflict(self, fault: Fault) -> None:
        replica, severity = self.replicas[fault.replica], fault.severity
        match fault.kind:
            case Kind.KILL:
                replica.kill()
                await self._replace(fault.replica)
            case Kind.CLEAN_RESTART:
                await self.stop(replica)
                await self._replace(fault.replica)
            case Kind.SHORT_FREEZE:
                await _freeze(replica, self._lease * (0.05 + 0.75 * severity))
            case Kind.LONG_FREEZE:
                await _freeze(replica, self._lease * (1.1 + 0.7 * severity))
            case Kind.REDIS_FLUSH:
                await self._redis.flush()
            case Kind.REDIS_RESTART:
                await self._redis.restart_empty(self._lease * severity)
            case Kind.REDIS_FAILOVER:
                await self._redis.fail_over(0.5 + 1.5 * severity)
            case Kind.API_RESTART:
                await self._sandbox.restart_api_server()

    async def _replace(self, index: int) -> None:
        self.replicas[index] = self._start_replica()
        await self.replicas[index].wait_ready(RECOVERY_LIMIT)

    def _start_replica(self) -> RouseProcess:
        self.all_replicas.append(RouseProcess(self._sandbox, *self._flags))
        return self.all_replicas[-1]


def _identity(replica: RouseProcess) -> str:
    logged = re.search(r'"replica":"([^"]+)"', replica.log)
    return logged[1] if logged else ""


async def _freeze(replica: RouseProcess, seconds: float) -> None:
    replica.signal(signal.SIGSTOP)
    await asyncio.sleep(seconds)
    replica.signal(signal.SIGCONT)
