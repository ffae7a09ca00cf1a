"""An AppWrapper contains whole objects, and lists where their pod templates are."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from watchers.api.protocol import Object
from watchers.readers.fields import Fields
from watchers.workloads import progress
from watchers.workloads.patches import Patches
from watchers.workloads.podsets import PodSets, Runtimes, WorkloadPodSet, pod_set_name

PodSetsOf = Callable[[str, str], PodSets | None]
"""Finds the reader for an apiVersion and a kind."""
_OF_METADATA, _OF_SPEC = ("labels", "annotations"), ("nodeSelector", "tolerations", "schedulingGates")


def pod_sets(reader_for: PodSetsOf, job: Fields, runtimes: Runtimes) -> list[WorkloadPodSet]:
    found = [each for sets in _by_component(reader_for, job, runtimes) for each in sets]
    return [each._replace(name=_name(job, index), path=(), minimum=None) for index, each in enumerate(found)]


def finished(job: Fields) -> progress.Outcome | None:
    """Return the outcome. A failed AppWrapper uses its quota until its objects have been deleted."""
    phase = job.child("status").text("phase")
    is_over = phase == "Succeeded" or (phase == "Failed" and not progress.has_condition("ResourcesDeployed")(job))
    return progress.Outcome(phase == "Succeeded") if is_over else None


def patches(reader_for: PodSetsOf) -> Patches:
    return Patches(partial(_write_patches, reader_for), _read_patches, "spec.components[].podSetInfos")


def _name(job: Fields, index: int) -> str:
    """Return the name that Kueue gives the pod set, cut to the length of a label."""
    return f"{pod_set_name(job.child('metadata').text('name')[:59])}-{index}"


def _by_component(reader_for: PodSetsOf, job: Fields, runtimes: Runtimes) -> Iterator[list[WorkloadPodSet]]:
    """Yield each component's pod sets: those that it declares, or else those that its kind has."""
    for component in job.child("spec").children("components"):
        wrapped = component.child("template")
        if declared := component.children("podSets"):
            yield [_declared(component, each) for each in declared]
        else:
            reader = reader_for(wrapped.text("apiVersion"), wrapped.text("kind"))
            yield reader(wrapped, runtimes) if reader else []


def _declared(component: Fields, entry: Fields) -> WorkloadPodSet:
    holder = component
    for key, index in re.findall(r"([^.\[\]]+)(?:\[([0-9]{1,6})\])?", entry.required_text("path")):
        holder = next(iter(holder.children(key)[int(index) :]), Fields({})) if index else holder.child(key)
    if not holder.has("spec"):
        entry.reject("path", "leads to no pod template")
    template = {key: holder.raw[key] for key in ("metadata", "spec") if holder.has(key)}
    return WorkloadPodSet("", template, entry.integer("replicas", 1, least=0))


def _write_patches(reader_for: PodSetsOf, job: Object, templates: dict[str, Object]) -> None:
    root, index = Fields(job), 0
    for component, sets in zip(
        root.child("spec").children("components"), _by_component(reader_for, root, {}), strict=True
    ):
        assert isinstance(component.raw, dict)
        component.raw.pop("podSetInfos", None)
        if templates and sets:
            parts = (templates.get(_name(root, index + offset), {}) for offset in range(len(sets)))
            component.raw["podSetInfos"] = [each.get("metadata", {}) | each.get("spec", {}) for each in parts]
        index += len(sets)


def _read_patches(job: Fields) -> dict[str, Fields]:
    def part(info: Fields, keys: tuple[str, ...]) -> Object:
        return {key: info.raw[key] for key in keys if info.has(key)}

    infos = (info for each in job.child("spec").children("components") for info in each.children("podSetInfos"))
    parts = ({"metadata": part(info, _OF_METADATA), "spec": part(info, _OF_SPEC)} for info in infos)
    return {_name(job, index): Fields(each) for index, each in enumerate(parts)}
