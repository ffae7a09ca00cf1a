"""What happens with time."""

import asyncio
import time

from tests.support.queued import template
from watchers.readers import kueue_keys

SETTINGS = {"pods_ready_timeout": 1, "requeue_backoff": 1, "requeue_limit": 1}


async def out_of_time(team):
    job = team.job("long", pod=template(nodeName="anywhere"), labels={kueue_keys.MAX_EXECUTION_LABEL: "4"})
    workload = await team.start(job)
    await team.shows(workload, PodsReady=(True, "Started"))
    seen = await team.shows(workload, Evicted=(True, "DeactivatedDueToMaximumExecutionTimeExceeded"))
    assert seen["spec"]["active"] is False
    await team.rests(job)


async def never_ready(team):
    workload = await team.start(job := team.job("stuck"))
    seen = await team.shows(workload, Evicted=(True, "PodsReadyTimeout"), Requeued=(True, "BackoffFinished"))
    assert seen["status"]["requeueState"] == {"count": 1}
    await team.admission(workload)
    seen = await team.shows(workload, Evicted=(True, "DeactivatedDueToRequeuingLimitExceeded"))
    assert seen["spec"]["active"] is False
    await team.rests(job)


async def test_the_execution_limit_and_the_wait_for_ready_pods(team):
    await asyncio.gather(out_of_time(team), never_ready(team))


async def test_held_nodes_expire_when_no_pod_comes(team, monkeypatch):
    await team.create(bare := team.workload())
    uid = await team.admission(bare)
    team.state.advance(time.time())
    monkeypatch.setattr(team.state.workloads.admitted[uid], "expired", True)
    team.controller.note([uid])
    seen = await team.shows(bare, Evicted=(True, "PodsReadyTimeout"), QuotaReserved=(False, "Pending"))
    assert seen["status"]["requeueState"]["count"] == 1
