"""A webhook that the API server calls, and work to send through it."""

from contextlib import asynccontextmanager, suppress

from controlplane.controllers.webhook.controller import Webhook
from controlplane.controllers.webhook.registration import CONFIGURATIONS
from controlplane.runtime.settings import Address
from controlplane.sandbox import manifests
from controlplane.sandbox.network import LOOPBACK
from tests.e2e.cluster import Tenant, eventually
from tests.support.side import Side
from watchers.api.client import connect
from watchers.api.protocol import ApiError
from watchers.readers import kueue_keys

QUEUED = {kueue_keys.QUEUE_LABEL: "main"}
GATE = {"name": kueue_keys.ADMISSION_GATE}
KUEUE = "kueue.x-k8s.io/v1beta2"
CONTAINERS = {"containers": [{"name": "main", "image": "busybox"}]}


def template(labels=None, **spec):
    return {"metadata": {"labels": {"app": "x", **(labels or {})}}, "spec": CONTAINERS | spec}


def made(tenant, api_version, kind, name, spec, labels=QUEUED, **metadata):
    manifest = tenant.object(api_version, kind, name, spec=spec)
    manifest["metadata"] |= {"labels": labels, **metadata}
    return manifest


def job(tenant, name="job", labels=QUEUED, pod_labels=None, **metadata):
    return made(
        tenant, "batch/v1", "Job", name, {"template": template(pod_labels, restartPolicy="Never")}, labels, **metadata
    )


def pod(tenant, labels=QUEUED, spec=None, **metadata):
    return made(tenant, "v1", "Pod", "pod", CONTAINERS | (spec or {}), labels, **metadata)


def replicated(tenant, kind, name, replicas, labels=QUEUED):
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "x"}}, "template": template()}
    return made(tenant, "apps/v1", kind, name, spec, labels)


def owned_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]


async def tried(api, manifest):
    """What would be stored."""
    return await api.call("POST", manifests.path(manifest).rpartition("/")[0], manifest, query={"dryRun": "All"})


async def holds(tenant, manifest=None):
    with suppress(ApiError):
        return (await tried(tenant.api, manifest or job(tenant)))["spec"]["suspend"]
    return False


async def pods_of(tenant, name, count):
    async def there():
        pods = [each for each in await tenant.pods() if each["metadata"]["name"].startswith(f"{name}-")]
        return len(pods) == count and pods

    return await eventually(there, f"{name} has {count} pods")


@asynccontextmanager
async def editor(tenant):
    """A client with the built-in role `edit` in the tenant's namespace."""
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"}
    subjects = [{"kind": "ServiceAccount", "name": "editor", "namespace": tenant.name}]
    binding = tenant.object("rbac.authorization.k8s.io/v1", "RoleBinding", "editor", roleRef=role, subjects=subjects)
    await tenant.create(tenant.object("v1", "ServiceAccount", "editor"), binding)
    async with connect(kubeconfig=await tenant.cluster.account(tenant.name, "editor")) as api:

        async def allowed():
            with suppress(ApiError):
                return await tried(api, pod(tenant, {}))

        await eventually(allowed, "the role is bound")
        yield api


@asynccontextmanager
async def webhook_tenant(cluster):
    async with Tenant(cluster) as tenant:
        try:
            yield tenant
        finally:
            for replica in tenant._replicas:
                replica.kill()
            with suppress(ApiError):
                await cluster.api.call("DELETE", CONFIGURATIONS.path(name=tenant.name))


def side(tenant, **options):
    address = Address(LOOPBACK, tenant.cluster.sandbox.reserve_port())
    replica = Side(tenant.api, Webhook, instance=tenant.name, namespace="rouse", webhook_listen=address, **options)
    replica.address = address
    return replica
