"""The JSON API of a real replica: real jobs, and real ServiceAccount tokens."""

import json

import aiohttp

from tests.e2e.cluster import PATIENCE, Tenant, eventually
from tests.support.queued import Team, template
from watchers.api.kinds import LEASES

RBAC = "rbac.authorization.k8s.io"


async def ask(rouse, path, token=None, body=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with (
        aiohttp.ClientSession() as session,
        session.request(
            "POST" if body else "GET", f"{rouse.url}/api/v1/{path}", headers=headers, json=body
        ) as response,
    ):
        return response.status, await response.json()


async def waits_for(rouse, reason, namespace, what, token=None):
    async def told():
        _, answer = await ask(rouse, f"namespaces/{namespace}/{what}/why", token)
        return answer.get("reason") == reason and answer["changes"] and answer

    return await eventually(told, f"{what} waits for {reason}")


async def reader_of(tenant):
    """The token of an account that may list the tenant's pods."""
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
    subjects = [{"kind": "Group", "apiGroup": RBAC, "name": f"system:serviceaccounts:{tenant.name}"}]
    role = {"apiGroup": RBAC, "kind": "Role", "name": "reader"}
    await tenant.create(
        tenant.object("v1", "ServiceAccount", "reader"),
        tenant.object(f"{RBAC}/v1", "Role", "reader", rules=rules),
        tenant.object(f"{RBAC}/v1", "RoleBinding", "reader", roleRef=role, subjects=subjects),
    )
    issued = await tenant.api.call("POST", f"/api/v1/namespaces/{tenant.name}/serviceaccounts/reader/token", {})
    return issued["status"]["token"]


async def test_why_knows_a_job_whichever_way_it_waits(tenant, rouse):
    team, large = await Team(tenant).open(1), template("64", schedulerName="rouse", nodeSelector={"pool": tenant.name})
    unqueued = {"labels": {"kueue.x-k8s.io/queue-name": ""}, "spec": {"suspend": False}}
    indexed = unqueued | {"spec": {"suspend": False, "completionMode": "Indexed"}}
    await tenant.create(
        tenant.node("a"),
        team.job("queued", 2),
        team.job("plain", 2, large, **unqueued),
        team.job("gang", 2, large, **indexed),
        team.pod("gated", template("2")),
        team.replicated("Deployment", "serving", 2, template("2")),
        team.replicated("StatefulSet", "stateful", 2),
    )
    for what, reason, kind in [
        ("job/queued", "OverLimit", "Job"),
        ("jobs.batch/plain", "Resources", "Job"),
        ("job/gang", "Resources", "Job"),
        ("pod/gated", "OverLimit", "Pod"),
        ("deploy/serving", "OverLimit", "Deployment"),
        ("sts/stateful", "OverLimit", "StatefulSet"),
    ]:
        answer = await waits_for(rouse, reason, tenant.name, what)
        assert (answer["job"]["kind"], answer["job"]["name"]) == (kind, what.partition("/")[2])
        assert answer["changes"][0]["verified"], answer
    answer = await waits_for(rouse, "OverLimit", tenant.name, "job/queued")
    assert "Ask for 1 pod instead of 2." in [change["text"] for change in answer["changes"]]


async def test_the_lease_tells_where_a_replica_listens(cluster, rouse):
    _, summary = await ask(rouse, "summary")
    leases = (await cluster.api.call("GET", LEASES.path("rouse")))["items"]
    [own] = [each for each in leases if each["spec"]["holderIdentity"] == summary["replica"]]
    assert own["metadata"]["annotations"]["rouse.scheduler/address"] == f"v1:127.0.0.1:{rouse.port}"


async def test_a_token_shows_its_own_namespace_even_in_a_dry_run(cluster, operator):
    rouse = operator.start("--require-token", "--dry-run")
    async with Tenant(cluster) as other:
        theirs = other.pod("hoard", {"nodeName": f"{operator.name}-a", "nodeSelector": {}}, gpus=8)
        await operator.create(operator.node("a", gpus=8), theirs, operator.pod("mine", gpus=1))
        token = await reader_of(operator)
        await rouse.wait_ready(PATIENCE)
        assert [(await ask(rouse, "jobs", each))[0] for each in (None, "forged", token[:-4])] == [401] * 3

        answer = await waits_for(rouse, "Resources", operator.name, "pod/mine", token)
        assert (answer["holders"], answer["otherHolders"]) == ([], {"jobs": 1, "holds": {"nvidia.com/gpu": 8}})
        assert (await ask(rouse, f"namespaces/{other.name}/pod/hoard/why", token))[0] == 403
        urgent = {"objects": [operator.pod("new", {"priority": 9}, gpus=1)]}
        status, tried = await ask(rouse, f"what-if?namespace={operator.name}", token, urgent)
        assert (status, [job["name"] for job in tried["jobs"]]) == (200, ["new"]), tried
        answers = [await ask(rouse, route, token) for route in ("summary", "jobs", "nodes", "queues", "shards")]
        assert {status for status, _ in answers} == {200}
        assert "hoard" not in json.dumps([answer, tried, answers])

        own_token = (await cluster.api.call("POST", "/api/v1/namespaces/rouse/serviceaccounts/rouse/token", {}))[
            "status"
        ]
        answer = await waits_for(rouse, "Resources", operator.name, "pod/mine", own_token["token"])
        assert [holder["name"] for holder in answer["holders"]] == ["hoard"]
