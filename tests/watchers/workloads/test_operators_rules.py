"""What the operators of the kinds of job really do, as their source has it."""

import pytest

from tests.support.bench_objects import node, pod
from tests.support.bench_queues import flavor, kueue
from tests.support.simulated import at, courses, of_kind, priority, simulated, template
from tests.watchers.workloads.jobs import runtime, samples
from watchers.readers.fields import Fields
from watchers.readers.pod import read_pod
from watchers.workloads.kinds import KINDS, WORKLOADS
from watchers.workloads.members import is_from_kueue
from watchers.workloads.repeats import without_repeats

BY_NAME = {kind.name: kind for kind in KINDS}
SPOT = {"key": "spot", "operator": "Exists"}
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


def sample(kind, **more):
    return samples(template())[kind].spec | more


def sets_of(kind, spec):
    job = Fields({"metadata": {"name": "j", "namespace": "ns", "uid": "u"}, "spec": spec})
    return {each.name: each for each in BY_NAME[kind].pod_sets(job, {})}, job.problem


def stored(api, *objects):
    """The objects of a kind, by name, once a simulation is over."""
    found = simulated(*objects, look=lambda simulation: dict(simulation.world.server.store.objects[api]))
    return {name: obj for (_, name), obj in found.items()}


def on_spot(cpu=9):
    return [
        node("n", 9, labels={"pool": "spot"}, more={"memory": "99Gi"}),
        kueue("q", {"spot": {"cpu": cpu, "memory": "99Gi"}}, within="LowerPriority"),
        flavor("spot", nodeLabels={"pool": "spot"}, tolerations=[SPOT]),
    ]


def read(notes, owner=("batch/v1", "Job"), **spec):
    made = pod(notes=notes, **spec)
    reference = {"apiVersion": owner[0], "kind": owner[1], "name": "o", "uid": "boss", "controller": True}
    made["metadata"] |= {"uid": "u", "resourceVersion": "1", "ownerReferences": [reference]}
    return read_pod(made, {"rouse"})


def test_the_leader_of_an_exclusive_jobset_does_not_wait_for_its_followers():
    indexed = {"batch.kubernetes.io/job-completion-index": "0"}
    assert read(indexed).implied
    assert not read(indexed | {EXCLUSIVE: "rack"}).implied
    assert read(indexed | {EXCLUSIVE: "rack", "alpha.jobset.sigs.k8s.io/node-selector": "true"}).implied


def test_a_ray_job_that_failed_validation_has_finished():
    outcome = BY_NAME["RayJob"].finished(Fields({"status": {"jobDeploymentStatus": "ValidationFailed"}}))
    assert outcome is not None
    assert not outcome[0]


def test_a_ray_service_is_evicted_by_both_of_its_switches():
    urgent = of_kind("Job", "urgent", {"template": template(3, priorityClassName="high")}, queue="q")
    objects = on_spot(3), priority("high", 9), of_kind("RayService", "s", sample("RayService"), queue="q")
    spec = stored(BY_NAME["RayService"].api, *at(0, objects), *at(60, urgent))["s"]["spec"]
    assert (spec["suspend"], spec["rayClusterConfig"]["suspend"]) == (True, True)


def test_a_ray_jobs_default_submitter_gets_its_flavor():
    spec = {key: value for key, value in sample("RayJob").items() if key != "submissionMode"}
    started = stored(BY_NAME["RayJob"].api, on_spot(), of_kind("RayJob", "r", spec, queue="q"))["r"]
    submitter = started["spec"]["submitterPodTemplate"]["spec"]
    assert (submitter["nodeSelector"], submitter["tolerations"]) == ({"pool": "spot"}, [SPOT])


def test_a_train_job_that_states_only_memory_keeps_the_gpus_of_its_runtime():
    spec = sample("TrainJob")
    spec["trainer"] = spec.get("trainer", {}) | {"resourcesPerNode": {"requests": {"memory": "1Gi"}}}
    with_gpus = template(gpu=2)
    with_gpus["spec"]["containers"][0]["name"] = "node"
    objects = on_spot(), runtime("ns", with_gpus), of_kind("TrainJob", "t", spec, queue="q")
    [workload] = stored(WORKLOADS, *objects).values()
    [trainer] = [each["template"] for each in workload["spec"]["podSets"] if each["name"] == "node"]
    requests = trainer["spec"]["containers"][0]["resources"]["requests"]
    assert (int(requests["nvidia.com/gpu"]), requests["memory"]) == (2, "1Gi")


def test_a_stateful_set_that_only_kueue_has_marked_is_recognised():
    marks = {"annotations": {"kueue.x-k8s.io/pod-suspending-parent": "statefulset"}}
    assert is_from_kueue(Fields({"spec": {"template": {"metadata": marks}}}))
    assert not is_from_kueue(Fields({"spec": {"template": {}}}))


def test_the_minimum_on_a_template_beats_the_group_of_one_that_volcano_makes():
    notes = {"scheduling.k8s.io/group-name": "podgroup-boss", "scheduling.volcano.sh/group-min-member": "3"}
    group = {"kind": "scheduling.volcano.sh/v1beta1", "spec": {"minMember": 1}}
    group["metadata"] = {"name": "podgroup-boss", "namespace": "ns"}
    pods = [pod(f"p{number}", notes=notes) for number in range(3)]
    assert [len(simulated(node("n", cpu), group, pods)["placed"]) for cpu in (2, 3)] == [0, 3]


def test_a_workload_repeats_no_key_that_kueues_definition_makes_unique():
    env = [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]
    container = {"name": "c", "env": env, "ports": [{"containerPort": 80}, {"containerPort": 80, "protocol": "TCP"}]}
    spec = without_repeats({"spec": {"containers": [container], "imagePullSecrets": [{"name": "s"}] * 2}})["spec"]
    [container] = spec["containers"]
    assert (container["env"], len(container["ports"]), spec["imagePullSecrets"]) == (env[1:], 1, [{"name": "s"}])


def test_a_workload_reference_is_refused_openly():
    assert "spec.workloadRef" in read({}, workloadRef={"name": "w", "podGroup": "g"}).problem


def test_volcanos_allocation_gate_is_lifted_and_no_other():
    gates = [{"name": "scheduling.volcano.sh/queue-allocation-gate"}, {"name": "example.com/own"}]
    outcome = simulated(node("n"), pod("a", schedulingGates=gates[:1]), pod("b", schedulingGates=gates))
    assert list(outcome["placed"]) == ["ns/a"]


@pytest.mark.parametrize(
    ("spec", "driver", "executor"),
    [
        ({}, ("1", "1408Mi"), ("1", "1408Mi")),
        ({"executor": {"cores": 4, "memory": "10g"}}, ("1", "1408Mi"), ("4", "11264Mi")),
        ({"type": "Python", "driver": {"coreRequest": "500m", "memory": "2g"}}, ("500m", "2867Mi"), ("1", "1433Mi")),
        ({"sparkConf": {"spark.executor.memoryOverhead": "1g"}}, ("1", "1408Mi"), ("1", "2048Mi")),
    ],
)
def test_sparks_pods_ask_for_its_overhead(spec, driver, executor):
    sets, problem = sets_of("SparkApplication", spec)
    asked = [each.template["spec"]["containers"][0]["resources"]["requests"] for each in sets.values()]
    assert ([(each["cpu"], each["memory"]) for each in asked], problem) == ([driver, executor], "")


@pytest.mark.parametrize(
    ("kind", "spec", "field"),
    [
        ("SparkApplication", {"dynamicAllocation": {"enabled": True}}, "spec.dynamicAllocation"),
        ("SparkApplication", {"driver": {"memory": "much"}}, "spec.driver.memory"),
        ("AppWrapper", {"components": [{"template": {}, "podSets": [{"path": "template.x"}]}]}, "podSets[0].path"),
    ],
)
def test_what_cannot_be_counted_names_its_field(kind, spec, field):
    assert field in sets_of(kind, spec)[1]


def test_an_app_wrapper_gets_its_flavor_for_each_pod_set_and_starts_again_after_an_eviction():
    wrapper = of_kind("AppWrapper", "w", sample("AppWrapper"), queue="q")
    components = stored(BY_NAME["AppWrapper"].api, on_spot(), wrapper)["w"]["spec"]["components"]
    selectors = [[info["nodeSelector"] for info in each.get("podSetInfos", ())] for each in components]
    assert selectors == [[{"pool": "spot"}], [], [{"pool": "spot"}]]
    urgent = of_kind("Job", "urgent", {"template": template(3, priorityClassName="high")}, queue="q", lasts="1h")
    outcome = simulated(*at(0, on_spot(3), priority("high", 9), wrapper), *at(60, urgent))
    assert (len(outcome["evictions"]), courses(outcome)["w"][1], outcome["waiting"]) == (1, None, {})
