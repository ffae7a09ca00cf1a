"""Two instances of Rouse in one cluster."""

from tests.e2e.cluster import Tenant, reaches
from tests.e2e.test_queues import shows, status, workload
from tests.watchers.queues import objects as o


async def test_a_second_instance_leaves_the_queues_alone_until_the_first_is_gone(cluster, operator):
    [first] = await operator.replicas(1, "--lease-duration=1s")
    async with Tenant(cluster) as other:
        [second] = await other.replicas(1)
        assert [await each.metric("rouse_other_instance") for each in (first, second)] == [0, 1]
        name = other.name
        queued, plain = other.pod("queued", annotations={"scheduling.volcano.sh/queue-name": name}), other.pod("plain")
        await other.create(other.node("a"), volcano := o.queue(name))
        await shows(other, volcano, state="Open")
        await other.create(queued, plain)
        assert await other.bound(plain) == ["a"]
        answer = await other.answer(second, queued, "Parked")
        assert f"another instance of Rouse, rouse/{operator.name}" in answer["message"]

        first.kill()
        queue = o.cluster_queue(name, resourceGroups=o.groups(name, nominalQuota=1))
        waits = workload(other, "waits", "1")
        await other.create(o.flavor(name), queue, o.local_queue(namespace=name, clusterQueue=name), waits)
        assert not status(await other.read(waits))
        assert await second.metric("rouse_admissions_total") == 0
        await reaches(second, "rouse_other_instance", 0)
        assert await other.bound(queued) == ["a"]
        await shows(other, queue, admittedWorkloads=1)
