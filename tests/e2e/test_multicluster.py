"""MultiKueue's flow on three real API servers, each with its Rouse."""

import asyncio
import copy
from contextlib import AsyncExitStack

import pytest
import yaml

from controlplane.controllers.webhook.registration import CONFIGURATIONS
from controlplane.kube.crds.install import install
from controlplane.kube.crds.schema import Definition, record
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.network import LOOPBACK
from tests.e2e.cluster import DEPLOY, PATIENCE, Cluster, eventually
from tests.support.fleet import Manager
from tests.support.queued import condition, template
from tests.watchers.queues import objects as o
from tests.watchers.workloads import jobs
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads.kinds import KINDS, WORKLOADS
from watchers.workloads.members import is_switched_off, managed_by
from watchers.workloads.trainjob import RUNTIME_KINDS

THIRD_PARTY = [kind for kind in KINDS if "." in kind.group and kind.suspend and kind.managed_by]
SUCCEEDED, DOUBT = (True, "Succeeded"), "WorkerInDoubt"
ELSEWHERE = {"managedBy": kueue_keys.MULTIKUEUE}


class World:
    async def open(self, stack):
        async def cluster():
            cluster = Cluster(await stack.enter_async_context(Sandbox()))
            await cluster.admission()
            await cluster.install_crds()
            return cluster

        self.hub, *self.workers = await asyncio.gather(cluster(), cluster(), cluster())
        kinds = {kind.name: kind.api for kind in THIRD_PARTY} | {"TrainingRuntime": RUNTIME_KINDS[0]}
        await asyncio.gather(*(stand_in(at.api, *each) for at in (self.hub, self.workers[0]) for each in kinds.items()))
        account, *rights = yaml.safe_load_all((DEPLOY / "examples/multicluster-worker-rbac.yaml").read_text())
        self.all = [worker.rouse(redis_url="") for worker in self.workers]
        for worker in self.workers:
            await manifests.create_all(worker.api, [account, *rights])
            worker.for_manager = await worker.account(account["metadata"]["namespace"], account["metadata"]["name"])
        self._webhook = f"--webhook-listen={LOOPBACK}:{self.hub.sandbox.reserve_port()}"
        await self.start()
        for rouse in self.all:
            await rouse.wait_ready(PATIENCE)

        async def registered():
            return (await self.hub.api.call("GET", CONFIGURATIONS.path()))["items"]

        await eventually(registered, "the webhook is registered")

    async def start(self, *flags):
        usual = "--worker-lost-timeout=3s", "--requeue-backoff=1s", "--lease-duration=4s", self._webhook
        self.rouse = self.hub.rouse(*usual, *flags, redis_url="")
        self.all.append(self.rouse)
        await self.rouse.wait_ready(PATIENCE)

    def manager(self):
        return Manager(self.hub, *self.workers)

    async def tell(self, *stories):
        async def one(story):
            async with self.manager() as team:
                await story(team)

        async with asyncio.TaskGroup() as tasks:
            for story in stories:
                tasks.create_task(one(story))


async def stand_in(api, name, kind):
    group, version = kind.api_version.split("/")
    parts = {"spec": record(), "status": record()}
    await install(
        api, Definition(group=group, versions=(version,), kind=name, plural=kind.plural, description="", **parts)
    )


@pytest.fixture(scope="module")
async def world(binaries):
    async with AsyncExitStack() as stack:
        await (world := World()).open(stack)
        yield world
        for rouse in world.all:
            assert "Traceback" not in rouse.log and "forbidden: User" not in rouse.log, rouse.log


def roaming(team, name="job", pods=1, spec=ELSEWHERE, **options):
    return team.job(name, pods, template(schedulerName="rouse"), spec, **options)


async def end(outpost, pods, phase="Succeeded"):
    for pod in pods:
        await outpost.patch(pod, {"status": {"phase": phase}}, "status")


async def running(outpost, count):
    return await outpost.pods(count, lambda pod: pod["status"]["phase"] == "Running")


async def a_job_runs_where_it_is_first_admitted_and_its_end_comes_back(team):
    await team.a.set_quota(0)
    await team.a.shows(team.a.cluster_queue, Active=(True, "Ready"))
    workload = await team.submit(job := roaming(team, pods=2, spec={"suspend": False, "ttlSecondsAfterFinished": 600}))
    assert (await team.read(job))["spec"]["managedBy"] == kueue_keys.MULTIKUEUE, "the webhook sets it"
    waiting = await team.told(workload, f"{team.b.title} says: ")
    assert sorted(waiting["status"]["nominatedClusterNames"]) == [team.a.title, team.b.title]
    await team.patch(workload, {"spec": {"priority": 7}})
    await team.b.until(workload, lambda obj: obj["spec"]["priority"] == 7, "has the new priority")
    await team.b.set_quota(2)
    remote = await team.runs_in(team.b, job, workload)
    assert not remote["spec"].keys() & {"managedBy", "ttlSecondsAfterFinished"}
    assert remote["spec"]["template"]["spec"]["nodeSelector"] == {"pool": team.name}, "only the worker's flavor"
    assert remote["metadata"]["labels"][kueue_keys.PREBUILT_WORKLOAD] == workload["metadata"]["name"]
    await team.a.loses(workload)
    await end(team.b, await running(team.b, 2))
    await team.shows(workload, Finished=SUCCEEDED)
    assert (await team.read(job))["status"]["succeeded"] == 2
    await team.b.loses(workload, job)
    assert not await team.tenant.pods()


async def a_failure_comes_back(team):
    workload = await team.submit(job := roaming(team, "j" * 63, spec=ELSEWHERE | {"backoffLimit": 0}))
    await end(team.a, await running(team.a, 1), "Failed")
    await team.shows(workload, Finished=(True, "Failed"))
    assert condition(await team.read(job), "Failed") == (True, "BackoffLimitExceeded")


async def an_eviction_in_the_worker_moves_a_job_that_is_half_done(team):
    workload = await team.submit(job := roaming(team, pods=2))
    await end(team.a, (await running(team.a, 2))[:1])
    await team.until(job, lambda job: job["status"].get("succeeded") == 1, "is half done")
    await team.b.set_quota(2)
    await team.a.patch(team.a.cluster_queue, {"spec": {"stopPolicy": "HoldAndDrain"}})
    await team.runs_in(team.b, job, workload)
    assert not await team.a.has(job)
    assert f"evicted in {team.a.title}" in (await team.events(workload, "EvictedDueToAdmissionCheck"))[0]
    await end(team.b, await running(team.b, 2))
    await team.shows(workload, Finished=SUCCEEDED)


async def what_vanishes_is_sent_again_and_what_loses_its_quota_is_removed(team):
    workload = await team.submit(job := roaming(team))
    for victim in (job, workload):
        uid = (await team.runs_in(team.a, job, workload))["metadata"]["uid"]
        await team.a.delete(victim)
        await team.a.until(job, lambda job, uid=uid: job["metadata"]["uid"] != uid, "is made again")
    await team.runs_in(team.a, job, workload)
    await team.patch(workload, {"spec": {"active": False}})
    await team.shows(workload, QuotaReserved=(False, "Pending"))
    await team.a.pods(0)
    await team.a.loses(job, workload)


async def a_lost_worker_is_announced_and_its_stale_copy_removed(team):
    workload = await team.submit(job := roaming(team))
    await team.runs_in(team.a, job, workload)
    await team.b.set_quota(2)
    team.a.wire.cut()
    await team.shows(team.a.entry, Active=(False, "ClientConnectionFailed"))
    await team.shows(team.check, Active=(True, "SomeActiveClusters"))
    await team.runs_in(team.b, job, workload)
    assert condition(await team.read(workload), DOUBT) == (True, "MayRunTwice") and await team.a.has(job)
    for reason in ("WorkerUnreachable", "MayRunTwice"):
        assert team.a.title in (await team.events(workload, reason))[0]
    team.a.wire.whole = True
    await team.shows(workload, **{DOUBT: (False, "StaleCopyRemoved")})
    assert not await team.a.tenant.pods() and await team.b.has(job)


async def the_doubt_outlives_the_workload(team):
    workload = await team.submit(job := roaming(team))
    await team.runs_in(team.a, job, workload)
    await team.b.set_quota(2)
    team.a.wire.cut()
    await team.delete(workload)
    await team.runs_in(team.b, job, workload)
    assert condition(await team.read(workload), DOUBT) == (True, "MayRunTwice")
    team.a.wire.whole = True
    await team.shows(workload, **{DOUBT: (False, "StaleCopyRemoved")})
    assert not await team.a.tenant.pods()


async def a_silent_worker_is_not_taken_to_have_stopped_the_job(team):
    forged = {kueue_keys.WORKERS_ANNOTATION: 'v1:{"clusters":["made-up"]}'}
    workload = await team.submit(job := roaming(team, annotations=forged))
    await team.runs_in(team.a, job, workload)
    assert condition(await team.read(workload), DOUBT) is None
    await team.b.set_quota(2)
    team.a.wire.flowing.clear()
    await team.patch(workload, {"spec": {"active": False}})
    await team.shows(workload, Evicted=(True, "Deactivated"))
    await team.patch(workload, {"spec": {"active": True}})
    await team.a.set_quota(0)
    await asyncio.sleep(2)
    assert await team.a.has(job) and not await team.b.workloads()
    team.a.wire.flowing.set()
    await team.runs_in(team.b, job, workload)
    assert not await team.a.tenant.pods()


async def a_worker_that_refuses_is_passed_over(team):
    await team.a.create(theirs := team.a.job(labels={kueue_keys.QUEUE_LABEL: None}))
    workload = await team.submit(job := roaming(team))
    assert "something else has the name" in (await team.events(workload, "EvictedDueToAdmissionCheck"))[0]
    await team.b.set_quota(2)
    await team.runs_in(team.b, job, workload)
    assert (await team.a.read(theirs))["spec"]["suspend"]


async def a_worker_without_the_namespace_holds_up_no_other(team):
    space = f"{team.name}-more"
    for each in (team, team.b):
        await each.create(manifests.namespace(space), o.local_queue("lq", space, clusterQueue=team.name))
    await team.create(job := roaming(team, namespace=space))

    async def listed():
        return (await team.api.call("GET", WORKLOADS.path(space)))["items"]

    [workload] = await eventually(listed, "it has a Workload")
    await team.told(workload, f'{team.a.title} refuses it: namespaces "{space}" not found')
    await team.b.set_quota(1)
    await team.runs_in(team.b, job, workload)


async def what_would_run_here_is_refused(team):
    local = await team.submit(roaming(team, spec={"managedBy": "kubernetes.io/job-controller"}))
    assert "Job 'job': spec.managedBy: is not" in (await team.events(local, "AdmissionCheckRejected"))[0]
    assert "A Pod cannot be sent" in (await team.events(await team.submit(team.pod()), "AdmissionCheckRejected"))[0]
    assert not await team.a.workloads()
    await team.patch(team.cluster_queue, {"spec": {"admissionChecks": None}})
    await team.shows(
        await team.submit(nowhere := team.job("nowhere", spec=ELSEWHERE)), Finished=(True, "FailedToStart")
    )
    assert "has no MultiKueue check" in (await team.events(nowhere, "FailedToStart"))[0]


async def a_kubeconfig_is_checked_and_may_be_rotated(team):
    entry, secret = team.b.entry, team.b.secret

    async def refused(reason, text):
        await team.until(entry, lambda obj: text in str(obj["status"]), f"says {text}")
        assert condition(await team.read(entry), "Active") == (False, reason)

    await team.patch(secret, team.b.kubeconfig(exec={"command": "true"}))
    await refused("BadKubeConfig", "exec is not allowed")
    await team.patch(secret, team.b.kubeconfig(token="expired"))
    await refused("ClientConnectionFailed", "401")
    await team.patch(secret, team.b.kubeconfig())
    await team.shows(entry, Active=(True, "Active"))
    await team.delete(secret)
    await refused("BadKubeConfig", "does not exist")
    await team.patch(entry, {"spec": {"clusterSource": {"kubeConfig": {"locationType": "Path"}}}})
    await refused("BadKubeConfig", "spec.clusterSource.kubeConfig.locationType")
    await team.delete(team.a.entry)
    await team.shows(team.check, Active=(False, "NoUsableClusters"))


async def every_other_kind_goes_the_same_way(team):
    async def one(kind):
        sample = jobs.samples(template("100m"))[kind.name]
        workload = await team.submit(
            job := team.queued(kind.api.api_version, kind.name, "job", copy.deepcopy(sample.spec))
        )
        remote = await team.a.until(job, lambda job: not is_switched_off(kind, Fields(job)), "runs")
        assert not managed_by(kind, Fields(remote)) and "here" not in str(remote["spec"])
        await team.a.patch(job, {"status": sample.ready}, "status")
        await team.shows(workload, PodsReady=(True, "Started"))
        if sample.done:
            await team.a.patch(job, {"status": sample.done}, "status")
            await team.shows(workload, Finished=SUCCEEDED)
        else:
            await team.delete(job)
        await team.a.loses(job, workload)

    for each in (team, team.a):
        await each.create(jobs.runtime(team.name, template("100m")))
    await asyncio.gather(*map(one, THIRD_PARTY))


async def test_dispatch(world):
    await world.tell(
        a_job_runs_where_it_is_first_admitted_and_its_end_comes_back,
        a_failure_comes_back,
        an_eviction_in_the_worker_moves_a_job_that_is_half_done,
        what_vanishes_is_sent_again_and_what_loses_its_quota_is_removed,
        a_lost_worker_is_announced_and_its_stale_copy_removed,
        the_doubt_outlives_the_workload,
        a_silent_worker_is_not_taken_to_have_stopped_the_job,
        a_worker_that_refuses_is_passed_over,
        a_worker_without_the_namespace_holds_up_no_other,
        what_would_run_here_is_refused,
        a_kubeconfig_is_checked_and_may_be_rotated,
        every_other_kind_goes_the_same_way,
    )


async def test_a_manager_that_crashed_does_not_forget_a_worker_that_it_cannot_reach(world):
    async with world.manager() as team:
        workload = await team.submit(job := roaming(team))
        await team.runs_in(team.a, job, workload)
        await team.b.set_quota(2)
        world.rouse.kill()
        team.a.wire.cut()
        await world.start("--worker-lost-timeout=1h")
        await team.shows(workload, **{DOUBT: (True, "WorkerUnreachable")})
        await team.patch(workload, {"spec": {"active": False}})
        await team.shows(workload, QuotaReserved=(False, "Pending"), **{DOUBT: (True, "MayRunTwice")})
        await team.patch(workload, {"spec": {"active": True}})
        await team.told(workload, f"Waiting until its job has stopped in {team.a.title}")
        assert not await team.b.workloads()
        await team.a.set_quota(0)
        team.a.wire.whole = True
        await team.runs_in(team.b, job, workload)
        assert not await team.a.tenant.pods()
        await team.shows(workload, **{DOUBT: (False, "StaleCopyRemoved")})


async def test_a_restarted_manager_goes_on_where_it_was(world):
    async with world.manager() as team:
        names = ("steady", "ending", "deleted")
        steady, ending, deleted = [roaming(team, name) for name in names]
        placed = [(job, await team.submit(job)) for job in (steady, ending, deleted)]
        uid, *_ = [(await team.runs_in(team.a, *each))["metadata"]["uid"] for each in placed]
        raced = await team.submit(big := roaming(team, "big", 6))
        for outpost in (team.a, team.b):
            await outpost.until(raced, bool, "has a copy")
        await world.rouse.stop(PATIENCE)

        await team.delete(deleted)
        await end(team.a, [pod for pod in await running(team.a, 3) if "ending" in pod["metadata"]["name"]])
        for outpost in (team.a, team.b):
            await outpost.set_quota(16)
            await outpost.shows(raced, Admitted=(True, "Admitted"))
        await world.start("--dispatch=external")
        await team.shows(placed[1][1], Finished=SUCCEEDED)
        await team.a.loses(*placed[2])
        winner = (await team.shows(raced, Admitted=(True, "Admitted")))["status"]["clusterName"]
        won, lost = (team.a, team.b) if winner == team.a.title else (team.b, team.a)
        await team.runs_in(won, big, raced)
        await lost.loses(raced, big)
        assert (await team.a.read(steady))["metadata"]["uid"] == uid

        workload = await team.submit(job := roaming(team, "nominated"))
        await team.told(workload, "No worker is nominated")
        await team.patch(workload, {"status": {"nominatedClusterNames": [team.b.title]}}, "status")
        await team.runs_in(team.b, job, workload)
