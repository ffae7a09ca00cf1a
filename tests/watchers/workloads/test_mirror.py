from watchers.workloads.mirror import Mirror, version_of


def at(version):
    return {"metadata": {"uid": "u", "resourceVersion": str(version)}}


def mirror():
    seen = []
    return Mirror(lambda _, obj: seen.append(obj and version_of(obj))), seen


def test_a_watch_that_lags_does_not_undo_a_reply():
    sink, seen = mirror()
    sink.put(at(1))
    sink.replied(at(3))
    for version in (2, 3, 4):
        sink.put(at(version))
    sink.gone("u")
    sink.put(at(5))
    sink.remove("u")
    assert seen == [1, 3, 4, None]


def test_a_late_reply_does_not_undo_a_deletion():
    sink, seen = mirror()
    sink.put(at(1))
    sink.remove("u")
    sink.reached(3)
    sink.replied(at(2))
    assert seen == [1, None]


def test_what_a_new_list_lacks_is_dropped_even_if_only_a_reply_told_of_it():
    sink, seen = mirror()
    sink.replied(at(5))
    sink.reached(4)
    assert seen == [5]
    sink.reached(9)
    assert seen == [5, None]
