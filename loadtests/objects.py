"""Manifests that several load tests share."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from controlplane.sandbox.manifests import RACK, node
from loadtests.queues import VOLCANO
from watchers.api.protocol import Object

GROUP_NAME = "scheduling.k8s.io/group-name"
BLOCK, RACK_SIZE, _RACKS_IN_A_BLOCK = "block", 16, 80
_START = datetime(2026, 1, 1, tzinfo=UTC)


def manifest(api_version: str, kind: str, name: str, namespace: str = "", /, **fields: object) -> Object:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def at(second: float, objects: Iterable[Object]) -> list[Object]:
    created = f"{_START + timedelta(seconds=int(second)):%Y-%m-%dT%H:%M:%SZ}"
    return [each | {"metadata": each["metadata"] | {"creationTimestamp": created}} for each in objects]


def priority_class(name: str, value: int) -> Object:
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)


def pod_group(name: str, size: int, namespace: str = "default", **spec: object) -> Object:
    return manifest(VOLCANO, "PodGroup", name, namespace, spec={"minMember": size, **spec})


def wired_nodes(count: int) -> list[Object]:
    """Return nodes of eight GPUs, and HyperNodes for their racks and blocks."""
    racks = [f"rack-{index // RACK_SIZE}" for index in range(count)]
    blocks = {rack: f"block-{index // _RACKS_IN_A_BLOCK}" for index, rack in enumerate(dict.fromkeys(racks))}
    made = [node(f"node-{i}", gpus=8, labels={RACK: rack, BLOCK: blocks[rack]}) for i, rack in enumerate(racks)]
    for tier, (label, values) in enumerate(((RACK, racks), (BLOCK, list(blocks.values()))), 1):
        for value in dict.fromkeys(values):
            spec = {
                "tier": tier,
                "members": [{"type": "Node", "selector": {"labelMatch": {"matchLabels": {label: value}}}}],
            }
            made.append(manifest("topology.volcano.sh/v1alpha1", "HyperNode", value, spec=spec))
    return made
