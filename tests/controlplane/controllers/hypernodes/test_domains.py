"""Which HyperNodes the labels call for."""

from random import Random

import pytest

from controlplane.cli.main import main
from controlplane.controllers.hypernodes.domains import DISCOVERED_BY, discover, made_by_others, networks
from watchers.readers.topology import read_hypernode

LEVELS = networks(["zone", "spine", "rack", "kubernetes.io/hostname"])


def placed(**paths):
    """A path is `rack/spine/zone`, with any part empty."""
    keys = ("rack", "spine", "zone")
    return {name: dict(zip(keys, path.split("/"), strict=False)) for name, path in paths.items()}


def tree(found):
    def branch(name):
        return (found[name].value, sorted(map(branch, found[name].members), key=str)) if name in found else name

    below = {member for domain in found.values() for member in domain.members}
    return sorted(branch(name) for name in found.keys() - below)


def test_levels_are_listed_widest_first_for_each_type():
    assert networks(["ib=pod", "zone", "ib=leaf", "rack", "rack"]) == {
        "ib": ("leaf", "pod"),
        "network": ("rack", "zone"),
    }


def test_each_value_is_a_hypernode_of_its_labels_tier():
    found = discover(LEVELS, placed(a="r1/s/z", b="r1/s/z", c="r2/s/z"), {})
    assert tree(found) == [("z", [("s", [("r1", ["a", "b"]), ("r2", ["c"])])])]
    assert [each[:2] + each[-1:] for each in found.values()] == [
        (1, "rack", 2),
        (1, "rack", 1),
        (2, "spine", 3),
        (3, "zone", 3),
    ]
    assert not any(read_hypernode(domain.manifest(name, "rouse")).problem for name, domain in found.items())


def test_a_chain_stops_at_its_first_missing_label():
    assert tree(discover(LEVELS, placed(a="r1//z", b="/s/z"), {})) == [("r1", ["a"])]


def test_a_node_that_lacks_wider_labels_stays_with_its_rack():
    found = discover(LEVELS, placed(a="r1/s", b="r1", c="r2/s/z"), {})
    assert tree(found) == [("z", [("s", [("r1", ["a", "b"]), ("r2", ["c"])])])]


def test_a_value_under_two_wider_domains_is_two_hypernodes():
    found = discover(LEVELS, placed(a="1/s1", b="1/s2"), {})
    assert tree(found) == [("s1", [("1", ["a"])]), ("s2", [("1", ["b"])])]


def made(nodes, existing, instance="rouse", levels=LEVELS):
    found = discover(levels, nodes, made_by_others(existing, instance))
    return {name: domain.manifest(name, instance) for name, domain in found.items()}


@pytest.mark.parametrize("selector", [{"exactMatch": {"name": "a"}}, {"regexMatch": {"pattern": "^a"}}])
def test_anothers_hypernode_stands_in_for_its_value(selector):
    spec = {"tier": 1, "tierName": "rack", "members": [{"type": "Node", "selector": selector}]}
    taken = made_by_others({"theirs": {"metadata": {"labels": {"rack": "r1"}}, "spec": spec}}, "rouse")
    assert tree(discover(LEVELS, placed(a="r1/s", b="r2/s"), taken)) == [("s", [("r2", ["b"]), "theirs"])]


def test_taking_over_a_rack_leaves_its_namesake_alone():
    nodes = placed(a="1/s1", b="1/s2")
    before = made(nodes, {})
    name, rack = next(iter(before.items()))
    del rack["metadata"]["labels"][DISCOVERED_BY]
    assert made(nodes, before) == {key: each for key, each in before.items() if key != name}


def test_two_instances_that_meet_over_a_label_come_to_rest():
    nodes, levels = placed(a="r1/s"), {"one": LEVELS, "two": networks(["ib=spine", "ib=rack"])}
    states = [{}]
    for _ in range(5):  # Both act on the same state, as they do when a node comes.
        states.append(made(nodes, states[-1], "one", levels["one"]) | made(nodes, states[-1], "two", levels["two"]))
    assert states[-2] == states[-1] == made(nodes, {}, "one")


@pytest.mark.parametrize("seed", range(40))
def test_random_labels_give_one_forest_in_any_order(seed):
    rng = Random(seed)
    nodes = placed(**{f"n{i}": "/".join(rng.choice(["", "1", "2", "3"]) for _ in range(3)) for i in range(12)})
    found = discover(LEVELS, nodes, {})
    members = [member for domain in found.values() for member in domain.members]
    assert len(members) == len(set(members))
    assert set(members) - found.keys() == {name for name, labels in nodes.items() if labels["rack"]}
    assert discover(LEVELS, dict(rng.sample(list(nodes.items()), len(nodes))), {}) == found


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ([], "give --topology-level"),
        (["--topology-level", "kubernetes.io/hostname"], "give --topology-level"),
        (["--topology-level", "a b"], "--topology-level: 'a b' is not the key of a label"),
        (["--topology-level", "IB=rack"], "--topology-level: 'IB' is not a type"),
    ],
)
def test_the_command_says_what_is_wrong(flags, error, capsys, tmp_path):
    assert main(["topology", "--kubeconfig", str(tmp_path / "none"), *flags]) == 2
    assert error in capsys.readouterr().err
