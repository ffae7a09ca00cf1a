"""On random backlogs, following the advice starts the job, and what what-if predicts is what then happens."""

import re
from functools import partial
from random import Random

from controlplane.insight.sight import EVERYTHING
from controlplane.insight.whatif import what_if
from controlplane.runtime.settings import Settings
from controlplane.simulator.run import Simulation, at_end_of
from controlplane.simulator.scenario import scenario_of
from tests.properties.seeds import each_seed
from tests.support.bench import EPOCH, Bench
from tests.support.bench_objects import node
from tests.support.bench_queues import kueue, workload
from tests.support.simulated import at, courses, job, priority, simulated, whole
from tests.support.why_cases import why
from watchers.manifests import documents_of
from watchers.manifests.kinds import known_as


def following_the_advice(seed):
    rng = Random(seed)
    quota, nodes = rng.randint(3, 12), rng.randint(1, 3)
    asks = {f"w{number}": (rng.randint(1, 3), rng.choice((0, 0, 5))) for number in range(rng.randint(5, 14))}
    within = rng.choice((None, "LowerPriority"))

    def made(name, cpu, rank):
        return workload(name, cpu, priority=rank, ours=True)

    def busy():
        bench = Bench([node(f"n{number}") for number in range(nodes)], kueue("q", quota, within=within))
        started = {name for each, ask in asks.items() for name in bench.apply(made(each, *ask)).run()}
        return bench, [name for name in asks if name not in started]

    bench, waiting = busy()
    name = waiting and rng.choice(waiting)
    cpu, rank = asks[name] if name else (0, 0)
    steps = {
        r"wait for ((?:Workload ns/\w+(?:, | and )?)+) to end": lambda names: [
            bench.delete(each, kind="Workload") for each in re.findall(r"ns/(\w+)", names)
        ],
        r"raise the quota of \S+ by (\d+) cpu": lambda more: bench.apply(kueue("q", quota + int(more), within=within)),
        r"add (\d+) nodes? like": lambda more: bench.apply([node(f"new{number}") for number in range(int(more))]),
        r"request ([\d.]+) cpu": lambda less: bench.apply(made(name, f"{round(float(less) * 1000)}m", rank)),
        r"create a priority class of (\d+)": lambda value: bench.apply(made(name, cpu, int(value))),
    }
    for change in why(bench, name)["changes"] if name else ():
        found = [(step, said[1]) for form, step in steps.items() if (said := re.search(form, change["text"], re.I))]
        if change["verified"] and len(found) == len(change["kind"].split("+")):
            bench, _ = busy()
            for step, argument in found:
                step(argument)
            assert name in bench.run(), change


def test_following_the_advice_starts_the_job():
    each_seed(range(60), following_the_advice)


def predicting(seed):
    rng = Random(seed)

    def queues():
        policies = {"reclaim": rng.choice((None, "Any")), "within": rng.choice((None, "LowerPriority"))}
        return [kueue(name, rng.randint(0, 8), cohort="c", **policies) for name in "ab"]

    def submitted(number):
        marks = {"queue": rng.choice("ab"), "priorityClassName": rng.choice(("low", "high"))}
        return at(40 * number, job(f"j{number}", rng.randint(1, 2), rng.randint(1, 2), **marks))

    cluster = [node(f"n{number}") for number in range(3)], priority("low", 1), priority("high", 9), queues()
    objects, edit = [cluster, [submitted(number) for number in range(10)]], whole(queues())
    foreseen = simulated(
        objects, until=500, reserve_after=0, look=lambda ended: what_if(ended.replica, edit, "ns", EVERYTHING)
    )

    def apply_later(simulation):
        for number, each in enumerate(edit):
            create = partial(simulation.world.server.create, known_as(each["apiVersion"], each["kind"]).api, each)
            simulation.world.server.at(("edit", number), EPOCH + 500, create)

    scenario = scenario_of(documents_of(whole(objects), "object"))
    outcome = at_end_of(scenario, Settings(reserve_after=0), Simulation.outcome, until=900, prepare=apply_later)
    evicted = {each["job"].removeprefix("ns/") for each in outcome["evictions"] if each["time"] >= 500}
    assert {each["name"] for each in foreseen["evicts"]} == evicted
    started = {name for name, (start, _) in courses(outcome).items() if start and start >= 500}
    assert started - evicted <= {each["name"] for each in foreseen["alsoStart"]}
    running = {each["job"].removeprefix("ns/") for each in outcome["jobs"] if each["status"] == "running"}
    assert {each["name"] for each in foreseen["alsoStart"]} <= running


def test_what_a_queues_edit_is_predicted_to_do_is_what_then_happens():
    each_seed(range(25), predicting)
