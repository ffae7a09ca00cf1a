"""`rouse run` as a child of the sandbox, seen from outside as an operator would see it."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.network import LOOPBACK, get


class RouseProcess:
    """Starts at once. `async with RouseProcess(sandbox, *flags)` also waits until it is ready, and stops it after.

    It uses the sandbox's admin kubeconfig and Redis unless given others; `redis_url=""` runs it without Redis.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        *flags: object,
        kubeconfig: Path | None = None,
        redis_url: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.port = sandbox.reserve_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        redis_url = sandbox.redis_url if redis_url is None else redis_url
        # The user's own settings are meant for another cluster, as are those of a pod that the sandbox runs in.
        foreign = "ROUSE_", "KUBERNETES_SERVICE_"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        self.process = sandbox.spawn(
            f"rouse-{self.port}",
            *(sys.executable, "-m", "controlplane.cli", "run", "--kubeconfig", kubeconfig or sandbox.kubeconfig),
            *(("--redis-url", redis_url) if redis_url else ()),
            *("--listen", f"{LOOPBACK}:{self.port}", *flags),
            env={**inherited, **(env or {})},
        )

    async def __aenter__(self) -> Self:
        try:
            await self.wait_ready()
        except BaseException:
            self.kill()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def ready(self) -> bool:
        status, _ = await get(f"{self.url}/readyz")
        return status == 200

    async def wait_ready(self, seconds: float = 60) -> None:
        await self.process.wait_until(self.ready, seconds)

    async def metric(self, name: str, **labels: str) -> float:
        """Return the sum over all label sets that include `labels`. A series that has not appeared yet counts as 0."""
        status, text = await get(f"{self.url}/metrics")
        if status != 200:
            raise self.process.failure(f"did not serve /metrics: {status or text}")
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    @property
    def log(self) -> str:
        return self.process.log

    def signal(self, number: int) -> None:
        self.process.signal(number)

    def kill(self) -> None:
        self.process.kill()

    async def stop(self, seconds: float = 30) -> int:
        return await self.process.stop(seconds)
