"""Repair, resizing, bookings, defragmentation and notice, through a whole replica on the virtual clock."""

import pytest

from tests.support.bench import stamp
from tests.support.bench_objects import GPU, HOST, PREFERRED, expression, node, pod
from tests.support.bench_queues import booking, budget, custom, flavor, kueue, volcano
from tests.support.simulated import at, courses, job, of_kind, reasons, simulated, template

KUEUE, ROUSE = "kueue.x-k8s.io/", "rouse.scheduler/"
RUN_FOR = "sandbox.rouse.scheduler/run-for"
LONG = {RUN_FOR: "100h"}


def failing(name, outages, cpu=4, **parts):
    made = node(name, cpu, **parts)
    made["metadata"]["annotations"]["sandbox.rouse.scheduler/outages"] = outages
    return made


def annotated(obj, **notes):
    obj["metadata"]["annotations"] |= notes
    return obj


def stays(*objects, until, **settings):
    """By job, the node and the times of each of its pods, and the outcome."""

    def look(simulation):
        outcome, found = simulation.outcome(), {}
        start = simulation._start
        for each in simulation._history.stays.values():
            ended = each.ended and round(each.ended - start)
            found.setdefault(each.entry.name, []).append((each.node, round(each.began - start), ended))
        assert not simulation.replica.engine.tallies.errors
        return found, outcome

    return simulated(*objects, until=until, look=look, **settings)


def evicted(outcome):
    return [(each["time"], each["what"]) for each in outcome["evictions"]]


def running(found, name):
    return sorted(on for on, _, ended in found.get(name, ()) if ended is None)


TEAMS = [kueue("own", 12, cohort="c", reclaim="Any"), kueue("guest", 0, cohort="c"), kueue("idle", 8, cohort="c")]


def test_a_gang_that_loses_a_node_reclaims_one_and_its_survivors_go_on():
    nodes = [failing("n0", "10m"), *(node(f"n{number}") for number in range(1, 5))]
    borrowers = [job(f"borrow{number}", 4, queue="guest", notes=LONG) for number in range(3)]
    found, outcome = stays(
        nodes, TEAMS, at(0, job("train", 4, 3, queue="own", notes=LONG)), at(60, borrowers), until=1800
    )
    assert [each for each in found["train"] if each[1] == 0 and each[2] is None] == [("n1", 0, None), ("n2", 0, None)]
    assert len(running(found, "train")) == 3 and found["train"][-1][1] <= 600 + 62
    assert [time for time, what in evicted(outcome) if "borrow" in what] == [600]


def test_a_repair_goes_ahead_of_older_waiting_work():
    work = [job("short", 4, queue="q", lasts=650), job("train", 4, 2, queue="q", notes=LONG)]
    nodes, waiting = [node("a"), node("b"), failing("c", "10m")], job("waiting", 4, queue="q", notes=LONG)
    found, _ = stays(nodes, kueue("q", 100), at(0, work), at(5, waiting), until=900)
    assert running(found, "train") == ["a", "b"] and "waiting" not in found


def test_a_job_that_cannot_be_repaired_is_requeued_first_after_its_recovery_timeout():
    train = annotated(job("train", 4, 2, queue="q", notes=LONG), **{ROUSE + "recovery-timeout": "3m"})
    others = [job(f"small{number}", 4, queue="q", lasts=300) for number in range(20)]
    found, outcome = stays(node("a"), failing("b", "10m+20m"), kueue("q", 100), at(0, train), at(5, others), until=2500)
    [(time, _)] = evicted(outcome)
    assert 780 <= time <= 783 and found["small0"][0][1] < 850
    assert running(found, "train") == ["a", "b"] and found["train"][-1][1] < 1800 + 302


def test_a_node_that_comes_back_in_time_costs_nothing():
    found, outcome = stays(
        node("a"), failing("b", "10m+1m"), kueue("q", 8), at(0, job("train", 4, 2, queue="q", notes=LONG)), until=3600
    )
    assert (found["train"], evicted(outcome)) == ([("a", 0, None), ("b", 0, None)], [])


def test_nothing_is_evicted_when_most_nodes_seem_down_at_once():
    nodes = [*(failing(f"n{number}", "10m+4m") for number in range(4)), node("z")]
    _, outcome = stays(nodes, kueue("q", 16), at(0, job("train", 4, 4, queue="q", notes=LONG)), until=3600)
    assert evicted(outcome) == []


@pytest.mark.parametrize(
    "rule", [{"podset-required-topology": "rack"}, {"podset-slice-required-topology": "rack", "podset-slice-size": "2"}]
)
def test_a_lost_pod_is_replaced_in_the_rack_of_the_survivors(rule):
    racks = [
        failing("a0", "10m", labels={"rack": "a"}),
        node("a1", labels={"rack": "a"}),
        node("a2", labels={"rack": "a"}),
    ]
    racks += [node(f"0b{number}", 5, labels={"rack": f"b{number}"}) for number in range(2)]
    setup = [
        kueue("q", 100),
        flavor("any", topologyName="t"),
        custom(KUEUE + "v1beta2", "Topology", "t", levels=[{"nodeLabel": "rack"}, {"nodeLabel": HOST}]),
    ]
    train = job("train", 4, 2, queue="q", notes=LONG | {KUEUE + key: value for key, value in rule.items()})
    found, _ = stays(racks, setup, at(0, train), until=900)
    assert running(found, "train") == ["a1", "a2"] and ("a1", 0, None) in found["train"]


def volcano_job(name, pods):
    spec = {"schedulerName": "rouse", "tasks": [{"name": "w", "replicas": pods, "template": template(4, notes=LONG)}]}
    return of_kind("Job", name, spec) | {"apiVersion": "batch.volcano.sh/v1alpha1"}


def test_a_gang_without_a_workload_is_repaired_or_else_starts_anew():
    found, _ = stays(
        failing("a", "10m"), node("b"), node("c"), volcano("default"), at(0, volcano_job("train", 2)), until=900
    )
    assert running(found, "train") == ["b", "c"] and ("b", 0, None) in found["train"]
    found, outcome = stays(
        failing("a", "10m"), node("b"), volcano("default"), at(0, volcano_job("train", 2)), until=900
    )
    assert running(found, "train") == [] and [time for time, _ in evicted(outcome)] == [600, 720]


def test_large_gangs_keep_off_nodes_that_have_failed_lately():
    nodes = [failing("a", "1m+1m"), node("b"), node("c")]
    found, _ = stays(
        nodes, kueue("q", 100), at(0, pod("first", 0)), at(600, job("train", 4, 2, queue="q", notes=LONG)), until=900
    )
    assert running(found, "train") == ["b", "c"]


def sweep(least, pods=8):
    made = job("sweep", 1, pods, queue="lab", notes=LONG, spec={"completions": 100})
    return annotated(made, **{KUEUE + "job-min-parallelism": str(least)})


LABS = [node("a", 8), kueue("lab", 4, cohort="c"), kueue("own", 4, cohort="c", reclaim="Any")]


def test_a_sweep_gives_up_only_what_is_reclaimed_and_grows_back():
    found, outcome = stays(LABS, at(0, sweep(1)), at(600, job("notebook", 2, queue="own", lasts=600)), until=1800)
    assert sum(each == ("a", 0, None) for each in found["sweep"]) == 6 and len(running(found, "sweep")) == 8
    assert found["notebook"][0][1] <= 631 and len(evicted(outcome)) == 2


def test_a_sweep_is_evicted_whole_rather_than_run_below_its_minimum():
    found, _ = stays(LABS, at(0, sweep(7)), at(600, job("notebook", 2, queue="own", lasts=600)), until=1000)
    assert running(found, "sweep") == [] and running(found, "notebook") == ["a"]


def test_a_job_that_started_in_part_grows_as_room_frees_up():
    found, _ = stays(LABS, at(0, job("first", 4, queue="own", lasts=600)), at(10, sweep(2)), until=900)
    assert sorted(began for _, began, _ in found["sweep"]) == [10] * 4 + [600] * 4


def test_each_group_of_a_leader_worker_set_is_admitted_by_itself():
    spec = {"replicas": 3, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template(2, notes=LONG)}}
    found, _ = stays(node("a", 16), kueue("q", 10), at(0, of_kind("LeaderWorkerSet", "llm", spec, queue="q")), until=60)
    assert len(running(found, "llm")) == 4


RACKS = [node("a", labels={"rack": "r2"}), node("b")]


def test_before_a_booking_only_work_that_ends_in_time_uses_its_nodes():
    work = [
        job("endless", 4, notes=LONG),
        job("unstated", 4, notes=LONG),
        job("long", 4, lasts=7200),
        job("short", 4, lasts=3000),
    ]
    found, outcome = stays(RACKS, booking(start=3600, nodeSelector={"rack": "r2"}), at(0, work), until=3500)
    assert (found["endless"], found["short"]) == ([("b", 0, None)], [("a", 0, 3000)])
    assert {name for name, each in outcome["waiting"].items() if "Booking b" in each["message"]} == {
        "ns/unstated",
        "ns/long",
    }
    assert reasons(simulated(node("a"), booking(start=3600, nodeSelector={}), at(0, pod()), until=60)) == {
        "p": "Booked"
    }
    found, _ = stays(RACKS, booking(start=3600, nodeSelector={"rack": "r2"}), at(0, work), until=7300)
    assert found["unstated"] == [("a", 7200, None)]


@pytest.mark.parametrize(("evict", "times"), [(True, [3600]), (False, [])])
def test_what_is_left_is_evicted_at_the_start_after_notice(evict, times):
    def look(simulation):
        [kept] = simulation.world.store.objects[
            next(k for k in simulation.world.store.objects if k.plural == "bookings")
        ].values()
        return (
            evicted(simulation.outcome()),
            kept["status"],
            [each.eviction_at for each in simulation.world.state.pods.values()],
        )

    objects = RACKS, booking(start=3600, nodeSelector={"rack": "r2"}, evict=evict), at(0, pod("old", on="a"))
    _, status, notices = simulated(*objects, until=3100, look=look)
    assert (status["nodes"], status["wouldEvict"], bool(notices[0])) == (["a"], ["Pod ns/old"] * evict, evict)
    assert status["conditions"][0]["status"] == str(evict)
    assert [time for time, _ in simulated(*objects, until=4000, look=look)[0]] == times


def test_booked_room_is_its_queues_quota_and_nobody_elses_room():
    nodes = [node(f"n{number}", 4, 8) for number in range(4)]
    quota = {"any": {"cpu": 4, GPU: 8}}
    booked = booking(start=3600, duration="2h", resources={GPU: 24}, queue="ClusterQueue/llm")
    big, others = job("big", 4, 4, gpu=8, queue="llm", lasts=3600), job("other", 4, gpu=8, lasts=600)
    outcome = simulated(nodes, kueue("llm", quota), booked, at(0, big), at(3700, others))
    assert courses(outcome) == {"big": (3600, 7200), "other": (7200, 7800)}


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"duration": "soon", "nodeSelector": {}}, "spec.duration: 'soon' is not a duration"),
        ({"nodeSelecter": {"rack": "r2"}}, "spec.nodeSelecter: is not a field; did you mean nodeSelector?"),
        ({"nodeSelector": {}, "queue": "llm"}, "spec.queue: 'llm' is not a queue"),
    ],
)
def test_a_malformed_booking_says_so_and_books_nothing(spec, problem):
    def look(simulation):
        return simulation.world.state.bookings.by_name["b"].problem, simulation.outcome()["placed"]

    said, placed = simulated(node("a"), booking(start=0, **spec), at(0, pod()), until=60, look=look)
    assert said.startswith(problem) and placed == {"ns/p": "a"}


def deployment(name, on):
    liked = [{"weight": 100, "preference": {"matchExpressions": [expression(HOST, "In", on)]}}]
    pods = template(1, gpu=4, app="web", affinity={"nodeAffinity": {PREFERRED: liked}})
    return of_kind("Deployment", name, {"replicas": 1, "selector": {"matchLabels": {"app": "web"}}, "template": pods})


def scattered(make):
    nodes = [node(f"n{number}", 16, 8) for number in range(4)]
    return (
        nodes,
        at(0, [make(f"w{number}", f"n{number}") for number in range(4)]),
        at(60, job("big", 1, gpu=8, notes=LONG)),
    )


def test_one_replica_is_moved_to_a_reserved_place_so_that_a_large_pod_fits():
    thief = job("thief", 1, gpu=4, notes=LONG, nodeSelector={HOST: "n1"})
    found, outcome = stays(*scattered(deployment), at(61, thief), until=600)
    assert len(evicted(outcome)) == 1 and len(running(found, "big")) == 1
    assert all(len(running(found, f"w{number}")) == 1 for number in range(4))


def test_only_work_that_agreed_is_moved_and_only_within_its_budget():
    def spread_job(notes):
        def make(name, on):
            made = deployment(name, on)["spec"]["template"]
            made["metadata"]["annotations"] |= LONG | notes
            return of_kind("Job", name, {"template": made})

        return scattered(make)

    _, outcome = stays(*spread_job({}), until=600)
    assert evicted(outcome) == [] and "fragmentation" in outcome["waiting"]["ns/big"]["message"]
    found, outcome = stays(*spread_job({ROUSE + "evictable": "true"}), until=600)
    assert len(evicted(outcome)) == 1 and running(found, "big")
    guard = budget("web", 0)
    guard["spec"]["maxUnavailable"] = 0
    assert evicted(stays(*scattered(deployment), guard, until=600)[1]) == []


@pytest.mark.parametrize(("asked", "cap", "time"), [("5m", 600, 900), ("2h", 600, 1200), ("5m", 0, 600)])
def test_a_victim_gets_the_notice_that_it_asks_for_up_to_the_cap(asked, cap, time):
    victim = annotated(job("victim", 8, queue="lab", notes=LONG), **{ROUSE + "notice": asked})
    found, outcome = stays(
        LABS, at(0, victim), at(600, job("owner", 4, queue="own", notes=LONG)), until=2000, max_notice=cap
    )
    [(when, _)] = evicted(outcome)
    assert time <= when <= time + 2 and running(found, "owner") == ["a"]


def test_the_victim_with_the_latest_checkpoint_goes_first():
    work = [job(name, 4, queue="lab", notes=LONG) for name in ("saved", "young")]
    annotated(work[0], **{ROUSE + "checkpointed-at": stamp(3590)})
    _, outcome = stays(
        LABS, at(0, work[0]), at(600, work[1]), at(3600, job("owner", 4, queue="own", notes=LONG)), until=4000
    )
    assert evicted(outcome) == [(3600, "Job ns/saved")]


def test_a_simulation_goes_on_until_a_booking_that_holds_up_work_has_ended():
    window = booking(start=3600, duration="4h", nodeSelector={HOST: "n"})
    assert courses(simulated(node("n"), window, job("long", lasts="3h"))) == {"long": (5 * 3600, 8 * 3600)}
