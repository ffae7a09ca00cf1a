"""The routes about the past: what was used, and the jobs that have finished."""

import re
from typing import TYPE_CHECKING, Any

from aiohttp import web

from controlplane.accounting.records import OUTCOMES, JobRecord, unfinished_ids
from controlplane.accounting.usage import GROUPINGS, budgets, days_since, usage
from controlplane.insight.amounts import counted, moment
from controlplane.insight.sight import Sight
from controlplane.insight.stand_ins import StandIns
from controlplane.insight.titles import Title, goes_by
from controlplane.insight.why import summary_only
from controlplane.replica import Replica
from controlplane.runtime.pulse import wall
from controlplane.runtime.steps import paced
from controlplane.scheduler.life_cycle import Status
from controlplane.server.web.access import Authorizer, Caller
from controlplane.server.web.limits import RefusedError
from controlplane.server.web.paging import checked_namespace, page_of, parameter
from watchers.readers.fields import Fields
from watchers.readers.terms import read_duration

if TYPE_CHECKING:
    from controlplane.accounting.archive import Archive

Body = dict[str, Any]
_TOKEN = re.compile(r"v1-([0-9]{1,12})-(.{1,400})")
_MOST_SKIPPED = 200  # records in one query
_ENDS = {"succeeded": "It succeeded", "failed": "It failed", "evicted": "It was evicted", "deleted": "It was deleted"}


class AccountingAnswers:
    def __init__(self, replica: Replica, archive: "Archive | None", access: Authorizer) -> None:
        self._state, self._archive, self._access = replica.state, archive, access
        self._stand_ins = StandIns(replica.controllers.workloads)

    async def usage(self, request: web.Request, caller: Caller) -> Body:
        by, now = list(dict.fromkeys((parameter(request, "by") or "queue").split(","))), wall()
        if wrong := [each for each in by if each not in GROUPINGS]:
            raise RefusedError(400, f"by: {wrong[0]!r} is not one of {', '.join(GROUPINGS)}")
        days = days_since(self._state, since := _since(request, "30d"), now)
        sight = await self._sight(request, caller, {payer[1] for day in days.values() for payer in day.totals})
        span = {"since": moment(since // 86400 * 86400), "until": moment(now)}
        return span | {"items": await paced(usage(days, by, sight)), "budgets": budgets(self._state, sight, now)}

    async def history(self, request: web.Request, caller: Caller) -> Body:
        token = parameter(request, "continue")
        if token and not _TOKEN.fullmatch(token):
            raise RefusedError(400, f"continue: {token!r} is not a token that a list has given")
        limit = page_of(request.clone(rel_url=request.rel_url.update_query({"continue": ""}))).limit
        found = await self._find_finished(
            namespaces=(await self._sight(request, caller, set(self._state.affinity.namespaces))).visible,
            **{name: parameter(request, name) for name in ("name", "queue", "user")},
            outcome=parameter(request, "outcome", *OUTCOMES),
            since=int(_since(request, "")),
            before=(int(last[1]), last[2]) if (last := _TOKEN.fullmatch(token)) else None,
            limit=limit + 1,
        )
        more = f"v1-{found[limit - 1].ended}-{found[limit - 1].id}" if len(found) > limit else None
        return {"items": list(map(_row, found[:limit])), "continue": more}

    async def why_finished(self, namespace: str, word: str, name: str) -> Body | None:
        """Return the answer to `why` for the latest finished job of this name, if one is recorded."""
        found = await self._find(namespaces=[namespace], name=name, limit=20) if self._archive else []
        record = next((each for each in found if goes_by(Title(*each[1:4]), word, name)), None)
        if record is None:
            return None
        run = f", after waiting for {_span(record.waited)} and running for {_span(record.ran)}" if record.ran else ""
        evictions = f" It was evicted {counted(record.evictions, 'time')}." if record.evictions else ""
        moments = ((record.submitted, "created"), (record.started, "started"), (record.ended, record.outcome))
        timeline = [{"time": moment(time), "event": event, "detail": ""} for time, event in moments if time]
        status = Status.SUCCEEDED if record.outcome == "succeeded" else Status.FAILED
        job = _row(record) | {"status": status.value, "state": "finished", "created": moment(record.submitted)}
        summary = f"{_ENDS[record.outcome]}{run}.{evictions}"
        return summary_only(summary) | {
            "status": status.value,
            "state": "Finished",
            "job": job,
            "nodes": [],
            "timeline": timeline,
        }

    async def _find_finished(self, *, limit: int, **search: Any) -> list[JobRecord]:
        unfinished, found = await paced(unfinished_ids(self._state)), list[JobRecord]()
        size = limit + _MOST_SKIPPED
        while True:
            page = await self._find(**search, limit=size)
            found += (each for each in page if not (each.id in unfinished or self._stand_ins.goes_on(each.id)))
            if len(found) >= limit or len(page) < size:
                return found[:limit]
            search["before"] = page[-1].ended, page[-1].id

    async def _find(self, **search: Any) -> list[JobRecord]:
        if self._archive is None:
            raise RefusedError(404, "no finished jobs are kept; give Rouse the setting history-database")
        from controlplane.accounting.archive import UnavailableError  # Slow to import, and loaded already.
        from controlplane.accounting.database import Search

        if any("\0" in value for value in search.values() if isinstance(value, str)):
            return []
        try:
            return await self._archive.find(Search(**search))
        except UnavailableError as error:
            raise RefusedError(503, str(error)) from None

    async def _sight(self, request: web.Request, caller: Caller, namespaces: set[str]) -> Sight:
        if namespace := parameter(request, "namespace"):
            await self._access.require_namespace(caller, checked_namespace(namespace))
            return Sight(frozenset([namespace]), self._state.affinity.namespaces)
        return await self._access.sight(caller, namespaces, self._state.affinity.namespaces)


def _since(request: web.Request, default: str) -> float:
    given = Fields({"since": parameter(request, "since") or default})
    if re.match("[0-9]{4}-", given.text("since")):
        since = float(given.seconds("since"))
    else:
        since = wall() - seconds if (seconds := read_duration(given, "since")) else 0
    if given.problem:
        raise RefusedError(400, given.problem)
    return max(0, since)


def _span(seconds: int) -> str:
    return f"{seconds} s" if seconds < 120 else f"{seconds // 60} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _row(record: JobRecord) -> Body:
    return {
        "namespace": record.namespace,
        "kind": record.kind,
        "name": record.name,
        "queue": record.queue or None,
        "user": record.user or None,
        "outcome": record.outcome,
        "submitted": moment(record.submitted),
        "started": record.started and moment(record.started),
        "ended": moment(record.ended),
        "waitSeconds": record.waited,
        "runSeconds": record.ran,
        "pods": record.pods,
        "gpuHours": round(record.gpu_seconds / 3600, 4),
        "cpuHours": round(record.cpu_seconds / 3600, 4),
        "evictions": record.evictions,
    }
