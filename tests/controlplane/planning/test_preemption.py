"""Who is evicted, for whom, and what becomes of the room."""

import pytest

from cache.model.decision import Reason
from cache.model.queue import QueueRef, QueueSetup, Route, Via
from cache.model.reservation import PreemptionReason
from controlplane.planning.preemption.candidate_filter import CandidateFilter
from controlplane.planning.preemption.victim_groups import VictimGroups
from tests.support.bench import Bench
from tests.support.bench_objects import HOST, VOLCANO, ZONE, far, gang, group, members, node, pod, term
from tests.support.bench_queues import assigned, budget, custom, flavor, kueue, pod_set, queued, volcano, workload

HIGH = {"priority": 10}


def started(*objects, **options):
    bench = Bench(objects, **options)
    bench.run()
    return bench


def victims(bench, *objects):
    bench.apply(objects).run()
    return set(bench.evicted)


@pytest.fixture
def looked_at(monkeypatch):
    uids, passes = set(), CandidateFilter.passes
    monkeypatch.setattr(CandidateFilter, "passes", lambda sieve, uid: uids.add(uid) or passes(sieve, uid))
    return uids


def test_the_lowest_priority_goes_and_no_more_than_needed():
    bench = started(node("a", 6), pod("low", 2, on="a", priority=1), pod("mid", 2, on="a", priority=5), pod("tiny", 1))
    assert victims(bench, pod("high", 3, **HIGH)) == {"low"}


def test_nobody_is_evicted_in_vain():
    bench = started(node("a"), pod("low", 2, on="a"), pod("peer", 2, on="a", **HIGH))
    assert victims(bench, pod("high", 3, **HIGH)) == set()


def test_a_gang_preempts_only_when_all_of_it_then_fits():
    bench = started(node("a"), node("b"), pod("low", 4, on="a"))
    assert victims(bench, gang("big", 3, cpu=4, **HIGH)) == set()
    assert victims(bench, node("c")) == {"low"}
    assert len(bench.running) == 3


def test_a_node_that_comes_full_of_lower_pods_is_cleared():
    bench = started(node("small", 1), pod("low", 4, on="late"), pod("high", 4, **HIGH))
    assert victims(bench, node("late")) == {"low"}


def test_among_equals_the_least_work_is_lost():
    bench = started(node("a"), node("b"), node("c", 8), pod("old", 4, on="a"))
    bench.wait(900).apply(pod("young", 4, on="b")).wait(30).apply(pod("younger but large", 8, on="c")).wait(100)
    assert victims(bench, pod("high", 4, **HIGH)) == {"young"}


@pytest.mark.parametrize("blocker", [{"ports": [{"hostPort": 80}]}, {"app": "web"}], ids=["host port", "anti-affinity"])
def test_a_pod_is_in_the_way_by_more_than_its_requests(blocker):
    bench = started(node("a", 16), pod("bystander", on="a"), pod("blocker", on="a", **blocker), pod("other", on="a"))
    high = pod("high", ports=[{"hostPort": 80}], affinity=far(term("web", HOST)), **HIGH)
    assert victims(bench, high) == {"blocker"}


class TestGangsAsVictims:
    def test_a_gang_goes_whole(self):
        bench = started(node("a"), node("b"), gang("g", 2, cpu=4))
        assert victims(bench, pod("high", 4, **HIGH)) == {"g-0", "g-1"}

    def test_spare_pods_go_first(self):
        bench = started(node("a"), node("b"), node("c"), gang("g", 2, 3, cpu=4))
        assert len(victims(bench, pod("high", 4, **HIGH))) == 1
        assert len(victims(bench, pod("higher", 4, **HIGH))) == 3

    @pytest.mark.parametrize("where", "abc")
    def test_any_member_can_be_the_spare_one(self, where):
        bench = started(node("a"), node("b"), node("c"), gang("g", 2, 3, cpu=4))
        assert len(victims(bench, pod("high", 4, nodeSelector={HOST: where}, **HIGH))) == 1

    def test_a_role_keeps_its_minimum(self):
        job = group("g", 2, minTaskMember={"ps": 1}), members("g", "ps", 1, cpu=4, nodeSelector={HOST: "a"})
        bench = started(node("a"), node("b"), node("c"), job, members("g", "w", 2, cpu=4))
        assert len(victims(bench, pod("high", 4, nodeSelector={HOST: "a"}, **HIGH))) == 3

    def test_a_gang_that_is_starting_is_left_until_it_has(self):
        bench = Bench(node("a"), gang("g", 2, cpu=2))
        claims = bench.decide()
        assert victims(bench, pod("high", 4, **HIGH)) == set()
        assert victims(bench.bind(*claims)) == {"g-0", "g-1"}


class TestWhatIsSpared:
    @pytest.mark.parametrize(
        ("victim", "preemptor"),
        [
            ({}, {"preemptionPolicy": "Never"}),
            ({"notes": {"volcano.sh/preemptable": "false"}}, {}),
            ({"labels": {"quota.scheduling.alibabacloud.com/preemptible": "false"}}, {}),
        ],
    )
    def test_marks(self, victim, preemptor):
        bench = started(node("a"), pod("low", 4, on="a", **victim))
        assert victims(bench, pod("high", 4, **HIGH, **preemptor)) == set()

    def test_a_daemon(self):
        daemon = pod("daemon", 4, on="a")
        daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "uid": "d", "controller": True}]
        assert victims(started(node("a"), daemon), pod("high", 4, **HIGH)) == set()

    def test_a_budget_until_it_allows(self):
        bench = started(node("a"), pod("db", 4, on="a", app="db"), budget("db", 0))
        assert victims(bench, pod("high", 4, **HIGH)) == set()
        assert victims(bench, budget("db", 1)) == {"db"}

    def test_a_budget_counts_all_victims_of_all_preemptors(self):
        guarded = [pod(f"db-{name}", 4, on=name, app="db") for name in "abc"]
        bench = started([node(name) for name in "abcd"], guarded, pod("mid", 4, on="d", priority=5), budget("db", 1))
        bench.lingering |= {"db-a", "db-b", "db-c", "mid"}
        evicted = victims(bench, gang("high", 2, cpu=4, **HIGH), pod("next", 4, **HIGH))
        assert (len(evicted), "mid" in evicted) == (2, True)

    def test_a_spent_budget_hides_no_other_victim(self):
        guarded = [(node(f"n{number}"), pod(f"db{number}", 4, on=f"n{number}", app="db")) for number in range(20)]
        bench = started(guarded, node("z"), pod("mid", 4, on="z", priority=5), budget("db", 1))
        evicted = victims(bench, gang("high", 2, cpu=4, **HIGH))
        assert (len(evicted), "mid" in evicted) == (2, True)

    def test_a_budget_whose_status_lags(self):
        bench = started([(node(name), pod(f"db-{name}", 4, on=name, app="db")) for name in "abc"], budget("db", 1))
        assert [len(victims(bench, pod(name, 4, **HIGH))) for name in "pq"] == [1, 1]
        assert len(victims(bench.apply(budget("db", 0), budget("db", 1)))) == 2

    def test_young_work_until_it_has_run_long_enough(self):
        bench = started(node("a"), pod("low", 4), min_run_time=60)
        assert victims(bench.wait(30), pod("high", 4, **HIGH)) == set()
        assert victims(bench.wait(31)) == {"low"}

    def test_queued_work_from_work_in_no_queue(self):
        bench = started(node("a"), volcano("q"), queued("low", 4, "q"))
        assert victims(bench, pod("high", 4, **HIGH)) == set()


class TestTheClearedRoom:
    def clearing(self):
        bench = started(node("a"), pod("slow", 2, on="a"))
        bench.lingering.add("slow")
        assert victims(bench, pod("high", 4, **HIGH)) == {"slow"}
        return bench

    def test_is_kept_from_others(self):
        bench = self.clearing()
        assert bench.apply(pod("sneak", 2, **HIGH)).run() == {}
        assert bench.delete("slow").run() == {"high": "a"}
        assert not bench.state.reservations.by_job

    def test_but_not_from_a_higher_priority(self):
        assert self.clearing().apply(pod("highest", 2, priority=99)).run() == {"highest": "a"}

    def test_is_given_up_with_its_job(self):
        assert self.clearing().apply(pod("sneak", 2)).delete("high").run() == {"sneak": "a"}

    def test_is_found_again_after_a_restart_with_no_further_victim(self):
        bench = self.clearing().apply(node("b"), pod("other", 4, on="b"))
        bench.restart()
        assert (victims(bench), bench.why("high").reason) == ({"slow"}, Reason.PREEMPTING)

    def test_a_stuck_victim_is_planned_around_and_blocks_nobody(self):
        bench = self.clearing().apply(node("b"), pod("other", 4, on="b", priority=5), pod("sneak", 2))
        assert bench.wait(29).run() == {}
        assert bench.wait(2).run() == {"high": "b", "sneak": "a"}

    @pytest.mark.parametrize("rule", [{"affinity": far(term("web", ZONE))}, {"ports": [{"hostPort": 80}]}])
    def test_the_victims_replacement_is_kept_away_by_the_preemptors_rules(self, rule):
        web = {"app": "web", "ports": [{"hostPort": 80}]}
        bench = started(node("a", 16, zone="1"), pod("slow", on="a", **web))
        bench.lingering.add("slow")
        assert victims(bench, pod("high", **rule, **HIGH), pod("replacement", **web)) == {"slow"}
        assert "high" in bench.delete("slow").run()
        assert (bench.evicted, bench.delete("high").run()) == (["slow"], {"replacement": "a"})

    def test_a_victim_that_cannot_be_deleted_is_planned_around(self):
        bench = started(node("a"), node("b"), pod("kept", 4, on="a"), pod("other", 4, on="b", priority=5))
        bench.apply(pod("high", 4, **HIGH)).decide()
        bench.wait(31).decide()
        assert (bench.run(), bench.evicted) == ({"high": "b"}, ["other"])

    def test_two_preemptors_take_a_victim_each(self):
        bench = started(node("a", 8), pod("x", 4, on="a"), pod("y", 4, on="a"))
        bench.lingering |= {"x", "y"}
        assert victims(bench, pod("p", 4, **HIGH), pod("q", 4, **HIGH)) == {"x", "y"}
        assert bench.delete("x", "y").run() == {"p": "a", "q": "a"}


def test_a_victim_learns_the_preemptors_name_only_in_its_own_namespace():
    bench = started(node("a"), pod("near", 2, on="a"), pod("other/far", 2, on="a"))
    victims(bench, pod("secret", 4, **HIGH))
    assert {name: message for name, (_, message) in bench.told.items()} == {
        "near": "Preempted by pod ns/secret, which has a higher priority",
        "other/far": "Preempted by work in another namespace, which has a higher priority",
    }


class TestReclaim:
    def test_volcano_takes_back_what_a_queue_deserves_and_no_more(self):
        bench = started(node("a", 8), volcano("x", deserved=4), volcano("y", deserved=4))
        bench.apply([queued(f"x{n}", 1, "x", **HIGH) for n in range(8)]).run()
        assert len(victims(bench, [queued(f"y{n}", 1, "y") for n in range(8)])) == 4
        assert {ground for ground, _ in bench.told.values()} == {PreemptionReason.RECLAIM}

    def test_a_search_in_vain_weighs_only_the_pods_that_have_what_is_lacking(self, monkeypatch):
        weighed, lone = set(), VictimGroups.lone
        monkeypatch.setattr(
            VictimGroups, "lone", lambda units, pod, **more: weighed.add(pod.name) or lone(units, pod, **more)
        )
        queues = volcano("x"), volcano("y", deserved=9), volcano("z", deserved=9)
        fillers = [queued(f"filler{n}", 1, "x", on="a") for n in range(20)]
        users = queued("borrower", 1, "x", on="a", gpu=1), queued("entitled", 1, "z", on="a", gpu=1)
        bench = started(node("a", 99, gpu=2), queues, fillers, *users)
        assert (victims(bench, queued("y0", 1, "y", gpu=2)), weighed) == (set(), {"borrower"})

    def test_a_queue_that_borrows_only_by_a_hold_does_not_send_others_through_the_whole_cluster(self, looked_at):
        nodes = [node(f"n{n}", 1) for n in range(200)]
        running = [queued(f"x{n}", 1, "x", on=f"n{n}") for n in range(200)]
        bench = started(nodes, volcano("x", deserved=200), volcano("y", deserved=9), running)
        bench.apply(queued("urgent", 1, "x", **HIGH)).decide()
        assert len(bench.state.reservations.by_victim) == 1
        looked_at.clear()
        bench.apply(queued("y0", 1, "y")).decide()
        assert 0 < len(looked_at) < 100

    @pytest.mark.parametrize("borrowed_gpus", [0, 1])
    def test_a_search_widens_only_if_a_borrower_holds_what_is_lacking(self, looked_at, borrowed_gpus):
        nodes = [node(f"n{n}", 9, gpu=1) for n in range(200)]
        oldest = queued("oldest", 1, "z" if borrowed_gpus else "x", on="n0", gpu=1)
        entitled = [queued(f"x{n}", 1, "x", on=f"n{n}", gpu=1) for n in range(1, 200)]
        borrowing = [queued(f"z{n}", 1, "z", on=f"n{n}") for n in range(1, 200)]
        queues = volcano("x", deserved=200), volcano("y", deserved=9), volcano("z")
        bench = started(nodes, queues, oldest, entitled, borrowing)
        assert victims(bench, queued("y0", 1, "y", gpu=1)) == ({"oldest"} if borrowed_gpus else set())
        assert (len(looked_at) > 100) == bool(borrowed_gpus)

    def test_a_gang_that_spans_queues_is_found_by_any_of_its_pods(self):
        split = gang("g", 2, on="a")[0], gang("g", 2, gpu=1, on="a")[1]
        for member, queue in zip(split, "xz", strict=True):
            member["metadata"]["annotations"]["scheduling.volcano.sh/queue-name"] = queue
        bench = started(node("a", 99, gpu=1), volcano("x"), volcano("y", deserved=9), volcano("z", deserved=9), *split)
        assert victims(bench, queued("y0", 1, "y", gpu=1)) == {"g-0", "g-1"}

    def test_not_from_a_queue_that_forbids_it(self):
        bench = started(node("a"), volcano("x", reclaimable=False), volcano("y", deserved=4), queued("x0", 4, "x"))
        assert victims(bench, queued("y0", 4, "y")) == set()

    def test_the_allowance_is_not_spent_on_scraps_of_several_nodes(self):
        bench = started(node("a"), node("b"), volcano("x", deserved=4), volcano("y", deserved=4))
        for number in range(8):
            bench.wait(1).apply(queued(f"x{number}", 1, "x", on="ab"[number % 2]))
        assert (len(victims(bench, queued("y0", 4, "y"))), "y0" in bench.running) == (4, True)

    def test_the_queue_that_borrows_most_gives_first(self):
        queues = [volcano(name, deserved=2) for name in "xyz"]
        borrowers = [queued(f"{q}{n}", 1, q, on="a") for q, count in (("x", 3), ("y", 5)) for n in range(count)]
        bench = started(node("a", 8), queues, borrowers)
        assert [name[0] for name in victims(bench, queued("z0", 2, "z"))] == ["y", "y"]

    def test_an_elastic_quota_takes_back_its_minimum(self):
        def quota(space):
            limits = {"min": {"cpu": 4}, "max": {"cpu": 8}}
            return custom("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", f"{space}/q", namespaced=True, **limits)

        bench = started(node("a", 99), quota("x"), quota("y"), [pod(f"x/p{n}", 2) for n in range(5)])
        assert (len(bench.running), len(victims(bench, [pod(f"y/p{n}", 2) for n in range(3)]))) == (4, 2)

    def test_a_group_without_pods_is_queued_and_evicts_only_when_they_come(self):
        queues = volcano("parent", capability=4, deserved=4), volcano("x", parent="parent")
        bench = started(node("a", 9), queues, volcano("y", parent="parent", deserved=4), queued("x0", 4, "x"))
        assert victims(bench, group("g", 1, queue="y", minResources={"cpu": "4"})) == set()
        assert bench.get("g", VOLCANO)["status"] == {"phase": "Inqueue"}
        assert victims(bench, members("g", "w", 1, cpu=4)) == {"x0"}


class TestWorkloads:
    def test_nobody_loses_quota_to_a_workload_that_has_no_nodes(self):
        bench = started(node("a"), kueue("q", 8, within="LowerPriority"), workload("low", 8))
        assert victims(bench, workload("high", 8, priority=9, ours=True)) == set()

    def test_with_quota_to_spare_it_preempts_for_nodes(self):
        bench = started(node("a"), kueue("q", 99, within="LowerPriority"), workload("low", 4, ours=True))
        assert bench.apply(assigned("low-0", "low", 4)).run() == {"low-0": "a"}
        assert (victims(bench, workload("high", 4, priority=9, ours=True)), bench.running) == ({"low"}, {"high"})

    def test_an_older_workload_of_equal_priority(self):
        bench = started(kueue("q", 4, within="LowerOrNewerEqualPriority"), workload("x", 2))
        bench.apply(workload("y", 1, priority=1), workload("older", 3)).wait(5).run()
        assert set(bench.evicted) == set()
        bench.apply(workload("newer", 1)).run()
        assert victims(bench.delete("x", kind="Workload")) == {"newer"}

    @pytest.mark.parametrize(("policy", "evicted"), [("TryNextFlavor", set()), ("MayStopSearch", {"low"})])
    def test_preempting_or_the_next_flavor(self, policy, evicted):
        queue = kueue("q", {"f1": 4, "f2": 4}, within="LowerPriority", flavorFungibility={"whenCanPreempt": policy})
        bench = started(flavor("f1"), flavor("f2"), queue, workload("low", 4))
        assert victims(bench, workload("high", 4, priority=9)) == evicted
        assert bench.admission("high").sets[0].each[0][0] == ("f1" if evicted else "f2", "cpu")

    def test_quota_that_was_cleared_is_kept_while_the_victim_stops(self):
        bench = started(kueue("q", 4, within="LowerPriority"), workload("low", 3))
        bench.lingering.add("low")
        assert victims(bench, workload("high", 4, priority=9), workload("sneak", 1)) == {"low"}
        assert list(bench.patch("low", "Workload", status=None).run()) == ["high"]

    def test_it_waits_for_what_leaves_a_queue_that_borrows_only_by_a_hold(self):
        queues = kueue("x", 4, cohort="c"), kueue("y", 4, cohort="c", within="LowerPriority", reclaim="Any")
        bench = started(queues, workload("leaving", 3, "x"), workload("low", 4, "y"), reserve_after=10)
        bench.apply(workload("reserving", 2, "x", priority=20)).wait(20).run()
        conditions = [*bench.get("leaving", "Workload")["status"]["conditions"], bench._condition("Evicted")]
        bench.patch("leaving", "Workload", status={"conditions": conditions}).run()
        assert victims(bench, workload("high", 2, "y", priority=9)) == set()
        bench.delete("leaving", kind="Workload").run()
        assert bench.running == {"reserving", "high", "low"}

    def test_a_cap_on_jobs_is_no_reason_to_evict(self):
        bench = started(kueue("q", 9, within="LowerPriority"))
        account = bench.state.queues.accounts["ClusterQueue/q"]
        capped = account.queue._replace(groups=None, quotas=(), most_jobs=1)
        routes = {QueueRef(Via.LOCAL_QUEUE, "ns", "q"): Route(capped.id)}
        bench.state.queues.configure(QueueSetup({capped.id: capped}, {}, routes))
        bench.apply(workload("low", 1)).run()
        assert (victims(bench, workload("high", 1, priority=9)), bench.running) == (set(), {"low"})

    def test_one_that_keeps_preempting_and_losing_its_grant_stops(self):
        bench = started(kueue("q", 4, within="LowerPriority"), workload("low", 4))
        bench.apply(workload("mid", 4, priority=5)).run()
        for _ in range(5):
            bench.apply(workload("high", 4, priority=9)).run()
            bench.delete("high", kind="Workload").patch("mid", "Workload", spec={"active": False}).run()
            bench.patch("mid", "Workload", spec={"active": True}).run()
        assert (bench.evicted.count("mid"), bench.running) == (3, {"low"})


@pytest.mark.parametrize(
    ("queues", "lender"),
    [
        (kueue("q", 8, within="LowerPriority"), "q"),
        ([kueue("q", 4, cohort="c", reclaim="Any"), kueue("other", 4, cohort="c")], "other"),
    ],
)
def test_room_stays_held_while_the_pods_of_a_requeued_victim_terminate(queues, lender):
    """A Job counts no terminating pod as active, so its Workload gives up its quota before the nodes are free."""
    bench = Bench(node("a"), node("b"), queues, [workload(name, 4, lender, ours=True) for name in ("old", "new")])
    bench.run()
    bench.apply(assigned("old-0", "old", 4), assigned("new-0", "new", 4)).run()
    bench.lingering = {"new"}
    assert bench.apply(workload("urgent", 4, "q", 10, ours=True)).run() == {}
    bench.terminate("new-0").patch("new", "Workload", status=None)
    assert (bench.run(), bench.wait(20).run(), bench.evicted) == ({}, {}, ["new"])
    assert bench.why("urgent").reason is Reason.PREEMPTING
    assert list(bench.delete("new-0").run()) == ["urgent"]


@pytest.mark.parametrize("position", [0, 1])
def test_a_workload_with_an_empty_pod_set_preempts_and_reserves(position):
    """As a Ray cluster with a worker group of no replicas has."""
    sets = [pod_set(4, ours=True)]
    sets.insert(position, pod_set(1, 0, "idle", ours=True))
    bench = Bench(node("a"), kueue("q", 99, within="LowerPriority"), workload("low", 4, ours=True), reserve_after=10)
    bench.run()
    assert list(bench.apply(workload("high", 4, "q", 10, sets=sets)).run()) == ["high"]
    assert (bench.apply(workload("next", 4, "q", 10, sets=sets)).wait(20).run(), bench.evicted) == ({}, ["low"])
