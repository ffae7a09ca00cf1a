"""Kubernetes' own PodGroups, and Indexed Jobs."""

import pytest

from cache.model.decision import Reason
from cache.model.gang import GroupApi
from tests.support.bench import Bench
from tests.support.bench_devices import DeviceBench, naming, published, resource_claim
from tests.support.bench_objects import ACK, ZONE, manifest, node, pod
from tests.support.bench_queues import kueue, pod_set, workload

ALPHA, BETA, JOB = GroupApi.UPSTREAM_ALPHA.value, GroupApi.UPSTREAM.value, GroupApi.JOB.value
INDEX = "batch.kubernetes.io/job-completion-index"
IN_ONE_ZONE = {"topology": [{"key": ZONE}]}


def group(minimum=None, api=BETA, name="g", **spec):
    policy = {"basic": {}} if minimum is None else {"gang": {"minCount": minimum}}
    return manifest(api, name, namespaced=True, spec={"schedulingPolicy": policy} | spec)


def members(count, cpu=4, first=0, name="g", **parts):
    return [pod(f"{name}-{first + i}", cpu, schedulingGroup={"podGroupName": name}, **parts) for i in range(count)]


class TestPodGroups:
    @pytest.mark.parametrize("api", [ALPHA, BETA])
    def test_a_gang_waits_for_its_group_its_members_and_its_room(self, api):
        bench = Bench(node("a"), members(1))
        assert (bench.run(), bench.why("g-0").reason) == ({}, Reason.GROUP_MISSING)
        assert (bench.apply(group(2, api)).run(), bench.why("g-0").reason) == ({}, Reason.MEMBERS_MISSING)
        assert (bench.apply(members(2, first=1)).run(), bench.why("g-0").reason) == ({}, Reason.RESOURCES)
        assert len(bench.apply(node("b")).run()) == 2
        assert list(bench.apply(node("c")).run()) == ["g-2"]

    def test_a_basic_group_binds_whatever_fits(self):
        bench = Bench(node("a"), members(3))
        assert bench.run() == {}
        assert len(bench.apply(group()).run()) == 1
        assert len(bench.apply(node("b")).run()) == 1

    def test_a_lowered_minimum_applies(self):
        bench = Bench(node("a"), group(2), members(2))
        assert bench.run() == {}
        assert len(bench.apply(group(1)).run()) == 1

    def test_a_group_of_another_api_with_the_same_name_is_another_gang(self):
        other = manifest(GroupApi.COSCHEDULING.value, "g", namespaced=True, spec={"minMember": 1})
        assert Bench(node("a"), other, members(1)).run() == {}

    def test_a_gang_keeps_to_one_value_of_its_topology_key(self):
        nodes = node("x1", zone="x"), node("y1", zone="y"), node("none", 99)
        bench = Bench(nodes, group(2, schedulingConstraints=IN_ONE_ZONE), members(2))
        assert bench.run() == {}
        assert set(bench.apply(node("y2", zone="y")).run().values()) == {"y1", "y2"}

    def test_the_bound_members_of_a_basic_group_fix_its_domain(self):
        nodes = node("x1", zone="x"), node("y1", 99, zone="y")
        bench = Bench(nodes, group(schedulingConstraints=IN_ONE_ZONE), members(1, on="x1"), members(1, first=1))
        assert bench.run() == {}
        assert bench.apply(node("x2", zone="x")).run() == {"g-1": "x2"}

    @pytest.mark.parametrize(
        ("spec", "evicted"),
        [
            ({"priority": 9}, ["low"]),
            ({"priorityClassName": "high"}, ["low"]),
            ({"priority": 0, "priorityClassName": "high"}, []),
            ({"priority": 9, "preemptionPolicy": "Never"}, []),
        ],
    )
    def test_the_groups_priority_is_its_pods(self, spec, evicted):
        high = manifest("PriorityClass", "high", value=9)
        bench = Bench(node("a"), high, pod("low", 4, on="a", priority=5), group(1, **spec), members(1))
        assert (len(bench.run()), bench.evicted) == (len(evicted), evicted)

    def test_the_groups_priority_shields_its_pods(self):
        bench = Bench(node("a"), members(1, on="a"), group(1, priority=9), pod(priority=5))
        assert (bench.run(), bench.evicted) == ({}, [])

    @pytest.mark.parametrize("minimum", [None, 1])
    @pytest.mark.parametrize(
        ("api", "mode", "victims"),
        [(ALPHA, "Pod", 1), (ALPHA, "PodGroup", 2), (BETA, None, 1), (BETA, {"single": {}}, 1), (BETA, {"all": {}}, 2)],
    )
    def test_the_disruption_mode_says_how_many_go(self, minimum, api, mode, victims):
        bench = Bench(node("a"), node("b"), group(minimum, api, disruptionMode=mode), members(2))
        assert len(bench.run()) == 2
        assert (list(bench.apply(pod(priority=9)).run()), len(bench.evicted)) == (["p"], victims)

    @pytest.mark.parametrize(
        ("spec", "problem"),
        [
            ({"schedulingPolicy": {}}, "spec.schedulingPolicy: must have exactly one of basic and gang"),
            ({"schedulingPolicy": {"gang": {}}}, "spec.schedulingPolicy.gang.minCount: is missing"),
            ({"schedulingPolicy": {"gang": {"minCount": 0}}}, "spec.schedulingPolicy.gang.minCount: 0 is not"),
            ({"schedulingConstraints": {"topology": [{}]}}, "spec.schedulingConstraints.topology[0].key: is missing"),
            ({"schedulingConstraints": {"power": 1}}, "spec.schedulingConstraints.power: Rouse does not support"),
            (
                {"resourceClaims": [{"name": "link"}]},
                "spec.resourceClaims[0].resourceClaimName: exactly one of it and resourceClaimTemplateName",
            ),
            ({"disruptionMode": "Some"}, "spec.disruptionMode: 'Some' is not one of Pod, PodGroup"),
            ({"disruptionMode": {"all": {}, "single": {}}}, "spec.disruptionMode: must have exactly one"),
            ({"parentCompositePodGroupName": "x"}, "spec.parentCompositePodGroupName: Rouse does not support"),
        ],
    )
    def test_what_cannot_be_honoured_is_refused(self, spec, problem):
        bench = Bench(node("a"), group(1, **spec), members(1))
        assert (bench.run(), bench.why("g-0").reason) == ({}, Reason.INVALID)
        assert f"PodGroup ns/g: {problem}" in bench.why("g-0").message

    def test_members_share_a_claim_that_their_group_names(self):
        shared = naming("link")
        nodes = node("a", 99), node("b", 8), published("b", 1)
        bench = DeviceBench(nodes, group(2, **shared), members(2, **shared))
        assert bench.run() == {}
        assert bench.apply(resource_claim("link")).run() == {"g-0": "b", "g-1": "b"}

    def test_a_second_dialect_is_refused_unless_the_job_controller_added_the_group(self):
        labels = {f"{ACK}/name": "own", f"{ACK}/min-available": "1"}
        bench = Bench(node("a", 8), members(1, labels=labels), members(1, first=1, labels=labels, notes={INDEX: "0"}))
        assert list(bench.run()) == ["g-1"]
        assert "spec.schedulingGroup: conflicts with metadata.labels" in bench.why("g-0").message


def job(parallelism=3, completions=3, status=None, **spec):
    spec = {"completionMode": "Indexed", "parallelism": parallelism, "completions": completions} | spec
    return manifest(JOB, "j", namespaced=True, spec=spec, status=status or {})


def indexed(uid, *indexes, name="j", notes=None, **parts):
    pods = [pod(f"{name}-{index}", 4, notes={INDEX: str(index)} | (notes or {}), **parts) for index in indexes]
    for each in pods:
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": uid, "controller": True}
        each["metadata"]["ownerReferences"] = [owner]
    return pods


def with_job(manifest, *indexes, nodes="ab", **parts):
    bench = Bench(manifest, map(node, nodes))
    return bench.apply(indexed("uid-1", *indexes, **parts))


class TestIndexedJobs:
    def test_it_starts_whole_or_not_at_all(self):
        bench = with_job(job(), 0, 1)
        assert (bench.run(), bench.why("j-0").reason) == ({}, Reason.MEMBERS_MISSING)
        assert (bench.apply(indexed("uid-1", 2)).run(), bench.why("j-0").reason) == ({}, Reason.RESOURCES)
        assert len(bench.apply(node("c")).run()) == 3

    @pytest.mark.parametrize("plain", [job(3, 9), job(1, 1), job(completionMode="NonIndexed"), job(scheduling={})])
    def test_the_pods_of_any_other_job_are_lone_pods(self, plain):
        bench = with_job(plain, 0, 1, 2)
        assert len(bench.run()) == 2
        assert not any(each.membership for each in bench.state.pods.values())

    @pytest.mark.parametrize(("parallelism", "started"), [(3, 0), (4, 2)])
    def test_pods_that_are_seen_first_wait_to_hear_of_their_job(self, parallelism, started):
        bench = with_job(job(parallelism), 0, 1, 2)
        late = bench.objects.pop((JOB, "ns/j"))
        bench.restart()
        assert (bench.run(), bench.why("j-0").headline) == ({}, "Waiting for its gang: Job ns/j does not exist.")
        bench.objects[JOB, "ns/j"] = late
        assert len(bench.apply(late).run()) == started

    def test_a_job_of_the_same_name_is_not_its_job(self):
        assert Bench(job(1, 1), node("a"), indexed("another", 0)).run() == {}

    def test_a_declared_gang_speaks_first(self):
        assert len(with_job(job(), 0, 1, 2, labels={f"{ACK}/name": "j", f"{ACK}/min-available": "1"}).run()) == 2

    def test_pods_that_are_admitted_one_by_one_are_no_gang(self):
        assert len(with_job(job(), 0, labels={"kueue.x-k8s.io/managed": "true"}).run()) == 1

    def test_a_replacement_starts_when_the_job_has_counted_what_is_done(self):
        bench = with_job(job(), 0, 1, 2, nodes="abc")
        assert len(bench.run()) == 3
        bench.finish("j-0").delete("j-0").finish("j-1", phase="Failed").apply(indexed("uid-1", 1, name="again"))
        assert list(bench.apply(job(status={"succeeded": 1})).run()) == ["again-1"]

    def test_a_resumed_job_needs_all_the_indexes_that_are_left(self):
        bench = with_job(job(6, 6, {"succeeded": 1, "failedIndexes": "1,3-4"}), 2, 5, nodes="a")
        assert (bench.run(), bench.why("j-2").reason) == ({}, Reason.RESOURCES)
        assert len(bench.apply(node("b")).run()) == 2

    def test_a_job_that_becomes_a_gang_counts_its_running_pods(self):
        bench = with_job(job(1), 0)
        assert len(bench.run()) == 1
        assert bench.apply(job(), indexed("uid-1", 1, 2)).run() == {}
        assert len(bench.apply(node("c")).run()) == 2

    @pytest.mark.parametrize("completions", [2, 3])
    def test_a_job_admitted_in_part_does_not_wait_for_the_rest(self, completions):
        bench = Bench(
            job(), map(node, "ab"), kueue("q", 99), workload("w", 4, sets=[pod_set(4, 3, least=1, ours=True)])
        )
        assert (list(bench.run()), bench.admission("w").sets[0].size) == (["w"], 2)
        assignment = {"labels": {"kueue.x-k8s.io/podset": "main"}, "notes": {"kueue.x-k8s.io/workload": "w"}}
        assert bench.apply(indexed("uid-1", 0, 1, **assignment)).run() == {}
        assert len(bench.apply(job(2, completions)).run()) == 2
