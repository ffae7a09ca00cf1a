"""Resource policies on the API server."""

from collections import Counter

from controlplane.sandbox import manifests
from tests.e2e.cluster import DEPLOY, condition, eventually

FPGA = "xilinx.com/fpga-aliyun-f3"


async def settles_on(tenant, **wanted):
    async def placed():
        pods = [pod for pod in await tenant.pods() if "deletionTimestamp" not in pod["metadata"]]
        nodes = Counter(pod["spec"].get("nodeName", "none").removeprefix(f"{tenant.name}-") for pod in pods)
        return nodes == wanted and all(map(condition, pods)) and pods

    return await eventually(placed, f"the pods are on {wanted}")


async def test_replicas_keep_one_count_and_so_does_their_successor(operator):
    """It comes first, since the shared Rouse would have the queues."""
    tainted = {"taints": [{"key": "virtual-kubelet.io/provider", "value": "alibabacloud", "effect": "NoSchedule"}]}
    units = [{"resource": "ecs", "max": 3}, {"resource": "eci", "max": 2}]
    policy = operator.object("scheduling.alibabacloud.com/v1alpha1", "ResourcePolicy", "all", spec={"units": units})
    # Each queue is a shard of its own, so that several replicas place these pods.
    queues = [operator.global_object("scheduling.volcano.sh/v1beta1", "Queue", str(n), spec={}) for n in range(8)]
    notes = [{"scheduling.volcano.sh/queue-name": queue["metadata"]["name"]} for queue in queues]
    pods = [operator.pod(f"p{index}", annotations=each) for index, each in enumerate(notes)]
    await operator.create(operator.node("real"), operator.node("eci", {"type": "virtual-kubelet"}, spec=tainted))
    await operator.create(policy, *queues)
    replicas = await operator.replicas(3, "--lease-duration=3s")
    await operator.create(*pods)
    await settles_on(operator, real=3, eci=2, none=3)
    for replica in replicas:
        await replica.stop()
    await operator.replicas(1)
    placed = await settles_on(operator, real=3, eci=2, none=3)
    leaving = next(pod for pod in placed if pod["spec"].get("nodeName") == f"{operator.name}-eci")
    await manifests.delete(operator.api, leaving | {"apiVersion": "v1", "kind": "Pod"})
    await settles_on(operator, real=3, eci=2, none=2)


async def test_the_fpga_example_grows_in_order_and_shrinks_in_reverse(tenant):
    def fpga_node(billing):
        labels = {"fpga.k8s.aliyun.com": "f3", "example.com/billing": billing}
        return tenant.node(billing, labels, resources={FPGA: "4"})

    async def ready_and_labelled():
        pods = await tenant.pods()
        labelled = [pod["spec"]["nodeName"] for pod in pods if "example.com/interruptible" in pod["metadata"]["labels"]]
        return labelled == [f"{tenant.name}-spot"] and all(
            condition(pod, "Ready").get("status") == "True" for pod in pods
        )

    deployment = tenant.object("apps/v1", "Deployment", "encoder")
    await tenant.create(
        fpga_node("prepaid"), fpga_node("spot"), tenant.node("plain", {"example.com/billing": "prepaid"})
    )
    await tenant.cluster.kubectl("apply", "--namespace", tenant.name, "--filename", DEPLOY / "examples/fpga.yaml")
    try:
        await settles_on(tenant, prepaid=2, spot=1)
        await eventually(ready_and_labelled, "all are ready, and the spot pod has its unit's label")
        # Left to itself, a ReplicaSet would thin out the node that has most of its pods.
        await manifests.patch(tenant.api, deployment, {"spec": {"replicas": 2}})
        await settles_on(tenant, prepaid=2)
    finally:
        await manifests.delete(tenant.api, deployment)
