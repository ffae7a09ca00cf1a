"""The score that keeps GPUs usable for the pods that the cluster usually sees."""

from tests.support.bench import Bench
from tests.support.bench_objects import pod
from tests.support.hardware import INDEX, notes_of, share, sharing


def usual(count, memory, cpu=1, **parts):
    """They run on a node that is not there, so they only teach."""
    return [share(f"usual-{memory}-{n}", memory, cpu=cpu, on="elsewhere", **parts) for n in range(count)]


def card_chosen(*objects, order=None):
    """8 and 12 GiB are free. Best fit leaves 4 and 12, and the other choice 8 and 8."""
    bench = Bench(sharing(order=order), share("x", 8, card=0), share("y", 4, card=1), objects, share("p", 4))
    bench.run()
    return notes_of(bench, "p")[INDEX]


def test_the_card_depends_on_what_has_been_seen():
    assert (card_chosen(usual(40, 8)), card_chosen(usual(40, 12))) == ("1", "0")


def test_a_few_pods_teach_nothing():
    assert card_chosen(usual(5, 8)) == "0"


def test_pods_that_may_not_use_the_node_do_not_count_for_it():
    assert card_chosen(usual(40, 8, nodeSelector={"model": "other"}), usual(5, 12)) == "0"


def test_the_nodes_label_outranks_it():
    assert card_chosen(usual(40, 8), order="binpack") == "0"


def test_the_node_depends_on_what_has_been_seen():
    def node_chosen(*objects):
        return Bench(sharing("a", 1, 8), sharing("b", 1, 12), objects, share("p", 4)).run()["p"]

    assert (node_chosen(), node_chosen(usual(40, 8))) == ("a", "b")


def test_a_pod_without_a_gpu_leaves_cpu_beside_free_cards():
    def node_chosen(*objects):
        return Bench(sharing("a", cpu=16), sharing("b", cpu=32), objects, pod("p", 10)).run()["p"]

    assert (node_chosen(), node_chosen(usual(40, 16, cpu=8))) == ("a", "b")
