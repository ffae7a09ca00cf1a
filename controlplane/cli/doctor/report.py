"""Puts together what `rouse doctor` prints."""

from collections import Counter
from collections.abc import Iterator
from shlex import quote

import orjson

from cache.model.cards import Agent
from cache.model.gang import GroupApi
from cache.model.vgpu import NAMES
from controlplane.cli.doctor.checks import checks_of
from controlplane.cli.doctor.moving import Move, from_kueue, from_volcano, step
from controlplane.cli.doctor.survey import Survey
from controlplane.controllers.queues.spelling import ignored_field
from controlplane.controllers.webhook.marks import check_marks
from controlplane.controllers.webhook.suspending import queue_of
from watchers.api.protocol import Object
from watchers.queues.catalog import READERS, Catalog
from watchers.queues.queue_kinds import key_of
from watchers.readers.fields import Fields
from watchers.readers.gangs import read_pod_group
from watchers.readers.ignored import ignored_annotations
from watchers.readers.pod import read_pod
from watchers.workloads.kinds import kind_of

_TITLES = {"rouse": "Rouse", "kueue": "Kueue", "volcano": "Volcano"}
_HELM = "helm upgrade --install rouse deploy/chart --namespace rouse --create-namespace --values values.yaml --wait"
_MOST_OF_A_KIND = 5


def report_on(survey: Survey) -> Object:
    move, running = Move(), {name: each for name, each in survey.installed.items() if each.replicas}
    if "kueue" in running:
        from_kueue(move, survey, running["kueue"])
    if "volcano" in running:
        from_volcano(move, running["volcano"])
    objects = list(map(orjson.loads, survey.objects))
    if move.switch:
        _add_own_steps(move, objects)
    is_installed = "rouse" in survey.installed or bool(survey.leases)
    return {
        "found": [
            title for name, title in _TITLES.items() if name in survey.installed or (name == "rouse" and is_installed)
        ],
        "checks": list(checks_of(survey)) if is_installed else [],
        "values": move.values,
        "differences": [*move.differences, *_of_objects(objects, ["rouse", *move.scheduler_names])],
        "switch": move.switch,
        "goBack": move.go_back,
    }


def _add_own_steps(move: Move, objects: list[Object]) -> None:
    move.values.setdefault("settings", {}).update({"scheduler-name": ["rouse"], "upstream-metrics": True})
    nodes = (each["metadata"].get("annotations", {}) for each in objects if each["kind"] == "Node")
    if any(NAMES[Agent.HAMI].register in each for each in nodes):
        move.values["rbac"] = {"hami": True}
    install = f"{_HELM} --set image.repository=IMAGE"
    move.switch.insert(
        0, step("Install Rouse. It leaves the other scheduler's objects alone while that runs.", install)
    )
    if move.scheduler_names:
        names = quote(f"settings.scheduler-name={{{','.join(('rouse', *move.scheduler_names))}}}")
        move.switch.append(
            step("Give Rouse its pods. Two schedulers must never share a name.", f"{install} --set {names}")
        )
        move.go_back.insert(0, step("Take its scheduler name off Rouse.", install))
    move.switch.append(step("Check the result.", "rouse doctor", "rouse queues"))


def _of_objects(objects: list[Object], scheduler_names: list[str]) -> Iterator[str]:
    """Yield what Rouse would refuse or ignore, with at most a few objects for each cause."""
    causes = Counter[str]()
    for title, cause in _problems(objects, scheduler_names):
        causes[cause] += 1
        if causes[cause] <= _MOST_OF_A_KIND:
            yield f"{title}{cause}"
    yield from (f"{more} more: {cause}" for cause, count in causes.items() if (more := count - _MOST_OF_A_KIND) > 0)


def _problems(objects: list[Object], scheduler_names: list[str]) -> Iterator[tuple[str, str]]:
    catalog, queue_kinds = Catalog(), {(kind.api.api_version, kind.name): kind for kind in READERS}
    for obj in objects:
        metadata, root = obj["metadata"], Fields(obj)
        title = f"{obj['kind']} {'/'.join(filter(None, (metadata.get('namespace'), metadata['name'])))}: "
        if queue_kind := queue_kinds.get((obj["apiVersion"], obj["kind"])):
            catalog.file(key := key_of(queue_kind, obj), obj)
            yield from (("", each.message) for each in [ignored_field(key, obj)] if each)
        elif obj["kind"] == "Pod" and obj["spec"].get("schedulerName") in scheduler_names:
            unbound = obj | {"spec": obj["spec"] | {"nodeName": ""}}
            yield from (
                (title, f"it would be refused: {each}") for each in [read_pod(unbound, scheduler_names).problem] if each
            )
        elif obj["kind"] == "PodGroup":
            yield from (("", each) for each in [read_pod_group(obj, GroupApi(obj["apiVersion"])).problem] if each)
        elif (kind := kind_of(obj["apiVersion"], obj["kind"])) and queue_of(root):
            check_marks(kind, root)
            yield from [(title, f"it would not be queued: {root.problem}")] if root.problem else ()
        yield from ((title, each) for each in ignored_annotations(Fields(obj)))
    catalog.take()
    yield from (("", each) for each in catalog.problems())
