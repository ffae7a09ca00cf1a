"""Kueue's objects, one at a time. Both versions' spellings are read in either version; the newer one prevails."""

from typing import NamedTuple

from cache.model.queue import (
    Check,
    Extent,
    Flavor,
    FlavorGroup,
    Fungibility,
    Preemption,
    Problem,
    Queue,
    Quota,
    Route,
    Stop,
    Tenancy,
    Whom,
    queue_id,
)
from watchers.queues.common import invalid, read_amount, read_condition
from watchers.queues.queue_kinds import CLUSTER_QUEUE, COHORT, Key
from watchers.readers.fields import Fields, Raw, quote
from watchers.readers.node import read_taints
from watchers.readers.node_rules import read_node_rule
from watchers.readers.selectors import read_label_selector

AUTOSCALED = "rouse.scheduler/autoscaled"

_ANY_PRIORITY = 2**31 - 1
_STOPS = {"None": Stop.NONE, "Hold": Stop.HOLD, "HoldAndDrain": Stop.DRAIN}
_STRICT = {"BestEffortFIFO": False, "StrictFIFO": True}
_WITHIN = {"Never": Whom.NOBODY, "LowerPriority": Whom.LOWER, "LowerOrNewerEqualPriority": Whom.LOWER_OR_NEWER}
_RECLAIM = {"Never": Whom.NOBODY, "LowerPriority": Whom.LOWER, "Any": Whom.ANYBODY}
_BORROW = {"Never": False, "LowerPriority": True}
_STOPS_SEARCH = {"MayStopSearch": True, "TryNextFlavor": False}
_PREEMPTS_FIRST = {"BorrowingOverPreemption": False, "PreemptionOverBorrowing": True}
_TENANCIES = {"NoAdmissionFairSharing": Tenancy.IGNORED, "UsageBasedAdmissionFairSharing": Tenancy.BEFORE_PRIORITY}


class CohortMember(NamedTuple):
    """A ClusterQueue or a Cohort."""

    queue: Queue
    states_fair_sharing: bool


class FlavorRecord(NamedTuple):
    flavor: Flavor
    problem: Problem | None


class CheckRecord(NamedTuple):
    controller: str
    active: bool


def read_cluster_queue(key: Key, obj: Raw) -> CohortMember:
    root = Fields(obj)
    spec = root.child("spec")
    queue = _read_member(key, spec, spec.text("cohortName") or spec.text("cohort"))
    queue = queue._replace(
        strict=bool(spec.choice("queueingStrategy", _STRICT, "BestEffortFIFO")),
        tenancy=spec.child("admissionScope").choice("admissionMode", _TENANCIES, "NoAdmissionFairSharing")
        or Tenancy.IGNORED,
        preemption=_read_preemption(spec.child("preemption")),
        fungibility=_read_fungibility(spec.child("flavorFungibility")),
        namespaces=read_label_selector(spec, "namespaceSelector"),
        checks=_read_checks(spec, {quota.flavor for quota in queue.quotas}),
        stop=_read_stop(spec),
    )
    leaving = root.child("metadata").has("deletionTimestamp")
    problem = Problem("Terminating", f"{key} is being deleted") if leaving else invalid(key, root)
    return CohortMember(queue._replace(problem=problem), spec.has("fairSharing"))


def read_cohort(key: Key, obj: Raw) -> CohortMember:
    root = Fields(obj)
    spec = root.child("spec")
    queue = _read_member(key, spec, spec.text("parentName"))
    return CohortMember(queue._replace(problem=invalid(key, root)), spec.has("fairSharing"))


def read_local_queue(key: Key, obj: Raw) -> Route:
    root = Fields(obj)
    spec = root.child("spec")
    route = Route(queue_id(CLUSTER_QUEUE.name, spec.required_text("clusterQueue")), _read_stop(spec), _weight(spec))
    return route._replace(problem=f"{key}: {root.problem}") if root.problem else route


def read_flavor(key: Key, obj: Raw) -> FlavorRecord:
    root = Fields(obj)
    spec = root.child("spec")
    taints = read_taints(spec, "nodeTaints")
    notes = root.child("metadata").child("annotations")
    flavor = Flavor(
        key.name,
        labels=tuple(sorted(spec.child("nodeLabels").labels().items())),
        taints=tuple(sorted(taints)),
        tolerations=read_node_rule(spec, ()).tolerations,
        topology=spec.text("topologyName"),
        autoscaled=notes.choice(AUTOSCALED, {"true": True, "false": False}) if notes.has(AUTOSCALED) else None,
    )
    return FlavorRecord(flavor, invalid(key, root))


def read_check(key: Key, obj: Raw) -> CheckRecord:
    controller = Fields(obj).child("spec").text("controllerName")
    return CheckRecord(controller, read_condition(obj, "Active").text("status") == "True")


def read_topology(key: Key, obj: Raw) -> tuple[str, ...]:
    return tuple(level.text("nodeLabel") for level in Fields(obj).child("spec").children("levels"))


def _read_member(key: Key, spec: Fields, parent: str) -> Queue:
    groups: list[FlavorGroup] = []
    quotas: list[Quota] = []
    all_resources: set[str] = set()
    all_flavors: set[str] = set()
    for group in spec.children("resourceGroups"):
        covered = frozenset(group.texts("coveredResources"))
        if twice := covered & all_resources:
            group.note("coveredResources", f"{quote(min(twice))} is also in an earlier group")
        all_resources |= covered
        flavors = []
        for flavor in group.children("flavors"):
            name = flavor.required_text("name")
            if name in all_flavors:
                flavor.reject("name", "is listed twice")
            elif name:
                all_flavors.add(name)
                flavors.append(name)
                quotas += _read_quotas(flavor, covered, has_parent=bool(parent), is_leaf=key.kind == CLUSTER_QUEUE)
        if not (covered and flavors):
            group.note("flavors" if covered else "coveredResources", "is empty")
        groups.append(FlavorGroup(covered, tuple(flavors)))
    return Queue(
        queue_id(key.kind.name, key.name),
        parent=parent and queue_id(COHORT.name, parent),
        quotas=tuple(quotas),
        groups=tuple(groups),
        extent=Extent.GUARANTEES,
        weight=_weight(spec),
    )


def _read_quotas(flavor: Fields, covered: frozenset[str], *, has_parent: bool, is_leaf: bool) -> list[Quota]:
    quotas: dict[str, Quota] = {}
    for entry in flavor.children("resources"):
        name = entry.required_text("name")
        if name in quotas or name not in covered:
            entry.reject("name", "is listed twice" if name in quotas else "is not in coveredResources")
            continue
        if not entry.has("nominalQuota"):
            entry.note("nominalQuota", "is missing")
        pool = read_amount(entry, "nominalQuota", name) or 0
        lending, borrowing = read_amount(entry, "lendingLimit", name), read_amount(entry, "borrowingLimit", name)
        if not has_parent and (lending, borrowing) != (None, None):
            entry.note("borrowingLimit" if lending is None else "lendingLimit", "needs a cohort above it")
        if is_leaf and (lending or 0) > pool:
            entry.reject("lendingLimit", "is above nominalQuota")
            lending = pool
        quotas[name] = Quota(flavor.text("name"), name, pool=pool, lending_limit=lending, borrowing_limit=borrowing)
    if lacking := covered - quotas.keys():
        flavor.note("resources", f"lacks the covered resource {quote(min(lacking))}")
    return list(quotas.values())


def _weight(spec: Fields) -> float:
    sharing = spec.child("fairSharing")
    return sharing.nanos("weight") / 10**9 if sharing.has("weight") else 1


def _read_stop(spec: Fields) -> Stop:
    return spec.choice("stopPolicy", _STOPS, "None") or Stop.NONE


def _read_preemption(policies: Fields) -> Preemption:
    within = policies.choice("withinClusterQueue", _WITHIN, "Never") or Whom.NOBODY
    reclaim = policies.choice("reclaimWithinCohort", _RECLAIM, "Never") or Whom.NOBODY
    borrow = policies.child("borrowWithinCohort")
    if not borrow.choice("policy", _BORROW, "Never"):
        return Preemption(within, reclaim)
    if reclaim is Whom.NOBODY:
        borrow.reject("policy", "needs a reclaimWithinCohort other than Never")
    return Preemption(within, reclaim, borrow.integer("maxPriorityThreshold", _ANY_PRIORITY))


def _read_fungibility(rules: Fields) -> Fungibility:
    return Fungibility(
        bool(rules.choice("whenCanBorrow", _STOPS_SEARCH | {"Borrow": True}, "MayStopSearch")),
        bool(rules.choice("whenCanPreempt", _STOPS_SEARCH | {"Preempt": True}, "TryNextFlavor")),
        bool(rules.choice("preference", _PREEMPTS_FIRST, "BorrowingOverPreemption")),
    )


def _read_checks(spec: Fields, own_flavors: set[str]) -> tuple[Check, ...]:
    scopes: dict[str, frozenset[str]] = {}
    for rule in spec.child("admissionChecksStrategy").children("admissionChecks"):
        name, flavors = rule.required_text("name"), frozenset(rule.texts("onFlavors"))
        if name in scopes:
            rule.reject("name", "is listed twice")
        if foreign := flavors - own_flavors:
            rule.note("onFlavors", f"{quote(min(foreign))} is not a flavor of this queue")
        scopes[name] = flavors
    names = sorted({*scopes, *spec.texts("admissionChecks")})
    return tuple(Check(name, scopes.get(name, frozenset())) for name in names)
