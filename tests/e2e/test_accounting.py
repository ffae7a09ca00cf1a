"""Usage, history and the commands that act on jobs, as processes against a real cluster."""

import asyncio
import csv
import json

from controlplane.sandbox import manifests
from tests.e2e.cluster import PATIENCE, eventually
from tests.e2e.test_cli import run
from tests.support.queued import Team, template
from tests.watchers.queues import objects as o
from watchers.readers import kueue_keys

RBAC, USER = "rbac.authorization.k8s.io", "rouse.scheduler/user"


async def as_tenant(tenant):
    """The kubeconfig of a user with the chart's tenant role, and no other."""
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "rouse-tenant"}
    subjects = [{"kind": "ServiceAccount", "name": "user", "namespace": tenant.name}]
    binding = tenant.object(f"{RBAC}/v1", "RoleBinding", "user", roleRef=role, subjects=subjects)
    await tenant.create(tenant.object("v1", "ServiceAccount", "user"), binding)
    return await tenant.cluster.account(tenant.name, "user")


async def history_with(name, cluster, tenant, rouse):
    """The pods of each finished job, once this one is among them."""
    token = (await cluster.kubectl("-n", "rouse", "create", "token", "rouse-viewer")).strip()

    async def listed():
        asked = await run(cluster, f"rouse history --url {rouse.url} --token {token} -n {tenant.name} -o json")
        found = {each["name"]: each["pods"] for each in json.loads(asked.out)["items"]}
        return name in found and found

    return await eventually(listed, f"{name} is listed")


async def test_totals_and_history_outlast_every_replica_and_count_nothing_twice(cluster, operator, tmp_path):
    flags = f"--history-database={tmp_path / 'jobs.db'}", "--lease-duration=2s"
    replicas, team = await operator.replicas(2, *flags), await Team(operator).open(cpus=64)
    job = team.job("train", pod=template("36", "3s", schedulerName=operator.scheduler), annotations={USER: "=cmd()"})
    await team.create(operator.node("n"), job)
    await team.shows(await team.workload_of(job), Finished=(True, "Succeeded"))
    assert await asyncio.gather(*(each.stop(PATIENCE) for each in replicas)) == [0, 0]

    rouse = operator.start(*flags, "--require-token", redis_url="")
    await rouse.wait_ready(PATIENCE)
    here = (
        f"--url {rouse.url} --token {(await cluster.kubectl('-n', 'rouse', 'create', 'token', 'rouse-viewer')).strip()}"
    )
    [row] = csv.DictReader(
        (await run(cluster, f"rouse usage {here} -n {team.name} --by queue,user -o csv")).out.splitlines()
    )
    [record] = json.loads((await run(cluster, f"rouse history {here} -n {team.name} -o json")).out)["items"]
    assert (row["queue"], row["user"]) == (f"ClusterQueue/{team.name}", "'=cmd()")
    assert (record["name"], record["outcome"], record["user"]) == ("train", "succeeded", "=cmd()")
    assert 0.03 <= float(row["cpu"]) <= record["cpuHours"] + 0.011
    stored = await operator.read(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "rouse", "name": f"{team.name}-run-times"}}
    )
    assert json.loads(stored["data"]["record.json"])["classes"]

    await manifests.delete(team.api, job)
    why = await run(cluster, f"rouse why job/train {here} -n {team.name}")
    assert "has succeeded It succeeded, after waiting for" in why.words
    await cluster.kubectl("-n", team.name, "create", "serviceaccount", "stranger")
    token = await cluster.kubectl("-n", team.name, "create", "token", "stranger")
    stranger = f"--url {rouse.url} --token {token.strip()}"
    for command in ("history -A", "usage"):
        assert json.loads((await run(cluster, f"rouse {command} {stranger} -o json")).out)["items"] == []


async def test_a_job_without_a_queue_is_in_the_history_once_its_last_pod_has_ended(cluster, operator, tmp_path):
    [rouse] = await operator.replicas(1, f"--history-database={tmp_path / 'jobs.db'}")
    labels = {
        f"pod-group.scheduling.sigs.k8s.io/{key}": value for key, value in (("name", "g"), ("min-available", "1"))
    }
    pods = [operator.pod("lone"), *(operator.pod(name, labels=labels) for name in ("g-0", "g-1"))]
    await operator.create(operator.node("n"), *pods)
    await operator.bound(*pods)
    await cluster.kubectl("-n", operator.name, "delete", "pod", "g-0")
    await cluster.kubectl("-n", operator.name, "delete", "pod", "lone")
    assert await history_with("lone", cluster, operator, rouse) == {"lone": 1}
    await cluster.kubectl("-n", operator.name, "delete", "pod", "g-1")
    assert await history_with("g", cluster, operator, rouse) == {"lone": 1, "g": 2}


async def test_a_job_between_two_pods_is_not_in_the_history(cluster, operator, tmp_path):
    [rouse] = await operator.replicas(1, f"--history-database={tmp_path / 'jobs.db'}")
    spec = {"template": template(schedulerName=operator.scheduler)}
    job, lone = operator.object("batch/v1", "Job", "paused", spec=spec), operator.pod("lone")
    await operator.create(operator.node("n"), job, lone)
    await operator.until(job, lambda obj: obj["status"].get("ready"), "its pod runs")
    await operator.bound(lone)
    await manifests.patch(operator.api, job, {"spec": {"suspend": True}})
    await cluster.kubectl("-n", operator.name, "delete", "pod", "--selector=job-name=paused", "--ignore-not-found")
    await cluster.kubectl("-n", operator.name, "delete", "pod", "lone")
    assert await history_with("lone", cluster, operator, rouse) == {"lone": 1}
    await cluster.kubectl("-n", operator.name, "delete", "job", "paused")
    assert "lone" in await history_with("paused", cluster, operator, rouse)


async def test_scheduling_goes_on_while_the_database_is_away(cluster, operator):
    [rouse] = await operator.replicas(
        1, f"--history-database=postgresql://u:secret@127.0.0.1:{cluster.sandbox.reserve_port()}/x"
    )
    await operator.create(operator.node("n"), pod := operator.pod("p"))
    assert await operator.bound(pod) == ["n"]
    token = (await cluster.kubectl("-n", "rouse", "create", "token", "rouse-viewer")).strip()
    asked = await run(cluster, f"rouse history --url {rouse.url} --token {token} --request-timeout 2s")
    assert "the database of finished jobs does not answer" in asked.err and "secret" not in rouse.log


async def test_a_tenant_holds_moves_reprioritises_releases_and_cancels_its_job(cluster, operator):
    await operator.replicas(1)
    team, kubeconfig = await Team(operator).open(cpus=0), await as_tenant(operator)
    other = o.cluster_queue(f"{team.name}-big", resourceGroups=o.groups(team.name, nominalQuota=4))
    high = operator.global_object(o.KUEUE, "WorkloadPriorityClass", "high", value=7)
    local = o.local_queue("big", team.name, clusterQueue=f"{team.name}-big")
    await team.create(
        other, local, high, operator.node("n"), job := team.job(pod=template(schedulerName=operator.scheduler))
    )
    workload = await team.workload_of(job)

    async def rouse(line):
        return await run(cluster, f"rouse {line} -n {team.name}", kubeconfig=kubeconfig)

    async def is_allowed():
        return (await rouse("cancel job/job --dry-run")).words == "job/job cancelled (dry run)"

    await eventually(is_allowed, "the role is bound")
    assert (await rouse("hold job")).words == "job/job held"
    assert "there is no LocalQueue nope" in (await rouse("move job/job nope")).err
    assert (
        (await rouse("move job/job --to big")).status == (await rouse(f"priority job/job {team.name}-high")).status == 0
    )
    await team.until(
        workload, lambda seen: (seen["spec"]["queueName"], seen["spec"]["priority"]) == ("big", 7), "follows"
    )
    await team.until(workload, lambda seen: "On hold" in json.dumps(seen.get("status")), "is held")
    await rouse("release job/job")
    assert (await team.runs(job))["metadata"]["labels"][kueue_keys.QUEUE_LABEL] == "big"
    assert "--force" in (await rouse("move job/job lq")).err
    assert (await rouse("cancel job/job")).words == "job/job cancelled"
    assert "no job" in (await rouse("hold job/job")).err
    await team.workloads(0)
