"""Room that is reserved for a job which has waited long, and lent meanwhile."""

import pytest

from cache.model.decision import Reason
from cache.model.reservation import PreemptionReason
from tests.support.bench import EPOCH, Bench
from tests.support.bench_objects import gang, group, members, node, pod
from tests.support.bench_queues import budget, kueue, queued, volcano, workload

YIELDS = {"rouse.scheduler/evictable": "true"}


def waited(*objects, later=(), **options):
    bench = Bench(objects, **options)
    bench.run()
    bench.apply(later).run()
    bench.wait(601).run()
    return bench


def two_busy_nodes(**x):
    return waited(node("a"), node("b"), pod("x", 4, on="a", **x), pod("y", 2, on="b", **x), gang("g", 2, cpu=4))


def test_before_the_threshold_small_jobs_pass():
    bench = Bench(node("a"), pod("x", 2, on="a"), pod("big", 4))
    assert bench.wait(599).apply(pod("small", 2)).run() == {"small": "a"}


def test_after_it_the_nodes_are_held_as_they_free_up():
    bench = two_busy_nodes()
    assert bench.why("g-0").lead == "Room is reserved for it as it frees up"
    assert bench.apply(pod("small", 2)).delete("x").run() == {}
    assert sorted(bench.delete("y").run()) == ["g-0", "g-1"]


def test_quota_is_held_too():
    bench = waited(kueue("q", 4), workload("x", 2), later=workload("big", 4))
    assert bench.apply(workload("small", 2)).run() == {}
    assert list(bench.delete("x", kind="Workload").run()) == ["big"]


def test_a_job_is_no_longer_told_of_a_reservation_whose_job_has_started():
    bench = waited(kueue("q", 4), workload("x", 2), later=workload("big", 4))
    bench.apply(workload("small", 2)).run()
    assert bench.why("small").reason is Reason.RESERVED
    assert list(bench.delete("x", kind="Workload").run()) == ["big"]
    assert bench.why("small").reason is Reason.QUOTA


@pytest.mark.parametrize(
    "job", [gang("g", 3, cpu=4), pod("g-0", 5), gang("g", 3, 2)], ids=["many", "large", "incomplete"]
)
def test_a_job_that_can_never_fit_gets_nothing(job):
    bench = waited(node("a"), node("b"), pod("x", 4, on="a"), job)
    assert (bench.state.reservations.by_job, bench.apply(pod("small")).run()) == ({}, {"small": "b"})


def test_nothing_is_held_behind_a_service():
    service = pod("web", 2, on="a")
    service["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "uid": "r", "controller": True}]
    assert waited(node("a"), service, pod("big", 4)).apply(pod("small", 2)).run() == {"small": "a"}


def test_the_nodes_that_end_soonest_are_held():
    running = [pod(f"on-{n}", 3, on=n, activeDeadlineSeconds=s) for n, s in (("a", 5000), ("b", 1000), ("c", 2000))]
    hold = waited([node(name) for name in "abc"], running, gang("g", 2, cpu=4)).hold("g-0")
    assert (list(hold.by_node), hold.start) == (["b", "c"], EPOCH + 2000)


def test_of_the_nodes_that_are_free_by_then_those_freed_last_are_reserved():
    wide = gang("wide", 2, cpu=4, activeDeadlineSeconds=2000)
    bench = waited(
        [node(name) for name in "abc"], pod("x", 3, on="a", activeDeadlineSeconds=1000), wide, later=gang("g", 2, cpu=4)
    )
    assert list(bench.hold("g-0").by_node) == ["b", "c"]
    assert bench.apply(pod("long", 4)).delete("x").run() == {"long": "a"}


def test_a_node_that_frees_up_unexpectedly_is_taken_instead():
    bench = waited([node(name) for name in "abc"], [pod(name, 3, on=name) for name in "abc"], gang("g", 2, cpu=4))
    [other] = set("abc") - set(bench.hold("g-0").by_node)
    assert bench.wait(60).apply(pod("small", 2)).delete(other).run() == {}
    assert other in bench.hold("g-0").by_node


@pytest.mark.parametrize(
    ("small", "passes"),
    [
        ({"activeDeadlineSeconds": 300}, True),
        ({"notes": {"rouse.scheduler/run-time": "5m"}}, True),
        ({"activeDeadlineSeconds": 500}, False),
        ({}, False),
        ({"priority": 1, "preemptionPolicy": "Never"}, True),
    ],
)
def test_held_room_is_lent_to_what_ends_in_time_or_ranks_better(small, passes):
    assert bool(two_busy_nodes(activeDeadlineSeconds=1000).apply(pod("small", 2, **small)).run()) == passes


def test_a_workload_ends_in_time_by_its_execution_limit():
    bench = waited(kueue("q", 4), workload("x", 2, run_time=1000), later=workload("big", 4))
    assert list(bench.apply(workload("long", 2, run_time=900), workload("short", 2, run_time=60)).run()) == ["short"]


def test_quota_that_the_holder_will_not_need_is_lent_for_any_time():
    bench = waited(kueue("q", 10), workload("x", 6, run_time=1000), later=workload("big", 7))
    assert list(bench.apply(workload("wide", 4), workload("first", 2), workload("second", 2)).run()) == ["first"]
    assert list(bench.apply(workload("last", 1)).run()) == ["last"]
    assert list(bench.wait(400).delete("x", kind="Workload").run()) == ["big"]


def test_two_holders_do_not_count_on_the_same_quota():
    running = workload("x", 6, run_time=5000), workload("y", 10, run_time=6000)
    bench = waited(kueue("q", 20), running, later=workload("big", 8))
    bench.apply(workload("next", 11, priority=1)).run()
    bench.wait(601).run()
    assert bench.hold("big") and bench.hold("next")
    assert list(bench.apply(workload("two", 2), workload("one", 1)).run()) == ["one"]


def test_no_quota_is_spare_while_the_start_is_unknown():
    bench = waited(kueue("q", 10), workload("x", 6), later=workload("big", 7))
    assert bench.apply(workload("small", 1)).run() == {}


def test_a_parked_job_borrows_room_that_frees_up_under_a_hold():
    bench = two_busy_nodes(activeDeadlineSeconds=1000).apply(pod("short", 4, activeDeadlineSeconds=60))
    assert (bench.run(), bench.delete("x").run()) == ({}, {"short": "a"})


def test_nothing_is_lent_by_run_time_once_work_has_overrun():
    bench = two_busy_nodes(notes={"rouse.scheduler/run-time": "700"})
    bench.wait(101).run()
    assert (bench.hold("g-0").start, bench.apply(pod("small", activeDeadlineSeconds=1)).run()) == (None, {})


def test_a_job_that_agrees_to_be_evicted_goes_only_when_that_starts_the_holder():
    bench = two_busy_nodes()
    assert bench.apply(pod("guest", 2, notes=YIELDS)).run() == {"guest": "b"}
    assert (bench.wait(60).delete("x").run(), bench.evicted) == ({}, [])
    assert sorted(bench.wait(60).delete("y").run()) == ["g-0", "g-1"]
    assert bench.told["guest"][0] is PreemptionReason.RESERVATION


def test_a_queue_keeps_its_own_quota_from_a_borrowers_reservation():
    bench = waited(
        kueue("a", 4, cohort="c"), kueue("b", 4, cohort="c"), workload("x", 2, "a"), later=workload("big", 8, "a")
    )
    assert bench.hold("big")
    assert list(bench.apply(workload("borrower", 5, "b"), workload("owner", 4, "b")).run()) == ["owner"]


def test_queues_share_the_reservations():
    busy = [(node(f"n{n}"), pod(f"x{n}", 3, on=f"n{n}")) for n in range(4)], volcano("old"), volcano("new")
    bench = waited(busy, [queued(f"old{n}", 4, "old") for n in range(4)], later=queued("new", 4, "new"), reservations=2)
    assert [bool(bench.hold(name)) for name in ("old0", "old1", "new")] == [True, False, True]


def test_it_can_be_turned_off():
    assert not waited(node("a"), pod("x", 2, on="a"), pod("big", 4), reserve_after=0).state.reservations.by_job


def test_a_full_cluster_is_held_from_the_first_room_that_frees_up():
    bench = waited(node("a"), pod("x", 2, on="a"), pod("y", 2, on="a"), pod("big", 4), later=pod("small", 2))
    assert (bench.hold("big"), bench.delete("x").run(), bench.delete("y").run()) == (None, {}, {"big": "a"})


def test_a_hold_moves_on_from_a_pod_that_never_ends():
    bench = waited(
        node("a"), node("b"), pod("shell", 1, on="a"), [pod(name, 1, on="b") for name in "xy"], pod("big", 4)
    )
    assert bench.hold("big").node == "a"
    bench.wait(3700).apply(pod("z", 1, on="b")).delete("x", "y").run()
    assert bench.hold("big").node == "b"


class TestUnderFairOrder:
    def outlasts(self, bench, small):
        """The oldest small job ends each minute, and another comes."""
        for number in range(100, 400):
            running = sorted((name for name in bench.running if name[0] == "s"), key=lambda name: int(name[1:]))
            bench.wait(60).apply(small(number)).delete(*running[:1]).run()
            if "big-w-0" in bench.running:
                return True
        return False

    def test_a_gang_of_the_queue_with_the_larger_share_does_not_starve(self):
        def small(number):
            return queued(f"s{number}", 1, f"s{number % 2}")

        bench = Bench(
            [node(name) for name in "abc"],
            [volcano(name, deserved=0) for name in ("s0", "s1", "g")],
            list(map(small, range(16))),
        )
        bench.run()
        assert self.outlasts(bench.apply(group("big", 2, queue="g"), members("big", "w", 2, cpu=4)), small)

    def test_but_age_alone_wins_a_small_job_nothing(self):
        hog = [queued(f"hog{number}", 1, "hog") for number in range(9)]
        bench = waited(node("a"), volcano("hog", deserved=0), volcano("new"), hog, later=queued("new", 1, "new"))
        assert (bench.state.reservations.by_job, list(bench.delete("hog0").run())) == ({}, ["new"])

    def test_nothing_is_held_for_a_gang_that_needs_what_another_queue_uses_by_right(self):
        queues = volcano("s", deserved=4), volcano("g", deserved=4)
        big = group("big", 2, queue="g"), members("big", "w", 2, cpu=4)
        assert not waited(node("a"), node("b"), queues, queued("s0", 1, "s"), later=big).state.reservations.by_job


@pytest.mark.parametrize(
    "guard", [{"notes": YIELDS | {"volcano.sh/preemptable": "false"}}, {"notes": YIELDS, "app": "db"}]
)
def test_a_guest_that_could_not_be_evicted_is_lent_nothing(guard):
    assert two_busy_nodes().apply(budget("db", 0), pod("guest", 2, **guard)).run() == {}


def test_guests_that_fill_the_cluster_go_when_a_job_has_waited_long():
    bench = waited(node("a"), pod("big", 4), pod("guest", 4, on="a", notes=YIELDS))
    assert bench.wait(5).run() == {"big": "a"}


def test_a_guest_within_its_guarantee_is_not_evicted_for_a_borrower():
    queues = volcano("x", deserved=1), volcano("y", deserved=3)
    bench = waited(node("a"), queues, queued("guest", 2, "y", notes=YIELDS), later=queued("big", 4, "x", priority=1))
    assert (bench.wait(60).run(), bench.evicted) == ({}, [])


def test_a_reservation_rests_while_only_other_holds_change():
    """Each search renews the hold and may move it, which would have the next reservation search in turn."""
    running = pod("x", 3, on="a", activeDeadlineSeconds=5000), pod("y", 3, on="b", activeDeadlineSeconds=9000)
    bench = waited(node("a"), node("b"), running, pod("first", 4), pod("second", 4), peers=["elsewhere"])
    first, second = bench.hold("first"), bench.hold("second")
    assert (first.node, second.node) == ("a", "b")
    peers = first._replace(owner="of a peer", shard="elsewhere")
    bench.state.reservations.put(peers)
    bench.delete("first").wait(5).run()
    resting = bench.hold("second")
    store = bench.state.reservations
    for change in (store.remove, store.put, store.remove):
        change(peers)
        bench.wait(5).run()
        assert bench.hold("second") == resting


class TestWhatIsPlannedAgain:
    def cost_of_ending(self, bench, name, kind="Pod"):
        before = bench.evaluations
        bench.wait(5).delete(name, kind=kind).run()
        return bench.evaluations - before

    def test_not_for_room_that_leaves_a_node_too_full(self):
        running = [pod(f"x-{name}", 2, on=name) for name in "ab"], [pod(f"small-{name}", 1, on=name) for name in "ab"]
        bench = waited(node("a"), node("b"), running, pod("big", 4))
        assert [self.cost_of_ending(bench, f"small-{name}") for name in "ab"] == [0, 0]
        [other] = set("ab") - {bench.hold("big").node}
        assert bench.delete(f"x-{other}").run() == {"big": other}

    def test_for_a_held_node_that_will_now_be_free_sooner(self):
        running = pod("x", 1, on="a", activeDeadlineSeconds=5000), pod("y", 1, on="a", activeDeadlineSeconds=9000)
        bench = waited(node("a"), running, pod("big", 4))
        assert (self.cost_of_ending(bench, "y"), bench.hold("big").start) == (1, EPOCH + 5000)

    def test_not_for_quota_that_it_cannot_borrow(self):
        queues = kueue("a", 4, cohort="c", borrow=0), kueue("b", 4, cohort="c")
        bench = waited(queues, workload("x", 2, "a"), workload("y", 2, "b"), later=workload("big", 4, "a"))
        assert bench.hold("big") and self.cost_of_ending(bench, "y", "Workload") == 0
        assert list(bench.delete("x", kind="Workload").run()) == ["big"]

    def test_a_fruitless_search_only_once_enough_of_what_stays_has_gone(self):
        queues = kueue("a", 4, cohort="c"), kueue("b", 4, cohort="c")
        running = workload("x", 2, "a"), [workload(f"y{number}", 1, "b") for number in range(4)]
        bench = waited(queues, running, later=workload("big", 6, "a"))
        assert (self.cost_of_ending(bench, "y0", "Workload"), bench.hold("big")) == (0, None)
        assert self.cost_of_ending(bench, "y1", "Workload") and bench.hold("big")


def service(name, cpu, **parts):
    made = pod(name, cpu, **parts)
    made["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "uid": "r", "controller": True}]
    return made


def test_a_reservation_ends_once_a_service_has_taken_the_place_of_work_that_ended():
    bench = waited(node("a"), pod("x", 2, on="a"), pod("y", 1, on="a"), pod("big", 4))
    assert bench.apply(pod("small", 1)).wait(5).delete("y").run() == {}
    assert bench.apply(service("web", 1, priority=1)).run() == {"web": "a"}
    assert (bench.wait(5).delete("x").run(), bench.hold("big")) == ({"small": "a"}, None)


def test_a_fruitless_search_is_repeated_when_a_node_grows():
    bench = waited(node("a"), service("web", 2, on="a"), pod("x", 1, on="a"), pod("big", 4))
    assert not bench.hold("big")
    bench.apply(node("a", 6)).run()
    assert bench.hold("big")


def test_quota_that_a_service_has_taken_is_not_held_for_ever_even_without_the_watchdog():
    running = queued("x", 2, "q", on="b", priority=1), queued("y", 1, "q", on="b")
    bench = waited(node("a", 99), node("b", 99), volcano("q", capability=4), running, later=queued("big", 4, "q"))
    assert bench.apply(queued("small", 1, "q")).run() == {}
    web = service("web", 1, priority=1, preemptionPolicy="Never", notes={"scheduling.volcano.sh/queue-name": "q"})
    assert list(bench.wait(5).delete("y").apply(web).run()) == ["web"]
    bench.wait(610).run()
    assert "small" in bench.running and not bench.hold("big")
