"""The watches that fill the inventory, the lookups and the cluster state's workloads."""

from collections.abc import Callable
from functools import partial

from cache.model.workload import Subject
from controlplane.controllers.context import Context
from controlplane.controllers.workloads.facts import Facts
from controlplane.controllers.workloads.intake import Intake
from controlplane.controllers.workloads.inventory import Inventory
from controlplane.runtime.pulse import wall
from watchers.api.kinds import PRIORITY_CLASSES, STORAGE_CLASSES
from watchers.api.protocol import Kind, Object
from watchers.informers.informer import Informer
from watchers.informers.store import NameSink, RecordStore
from watchers.readers import kueue_keys
from watchers.readers.cluster import read_priority_class
from watchers.readers.fields import Fields
from watchers.workloads.defaults import LIMIT_RANGES, RUNTIME_CLASSES, Defaults
from watchers.workloads.kinds import DEPLOYMENT, KINDS, LEADER_WORKER_SET, WORKLOAD_PRIORITY_CLASSES, WORKLOADS, JobKind
from watchers.workloads.mirror import Mirror, unpack
from watchers.workloads.trainjob import RUNTIME_KINDS, child_key
from watchers.workloads.workload import read_workload

_BUILT_IN_GROUPS = ("", "apps", "batch")


class Sources:
    def __init__(
        self, context: Context, inventory: Inventory, facts: Facts, intake: Intake, facts_changed: Callable[[], None]
    ) -> None:
        self._context, self._inventory, self._facts, self._intake = context, inventory, facts, intake
        self._scheduler_names = frozenset(context.settings.scheduler_names)
        self._facts_changed = facts_changed
        self._trained_by: dict[str, tuple[str, str]] = {}
        self.defaults = Defaults()
        context.state.devices.on_backed_change.append(self._backed_changed)
        self._redefaulted: set[str] = set()
        """Namespaces whose Workloads must be read again. The empty one stands for all."""
        self.mirrors: dict[Kind, Mirror] = {WORKLOADS: Mirror(self._workload, self._workloads_reached)}
        self.workloads = context.follow(WORKLOADS, self.mirrors[WORKLOADS])
        self.informers: list[Informer] = [self.workloads]
        for kind in KINDS:
            if kind not in (DEPLOYMENT, LEADER_WORKER_SET):  # Their pods speak for themselves.
                self.mirrors[kind.api] = mirror = Mirror(partial(self._member, kind))
                # Any suspended job may be kube-queue's.
                query = None if kind.suspend else {"labelSelector": kueue_keys.QUEUE_LABEL}
                optional = kind.group not in _BUILT_IN_GROUPS
                self.informers.append(context.follow(kind.api, mirror, optional=optional, query=query))
        workload_classes = RecordStore(lambda obj: Fields(obj).integer("value"), on_reached=facts_changed)
        pod_classes = RecordStore(read_priority_class, on_reached=facts_changed)
        facts.workload_classes, facts.pod_classes = workload_classes.records, pod_classes.records
        self.informers += [
            context.follow(WORKLOAD_PRIORITY_CLASSES, workload_classes),
            context.follow(PRIORITY_CLASSES, pod_classes, optional=False),
            *(context.follow(kind, NameSink(self._runtime, facts_changed)) for kind in RUNTIME_KINDS),
            context.follow(LIMIT_RANGES, NameSink(self._limit_range, self._read_again), optional=False),
            context.follow(RUNTIME_CLASSES, NameSink(self._runtime_class, self._read_again), optional=False),
            context.follow(STORAGE_CLASSES, NameSink(self._storage_class, self._read_again), optional=False),
        ]

    def served(self, kind: JobKind) -> bool:
        return any(each.kind == kind.api and getattr(each, "served", True) for each in self.informers)

    def _member(self, kind: JobKind, uid: str, obj: Object | None) -> None:
        self._inventory.put_member(kind, uid, obj)
        if kind.name == "JobSet" and (key := self._trained_by.pop(uid, None) or (obj and child_key(obj))):
            old = self._facts.runtimes.pop(key, None)
            if obj:
                self._trained_by[uid], self._facts.runtimes[key] = key, {"spec": obj.get("spec")}
            if self._facts.runtimes.get(key) != old:
                self._facts_changed()

    def _backed_changed(self) -> None:
        self.defaults.backed_by_dra = self._context.state.devices.backed
        self._redefaulted.add("")
        self._read_again()

    def _workload(self, uid: str, obj: Object | None) -> None:
        self._inventory.put_workload(uid, obj)
        if obj:
            self._intake.put(read_workload(obj, self._scheduler_names, wall(), self.defaults))
        else:
            self._intake.remove(uid)
        self._context.wake()

    def _workloads_reached(self, version: int) -> None:
        self._context.state.reservations.reach(version, Subject.WORKLOAD)
        self._context.wake()

    def _runtime(self, namespace: str, name: str, obj: Object | None) -> None:
        self._facts.runtimes.pop((namespace, name), None)
        if obj:
            self._facts.runtimes[namespace, name] = {"spec": obj.get("spec")}

    def _limit_range(self, namespace: str, name: str, obj: Object | None) -> None:
        if self.defaults.put_limit_range(namespace, name, obj):
            self._redefaulted.add(namespace)

    def _runtime_class(self, _: str, name: str, obj: Object | None) -> None:
        if self.defaults.put_runtime_class(name, obj):
            self._redefaulted.add("")

    def _storage_class(self, _: str, name: str, obj: Object | None) -> None:
        if self.defaults.put_storage_class(name, obj):
            self._redefaulted.add("")

    def _read_again(self) -> None:
        namespaces, self._redefaulted = self._redefaulted, set()
        for stored in list(self._inventory.workloads.values()) if namespaces else ():
            if "" in namespaces or stored.key[0] in namespaces:
                self._workload(stored.uid, unpack(stored.packed))
