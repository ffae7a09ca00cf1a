import pytest

from controlplane.sandbox.manifests import GANG_MINIMUM, GANG_NAME, create_all, delete, gang, path, pod
from watchers.api.protocol import ApiError


@pytest.mark.parametrize(
    ("version", "kind", "metadata", "expected"),
    [
        ("v1", "Pod", {"namespace": "a", "name": "b/c"}, "/api/v1/namespaces/a/pods/b%2Fc"),
        ("storage.k8s.io/v1", "StorageClass", {"name": "fast"}, "/apis/storage.k8s.io/v1/storageclasses/fast"),
        ("kueue.x-k8s.io/v1beta2", "Topology", {"name": "dc"}, "/apis/kueue.x-k8s.io/v1beta2/topologies/dc"),
    ],
)
def test_path(version, kind, metadata, expected):
    assert path({"apiVersion": version, "kind": kind, "metadata": metadata}) == expected


@pytest.mark.parametrize(("minimum", "label"), [(None, "3"), (2, "2")])
def test_gang(minimum, label):
    pods = gang(pod("train", labels={"team": "a"}), 3, minimum)
    assert [member["metadata"]["name"] for member in pods] == ["train-0", "train-1", "train-2"]
    assert pods[2]["metadata"]["labels"] == {"team": "a", GANG_NAME: "train", GANG_MINIMUM: label}


async def test_create_all_keeps_the_order_and_raises_the_servers_error(sandbox):
    pods = gang(pod("in-order", gpus=8, resources={"example.com/fpga": "1"}), 10)
    created = await create_all(sandbox.api, pods, concurrency=4)
    assert [path(manifest) for manifest in created] == [path(manifest) for manifest in pods]
    with pytest.raises(ApiError, match="already exists"):
        await create_all(sandbox.api, pods)
    for manifest in pods:
        await delete(sandbox.api, manifest)
