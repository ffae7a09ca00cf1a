"""A release from shadow to uninstall, with real Helm. Each test goes on from where the one before it ended."""

import asyncio
import base64
import ssl
from contextlib import suppress

import pytest
from redis.exceptions import AuthenticationError

from cache.redis.client import open_redis
from controlplane.controllers.webhook.registration import CONFIGURATIONS
from controlplane.kube.crds.install import install_all
from controlplane.kube.crds.table import DEFINITIONS
from controlplane.sandbox import manifests
from controlplane.sandbox.network import LOOPBACK, get
from tests.deploy.node import open_site
from tests.e2e.chart import CHART, DEPLOY, helm
from tests.e2e.cluster import Tenant, eventually
from tests.support.queued import Team
from watchers.api import kinds
from watchers.api.protocol import ApiError
from watchers.readers import kueue_keys

EXAMPLES = DEPLOY / "examples"
KUEUE, RBAC = "kueue.x-k8s.io/v1beta2", "rbac.authorization.k8s.io/v1"
OWN = "system:serviceaccount:rouse:rouse"
VOLCANO = "scheduling.volcano.sh/v1beta1"
OF_RIVALS = [each for each in DEFINITIONS if each.group in ("kueue.x-k8s.io", "scheduling.volcano.sh")]
QUEUED = {kueue_keys.QUEUE_LABEL: "absent"}


@pytest.fixture(scope="module")
async def site(binaries):
    async with open_site() as site:
        await manifests.create_all(site.api, manifests.fleet(8))
        yield site


@pytest.fixture(scope="module")
async def team(site):
    async with Tenant(site, "rouse") as team:
        yield team


def pod(team, name, scheduler="rouse", **options):
    return manifests.pod(name, namespace=team.name, spec={"schedulerName": scheduler}, **options)


async def names(site, path):
    return {each["metadata"]["name"] for each in (await site.api.call("GET", path))["items"]}


async def may(site, user, verb, resource, namespace="", name=""):
    """The resource is spelt as for kubectl: `plural.group/subresource`."""
    resource, _, subresource = resource.partition("/")
    resource, _, group = resource.partition(".")
    asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    spec = {"user": user, "groups": ["system:authenticated"], "resourceAttributes": asked}
    asked |= {"namespace": namespace, "name": name}
    review = await site.api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
    return review["status"]["allowed"]


async def gates(site, team):
    """Whether the webhook would gate a labelled pod."""
    tried = pod(team, "tried", labels=QUEUED)
    stored = await site.api.call("POST", kinds.PODS.path(team.name), tried, query={"dryRun": "All"})
    return "schedulingGates" in stored["spec"]


async def webhook_answers(site, team):
    async def answers():
        with suppress(ApiError):
            return await gates(site, team)

    await eventually(answers, "the webhook gates a labelled pod")


async def readiness(site):
    """Of each replica, verified by the published authority."""
    published = await site.api.call("GET", "/api/v1/namespaces/rouse/configmaps/rouse-authority")
    trust = ssl.create_default_context(cadata=published["data"]["ca.crt"])
    return [await get(f"{site.node.urls[name]}/readyz", trust) for name in site.node.replicas()]


async def password(site):
    secret = await site.api.call("GET", "/api/v1/namespaces/rouse/secrets/rouse-redis")
    return base64.b64decode(secret["data"]["password"]).decode()


async def test_a_shadow_plans_beside_kueue_and_volcano_and_may_write_nothing(site, team):
    await install_all(site.api, OF_RIVALS)
    rivals = [
        manifests.pod(name, namespace="kube-system", labels=labels, spec={"nodeName": "gpu-0"})
        for name, labels in (
            ("kueue", {"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"}),
            ("volcano", {"app": "volcano-scheduler"}),
        )
    ]
    queue = team.global_object(VOLCANO, "Queue", "lab", spec={})
    asked = {"minMember": 1, "minResources": {"cpu": "1"}, "queue": queue["metadata"]["name"]}
    group = team.object(VOLCANO, "PodGroup", "enqueued", spec=asked)
    await team.create(*rivals, queue, group, pod(team, "shadowed", "volcano"))
    before = await team.read(group)
    await team.create(waiting := (await Team(team).open(flavor={})).workload())
    await site.deploy("--values", EXAMPLES / "values/shadow.yaml")
    for said in ('"Kueue"', "Volcano's scheduler", "would bind"):
        await eventually(lambda said=said: said in site.node.logs(), f"it logs {said!r}")
    await eventually(lambda: site.node.logs().count("would admit") == 2, "it would admit the Workload and the group")
    assert await readiness(site) == [(200, "ok\n")]
    assert not await may(site, OWN, "update", "secrets", "rouse", "rouse-webhook")
    assert "status" not in await team.read(waiting)
    assert await team.read(group) == before
    for rival in rivals:
        await manifests.delete(site.api, rival)
    assert await team.unbound(pod(team, "shadowed"))
    assert await names(site, kinds.DEFINITIONS.path()) == {each.name for each in OF_RIVALS}
    for role in ("clusterroles/rouse", "namespaces/kube-system/roles/rouse-gpus"):
        for rule in (await site.api.call("GET", f"/apis/{RBAC}/{role}"))["rules"]:
            assert rule["verbs"] == ["list", "watch"] or rule["resources"][0].endswith("reviews")
    assert not await may(site, OWN, "create", "leases.coordination.k8s.io", "rouse")


async def test_as_a_scheduler_it_brings_the_missing_crds_and_a_redis_with_a_password(site, team):
    theirs = DEFINITIONS[0].manifest()
    theirs["spec"]["names"]["shortNames"] = ["theirs"]
    await manifests.create(site.api, theirs)
    await site.deploy("--set=settings.scheduler-name={volcano,rouse}")
    assert await names(site, kinds.DEFINITIONS.path()) == {each.name for each in DEFINITIONS}
    assert (await team.read(theirs))["spec"]["names"]["shortNames"] == ["theirs"]
    await team.bound(pod(team, "shadowed"))
    await webhook_answers(site, team)
    with pytest.raises(AuthenticationError):
        async with open_redis(f"redis://{LOOPBACK}:{site.node.redis_port}") as redis:
            await redis.ping()
    async with open_redis(f"redis://:{await password(site)}@{LOOPBACK}:{site.node.redis_port}") as redis:
        assert await redis.keys("rouse:*:rouse:ledger")


async def test_the_services_lead_to_the_ports_of_their_pods(site):
    found = {}
    for service in (await site.api.call("GET", "/api/v1/namespaces/rouse/services"))["items"]:
        selector = ",".join(f"{key}={value}" for key, value in service["spec"]["selector"].items())
        for each in (await site.api.call("GET", kinds.PODS.path("rouse"), query={"labelSelector": selector}))["items"]:
            if "deletionTimestamp" not in each["metadata"]:
                ports = {port["name"]: port["containerPort"] for port in each["spec"]["containers"][0]["ports"]}
                leads = {port["port"]: ports[port["targetPort"]] for port in service["spec"]["ports"]}
                found.setdefault(service["metadata"]["name"], []).append(leads)
    assert found == {"rouse": [{8080: 8080, 443: 9443}] * 2, "rouse-redis": [{6379: 6379}]}


async def test_everyone_has_their_own_rights_and_no_more(site, team):
    def binding(make, kind, role, user):
        subjects = [{"kind": "User", "name": user}]
        return make(RBAC, kind, user, roleRef={"kind": "ClusterRole", "name": role}, subjects=subjects)

    await team.create(
        binding(team.object, "RoleBinding", "rouse-tenant", "tenant"),
        binding(team.object, "RoleBinding", "edit", "editor"),
        binding(team.global_object, "ClusterRoleBinding", "rouse-admin", "operator"),
    )
    hooks, groups = "mutatingwebhookconfigurations.admissionregistration.k8s.io", "podgroups.scheduling.volcano.sh"
    for user, *asked in (
        ("tenant", "create", groups, team.name),
        ("tenant", "list", "pods", team.name),
        ("tenant", "create", "services/proxy", "rouse", "https:rouse:https"),
        ("tenant", "get", "configmaps", "rouse", "rouse-authority"),
        ("editor", "create", groups, team.name),
        ("editor", "list", "workloads.kueue.x-k8s.io", team.name),
        ("operator", "update", "clusterqueues.kueue.x-k8s.io"),
        ("operator", "list", "pods"),
    ):
        await eventually(lambda user=user, asked=asked: may(site, user, *asked), f"{user} may {asked}")
    for user, *asked in (
        ("tenant", "list", "pods", "default"),
        ("tenant", "patch", "workloads.kueue.x-k8s.io", team.name),
        ("tenant", "create", "localqueues.kueue.x-k8s.io", team.name),
        ("tenant", "get", "services/proxy", "rouse", "https:rouse:webhook"),
        ("tenant", "create", "pods/portforward", "rouse"),
        ("tenant", "get", "secrets", "rouse", "rouse-webhook"),
        ("tenant", "update", "configmaps", "rouse", "rouse-authority"),
        ("tenant", "create", "serviceaccounts/token", "rouse", "rouse-viewer"),
        ("operator", "get", "secrets", "rouse"),
        (OWN, "create", hooks),
        (OWN, "update", hooks, "", "another"),
        (OWN, "get", "secrets", team.name),
        (OWN, "create", "pods", team.name),
        (f"{OWN}-crds", "create", "customresourcedefinitions.apiextensions.k8s.io"),
    ):
        assert not await may(site, user, *asked), (user, asked)


async def test_a_second_release_needs_scheduler_names_of_its_own(site):
    second = "install", "second", CHART, "--dry-run=server", "--set=image.repository=rouse"
    with pytest.raises(AssertionError, match='"rouse" already schedules as "rouse"'):
        await helm(site.sandbox, *second)
    await helm(site.sandbox, *second, "--set=settings.scheduler-name={second}")


async def test_an_upgrade_replaces_the_replicas_while_they_schedule(site, team):
    before, old = await password(site), set(site.node.replicas())
    upgrade = asyncio.create_task(site.deploy("--set=settings.placement=spread,settings.scheduler-name=null"))
    await eventually(lambda: set(site.node.replicas()) - old or upgrade.done(), "a new replica starts")
    await team.create(*(gang := manifests.gang(pod(team, "meanwhile"), 3)))
    await team.bound(*gang)
    await upgrade
    await eventually(lambda: not old & set(site.node.replicas()), "the old replicas have stopped")
    assert await readiness(site) == [(200, "ok\n")] * 2
    assert await password(site) == before
    assert len([name for name in site.node.processes if name.startswith("rouse-redis")]) == 1
    await webhook_answers(site, team)
    assert "forbidden: User" not in site.node.logs()


async def test_an_uninstall_keeps_queues_and_leaves_nothing_stuck_unannounced(site, team):
    queue = team.global_object(KUEUE, "ClusterQueue", "kept", spec={})
    queue["metadata"]["finalizers"] = [kueue_keys.WORKLOAD_FINALIZER]
    gated = pod(team, "gated", labels=QUEUED)
    await team.create(queue, gated)
    await site.helm("uninstall", "rouse")
    assert site.node.replicas() == []
    assert "finalizers" not in (await team.read(queue))["metadata"]
    assert "scheduling gate" in (await team.events(gated, "RouseUninstalled"))[0]
    assert not await gates(site, team)
    assert len(await names(site, kinds.DEFINITIONS.path())) == len(DEFINITIONS)
    for path in (CONFIGURATIONS.path(), kinds.LEASES.path("rouse"), "/api/v1/namespaces/rouse/secrets"):
        assert not await names(site, path)
    assert "rouse-authority" not in await names(site, "/api/v1/namespaces/rouse/configmaps")
    roles = await names(site, f"/apis/{RBAC}/clusterroles")
    assert {name for name in roles if "rouse" in name} == {"rouse-admin", "rouse-tenant"}


async def test_it_can_discover_the_topology_and_do_nothing_else(site):
    logged = set(site.node.processes)
    await site.deploy("--values", EXAMPLES / "values/discovery.yaml", "--set=crds.install=false")

    async def one_for_each_zone():
        return len(await names(site, "/apis/topology.volcano.sh/v1alpha1/hypernodes")) == len(manifests.ZONES)

    await eventually(one_for_each_zone, "there is a HyperNode for each zone")
    assert not await may(site, OWN, "list", "pods")
    assert all("forbidden" not in site.node.logs(name) for name in set(site.node.processes) - logged)
