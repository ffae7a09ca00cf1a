"""The CRDs of other projects may let anything through. No job makes a decision raise."""

import copy
import random
from types import SimpleNamespace

import orjson
import pytest

from cache.model.workload import Admission, PodSetAssignment
from cache.state.cache import ClusterCache
from controlplane.controllers.workloads import transitions
from controlplane.controllers.workloads.additions import made
from controlplane.controllers.workloads.decider import Reconciliation
from controlplane.controllers.workloads.facts import Facts
from controlplane.controllers.workloads.inventory import Inventory
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.runner import StepInputs
from controlplane.runtime.settings import Settings
from tests.support.queued import template
from tests.watchers.readers.test_fuzz import JUNK
from tests.watchers.workloads import jobs
from watchers.readers import kueue_keys
from watchers.workloads.admission import admission_of
from watchers.workloads.kinds import KINDS, WORKLOADS
from watchers.workloads.mirror import unpack
from watchers.workloads.workload import read_workload

POD = template(nodeSelector={"a": "b"}, tolerations=[{"key": "k"}])
SAMPLES = jobs.samples(POD)


class World:
    """One job, whose every write succeeds."""

    def __init__(self, kind, job):
        self.kind, self.job, self.state, self.complaints = kind, job, ClusterCache(), []
        self.inventory, self.facts = Inventory(lambda _: None), Facts(self.state.queues)
        self.facts.runtimes["n", "runtime"] = jobs.runtime("n", POD)
        self.context = SimpleNamespace(state=self.state, settings=Settings(), owns=bool, reason=lambda _: None)
        self.inventory.put_member(kind, "job", job)

    def store(self, workload):
        workload["metadata"] |= {"uid": "w", "resourceVersion": "1"}
        self.inventory.put_workload("w", workload)
        self.state.put_workload(read_workload(workload, (), 0))

    def settle(self):
        inputs = StepInputs(self.facts, 100, lambda _: None, self.complaints.append)
        for _ in range(8):
            if not (step := Reconciliation(self.inventory.every_key()[0], self.inventory, inputs, self.context).step()):
                return
            [write] = step.writes
            assert write.method != "DELETE"
            if write.kind == WORKLOADS:
                self.store(write.obj)
            else:
                self.job = write.obj
                self.inventory.put_member(self.kind, "job", write.obj)
        raise AssertionError("it does not come to rest")

    def edit(self, transition, *arguments):
        self.store(transition(Record(unpack(self.inventory.workloads["w"].packed), 100), *arguments).writes[0].obj)
        self.settle()


def places(holder):
    for key, value in holder.items() if type(holder) is dict else enumerate(holder):
        yield holder, key
        if type(value) in (dict, list):
            yield from places(value)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.name in SAMPLES], ids=lambda kind: kind.name)
def test_a_mangled_job_is_refused_or_lives_its_life(kind):
    rng, lives = random.Random(kind.name), 0
    for _ in range(120):
        sample = SAMPLES[kind.name]
        job = orjson.loads(orjson.dumps({"spec": sample.spec, "status": sample.stopped}))
        holder, key = rng.choice(list(places(job)))
        holder[key] = copy.deepcopy(rng.choice(JUNK))
        made(job, *kind.suspend[:-1])["suspend"] = True
        job["metadata"] = {"namespace": "n", "name": "job", "uid": "job", "resourceVersion": "1"}
        job["metadata"]["labels"] = {kueue_keys.QUEUE_LABEL: "lq"}
        world = World(kind, job)
        world.settle()
        if not (workload := world.state.workloads.by_uid.get("w")):
            assert world.complaints[0].note.startswith(f"{kind.name} 'job': ")
        elif not workload.problem:
            lives += 1
            sets = tuple(PodSetAssignment(each.name, each.size, ()) for each in workload.templates)
            world.edit(transitions.reserve, admission_of(Admission("ClusterQueue/q", sets)), [])
            assert kueue_keys.ADDITIONS_ANNOTATION in world.job["metadata"]["annotations"]
            assert not world.state.workloads.by_uid["w"].evicted_at
            world.edit(transitions.evict, "Preempted", "")
            assert made(world.job, *kind.suspend[:-1])["suspend"]
    assert lives > 10
