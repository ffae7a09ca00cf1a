"""The catalog as a whole, and seeded changes to objects that use every field that is read."""

import random

import pytest

from cache.model.resources import MAX_AMOUNT
from cache.state.cache import ClusterCache
from tests.support.queue_keys import queue_key
from tests.watchers.queues import objects as o
from tests.watchers.readers.test_fuzz import mutants
from watchers.queues.catalog import READERS
from watchers.readers.node_rules import PREFERRED, REQUIRED

GROUPS = o.groups("any", borrowingLimit=1, lendingLimit=1)
AMOUNTS = {"capability": {"cpu": 3}, "deserved": {"cpu": 2}, "guarantee": {"resource": {"cpu": 1}}}
LIMITS = {"min": {"cpu": 1}, "max": {"cpu": 2, "kube-queue/max-jobs": 1}}
NODE_GROUPS = {REQUIRED: ["a"], PREFERRED: ["b"]}
READY = {"state": "Open", "conditions": [{"type": "Ready", "reason": "Ready", "observedGeneration": 1}]}
OBJECTS = [
    o.flavor(
        metadata={"annotations": {"rouse.scheduler/autoscaled": "true"}},
        nodeLabels={"a": "1"},
        nodeTaints=[{"key": "k", "value": "v", "effect": "NoSchedule"}],
        tolerations=[{"key": "k", "operator": "Exists"}],
        topologyName="racks",
    ),
    o.manifest(o.KUEUE, "Topology", "racks", levels=[{"nodeLabel": "rack"}]),
    o.check("a"),
    o.cohort("c", parentName="top", resourceGroups=GROUPS, fairSharing={"weight": 2}),
    o.cluster_queue(
        cohortName="c",
        cohort="c",
        resourceGroups=GROUPS,
        queueingStrategy="StrictFIFO",
        namespaceSelector={"matchLabels": {"a": "1"}, "matchExpressions": [{"key": "b", "operator": "Exists"}]},
        flavorFungibility={"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
        preemption={
            "reclaimWithinCohort": "Any",
            "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": 1},
        },
        admissionChecks=["a"],
        admissionChecksStrategy={"admissionChecks": [{"name": "a", "onFlavors": ["any"]}]},
        stopPolicy="Hold",
        admissionScope={"admissionMode": "NoAdmissionFairSharing"},
    ),
    o.local_queue(stopPolicy="None", fairSharing={"weight": 1}),
    o.queue(
        "shared",
        parent="root",
        weight=1,
        allowedNamespaces=["team"],
        affinity={"nodeGroupAffinity": NODE_GROUPS, "nodeGroupAntiAffinity": NODE_GROUPS},
        status=READY,
        **AMOUNTS,
    ),
    o.namespace_queue("top", parent="cluster/shared", state="Open", priority=1, status=READY, **AMOUNTS),
    o.namespace_queue("below", parent="top", dequeueStrategy="fifo", reclaimable=False, **AMOUNTS),
    o.tree(
        {"name": "dept", "children": [o.leaf("a", "x", attributes={"alibabacloud.com/lendlimit": '{"cpu": 1}'})]},
        o.leaf("b", "y", attributes={"kube-queue/queue-policy": "Block"}, **LIMITS),
        **LIMITS,
    ),
    o.kube_queue("root-b", queuePolicy="Block", priority=1),
    o.elastic_quota("z", **LIMITS),
    o.elastic_quota("w", group="scheduling.sigs.k8s.io", **LIMITS),
]


def test_the_objects_are_valid_and_of_every_sort():
    catalog = o.catalog_of(*OBJECTS)
    assert o.reasons(catalog.take()) == {}
    assert all(catalog.records[kind] for kind in READERS if kind.name != "QueuePolicy")


def test_only_a_change_that_matters_gives_a_setup():
    catalog = o.catalog_of(o.flavor(), o.cluster_queue())
    assert catalog.take()
    o.put(catalog, o.cluster_queue(status={"pendingWorkloads": 3}, metadata={"resourceVersion": "7"}))
    assert not catalog.stale
    o.put(catalog, o.check("unused"))
    catalog.drop(queue_key(o.queue("never-seen")))
    assert catalog.take() is None
    catalog.drop(queue_key(o.flavor()))
    assert o.reasons(catalog.take()) == {"ClusterQueue/q": "FlavorNotFound"}
    catalog.drop(queue_key(o.cluster_queue()))
    assert catalog.take() == ({}, {}, {})


def test_the_order_of_arrival_does_not_matter():
    rng, first = random.Random(1), o.setup_of(*OBJECTS)
    for _ in range(20):
        again = o.setup_of(*rng.sample(OBJECTS, len(OBJECTS)))
        assert (again, list(again.queues)) == (first, list(first.queues))


@pytest.mark.parametrize("original", OBJECTS, ids=lambda obj: f"{obj['kind']}-{obj['metadata']['name']}")
def test_no_mutant_raises_loses_its_queue_or_stops_another_dialect(original):
    catalog, state = o.catalog_of(*OBJECTS), ClusterCache()
    sound = setup = catalog.take()
    dialect = next((word for word in ("kueue", "volcano") if word in original["apiVersion"]), "ack")
    kinds = {"kueue": ("ClusterQueue", "Cohort"), "volcano": ("Queue", "NamespaceQueue"), "ack": ("Elastic",)}[dialect]
    for mutant in mutants(original, 150):
        # The API server vouches for these.
        identity = {key: value for key, value in original["metadata"].items() if key in ("name", "namespace")}
        metadata = mutant["metadata"] if isinstance(mutant.get("metadata"), dict) else {}
        o.put(
            catalog,
            mutant | {"apiVersion": original["apiVersion"], "kind": original["kind"], "metadata": metadata | identity},
        )
        setup = catalog.take() or setup
        state.queues.configure(setup)
        assert all(setup.queues[name] == each for name, each in sound.queues.items() if not name.startswith(kinds))
        if original["kind"] != "ElasticQuotaTree":
            assert setup.routes.keys() == sound.routes.keys()
        for queue in setup.queues.values():
            assert not queue.problem or (queue.problem.message.isprintable() and len(queue.problem.message) < 400)
            assert all(0 <= (amount or 0) <= MAX_AMOUNT for quota in queue.quotas for amount in quota[2:])
