from cache.model.cluster import Namespace, PriorityClass
from tests.watchers.readers.objects import raw
from watchers.readers.cluster import read_namespace, read_priority_class


def test_a_namespace():
    assert read_namespace(raw("team", {"tier": "1"})) == Namespace("team", {"tier": "1"})


def test_a_priority_class():
    assert read_priority_class(raw("low", value=-10)) == PriorityClass("low", -10)
