"""What an eviction costs an Indexed Job, under the real Job controller."""

import asyncio
from types import SimpleNamespace

import pytest

from cache.model.gang import Membership
from controlplane.kube.writers import job_tracking, pods
from tests.e2e.cluster import PATIENCE, condition
from tests.e2e.test_upstream_gangs import indexed_job
from watchers.api.kinds import PODS
from watchers.readers.pod import read_pod


async def running_job(tenant, size, **spec):
    job = indexed_job(tenant, "train", size, size)
    job["spec"]["template"]["metadata"] = {}
    job["spec"] |= spec
    await tenant.create(tenant.node("a", gpus=8 * size), job)
    await tenant.until(job, lambda seen: seen["status"].get("ready") == size, "runs")
    return job, await tenant.pods()


async def preempt(tenant):
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": tenant.name}}
    await tenant.create(high | {"value": 100})
    urgent = tenant.pod("urgent", gpus=8, run_for="100ms", spec={"priorityClassName": tenant.name})
    await tenant.create(urgent)
    await tenant.bound(urgent)


def as_member(stored):
    pod = read_pod(stored, {"rouse"})
    pod.membership = Membership(pod.implied)
    return pod


async def test_a_job_larger_than_its_backoff_limit_runs_again_after_a_preemption(tenant):
    job, members = await running_job(tenant, 8)
    await preempt(tenant)
    evicted = {member["metadata"]["uid"] for member in members}
    async with asyncio.timeout(PATIENCE):
        while len({pod["metadata"]["uid"] for pod in await tenant.pods()} - evicted) < 9:
            await asyncio.sleep(0.1)
    seen = await tenant.until(job, lambda seen: seen["status"].get("ready") == 8, "runs again")
    assert not seen["status"].get("failed")


@pytest.mark.parametrize(
    "spec",
    [
        {"backoffLimit": 0},
        {"podFailurePolicy": {"rules": [{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}]}},
    ],
)
async def test_a_job_that_must_not_run_twice_fails(tenant, spec):
    job, _ = await running_job(tenant, 2, **spec)
    await preempt(tenant)
    await tenant.until(job, lambda seen: condition(seen, "Failed").get("status") == "True", "fails")


async def test_a_member_whose_eviction_is_called_off_is_tracked_again(tenant):
    _, (member, _) = await running_job(tenant, 2)
    untracked = await job_tracking.untrack(tenant.api, as_member(member), member)
    assert not untracked["metadata"].get("finalizers")
    await pods.spare(tenant.api, as_member(untracked), SimpleNamespace(name="other", version=1))
    spared = await tenant.api.call("GET", PODS.path(tenant.name, member["metadata"]["name"]))
    assert spared["metadata"]["finalizers"] == member["metadata"]["finalizers"]
