"""Runs the chart's pods as local processes, each with its own ServiceAccount's token."""

import asyncio
import os
import ssl
import sys
from contextlib import asynccontextmanager, suppress

from controlplane.kube.requests import unless_missing
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.network import LOOPBACK, get
from tests.e2e import chart
from tests.e2e.cluster import Cluster
from watchers.api.kinds import PODS
from watchers.api.protocol import STRATEGIC_PATCH, ApiError

_RUNS = "rouse.test/runs"
"""A finalizer. The pods stay unbound, out of the way of the sandbox's kubelets, and would otherwise vanish at once."""
_POD_HOST = "127.1"
"""It leads to 127.0.0.1, but Rouse does not take it for loopback, and so speaks TLS."""
UNVERIFIED = ssl._create_unverified_context()
"""As for a kubelet's probes."""


class Node:
    """There is no pod network, so every port becomes one on loopback, and no Service is used."""

    def __init__(self, sandbox):
        self._sandbox, self._api = sandbox, sandbox.api
        self.redis_port = sandbox.reserve_port()
        self.processes, self.urls = {}, {}
        """By pod name."""

    def logs(self, prefix=""):
        return "".join(process.log for name, process in self.processes.items() if name.startswith(prefix))

    def replicas(self):
        return [name for name in self.urls if self.processes[name].exit_code is None]

    async def run(self):
        started = set()
        async with asyncio.TaskGroup() as tasks:
            while True:
                for pod in (await self._api.call("GET", PODS.path(chart.NAMESPACE)))["items"]:
                    if pod["metadata"]["uid"] not in started:
                        started.add(pod["metadata"]["uid"])
                        tasks.create_task(self._live(pod))
                await asyncio.sleep(0.1)

    async def _live(self, pod):
        name, spec = pod["metadata"]["name"], pod["spec"]
        if spec["restartPolicy"] == "Never":
            process, _ = await self._start(name, spec)
            assert await process.wait(120) == 0, process.log
            await self._patch(name, {"status": {"phase": "Succeeded"}})
            return
        await self._patch(name, {"metadata": {"finalizers": [_RUNS]}})
        process, probe = await self._start(name, spec)
        await self._patch(name, {"status": {"phase": "Running"}})
        ready = False
        path = PODS.path(chart.NAMESPACE, name)  # The pod can be deleted before it has its finalizer.
        while (pod := await unless_missing(self._api.call("GET", path))) and "deletionTimestamp" not in pod["metadata"]:
            assert process.exit_code is None, process.log
            if not ready and (ready := await probe()):
                await self._patch(name, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
            await asyncio.sleep(0.2)
        assert await process.stop(spec["terminationGracePeriodSeconds"]) == 0 or not ready, process.log
        await self._patch(name, {"metadata": {"$deleteFromPrimitiveList/finalizers": [_RUNS]}})

    async def _patch(self, name, changes):
        path = PODS.path(chart.NAMESPACE, name) + ("/status" if "status" in changes else "")
        with suppress(ApiError):
            await self._api.call("PATCH", path, changes, content_type=STRATEGIC_PATCH)

    async def _start(self, name, spec):
        sandbox = self._sandbox
        container = await chart.Container(self._api, spec, sandbox.folder / name).prepare()
        if container.spec.get("command") == ["redis-server"]:
            command = [sandbox.binaries.redis_server, *container.args, "--bind", LOOPBACK, "--port", self.redis_port]
        else:
            command = [sys.executable, "-m", "controlplane.cli", *container.args]
            container.env["KUBECONFIG"] = str(await chart.account(sandbox, chart.NAMESPACE, spec["serviceAccountName"]))
        ports = {each["containerPort"]: sandbox.reserve_port() for each in container.spec.get("ports", ())}
        self._to_loopback(container.env, ports)
        process = sandbox.spawn(name, *command, env={"PATH": os.environ["PATH"], **container.env})
        self.processes[name] = process
        check = container.spec.get("readinessProbe", {}).get("httpGet")
        if check:
            [port] = [each["containerPort"] for each in container.spec["ports"] if each["name"] == check["port"]]
            self.urls[name] = f"{check['scheme'].lower()}://{LOOPBACK}:{ports[port]}"

        async def probe():
            return (await get(self.urls[name] + check["path"], UNVERIFIED))[0] == 200 if check else bool(process.log)

        return process, probe

    def _to_loopback(self, env, ports):
        for name in {"ROUSE_LISTEN", "ROUSE_WEBHOOK_LISTEN"} & env.keys():
            env[name] = f"{_POD_HOST if name == 'ROUSE_LISTEN' else LOOPBACK}:{ports[int(env[name].removeprefix(':'))]}"
        if "ROUSE_REDIS_URL" in env:
            assert env["ROUSE_REDIS_URL"] == "redis://rouse-redis:6379"
            env["ROUSE_REDIS_URL"] = f"redis://{LOOPBACK}:{self.redis_port}"
        env.pop("ROUSE_WEBHOOK_SERVICE", None)


class Site(Cluster):
    """A cluster in which Helm's hooks and Deployments really run."""

    def __init__(self, sandbox):
        super().__init__(sandbox)
        self.node = Node(sandbox)
        self.running = asyncio.create_task(self.node.run())

    async def helm(self, *arguments):
        helm = asyncio.create_task(chart.helm(self.sandbox, *arguments, "--wait", "--timeout=120s"))
        await asyncio.wait((helm, self.running), return_when=asyncio.FIRST_COMPLETED)
        if self.running.done():
            helm.cancel()
            self.running.result()
        return await helm

    async def deploy(self, *arguments):
        return await self.helm("upgrade", "--install", "rouse", chart.CHART, "--set=image.repository=rouse", *arguments)


@asynccontextmanager
async def open_site():
    async with Sandbox() as sandbox:
        await chart.restricted_namespace(sandbox.api)
        site = Site(sandbox)
        try:
            yield site
        finally:
            site.running.cancel()
            with suppress(asyncio.CancelledError):
                await site.running
        assert "Traceback" not in site.node.logs()
