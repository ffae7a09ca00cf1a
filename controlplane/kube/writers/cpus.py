"""Tells the node's agent which CPUs and which NUMA node a pod was given."""

from itertools import groupby

import orjson

from cache.model.numa import ACK_CPUSET, KIND, KOORDINATOR_STATUS, PREDICTION, PREDICTION_FORMAT, Placing, ask_of
from cache.model.reservation import Reservation
from cache.model.resources import CPU, Resources
from cache.state.cluster import ClusterState


def annotations(state: ClusterState, assumed: Reservation) -> dict[str, str]:
    placing, notes = next((Placing(*each.parts) for each in assumed.allocations if each.kind == KIND), Placing()), {}
    if placing.predicted:
        zones = {str(zone): _quantities(amounts) for zone, amounts in placing.predicted}
        notes[PREDICTION] = PREDICTION_FORMAT + _json(zones)
    for zone, amounts in placing.reserved:
        status: dict[str, object] = {"numaNodeResources": [{"node": zone, "resources": _quantities(amounts)}]}
        if placing.cpus:
            status["cpuset"] = _ranges(placing.cpus)
            cpus: object = {str(zone): {"elems": {str(cpu): {} for cpu in placing.cpus}}}
            notes[ACK_CPUSET] = _json(dict.fromkeys(ask_of(state.pods[assumed.uid].shape).names, cpus))
        notes[KOORDINATOR_STATUS] = _json(status)
    return notes


def _quantities(amounts: Resources) -> dict[str, str]:
    return {name: f"{amount}m" if name == CPU else str(amount) for name, amount in amounts}


def _ranges(cpus: tuple[int, ...]) -> str:
    runs = [[cpu for _, cpu in run] for _, run in groupby(enumerate(cpus), key=lambda each: each[1] - each[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _json(value: object) -> str:
    return orjson.dumps(value).decode()
