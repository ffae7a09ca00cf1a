import pytest

from cache.model.gang import GroupApi
from tests.watchers.readers.objects import container, pod, raw
from watchers.readers.gangs import read_pod_group

NUMA = "scheduling.alibabacloud.com/numa-topology-spec"
BURST = "alibabacloud.com/burst-resource"
TIER, MODE = "volcano.sh/network-topology-highest-tier", "volcano.sh/network-topology-mode"

WHERE = {
    "spec": lambda key, value: pod(**{key: value}),
    "request": lambda key, value: pod(containers=[container(1, {key: value})]),
    "label": lambda key, value: pod(labels={key: value}),
    "annotation": lambda key, value: pod(notes={key: value}),
    "group": lambda key, value: read_pod_group(raw(spec={key: value}), GroupApi.VOLCANO),
}


@pytest.mark.parametrize(
    ("where", "key", "refused", "accepted"),
    [
        ("spec", "resourceClaims", [[{"name": "gpu"}]], [[]]),
        ("spec", "schedulingGroup", [{"podGroupName": "g"}], [None]),
        ("request", "aliyun.com/gpu-mem", ["4"], ["0"]),
        ("request", "aliyun.com/gpu-core.percentage", ["30"], []),
        ("request", "aliyun.com/gpu", ["2"], []),
        ("label", "gpu-topology", ["job"], []),
        ("label", "gpu-topology-replica", ["4"], []),
        ("annotation", "cpuset-scheduler", ["true", "required"], ["false"]),
        ("annotation", NUMA, ['{"numaTopologyPolicy": "Restricted"}', "{"], ['{"numaTopologyPolicy": "BestEffort"}']),
        ("annotation", BURST, ["eci_only", "moon"], ["eci", " ecs "]),
        ("annotation", TIER, ["1"], []),
        ("annotation", MODE, [], ["hard"]),
        (
            "group",
            "networkTopology",
            [{"highestTierAllowed": 0}, {"mode": "hard", "highestTierName": "rack"}],
            [{"mode": "hard"}, {"mode": "soft", "highestTierAllowed": 1}],
        ),
        ("group", "subGroupPolicy", [[{"name": "s"}]], [[]]),
        (
            "group",
            "topologyAffinity",
            [{"podGroupAntiAffinity": {"required": [{"topologyTier": 1}]}}],
            [{"podGroupAntiAffinity": {"preferred": [{"topologyTier": 1}]}}],
        ),
    ],
)
def test_hard_forms_are_refused_and_soft_ones_accepted(where, key, refused, accepted):
    for value in refused:
        field, _, cause = WHERE[where](key, value).problem.partition(": Rouse does not support ")
        assert key in field
        assert cause
    for value in accepted:
        assert WHERE[where](key, value).problem == ""


def test_a_soft_tier_limit_on_a_pod_is_accepted():
    assert pod(notes={TIER: "1", MODE: "soft"}).problem == ""
