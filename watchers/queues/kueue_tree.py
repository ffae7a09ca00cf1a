"""Kueue's objects together: implicit cohorts, fair sharing by tree, and references that lead nowhere."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal

from cache.model.queue import Extent, Problem, Queue, QueueId, QueueRef, Route, Via, queue_name
from watchers.queues.common import INVALID, Assembly, Records
from watchers.queues.kueue import CheckRecord, CohortMember, FlavorRecord
from watchers.queues.queue_kinds import CHECK, CLUSTER_QUEUE, COHORT, FLAVOR, LOCAL_QUEUE, TOPOLOGY, Key
from watchers.readers.kueue_keys import MULTIKUEUE, PROVISIONING

FairSharing = Literal["auto", "on", "off"]


def assemble(records: Records, fair_sharing: FairSharing) -> Assembly:
    made = Assembly()
    flavors: Mapping[Key, FlavorRecord] = records[FLAVOR]
    for key, (flavor, problem) in flavors.items():
        made.flavors[flavor.name] = flavor._replace(
            levels=records[TOPOLOGY].get(Key(TOPOLOGY, "", flavor.topology), ())
        )
        made.needed.add(Key(TOPOLOGY, "", flavor.topology))
        if problem:
            made.problems[key] = problem

    members: dict[Key, CohortMember] = {**records[COHORT], **records[CLUSTER_QUEUE]}
    for key, (queue, _) in members.items():
        made.add(_resolved(key, queue, records) if key.kind == CLUSTER_QUEUE else queue, key)
        made.needed.update(Key(FLAVOR, "", quota.flavor) for quota in queue.quotas)
        made.needed.update(Key(CHECK, "", check.name) for check in queue.checks)
        if queue.parent and queue.parent not in made.queues:
            made.add(Queue(queue.parent, groups=(), extent=Extent.GUARANTEES))

    if fair_sharing != "off":
        asking = [queue.id for queue, states in members.values() if states or fair_sharing == "on"]
        for name in _trees_of(asking, made.queues):
            made.queues[name] = made.queues[name]._replace(fair=True, fair_preemption=True)

    routes: Mapping[Key, Route] = records[LOCAL_QUEUE]
    for key, route in routes.items():
        if route.problem:
            made.problems[key] = Problem(INVALID, route.problem)
        elif route.queue not in made.queues:
            absent = Key(CLUSTER_QUEUE, "", queue_name(route.queue))
            route = route._replace(problem=f"{key}: spec.clusterQueue: {absent} does not exist")
            made.problems[key] = Problem("ClusterQueueDoesNotExist", route.problem)
        made.routes[QueueRef(Via.LOCAL_QUEUE, key.namespace, key.name)] = route
    return made


def _trees_of(starts: list[QueueId], queues: Mapping[QueueId, Queue]) -> set[QueueId]:
    """Return every queue that shares a tree with one of `starts`."""
    neighbours = defaultdict(list)
    for queue in queues.values():
        if queue.parent:
            neighbours[queue.id].append(queue.parent)
            neighbours[queue.parent].append(queue.id)
    reached = set(starts)
    while starts:
        fresh = set(neighbours[starts.pop()]) - reached
        reached |= fresh
        starts += fresh
    return reached


def _resolved(key: Key, queue: Queue, records: Records) -> Queue:
    known: Mapping[Key, CheckRecord] = records[CHECK]
    found = {check.name: known.get(Key(CHECK, "", check.name)) for check in queue.checks}
    controllers = {name: record.controller for name, record in found.items() if record}
    checks = tuple(
        check._replace(finds_nodes=controllers.get(check.name) in (PROVISIONING, MULTIKUEUE)) for check in queue.checks
    )
    faults = (*_flavor_faults(queue, records), *_check_faults(found), *_multikueue_faults(queue, controllers))
    problem = Problem(faults[0].reason, f"{key}: {faults[0].message}") if faults else None
    return queue._replace(checks=checks, problem=queue.problem or problem)


def _flavor_faults(queue: Queue, records: Records) -> Iterator[Problem]:
    for name in dict.fromkeys(quota.flavor for quota in queue.quotas):
        key = Key(FLAVOR, "", name)
        record: FlavorRecord | None = records[FLAVOR].get(key)
        if record is None:
            yield Problem("FlavorNotFound", f"spec.resourceGroups: {key} does not exist")
        elif record.problem:
            yield Problem("FlavorNotFound", f"spec.resourceGroups: cannot use {record.problem.message}")
        elif (topology := Key(TOPOLOGY, "", record.flavor.topology)).name and topology not in records[TOPOLOGY]:
            yield Problem("TopologyNotFound", f"spec.resourceGroups: {key} names {topology}, which does not exist")


def _check_faults(found: Mapping[str, CheckRecord | None]) -> Iterator[Problem]:
    for name, record in found.items():
        if record is None:
            yield Problem("AdmissionCheckNotFound", f"{Key(CHECK, '', name)} does not exist")
        elif not record.active:
            message = f"{Key(CHECK, '', name)} has not been marked Active by its controller"
            yield Problem("AdmissionCheckInactive", message)


def _multikueue_faults(queue: Queue, controllers: Mapping[str, str]) -> Iterator[Problem]:
    remote = [check for check in queue.checks if controllers.get(check.name) == MULTIKUEUE]
    if len(remote) > 1:
        yield Problem("MultipleMultiKueueAdmissionChecks", "it has more than one MultiKueue admission check")
    if any(check.flavors and check.flavors != {quota.flavor for quota in queue.quotas} for check in remote):
        yield Problem("MultiKueueAdmissionCheckAppliedPerFlavor", "a MultiKueue check must apply to all its flavors")
    if remote and PROVISIONING in controllers.values():
        yield Problem("MultiKueueWithProvisioningRequest", "it has both a MultiKueue and a provisioning check")
