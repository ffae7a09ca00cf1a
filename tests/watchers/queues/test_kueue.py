import pytest

from cache.model.queue import (
    Check,
    Extent,
    Flavor,
    FlavorGroup,
    Fungibility,
    Preemption,
    Queue,
    QueueRef,
    Quota,
    Route,
    Stop,
    Tenancy,
    Via,
    Whom,
)
from cache.model.selectors import NOTHING, Effect, Taint, Toleration
from tests.watchers.queues import objects as o

LOCAL = QueueRef(Via.LOCAL_QUEUE, "team", "lq")
REMOTE, PROVISIONING = "kueue.x-k8s.io/multikueue", "kueue.x-k8s.io/provisioning-request"


def read(*others, **spec):
    return o.setup_of(o.flavor(), *others, o.cluster_queue(**spec)).queues["ClusterQueue/q"]


def test_defaults_are_kueues():
    assert read(namespaceSelector=None) == Queue(
        "ClusterQueue/q",
        quotas=(Quota("any", "cpu", pool=4000),),
        groups=(FlavorGroup(frozenset({"cpu"}), ("any",)),),
        extent=Extent.GUARANTEES,
        namespaces=NOTHING,
    )


def test_every_field_is_read():
    queue = read(
        o.flavor("spot"),
        o.check("a", PROVISIONING),
        cohortName="c",
        resourceGroups=o.groups("spot", "any", borrowingLimit="500m", lendingLimit=0),
        queueingStrategy="StrictFIFO",
        flavorFungibility={
            "whenCanBorrow": "TryNextFlavor",
            "whenCanPreempt": "TryNextFlavor",
            "preference": "PreemptionOverBorrowing",
        },
        preemption={
            "withinClusterQueue": "LowerOrNewerEqualPriority",
            "reclaimWithinCohort": "Any",
            "borrowWithinCohort": {"policy": "LowerPriority"},
        },
        admissionChecksStrategy={"admissionChecks": [{"name": "a", "onFlavors": ["spot"]}]},
        stopPolicy="HoldAndDrain",
        fairSharing={"weight": "500m"},
        admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"},
    )
    assert queue == Queue(
        "ClusterQueue/q",
        "Cohort/c",
        tuple(Quota(name, "cpu", pool=4000, lending_limit=0, borrowing_limit=500) for name in ("spot", "any")),
        (FlavorGroup(frozenset({"cpu"}), ("spot", "any")),),
        Extent.GUARANTEES,
        fair=True,
        fair_preemption=True,
        weight=0.5,
        strict=True,
        tenancy=Tenancy.BEFORE_PRIORITY,
        preemption=Preemption(Whom.LOWER_OR_NEWER, Whom.ANYBODY, 2**31 - 1),
        fungibility=Fungibility(False, False, True),
        checks=(Check("a", frozenset({"spot"}), finds_nodes=True),),
        stop=Stop.DRAIN,
    )


def test_both_versions_spellings_mean_the_same_and_the_newer_prevails():
    old = {
        "cohort": "c",
        "admissionChecks": ["a"],
        "flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
    }
    new = {
        "cohortName": "c",
        "admissionChecksStrategy": {"admissionChecks": [{"name": "a"}]},
        "flavorFungibility": {"whenCanPreempt": "MayStopSearch"},
    }
    wanted = read(o.check("a"), **new)
    assert wanted.problem is None
    assert read(o.check("a"), **old) == read(o.check("a"), **old | new | {"cohort": "other"}) == wanted


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"resourceGroups": o.groups("any", nominalQuota=-1)}, "resources[0].nominalQuota: -1 is negative"),
        ({"resourceGroups": o.groups("any", nominalQuota=None)}, "nominalQuota: is missing"),
        ({"resourceGroups": o.groups("any", name="memory")}, "name: 'memory' is not in coveredResources"),
        ({"resourceGroups": o.groups("any", "any")}, "flavors[1].name: 'any' is listed twice"),
        ({"resourceGroups": o.groups("any") + o.groups("other")}, "'cpu' is also in an earlier group"),
        ({"resourceGroups": o.groups()}, "flavors: is empty"),
        ({"resourceGroups": o.groups("any", borrowingLimit=1)}, "borrowingLimit: needs a cohort"),
        ({"resourceGroups": o.groups("any", lendingLimit=5), "cohortName": "c"}, "5 is above nominalQuota"),
        ({"preemption": {"borrowWithinCohort": {"policy": "LowerPriority"}}}, "needs a reclaimWithinCohort"),
        ({"admissionChecksStrategy": {"admissionChecks": [{"name": "a", "onFlavors": ["x"]}]}}, "'x' is not a flavor"),
        ({"stopPolicy": "Drain"}, "spec.stopPolicy: 'Drain' is not one of None, Hold, HoldAndDrain"),
        ({"fairSharing": {"weight": "-1"}}, "spec.fairSharing.weight: '-1' is negative"),
    ],
)
def test_a_bad_field_is_named_and_gets_nothing_evicted(spec, cause):
    queue = read(**spec)
    assert queue.problem.reason == "InvalidSpec"
    assert queue.problem.message.startswith("ClusterQueue 'q': spec.")
    assert cause in queue.problem.message
    assert (queue.stop, queue.reclaimable) == (Stop.NONE, False)


@pytest.mark.parametrize(
    ("others", "spec", "reason"),
    [
        ([], {"resourceGroups": o.groups("absent")}, "FlavorNotFound"),
        ([o.flavor(nodeTaints=[{"key": "k", "effect": "Never"}])], {}, "FlavorNotFound"),
        ([o.flavor(topologyName="racks")], {}, "TopologyNotFound"),
        ([o.flavor(topologyName="racks"), o.manifest(o.KUEUE, "Topology", "racks")], {}, None),
        ([], {"admissionChecks": ["a"]}, "AdmissionCheckNotFound"),
        ([o.check("a", active="False")], {"admissionChecks": ["a"]}, "AdmissionCheckInactive"),
        ([o.check("a", REMOTE)], {"admissionChecks": ["a"]}, None),
        (
            [o.check("a", REMOTE), o.check("b", REMOTE)],
            {"admissionChecks": ["a", "b"]},
            "MultipleMultiKueueAdmissionChecks",
        ),
        (
            [o.check("a", REMOTE), o.check("b", PROVISIONING)],
            {"admissionChecks": ["a", "b"]},
            "MultiKueueWithProvisioningRequest",
        ),
        ([], {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, "Terminating"),
    ],
)
def test_an_inactive_queue_has_kueues_reason(others, spec, reason):
    problem = read(*others, **spec).problem
    assert (problem and problem.reason) == reason


@pytest.mark.parametrize(
    ("setting", "fair"), [("auto", {"a", "b", "left", "right", "top"}), ("off", set()), ("on", None)]
)
def test_fair_sharing_holds_for_a_whole_tree(setting, fair):
    setup = o.setup_of(
        o.cluster_queue("a", cohortName="left", fairSharing={}),
        o.cluster_queue("b", cohortName="right"),
        o.cohort("left", parentName="top"),
        o.cohort("right", parentName="top"),
        o.cluster_queue("apart", cohortName="loop"),
        o.cohort("loop", parentName="loop"),
        fair_sharing=setting,
    )
    names = {each.id.split("/")[1]: each.fair and each.fair_preemption for each in setup.queues.values()}
    assert {name for name in names if names[name]} == (set(names) if fair is None else fair)


def test_a_cohort_may_lend_more_than_its_own_pool():
    setup = o.setup_of(o.cohort("c", parentName="top", resourceGroups=o.groups("any", lendingLimit=9)))
    assert setup.queues["Cohort/c"].quotas == (Quota("any", "cpu", pool=4000, lending_limit=9000),)
    assert setup.queues["Cohort/top"].extent is Extent.GUARANTEES
    assert o.reasons(setup) == {}


def test_a_flavor():
    obj = o.flavor(
        metadata={"annotations": {"rouse.scheduler/autoscaled": "true"}},
        nodeLabels={"b": "2", "a": "1"},
        nodeTaints=[{"key": "spot", "effect": "NoSchedule"}],
        tolerations=[{"key": "gpu", "operator": "Exists"}],
        topologyName="racks",
    )
    taints, tolerations = (Taint("spot", "", Effect.NO_SCHEDULE),), (Toleration("gpu", "Exists"),)
    assert o.setup_of(obj).flavors == {
        "any": Flavor("any", (("a", "1"), ("b", "2")), taints, tolerations, "racks", True)
    }


def test_a_local_queue_is_a_route():
    local = o.local_queue(stopPolicy="Hold", fairSharing={"weight": 2})
    assert o.setup_of(local, o.cluster_queue()).routes == {LOCAL: Route("ClusterQueue/q", Stop.HOLD, 2)}
    assert "ClusterQueue 'q' does not exist" in o.setup_of(local).routes[LOCAL].problem
    assert "spec.clusterQueue: is missing" in o.setup_of(o.local_queue(clusterQueue="")).routes[LOCAL].problem
