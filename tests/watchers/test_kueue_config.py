"""Kueue's Configuration: how it is found, what it sets, and what it changes in a run."""

import pytest
import yaml

from tests.support.bench_objects import GPU, node
from tests.support.bench_queues import kueue
from tests.support.simulated import courses, job, simulated
from watchers.kueue_config import find_configuration, read_configuration
from watchers.manifests import ManifestError, documents_of
from watchers.workloads.kinds import WORKLOADS


def configuration(**fields):
    return {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **fields}


def read(obj):
    return read_configuration(find_configuration(documents_of([obj], "object")))


def test_it_is_found_in_kueues_config_map_and_says_what_has_no_effect():
    text = yaml.safe_dump(configuration(waitForPodsReady={"timeout": "1h30m", "blockAdmission": True}))
    data = {"controller_manager_config.yaml": text}
    config = read({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kueue"}, "data": data})
    assert dict(config.settings)["pods_ready_timeout"] == 5400
    assert [note.split()[0] for note in config.notes] == ["waitForPodsReady.blockAdmission"]


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"waitForPodsReady": {"timeout": "soon"}}, "waitForPodsReady.timeout: 'soon' is not a duration"),
        ({"resources": {"deviceClassMappings": [{"name": GPU, "deviceClassNames": ["a"]}] * 2}}, "also in an earlier"),
    ],
)
def test_a_bad_field_is_named(fields, told):
    with pytest.raises(ManifestError, match=told):
        read(configuration(**fields))


def test_a_transformation_decides_what_is_charged():
    credits = {"input": GPU, "strategy": "Replace", "outputs": {"example.com/credits": 3}}
    rules = read(configuration(resources={"transformations": [credits]})).rules
    quota = kueue("q", {"any": {"cpu": 8, "example.com/credits": 6}})
    work = [job(name, gpu=2, queue="q", lasts=100) for name in "ab"]
    assert courses(simulated(node("n", 8, 8), quota, work, quota_rules=rules)) == {"a": (0, 100), "b": (100, 200)}


def test_a_finished_workload_is_kept_for_as_long_as_it_says():
    def workloads(simulation):
        return len(simulation.world.server.store.objects[WORKLOADS])

    kept = dict(read(configuration(objectRetentionPolicies={"workloads": {"afterFinished": "1h"}})).settings)[
        "keep_finished"
    ]
    setup = node("n"), kueue("q", 4), job("a", queue="q", lasts=100)
    assert [simulated(setup, until=until, look=workloads, keep_finished=kept) for until in (3600, 3800)] == [1, 0]
