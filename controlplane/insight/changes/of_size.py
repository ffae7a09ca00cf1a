"""Changes to how much a job asks for, and by what right."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial

from cache.model.cards import NVIDIA, CardAsk
from cache.model.decision import QUEUE_REASONS, Reason
from cache.model.job import Job, MinMembers, Repeated
from cache.model.numa import ZoneAsk
from cache.model.queue import Via
from cache.model.resources import CPU, PODS, Resources
from cache.model.shape import Shape, altered
from cache.model.workload import Subject
from cache.state.job_builder import workload_job
from controlplane.insight.amounts import counted, in_bytes, listed, spelt
from controlplane.insight.changes.of_rules import reshaped
from controlplane.insight.changes.probe import Case, Change, starts

_SYSTEM_PRIORITY = 1_000_000_000
_MOST_QUEUES = 8


def _size(kept: float) -> float:
    """Return the size of a change that keeps this part of what the job asks for.

    Keeping half ranks just after giving up a rule, and keeping a tenth after most things that others could do."""
    return min(0.5 + 0.6 / max(kept, 0.01), 20)


def fewer_pods(case: Case) -> Iterator[Change]:
    job = case.job
    if job.obstacle or job.half_started or not job.minimums or any(part.parts or part.slices for part in job.layout):
        return
    index = max(range(len(job.sets)), key=lambda each: len(job.sets[each].pods))
    minimums = [members for members in job.minimums if index in members.sets]
    if not minimums or (job.workload and (layout := job.workload.templates[index].layout) and layout.slices):
        return
    before = max(members.pods for members in minimums)
    of_set = f" in pod set {job.workload.templates[index].name}" if job.workload and len(job.sets) > 1 else ""

    def without(pods: int) -> Change:
        what = "ask for" if job.workload else "lower its minimum to"
        text = f"{what} {counted(before - pods, 'pod')}{of_set} instead of {before}"
        return Change("FewerPods", text, _size(1 - pods / before), _shrunk(job, index, pods))

    yield from case.least(min(before, len(job.sets[index].pods)) - 1, without)


def _shrunk(job: Job, index: int, fewer: int) -> Job:
    minimums = tuple(
        members._replace(pods=max(1, members.pods - fewer)) if index in members.sets else members
        for members in job.minimums
    )
    if job.workload is None:
        layout = (part._replace(need=max(0, part.need - fewer)) if index in part.sets else part for part in job.layout)
        return replace(job, minimums=minimums, layout=tuple(layout))
    sets, templates, size = list(job.sets), list(job.workload.templates), minimums[index].pods
    sets[index] = sets[index]._replace(pods=Repeated(templates[index].pod, size))
    templates[index] = templates[index]._replace(size=size, minimum=size)
    return replace(job, sets=tuple(sets), minimums=minimums, workload=replace(job.workload, templates=tuple(templates)))


def smaller_requests(case: Case) -> Iterator[Change]:
    """Yield the smaller requests that would start the job.

    All that is short is cut to nearly nothing, and then each is given back as far as it goes."""
    job, asked = case.job, dict[str, int]()
    for name, amount in (request for each in job.sets for request in each.shape.requests):
        asked[name] = max(asked.get(name, 0), amount)
    short = {lack.resource for lack in case.lacks}
    short |= asked.keys() if PODS in short or case.meets(Reason.NO_ARRANGEMENT) else set()
    steps = {name: _step(name) for name in sorted(short & asked.keys()) if asked[name] > _step(name)}
    # Shares of cards, pinned CPUs and devices were worked out from its spec, and would not follow its requests.
    if not steps or any(each.admitted_as or not all(map(_follows_requests, each.shape.asks)) for each in job.sets):
        return
    caps = dict(steps)

    def change(caps: dict[str, int]) -> Change:
        cut = {name: cap for name, cap in caps.items() if cap < asked[name]} or caps
        words = (f"{spelt(name, cap)} instead of {spelt(name, asked[name]).split()[0]}" for name, cap in cut.items())
        several = len(job.sets) > 1
        text = f"request {'at most ' * several}{listed(words)}{' in each pod' * bool(job.minimums)}"
        size = _size(min(cap / asked[name] for name, cap in cut.items()))
        return Change("SmallerRequests", text, size, reshaped(job, partial(_capped, cut)))

    least = case.probe.after(change(caps))
    enough = starts if starts(least) else case.is_eased_by
    if not enough(least):
        return
    for name, step in steps.items():
        too_much = -(-asked[name] // step) + 1
        while too_much - caps[name] // step > 1:
            middle = (too_much + caps[name] // step) // 2
            if enough(case.probe.after(change(caps | {name: middle * step}))):
                caps[name] = middle * step
            else:
                too_much = middle
    yield change(caps)


def _step(resource: str) -> int:
    return 100 if resource == CPU else 1 << 20 if in_bytes(resource) else 1


def _follows_requests(ask: Hashable) -> bool:
    return (
        ask.want.anywhere if isinstance(ask, CardAsk) else isinstance(ask, ZoneAsk) and not (ask.pinned or ask.confined)
    )


def _capped(caps: dict[str, int], old: Shape) -> Shape:
    def cut(amounts: Resources) -> Resources:
        return tuple((name, min(amount, caps.get(name, amount))) for name, amount in amounts)

    asks: list[Hashable] = []
    if cards := old.ask(CardAsk):
        asks.append(CardAsk(cards.want._replace(cards=dict(cut(old.requests))[NVIDIA])))
    if zones := old.ask(ZoneAsk):
        containers, starters = tuple(map(cut, zones.containers)), tuple(map(cut, zones.starters))
        asks.append(replace(zones, pod=cut(zones.pod), containers=containers, starters=starters))
    return altered(old, requests=cut(old.requests), asks=tuple(asks))


def group(case: Case) -> Iterator[Change]:
    job, gangs = case.job, [] if isinstance(case.job.key, str) else case.state.gangs.of_job(case.job.key)
    if job.min_free and any(lack.scope == "in the whole cluster" for lack in case.lacks):
        words = listed(spelt(lack.resource, lack.available) for lack in case.lacks)
        lowered = dict(job.min_free) | {lack.resource: lack.available for lack in case.lacks}
        yield Change(
            "Group", f"lower its group's minResources to {words}", 1, replace(job, min_free=(*lowered.items(),))
        )
    if len(gangs) != 1 or len(job.key) != 1 or job.layout or gangs[0].key.declarer != "PodGroup":
        return
    pods = len(job.pods)
    whole = replace(case.unblocked(), minimums=(MinMembers(pods, tuple(range(len(job.sets)))),))
    if case.meets(Reason.GROUP_MISSING):
        yield Change("Group", f"create the PodGroup {gangs[0].key}, with minMember: {pods}", 1, whole)
    elif case.meets(Reason.MEMBERS_MISSING) and gangs[0].rule and not gangs[0].rule.role_minimums:
        minimum = gangs[0].rule.minimum - case.rejection.missing_pods
        yield Change("FewerPods", f"lower its minimum to the {counted(minimum, 'pod')} that it has", 1.5, whole)


def priority(case: Case) -> Iterator[Change]:
    job, state = case.job, case.state
    rivals = {each for by_priority in state.queues.priorities.values() for each in by_priority}
    rivals |= {int(each) for each in state.residents.priorities_below(_SYSTEM_PRIORITY)}
    rivals |= {-reservation.rank[0] for key, reservation in state.reservations.by_job.items() if key != job.key}
    rivals |= {first.priority} if (first := case.probe.ahead_of(job)) else set()
    values = sorted(each + 1 for each in rivals if job.priority <= each < _SYSTEM_PRIORITY)

    account = state.queues.accounts.get(job.queue)
    allowed = account.policy.priority_classes if account else ()
    known: list[tuple[str, Mapping[str, int]]] = [("PriorityClass", state.gangs.priorities)]
    is_workload = job.workload is not None and job.workload.subject is Subject.WORKLOAD
    known += [("WorkloadPriorityClass", case.probe.workload_classes)] if is_workload else []
    classes = sorted(
        (value, f"{kind} {name}")
        for kind, values_of in known
        for name, value in values_of.items()
        if job.priority < value <= _SYSTEM_PRIORITY and (name in allowed or not allowed)
    )

    def raised(value: int, text: str, size: float) -> Change:
        return Change(
            "Priority",
            text,
            size,
            replace(job, priority=value, pod_priority=job.pod_priority if job.workload else value),
        )

    def to_class(place: int) -> Change:
        value, name = classes[place - 1]
        verb = "submit it again with" if is_workload and name.startswith("PriorityClass") else "give it"
        return raised(value, f"{verb} {name}, of priority {value}", 2.5)

    def to_new_class(place: int) -> Change:
        value, kind = values[place - 1], "WorkloadPriorityClass" if is_workload else "priority class"
        return raised(value, f"create a {kind} of {value} or more, and give it that", 5)

    if not job.obstacle:
        existing = list(case.least(len(classes), to_class, easing=False))
        yield from existing or case.least(len(values), to_new_class, easing=False)


def other_queue(case: Case) -> Iterator[Change]:
    job, workload = case.job, case.job.workload
    if not (workload and workload.subject is Subject.WORKLOAD and not workload.problem and case.meets(*QUEUE_REASONS)):
        return
    routes = case.state.queues.setup.routes
    own = (ref for ref in routes if (ref.via, ref.namespace) == (Via.LOCAL_QUEUE, job.namespace))
    others = {ref.name: ref for ref in own if ref != workload.queue}
    for ref in map(others.__getitem__, get_close_matches(workload.queue.name, others, _MOST_QUEUES, cutoff=0)):
        moved = workload_job(case.state, replace(workload, queue=ref))
        if starts(case.probe.after(change := Change("OtherQueue", f"submit it to LocalQueue {ref.name}", 1.4, moved))):
            yield change
            return
