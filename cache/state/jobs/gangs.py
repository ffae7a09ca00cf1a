"""Keeps every gang up to date with its pods and its group objects."""

from collections.abc import Callable

from cache.model.gang import GangKey, GangRule, GangsKey, GroupApi, PodGroup
from cache.model.hints import Signal, Topic
from cache.model.pod import Phase, Pod
from cache.model.workload import Workload
from cache.state.counts import bump_in, drop_from
from cache.state.jobs.gang import LIVE, ON_NODE, PLACED, Gang, Member, SetKey, State
from cache.state.journal import Journal

GROUP_ARRIVED = Signal(Topic.NETWORK, "arrival")
"""A domain may now have a group that others keep apart from."""


class Gangs:
    def __init__(self, journal: Journal, find_pod: Callable[[str], Pod | None], unsettled: dict[str, None]) -> None:
        """Members whose queue or priority changes with their gang's rule are added to `unsettled`."""
        self._journal, self._unsettled = journal, unsettled
        self.group_charges_changed: dict[GangKey, None] = {}
        self.find_pod = find_pod
        self.by_key: dict[GangKey, Gang] = {}
        self.on_nodes: dict[GangKey, Gang] = {}
        """Those that have a group object and bound or assumed members, which others may have to keep apart from."""
        self.workloads: dict[GangKey, dict[str, Workload]] = {}
        """The workloads whose pods will join each gang."""
        self.priorities: dict[str, int] = {}
        self._listed_in: dict[GangKey, dict[GangsKey, int]] = {}
        self._awaited_by: dict[str, dict[GangKey, Gang]] = {}
        self.watching: Callable[[], bool] = lambda: True
        """False for a change learnt from a list, which hides what happened in between."""

    def put_member(self, pod: Pod, *, assumed: bool, covered: bool, unadmitted: bool) -> None:
        assert pod.membership
        gang = self._gang(pod.membership.gang)
        old = gang.members.get(pod.uid)
        account = (pod.queue, pod.pod_set if covered else None, pod.terms)
        set_key = SetKey(pod.membership.role, pod.priority, pod.shape, pod.matches, account, gang.subgroup_of(pod))
        state = State.ASIDE if unadmitted and not assumed else _state(pod, assumed)
        member = gang.members[pod.uid] = Member(pod, state, set_key)
        redeclared = self._replace(gang, old, member)
        gang.had_members = True
        if old and old.state in PLACED and member.state not in PLACED:
            self._moved(gang)
        elif gang.groups and member.state in PLACED and not (old and old.state in PLACED):
            self._journal.signal(*GROUP_ARRIVED)
        if member.state in LIVE and (gang.oldest is None or (pod.created, pod.arrival) < gang.oldest):
            gang.oldest = (pod.created, pod.arrival)
        if pod.node and not (old and old.pod.node):
            self._follow_ring(gang, pod, watched=old is not None and self.watching())
        self._changed(gang, rules=redeclared)

    def remove_member(self, pod: Pod) -> None:
        assert pod.membership
        gang = self.by_key[pod.membership.gang]
        self._replace(gang, gang.members.pop(pod.uid), None)
        self._moved(gang)
        if not pod.node:
            for waiter in self._awaited_by.get(pod.uid, {}).values():
                waiter.awaited[pod.uid] = self.watching()
        self._changed(gang)

    def put_group(self, key: GangKey, api: GroupApi, group: PodGroup | None) -> None:
        gang = self._gang(key)
        old = gang.groups.pop(api, None)
        if old and not (group and group.labels == old.labels):
            self._moved(gang)
        if group:
            gang.groups[api] = group
            if gang.counts.keys() & PLACED and not (old and group.labels == old.labels):
                self._journal.signal(*GROUP_ARRIVED)
        if api is GroupApi.VOLCANO:
            self.group_charges_changed[key] = None
        self._changed(gang)

    def put_workload(self, old: Workload | None, new: Workload | None) -> None:
        """Follow which gangs a workload's templates name."""
        if old:
            for key in _named_by(old):
                drop_from(self.workloads, key, old.uid)
                if old.admission:
                    self._journal.signal(Topic.NETWORK, key)
        if new:
            for key in _named_by(new):
                self.workloads.setdefault(key, {})[new.uid] = new

    def put_priority(self, name: str, value: int | None) -> None:
        self.priorities.pop(name, None)
        if value is not None:
            self.priorities[name] = value
        for gang in list(self.by_key.values()):
            if gang.rule and gang.rule.priority_class == name:
                self._unsettled |= dict.fromkeys(gang.members)
                self._changed(gang)

    def of_pod(self, pod: Pod) -> Gang | None:
        return self.by_key.get(pod.membership.gang) if pod.membership else None

    def rule_of(self, pod: Pod) -> GangRule | None:
        return self.by_key[pod.membership.gang].rule if pod.membership else None

    def is_protected(self, pod: Pod) -> bool:
        return pod.membership is not None and self.by_key[pod.membership.gang].protected > 0

    def priority_of(self, pod: Pod) -> int:
        return self.priority_under(self.rule_of(pod), pod.priority)

    def priority_under(self, rule: GangRule | None, own: int) -> int:
        if rule is None:
            return own
        return self.priorities.get(rule.priority_class, own) if rule.priority is None else rule.priority

    def job_key(self, pod: Pod) -> GangsKey | str:
        return self.by_key[pod.membership.gang].job_key if pod.membership else pod.uid

    def of_job(self, key: GangsKey) -> list[Gang]:
        """Return the gangs of this job.

        Only gangs that list the same partners form a job, so nobody can tie a stranger's gang to their own."""
        return [gang for gang_key in key if (gang := self.by_key.get(gang_key)) and gang.job_key == key]

    def runs(self, key: GangKey) -> bool:
        gang = self.by_key.get(key)
        if gang is None:
            return False
        started = gang.count(State.BOUND) + gang.count(State.SUCCEEDED)
        return started >= max(1, gang.rule.minimum if gang.rule else 0)

    def broken_links(self, gang: Gang) -> list[str]:
        # A pod that went before this replica looked may well have run first.
        return [uid for uid, watched in gang.awaited.items() if watched or self.find_pod(uid)]

    def forget_start(self, gang: Gang) -> None:
        """Forget that the gang was starting, once no minimum is unmet.

        That proves nothing of a group object, partner or pod that is yet to be listed."""
        if gang.awaited:
            declared = {each.key for each in self.of_job(gang.job_key) if each.rule}
            if gang.rule and all(key in declared or self.runs(key) for key in gang.job_key):
                self._stop_awaiting(gang, self.broken_links(gang))

    def _replace(self, gang: Gang, old: Member | None, new: Member | None) -> bool:
        was_protected, redeclared = gang.protected > 0, gang.replace(old, new)
        if was_protected != (gang.protected > 0):
            self._unsettled |= {uid: None for uid, member in gang.members.items() if member.state in PLACED}
        return redeclared

    def _stop_awaiting(self, gang: Gang, uids: list[str]) -> None:
        for uid in uids:
            del gang.awaited[uid]
            drop_from(self._awaited_by, uid, gang.key)

    def _follow_ring(self, gang: Gang, pod: Pod, *, watched: bool) -> None:
        for waiter in self._awaited_by.pop(pod.uid, {}).values():
            del waiter.awaited[pod.uid]
        following = self.find_pod(pod.next_member)
        if pod.next_member and not (following and following.node):
            gang.awaited[pod.next_member] = watched
            self._awaited_by.setdefault(pod.next_member, {})[gang.key] = gang

    def _gang(self, key: GangKey) -> Gang:
        if key not in self.by_key:
            gang = self.by_key[key] = Gang(key)
            self._list(gang.job_key, 1)
        return self.by_key[key]

    def _list(self, job_key: GangsKey, sign: int) -> None:
        for key in job_key:
            bump_in(self._listed_in, key, job_key, sign)

    def _moved(self, gang: Gang) -> None:
        if gang.key in self.on_nodes:
            self._journal.signal(Topic.NETWORK, gang.key)

    def _changed(self, gang: Gang, *, rules: bool = True) -> None:
        """Note a change of the gang. Without `rules`, nothing has changed that its rule is made from."""
        for job_key in self._listed_in[gang.key]:
            self._journal.job(job_key)
        if gang.awaited and ON_NODE.isdisjoint(gang.counts):
            self._stop_awaiting(gang, list(gang.awaited))
        if LIVE.isdisjoint(gang.counts):
            gang.oldest = None
        if gang.groups and not PLACED.isdisjoint(gang.counts):
            self.on_nodes[gang.key] = gang
        else:
            self.on_nodes.pop(gang.key, None)
        if gang.groups and GroupApi.VOLCANO in gang.groups:
            self.group_charges_changed[gang.key] = None
        before = gang.rule
        if rules and gang.follow_rules():
            self._rule_changed(gang, before)
        if gang.key in self.workloads and any(rule and rule.layout for rule in (before, gang.rule)):
            for uid in self.workloads[gang.key]:
                self._journal.job(uid)
        if not (gang.members or gang.groups):
            self._list(gang.job_key, -1)
            del self.by_key[gang.key]

    def _rule_changed(self, gang: Gang, before: GangRule | None) -> None:
        if _member_settings(before) != _member_settings(gang.rule):
            self._unsettled |= dict.fromkeys(gang.members)
        job_key = (gang.rule and gang.rule.together) or (gang.key,)
        if job_key != gang.job_key:
            self._list(gang.job_key, -1)
            self._list(job_key, 1)
            gang.job_key = job_key
            self._journal.job(job_key)


def _named_by(workload: Workload) -> set[GangKey]:
    return {template.membership.gang for template in workload.templates if template.membership}


def _member_settings(rule: GangRule | None) -> tuple[object, ...]:
    if rule is None:
        return None, "", None, None
    return rule.queue, rule.priority_class, rule.priority, rule.layout and rule.layout.subgroups


def _state(pod: Pod, assumed: bool) -> State:
    if pod.terminating or pod.gated:
        return State.ASIDE
    if pod.finished:
        if not pod.node:
            return State.ASIDE
        return State.SUCCEEDED if pod.phase is Phase.SUCCEEDED else State.FAILED
    if pod.node:
        return State.BOUND
    return State.ASSUMED if assumed else State.WAITING
