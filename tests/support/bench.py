"""Manifests in, binds out: the real readers, view and engine, with a dictionary for a cluster and a clock to set."""

from random import Random

from cache.model import storage as stored
from cache.model.gang import GroupApi
from cache.model.pod import NEXT_MEMBER_ANNOTATION, NEXT_MEMBER_FORMAT
from cache.view.view import View
from controlplane.scheduling.engine import Engine
from tests.support.bench_objects import BIND_COMPLETED, SELECTED_NODE, volume
from watchers.readers import storage
from watchers.readers.cluster import read_namespace, read_priority_class
from watchers.readers.gangs import gang_key, read_pod_group
from watchers.readers.node import read_node
from watchers.readers.pod import read_pod

GANG_DEADLINE = 60
_MOST_STEPS = 2000
_QUIET_ROUNDS = 3
_STORAGE = {
    "PersistentVolumeClaim": (stored.VolumeClaim, storage.read_volume_claim),
    "PersistentVolume": (stored.Volume, storage.read_volume),
    "StorageClass": (stored.StorageClass, storage.read_storage_class),
    "CSIDriver": (stored.StorageDriver, storage.read_storage_driver),
    "CSIStorageCapacity": (stored.StorageCapacity, storage.read_storage_capacity),
    "CSINode": (stored.AttachLimits, storage.read_attach_limits),
    "VolumeAttachment": (stored.Attachment, storage.read_attachment),
}


def key_of(obj):
    metadata = obj["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if "namespace" in metadata else metadata["name"]


def show(view, obj, present=True):
    """What a watch does with an event."""
    kind, key = obj["kind"], key_of(obj)
    if kind == "Pod":
        view.put_pod(read_pod(obj, {"rouse"})) if present else view.remove_pod(obj["metadata"]["uid"])
    elif kind == "Node":
        view.nodes.put(read_node(obj)) if present else view.nodes.remove(key)
    elif kind == "Namespace":
        view.put_namespace(key, read_namespace(obj) if present else None)
    elif kind == "PriorityClass":
        view.put_priority_class(key, read_priority_class(obj) if present else None)
    elif kind in _STORAGE:
        record, read = _STORAGE[kind]
        view.storage.put(record, key, read(obj) if present else None)
    else:
        api = GroupApi(kind)
        view.put_group(gang_key(obj, api), api, read_pod_group(obj, api) if present else None)


def _flat(objects):
    return [obj for each in objects for obj in ([each] if isinstance(each, dict) else _flat(each))]


def _merged(old, patch):
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    merged = (old or {}) | {key: _merged((old or {}).get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


class Bench:
    def __init__(self, *objects, placement="binpack", watchdog=0, peers=()):
        """`peers` are the namespaces in another replica's shards."""
        self.objects, self.now, self.peers = {}, 0.0, set(peers)
        self._version, self._settings = 0, {"placement": placement, "watchdog": watchdog}
        self.restart()
        self.apply(objects)

    def restart(self, order=list):
        """A new replica, without the ledger. Its engine looks at the view after each object that is listed."""
        self.view = View()
        self.engine = Engine(
            self.view, identity="me", owns=self._owns, gang_deadline=GANG_DEADLINE, rng=Random(0), **self._settings
        )
        for obj in order(self.objects.values()):
            show(self.view, obj)
            self.engine.absorb(self.now)

    def get(self, name, kind="Pod"):
        return self.objects.get((kind, name)) or self.objects.get((kind, f"ns/{name}"))

    def all(self, kind):
        return [obj for obj in self.objects.values() if obj["kind"] == kind]

    def apply(self, *objects):
        for obj in _flat(objects):
            self._version += 1
            old = self.objects.get((obj["kind"], key_of(obj)))
            uid = old["metadata"]["uid"] if old else f"uid-{self._version}"
            stamps = {"uid": uid, "resourceVersion": str(self._version), "creationTimestamp": "2030-01-01T00:00:00Z"}
            obj = self.objects[obj["kind"], key_of(obj)] = obj | {"metadata": obj["metadata"] | stamps}
            show(self.view, obj)
        return self

    def patch(self, name, kind="Pod", **patch):
        return self.apply(_merged(self.get(name, kind), patch))

    def delete(self, *names, kind="Pod"):
        for name in names:
            show(self.view, self.objects.pop((kind, key_of(self.get(name, kind)))), present=False)
        return self

    def finish(self, *names, phase="Succeeded"):
        for name in names:
            self.patch(name, status={"phase": phase})
        return self

    def terminate(self, *names):
        for name in names:
            self.patch(name, metadata={"deletionTimestamp": "2030-01-01T00:00:00Z"})
        return self

    def wait(self, seconds):
        self.now += seconds
        return self

    def decide(self):
        """Plans until nothing is awake. The claims stay open."""
        self.release(*self.view.dead_claims.values())
        self.engine.absorb(self.now)
        claims = []
        for _ in range(_MOST_STEPS):
            if (made := self.engine.step(self.now)) is None:
                return claims
            claims += made
        raise AssertionError("the engine never comes to rest")

    def release(self, *claims):
        for claim in claims:
            self.view.release(claim.uid, claim.version)
        return self

    def bind(self, *claims):
        for claim in claims:
            for choice in claim.volumes:
                self._bind_volume(choice, claim.node)
            notes = {NEXT_MEMBER_ANNOTATION: NEXT_MEMBER_FORMAT + claim.next_member} if claim.next_member else {}
            patch = {"metadata": {"annotations": notes}, "spec": {"nodeName": claim.node}}
            self.patch(f"{claim.namespace}/{claim.name}", **patch)
        return self

    def run(self, errors=0):
        """Plans and binds until all is quiet. Returns the node of each pod that it has bound."""
        bound, errors = {}, self.engine.tallies.errors + errors
        while claims := self.decide():
            self.bind(*claims)
            bound |= {f"{claim.namespace}/{claim.name}".removeprefix("ns/"): claim.node for claim in claims}
        evaluations = self.evaluations
        for _ in range(_QUIET_ROUNDS):
            assert (self.decide(), self.evaluations) == ([], evaluations)
        assert self.engine.tallies.errors == errors
        return bound

    @property
    def evaluations(self):
        return self.engine.tallies.evaluations

    def job_key(self, name):
        return self.view.gangs.job_key(self.view.pods[self.get(name)["metadata"]["uid"]])

    def why(self, name="p"):
        return self.engine.backlog.reason(self.job_key(name))

    def _owns(self, shard):
        return shard not in self.peers

    def _bind_volume(self, choice, node):
        wanted = self.get(choice.claim, "PersistentVolumeClaim")
        if BIND_COMPLETED in wanted["metadata"]["annotations"]:
            return
        name, notes = choice.volume or f"pv-{wanted['metadata']['uid']}", {BIND_COMPLETED: "yes"}
        if not choice.volume:
            notes[SELECTED_NODE] = node
            self.apply(volume(name, on=node, of=wanted["spec"]["storageClassName"]))
        owner = {field: wanted["metadata"][field] for field in ("namespace", "name", "uid")}
        self.patch(name, "PersistentVolume", spec={"claimRef": owner}, status={"phase": "Bound"})
        self.patch(choice.claim, "PersistentVolumeClaim", metadata={"annotations": notes}, spec={"volumeName": name})
