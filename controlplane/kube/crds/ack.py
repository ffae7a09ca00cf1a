"""The kinds that users of ACK and of scheduler-plugins write, besides their PodGroups."""

from dataclasses import replace

from controlplane.kube.crds.schema import (
    CONDITIONS,
    FLAG,
    INTEGER,
    QUANTITY,
    TEXT,
    UNCHECKED,
    Column,
    Definition,
    count,
    list_of,
    map_of,
    record,
)

_AMOUNTS = map_of(UNCHECKED)
_LABELS = map_of(TEXT)
_ATTRIBUTES = list_of(record(name=TEXT, value=TEXT))
_UNIT = record(
    resource=TEXT,
    nodeSelector=_LABELS,
    max=count(),
    maxResources=map_of(QUANTITY),
    podLabels=_LABELS,
    podAnnotations=_LABELS,
)
_TREE_NODE = record(
    name=TEXT, min=_AMOUNTS, max=_AMOUNTS, namespaces=list_of(TEXT), attributes=record(), children=list_of(record())
)
_ZONE_RESOURCE = record(name=TEXT, capacity=QUANTITY, allocatable=QUANTITY, available=QUANTITY)

_ELASTIC_QUOTA = Definition(
    group="scheduling.x-k8s.io",
    versions=("v1alpha1",),
    kind="ElasticQuota",
    plural="elasticquotas",
    short_names=("eq", "eqs"),
    description="What the pods of a namespace are guaranteed, and how far they may borrow.",
    spec=record(min=_AMOUNTS, max=_AMOUNTS),
    status=record(used=_AMOUNTS, conditions=CONDITIONS),
    columns=(Column("Used", ".status.used"), Column("Max", ".spec.max")),
)

DEFINITIONS = (
    Definition(
        group="scheduling.sigs.k8s.io",
        versions=("v1beta1",),
        kind="ElasticQuotaTree",
        plural="elasticquotatrees",
        short_names=("eqtree",),
        description="Nested quotas, whose leaves list namespaces. Only one in kube-system has effect.",
        spec=record(root=_TREE_NODE),
        status=record(conditions=CONDITIONS),
    ),
    _ELASTIC_QUOTA,
    replace(_ELASTIC_QUOTA, group="scheduling.sigs.k8s.io", short_names=()),
    Definition(
        group="scheduling.x-k8s.io",
        versions=("v1alpha1",),
        kind="Queue",
        plural="queues",
        description="The order in which the suspended jobs of one leaf of the ElasticQuotaTree are released.",
        spec=record(queuePolicy=TEXT, priority=INTEGER, priorityClassName=TEXT),
        columns=(Column("Policy", ".spec.queuePolicy"), Column("Priority", ".spec.priority", "integer")),
    ),
    Definition(
        group="scheduling.alibabacloud.com",
        versions=("v1alpha1",),
        kind="ResourcePolicy",
        plural="resourcepolicies",
        description="The order in which the selected pods fill pools of nodes, and leave them in reverse.",
        spec=record(
            selector=_LABELS,
            matchExpressions=list_of(record(key=TEXT, operator=TEXT, values=list_of(TEXT))),
            strategy=TEXT,
            units=list_of(_UNIT),
            preemptPolicy=TEXT,
            ignorePreviousPod=FLAG,
            ignoreTerminatingPod=FLAG,
            matchLabelKeys=list_of(TEXT),
            whenTryNextUnits=record(policy=TEXT, timeout=TEXT),
        ),
    ),
    Definition(
        group="topology.node.k8s.io",
        versions=("v1alpha2", "v1alpha1"),
        kind="NodeResourceTopology",
        plural="noderesourcetopologies",
        short_names=("node-res-topo",),
        namespaced=False,
        description="The NUMA zones of the node of the same name.",
        top_level={
            "attributes": _ATTRIBUTES,
            "topologyPolicies": list_of(TEXT),
            "zones": list_of(record(name=TEXT, type=TEXT, attributes=_ATTRIBUTES, resources=list_of(_ZONE_RESOURCE))),
        },
    ),
)
