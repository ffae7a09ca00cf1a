from collections import Counter
from random import Random

import pytest

from controlplane.replica import Replica
from controlplane.runtime.settings import Settings
from tests.watchers.api.fakes import FakeApi, Recorder
from watchers.informers.sharing import Selection, Shared


def thing(name, uid="1", phase="Running", **labels):
    return {"metadata": {"namespace": "a", "name": name, "uid": uid, "labels": labels}, "status": {"phase": phase}}


class ByUid(Recorder):
    def key(self, obj):
        return obj["metadata"]["uid"]


def shared(*sinks, **query):
    both = Shared(Recorder())
    for sink in sinks:
        both.add(sink, Selection.of("", query))
    return both


@pytest.mark.parametrize(
    ("namespace", "query", "shown"),
    [
        ("", {}, True),
        ("a", {"labelSelector": "app=x,empty"}, True),
        ("", {"labelSelector": "empty="}, True),
        ("", {"fieldSelector": "metadata.name=p,status.phase=Running,spec.nodeName="}, True),
        ("b", {}, False),
        ("", {"labelSelector": "app=y"}, False),
        ("", {"labelSelector": "app="}, False),
        ("", {"labelSelector": "app,other"}, False),
        ("", {"labelSelector": "app", "fieldSelector": "status.phase=Failed"}, False),
    ],
)
def test_a_selection_shows_what_the_api_server_would(namespace, query, shown):
    assert Selection.of(namespace, query).shows(thing("p", app="x", empty="")) is shown


@pytest.mark.parametrize("selector", ["a!=b", "a in (b)", "!a"])
def test_a_selector_that_cannot_be_matched_here_is_refused(selector):
    with pytest.raises(ValueError, match="neither"):
        Selection.of("", {"labelSelector": selector})


def test_an_object_enters_and_leaves_a_share_with_its_labels():
    both = shared(part := Recorder(), labelSelector="app")
    for obj in (thing("p"), thing("p", app="x"), thing("p"), thing("q", app="x")):
        both.put(obj)
    both.remove("p")
    both.remove("q")
    both.reached(7)
    assert part.history == ["+p", "-p", "+q", "-q", 7]
    assert both.first.history == ["+p", "+p", "+p", "+q", "-p", "-q", 7]


def test_a_share_with_other_keys_loses_an_object_whose_name_is_taken():
    both = shared(part := ByUid())
    both.put(thing("p", uid="old"))
    both.put(thing("p", uid="new"))
    assert list(part.objects) == ["new"]


def test_a_sink_that_fails_keeps_nothing_from_the_others():
    class Lenient(Recorder):
        def put(self, obj):
            super().put(obj | {"bad": False})

    both = shared(Recorder(), last := Lenient())
    with pytest.raises(ValueError, match="bad"):
        both.put(thing("p") | {"bad": True})
    assert list(last.objects) == ["p"]


async def test_a_replica_lists_no_kind_twice_but_single_objects_by_name():
    settings = Settings(managed_resources=True)
    informers = Replica(settings, FakeApi(), None, "me", Random(0)).feed.informers
    lists = Counter(each.kind for each in informers if "metadata.name" not in each.query.get("fieldSelector", ""))
    assert [kind for kind, count in lists.items() if count > 1] == []


def test_a_share_by_name_keeps_an_object_that_a_list_shows_in_place_of_another():
    both = Shared(ByUid())
    both.add(part := Recorder(), Selection())
    both.put(thing("p", uid="old"))
    both.put(thing("p", uid="new"))
    both.remove("old")
    assert part.objects["p"]["metadata"]["uid"] == "new"
    both.remove("new")
    assert part.objects == {}
