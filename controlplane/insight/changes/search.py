"""Tries each remedy, and where one only uncovers the next obstacle, up to two more on top of it."""

import contextlib
import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from cache.model.decision import Plan, Reason, rejection_of
from cache.state.transaction import Transaction
from controlplane.insight.amounts import counted, listed
from controlplane.insight.changes import of_cluster, of_rules, of_size
from controlplane.insight.changes.probe import Case, Change, OutOfTimeError, Remedy, starts
from controlplane.insight.holders import Holder
from controlplane.insight.titles import Title, title_of
from controlplane.insight.wording import WORDING
from controlplane.planning.preemption.victim_groups import VictimGroup

_OF_THE_JOB: tuple[Remedy, ...] = (
    of_size.group,
    of_rules.tolerations,
    of_rules.selectors,
    of_rules.constraints,
    of_rules.network,
    of_rules.backfill,
    of_size.other_queue,
    of_size.fewer_pods,
    of_size.smaller_requests,
    of_size.priority,
)
_OF_THE_CLUSTER: tuple[Remedy, ...] = (
    of_cluster.queue_rules,
    of_cluster.more_quota,
    of_cluster.uncordon,
    of_cluster.more_nodes,
)
_MOST_STEPS, _MOST_CHANGES, _MOST_AWAITED = 3, 6, 64
_FEW_AWAITED = 4
"""Behind more jobs than this, each probe has to start those first, and a long list says less than their number."""
_ADVISED_ANYWAY = Reason.MEMBERS_MISSING, Reason.QUEUE_MISSING, Reason.PREEMPTING
"""Their usual cure is one that cannot be tried."""

Way = tuple[tuple[Change, ...], bool]
"""Changes that together start the job, and whether it would then preempt."""


def changes(case: Case, holders: Sequence[Holder]) -> list[dict[str, Any]]:
    """Return the changes found in time that would start the job, smallest first and one of each kind."""
    ways: list[Way] = []
    remedies = (*_OF_THE_JOB, *(_OF_THE_CLUSTER if case.probe.scratch else ()))
    with contextlib.suppress(OutOfTimeError):
        if case.rejection.reason is not Reason.PREEMPTING:
            for way in _ways(case, (*remedies, partial(_ending, holders)), remedies, _MOST_STEPS):
                ways.append(way)
    best: dict[frozenset[str], Way] = {}
    for way in sorted(ways, key=_size):
        kinds = frozenset(step.kind for step in way[0])
        if not any(known <= kinds for known in best):
            best[kinds] = way
    rows = [_row(*way) for way in best.values()][:_MOST_CHANGES]
    ahead = sum(job.queue == case.job.queue for job in case.probe.jobs_ahead.jobs) if case.probe.jobs_ahead else 0
    if ahead and holders and not any("Wait" in kinds for kinds in best):
        text = f"Wait for its turn, after {counted(ahead, 'waiting job')}."
        rows.insert(0, {"kind": "Advice", "text": text, "verified": False})
    if not rows or case.rejection.reason in _ADVISED_ANYWAY:
        rows.insert(0, {"kind": "Advice", "text": f"{WORDING[case.rejection.reason].advice}.", "verified": False})
    return rows


def _size(way: Way) -> float:
    return sum(step.size for step in way[0])


def _row(steps: tuple[Change, ...], preempts: bool) -> dict[str, Any]:
    text = ", and ".join(step.text for step in steps)
    text = f"{text[0].upper()}{text[1:]}." + " It would then preempt other work." * preempts
    return {"kind": "+".join(step.kind for step in steps), "text": text, "verified": True}


def _ways(case: Case, first: Sequence[Remedy], later: Sequence[Remedy], steps: int) -> Iterator[Way]:
    """Yield the ways to start the job. Single changes come first, so that they are found even if time runs out."""
    eased: list[tuple[Remedy, Change]] = []
    for remedy in first:
        for change in remedy(case):
            if starts(decision := case.probe.after(change)):
                yield (change,), not isinstance(decision, Plan)
            elif steps > 1 and case.is_eased_by(decision):
                eased.append((remedy, change))
    for remedy, change in sorted(eased, key=lambda each: each[1].size):
        others = [each for each in later if each is not remedy]
        rejection = rejection_of(case.probe.after(change))
        with case.probe.edited(change):
            rest = Case(case.probe, change.job, rejection) if rejection else None
            found = min(_ways(rest, others, others, steps - 1), key=_size, default=None) if rest else None
        if found:
            yield (change, *found[0]), found[1]


def _ending(holders: Sequence[Holder], case: Case) -> Iterator[Change]:
    """Yield the change of waiting for a minimal set of holders to end, by preference those that end first."""
    state = case.state
    own = title_of(state, case.job.workload or case.job.sets[0].sample)
    others = (each for each in holders[: 4 * _MOST_AWAITED] if not each.reserved and each.title != own)
    groups = {each.title: each.victim_groups(state) for each in others}

    def end(title: Title) -> float:
        return max((group.ends(state.now) or math.inf for group in groups[title]), default=math.inf)

    def without(titles: list[Title]) -> Change:
        text = f"wait for {listed(map(str, titles))} to end" if titles else ""
        return Change("Wait", text, 3.2, case.job, partial(_evict, [g for t in titles for g in groups[t]]))

    order = sorted(groups, key=end)
    chosen: list[Title] = []
    # The last of the shortest run that is enough cannot be done without. The next is sought among those before it.
    is_behind = case.probe.jobs_ahead and len(case.probe.jobs_ahead.jobs) > _FEW_AWAITED
    while len(chosen) < (_FEW_AWAITED if is_behind else _MOST_AWAITED):
        if chosen and starts(case.probe.after(without(chosen))):
            yield without(chosen)
            return
        if not starts(case.probe.after(without(chosen + order))) or not order:
            return
        last = bisect_left(
            range(1, len(order)), True, key=lambda n: starts(case.probe.after(without(chosen + order[:n])))
        )
        chosen.append(order[last])
        del order[last:]


def _evict(groups: list[VictimGroup], transaction: Transaction) -> None:
    for group in groups:
        for uid in group.parts:
            transaction.evict(uid)
