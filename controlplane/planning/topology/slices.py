"""Divides a pod set into slices, each a set of its own."""

from collections.abc import Sequence
from dataclasses import replace

from cache.model.job import Job, MinMembers, PodSet
from cache.model.topology import Nearness, Part, Slice, TopologyPool


def sliced(job: Job) -> tuple[Job, list[int]]:
    """Return the job with each slice as a pod set, and for each set the index of the set that it came from."""
    sets, origins = list(job.sets), list(range(len(job.sets)))
    if not any(each.slices for part in job.layout for each in (part, *part.parts)):
        return job, origins
    layout = tuple(_with_slices(part, sets, origins) for part in job.layout)
    needs = tuple(
        MinMembers(pods, tuple(i for i, old in enumerate(origins) if old in among)) for pods, among in job.minimums
    )
    return replace(job, sets=tuple(sets), minimums=needs, layout=layout), origins


def _with_slices(part: Part, sets: list[PodSet], origins: list[int]) -> Part:
    if part.slices:
        return _divided(part, part.slices, sets, origins)
    before = len(sets)
    parts = tuple(_with_slices(each, sets, origins) for each in part.parts)
    return part._replace(sets=(*part.sets, *range(before, len(sets))), parts=parts)


def _divided(part: Part, slices: Sequence[Slice], sets: list[PodSet], origins: list[int]) -> Part:
    if not slices or slices[0].size == 1:
        return part
    (level, size), [index] = slices[0], part.sets
    whole, parts = sets[index], []
    for start in range(0, len(whole.pods), size):
        piece = whole._replace(pods=whole.pods[start : start + size])
        if start:
            sets.append(piece)
            origins.append(origins[index])
        else:
            sets[index] = piece
        own = Part((len(sets) - 1 if start else index,), Nearness(level), need=len(piece.pods))
        parts.append(_divided(own, slices[1:], sets, origins))
    indexes = tuple(index for each in parts for index in each.sets)
    return part._replace(sets=indexes, parts=tuple(parts), pools=(TopologyPool(len(parts), tuple(range(len(parts)))),))
