"""Dynamic resource allocation: classes, pools and claims, and which devices are taken."""

from collections.abc import Callable
from typing import Any

from cache.model.device_asks import ONLY_GROUP, ClaimOwner, ClaimRequest, ClaimUse, DeviceAsk, given_in, uses_in
from cache.model.devices import MOST_USERS, ClaimSpec, DeviceClass, Picks, ResourceClaim, ResourceSlice, TaintRule
from cache.model.gang import ClaimEntry, GangKey, GroupApi, PodGroup
from cache.model.hints import Signal, Topic
from cache.model.pod import Pod
from cache.model.shape import altered
from cache.state.counts import bump, bump_in, drop_from
from cache.state.devices.claims import ClaimState
from cache.state.devices.pools import Pools, Recent
from cache.state.devices.usage import Usage
from cache.state.footprint import Footprint
from cache.state.journal import Journal
from cache.state.nodes.table import NodeTable


def about(*subject: str) -> Signal:
    """Return the signal about a subject.

    That is `claim`, `template`, `class` or `group` with a name, or `freed` or `relieved` with a driver."""
    return Signal(Topic.DEVICES, subject)


PUBLISHED, ASSIGNMENT_ENDED, ANY_CLASS = about("published"), about("assignment ended"), about("class")


class Devices:
    def __init__(self, journal: Journal, nodes: NodeTable) -> None:
        self._journal, self._nodes = journal, nodes
        self.recent = Recent()
        """Pools whose devices or use have changed, and the names of nodes whose assignments have."""
        self.pools, self.usage = Pools(self.recent), Usage()
        self._on_paper = Usage()
        """What the claims' objects show as allocated, without any plan."""
        self.leaving = Usage()
        """What vacated claims have yet to be cleared of."""
        self.classes: dict[str, DeviceClass] = {}
        self.extended: dict[str, str] = {}
        """The class behind each extended resource."""
        self.backed: dict[str, str] = {}
        """Those of them that no node offers through a device plugin, so that pods get them by a claim."""
        self.on_backed_change: list[Callable[[], None]] = []
        self.templates: dict[str, ClaimSpec] = {}
        self.definitions = 0
        """Counts the changes of classes and templates."""
        self.claims: dict[str, ClaimState] = {}
        self.groups: dict[GangKey, dict[GroupApi, tuple[str, frozenset[ClaimEntry]]]] = {}
        """The uids and entries of the PodGroups that have claims."""
        self.assigned: dict[str, dict[DeviceAsk, int]] = {}
        """By node, the pods of admitted workloads that are yet to come."""
        self.assigned_asks: dict[DeviceAsk, int] = {}
        self._assigned_nodes_of: dict[str, dict[str, int]] = {}
        """By claim, the nodes of the assignments that name it."""
        self.waiting: dict[str, dict[str, None]] = {}
        """By claim, the uids of the unbound pods that name it."""
        self.awaited: dict[str, None] = {}
        """The allocated claims among those."""
        self._keys: dict[str, list[str]] = {}
        self.memo: Any = None
        """For the planner to keep what it has worked out."""

    def put_slice(self, name: str, record: ResourceSlice | None) -> None:
        if self.pools.put_slice(name, record):
            self._journal.signal(*PUBLISHED)

    def put_rule(self, name: str, record: TaintRule | None) -> None:
        if self.pools.put_rule(name, record):
            self._journal.signal(*PUBLISHED)

    def put_class(self, name: str, record: DeviceClass | None) -> None:
        if _swap(self.classes, name, record):
            self.extended = {each.extended_resource: n for n, each in self.classes.items() if each.extended_resource}
            self._redefine(about("class", name))
            self._journal.signal(*ANY_CLASS)

    def follow_nodes(self) -> None:
        offered = self._nodes.offered_in_total
        if (backed := {name: each for name, each in self.extended.items() if not offered.get(name)}) != self.backed:
            self.backed = backed
            for listener in self.on_backed_change:
                listener()

    def put_template(self, key: str, spec: ClaimSpec | None) -> None:
        if _swap(self.templates, key, spec):
            self._redefine(about("template", key))

    def put_group(self, key: GangKey, api: GroupApi, group: PodGroup | None) -> None:
        versions = self.groups.pop(key, {})
        if _swap(versions, api, (group.uid, group.claims) if group and group.claims else None):
            self._journal.signal(*about("group", str(key)))
        if versions:
            self.groups[key] = versions

    def holder(self, want: ClaimRequest) -> ClaimOwner | None:
        if want.group is None:
            return None
        key, entry = want.group
        versions = self.groups.get(key, {}).values()
        return next((ClaimOwner(key.name, uid) for uid, entries in versions if entry in entries), None)

    def put_claim(self, key: str, record: ResourceClaim | None) -> list[str]:
        """Store a claim, or with None remove it. Return the pods that may have to be restated."""
        state = self.claims.setdefault(key, ClaimState())
        old, state.record = state.record, record
        for each, sign in ((old, -1), (record, 1)):
            self._charge_paper(each.allocation.picks if each and each.allocation else (), sign)
        state.left &= record.reserved if record else frozenset()
        self._recharge(key, state)
        if old == record:
            return []
        self._review(key)
        self._announce(key)
        if record and record.allocation and state.users:  # Evicting them may be enough now.
            self._journal.signal(Topic.EVICTABLE)
        return list(self.waiting.get(key, ()))

    def record(self, key: str) -> ResourceClaim | None:
        return self.claims[key].record if key in self.claims else None

    def clashes_on_paper(self, key: str, picks: Picks) -> bool:
        """Return whether these picks for the claim would overdraw devices that other claims' objects show."""
        state = self.claims.get(key)
        own = state.record.allocation.picks if state and state.record and state.record.allocation else ()
        if state and state.users and own == picks:
            return False
        self._charge_paper(own, -1)
        self._charge_paper(picks, 1)
        clashes = self._on_paper.overdraws(picks, self.pools.current())
        self._charge_paper(picks, -1)
        self._charge_paper(own, 1)
        return clashes

    def restate(self, pod: Pod) -> None:
        """Take the names of a pod's private claims out of its shape, so that it is like the others of its template."""
        self.forget(pod.uid)
        if (ask := pod.shape.ask(DeviceAsk)) is None or pod.finished:
            return
        wants = [use.want for use in uses_in(pod.allocations)]
        self._keys[pod.uid] = [want.key for want in wants if want.key]
        for key in self._keys[pod.uid]:
            self.waiting.setdefault(key, {})[pod.uid] = None
            self._review(key)
        restated = DeviceAsk(tuple(map(self._nameless, wants)))
        pod.shape = altered(pod.shape, asks=tuple(restated if each is ask else each for each in pod.shape.asks))

    def forget(self, uid: str) -> None:
        for key in self._keys.pop(uid, ()):
            drop_from(self.waiting, key, uid)
            self._review(key)

    def charge(self, footprint: Footprint, sign: int) -> None:
        ask = footprint.shape.ask(DeviceAsk) if footprint.shape else None
        givens = given_in(footprint.allocations)
        for given in givens:
            # A private claim gets its name back once its allocation is written, and then counts only once.
            named = (want.key for want in (ask.wants if ask else ()) if want.name == given.name)
            if key := given.key or next(named, ""):
                state = self.claims.setdefault(key, ClaimState())
                bump(state.promised, given.allocation, sign)
                self._recharge(key, state)
            else:
                self._charge_picks(given.allocation.picks, sign)
        for use in uses_in(footprint.allocations):
            self._charge_use(use, sign)
        if ask and not givens:
            node = self._nodes.names[footprint.row]
            bump_in(self.assigned, node, ask, sign)
            bump(self.assigned_asks, ask, sign)
            for want in ask.wants:
                if want.key:
                    bump_in(self._assigned_nodes_of, want.key, node, sign)
            self.recent.note(node)
            if sign < 0:
                self._journal.signal(*ASSIGNMENT_ENDED)

    def _nameless(self, want: ClaimRequest) -> ClaimRequest:
        record = self.record(want.key) if want.owner else None
        if record and record.controller == want.owner and not (record.deleting or record.allocation):
            return ClaimRequest(want.name, spec=record.spec)
        if record and want.group and record.controller != want.owner:
            return want._replace(owner=ONLY_GROUP)
        return want

    def _charge_use(self, use: ClaimUse, sign: int) -> None:
        if not use.want.key:
            return
        state = self.claims.setdefault(use.want.key, ClaimState())
        bump(state.users, use.pod, sign)
        (state.left.discard if use.pod in state.users else state.left.add)(use.pod)
        if use.allocation:
            bump(state.noted, use.allocation, sign)
        self._recharge(use.want.key, state)

    def _recharge(self, key: str, state: ClaimState) -> None:
        allocations = state.allocations
        before, state.charged = state.charged, frozenset(each.picks for each in allocations)
        for picks in state.charged - before:
            self._charge_picks(picks, 1)
        for picks in before - state.charged:
            self._charge_picks(picks, -1)
        leaving = state.record.allocation.picks if state.record and state.record.allocation and state.vacated else ()
        for picks, sign in ((state.leaving, -1), (leaving, 1)):
            for pick in picks:
                self.leaving.charge(pick, sign)
        state.leaving = leaving
        if before != state.charged or state.consumers >= MOST_USERS - 1:
            self._announce(key)
        if state.void:
            del self.claims[key]

    def _announce(self, key: str) -> None:
        self._journal.signal(*about("claim", key))
        for node in self._assigned_nodes_of.get(key, ()):
            self.recent.note(node)
            self._journal.signal(*ASSIGNMENT_ENDED)

    def _charge_picks(self, picks: Picks, sign: int) -> None:
        for pick in picks:
            if not pick.admin:
                self.usage.charge(pick, sign)
                self.recent.note(pool := (pick.driver, pick.pool))
                if sign < 0:
                    still_taken = (pool, pick.device) in self.usage.whole
                    self._journal.signal(*about("relieved" if still_taken else "freed", pick.driver))

    def _charge_paper(self, picks: Picks, sign: int) -> None:
        for pick in picks:
            self._on_paper.charge(pick, sign)

    def _review(self, key: str) -> None:
        if key in self.waiting and (record := self.record(key)) and record.allocation:
            self.awaited[key] = None
        else:
            self.awaited.pop(key, None)

    def _redefine(self, signal: Signal) -> None:
        self.definitions += 1
        self._journal.signal(*signal)
        if self.assigned:
            self._journal.signal(*ASSIGNMENT_ENDED)


def _swap(records: dict[Any, Any], key: str, new: object) -> bool:
    """Store a record, or with None remove it. Return whether that is a change."""
    old = records.pop(key, None)
    if new:
        records[key] = new
    return bool(old != new)
