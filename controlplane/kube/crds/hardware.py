"""What Koordinator's node agent publishes about a node's devices."""

from controlplane.kube.crds.schema import FLAG, INTEGER, QUANTITY, TEXT, Definition, count, list_of, map_of, record

_TOPOLOGY = record(socketID=INTEGER, nodeID=INTEGER, pcieID=TEXT, busID=TEXT)
_DEVICE = record(type=TEXT, id=TEXT, minor=count(), health=FLAG, resources=map_of(QUANTITY), topology=_TOPOLOGY)

DEFINITIONS = (
    Definition(
        group="scheduling.koordinator.sh",
        versions=("v1alpha1",),
        kind="Device",
        plural="devices",
        namespaced=False,
        description="The GPUs and other devices of the node of the same name.",
        spec=record(devices=list_of(_DEVICE)),
    ),
)
