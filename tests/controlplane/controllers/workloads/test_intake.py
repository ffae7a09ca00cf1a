from cache.model.queue import QueueRef, Via
from cache.model.workload import Workload
from cache.state.cache import ClusterCache
from controlplane.controllers.workloads import intake as module
from controlplane.controllers.workloads.intake import Intake


def workload(name, priority):
    return Workload(name, "n", name, 1, QueueRef(Via.LOCAL_QUEUE, "n", "lq"), (), 0, priority)


def pending(state):
    return {uid for uid, each in state.workloads.by_uid.items() if each.pending}


async def test_a_workload_waits_for_that_of_a_better_job():
    intake = Intake(state := ClusterCache())
    intake.put(workload("low", 1))
    intake.expect(("n", "high"), (-5, 0, 0))
    intake.release()
    intake.put(workload("best", 9))
    assert pending(state) == {"best"}
    intake.put(workload("high", 5))
    assert intake.release() and pending(state) == {"best", "high", "low"}


async def test_a_workload_that_never_comes_holds_nobody_up_for_long(monkeypatch):
    intake = Intake(state := ClusterCache())
    intake.expect(("n", "high"), (-5, 0, 0))
    intake.put(workload("low", 1))
    assert not intake.release()
    deadline = intake.deadline
    monkeypatch.setattr(module, "now", lambda: deadline)
    assert intake.release() and pending(state) == {"low"}
