"""HAMi's lock on a node."""

from types import SimpleNamespace

import pytest

from controlplane.kube.writers import vgpu
from controlplane.kube.writers.timestamps import timestamp
from watchers.api.protocol import ApiError


class LockedNode:
    """An Api with a node that pod x/other has just locked. That pod has this phase, or with None is gone."""

    def __init__(self, phase):
        self.phase, self.lock = phase, f"{timestamp()},x,other"

    async def call(self, method, path, body=None, **_):
        if method == "PATCH":
            self.lock = body["metadata"]["annotations"][vgpu._LOCK]
        if "/nodes/" in path:
            return {"metadata": {"resourceVersion": "1", "annotations": {vgpu._LOCK: self.lock}}}
        if self.phase is None:
            raise ApiError(404, "not found")
        return {"status": {"phase": self.phase}}


@pytest.mark.parametrize(("phase", "owner"), [("Pending", "other"), ("Running", "p"), (None, "p")])
async def test_only_a_pod_that_is_still_pending_keeps_the_lock(phase, owner):
    api = LockedNode(phase)
    assert await vgpu._lock(api, SimpleNamespace(node="n", namespace="x", name="p")) == (owner == "p")
    assert api.lock.endswith(f",x,{owner}")
