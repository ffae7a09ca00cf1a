import pytest

from controlplane.cli.uninstall.objects import listed
from watchers.api.kinds import PODS
from watchers.api.protocol import ApiError


class Pages:
    def __init__(self, refusal=None):
        self._refusal = refusal

    async def call(self, method, path, *, query, timeout):
        if self._refusal:
            raise self._refusal
        name, token = {None: ("a", "next"), "next": ("b", "")}[query.get("continue")]
        return {"kind": "PodList", "metadata": {"continue": token}, "items": [{"name": name, "by": query["by"]}]}


async def test_every_page_is_asked_for_alike_and_its_items_get_their_kind():
    found = [each async for each in listed(Pages(), PODS, query={"by": "x"})]
    assert found == [{"apiVersion": "v1", "kind": "Pod", "name": name, "by": "x"} for name in "ab"]


async def test_to_an_uninstall_only_a_kind_that_is_not_served_is_empty():
    assert [each async for each in listed(Pages(ApiError(404, "not served")), PODS)] == []
    with pytest.raises(ApiError, match="forbidden"):
        await anext(listed(Pages(ApiError(403, "forbidden")), PODS))
