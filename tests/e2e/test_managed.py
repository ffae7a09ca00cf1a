"""Managed flavors and priority classes."""

from contextlib import suppress

import pytest

from controlplane.controllers.queues import managed
from controlplane.controllers.queues.managed import Managed
from controlplane.controllers.queues.managed_catalog import CLASSES, FLAVORS, MANAGED_BY
from controlplane.controllers.webhook.controller import Webhook
from controlplane.controllers.webhook.registration import CONFIGURATIONS
from controlplane.runtime.settings import Address
from controlplane.sandbox import manifests
from controlplane.sandbox.network import LOOPBACK
from tests.e2e.cluster import Tenant, eventually
from tests.support.side import Side
from watchers.api.kinds import EVENTS
from watchers.api.protocol import ApiError

PRODUCT = "nvidia.com/gpu.product"


def named(kind, name, **fields):
    return {"apiVersion": FLAVORS.api_version, "kind": kind, "metadata": {"name": name}, **fields}


def flavor(name):
    return named("ResourceFlavor", name)


def side(tenant, controller=Managed, **options):
    return Side(tenant.api, controller, instance=tenant.name, namespace="rouse", managed_resources=True, **options)


async def own(tenant, kind):
    listed = await tenant.api.call("GET", kind.path(), query={"labelSelector": f"{MANAGED_BY}={tenant.name}"})
    return {each["metadata"]["name"]: each for each in listed["items"]}


async def has(tenant, kind, *names):
    async def exactly():
        found = await own(tenant, kind)
        return found.keys() == set(names) and found

    return await eventually(exactly, f"it manages {names}")


async def told(tenant, name, reason):
    async def notes():
        events = (await tenant.api.call("GET", EVENTS.path("default")))["items"]
        return [each["note"] for each in events if (each["regarding"]["name"], each["reason"]) == (name, reason)]

    return (await eventually(notes, f"{name} has an event {reason}"))[0]


@pytest.fixture
async def admin(cluster, monkeypatch):
    monkeypatch.setattr(managed, "LOOK_EVERY", 0.1)
    monkeypatch.setattr(managed, "LINGER", 0.2)
    async with Tenant(cluster) as tenant:
        yield tenant
    with suppress(ApiError):
        await cluster.api.call("DELETE", CONFIGURATIONS.path(name=tenant.name))
    for kind in (FLAVORS, CLASSES):
        await cluster.api.call("DELETE", kind.path(), query={"labelSelector": f"{MANAGED_BY}={tenant.name}"})


async def test_flavors_follow_the_nodes_and_outlive_them_while_a_queue_names_them(admin):
    a100 = admin.node("a", {PRODUCT: "NVIDIA-A100-SXM4-80GB"}, gpus=8)
    t4 = admin.node("b", {"cloud.google.com/gke-accelerator": "nvidia-tesla-t4", PRODUCT: "Tesla-T4"}, gpus=1)
    invalid = {"resourceGroups": [{"flavors": [{"name": "gpu-nvidia-a100-sxm4-80gb"}]}]}
    queue = admin.global_object(FLAVORS.api_version, "ClusterQueue", "queue", spec=invalid)
    await admin.create(a100, t4, admin.node("c"), queue)
    async with side(admin):
        flavors = await has(admin, FLAVORS, "cpu", "gpu-nvidia-a100-sxm4-80gb", "gpu-nvidia-tesla-t4-gke")
        spec = flavors["gpu-nvidia-a100-sxm4-80gb"]["spec"]
        assert spec["nodeLabels"] == {PRODUCT: "NVIDIA-A100-SXM4-80GB"}
        assert {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"} in spec["tolerations"]
        classes = await has(admin, CLASSES, "low", "medium", "high")
        assert classes["low"]["value"] < classes["medium"]["value"] < classes["high"]["value"]

    for node in (a100, t4):
        await manifests.delete(admin.api, node)
    pool = flavor("gpu-nvidia-a100-sxm4-80gb")
    await manifests.patch(admin.api, pool, {"spec": {"nodeLabels": None}})
    async with side(admin):
        flavors = await has(admin, FLAVORS, "cpu", "gpu-nvidia-a100-sxm4-80gb")
        assert flavors["gpu-nvidia-a100-sxm4-80gb"]["spec"] == spec
        await manifests.delete(admin.api, pool)
        await told(admin, "gpu-nvidia-a100-sxm4-80gb", "DeletionUndone")
        await manifests.delete(admin.api, queue)
        await admin.create(admin.node("d", {"amd.com/gpu.product-name": "AMD_Instinct_MI300X"}))
        await has(admin, FLAVORS, "cpu", "gpu-amd-instinct-mi300x")
        assert await own(admin, CLASSES) == classes


async def test_edits_are_undone_and_users_objects_left_alone(admin):
    theirs, high = named("WorkloadPriorityClass", "low", value=7), named("WorkloadPriorityClass", "high")
    await admin.create(theirs, admin.node("a", {PRODUCT: "Tesla-T4"}), admin.node("b", {PRODUCT: "Tesla_T4"}))
    async with side(admin):
        await has(admin, CLASSES, "medium", "high")
        await told(admin, "low", "NameTaken")

        async def each_model_has_a_flavor():
            selectors = [each["spec"].get("nodeLabels") for each in (await own(admin, FLAVORS)).values()]
            return selectors == [None, {PRODUCT: "Tesla-T4"}, {PRODUCT: "Tesla_T4"}]

        await eventually(each_model_has_a_flavor, "each model has a flavor")
        copy = await admin.read(flavor("gpu-tesla-t4"))
        copy["metadata"] = {"name": "mine"} | {key: copy["metadata"][key] for key in ("labels", "annotations")}
        await admin.create(copy)

        await manifests.patch(admin.api, high, {"value": 1, "metadata": {"labels": {MANAGED_BY: None, "team": "x"}}})
        assert "managed-resources" in await told(admin, "high", "EditUndone")
        restored = await admin.read(high)
        assert (restored["value"], restored["metadata"]["labels"]) == (10000, {MANAGED_BY: admin.name, "team": "x"})
        await manifests.delete(admin.api, flavor("cpu"))
        await told(admin, "cpu", "DeletionUndone")
        assert (await admin.read(theirs))["value"] == 7
        assert (await admin.read(copy))["metadata"]["generation"] == 1


async def test_the_webhook_refuses_edits_but_never_a_repair_or_a_deletion(admin):
    high = named("WorkloadPriorityClass", "high")
    async with side(admin):
        await has(admin, CLASSES, "low", "medium", "high")
    await manifests.patch(admin.api, high, {"value": 1})
    values = iter(range(2, 10_000))

    async def refusal():
        try:
            await manifests.patch(admin.api, high, {"value": next(values)})
        except ApiError as error:
            return error.message
        return ""

    async with side(admin, Webhook, webhook_listen=Address(LOOPBACK, 0)):
        assert "WorkloadPriorityClass 'high': it cannot be edited" in await eventually(refusal, "an edit is refused")
        await manifests.patch(admin.api, high, {"metadata": {"annotations": {"note": "allowed"}}})
        async with side(admin):
            await admin.until(high, lambda seen: seen["value"] == 10000, "is repaired")
        await manifests.delete(admin.api, high)
    await manifests.patch(admin.api, named("WorkloadPriorityClass", "low"), {"value": 1})


async def test_a_real_replica_has_the_rights_to_keep_them(admin):
    await admin.create(admin.node("a", {PRODUCT: "Tesla-T4"}))
    await admin.replicas(1, "--managed-resources")
    await has(admin, FLAVORS, "cpu", "gpu-tesla-t4")
    await has(admin, CLASSES, "low", "medium", "high")
    await manifests.patch(admin.api, named("WorkloadPriorityClass", "medium"), {"value": 1})
    await told(admin, "medium", "EditUndone")
