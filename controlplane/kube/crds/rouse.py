"""Rouse's own kinds. Their readers check the values, and report a bad one in a condition."""

from controlplane.kube.crds.schema import (
    CONDITIONS,
    FLAG,
    INTEGER,
    TEXT,
    UNCHECKED,
    Column,
    Definition,
    condition_column,
    list_of,
    map_of,
    record,
)

_GROUP, _VERSIONS = "rouse.scheduler", ("v1alpha1",)
_AMOUNTS = map_of(UNCHECKED)
DEFINITIONS = (
    Definition(
        group=_GROUP,
        versions=_VERSIONS,
        kind="Booking",
        plural="bookings",
        namespaced=False,
        description="Keeps nodes for one queue, or for maintenance, during a window of time.",
        spec=record(start=TEXT, duration=TEXT, nodeSelector=map_of(TEXT), resources=_AMOUNTS, queue=TEXT, evict=FLAG),
        status=record(phase=TEXT, nodes=list_of(TEXT), wouldEvict=list_of(TEXT), conditions=CONDITIONS),
        columns=(
            Column("Start", ".spec.start"),
            Column("Duration", ".spec.duration"),
            Column("Queue", ".spec.queue"),
            Column("Phase", ".status.phase"),
            condition_column("Met"),
            Column("Nodes", ".status.nodeCount", "integer"),
            Column("Evictions", ".status.evictions", "integer"),
        ),
    ),
    Definition(
        group=_GROUP,
        versions=_VERSIONS,
        kind="QueuePolicy",
        plural="queuepolicies",
        namespaced=False,
        description="Limits and a budget for a queue of any dialect.",
        spec=record(
            queue=TEXT,
            runTime=record(default=TEXT, max=TEXT, min=TEXT),
            perUser=record(max=_AMOUNTS, maxWaiting=INTEGER),
            budget=record(period=TEXT, hours=_AMOUNTS),
            priorityClasses=list_of(TEXT),
        ),
        status=record(conditions=CONDITIONS),
        columns=(Column("Queue", ".spec.queue"), condition_column("Active")),
    ),
)
