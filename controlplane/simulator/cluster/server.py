"""Creates and deletes objects as an API server with Rouse's webhook does, and keeps the controllers' work list."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from functools import partial

import orjson

from cache.heap import KeyedHeap
from cache.model.queue import QueueRef, Via
from cache.model.selectors import matches
from controlplane.controllers.webhook.review import DeniedError, Review
from controlplane.controllers.webhook.suspending import DEFAULT_QUEUE, suspend_or_gate
from controlplane.controllers.workloads.decider import SYSTEM_NAMESPACES
from controlplane.kube.writers.timestamps import stamp
from controlplane.replica import Replica
from controlplane.runtime.pulse import wall
from controlplane.simulator.apiserver.rest import ApiServer
from controlplane.simulator.apiserver.store import Name, Store, name_of
from watchers.api.kinds import PODS, STORAGE_CLASSES
from watchers.api.protocol import Api, Kind, Object
from watchers.informers.sharing import Selection
from watchers.manifests.defaulting import ClusterDefaults, NotStoredError, fill_in
from watchers.readers.fields import Fields
from watchers.readers.kueue_keys import QUEUE_LABEL
from watchers.workloads.kinds import kind_of
from watchers.workloads.progress import pod_finished

Action = Callable[[], None]

_GRACE = 30
_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"


class MemoryServer(ApiServer):
    def __init__(self, store: Store, replica: Replica, api: Api, *, webhook: bool) -> None:
        super().__init__(store)
        self.state, self._settings, self._api, self._webhook = replica.state, replica.settings, api, webhook
        _, self.facts, defaults = replica.controllers.workloads.known
        self._around = ClusterDefaults(
            self.facts.pod_classes, self.facts.workload_classes, defaults, self._storage_class
        )
        self.on_work: Action = lambda: None
        """Called when something is noted for now or for later."""
        self._work = OrderedDict[Hashable, Action]()
        self._times = KeyedHeap[Hashable, float]()
        self._timed: dict[Hashable, Action] = {}

    def soon(self, key: Hashable, action: Action) -> None:
        self._work[key] = action
        self.on_work()

    def at(self, key: Hashable, time: float, action: Action) -> None:
        self._times.put(key, time)
        self._timed[key] = action
        self.on_work()

    def cancel(self, key: Hashable) -> None:
        self._times.discard(key)
        self._timed.pop(key, None)

    @property
    def has_work(self) -> bool:
        return bool(self._work)

    @property
    def next_time(self) -> float | None:
        return first[0] if (first := self._times.first()) else None

    def drain(self) -> None:
        while self._work:
            self._work.popitem(last=False)[1]()

    def run_timers(self, until: float) -> None:
        while (first := self._times.first()) and first[0] <= until:
            self._times.discard(first[1])
            self._timed.pop(first[1])()

    def list(self, kind: Kind, selection: Selection, query: Mapping[str, str]) -> Object:
        return {"metadata": {"resourceVersion": str(self.store.version)}, "items": []}

    def create(self, kind: Kind, given: Object, *, stored: bool = False) -> Object:
        """Store a copy of the object with its defaults, after the webhook unless `stored`. Raise NotStoredError if it
        is refused."""
        obj = orjson.loads(orjson.dumps(given))
        metadata = obj["metadata"]
        metadata["uid"] = metadata.get("uid") or self.store.new_uid(obj["kind"], name_of(obj))
        metadata.setdefault("creationTimestamp", stamp(wall()))
        if not stored:
            self._review(kind, obj)
        fill_in(kind, obj, self._around, stored=stored)
        return self.store.put(kind, obj)

    def delete(self, kind: Kind, name: Name) -> None:
        """Delete the object. A running pod goes only after its whole grace period."""
        obj = self.store.get(kind, name)
        if obj is None or (kind == PODS and "deletionTimestamp" in obj["metadata"]):
            return
        runs = kind == PODS and obj["spec"].get("nodeName") and not pod_finished(Fields(obj))
        if runs and (grace := Fields(obj["spec"]).integer("terminationGracePeriodSeconds", _GRACE, least=0)):
            marks = {"deletionTimestamp": stamp(wall() + grace), "deletionGracePeriodSeconds": grace}
            self.store.patch(kind, name, {"metadata": marks})
            self.at(("gone", name), int(wall()) + grace, partial(self.store.remove, kind, name))
        else:
            self.store.remove(kind, name)

    def _review(self, kind: Kind, obj: Object) -> None:
        job_kind, namespace = kind_of(obj["apiVersion"], obj["kind"]), name_of(obj)[0]
        # Without the webhook the controller itself stops a job that has a switch, which comes to the same.
        if not job_kind or namespace in SYSTEM_NAMESPACES or not (self._webhook or job_kind.suspend):
            return
        default = QueueRef(Via.LOCAL_QUEUE, namespace, DEFAULT_QUEUE)
        labels, settings = self.state.affinity.namespaces.get(namespace, {}), self._settings
        managed = settings.manage_jobs_without_queue_name and matches(settings.managed_namespaces, labels)
        defaults = bool(self._webhook and (managed or (job_kind.suspend and self.state.queues.route(default))))
        if not (defaults or QUEUE_LABEL in obj["metadata"].get("labels", ())):
            return
        review = Review(obj["metadata"]["uid"], kind, obj["kind"], namespace, Fields(obj), None)
        try:
            suspend_or_gate(self._api, review, lambda *_: False, default_queue=defaults).send(None)
        except StopIteration:  # The API in memory never makes it wait.
            return
        except DeniedError as error:
            raise NotStoredError(str(error)) from None

    def _storage_class(self) -> str:
        classes = self.store.objects[STORAGE_CLASSES].items()
        defaults = [
            name for (_, name), each in classes if each["metadata"].get("annotations", {}).get(_IS_DEFAULT) == "true"
        ]
        return defaults[-1] if defaults else ""
