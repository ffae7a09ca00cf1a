"""What `rouse doctor` makes of a cluster, and which definitions would hide another kind."""

import orjson
import pytest

from controlplane.cli.doctor.report import report_on
from controlplane.cli.doctor.survey import Installed, Survey
from controlplane.kube.crds.install import shadowed_by
from controlplane.kube.crds.table import DEFINITIONS
from controlplane.runtime.errors import UserError
from tests.support.bench_objects import pod
from tests.support.bench_queues import KUEUE, custom, kueue, queue_policy
from tests.support.simulated import whole
from watchers.readers.fields import Fields

CONFIGURATION = "{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration, manageJobsWithoutQueueName: true}"
HOOKS = {
    "kind": "MutatingWebhookConfiguration",
    "metadata": {"name": "kueue-hooks"},
    "webhooks": [{"name": "mjob.kb.io", "clientConfig": {"service": {"name": "kueue-webhook-service"}}}],
}
VISIBILITY = {"kind": "APIService", "metadata": {"name": "v1beta2.visibility.kueue.x-k8s.io"}}


def installed(name, files=None, replicas=1, ready=1):
    deployment = {"metadata": {"name": name, "namespace": "system"}, "spec": {"replicas": replicas}}
    return {name: Installed(Fields(deployment | {"status": {"readyReplicas": ready}}), files or {})}


def definition(plural, group, kind, *, stored=("v1beta2",), short=()):
    spec = {"group": group, "names": {"plural": plural, "kind": kind, "shortNames": list(short)}}
    spec |= {"versions": [{"name": "v1beta2", "served": True}], "conversion": {"strategy": "Webhook"}}
    return {"metadata": {"name": f"{plural}.{group}"}, "spec": spec, "status": {"storedVersions": list(stored)}}


def report(schedulers, *objects, definitions=()):
    stored = [each | {"metadata": each["metadata"] | {"uid": "u", "resourceVersion": "1"}} for each in whole(objects)]
    return report_on(Survey(schedulers, list(definitions), [HOOKS], [VISIBILITY], [], list(map(orjson.dumps, stored))))


def commands(steps):
    return "\n".join(command for step in steps for command in step["commands"])


def test_from_kueue_objects_are_converted_before_it_stops_and_nothing_is_left_to_call_it():
    old = definition("workloads", "kueue.x-k8s.io", "Workload", stored=("v1beta1", "v1beta2"))
    made = report(installed("kueue", {"config.yaml": CONFIGURATION}), definitions=[old])
    switch = commands(made["switch"])
    order = "helm upgrade", "kubectl replace", "--replicas 0", "kubectl delete mutatingwebhookconfiguration/kueue-hooks"
    assert [switch.index(each) for each in order] == sorted(switch.index(each) for each in order)
    assert "apiservice/v1beta2.visibility.kueue.x-k8s.io" in switch.partition("kubectl delete")[2]
    assert made["values"]["kueueConfig"]["manageJobsWithoutQueueName"] is True
    assert "--replicas 1" in commands(made["goBack"])


def test_from_volcano_only_its_scheduler_stops_and_its_plugins_are_compared():
    conf = "actions: enqueue, allocate\ntiers: [{plugins: [{name: gang}, {name: tdm}]}]"
    made = report(installed("volcano", {"volcano-scheduler.conf": conf}))
    assert "delete" not in commands(made["switch"])
    assert "scheduler-name={rouse,volcano}" in commands(made["switch"])
    assert made["values"]["settings"]["placement"] == "spread"
    assert all(any(word in each for each in made["differences"]) for word in ("tdm", "reclaim", "preempt"))
    with pytest.raises(UserError, match=r"a\.conf is not YAML"):
        report(installed("volcano", {"a.conf": "a: ["}))


def test_objects_that_would_behave_differently_are_named_and_repeats_are_counted():
    pods = [pod(f"p{number}", notes={"sla-waiting-time": "1h"}) for number in range(7)]
    found = report({}, kueue("q", 1, concurrentAdmissionPolicy={"migration": {}}), pods)["differences"]
    assert ("concurrentAdmissionPolicy is ignored" in found[0], found[1][:11], found[-1][:7]) == (
        True,
        "Pod ns/p0: ",
        "2 more:",
    )


def test_an_object_that_names_a_missing_queue_is_named():
    local = custom(KUEUE, "LocalQueue", "l", namespaced=True, clusterQueue="spech")
    first, second = report({}, local, queue_policy("ClusterQueue/visoin"))["differences"]
    assert first.endswith("'spech' does not exist") and second.endswith("there is no ClusterQueue/visoin")


def test_an_installation_is_checked():
    problems = [each["text"] for each in report(installed("rouse", replicas=3))["checks"] if not each["ok"]]
    assert [each[:10] for each in problems] == ["1 of the 3", "CRDs that ", "what still"]


def test_only_a_definition_that_would_hide_another_kind_is_left_out():
    volcano = [definition("podgroups", "scheduling.volcano.sh", "PodGroup", short=["pg"])]
    hiding = {each.name for each in DEFINITIONS if shadowed_by(each, volcano)}
    assert hiding == {"podgroups.scheduling.sigs.k8s.io"}
