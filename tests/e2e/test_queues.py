"""The status of queue objects, Volcano's Commands, and living beside Kueue and Volcano."""

import asyncio

from controlplane.kube.writers.timestamps import micro_timestamp, moment
from controlplane.sandbox import manifests
from tests.e2e.cluster import eventually, records
from tests.watchers.queues import objects as o
from watchers.api.kinds import EVENTS
from watchers.api.protocol import ApiError

IN_USE = "kueue.x-k8s.io/resource-in-use"


def status(obj):
    return obj.get("status", {})


async def shows(tenant, manifest, **fields):
    return await tenant.until(manifest, lambda obj: status(obj).items() >= fields.items(), f"shows {fields}")


async def says(tenant, manifest, kind, reason):
    def condition(obj):
        listed = status(obj).get("conditions", ())
        return next((each for each in listed if (each["type"], each["reason"]) == (kind, reason)), None)

    return condition(await tenant.until(manifest, condition, f"has {kind} with the reason {reason}"))


async def gone(tenant, manifest):
    async def absent():
        try:
            await tenant.read(manifest)
        except ApiError as error:
            return error.status == 404
        return False

    await eventually(absent, f"{manifest['metadata']['name']} is gone")


async def warnings(tenant, manifest):
    async def notes():
        query = {"fieldSelector": f"regarding.name={manifest['metadata']['name']},type=Warning"}
        return [each["note"] for each in (await tenant.api.call("GET", EVENTS.path(), query=query))["items"]]

    return await eventually(notes, f"{manifest['metadata']['name']} has a warning")


def workload(tenant, name, cpu):
    template = {"spec": manifests.pod("p", cpu=cpu)["spec"] | {"schedulerName": "default-scheduler"}}
    template["spec"]["containers"][0]["resources"] = {"requests": {"cpu": cpu}}
    pod_sets = [{"name": "main", "count": 1, "template": template}]
    return o.manifest(o.KUEUE, "Workload", name, tenant.name, queueName="lq", podSets=pod_sets)


def command(tenant, name, action, queue):
    target = {"apiVersion": o.VOLCANO, "kind": "Queue", "name": queue["metadata"]["name"], "uid": ""}
    metadata = {"namespace": "default", "name": f"{tenant.name}-{name}"}
    return {
        "apiVersion": "bus.volcano.sh/v1alpha1",
        "kind": "Command",
        "metadata": metadata,
        "action": action,
        "target": target,
    }


async def kueues_queues_count_their_work_and_outlast_it(tenant):
    name, held = tenant.name, {"finalizers": [IN_USE]}
    flavor = o.flavor(name, metadata=held)
    cohort = o.cohort(name, resourceGroups=o.groups(name, nominalQuota=2), fairSharing={"weight": 1})
    queue = o.cluster_queue(name, cohortName=name, resourceGroups=o.groups(name, nominalQuota=1), metadata=held)
    local = o.local_queue(namespace=name, clusterQueue=name)
    await tenant.create(cohort, queue, local, runs := workload(tenant, "runs", "2"), workload(tenant, "waits", "9"))
    assert name in (await says(tenant, queue, "Active", "FlavorNotFound"))["message"]
    await says(tenant, local, "Active", "ClusterQueueIsInactive")
    await tenant.create(flavor)
    counts = {"pendingWorkloads": 1, "reservingWorkloads": 1, "admittedWorkloads": 1}
    usage = [{"name": name, "resources": [{"name": "cpu", "total": "2", "borrowed": "1"}]}]
    await shows(tenant, queue, **counts, flavorsUsage=usage, fairSharing={"weightedShare": 334})
    await shows(tenant, local, **counts, flavorsUsage=[{"name": name, "resources": [{"name": "cpu", "total": "2"}]}])

    for manifest in (flavor, cohort, local, queue):
        await manifests.delete(tenant.api, manifest)
    await says(tenant, queue, "Active", "Terminating")
    await shows(tenant, queue, pendingWorkloads=0, admittedWorkloads=1)
    assert (await tenant.read(flavor))["metadata"]["finalizers"] == [IN_USE]
    await manifests.delete(tenant.api, runs)
    await gone(tenant, queue)
    await gone(tenant, flavor)


async def an_invalid_queue_is_told_once_and_recovers(tenant):
    bad, loop = o.queue(f"{tenant.name}-bad", capability={"cpu": -1}), f"{tenant.name}-loop"
    await tenant.create(bad, cohort := o.cohort(loop, parentName=loop))
    message = (await says(tenant, bad, "Ready", "InvalidSpec"))["message"]
    assert "spec.capability.cpu: -1 is negative" in message
    await says(tenant, cohort, "Active", "HierarchyCycle")
    await manifests.patch(tenant.api, bad, {"spec": {"capability": {"cpu": 1}}})
    await says(tenant, bad, "Ready", "Ready")
    assert await warnings(tenant, bad) == [message]


async def commands_close_and_open_a_queue_with_its_children(tenant):
    top = o.queue(name := f"{tenant.name}-top")
    busy, shut = o.queue(f"{name}-busy", parent=name), o.queue(f"{name}-shut", parent=name)
    group = o.manifest(o.VOLCANO, "PodGroup", "g", tenant.name, minMember=1, queue=f"{name}-busy")
    pod = tenant.pod("g-0", cpu="500m", annotations={"scheduling.k8s.io/group-name": "g"})
    await tenant.create(top, busy, shut, group, pod, command(tenant, "first", "CloseQueue", shut))
    await shows(tenant, busy, state="Open", running=1)
    assert status(await shows(tenant, top, state="Open"))["running"] == 0
    await shows(tenant, top, allocated={"cpu": "500m", "memory": "1Gi", "pods": "1"})
    await tenant.create(second := command(tenant, "second", "CloseQueue", top))
    await shows(tenant, busy, state="Closing")
    await gone(tenant, second)
    for manifest in (pod, group):
        await manifests.delete(tenant.api, manifest)
    await shows(tenant, busy, state="Closed", running=0, allocated={})
    await tenant.create(command(tenant, "third", "OpenQueue", top))
    await shows(tenant, busy, state="Open")
    assert status(await tenant.read(shut))["state"] == "Closed"


async def a_command_without_a_queue_is_refused(tenant):
    foreign = command(tenant, "foreign", "CloseQueue", o.queue("default"))
    foreign["metadata"]["namespace"] = tenant.name
    await tenant.create(foreign)
    assert "closed only from default" in (await warnings(tenant, foreign))[0]
    await tenant.create(stray := command(tenant, "stray", "CloseQueue", o.queue("../a,b=c")))
    assert "does not exist" in (await warnings(tenant, stray))[0]
    await gone(tenant, stray)


async def a_namespace_queue_waits_for_leave(tenant):
    shared = o.queue(name := f"{tenant.name}-shared")
    await tenant.create(shared, own := o.namespace_queue("own", tenant.name, parent=f"cluster/{name}"))
    assert (await says(tenant, own, "Authorized", "NamespaceNotAllowed"))["status"] == "False"
    await manifests.patch(tenant.api, shared, {"spec": {"allowedNamespaces": [tenant.name]}})
    await says(tenant, own, "Ready", "Ready")
    await manifests.patch(tenant.api, own, {"spec": {"state": "Closed"}})
    await says(tenant, own, "Ready", "QueueClosed")


async def acks_quotas_show_their_use(tenant):
    listed, apart = f"{tenant.name}-listed", f"{tenant.name}-apart"
    tree, quota = o.tree(o.leaf("team", listed), name=tenant.name), o.elastic_quota(apart, min={"cpu": 4})
    misplaced = o.tree(name="misplaced", namespace=apart)
    await tenant.create(manifests.namespace(listed), manifests.namespace(apart), tree, quota, misplaced)
    await tenant.create(*(tenant.pod("p", namespace=each) for each in (listed, apart)))
    used = {"cpu": "1", "memory": "1Gi", "pods": "1"}
    await shows(tenant, quota, used=used)
    children = [{"name": "team", "namespaces": [listed], "used": used}]
    await shows(tenant, tree, root={"name": "root", "used": used, "children": children})
    assert "must be in kube-system" in (await warnings(tenant, misplaced))[0]


async def test_queue_objects_say_what_is_so(tenant):
    await tenant.create(tenant.node("a"))
    await asyncio.gather(
        kueues_queues_count_their_work_and_outlast_it(tenant),
        an_invalid_queue_is_told_once_and_recovers(tenant),
        commands_close_and_open_a_queue_with_its_children(tenant),
        a_command_without_a_queue_is_refused(tenant),
        a_namespace_queue_waits_for_leave(tenant),
        acks_quotas_show_their_use(tenant),
    )


async def test_live_rivals_keep_their_objects(tenant, rouse):
    def lease(name, namespace, renewed):
        spec = {"holderIdentity": "them", "leaseDurationSeconds": 600, "renewTime": renewed}
        return o.manifest("coordination.k8s.io/v1", "Lease", name, namespace, **spec)

    def alive():
        message = "another controller is running, so Rouse leaves its objects alone"
        return {record["controller"] for record in records(rouse, message)}

    name, fresh = tenant.name, micro_timestamp(moment())
    signs = [
        lease("c1f6bfd2.kueue.x-k8s.io", "kube-system", fresh),
        tenant.pod("manager", namespace="kube-system", labels={"app": "volcano-controller"}),
    ]
    false_signs = lease("volcano", "kube-system", "2020-01-01T00:00:00.000000Z"), lease("volcano", name, fresh)
    await tenant.create(tenant.node("a"), *false_signs, *signs)
    await eventually(lambda: len(alive()) >= 2, "both are noticed")
    assert alive() == {"Kueue", "Volcano's controller manager"}

    theirs, volcano = o.cluster_queue(name, resourceGroups=o.groups(name)), o.queue(name)
    waits, close = workload(tenant, "waits", "1"), command(tenant, "close", "CloseQueue", volcano)
    await tenant.create(o.flavor(name), theirs, o.local_queue(namespace=name, clusterQueue=name), waits, volcano, close)
    await tenant.create(tenant.pod("p", annotations={"scheduling.volcano.sh/queue-name": name}))
    assert status(await tenant.until(volcano, status, "has a status")).keys() == {"allocated"}
    assert [status(await tenant.read(each)) for each in (theirs, waits, close)] == [{}] * 3

    for sign in signs:
        await manifests.delete(tenant.api, sign)
    await shows(tenant, theirs, admittedWorkloads=1)
    await shows(tenant, volcano, state="Closing")
