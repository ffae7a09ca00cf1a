"""How a pod or a workload stands, and for one that waits, why and until when."""

from datetime import UTC, datetime
from typing import Any

from cache.model.gang import JobKey
from cache.model.pod import Pod
from cache.model.workload import Workload
from cache.reason_mirror import ReasonMirror
from controlplane.replica import Replica
from controlplane.writers.timestamps import stamp


async def standing(replica: Replica, mirror: ReasonMirror | None, record: Pod | Workload) -> dict[str, Any]:
    view, claim = replica.view, replica.view.claims.get(record.uid)
    if isinstance(record, Workload):
        if grant := record.grant or (claim and claim.grant):
            state = "Evicted" if record.evicted_at else "Admitted" if record.admitted_at else "QuotaReserved"
            return {"state": state, "queue": grant.queue}
        if not record.pending:
            return {"state": "Inactive"}
        return await _waiting(replica, mirror, record.uid, view.workload_shard(record), "")
    if record.node or claim:
        return {"state": "Bound" if record.node else "Claimed", "node": record.node or (claim and claim.node)}
    if not record.ours:
        return {"state": "NotScheduledByRouse"}
    if not record.wants_node:
        return {"state": "Terminating" if record.terminating else "Gated"}
    told = record.told.message if record.told else ""
    return await _waiting(replica, mirror, view.gangs.job_key(record), view.shard(record), told)


async def _waiting(replica: Replica, mirror: ReasonMirror | None, key: JobKey, shard: str, told: str) -> dict[str, Any]:
    members = replica.members
    owner, record, outlook = members.owner(shard), replica.reasons.get(key), _outlook(replica, key)
    if mirror and owner and owner != members.identity:
        record = await mirror.get(owner, key)
    if record:
        return (
            {"state": "Parked", "owner": owner} | {name: record[name] for name in record if name != "format"} | outlook
        )
    # All that a standby knows, or any peer while Redis is away.
    return {"state": "Waiting", "owner": owner} | ({"lastTold": told} if told else {}) | outlook


def _outlook(replica: Replica, key: JobKey) -> dict[str, Any]:
    estimate = replica.forecaster.estimate(key)
    if estimate is None or estimate.earliest is None:
        return {"position": estimate and estimate.position, "estimatedStart": "unknown"}
    start = {"earliest": _stamp(estimate.earliest), "latest": _stamp(estimate.latest) if estimate.latest else "unknown"}
    return {"position": estimate.position, "estimatedStart": start}


def _stamp(seconds: float) -> str:
    latest = datetime.max.replace(tzinfo=UTC).timestamp() - 1
    return stamp(min(seconds, latest))
