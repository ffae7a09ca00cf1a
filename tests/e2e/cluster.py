"""A sandbox set up as an operator would, and one test's corner of it."""

import itertools
import json
import os
from contextlib import suppress

from controlplane.kube.crds.install import install_all
from controlplane.sandbox import manifests
from controlplane.sandbox.network import get
from controlplane.sandbox.replica import RouseProcess
from controlplane.scheduler.replication import queue_lease
from tests.e2e import chart
from tests.support.waiting import eventually as eventually_within
from watchers.api.kinds import EVENTS, LEASES, PODS
from watchers.api.protocol import ApiError

DEPLOY = chart.DEPLOY
PATIENCE = float(os.environ.get("TEST_PATIENCE", "90"))

_numbers = itertools.count()


async def eventually(check, what):
    return await eventually_within(check, what, PATIENCE)


def condition(pod, kind="PodScheduled"):
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == kind), {})


def records(rouse, message=None):
    """Fails on a line that is not JSON."""
    parsed = [json.loads(line) for line in rouse.log.splitlines()]
    return [record for record in parsed if message in (None, record["message"])]


async def reaches(rouse, metric, value):
    async def reached():
        return await rouse.metric(metric) == value

    await eventually(reached, f"{metric} is {value}")


async def unready(rouse, cause):
    async def refused():
        status, text = await get(f"{rouse.url}/readyz")
        return status == 503 and cause in text

    await eventually(refused, f"/readyz says {cause!r}")
    assert await get(f"{rouse.url}/healthz") == (200, "ok\n")


class Cluster:
    """Every Rouse that it starts has the arguments, the settings and the rights of the chart's Deployment."""

    def __init__(self, sandbox):
        self.sandbox, self.api = sandbox, sandbox.api

    async def admission(self):
        """Installs the chart with no pods and no CRDs. Its tests start instances of their own, with any feature."""
        values = "image.repository=rouse,replicas=0,redis.bundled=false,crds.install=false"
        rights = "rbac.anyInstance=true,settings.managed-resources=true"
        await manifests.create(self.api, manifests.namespace("rouse"))
        await chart.helm(self.sandbox, "install", "rouse", chart.CHART, "--set", values, "--set", rights)
        deployment = await self.api.call("GET", "/apis/apps/v1/namespaces/rouse/deployments/rouse")
        spec = deployment["spec"]["template"]["spec"]
        self._container = await chart.Container(self.api, spec, self.sandbox.folder / "pod").prepare()
        for left_to_flags in ("INSTANCE", "MANAGED_RESOURCES", "WEBHOOK_LISTEN", "WEBHOOK_SERVICE"):
            del self._container.env[f"ROUSE_{left_to_flags}"]
        self.kubeconfig = await self.account("rouse", spec["serviceAccountName"])

    async def account(self, namespace, name):
        return await chart.account(self.sandbox, namespace, name)

    async def install_crds(self):
        await install_all(self.api)

    def rouse(self, *flags, **options):
        options.setdefault("kubeconfig", self.kubeconfig)
        options["env"] = self._container.env | (options.get("env") or {})
        command, *arguments = self._container.args
        assert command == "run"
        return RouseProcess(self.sandbox, *arguments, "--watchdog=off", *flags, **options)

    async def free_queues(self):
        """Spares the next instance the wait for the Lease of one that has stopped."""
        with suppress(ApiError):
            await self.api.call("DELETE", LEASES.path(queue_lease.NAMESPACE, queue_lease.NAME))

    async def kubectl(self, *arguments):
        sandbox = self.sandbox
        own = (sandbox.binaries.kubectl, "--kubeconfig", sandbox.kubeconfig, "--cache-dir", sandbox.folder / "cache")
        command = sandbox.spawn(f"kubectl-{next(_numbers)}", *own, *arguments)
        assert await command.wait(PATIENCE) == 0, command.log
        return command.log


class Tenant:
    """A namespace and a pool of nodes. Without `scheduler`, its pods are for the replicas that it starts itself."""

    def __init__(self, cluster, scheduler=None):
        self.cluster, self.api = cluster, cluster.api
        self.name = f"t{next(_numbers)}"
        self.scheduler = scheduler or self.name
        self.expects_refusals = False
        self._made, self._replicas = [], []

    async def __aenter__(self):
        await manifests.create(self.api, manifests.namespace(self.name))
        if self.scheduler == self.name:
            await self.cluster.free_queues()
        return self

    async def __aexit__(self, *_):
        for replica in self._replicas:
            replica.kill()
        if self._replicas:
            await self.cluster.free_queues()
        for manifest in reversed(self._made):
            with suppress(ApiError):
                await manifests.delete(self.api, manifest)
        for replica in self._replicas:
            assert "Traceback" not in replica.log, replica.log
            assert self.expects_refusals or "forbidden: User" not in replica.log, replica.log

    def start(self, *flags, **options):
        self._replicas.append(self.cluster.rouse("--scheduler-name", self.scheduler, *flags, **options))
        return self._replicas[-1]

    async def replicas(self, count, *flags, **options):
        started = [self.start(*flags, **options) for _ in range(count)]
        for replica in started:
            await replica.wait_ready(PATIENCE)
        for replica in started:
            await reaches(replica, "rouse_replicas", 1 if options.get("redis_url") == "" else count)
        return started

    def node(self, name, labels=None, **options):
        return manifests.node(f"{self.name}-{name}", labels={"pool": self.name, **(labels or {})}, **options)

    def pod(self, name, spec=None, **options):
        spec = {"schedulerName": self.scheduler, "nodeSelector": {"pool": self.name}, **(spec or {})}
        return manifests.pod(name, spec=spec, **{"namespace": self.name, **options})

    def object(self, api_version, kind, name, **fields):
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": self.name}, **fields}

    def global_object(self, api_version, kind, name, **fields):
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": f"{self.name}-{name}"}, **fields}

    async def create(self, *objects):
        self._made += objects
        await manifests.create_all(self.api, objects, concurrency=1)

    async def read(self, manifest):
        return await manifests.read(self.api, manifest)

    async def until(self, manifest, holds, what):
        """Returns the object once it exists and `holds` is true of it."""
        seen = None

        async def held():
            nonlocal seen
            with suppress(ApiError):
                seen = await self.read(manifest)
            return seen and holds(seen)

        try:
            await eventually(held, f"{manifest['metadata']['name']} {what}")
        except AssertionError as error:
            raise AssertionError(f"{error}; its status is {seen and seen.get('status')}") from None
        return seen

    async def bound(self, *pods):
        """Their nodes, by the names given to `node`."""
        seen = [await self.until(pod, lambda pod: pod["spec"].get("nodeName"), "is bound") for pod in pods]
        return [pod["spec"]["nodeName"].removeprefix(f"{self.name}-") for pod in seen]

    async def unbound(self, *pods):
        return not any([(await self.read(pod))["spec"].get("nodeName") for pod in pods])

    async def told(self, pod, reason, text=""):
        def says(pod):
            return condition(pod).get("reason") == reason and text in condition(pod)["message"]

        return await self.until(pod, says, f"is told {reason}: {text}")

    async def pods(self):
        return (await self.api.call("GET", PODS.path(self.name)))["items"]

    async def events(self, pod, reason):
        """Their notes. It waits for the first."""

        async def notes():
            listed = (await self.api.call("GET", EVENTS.path(self.name)))["items"]
            wanted = (pod["metadata"]["name"], reason)
            return [each["note"] for each in listed if (each["regarding"]["name"], each["reason"]) == wanted]

        return await eventually(notes, f"{pod['metadata']['name']} has an event {reason}")

    async def settle(self):
        """Returns once Rouse has written what it owed before this call, since gangs are reported last and in order."""
        [marker] = manifests.gang(self.pod(f"marker-{next(_numbers)}"), 1, minimum=2)
        await self.create(marker)
        await self.events(marker, "FailedScheduling")
        await manifests.delete(self.api, marker)

    async def why(self, rouse, pod):
        metadata = pod["metadata"]
        _, text = await get(f"{rouse.url}/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/why")
        return json.loads(text)

    async def answer(self, rouse, pod, state, **fields):
        """A job may be parked for another reason first, while the replica has seen only some of the objects."""

        async def given():
            answer = await self.why(rouse, pod)
            return all(answer.get(key) == value for key, value in {"state": state, **fields}.items()) and answer

        return await eventually(given, f"{pod['metadata']['name']} is said to be {state}")

    async def lease_holders(self):
        leases = await self.api.call(
            "GET", LEASES.path("rouse"), query={"labelSelector": f"rouse.scheduler/instance={self.scheduler}"}
        )
        return [lease["spec"]["holderIdentity"] for lease in leases["items"]]
