"""What a scheduler costs, measured from outside it."""

import asyncio
import ssl
from collections.abc import Container

import psutil
from prometheus_client.parser import text_string_to_metric_families

from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.network import get
from controlplane.sandbox.process import Process

_WRITE_VERBS = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
_IDLE_SHARE, _IDLE_SECONDS, _LONGEST_SETTLING = 0.03, 2, 300


def cpu_seconds(*processes: Process) -> float:
    times = [_running(process).cpu_times() for process in processes]
    return sum(spent.user + spent.system for spent in times)


def rss_megabytes(process: Process) -> float:
    return _running(process).memory_info().rss / 1e6


async def settle(*processes: Process) -> bool:
    """Waits for them to go idle, and returns whether they did within five minutes."""
    for _ in range(_LONGEST_SETTLING // _IDLE_SECONDS):
        before = cpu_seconds(*processes)
        await asyncio.sleep(_IDLE_SECONDS)
        if cpu_seconds(*processes) - before < _IDLE_SHARE * _IDLE_SECONDS * len(processes):
            return True
    return False


async def writes(sandbox: Sandbox, resources: Container[str] = ("pods", "bindings", "events")) -> float:
    """The API server's own count of write requests."""
    trust = ssl.create_default_context(cafile=sandbox.authority.certificate)
    trust.load_cert_chain(*sandbox.authority.client("loadtests", ["system:monitoring"]))
    status, page = await get(f"{sandbox.server_url}/metrics", trust)
    if status != 200:
        raise sandbox.api_server.failure(f"did not serve /metrics: {status or page}")
    requests = "\n".join(line for line in page.splitlines() if line.startswith("apiserver_request_total"))
    return sum(
        sample.value
        for family in text_string_to_metric_families(requests)
        for sample in family.samples
        if sample.labels["verb"] in _WRITE_VERBS and sample.labels["resource"] in resources
    )


def _running(process: Process) -> psutil.Process:
    if process.exit_code is not None:
        raise process.failure(f"exited with code {process.exit_code}")
    return psutil.Process(process.pid)
