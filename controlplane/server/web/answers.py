"""The routes of the JSON API, for a replica that is in sync. Each gives the body of its answer."""

import contextlib
from collections.abc import Iterable
from functools import partial
from typing import Any

import orjson
from aiohttp import web

from cache.mirrors.reasons import ReasonMirror
from cache.model.pod import Pod
from controlplane.insight import calendar, overview
from controlplane.insight.amounts import moment
from controlplane.insight.lookup import find
from controlplane.insight.nodes import Survey, matching, namespaces_on, node_rows, racks, survey
from controlplane.insight.roster import JobFilter, Roster, Selection, roster
from controlplane.insight.sight import Sight, mentioned
from controlplane.insight.stand_ins import StandIns
from controlplane.insight.titles import POD, WORKLOAD, spells, title_of
from controlplane.insight.why import as_seen, reasons_of
from controlplane.insight.work import Work
from controlplane.replica import Replica
from controlplane.runtime.cached import Cached
from controlplane.runtime.forked import ChildError, run_in_child
from controlplane.runtime.settings.values import is_namespace
from controlplane.runtime.steps import Steps, paced
from controlplane.scheduler.forecaster import Outlook
from controlplane.scheduler.life_cycle import FINISHED, Status
from controlplane.server.web.access import Authorizer, Caller
from controlplane.server.web.accounting import AccountingAnswers
from controlplane.server.web.job_answers import JobAnswers
from controlplane.server.web.limits import RefusedError
from controlplane.server.web.paging import checked_namespace, page_of, parameter

Body = dict[str, Any]

_MOST_LISTS = 32
_SECONDS_FOR_REASONS = 3


class Answers:
    def __init__(
        self, replica: Replica, mirror: ReasonMirror | None, access: Authorizer, accounting: AccountingAnswers
    ) -> None:
        self._accounting = accounting
        self._replica, self._state, self._access = replica, replica.state, access
        self._ledger = "redis" if mirror else "memory"
        self._job_answers = JobAnswers(replica, mirror)
        self._roster, self._surveys = Cached[Roster](), Cached[Survey](4)
        self._lists = Cached[Selection](_MOST_LISTS)
        self._stand_ins = StandIns(replica.controllers.workloads)

    async def summary(self, request: web.Request, caller: Caller) -> Body:
        everything, totals = await self._everything(), (await self._survey()).totals
        sight, problem = await self._sight(caller, everything.by_namespace), self._replica.problem
        replica = {"replica": self._replica.members.identity, "ready": not problem, "problem": problem or None}
        return replica | {"nodes": totals} | overview.summary(everything, sight)

    async def queues(self, request: web.Request, caller: Caller) -> Body:
        page, everything, setup = page_of(request), await self._everything(), self._state.queues.setup
        owners = {ref.namespace for ref in setup.routes} | mentioned(" ".join(setup.queues))
        sight = await self._sight(caller, owners & self._state.affinity.namespaces.keys())
        accounts = overview.queue_tree(self._state, sight)
        rows = await paced(overview.queue_rows(self._state, everything, page.of(accounts), sight))
        return page.answer(rows, len(accounts)) | {"hidden": len(self._state.queues.accounts) - len(accounts)}

    async def jobs(self, request: web.Request, caller: Caller) -> Body:
        page, choices = page_of(request), {"state": ("waiting", "running"), "status": tuple(Status)}
        wanted = JobFilter._make(parameter(request, name, *choices.get(name, ())) for name in JobFilter._fields)
        if wanted.namespace:
            await self._access.require_namespace(caller, checked_namespace(wanted.namespace))
        everything = await self._everything()
        sight = await self._sight(caller, [wanted.namespace] if wanted.namespace else everything.by_namespace)
        outlook = Outlook({}, [], {})
        if everything.waiting and wanted.state != "running" and wanted.status not in FINISHED:
            outlook = await self._replica.forecaster.outlook(everything.waiting[-1].key)
        select = partial(paced, everything.select(self._state, wanted, sight, outlook.turns))
        works, hidden, counts = await self._lists.get(select, (everything, wanted, sight.visible))
        rows = await paced(self._job_rows(everything, page.of(works), outlook, sight))
        return page.answer(rows, len(works)) | {
            "hidden": hidden,
            "counts": {by: {str(k): n for k, n in each.items()} for by, each in counts.items()},
        }

    async def why(self, request: web.Request, caller: Caller) -> Body:
        namespace, word, name = (request.match_info[part] for part in ("namespace", "kind", "name"))
        if not is_namespace(namespace):
            raise RefusedError(404, _unknown(word, f"{namespace}/{name}"))
        await self._access.require_namespace(caller, namespace)
        named, work = await paced(find(self._state, namespace, word, name))
        # Only the job itself knows whether more pods will follow those that have finished.
        if not work or all(isinstance(each, Pod) and each.finished for each in work.records):
            job = await paced(self._stand_ins.named(namespace, word, name))
            work = Work(self._state, title_of(self._state, job), job) if job else work
        answer = work and await self._job_answers.of(named, work)
        if not answer or answer["status"] in FINISHED:
            with contextlib.suppress(RefusedError):
                past = await self._accounting.why_finished(namespace, word, name)
                answer = past if past and (not answer or past["status"] == answer["status"]) else answer
        if not answer:
            raise RefusedError(404, _unknown(word, f"{namespace}/{name}"))
        named_in_texts = mentioned(orjson.dumps(answer).decode()) & self._state.affinity.namespaces.keys()
        concerned = {namespace, *(holder["namespace"] for holder in answer["holders"]), *named_in_texts}
        return as_seen(answer, await self._access.sight(caller, concerned, concerned))

    async def nodes(self, request: web.Request, caller: Caller) -> Body:
        page = page_of(request)
        entries = matching((await self._survey()).entries, parameter(request, "search"), parameter(request, "name"))
        sight = await self._sight(caller, await paced(namespaces_on(self._state, page.of(entries))))
        return page.answer(await paced(node_rows(self._state, page.of(entries), sight)), len(entries))

    async def calendar(self, request: web.Request, caller: Caller) -> Body:
        page, outlook = page_of(request), await self._replica.forecaster.outlook()
        entries = matching((await self._survey()).entries, parameter(request, "search"))
        bars = await paced(calendar.bars(self._state, [entry.node.name for entry in page.of(entries)], outlook.starts))
        sight = await self._sight(caller, {bar.title.namespace for each in bars.values() for bar in each if bar.title})
        rows = [calendar.row(entry, bars[entry.node.name], sight) for entry in page.of(entries)]
        return page.answer(rows, len(entries)) | {"now": moment(self._state.now)}

    async def racks(self, request: web.Request, caller: Caller) -> Body:
        page, found = page_of(request), await self._survey(parameter(request, "label"))
        rows = await paced(racks(found))
        return page.answer(page.of(rows), len(rows)) | {"label": found.rack_label or None}

    async def shards(self, request: web.Request, caller: Caller) -> Body:
        page, everything, sync = page_of(request), await self._everything(), self._replica.sync
        sight = await self._sight(caller, everything.by_namespace)
        replicas, shards = await paced(overview.shards(everything, self._replica.members, sight))
        fallback = self._replica.members.fallen_back
        kind = "memory" if fallback else self._ledger
        ledger = {"kind": kind, "epoch": sync.head.epoch, "up": self._replica.ledger_up, "fallback": fallback}
        return {"replicas": replicas, "ledger": ledger} | page.answer(page.of(shards), len(shards))

    async def _sight(self, caller: Caller, namespaces: Iterable[str]) -> Sight:
        return await self._access.sight(caller, namespaces, self._state.affinity.namespaces)

    async def _survey(self, rack_label: str = "") -> Survey:
        return await self._surveys.get(lambda: paced(survey(self._state, rack_label)), rack_label)

    async def _everything(self) -> Roster:
        return await self._roster.get(self._make_roster)

    async def _make_roster(self) -> Roster:
        backlog, policy = self._replica.engine.backlog, self._replica.forecaster.policy
        made = await paced(roster(self._state, backlog, self._stand_ins))
        if classes := made.unplanned_classes:
            self._replica.forecaster.catch_up()
            work = partial(reasons_of, self._state, backlog, policy, classes, _SECONDS_FOR_REASONS)
            with contextlib.suppress(ChildError):
                reasons = await run_in_child(work, 5 * _SECONDS_FOR_REASONS, harmless=True)
                made.reasons |= {
                    eq_class: (told[0], told[1]) for eq_class, told in zip(classes, reasons, strict=False) if told
                }
        return made

    def _job_rows(self, everything: Roster, works: list[Work], outlook: Outlook, sight: Sight) -> Steps[list[Body]]:
        rows = []
        for work in works:
            estimate = outlook.estimate(work.key) if work.waiting else None
            rows.append((yield from everything.row(self._state, work, estimate and estimate.position, sight)))
        return rows


def _unknown(word: str, name: str) -> str:
    if spells(word, POD) or spells(word, WORKLOAD):
        return f"no {'unfinished pod' if spells(word, POD) else 'workload'} {name}"
    return f"no {word} {name} exists, or none that has a pod"
