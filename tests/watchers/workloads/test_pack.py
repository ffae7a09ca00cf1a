from functools import reduce

import pytest

from watchers.readers.fields import UnreadableError
from watchers.workloads.mirror import pack


def test_an_object_that_is_nested_too_deeply_is_unreadable_and_no_internal_error():
    spec = reduce(lambda inner, _: {"a": inner}, range(300), 1)
    with pytest.raises(UnreadableError, match="RayJob 'deep': is nested too deeply"):
        pack({"kind": "RayJob", "metadata": {"name": "deep"}, "spec": spec})
