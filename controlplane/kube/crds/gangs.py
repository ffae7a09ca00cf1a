"""The PodGroups of each dialect."""

from dataclasses import replace

from controlplane.kube.crds.schema import QUANTITY, TEXT, Column, Definition, count, list_of, map_of, record

_RESOURCES = map_of(QUANTITY)
_GANG_STATUS = record(phase=TEXT, running=count(), succeeded=count(), failed=count())
_GANG_COLUMNS = (
    Column("Phase", ".status.phase"),
    Column("MinMember", ".spec.minMember", "integer"),
    Column("Running", ".status.running", "integer"),
    Column("Succeeded", ".status.succeeded", "integer"),
    Column("Failed", ".status.failed", "integer"),
)
_NEARNESS = record(mode=TEXT, highestTierAllowed=count(), highestTierName=TEXT)
_SUBGROUPS = record(
    name=TEXT,
    labelSelector=record(),
    matchLabelKeys=list_of(TEXT),
    subGroupSize=count(),
    minSubGroups=count(),
    networkTopology=_NEARNESS,
)
_TERMS = list_of(
    record(
        podGroupSelector=record(),
        namespaceSelector=record(),
        topologyTier=count(),
        topologyTierName=TEXT,
        weight=count(),
    )
)

_PLUGINS_POD_GROUP = Definition(
    group="scheduling.x-k8s.io",
    versions=("v1alpha1",),
    kind="PodGroup",
    plural="podgroups",
    short_names=("pg", "pgs"),
    description="A gang: none of its pods starts until minMember of them can.",
    spec=record(minMember=count(1), minResources=_RESOURCES, scheduleTimeoutSeconds=count()),
    status=_GANG_STATUS,
    columns=_GANG_COLUMNS,
)

DEFINITIONS = (
    _PLUGINS_POD_GROUP,
    # With short names, `kubectl get pg` would pick this older API and show nothing.
    replace(_PLUGINS_POD_GROUP, group="scheduling.sigs.k8s.io", short_names=()),
    Definition(
        group="scheduling.volcano.sh",
        versions=("v1beta1",),
        kind="PodGroup",
        plural="podgroups",
        short_names=("pg",),
        description="A gang: none of its pods starts until minMember of them, and each role's minimum, can.",
        spec=record(
            minMember=count(),
            minTaskMember=map_of(count()),
            minResources=_RESOURCES,
            queue=TEXT,
            priorityClassName=TEXT,
            networkTopology=_NEARNESS,
            subGroupPolicy=list_of(_SUBGROUPS),
            topologyAffinity=record(podGroupAntiAffinity=record(required=_TERMS, preferred=_TERMS)),
        ),
        status=_GANG_STATUS,
        columns=(*_GANG_COLUMNS, Column("Queue", ".spec.queue")),
        status_subresource=False,
    ),
)
