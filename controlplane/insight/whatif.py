"""Would these jobs start now, where, and whom would they evict? It changes the replica, so it runs in a copy of it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from cache.model.gang import GroupApi
from cache.model.reservation import Reservation
from cache.model.workload import Subject
from cache.state.group_quota import QUEUED
from controlplane.controllers.webhook.review import DeniedError, Review
from controlplane.controllers.webhook.users import STAMPED, stamp_user
from controlplane.controllers.workloads.steps import Event, Lane
from controlplane.insight.amounts import moment
from controlplane.insight.sight import Sight
from controlplane.insight.titles import GANG, Title
from controlplane.insight.whatif_edits import Edit
from controlplane.insight.whatif_evictions import Loss, by_booking, by_queues, by_removal, by_taints
from controlplane.insight.whatif_trial import WhatIfRun
from controlplane.insight.work import current
from controlplane.replica import Replica
from controlplane.runtime.errors import UserError
from controlplane.runtime.pulse import wall
from controlplane.simulator.apiserver.store import name_of
from controlplane.simulator.cluster.api import MemoryApi
from controlplane.simulator.roster import SimulatedJob, WaitReason
from controlplane.simulator.scenario import Item, Scenario, scenario_of
from controlplane.simulator.world import World
from watchers.api.kinds import NAMESPACES, PODS
from watchers.api.protocol import Object
from watchers.manifests import ManifestError, documents_of
from watchers.readers.fields import Fields, quote
from watchers.readers.gangs import group_key, group_kind
from watchers.workloads.kinds import WORKLOADS
from watchers.workloads.workload import read_workload

MOST_PODS = 10_000
_LIFE_CYCLE_FIELDS = ("uid", "creationTimestamp", "deletionTimestamp", "ownerReferences")


def what_if(
    replica: Replica,
    objects: Iterable[object],
    namespace: str,
    sight: Sight,
    removed: Sequence[str] = (),
    user: str = "",
) -> Object:
    """Return what applying these objects as this user, and removing these nodes, would do.

    Raise UserError for an object that is wrong, or in a namespace that is out of sight."""
    try:
        scenario = _scenario(objects, namespace, sight)
        return _Question(replica, sight, user).answer(scenario, removed)
    except ManifestError as error:
        raise UserError(sight.censored(str(error))) from None


def _scenario(objects: Iterable[object], namespace: str, sight: Sight) -> Scenario:
    scenario = scenario_of(documents_of(objects, "object"), namespace or "default")
    if scenario.skipped and not (scenario.cluster or scenario.work):
        what, reason, _ = scenario.skipped[0]
        raise UserError(f"there is nothing to try: {what} is left out: {reason}")
    for item in (*scenario.cluster, *scenario.work):
        where, name = name_of(item.obj)
        if (where := name if item.known.api == NAMESPACES else where) and not sight.sees(where):
            raise UserError(f"{item.document.title}: you may not read the pods of namespace {where}")
    scenario.work = [_as_new(item) for item in scenario.work]
    return scenario


def _as_new(item: Item) -> Item:
    """Return the object as if it were submitted now."""
    item.obj.pop("status", None)
    for key in _LIFE_CYCLE_FIELDS:
        item.obj["metadata"].pop(key, None)
    if item.known.api == PODS and item.stored:
        item.obj["spec"].pop("nodeName", None)
    return item._replace(stored=False, created=0)


class _Question:
    def __init__(self, replica: Replica, sight: Sight, user: str) -> None:
        self._replica, self._state, self._sight, self._trial = replica, replica.state, sight, WhatIfRun(replica)
        self._workloads, settings = replica.controllers.workloads, replica.settings
        self._names, self._user = settings.scheduler_names, user
        self._inventory, _, self._defaults = self._workloads.known
        # The live intake would keep a Workload back behind those that the parent process is about to create.
        informers = [each for each in replica.feed.informers if each.kind != WORKLOADS]
        webhook = settings.webhook_listen is not None
        self._world = World(replica, MemoryApi(), informers, self._names, webhook=webhook, most_pods=MOST_PODS)
        self._roster, self._world.store.salt = self._world.roster, "what-if"
        self._world.store.listen(WORKLOADS, self._workload_made)
        self._notes: list[str] = []
        self._edits: dict[Title, Edit] = {}
        self._losses: dict[Title, Object] = {}

    def answer(self, scenario: Scenario, removed: Sequence[str]) -> Object:
        self._trial.settle()  # What would start anyway is no effect of the question.
        self._trial.forget()
        self._change_cluster(scenario.cluster, removed)
        self._submit(scenario.work)
        self._trial.settle(self._mark_queued)
        self._losses = self._trial.losses()
        entries = [each for each in self._roster.entries.values() if not self._is_anothers_group(each)]
        evicted = self._trial.evicted
        jobs, own = list(map(self._job, entries)), {key for each in entries for key in self._roster.job_keys(each)}
        started = (title for uid, title in self._trial.started.items() if uid not in self._roster.by_uid)
        answered = self._edits.keys() & self._roster.entries.keys()
        others = dict.fromkeys(title for title in started if title not in evicted and title not in answered)
        seen = [each._asdict() for each in others if self._sight.sees(each.namespace)]
        evictions = self._evictions([title for title, each in evicted.items() if each.by not in own])
        notes = [
            *scenario.notes,
            *(f"{each.what} is left out: {each.reason}" for each in scenario.skipped),
            *self._notes,
        ]
        if Subject.WORKLOAD in self._state.workloads.paused:
            notes.append("Kueue is running, so Rouse admits no Workload")
        notes = list(dict.fromkeys(map(self._sight.censored, notes)))
        return {"jobs": jobs, "alsoStart": seen, "otherStarts": len(others) - len(seen), **evictions, "notes": notes}

    def _change_cluster(self, items: list[Item], removed: Sequence[str]) -> None:
        state, names = self._state, [(item.obj["kind"], name_of(item.obj)[1]) for item in items]
        edited = [node for kind, name in names if kind == "Node" and (node := state.nodes.get(name))]
        problems = self._replica.controllers.queues.problems
        known = set(problems())
        self._world.load(items)
        losses: list[Loss] = []
        for name in removed:
            if not state.nodes.get(name):
                raise UserError(f"there is no node {quote(name)} to remove")
            losses += by_removal(state, name)
            state.nodes.remove(name)
        state.advance(wall())
        self._notes += (each for each in problems() if each not in known)
        losses += (each for old in edited for each in by_taints(state, old, state.nodes.get(old.name) or old))
        if any(kind in ("ClusterQueue", "LocalQueue", "QueuePolicy") for kind, _ in names):
            losses += by_queues(state, self._workloads)
        for name in (name for kind, name in names if kind == "Booking" and name in state.bookings.open):
            if (start := state.bookings.by_name[name].start) <= state.now:
                losses += by_booking(state, name)
                continue
            for record, why in by_booking(state, name):
                self._trial.note_eviction(record, f"{why} from {moment(start)}, unless it has ended by then")
        for record, why in losses:
            self._trial.evict(filter(None, [current(state, record)]), why)

    def _submit(self, items: list[Item]) -> None:
        for item in items:
            title = Title(name_of(item.obj)[0], item.obj["kind"], name_of(item.obj)[1])
            if (edit := Edit(self._state, self._trial, *title)).old:
                self._edits[title] = edit
                item.obj["metadata"]["creationTimestamp"] = moment(min(each.created for each in edit.old))
                for workload in edit.workloads:  # The new one may have its name.
                    self._inventory.put_workload(workload.uid, None)
            self._stamp(item, edit.old[0].terms.user if edit.old else self._user)
        self._world.load(items)
        edited = [(edit, entry) for title, edit in self._edits.items() if (entry := self._roster.entries.get(title))]
        for edit, entry in edited:
            edit.keep_pods(self._roster.pods_of(entry))
        self._draft_workloads()
        for edit, entry in edited:
            if kept := edit.keep_workload(list(self._roster.workloads_of(entry))):
                for uid in entry.pods:
                    self._state.remove_pod(uid)
                entry.workloads = dict.fromkeys(kept, (entry.namespace, edit.workloads[0].name))

    def _stamp(self, item: Item, user: str) -> None:
        """Record the user on the work, as the webhook would."""
        settings, api = self._replica.settings, item.known.api
        if user and settings.webhook_listen and api in STAMPED:
            review = Review("", api, item.obj["kind"], name_of(item.obj)[0], Fields(item.obj), None, user)
            try:
                stamp_user(settings, review)
            except DeniedError as error:
                raise item.document.unreadable(str(error)) from None

    def _evictions(self, titles: list[Title]) -> Object:
        rows = [
            title._asdict() | self._losses[title] | {"why": self._sight.censored(self._trial.evicted[title].why)}
            for title in titles
            if self._sight.sees(title.namespace)
        ]
        return {"evicts": rows, "otherEvictions": len(titles) - len(rows)}

    def _workload_made(self, old: Object | None, new: Object | None) -> None:
        if new:
            self._state.put_workload(read_workload(new, self._names, wall(), self._defaults))

    def _draft_workloads(self) -> None:
        kept = (uid for uid, entry in self._roster.by_uid.items() if uid in self._state.pods or uid not in entry.pods)
        members = {uid: self._inventory.members.get(uid) for uid in kept}
        for key, uid in {each.key: uid for uid, each in members.items() if each and each.key}.items():
            entry = self._roster.by_uid[uid]
            if self._inventory.workload(key):
                entry.problem = entry.problem or f"a Workload named {key[1]} exists already"
                continue
            complaints: list[Event] = []
            step = self._workloads.foresee(key, complaints.append)
            if step and step.lane is Lane.CREATE:
                self._world.server.create(WORKLOADS, step.writes[0].obj)
            elif complaints:
                entry.problem = entry.problem or complaints[0].note

    def _mark_queued(self, assumed: Reservation) -> None:
        """Mark an admitted PodGroup as queued, so that Volcano's controller makes its job's pods."""
        if assumed.subject is Subject.GROUP and assumed.uid in self._roster.by_uid:
            name = assumed.namespace, assumed.name
            self._world.store.patch(group_kind(GroupApi.VOLCANO), name, {"status": {"phase": QUEUED}})
            self._world.server.drain()

    def _is_anothers_group(self, entry: SimulatedJob) -> bool:
        """Return whether it is a PodGroup whose pods belong to a job of their own, or run already."""
        gang = self._state.gangs.by_key.get(group_key(entry.namespace, entry.name, GroupApi.VOLCANO))
        return entry.kind == GANG and not entry.pods and bool(gang and gang.members)

    def _job(self, entry: SimulatedJob) -> Object:
        standing, placed = self._roster.standing(entry), self._placed(entry)
        admitted = any(map(self._state.reservations.assumed_for, entry.workloads)) or any(
            w.admission for w in self._roster.workloads_of(entry)
        )
        is_edit = (entry.namespace, entry.kind, entry.name) in self._edits
        standing = standing or self._short_growth(entry)
        if not (standing or placed or admitted or is_edit):
            standing = WaitReason("", "it has no pods to run")
        reason, message = standing or ("", "")
        keys = set(self._roster.job_keys(entry))
        return {
            "namespace": entry.namespace,
            "kind": entry.kind,
            "name": entry.name,
            "starts": standing is None,
            "reason": str(reason or "NotScheduled") if standing else None,
            "message": self._sight.censored(message if reason else f"Rouse would leave it alone: {message}.")
            if standing
            else None,
            "queue": self._sight.censored(self._roster.queue_of(entry)) or None,
            "placed": placed,
            "edits": is_edit,
            **self._evictions([title for title, each in self._trial.evicted.items() if each.by in keys]),
        }

    def _short_growth(self, entry: SimulatedJob) -> WaitReason | None:
        for workload in self._roster.workloads_of(entry):
            assumed = self._state.reservations.assumed.get(workload.uid)
            if workload.admission and assumed and assumed.admission:
                given, asked = (
                    sum(each.size for each in sets) for sets in (assumed.admission.sets, workload.templates)
                )
                if given < asked:
                    return WaitReason("GrowsInPart", f"Only {given} of its {asked} pods would get room now.")
        return None

    def _placed(self, entry: SimulatedJob) -> dict[str, str]:
        assumed = self._state.reservations.assumed
        placed = {
            pod.name: node
            for pod in self._roster.pods_of(entry)
            if (node := pod.node or (pod.uid in assumed and assumed[pod.uid].node))
        }
        for workload in self._roster.workloads_of(entry):
            admission = assumed[workload.uid].admission if workload.uid in assumed else None
            if not admission or workload.subject is not Subject.WORKLOAD:
                continue
            stem = entry.name if len(entry.workloads) == 1 else f"{entry.name}-{len(placed)}"
            had = (
                {each.name: Counter(dict(each.nodes)) for each in workload.admission.sets} if workload.admission else {}
            )
            for each in admission.sets:
                nodes = (Counter(dict(each.nodes)) - had.get(each.name, Counter())).elements()
                placed |= {f"{stem}-{each.name}-{index}": node for index, node in enumerate(nodes)}
            if not all(each.nodes or not each.size for each in admission.sets):
                self._notes.append(f"{entry.kind} {entry.name} gets quota only: another scheduler places its pods")
            if (account := self._state.queues.accounts.get(admission.queue)) and account.queue.checks:
                self._notes.append(f"{entry.kind} {entry.name} would still have to pass its queue's admission checks")
        return placed
