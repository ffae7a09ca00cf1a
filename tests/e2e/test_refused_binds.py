"""Binds that an admission policy refuses."""

from controlplane.sandbox import manifests
from controlplane.sandbox.manifests import gang
from tests.e2e.cluster import condition, eventually, reaches, records
from watchers.api.kinds import PODS
from watchers.api.protocol import ApiError

ADMISSION = "admissionregistration.k8s.io/v1"


async def refuse_binds(tenant, name):
    """Returns, once it is in force, the object whose deletion lifts the refusal."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": f"request.namespace != '{tenant.name}' || request.name != '{name}'", "message": "not today"}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    policy = tenant.global_object(ADMISSION, "ValidatingAdmissionPolicy", "refuse", spec=spec)
    spec = {"policyName": policy["metadata"]["name"], "validationActions": ["Deny"]}
    binding = tenant.global_object(ADMISSION, "ValidatingAdmissionPolicyBinding", "refuse", spec=spec)
    await tenant.create(policy, binding)

    async def in_force():
        trial = {"metadata": {"name": name}, "target": {"name": "none"}}
        try:
            await tenant.api.call("POST", PODS.path(tenant.name, name) + "/binding", trial)
        except ApiError as error:
            return "not today" in error.message

    await eventually(in_force, "the policy is in force")
    return binding


async def test_a_lone_pod_is_told_and_bound_once_it_is_allowed(tenant):
    refusal, pod = await refuse_binds(tenant, "train"), tenant.pod("train")
    await tenant.create(tenant.node("a"), pod)
    await tenant.told(pod, "SchedulerError", "not today")
    await manifests.delete(tenant.api, refusal)
    assert await tenant.bound(pod) == ["a"]


async def test_a_gang_keeps_its_room_and_is_completed(tenant, rouse):
    refusal, pods = await refuse_binds(tenant, "train-1"), gang(tenant.pod("train", gpus=2), 3)
    rival, errors = tenant.pod("rival", gpus=2), await rouse.metric("rouse_bind_errors_total")
    await tenant.create(tenant.node("a", gpus=6), *pods)
    await tenant.bound(pods[0], pods[2])

    async def refused_often():
        return await rouse.metric("rouse_bind_errors_total") > errors + 5

    await tenant.create(rival)
    await eventually(refused_often, "more binds have failed than a lone pod is granted")
    await manifests.delete(tenant.api, refusal)
    assert await tenant.bound(*pods) == ["a"] * 3
    assert await tenant.unbound(rival)
    assert [len(await tenant.events(pod, "Scheduled")) for pod in pods] == [1, 1, 1]


async def test_a_gang_is_evicted_whole_at_its_deadline(operator):
    [rouse] = await operator.replicas(1, "--gang-deadline=3s")
    await refuse_binds(operator, "train-1")
    pods, others = gang(operator.pod("train", gpus=2), 3), gang(operator.pod("other", gpus=1), 2)
    for pod in pods:
        pod["metadata"]["finalizers"] = ["rouse.test/keep"]
    await operator.create(operator.node("a", gpus=8), *others, *pods)
    for pod in pods[0], pods[2]:
        evicted = await operator.until(pod, lambda seen: "deletionTimestamp" in seen["metadata"], "is evicted")
        disruption = condition(evicted, "DisruptionTarget")
        assert (disruption["status"], disruption["reason"]) == ("True", "PreemptionByScheduler")
        assert await operator.events(pod, "GangRolledBack") == [disruption["message"]]
    assert any("not today" in note for note in await operator.events(pods[1], "FailedScheduling"))
    await reaches(rouse, "rouse_gang_rollbacks_total", 1)
    assert [record["gang"] for record in records(rouse) if "evicted" in record["message"]] == [f"{operator.name}/train"]

    successor = operator.pod("successor", gpus=6)
    await operator.create(successor)
    assert await operator.bound(successor, *others) == ["a"] * 3
    assert await operator.unbound(pods[1])
