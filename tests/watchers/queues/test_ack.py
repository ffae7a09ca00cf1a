import pytest

from cache.model.queue import Extent, QueueRef, Quota, Route, Via
from tests.watchers.queues import objects as o
from watchers.queues.queue_kinds import QUOTA_TREE

POLICY, LEND = "kube-queue/queue-policy", "alibabacloud.com/lendlimit"


def of(namespace):
    return QueueRef(Via.NAMESPACE, namespace)


def problems(*objects):
    catalog = o.catalog_of(*objects)
    catalog.take()
    return {key.full_name: each.message for key, each in catalog.assembly(QUOTA_TREE).problems.items()}


def test_an_oversubscribed_tree_is_read_whole():
    amounts = {"min": {"cpu": 26}, "max": {"cpu": "40", "kube-queue/max-jobs": 2}}
    first = o.leaf("a.1", "x", "y", attributes={LEND: '{"cpu": "3"}', POLICY: "Block"}, **amounts)
    setup = o.setup_of(o.tree(first, o.leaf("b", "z", **amounts), min={"cpu": 50}))
    queue, root = setup.queues["ElasticQuotaTree/a.1"], setup.queues["ElasticQuotaTree/root"]
    assert queue.quotas == (Quota("", "cpu", nominal=26000, lending_limit=3000, ceiling=40000),)
    assert (queue.parent, queue.most_jobs, queue.strict, queue.takes_suspended_jobs) == (root.id, 2, True, True)
    assert not root.takes_suspended_jobs
    assert setup.routes[of("x")] == setup.routes[of("y")] == Route(queue.id)
    assert o.reasons(setup) == {}


def test_only_a_leaf_that_lists_no_namespace_may_be_named_by_all():
    routes = o.setup_of(o.tree(o.leaf("own", "x"), o.leaf("common"))).routes
    named = {(ref.namespace, ref.name) for ref in routes if ref.via is Via.QUOTA_NAME and not routes[ref].problem}
    assert named == {("x", "own"), ("", "common")}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"min": {"cpu": -1}}, "node 'bad': min.cpu: -1 is negative"),
        ({"min": {"cpu": 2}, "max": {"cpu": 1}}, "min.cpu: 2 is above max"),
        ({"attributes": {LEND: "{"}}, "is not a JSON object"),
        ({"attributes": {LEND: '{"cpu": "x"}'}}, "lendlimit'].cpu: 'x' is not a quantity"),
        ({"attributes": {POLICY: "Random"}}, "'Random' is not one of"),
        ({"attributes": {"resourceflavors": "a100"}}, "cannot tie"),
        ({"name": "good"}, "'good' is also the name of an earlier node"),
        ({"name": None}, "name: is missing"),
    ],
)
def test_a_bad_node_stops_only_its_own_namespaces(fields, cause):
    setup = o.setup_of(o.tree(o.leaf("good", "x"), o.leaf("bad", "y") | fields))
    [stopped] = o.reasons(setup)
    assert setup.routes[of("y")].queue == stopped != setup.routes[of("x")].queue
    assert cause in setup.queues[stopped].problem.message


def test_a_namespace_belongs_to_one_leaf():
    tree = o.tree(o.leaf("a", "both", "x"), o.leaf("b", "both"), namespaces=["x", "inner"])
    routes = o.setup_of(tree).routes
    assert routes[of("x")] == Route("ElasticQuotaTree/a")
    assert "only a leaf" in routes[of("inner")].problem
    assert "'both' is also in 'ElasticQuotaTree/a'" in routes[of("both")].problem
    assert problems(tree) == {"kube-system/tree": routes[of("both")].problem}


def test_the_oldest_tree_in_kube_system_is_the_one():
    trees = [
        o.tree(o.leaf("a", "x"), name="a", born=2),
        o.tree(o.leaf("b", "x"), name="b", born=1),
        o.tree(o.leaf("c", "x"), namespace="x"),
    ]
    assert o.setup_of(*trees).routes[of("x")] == Route("ElasticQuotaTree/b")
    told = problems(*trees)
    assert "'kube-system/b' is in use" in told.pop("kube-system/a")
    assert "must be in kube-system" in told.pop("x/tree")
    assert told == {}


def test_a_kube_queue_gives_its_leaf_a_priority_and_a_policy():
    setup = o.setup_of(
        o.tree(o.leaf("a"), o.leaf("b", attributes={POLICY: "Priority"})),
        o.kube_queue("root-a", queuePolicy="Block", priority=5),
        o.kube_queue("root-b", queuePolicy="Block"),
    )
    a, b = (setup.queues[f"ElasticQuotaTree/{name}"] for name in "ab")
    assert (a.strict, a.priority, b.strict) == (True, 5, False)


def test_elastic_quotas_of_both_groups_share_one_root():
    setup = o.setup_of(
        o.elastic_quota("x", min={"cpu": 1}, max={"cpu": 2}), o.elastic_quota("y", group="scheduling.sigs.k8s.io")
    )
    x, y = (setup.queues[setup.routes[of(name)].queue] for name in "xy")
    assert (x.id, x.quotas) == ("ElasticQuota/x", (Quota("", "cpu", nominal=1000, ceiling=2000),))
    assert x.parent == y.parent
    assert setup.queues[x.parent].extent is Extent.GUARANTEES
    assert not x.takes_suspended_jobs


def test_a_tenant_cannot_replace_its_quota_with_another():
    objects = [
        o.tree(o.leaf("a", "x"), born=9),
        o.elastic_quota("x"),
        o.elastic_quota("y", "first", max={"cpu": 1}),
        o.elastic_quota("y", "again", born=1),
    ]
    setup = o.setup_of(*objects)
    assert setup.routes[of("x")].queue == "ElasticQuotaTree/a"
    assert setup.queues["ElasticQuota/y"].quotas
    assert problems(*objects).keys() == {"x/quota", "y/again"}
