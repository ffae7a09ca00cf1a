"""The metrics of queues and waits, their caps, and their page."""

from prometheus_client.parser import text_string_to_metric_families

from controlplane.server.metrics import queues, waits
from controlplane.server.metrics.upstream import upstream_readings
from controlplane.telemetry.series import OVERFLOW, Family, page_parts
from tests.support.bench_objects import node, pod
from tests.support.bench_queues import cohort, kueue, queued, volcano, workload
from tests.support.witnessed import Witnessed


def parsed(readings):
    families = text_string_to_metric_families(b"".join(page_parts(readings)).decode())
    order = {f"rouse_{family.name.removesuffix('_total')}": (*family.labels, "le") for family in readings}
    return {
        (
            s.name.removeprefix("rouse_"),
            *(s.labels[label] for label in sorted(s.labels, key=order[each.name].index)),
        ): s.value
        for each in families
        for s in each.samples
    }


def counted(bench, counter=None):
    readings = {}
    list((counter or queues.QueueMetrics()).take(bench.state, bench.engine.backlog, readings))
    return parsed(readings)


def test_queues_show_their_quota_use_and_waiting_jobs():
    queues = cohort("c"), kueue("q", 2, cohort="c", borrow=1), kueue("idle", 4, cohort="c")
    stopped = kueue("s1", 1, stopPolicy="Hold"), kueue("s2", 1, stopPolicy="Hold")
    bench = Witnessed(queues, stopped, node("a", 8), pod("p", "500m"), workload("runs", 3), workload("waits", 1))
    bench.apply(workload("held", 1, "s1"), workload("also", 1, "s2")).run()
    page, stock = counted(bench), ("ClusterQueue/q", "any", "cpu")
    assert [page[f"queue_{name}", *stock] for name in ("nominal", "limit", "used", "borrowed")] == [2, 3, 3, 1]
    assert [page[f"queue_{name}", "Cohort/c", "any", "cpu"] for name in ("nominal", "used")] == [6, 3]
    assert [page["queue_waiting_jobs", f"ClusterQueue/{name}"] for name in ("q", "idle", "s1", "s2")] == [1, 0, 1, 1]
    assert (page["queue_active", "ClusterQueue/q", "Cohort/c"], page["queue_active", "ClusterQueue/s1", ""]) == (1, 0)
    assert (
        page["local_queue_used", "ns", "q", *stock],
        page["local_queue_running", "ns", "idle", "ClusterQueue/idle"],
    ) == (3, 0)
    assert [page["parked_jobs_by_reason", reason] for reason in ("Quota", "QueueInactive", "Taint")] == [1, 2, 0]
    assert (page["node_capacity", "cpu"], page["node_free", "cpu"]) == (8, 7.5)


def test_queues_past_the_cap_are_summed_and_a_deleted_one_frees_its_place(monkeypatch):
    monkeypatch.setattr(queues, "MOST_QUEUES", 2)
    monkeypatch.setattr(queues, "MOST_LOCAL_QUEUES", 2)
    counter, names = queues.QueueMetrics(), "abcde"
    bench = Witnessed([[kueue(name, 1), workload(name, 1, name), workload(2 * name, 1, name)] for name in names])
    bench.run()
    page = counted(bench, counter)
    for family in ("queue_used", "queue_waiting_jobs", "local_queue_used", "local_queue_waiting_jobs"):
        series = {key[1:]: value for key, value in page.items() if key[0] == family}
        assert sorted((OVERFLOW in labels, value) for labels, value in series.items()) == [(0, 1), (0, 1), (1, 3)]
    bench.delete("a", "aa", kind="Workload").delete("a", kind="ClusterQueue").run()
    assert counted(bench, counter)["queue_waiting_jobs", OVERFLOW] == 2


def test_waits_of_seconds_and_of_days_fall_in_their_buckets(monkeypatch):
    monkeypatch.setattr(waits, "MOST_QUEUES", 1)
    bench, listener = Witnessed(pod("days"), pod("gone")), waits.Waits()
    bench.timelines.listeners.append(listener.observe)
    bench.run()
    bench.wait(2 * 86400).delete("gone").apply(pod("seconds")).run()
    bench.wait(2).apply(node("a"), kueue("q", 1), workload("w", 1)).run()
    page = parsed(listener.read())
    assert [page["job_wait_seconds_bucket", "pod", "", le] for le in ("1.0", "2.5", "86400.0", "259200.0")] == [
        0,
        1,
        1,
        2,
    ]
    assert (page["job_wait_seconds_sum", "pod", ""], page["abandoned_jobs_total",]) == (2 * 86400 + 4, 1)
    assert page["job_wait_seconds_count", "workload", OVERFLOW] == 1


def test_any_text_stays_a_label_value():
    text = 'a"} 1\nrouse_ready{b="\\'
    assert parsed({Family("x", "X", ("queue",)): {(text,): float("inf")}}) == {("x", text): float("inf")}


def test_upstream_names_come_from_the_same_readings_and_only_from_a_queues_owner():
    bench = Witnessed(kueue("q", 2), volcano("v", capability=4), node("a", 8), queued("p", 3, "v"))
    counter, readings = waits.Waits(), {}
    bench.timelines.listeners.append(counter.observe)
    bench.apply(workload("runs", 2), workload("waits", 1)).run()
    list(queues.QueueMetrics().take(bench.state, bench.engine.backlog, readings))

    def page(owns):
        return b"".join(page_parts(upstream_readings(readings | counter.read(), owns))).decode().splitlines()

    assert {
        'kueue_pending_workloads{cluster_queue="q",status="inadmissible"} 1.0',
        'kueue_pending_workloads{cluster_queue="q",status="active"} 0.0',
        'kueue_cluster_queue_resource_usage{cluster_queue="q",cohort="",flavor="any",resource="cpu"} 2.0',
        'kueue_admitted_workloads_total{cluster_queue="q"} 1.0',
        'volcano_queue_allocated_milli_cpu{queue_name="v"} 3000.0',
    } <= set(page(lambda _: True))
    assert not any(line.startswith("kueue_pending_workloads") for line in page(lambda _: False))
