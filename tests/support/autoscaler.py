"""A stand-in for the node autoscaler. It adds a node for each pod of each ProvisioningRequest."""

import asyncio

from controlplane.controllers.checks.autoscalers import LEASE_NAME
from controlplane.controllers.checks.provisioning.order import REQUESTS, TEMPLATES
from controlplane.kube.crds.install import install
from controlplane.kube.crds.schema import CONDITIONS, TEXT, Definition, count, list_of, map_of, record
from controlplane.kube.writers.timestamps import timestamp
from controlplane.sandbox import manifests
from watchers.api.kinds import LEASES
from watchers.api.protocol import MERGE_PATCH

BY_HAND = "by-hand"
"""Requests of this class are left to the test."""
BOOKING, RACK = "example.org/booking", "example.org/rack"

_POD_SETS = list_of(record(podTemplateRef=record(name=TEXT), count=count(1))) | {"minItems": 1, "maxItems": 32}
DEFINITION = Definition(
    group="autoscaling.x-k8s.io",
    versions=("v1",),
    kind="ProvisioningRequest",
    plural=REQUESTS.plural,
    description="A stand-in.",
    spec=record(provisioningClassName=TEXT, parameters=map_of(TEXT | {"maxLength": 255}), podSets=_POD_SETS),
    status=record(conditions=CONDITIONS, provisioningClassDetails=map_of(TEXT)),
)


async def answer(api, request, *kinds, message="", **details):
    """Makes these conditions, and no others, true."""
    said = {"status": "True", "message": message, "lastTransitionTime": timestamp()}
    conditions = [{"type": kind, "reason": kind} | said for kind in kinds]
    path = REQUESTS.path(request["metadata"]["namespace"], request["metadata"]["name"])
    status = {"conditions": conditions, "provisioningClassDetails": details}
    await api.call("PATCH", f"{path}/status", {"status": status}, content_type=MERGE_PATCH)


class Autoscaler:
    """The nodes of one request are in a rack of their own, and the detail `booking` gives their label BOOKING."""

    def __init__(self, api):
        self._api, self._nodes = api, []

    async def __aenter__(self):
        await install(self._api, DEFINITION)
        self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *_):
        self._task.cancel()
        [ended] = await asyncio.gather(self._task, return_exceptions=True)
        for node in self._nodes:
            await manifests.delete(self._api, node)
        if isinstance(ended, Exception):
            raise ended

    async def _run(self):
        while True:
            for request in (await self._api.call("GET", REQUESTS.path()))["items"]:
                if "status" not in request and request["spec"]["provisioningClassName"] != BY_HAND:
                    await self._provide(request)
            await asyncio.sleep(0.1)

    async def _provide(self, request):
        booking = request["metadata"]["uid"][:8]
        for pod_set in request["spec"]["podSets"]:
            path = TEMPLATES.path(request["metadata"]["namespace"], pod_set["podTemplateRef"]["name"])
            spec = (await self._api.call("GET", path))["template"]["spec"]
            labels = spec.get("nodeSelector", {}) | {BOOKING: booking, RACK: booking}
            cpu = spec["containers"][0]["resources"]["requests"]["cpu"]
            for _ in range(pod_set["count"]):
                node = manifests.node(f"new-{booking}-{len(self._nodes)}", cpu=cpu, labels=labels)
                self._nodes.append(await manifests.create(self._api, node))
        await answer(self._api, request, "Accepted", "Provisioned", booking=booking)


def lease(namespace, seconds):
    """As the cluster autoscaler keeps it."""
    renewed = timestamp().replace("Z", ".000000Z")
    return {
        "apiVersion": LEASES.api_version,
        "kind": "Lease",
        "metadata": {"name": LEASE_NAME, "namespace": namespace},
        "spec": {"holderIdentity": "one", "leaseDurationSeconds": seconds, "renewTime": renewed},
    }
