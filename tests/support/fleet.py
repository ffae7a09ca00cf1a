"""A manager and its worker clusters, as one tenant sees them."""

import asyncio
import base64
import json
from contextlib import AsyncExitStack, suppress

from controlplane.sandbox.network import LOOPBACK
from tests.e2e.cluster import Tenant, eventually
from tests.support.queued import Team
from tests.watchers.queues import objects as o
from watchers.api.protocol import ApiError
from watchers.readers import kueue_keys


class Wire:
    """The way from the manager to a worker's API server. While it is cut, the worker itself goes on."""

    def __init__(self, sandbox):
        self._port, self._ends, self.whole = int(sandbox.server_url.rpartition(":")[2]), set(), True
        self.flowing = asyncio.Event()
        """While it is clear, connections stay open and carry nothing."""
        self.flowing.set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, LOOPBACK, 0)
        self.url = f"https://{LOOPBACK}:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        self.flowing.set()

    def cut(self):
        self.whole = False
        while self._ends:
            self._ends.pop().transport.abort()

    async def _relay(self, reader, writer):
        async def pump(source, target):
            with suppress(OSError):
                while chunk := await source.read(65536):
                    await self.flowing.wait()
                    target.write(chunk)
            target.close()

        far_reader, far_writer = await asyncio.open_connection(LOOPBACK, self._port)
        self._ends |= {writer, far_writer}
        if not self.whole:
            self.cut()
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))


class Outpost(Team):
    """The tenant in one worker."""

    async def connect(self, manager, letter):
        self.title = f"{self.name}-{letter}"
        self.secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.title, "namespace": "rouse"}}
        source = {"kubeConfig": {"location": self.title}}
        self.entry = o.manifest(o.KUEUE, "MultiKueueCluster", self.title, clusterSource=source)
        await manager.create(self.secret | self.kubeconfig(), self.entry)

    def kubeconfig(self, **user):
        cluster = self.tenant.cluster
        config = json.loads(cluster.for_manager.read_text())
        authority = base64.b64encode(cluster.sandbox.authority.certificate.read_bytes()).decode()
        config["clusters"][0]["cluster"] = {"server": self.wire.url, "certificate-authority-data": authority}
        config["users"][0]["user"] |= user
        return {"data": {"kubeconfig": base64.b64encode(json.dumps(config).encode()).decode()}}

    async def set_quota(self, cpus):
        await self.patch(self.cluster_queue, {"spec": {"resourceGroups": o.groups(self.name, nominalQuota=cpus)}})

    async def has(self, manifest):
        with suppress(ApiError):
            return "deletionTimestamp" not in (await self.read(manifest))["metadata"]
        return False

    async def loses(self, *objects):
        async def gone():
            return not any([await self.has(each) for each in objects])

        await eventually(gone, f"{self.title} has lost {[each['kind'] for each in objects]}")


class Manager(Team):
    """`a` has quota from the start, and `b` has none."""

    def __init__(self, hub, *workers):
        super().__init__(Tenant(hub, "rouse"))
        self._workers = workers

    async def __aenter__(self):
        self._stack, outposts = AsyncExitStack(), []
        await self._stack.enter_async_context(self.tenant)
        for letter, cluster, cpus in zip("ab", self._workers, (8, 0), strict=True):
            tenant = Tenant(cluster, "rouse")
            tenant.name = self.name
            outposts.append(outpost := await Outpost(await self._stack.enter_async_context(tenant)).open(cpus))
            outpost.wire = await self._stack.enter_async_context(Wire(cluster.sandbox))
            await outpost.create(tenant.node("n"))
            await outpost.connect(self, letter)
        self.a, self.b = outposts
        name = self.name
        self.config = o.manifest(o.KUEUE, "MultiKueueConfig", name, clusters=[each.title for each in outposts])
        reference = {"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": name}
        self.check = o.manifest(
            o.KUEUE, "AdmissionCheck", name, controllerName=kueue_keys.MULTIKUEUE, parameters=reference
        )
        await self.create(self.config, self.check)
        await self.open(16, {"nodeLabels": {"only": "here"}}, admissionChecks=[name])
        await self.shows(self.check, Active=(True, "Active"))
        await self.shows(self.local_queue, Active=(True, "Ready"))
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def submit(self, job):
        await self.create(job)
        return await self.workload_of(job)

    async def runs_in(self, outpost, job, workload):
        def placed(obj):
            status = obj.get("status", {})
            return status.get("clusterName") == outpost.title and status["admissionChecks"][0]["state"] == "Ready"

        await self.until(workload, placed, f"is placed in {outpost.title}")
        await self.until(job, lambda job: job["status"].get("ready"), "has the status of its copy")
        return await outpost.runs(job)

    async def told(self, workload, text):
        def says(obj):
            return any(text in each["message"] for each in obj.get("status", {}).get("admissionChecks", ()))

        return await self.until(workload, says, f"has a check that says {text!r}")
