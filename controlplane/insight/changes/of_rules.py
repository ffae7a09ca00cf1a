"""Changes to the rules that a job sets for its own placement."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from cache.model.decision import Reason
from cache.model.job import Job, Repeated
from cache.model.numa import ZoneAsk
from cache.model.pod import Pod
from cache.model.selectors import ANY_NODE, NODE_NAME, Taint, Toleration
from cache.model.shape import Shape, altered
from cache.model.terms import EVICTABLE_ANNOTATION, RUN_TIME_ANNOTATION
from cache.state.nodes.traits import untolerated
from controlplane.insight.amounts import listed
from controlplane.insight.changes.probe import Case, Change

SYSTEM_TAINTS = "node.kubernetes.io/"
"""They tell of a node's state, so the cure is not to tolerate them."""
_MOST_TRIED = 8


def reshaped(job: Job, alter: Callable[[Shape], Shape]) -> Job:
    def pod(old: Pod) -> Pod:
        return replace(old, shape=alter(old.shape))

    sets = []
    for each in job.sets:
        new = alter(each.shape)
        pods = Repeated(pod(each.pods[0]), len(each.pods)) if each.pods else each.pods
        sets.append(each._replace(shape=new, pods=pods if job.workload else [replace(p, shape=new) for p in each.pods]))
    templates = tuple(each._replace(pod=pod(each.pod)) for each in job.workload.templates) if job.workload else ()
    return replace(job, sets=tuple(sets), workload=job.workload and replace(job.workload, templates=templates))


def tolerations(case: Case) -> Iterator[Change]:
    if not case.meets(Reason.TAINT, Reason.NO_FLAVOR, anywhere=True):
        return
    traits, wanted = case.state.nodes.traits, set[tuple[Taint, ...]]()
    for rule in (each.shape.rule for each in case.job.sets):
        borne = traits.taints.values_on(traits.selected(rule.selector))
        borne += [flavor.taints for flavor in case.state.queues.flavors.values() if case.job.workload]
        wanted |= {tuple(t._replace(value="") for t in untolerated(taints, rule.tolerations)) for taints in borne}
    curable = (each for each in wanted if each and not any(taint.key.startswith(SYSTEM_TAINTS) for taint in each))
    for taints in sorted(curable, key=lambda each: (len(each), each))[:_MOST_TRIED]:
        more = tuple(Toleration(taint.key, "Exists", effect=taint.effect) for taint in taints)
        text = f"tolerate the taint{'s' * (len(more) > 1)} {listed(f'{t.key}:{t.effect}' for t in taints)}"
        yield Change("Toleration", text, len(more), reshaped(case.job, partial(_tolerating, more)))


def _tolerating(more: tuple[Toleration, ...], old: Shape) -> Shape:
    return altered(old, rule=old.rule._replace(tolerations=old.rule.tolerations + more))


def selectors(case: Case) -> Iterator[Change]:
    if not case.meets(Reason.NODE_SELECTOR, Reason.NO_FLAVOR, anywhere=True):
        return
    terms = (term for each in case.job.sets for term in each.shape.rule.selector)
    keys = sorted({requirement.key for term in terms for requirement in term})
    for key in keys[:_MOST_TRIED]:
        text = f"drop {'metadata.name' if key == NODE_NAME else key} from its node selector or affinity"
        yield Change("Selector", text, 1.2, reshaped(case.job, partial(_not_selecting, key)))
    if len(keys) != 1 and any(each.shape.rule.selector != ANY_NODE for each in case.job.sets):
        job = reshaped(case.job, lambda old: altered(old, rule=old.rule._replace(selector=ANY_NODE)))
        yield Change("Selector", "drop its node selector and required node affinity", 1.9, job)


def _not_selecting(key: str, old: Shape) -> Shape:
    selector = tuple(tuple(each for each in term if each.key != key) for term in old.rule.selector)
    return altered(old, rule=old.rule._replace(selector=selector))


def _without_rules(name: str, old: Shape) -> Shape:
    nothing: dict[str, Any] = {name: ()}
    return altered(old, pod_rules=old.pod_rules._replace(**nothing))


_DROPS: dict[Reason, tuple[str, str, Callable[[Shape], Shape]]] = {
    Reason.HOST_PORT: ("HostPort", "do without its host ports", lambda old: altered(old, ports=())),
    Reason.POD_AFFINITY: ("Affinity", "make its pod affinity a preference", partial(_without_rules, "affinity")),
    Reason.POD_ANTI_AFFINITY: (
        "Affinity",
        "make its pod anti-affinity a preference",
        partial(_without_rules, "anti_affinity"),
    ),
    Reason.TOPOLOGY_SPREAD: (
        "Spread",
        "set whenUnsatisfiable: ScheduleAnyway in its topology spread",
        partial(_without_rules, "spreads"),
    ),
    Reason.NUMA: (
        "Numa",
        "drop its annotations for CPU pinning and NUMA",
        lambda old: altered(old, asks=tuple(ask for ask in old.asks if not isinstance(ask, ZoneAsk))),
    ),
}


def constraints(case: Case) -> Iterator[Change]:
    for reason, (kind, text, alter) in _DROPS.items():
        if case.meets(reason, anywhere=True) and any(alter(each.shape) is not each.shape for each in case.job.sets):
            yield Change(kind, text, 1.5, reshaped(case.job, alter))


def network(case: Case) -> Iterator[Change]:
    if case.meets(Reason.NETWORK_TOPOLOGY, Reason.NO_FLAVOR):
        job, workload = case.job, case.job.workload
        if workload and any(each.layout for each in workload.templates):
            workload = replace(workload, templates=tuple(each._replace(layout=None) for each in workload.templates))
        if job.layout or workload is not job.workload:
            text = "make its network topology a preference"
            yield Change("Topology", text, 1.5, replace(job, layout=(), workload=workload))


def backfill(case: Case) -> Iterator[Change]:
    """Yield the two changes that let a job use reserved room: a stated run time, and being evictable."""
    job, state = case.job, case.state
    if not case.meets(Reason.RESERVED, Reason.BOOKED):
        return
    starts = [each.booking.start for each in state.bookings.open.values()] + [
        reservation.start
        for key, reservation in state.reservations.backfill.items()
        if reservation.start and key != job.key
    ]
    longest = int((max(starts, default=state.now) - state.now) // 60)

    def within(fewer: int) -> Change:
        minutes = longest + 1 - fewer
        text = f'annotate it with {RUN_TIME_ANNOTATION}: "{minutes}m", if it ends within that time'
        terms = job.terms._replace(run_time=60 * minutes)
        return Change(
            "RunTime", text, 1, replace(job, terms=terms, expected=job.expected._replace(stated=60 * minutes))
        )

    yield from case.least(longest, within, easing=False)
    if not job.terms.protected:
        until = "the other job can start" if case.meets(Reason.RESERVED) else "the booking starts"
        text = f'annotate it with {EVICTABLE_ANNOTATION}: "true", to run until {until}'
        yield Change("Evictable", text, 1.3, replace(job, terms=job.terms._replace(evictable=True)))
