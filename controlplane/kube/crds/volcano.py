"""Volcano's kinds, besides its PodGroup."""

from controlplane.kube.crds.schema import (
    CONDITIONS,
    FLAG,
    INTEGER,
    TEXT,
    UNCHECKED,
    Column,
    Definition,
    condition_column,
    count,
    list_of,
    map_of,
    record,
)

_AMOUNTS = map_of(UNCHECKED)
_QUEUE_FIELDS = {
    "parent": TEXT,
    "capability": _AMOUNTS,
    "deserved": _AMOUNTS,
    "guarantee": record(resource=_AMOUNTS),
    "reclaimable": FLAG,
    "priority": INTEGER,
    "dequeueStrategy": TEXT,
}
_QUEUE_STATUS = record(
    state=TEXT,
    allocated=_AMOUNTS,
    conditions=CONDITIONS,
    **dict.fromkeys(("pending", "inqueue", "running", "unknown", "completed"), count()),
)
_QUEUE_COLUMNS = (Column("Parent", ".spec.parent"), Column("State", ".status.state"))
_MEMBER = record(
    type=TEXT, selector=record(exactMatch=record(name=TEXT), regexMatch=record(pattern=TEXT), labelMatch=record())
)

DEFINITIONS = (
    Definition(
        group="scheduling.volcano.sh",
        versions=("v1beta1",),
        kind="Queue",
        plural="queues",
        short_names=("q", "queue-v1beta1"),
        namespaced=False,
        description="A share of the cluster: what its work is guaranteed, deserves and may use at most.",
        spec=record(**_QUEUE_FIELDS, weight=INTEGER, allowedNamespaces=list_of(TEXT), affinity=record()),
        status=_QUEUE_STATUS,
        columns=_QUEUE_COLUMNS,
    ),
    Definition(
        group="scheduling.volcano.sh",
        versions=("v1beta1",),
        kind="NamespaceQueue",
        plural="namespacequeues",
        short_names=("nq",),
        description="A namespace's own division of a Queue that allows it.",
        spec=record(**_QUEUE_FIELDS, state=TEXT),
        status=_QUEUE_STATUS,
        columns=(*_QUEUE_COLUMNS, condition_column("Ready")),
    ),
    Definition(
        group="topology.volcano.sh",
        versions=("v1alpha1",),
        kind="HyperNode",
        plural="hypernodes",
        short_names=("hn",),
        namespaced=False,
        description="A domain of the network, made of nodes or of domains of a lower tier.",
        spec=record(tier=count(), tierName=TEXT, members=list_of(_MEMBER)) | {"required": ["tier"]},
        status=record(nodeCount=count(), conditions=CONDITIONS),
        columns=(
            Column("Tier", ".spec.tier", "integer"),
            Column("TierName", ".spec.tierName"),
            Column("NodeCount", ".status.nodeCount", "integer"),
        ),
    ),
    Definition(
        group="bus.volcano.sh",
        versions=("v1alpha1",),
        kind="Command",
        plural="commands",
        description="A request to open or close a queue. It is deleted once it has been carried out.",
        top_level={"action": TEXT, "target": record(apiVersion=TEXT, kind=TEXT, name=TEXT, uid=TEXT)},
    ),
)
