"""What users of Volcano and ACK do with their queues, from the manifest to the bound pod."""

import asyncio

from controlplane.sandbox import manifests
from tests.e2e.cluster import condition, eventually
from tests.e2e.test_queues import command, says, shows, status
from tests.watchers.queues import objects as o

GROUP, QUEUE = "scheduling.k8s.io/group-name", "scheduling.volcano.sh/queue-name"
WIDGET = "example.org/widget"


def gang(tenant, name, size, queue, namespace=None, *, resources=None, **spec):
    """The PodGroup, and then its pods."""
    namespace = namespace or tenant.name
    options = {"namespace": namespace, "annotations": {GROUP: name}, "resources": resources}
    pods = [tenant.pod(f"{name}-{index}", **options) for index in range(size)]
    return [o.manifest(o.VOLCANO, "PodGroup", name, namespace, minMember=size, queue=queue, **spec), *pods]


async def waits(tenant, pod, text):
    """For its queue, which no autoscaler must take for a lack of nodes."""
    seen = await tenant.until(pod, lambda pod: text in condition(pod).get("message", ""), f"is told {text!r}")
    assert condition(seen)["reason"] != "Unschedulable"
    assert not seen["spec"].get("nodeName")


async def a_parents_capability_binds_its_children_until_there_is_room(tenant):
    top = o.queue(name := f"{tenant.name}-dept", capability={"cpu": 5})
    first, second = gang(tenant, "first", 3, f"{name}-x"), gang(tenant, "second", 3, f"{name}-y")
    await tenant.create(top, o.queue(f"{name}-x", parent=name), o.queue(f"{name}-y", parent=name), *first)
    await tenant.bound(*first[1:])
    await tenant.create(*second)
    await waits(tenant, second[1], name)
    await manifests.patch(tenant.api, top, {"spec": {"capability": {"cpu": 6}}})
    await tenant.bound(*second[1:])

    await tenant.create(third := tenant.pod("third", cpu="2", annotations={QUEUE: f"{name}-y"}))
    await waits(tenant, third, name)
    for pod in first[1:3]:
        await manifests.delete(tenant.api, pod)
    await tenant.bound(third)
    await tenant.create(inner := tenant.pod("inner", annotations={QUEUE: name}))
    await waits(tenant, inner, "only a queue without children takes work")


async def a_guarantee_is_withheld_while_idle(tenant):
    keeper = o.queue(name := f"{tenant.name}-keeper", guarantee={"resource": {WIDGET: 4}})
    greedy = gang(tenant, "greedy", 3, f"{name}-not", resources={WIDGET: "2"})
    await tenant.create(keeper, other := o.queue(f"{name}-not"))
    await shows(tenant, other, state="Open")
    await tenant.create(*greedy)
    await tenant.told(greedy[1], "Unschedulable", "guarantee")  # Here more nodes would help.
    await manifests.patch(tenant.api, keeper, {"spec": {"guarantee": {"resource": {WIDGET: 2}}}})
    await tenant.bound(*greedy[1:])
    await tenant.create(own := tenant.pod("own", resources={WIDGET: "2"}, annotations={QUEUE: name}))
    await tenant.bound(own)


async def a_queue_that_is_missing_closed_or_invalid_starts_nothing_and_evicts_nothing(tenant):
    queue = o.queue(name := f"{tenant.name}-shop")
    early, late = (tenant.pod(each, annotations={QUEUE: name}) for each in ("early", "late"))
    await tenant.create(early)
    await waits(tenant, early, f"there is no Queue '{name}'")
    await tenant.create(queue)
    await tenant.bound(early)
    await tenant.create(command(tenant, "close", "CloseQueue", queue))
    await shows(tenant, queue, state="Closing")
    await tenant.create(late)
    await waits(tenant, late, name)
    await manifests.patch(tenant.api, queue, {"spec": {"parent": name}})
    await says(tenant, queue, "Ready", "HierarchyCycle")
    await tenant.create(command(tenant, "open", "OpenQueue", queue))
    await manifests.patch(tenant.api, queue, {"spec": {"parent": None}})
    await tenant.bound(late, early)


async def a_namespace_divides_the_queue_that_allows_it(tenant):
    team, shared = f"{tenant.name}-team", o.queue(name := f"{tenant.name}-shared")
    own = o.namespace_queue("own", team, parent=f"cluster/{name}", capability={"cpu": 2})
    nested = o.namespace_queue("train", team, parent="own")
    fits, over = gang(tenant, "fits", 2, "namespace/train", team), gang(tenant, "over", 1, "namespace/train", team)
    bare = tenant.pod("bare", namespace=team, annotations={QUEUE: "train"})
    foreign = tenant.pod("foreign", annotations={QUEUE: "namespace/train"})
    await tenant.create(manifests.namespace(team), shared, own, nested, *fits, bare, foreign)
    await waits(tenant, fits[1], "allow")
    await manifests.patch(tenant.api, shared, {"spec": {"allowedNamespaces": [team]}})
    await tenant.bound(*fits[1:])
    await tenant.create(*over)
    await waits(tenant, over[1], f"{team}/own")
    await waits(tenant, bare, "there is no Queue 'train'")
    await waits(tenant, foreign, "there is no NamespaceQueue 'train'")
    await shows(tenant, shared, allocated={"cpu": "2", "memory": "2Gi", "pods": "2"})


async def test_a_group_gets_its_quota_before_its_pods_exist_and_keeps_it(tenant):
    queue = o.queue(name := f"{tenant.name}-jobs", capability={"cpu": 3})
    ahead, behind = (gang(tenant, each, 2, name, minResources={"cpu": "2"}) for each in ("ahead", "behind"))
    await tenant.create(tenant.node("a"), queue, ahead[0])
    await shows(tenant, ahead[0], phase="Inqueue")
    await tenant.create(behind[0])
    seen = await tenant.until(behind[0], lambda group: status(group).get("conditions"), "is told why it waits")
    assert status(seen)["phase"] == "Pending"
    assert name in status(seen)["conditions"][0]["message"]
    assert not status(await shows(tenant, queue, inqueue=1, pending=1)).get("allocated")
    await tenant.create(*ahead[1:])
    await tenant.bound(*ahead[1:])
    await shows(tenant, queue, running=1, pending=1)
    for pod in ahead[1:]:
        await manifests.patch(tenant.api, pod, {"status": {"phase": "Succeeded"}}, "status")
    await shows(tenant, behind[0], phase="Inqueue")


async def a_quota_tree_caps_leaves_and_branches(tenant):
    left, right = spaces = f"{tenant.name}-left", f"{tenant.name}-right"
    leaves = [o.leaf(each, each, max={"cpu": 3}) for each in spaces]
    tree = o.tree(o.leaf("branch", max={"cpu": 4}, children=leaves), name=tenant.name)
    await tenant.create(*map(manifests.namespace, spaces), tree)
    await tenant.until(tree, status, "has a status")
    await tenant.create(first := tenant.pod("first", cpu="3", namespace=left))
    await tenant.bound(first)
    await tenant.create(
        over_leaf := tenant.pod("p", namespace=left), over_branch := tenant.pod("p", cpu="2", namespace=right)
    )
    await waits(tenant, over_leaf, left)
    await waits(tenant, over_branch, "branch")
    await manifests.delete(tenant.api, first)
    await tenant.bound(over_leaf, over_branch)


async def test_a_quota_tree_releases_suspended_jobs_up_to_its_cap(tenant):
    tree = o.tree(o.leaf("team", tenant.name, max={"kube-queue/max-jobs": 1}), name=tenant.name)
    spec = {"suspend": True, "template": {"spec": tenant.pod("p")["spec"]}}
    jobs = [tenant.object("batch/v1", "Job", name, spec=spec) for name in ("first", "second")]
    await tenant.create(tenant.node("a"), tree, *jobs)
    await tenant.until(jobs[0], lambda job: not job["spec"]["suspend"], "is released")

    async def placed():
        return [pod for pod in await tenant.pods() if pod["spec"].get("nodeName")]

    assert [pod["metadata"]["labels"]["job-name"] for pod in await eventually(placed, "a pod is bound")] == ["first"]
    assert (await tenant.read(jobs[1]))["spec"]["suspend"]
    await manifests.delete(tenant.api, jobs[0])
    await tenant.until(jobs[1], lambda job: not job["spec"]["suspend"], "is released")


async def elastic_quotas_lend_only_what_is_idle(tenant):
    busy, idle = spaces = f"{tenant.name}-busy", f"{tenant.name}-idle"
    quotas = [o.elastic_quota(each, min={"cpu": 2}, max={"cpu": 6}) for each in spaces]
    await tenant.create(*map(manifests.namespace, spaces), *quotas)
    await tenant.create(borrows := tenant.pod("borrows", cpu="4", namespace=busy))
    await tenant.bound(borrows)
    await shows(tenant, quotas[0], used={"cpu": "4", "memory": "1Gi", "pods": "1"})
    await tenant.create(more := tenant.pod("more", namespace=busy))
    await waits(tenant, more, "cpu")
    await manifests.patch(tenant.api, o.elastic_quota(idle), {"spec": {"min": {"cpu": 3}}})
    await tenant.bound(more)


async def test_volcanos_queues_admit_work(tenant):
    await tenant.create(tenant.node("a", resources={WIDGET: "8"}))
    await asyncio.gather(
        a_parents_capability_binds_its_children_until_there_is_room(tenant),
        a_guarantee_is_withheld_while_idle(tenant),
        a_queue_that_is_missing_closed_or_invalid_starts_nothing_and_evicts_nothing(tenant),
        a_namespace_divides_the_queue_that_allows_it(tenant),
    )


async def test_acks_quotas_admit_pods(tenant):
    await tenant.create(tenant.node("a"))
    await asyncio.gather(a_quota_tree_caps_leaves_and_branches(tenant), elastic_quotas_lend_only_what_is_idle(tenant))
