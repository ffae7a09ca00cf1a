"""Treats an object that exists as an edit: what runs and is still wanted stays, and only the difference is planned."""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from cache.model.pod import Pod
from cache.model.workload import Subject, Workload
from cache.state.cache import ClusterCache
from controlplane.insight.lookup import find
from controlplane.insight.titles import POD
from controlplane.insight.whatif_trial import WhatIfRun
from controlplane.insight.work import Record, runs
from controlplane.runtime.steps import at_once

_REPLACED = "It is edited, and starts again with its new needs"


class Edit:
    def __init__(self, state: ClusterCache, trial: WhatIfRun, namespace: str, kind: str, name: str) -> None:
        self._state, self._trial = state, trial
        _, work = at_once(find(state, namespace, kind, name))
        self.old: list[Record] = [each for each in work.records if not each.finished] if work else []
        self.workloads = [each for each in self.old if isinstance(each, Workload) and each.subject is Subject.WORKLOAD]
        self._is_whole = any(
            not (each.owner and each.made_for and each.made_for.kind == POD) for each in self.workloads
        )

    def keep_pods(self, new: Iterable[Pod]) -> None:
        """Drop each new pod that a running one stands for, and remove the old pods that are left over."""
        if self._is_whole:
            return
        state, running = self._state, dict[Hashable, list[Pod]]()
        for pod in sorted((each for each in self.old if isinstance(each, Pod)), key=lambda each: each.arrival):
            if pod.uid in state.footprints and not pod.terminating:
                running.setdefault((pod.shape.requests, pod.priority), []).append(pod)
        kept = set[str]()
        for pod in list(new):
            usable = state.nodes.traits.selected(pod.shape.rule.selector)
            alike = running.get((pod.shape.requests, pod.priority), [])
            if same := next((each for each in alike if usable[state.footprints[each.uid].row]), None):
                alike.remove(same)
                kept.add(same.uid)
                state.remove_pod(pod.uid)
        for record in self.old:
            is_wanted = record.owner in kept if isinstance(record, Workload) else record.uid in kept
            if not is_wanted:
                self._trial.remove(record)

    def keep_workload(self, new: Iterable[Workload]) -> list[str]:
        """Let an admitted Workload run on or resize where Rouse would, and return its uid if so."""
        if not self._is_whole:
            return []
        old, made = self.workloads[0], next(iter(new), None)
        if made and runs(self._state, old) and _needs(old) == _needs(made):
            sizes = [each.size for each in made.templates]
            if old.resizes or sizes == [each.size for each in old.templates]:
                self._trial.remove(made)
                templates = (
                    each._replace(size=n, minimum=min(each.minimum, n))
                    for each, n in zip(old.templates, sizes, strict=True)
                )
                self._state.put_workload(replace(old, templates=tuple(templates), priority=made.priority))
                pods = sorted(self._state.workloads.pods_of(old).values(), key=lambda each: each.arrival)
                for pod in pods[sum(sizes) :]:
                    self._trial.remove(pod)
                return [old.uid]
        if runs(self._state, old):
            self._trial.note_eviction(old, _REPLACED)
        for record in self.old:
            self._trial.remove(record)
        return []


def _needs(workload: Workload) -> object:
    return workload.queue, [(each.name, each.pod.shape.requests, each.pod.shape.rule) for each in workload.templates]
