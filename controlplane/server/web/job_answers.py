"""How a job stands, and for one that waits, why and until when."""

import asyncio
from functools import partial
from typing import Any

from cache.mirrors.reasons import ReasonMirror
from cache.model.decision import Reason
from cache.model.gang import JobKey
from cache.model.pod import Pod
from cache.model.workload import Subject, Workload
from controlplane.insight.amounts import moment
from controlplane.insight.remarks import advice_for, message_of, summary_of
from controlplane.insight.stand_ins import StandIns
from controlplane.insight.why import Answer, explain, summary_only
from controlplane.insight.wording import WORDING
from controlplane.insight.work import Record, Work, current, key_of, waits
from controlplane.replica import Replica
from controlplane.runtime.cached import Cached
from controlplane.runtime.forked import ChildError, can_fork, run_in_child
from controlplane.runtime.steps import paced

_SECONDS, _SEARCH, _SEARCH_IN_PLACE = 20, 3, 0.2
_MOST_KEPT, _MOST_NODES = 256, 1000
_OF_ITS_QUEUE = Reason.QUEUE_MISSING, Reason.QUEUE_INACTIVE, Reason.NOT_ALLOWED
_ALSO_WAKES = dict.fromkeys(_OF_ITS_QUEUE, "a queue is created or edited, or its namespace is") | {
    Reason.QUEUE_ORDER: "one of its user's jobs starts or stops waiting, or the QueuePolicy is edited",
    Reason.GROUP_MISSING: "its group is created",
    Reason.MEMBERS_MISSING: "a pod joins its gang, or loses its gate",
}
"""What Rouse counts as a change of the job itself, and its user would not."""


class JobAnswers:
    def __init__(self, replica: Replica, mirror: ReasonMirror | None) -> None:
        self._replica, self._state, self._mirror = replica, replica.state, mirror
        self._stand_ins = StandIns(replica.controllers.workloads)
        self._explained = Cached[Answer](_MOST_KEPT)
        self._turn = asyncio.Lock()
        """One at a time, so that many open job pages do not keep the lists and what-if from their process."""

    async def of(self, named: Record | None, work: Work) -> Answer | None:
        """Return where the work stands, with every tenant's details.

        The answer's `state` describes the `named` record, and the other fields the whole job."""
        state = self._state
        work.settle(state, self._replica.engine.backlog, self._stand_ins)
        row, nodes = await paced(work.row(state)), await paced(work.nodes(state))
        first = next(filter(None, (current(state, each) for each in work.records)), None)
        record = current(state, named) if named else first
        if record is None or first is None:
            return None
        answer = self._phase(record)
        # A gated pod waits for its Workload, and an admitted Workload for its pods.
        if not waits(state, record) and waits(state, first) and not (isinstance(record, Pod) and record.node):
            record = first
        key = key_of(state, record)
        if waits(state, record):
            answer = await self._waiting(record, key) | answer
        else:
            said = {"message": message} if (message := message_of(work)) else {}
            advice = [{"kind": "Advice", "text": f"{text}.", "verified": False} for text in [advice_for(work)] if text]
            answer = summary_only(summary_of(state, work)) | said | {"changes": advice} | answer
        reservation = state.reservations.by_job.get(key)
        return answer | {
            "status": work.status.value,
            "heldNodes": sorted(reservation.by_node)[:_MOST_NODES] if reservation else [],
            "job": row | {name: answer.get(name) for name in ("reason", "message", "position")},
            "nodes": sorted(nodes)[:_MOST_NODES],
            "replica": self._replica.members.identity,
            "timeline": self._timeline(key, answer),
            "traceId": self._replica.timelines.trace_id(key),
        }

    def _timeline(self, key: JobKey, answer: Answer) -> list[Answer]:
        moments = [(each.time, str(each.event), each.detail) for each in self._replica.timelines.of(key)]
        is_anothers = answer.get("message") and answer.get("owner") not in (None, self._replica.members.identity)
        if is_anothers and moments and moments[-1][2] != answer["message"]:
            moments.append((moments[-1][0], "waiting", answer["message"]))  # Only its owner knows since when.
        return [{"time": moment(time), "event": event, "detail": detail} for time, event, detail in moments]

    def _phase(self, record: Record) -> Answer:
        """Return the record's phase, which is empty for one that waits for the planner."""
        assumed = self._state.reservations.assumed.get(record.uid)
        if isinstance(record, Workload):
            if admission := record.admission or (assumed and assumed.admission):
                admitted = record.admitted_at or record.subject is Subject.GROUP
                state = "Evicted" if record.evicted_at else "Admitted" if admitted else "QuotaReserved"
                return {"state": state, "queue": admission.queue} | self._amendment_reason(record)
            return {} if record.pending else {"state": "Inactive"}
        if record.node or assumed:
            return {"state": "Bound" if record.node else "Claimed", "node": record.node or (assumed and assumed.node)}
        if not record.ours:
            return {"state": "NotScheduledByRouse"}
        return {} if record.wants_node else {"state": "Terminating" if record.terminating else "Gated"}

    def _amendment_reason(self, workload: Workload) -> Answer:
        """Return why an admitted workload has not got back a node, or has not grown."""
        if not (rejection := self._replica.engine.backlog.reason(workload.uid)):
            return {}
        return {"reason": rejection.reason.value, "message": rejection.message}

    async def _waiting(self, record: Record, key: JobKey) -> Answer:
        replica, members = self._replica, self._replica.members
        shard = self._state.shard(record) if isinstance(record, Pod) else self._state.workload_shard(record)
        owner, stored = members.owner(shard), replica.reasons.get(key)
        if self._mirror and replica.ledger_up and owner and owner != members.identity:
            stored = await self._mirror.get(owner, key)
        stored = {name: value for name, value in (stored or {}).items() if name != "format"}
        # Without a stored reason, as on a standby, the reason is the one that this replica's planner gives.
        answer: Answer = {"state": "Parked" if stored else "Waiting", "owner": owner}
        if not stored and isinstance(record, Pod) and record.told and record.told.message:
            answer["lastTold"] = record.told.message
        explained, outlook = await asyncio.gather(self._explanation(key, stored), self._outlook(key))
        if replica.problem and "reason" not in explained:
            answer["summary"] = f"{explained['summary']} This replica is not ready: {replica.problem}."
        answer = explained | stored | answer | outlook
        if len(answer.get("wakesWhen", ())) == 1 and answer["reason"] in _ALSO_WAKES:
            answer["wakesWhen"] = [_ALSO_WAKES[answer["reason"]], *answer["wakesWhen"]]
        return answer

    async def _explanation(self, key: JobKey, stored: Answer) -> Answer:
        try:
            return await self._explained.get(partial(self._explain, key), (key, stored.get("message")))
        except ChildError as error:
            known = WORDING[stored["reason"]].summary if stored.get("reason") in WORDING else "It waits."
            return summary_only(f"{known} There are no details now: {error}.")

    async def _explain(self, key: JobKey) -> Answer:
        replica, forks = self._replica, can_fork()
        planner = self._state, replica.engine.backlog, replica.forecaster.policy
        seconds = _SEARCH if forks else _SEARCH_IN_PLACE
        classes = replica.controllers.workloads.known.facts.workload_classes
        work = partial(explain, *planner, key, scratch=forks, seconds=seconds, workload_classes=classes)
        try:
            async with asyncio.timeout(_SECONDS), self._turn:
                replica.forecaster.catch_up()
                answer: Answer = await run_in_child(work, _SECONDS, harmless=True)
        except TimeoutError:
            raise ChildError(f"no answer was found within {_SECONDS} s") from None
        return answer

    async def _outlook(self, key: JobKey) -> dict[str, Any]:
        estimate = (await self._replica.forecaster.outlook(key)).estimate(key)
        if estimate is None or estimate.earliest is None:
            return {"position": estimate and estimate.position, "estimatedStart": "unknown"}
        start = {
            "earliest": moment(estimate.earliest),
            "latest": moment(estimate.latest) if estimate.latest else "unknown",
        }
        expected = {"expected": moment(estimate.expected)} if estimate.expected else {}
        return {"position": estimate.position, "estimatedStart": start | expected}
