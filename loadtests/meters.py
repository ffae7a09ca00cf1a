"""What a scheduler costs, measured from outside it."""

import asyncio
import math
import ssl
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.network import get
from controlplane.sandbox.process import Process

_WRITE_VERBS = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
_IDLE_SHARE = 0.03


def cpu_seconds(*processes: Process) -> float:
    times = [_running(process).cpu_times() for process in processes]
    return sum(spent.user + spent.system for spent in times)


def cpu_seconds_beside(sandbox: Sandbox) -> dict[str, float]:
    """Of those that share the cores with a scheduler. The harness is this process."""
    children = psutil.Process().children()
    etcd = [each.cpu_times() for each in children if each.name() == sandbox.binaries.etcd.name]
    return {
        "api_server": cpu_seconds(sandbox.api_server),
        "etcd": sum(spent.user + spent.system for spent in etcd),
        "harness": time.process_time(),
    }


def cpu_beside_since(sandbox: Sandbox, before: dict[str, float], count: int, unit: str) -> dict[str, float]:
    spent = cpu_seconds_beside(sandbox)
    return {f"{name}_cpu_ms_per_{unit}": 1000 * (spent[name] - before[name]) / count for name in spent}


def rss_megabytes(process: Process) -> float:
    return _running(process).memory_info().rss / 1e6


def peak_rss_megabytes(process: Process) -> float:
    """Since its start, as the kernel has seen it."""
    status = Path(f"/proc/{_running(process).pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


async def settle(*processes: Process, window: float = 2, limit: float = 300) -> bool:
    """Waits for them to be idle for `window` seconds, and returns whether they were within `limit`."""
    for _ in range(math.ceil(limit / window)):
        before = cpu_seconds(*processes)
        await asyncio.sleep(window)
        if cpu_seconds(*processes) - before < _IDLE_SHARE * window * len(processes):
            return True
    return False


async def writes(sandbox: Sandbox, resources: Iterable[str] = ("pods", "bindings", "events")) -> float:
    counts = await writes_by_resource(sandbox)
    return sum(counts[resource] for resource in resources)


async def writes_by_resource(sandbox: Sandbox) -> Counter[str]:
    """The API server's own count of write requests."""
    trust = ssl.create_default_context(cafile=sandbox.authority.certificate)
    trust.load_cert_chain(*sandbox.authority.client("loadtests", ["system:monitoring"]))
    status, page = await get(f"{sandbox.server_url}/metrics", trust)
    if status != 200:
        raise sandbox.api_server.failure(f"did not serve /metrics: {status or page}")
    requests = "\n".join(line for line in page.splitlines() if line.startswith("apiserver_request_total"))
    counts = Counter[str]()
    for family in text_string_to_metric_families(requests):
        for sample in family.samples:
            if sample.labels["verb"] in _WRITE_VERBS:
                counts[sample.labels["resource"]] += int(sample.value)
    return counts


def _running(process: Process) -> psutil.Process:
    if process.exit_code is not None:
        raise process.failure(f"exited with code {process.exit_code}")
    return psutil.Process(process.pid)
