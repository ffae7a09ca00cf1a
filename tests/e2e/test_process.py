"""What an operator sees of one replica."""

import socket
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cache.redis.client import open_redis
from controlplane.sandbox import manifests
from controlplane.sandbox.network import LOOPBACK, get
from controlplane.server.metrics.table import METRICS
from tests.e2e.cluster import PATIENCE, eventually, reaches, records, unready


async def test_probes_metrics_and_logs(tenant, rouse):
    assert [await get(f"{rouse.url}/{probe}") for probe in ("healthz", "readyz")] == [(200, "ok\n")] * 2
    families = text_string_to_metric_families((await get(f"{rouse.url}/metrics"))[1])
    types = {sample.name: family.type for family in families for sample in family.samples}
    for name in ("api_server_up", *(metric.name for metric in METRICS)):
        assert types[f"rouse_{name}"] == ("counter" if name.endswith("_total") else "gauge")

    binds = await rouse.metric("rouse_binds_total")
    await tenant.create(tenant.node("a"), tenant.pod("fits"), tenant.pod("waits", gpus=1))
    await reaches(rouse, "rouse_binds_total", binds + 1)
    await reaches(rouse, "rouse_parked_jobs", 1)
    assert records(rouse, "starting")
    for record in records(rouse):
        assert datetime.fromisoformat(record["time"]).tzinfo
        assert record.keys() >= {"level", "logger", "message"}


async def test_the_why_route_knows_every_standing(tenant, rouse):
    pods = {
        "Bound": tenant.pod("bound"),
        "Parked": tenant.pod("parked", gpus=1),
        "Gated": tenant.pod("gated", spec={"schedulingGates": [{"name": "rouse.test/wait"}]}),
        "NotScheduledByRouse": tenant.pod("foreign", spec={"schedulerName": "another"}),
        "Terminating": tenant.pod("leaving", gpus=1),
    }
    [finished] = manifests.gang(tenant.pod("finished", run_for="1ms"), 1)
    pods["Terminating"]["metadata"]["finalizers"] = ["rouse.test/keep"]
    await tenant.create(tenant.node("a"), finished, *pods.values())
    await tenant.until(finished, lambda seen: seen["status"]["phase"] == "Succeeded", "has finished")
    await manifests.delete(tenant.api, pods["Terminating"])
    answers = {state: await tenant.answer(rouse, pod, state) for state, pod in pods.items()}
    assert answers["Bound"]["node"] == f"{tenant.name}-a"
    assert answers["Parked"].keys() >= {
        "state",
        "owner",
        "reason",
        "message",
        "wakesWhen",
        "position",
        "estimatedStart",
    }
    assert [answers["Parked"]["owner"]] == await tenant.lease_holders()
    for name in ("absent", "finished-0"):
        status, text = await get(f"{rouse.url}/api/v1/namespaces/{tenant.name}/pods/{name}/why")
        assert (status, text) == (404, f'{{"error":"no unfinished pod {tenant.name}/{name}"}}\n')


async def refusal(rouse):
    assert await rouse.process.wait(PATIENCE) == 2, rouse.log
    [line] = rouse.log.splitlines()
    return line


async def test_a_busy_port_is_named(operator):
    with socket.create_server((LOOPBACK, 0)) as busy:
        address = f"{LOOPBACK}:{busy.getsockname()[1]}"
        line = await refusal(operator.start("--listen", address))
    assert line == f"rouse: listen: cannot listen on {address}: Address already in use"


@pytest.mark.parametrize("content", [None, "clusters: ["], ids=["missing", "broken"])
async def test_a_bad_kubeconfig_is_named(operator, tmp_path, content):
    file = tmp_path / "kubeconfig"
    if content:
        file.write_text(content)
    assert str(file) in await refusal(operator.start(kubeconfig=file))


async def test_a_missing_password_file_is_named(operator, tmp_path):
    assert str(tmp_path / "absent") in await refusal(operator.start("--redis-password-file", tmp_path / "absent"))


async def test_missing_rights_show_in_readiness_and_a_stop_is_clean(cluster):
    misplaced = cluster.rouse("--instance=misplaced", "--namespace=default")
    rejected = cluster.rouse(kubeconfig=cluster.sandbox.write_kubeconfig({"token": "expired"}))
    try:
        await unready(misplaced, 'cannot list resource "leases"')
        await unready(rejected, "401")
    finally:
        assert [await misplaced.stop(), await rejected.stop()] == [0, 0]


async def test_a_dry_run_needs_no_right_to_write_and_says_what_it_would_do(operator, redis_server):
    cluster, rbac = operator.cluster, "rbac.authorization.k8s.io/v1"
    assignment = await cluster.api.call("GET", f"/apis/{rbac}/clusterroles/rouse")
    of_gpus = await cluster.api.call("GET", f"/apis/{rbac}/namespaces/kube-system/roles/rouse-gpus")
    rules = [rule for rule in (*assignment["rules"], *of_gpus["rules"]) if rule["verbs"] == ["list", "watch"]]
    role = operator.global_object(rbac, "ClusterRole", "reader", rules=rules)
    subjects = [{"kind": "ServiceAccount", "namespace": operator.name, "name": "reader"}]
    reference = {"kind": "ClusterRole", "name": role["metadata"]["name"]}
    binding = operator.global_object(rbac, "ClusterRoleBinding", "reader", subjects=subjects, roleRef=reference)
    group = operator.object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "train", spec={"minMember": 2})
    label = {"scheduling.x-k8s.io/pod-group": "train"}
    pods = [operator.pod(f"train-{index}", gpus=4, labels=label) for index in range(2)]
    late = operator.pod("late", gpus=8)
    await operator.create(operator.object("v1", "ServiceAccount", "reader"), role, binding)
    await operator.create(operator.node("a", gpus=8), group, *pods, late)
    before = [await operator.read(each) for each in (group, *pods, late)]

    reader = await cluster.account(operator.name, "reader")
    [rouse] = await operator.replicas(1, "--dry-run", kubeconfig=reader, redis_url=redis_server.url)
    [waiting] = await eventually(lambda: records(rouse, "would wait"), "it says who would wait")
    assert waiting["pod"] == f"{operator.name}/late"
    assert "Insufficient nvidia.com/gpu" in waiting["why"]
    await operator.create(operator.node("b", gpus=8))
    await reaches(rouse, "rouse_dry_run_binds_total", 3)
    assert await rouse.stop() == 0

    assert {record["pod"]: record["node"] for record in records(rouse, "would bind")} == {
        f"{operator.name}/{pod}": f"{operator.name}-{node}"
        for pod, node in (("train-0", "a"), ("train-1", "a"), ("late", "b"))
    }
    assert {record["level"] for record in records(rouse)} == {"info"}
    assert [await operator.read(each) for each in (group, *pods, late)] == before
    assert await operator.lease_holders() == []
    async with open_redis(redis_server.url) as redis:
        assert await redis.keys() == []
