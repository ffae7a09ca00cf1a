import pytest

from controlplane.insight.sight import EVERYTHING, Sight
from controlplane.insight.whatif import what_if
from controlplane.runtime.errors import UserError
from tests.support import bench_devices as dra
from tests.support.bench_objects import gang, node, pod
from tests.support.bench_queues import kueue, volcano
from tests.support.simulated import job, of_kind, priority, simulated, template, whole

HIGH = priority("high", 100)


def asked(cluster, *objects, sight=EVERYTHING):
    return simulated(cluster, look=lambda ended: what_if(ended.replica, whole(objects), "ns", sight))


def test_jobs_start_or_wait_and_compete_with_each_other():
    starts, waits = asked([node("n"), pod("old", 1)], job("a", 1, 2), gang("b", 2))["jobs"]
    assert (starts["kind"], starts["starts"], starts["placed"]) == ("Job", True, {"a-0": "n", "a-1": "n"})
    assert (waits["name"], waits["starts"], waits["reason"], waits["placed"]) == ("b", False, "Resources", {})


def test_a_queued_job_goes_by_the_live_quota():
    cluster = [node("n", 9), kueue("q", 3), job("old", 1, queue="q")]
    starts, waits = asked(cluster, job("new", 1, 2, queue="q"), job("more", queue="q"))["jobs"]
    assert (starts["starts"], starts["queue"], list(starts["placed"].values())) == (True, "ClusterQueue/q", ["n", "n"])
    assert (waits["starts"], waits["reason"]) == (False, "Quota")


@pytest.mark.parametrize("queue", [None, "q"])
def test_victims_of_other_tenants_are_only_counted(queue):
    queues = kueue("q", 4, within="LowerPriority", spaces=("ns", "secret"))
    cluster = [node("n"), HIGH, queues, job("mine", 2, queue=queue), job("secret/theirs", 2, queue=queue)]
    answer = asked(
        cluster, job("urgent", 4, queue=queue, priorityClassName="high"), sight=Sight(frozenset(["ns"]), ["secret"])
    )
    [row] = answer["jobs"]
    assert (row["starts"], row["otherEvictions"]) == (True, 1)
    assert [(each["kind"], each["name"]) for each in row["evicts"]] == [("Job", "mine")]
    assert "secret" not in str(answer) and "theirs" not in str(answer)


def test_an_edited_queue_and_an_added_node_start_what_waits():
    cluster = [node("n"), kueue("q", 1), job("a", 1, queue="q"), job("b", 1, queue="q"), pod("secret/big", 8)]
    assert asked(cluster, kueue("q", 2))["alsoStart"] == [{"namespace": "ns", "kind": "Job", "name": "b"}]
    answer = asked(cluster, node("m", 8), sight=Sight(frozenset(["ns"])))
    assert (answer["alsoStart"], answer["otherStarts"]) == ([], 1)


def test_a_volcano_job_passes_its_queue_and_is_placed():
    spec = {"queue": "v", "tasks": [{"name": "w", "replicas": 2, "template": template()}]}
    made = of_kind("Job", "j", spec) | {"apiVersion": "batch.volcano.sh/v1alpha1"}
    assert asked([node("n"), volcano("v", capability=2)], made)["jobs"][0]["placed"] == {"j-w-0": "n", "j-w-1": "n"}
    assert asked([node("n"), volcano("v", capability=1)], made)["jobs"][0]["reason"] == "OverLimit"


def test_a_live_claim_template_serves_new_pods():
    cluster = [node("a"), node("b"), dra.device_class(), dra.published("b", 1), dra.claim_template("t")]
    first, second = asked(cluster, [pod(name, **dra.made_from("t")) for name in "pq"])["jobs"]
    assert (first["placed"], second["reason"]) == ({"p": "b"}, "Devices")


def test_what_rouse_would_not_touch_does_not_start():
    rows = asked([node("n")], pod("a", schedulerName="other"), job("b", priorityClassName="absent"))["jobs"]
    assert [(each["starts"], each["reason"]) for each in rows] == [(False, "NotScheduled"), (False, "Invalid")]


def test_wrong_and_foreign_objects_are_refused():
    with pytest.raises(UserError, match=r"object 1: Pod 'p': spec.containers\[0\].resources.requests.cpu: 'lots'"):
        asked([node("n")], pod("p", "lots"))
    with pytest.raises(UserError, match="nothing to try: CronJob"):
        asked([node("n")], job("j") | {"apiVersion": "batch/v1", "kind": "CronJob"})
    with pytest.raises(UserError, match="namespace secret"):
        asked([node("n")], pod("secret/p"), sight=Sight(frozenset(["ns"])))
