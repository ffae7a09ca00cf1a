"""Gangs, preemption and a second scheduler, with a kubelet that fails the pods for which it has no room."""

import time

import yaml

from tests.node.cluster import CHECKOUT, GPU, gang, pod, until

ROUSE, STOCK = "rouse", "default-scheduler"
CONTESTS = {
    "kube-scheduler preempts while Rouse waits": (ROUSE, STOCK, True),
    "Rouse preempts while kube-scheduler waits": (STOCK, ROUSE, True),
    "both wait": (STOCK, ROUSE, False),
}
"""The scheduler of a pod that waits, that of one that comes last, and whether the last one preempts."""


def pytest_generate_tests(metafunc):
    if "contest" in metafunc.fixturenames:
        names = list(CONTESTS)
        metafunc.parametrize("contest", [names[n % len(names)] for n in range(metafunc.config.getoption("trials"))])


def refused(cluster, prefix):
    """Waits until a scheduler has said that a pod cannot be placed."""
    until(
        lambda: any(
            condition.get("reason") == "Unschedulable"
            for name, each in cluster.pods().items()
            for condition in each["status"].get("conditions", ())
            if name.startswith(prefix)
        ),
        f"{prefix} is unschedulable",
    )


def test_the_first_example_runs(cluster):
    hello = yaml.safe_load((CHECKOUT / "deploy/examples/hello.yaml").read_text())
    hello["spec"]["template"]["spec"]["containers"][0]["imagePullPolicy"] = "Never"
    cluster.create(hello)
    cluster.running("hello", 3)


def test_a_gang_starts_only_once_all_of_it_fits(cluster):
    cluster.create(pod("blocker", {GPU: 1}))
    cluster.running("blocker")
    cluster.create(gang("train", 4, {GPU: 1}))
    until(lambda: len(cluster.phases("train")) == 4, "the gang has its pods")
    refused(cluster, "train")
    assert [name for name, each in cluster.pods().items() if "nodeName" in each["spec"]] == ["blocker"]
    cluster.kubectl("delete", "pod", "blocker")
    cluster.running("train", 4)


def test_a_preemptor_waits_until_a_slow_victim_has_gone(cluster):
    cluster.create(pod("victim", {GPU: 4}, stops_in=8))
    cluster.running("victim")
    cluster.create(gang("urgent", 2, {GPU: 2}, priorityClassName="urgent"))
    until(lambda: "deletionTimestamp" in cluster.pods()["victim"]["metadata"], "the victim is evicted")
    while (pods := cluster.pods()).get("victim", {}).get("status", {}).get("phase") == "Running":
        assert [name for name, each in pods.items() if "nodeName" in each["spec"]] == ["victim"]
        time.sleep(0.2)
    cluster.running("urgent", 2)


def test_two_schedulers_that_want_the_same_gpus_fail_no_pod(cluster, contest):
    waiter, last, preempts = CONTESTS[contest]
    cluster.create(pod("first", {GPU: 4}, stops_in=3))
    cluster.running("first")
    cluster.create(pod("waiter", {GPU: 4}, waiter))
    refused(cluster, "waiter")
    cluster.create(pod("last", {GPU: 4}, last, **({"priorityClassName": "urgent"} if preempts else {})))
    if not preempts:
        refused(cluster, "last")
        cluster.kubectl("delete", "pod", "first")
    until(lambda: "first" not in (phases := cluster.phases()) and "Running" in phases.values(), "another pod runs")
    time.sleep(2)  # For a late second bind to show.
    phases = cluster.phases()
    assert sorted(phases.values()) == ["Pending", "Running"], phases
    assert phases["last"] == "Running" or not preempts
