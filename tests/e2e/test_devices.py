"""Dynamic resource allocation against the real API server and controller manager."""

from controlplane.kube.writers.devices import FINALIZER
from controlplane.sandbox import manifests
from tests.e2e.cluster import Tenant, eventually
from tests.support import bench_devices as d
from tests.support.queued import Team, template
from watchers.api.protocol import ApiError
from watchers.readers.allocation.devices import RESOURCE_CLAIMS


class Driver:
    """A tenant's own driver and class."""

    def __init__(self, tenant):
        self._tenant, self.name = tenant, f"{tenant.name}.example.com"
        self.of = f"{tenant.name}-gpu"

    async def install(self, **spec):
        await self._tenant.create(self._global(d.device_class(driver=self.name, **spec)))
        return self

    def slice(self, on, *devices, **spec):
        return self._global(d.published(f"{self._tenant.name}-{on}", *devices, pool=on, driver=self.name, **spec))

    def own(self, made):
        return self._tenant.object(d.API, made["kind"], made["metadata"]["name"], spec=made["spec"])

    def template(self):
        return self.own(d.claim_template("one", d.request(of=self.of)))

    def _global(self, made):
        return self._tenant.global_object(d.API, made["kind"], made["metadata"]["name"], spec=made["spec"])


async def results(tenant):
    claims = (await tenant.api.call("GET", RESOURCE_CLAIMS.path(tenant.name)))["items"]
    allocations = [each["status"]["allocation"] for each in claims if each["status"].get("allocation")]
    return [result for each in allocations for result in each["devices"]["results"]]


async def test_the_server_accepts_shares_alternatives_tolerations_and_configuration(tenant):
    opaque = {"opaque": {"driver": "example.com", "parameters": {"mode": "fast"}}}
    driver = await Driver(tenant).install(config=[opaque])
    memory = {"value": "80Gi", "requestPolicy": {"default": "8Gi", "validRange": {"min": "8Gi", "step": "8Gi"}}}
    counters = {"memory": {"value": "1"}}
    fields = {"allowMultipleAllocations": True, "taints": [{"key": "hot", "effect": "NoSchedule"}]}
    card = d.device("card", memory, fields | {"consumesCounters": [{"counterSet": "s", "counters": counters}]})
    share = {"capacity": {"requests": {"memory": "33Gi"}}, "tolerations": [{"key": "hot", "operator": "Exists"}]}
    wanted = d.first_of(d.option(2, of=driver.of), d.option(of=driver.of, **share))
    config = [opaque | {"requests": ["gpu/alt1"]}]
    claims = [driver.own(d.resource_claim(name, wanted, config=config)) for name in "xyz"]
    pods = [tenant.pod(f"p{i}", d.naming(name)) for i, name in enumerate("xxyz")]
    sets = [{"name": "s", "counters": counters}]
    await tenant.create(tenant.node("a"), driver.slice("a", card, sharedCounters=sets), *claims, *pods[:3])
    assert await tenant.bound(*pods[:3]) == ["a"] * 3
    await tenant.create(pods[3])
    await tenant.told(pods[3], "Unschedulable", "too few free devices satisfy resource claim z")
    status = (await tenant.read(claims[0]))["status"]
    assert sorted(each["name"] for each in status["reservedFor"]) == ["p0", "p1"]
    assert [each["source"] for each in status["allocation"]["devices"]["config"]] == ["FromClass", "FromClaim"]
    assert [int(each["consumedCapacity"]["memory"]) for each in await results(tenant)] == [40 << 30] * 2
    await manifests.delete(tenant.api, pods[2])
    assert await tenant.bound(pods[3]) == ["a"]


async def test_an_allocation_left_on_a_full_node_is_taken_back(tenant):
    driver = await Driver(tenant).install()
    claim, pod = driver.own(d.resource_claim("c", d.request(of=driver.of))), tenant.pod("p", d.naming("c"), cpu="2")
    await tenant.create(tenant.node("a", cpu="1"), driver.slice("a", 1), claim, pod)
    uid = (await tenant.told(pod, "Unschedulable"))["metadata"]["uid"]
    left = d.allocated({}, f"{tenant.name}-a", "d0", users=[uid], driver=driver.name, pool="a")
    left["status"]["reservedFor"][0]["name"] = "p"
    await manifests.patch(tenant.api, claim, {"metadata": {"finalizers": [FINALIZER]}})
    await manifests.patch(tenant.api, claim, left, "status")
    await tenant.until(claim, lambda claim: not claim["status"], "is cleared")
    await manifests.delete(tenant.api, claim)

    async def gone():
        try:
            return not await tenant.read(claim)
        except ApiError as error:
            return error.status == 404

    await eventually(gone, "the controller manager lets go of the claim")


async def test_a_job_is_admitted_with_devices_and_is_preempted_for_them(tenant):
    driver, team = (
        await Driver(tenant).install(),
        await Team(tenant).open(preemption={"withinClusterQueue": "LowerPriority"}),
    )
    made = template("100m", schedulerName=tenant.scheduler, **d.made_from("one"))
    job = team.job(pods=2, pod=made)
    await tenant.create(tenant.node("a"), driver.slice("a", 2), driver.template(), job)
    await team.shows(await team.workload_of(job), QuotaReserved=(False, "Pending"))
    [group] = team.cluster_queue["spec"]["resourceGroups"]
    group["coveredResources"].append(devices := f"deviceclass/{driver.of}")
    group["flavors"][0]["resources"].append({"name": devices, "nominalQuota": 8})
    await team.patch(team.cluster_queue, {"spec": {"resourceGroups": [group]}})
    await team.pods(2, lambda pod: pod["spec"].get("nodeName"))
    urgent = team.workload("urgent", pod=made, priority=9)
    await tenant.create(urgent)
    await team.rests(job)
    await team.until(urgent, lambda workload: workload.get("status", {}).get("admission"), "is admitted")


async def test_three_replicas_give_each_device_once(operator):
    driver = await Driver(operator).install()
    await operator.replicas(3)
    async with Tenant(operator.cluster, operator.scheduler) as one, Tenant(operator.cluster, operator.scheduler) as two:
        tenants, pods = (operator, one, two), []
        for tenant in tenants:
            pods += [operator.pod(f"p{i}", d.made_from("one"), cpu="10m", namespace=tenant.name) for i in range(6)]
            await tenant.create(driver.template() | {"metadata": {"name": "one", "namespace": tenant.name}})
        await operator.create(operator.node("a"), operator.node("b"), *pods, driver.slice("a", 6), driver.slice("b", 6))

        async def filled():
            bound = [pod for tenant in tenants for pod in await tenant.pods() if pod["spec"].get("nodeName")]
            return len(bound) == 12 and bound

        for _ in range(2):
            bound = await eventually(filled, "every device has a pod")
            given = [(each["pool"], each["device"]) for tenant in tenants for each in await results(tenant)]
            assert len(given) == len(set(given)) == 12
            for pod in bound[:6]:
                await manifests.delete(operator.api, pod | {"apiVersion": "v1", "kind": "Pod"})


async def test_an_extended_resource_gets_a_claim_that_the_server_accepts(tenant):
    resource = f"{tenant.name}.example.com/card"
    driver = await Driver(tenant).install(extendedResourceName=resource)
    container = {"name": "main", "image": "busybox", "resources": {"limits": {resource: "2"}}}
    pod = tenant.pod("p", {"containers": [container]})
    await tenant.create(tenant.node("a"), driver.slice("a", 3), pod)
    await tenant.bound(pod)
    [mapping] = (await tenant.read(pod))["status"]["extendedResourceClaimStatus"]["requestMappings"]
    assert (mapping["resourceName"], len(await results(tenant))) == (resource, 2)
