"""What has each node when: the jobs that run, the bookings, and the waiting jobs that are expected there."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from cache.model.gang import JobKey
from cache.state.cluster import ClusterState
from controlplane.insight.amounts import moment
from controlplane.insight.holders import pods_on
from controlplane.insight.nodes import SurveyedNode
from controlplane.insight.sight import Sight
from controlplane.insight.titles import Title, title_of, title_of_job
from controlplane.planning.forecast import Estimate
from controlplane.planning.preemption.victim_groups import VictimGroups
from controlplane.runtime.steps import Steps

_MOST_ON_A_NODE = 16
"""Of running jobs, and of expected ones."""


class Bar(NamedTuple):
    type: Literal["running", "booking", "expected"]
    title: Title | None
    start: float
    end: float | None
    """None if it is not known."""
    booking: str = ""


def bars(state: ClusterState, nodes: list[str], starts: Mapping[JobKey, Estimate]) -> Steps[dict[str, list[Bar]]]:
    found, groups = dict[str, list[Bar]](), VictimGroups(state)
    uids = {node: [pod.uid for pod in pods_on(state, [state.nodes.rows.get(node, -1)])] for node in nodes}
    for each in uids.values():
        groups.add(each)
        yield
    by_pod = {pod.uid: group for group in groups.found for pod in group.pods}
    for node, on_it in uids.items():
        running: dict[Title, Bar] = {}
        for pod in filter(None, map(state.pods.get, on_it)):
            end = by_pod[pod.uid].ends(state.now, 0.5) if pod.uid in by_pod else None
            title, start = title_of(state, pod), pod.started or state.now
            running[title] = Bar("running", title, start, None if end == math.inf else end)
        found[node] = sorted(running.values(), key=lambda bar: -(bar.end or math.inf))[:_MOST_ON_A_NODE]
        yield
    most = {node: len(each) + _MOST_ON_A_NODE for node, each in found.items()}
    for key, estimate in sorted(starts.items(), key=lambda each: each[1].expected or 0):
        here = [node for node in estimate.nodes if len(found.get(node, ())) < most.get(node, 0)]
        if here and estimate.expected and (waiting := title_of_job(state, key)):
            for node in here:
                end = estimate.run_time and estimate.expected + estimate.run_time
                found[node].append(Bar("expected", waiting, estimate.expected, end))
        yield
    for booking, booked, _ in state.bookings.open.values():
        for node in found.keys() & booked:
            found[node].append(Bar("booking", None, booking.start, booking.end, booking.name))
    return found


def row(entry: SurveyedNode, found: list[Bar], sight: Sight) -> dict[str, Any]:
    def spelt(bar: Bar) -> dict[str, Any]:
        job = bar.title._asdict() if bar.title and sight.sees(bar.title.namespace) else None
        times = {"start": moment(bar.start), "end": bar.end and moment(bar.end)}
        return {"type": bar.type, "job": job, "booking": bar.booking or None} | times

    return {
        "name": entry.node.name,
        "rack": entry.rack,
        "ready": not entry.node.is_down,
        "bars": list(map(spelt, found)),
    }
