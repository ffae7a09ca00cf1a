"""Taking over what Kueue has left, and what an operator runs to get there."""

import json

from controlplane.kube.crds.install import install
from controlplane.kube.crds.schema import Definition, record
from controlplane.sandbox import manifests
from tests.e2e.cluster import eventually
from tests.e2e.test_snapshot import rouse_says
from tests.e2e.webhook import GATE, KUEUE, made, pods_of, replicated, tried
from watchers.readers import kueue_keys
from watchers.workloads.kinds import WORKLOADS


async def test_the_next_pod_of_a_stateful_set_from_kueue_is_gated_and_queued(served):
    database = replicated(served, "StatefulSet", "db", 0, labels={})
    database["spec"]["template"]["metadata"]["annotations"] = {kueue_keys.SUSPENDING_PARENT_ANNOTATION: "statefulset"}
    await served.create(made(served, KUEUE, "LocalQueue", "main", {"clusterQueue": "c"}, {}), database)
    before = await served.read(database)
    changes = {"metadata": {"labels": {kueue_keys.QUEUE_LABEL: "main"}}, "spec": {"replicas": 1}}
    await manifests.patch(served.api, database, changes)
    [pod] = await pods_of(served, "db", 1)
    assert (pod["spec"]["schedulingGates"], pod["metadata"]["labels"][kueue_keys.QUEUE_LABEL]) == ([GATE], "main")
    assert (await served.read(database))["spec"]["template"] == before["spec"]["template"], "no pod restarts"


async def test_a_queue_label_on_an_unknown_kind_is_answered_on_the_object(served):
    kind = Definition(group="example.com", versions=("v1",), kind="Odd", plural="odds", description="", spec=record())
    await install(served.api, kind)

    async def told():
        stored = await tried(served.api, made(served, "example.com/v1", "Odd", "odd", {"size": 1}))
        return stored["metadata"].get("annotations", {}).get(kueue_keys.NOT_QUEUED_ANNOTATION)

    assert "cannot queue" in await eventually(told, "it says so")


async def test_workloads_can_be_selected_by_their_cluster_queue(cluster):
    query = {"fieldSelector": "status.admission.clusterQueue=nowhere"}
    assert (await cluster.api.call("GET", WORKLOADS.path(), query=query))["items"] == []


async def test_the_doctor_finds_volcanos_scheduler_and_its_configuration(operator):
    labels = {"app": "volcano-scheduler"}
    container = {"name": "main", "image": "busybox", "args": ["--scheduler-name=batch"]}
    spec = {"containers": [container], "volumes": [{"name": "conf", "configMap": {"name": "conf"}}]}
    template = {"metadata": {"labels": labels}, "spec": spec}
    deployment = {"selector": {"matchLabels": labels}, "template": template, "paused": True}
    conf = {"volcano-scheduler.conf": "tiers: [{plugins: [{name: tdm}]}]"}
    scheduler = operator.object("apps/v1", "Deployment", "scheduler", spec=deployment)
    await operator.create(operator.object("v1", "ConfigMap", "conf", data=conf), scheduler)
    text = await rouse_says("doctor", "-o", "json", "--kubeconfig", operator.cluster.sandbox.kubeconfig, may_fail=True)
    await manifests.delete(operator.api, scheduler)
    assert "Volcano" in json.loads(text)["found"]
    assert all(each in text for each in ("plugin tdm", "{rouse,batch}", f"--namespace {operator.name} --replicas 0"))
