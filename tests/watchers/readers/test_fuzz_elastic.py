"""Whatever a ResourcePolicy, a Kubernetes PodGroup or a Job holds, reading it raises nothing."""

import pytest

from cache.model.gang import GroupApi
from tests.watchers.readers.test_fuzz import assert_fit_to_show, mutants
from watchers.readers.allocation.resource_policy import read_policy
from watchers.readers.gangs import read_pod_group

METADATA = {"namespace": "a", "name": "g", "uid": "u", "generation": 1, "creationTimestamp": "2030-01-01T00:00:00Z"}
UNIT = {
    "resource": "acs",
    "nodeSelector": {"pool": "a"},
    "max": 2,
    "maxResources": {"cpu": "4"},
    "podLabels": {"paid": "hourly"},
    "podAnnotations": {"note": "x"},
}
POLICY = {
    "selector": {"app": "web"},
    "matchExpressions": [{"key": "tier", "operator": "In", "values": ["front"]}],
    "units": [UNIT, {"resource": "ecs"}],
    "strategy": "prefer",
    "preemptPolicy": "BeforeNextUnit",
    "ignorePreviousPod": True,
    "matchLabelKeys": ["hash"],
    "whenTryNextUnits": {"policy": "TimeoutOrExceedMax", "timeout": "1.5h"},
}
GROUP = {
    "schedulingPolicy": {"gang": {"minCount": 2}},
    "schedulingConstraints": {"topology": [{"key": "rack"}]},
    "disruptionMode": {"all": {}},
    "priority": 5,
    "resourceClaims": [{"name": "link", "resourceClaimName": "link"}],
}
JOB = {"completionMode": "Indexed", "parallelism": 9, "completions": 9}


def test_no_mutant_policy_raises():
    policies = [read_policy("a/g", mutant) for mutant in mutants({"metadata": METADATA, "spec": POLICY}, 500)]
    assert_fit_to_show({policy.problem for policy in policies})
    assert all(policy.problem or policy.pools for policy in policies)


@pytest.mark.parametrize(("api", "spec"), [(GroupApi.UPSTREAM, GROUP), (GroupApi.JOB, JOB)])
def test_no_mutant_group_raises(api, spec):
    sound = {"metadata": METADATA, "spec": spec, "status": {"succeeded": 1, "failedIndexes": "1,3-4"}}
    groups = [read_pod_group(mutant, api) for mutant in mutants(sound, 500)]
    assert_fit_to_show({group.problem.removeprefix(f"{group.key.declarer} {group.key}") for group in groups})
    assert all(group.rule.minimum >= 0 for group in groups)
