"""Manifests in, binds out: the real readers, view and engine, with a dictionary for a cluster and a clock to set."""

import time
from random import Random
from weakref import WeakKeyDictionary

import orjson

from cache.model import storage as stored
from cache.model.gang import GroupApi
from cache.model.pod import NEXT_MEMBER_ANNOTATION, NEXT_MEMBER_FORMAT
from cache.model.quota_rules import QuotaRules
from cache.model.workload import Subject
from cache.state.cache import ClusterCache
from controlplane.kube.writers import allocations
from controlplane.planning.policy import Policy
from controlplane.planning.preemption.victim_groups import is_present
from controlplane.scheduler.engine import Engine
from tests.support.bench_objects import BIND_COMPLETED, SELECTED_NODE, VOLCANO, volume
from tests.support.queue_keys import queue_key
from watchers.feed import SOURCES
from watchers.queues.catalog import Catalog
from watchers.readers import storage
from watchers.readers.allocation import vgpu
from watchers.readers.cluster import read_budget, read_namespace, read_priority_class
from watchers.readers.gangs import gang_key, read_pod_group
from watchers.readers.node import read_node
from watchers.readers.pod import read_pod
from watchers.workloads.admission import admission_of
from watchers.workloads.workload import read_workload

GANG_DEADLINE = 60
EPOCH = 1_893_456_000
_CATALOGS = WeakKeyDictionary()
_MOST_STEPS, _MOST_ROUNDS = 2000, 200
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


def show(state, obj, present=True):
    """What a watch does with an event."""
    kind, key = obj["kind"], key_of(obj)
    if kind == "Pod":
        state.put_pod(read_pod(obj, {"rouse"})) if present else state.remove_pod(obj["metadata"]["uid"])
    elif kind == "Node":
        state.cards.publish(f"Node {key}", cards := vgpu.read_cards(obj) if present else None)
        node = read_node(obj)
        state.nodes.put(vgpu.with_shares(node, cards) if cards else node) if present else state.nodes.remove(key)
    elif kind == "Namespace":
        state.put_namespace(key, read_namespace(obj) if present else None)
    elif kind == "PriorityClass":
        state.put_priority_class(key, read_priority_class(obj) if present else None)
    elif kind == "PodDisruptionBudget":
        state.put_budget(*key.split("/"), read_budget(obj) if present else None)
    elif kind == "Workload":
        uid = obj["metadata"]["uid"]
        state.put_workload(read_workload(obj, {"rouse"}, state.now)) if present else state.remove_workload(uid)
    elif filed_as := queue_key(obj):
        catalog = _catalog_of(state)
        catalog.file(filed_as, obj) if present else catalog.drop(filed_as)
    elif source := next((each for each in SOURCES if each.noun == kind), None):
        source.store(state, key, obj if present else None)
    elif kind in _STORAGE:
        record, read = _STORAGE[kind]
        state.storage.put(record, key, read(obj) if present else None)
    else:
        api = GroupApi(kind)
        state.put_group(gang_key(obj, api), api, read_pod_group(obj, api) if present else None)


def _catalog_of(state):
    if state not in _CATALOGS:
        _CATALOGS[state] = Catalog()
        state.queues.source = _CATALOGS[state].take
    return _CATALOGS[state]


def stamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(EPOCH + seconds))


def _short(record):
    return f"{record.namespace}/{record.name}".removeprefix("ns/")


def _flat(objects):
    return [obj for each in objects for obj in ([each] if isinstance(each, dict) else _flat(each))]


def _merged(old, patch):
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    merged = (old or {}) | {key: _merged((old or {}).get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


_NO_RULES = QuotaRules()


class Bench:
    def __init__(self, *objects, watchdog=0, peers=(), half_life=0, rules=_NO_RULES, **policy):
        """`peers` are the shards of another replica."""
        self.objects, self.now, self.peers = {}, 0.0, set(peers)
        self.evicted = []
        """The names of the victims, in order."""
        self.told = {}
        """By a victim's name, its ground and its message."""
        self.before_bind = []
        """Functions of a claim, for what a worker writes first."""
        self.lingering = set()
        """The names of victims that do not leave."""
        self._version, self._half_life, self._rules = 0, half_life, rules
        self._settings = {"policy": Policy(**policy), "watchdog": watchdog, "unix_time": lambda now: EPOCH + now}
        self._settings["clock"] = lambda: self.now
        self.restart()
        self.apply(objects)

    def restart(self, order=list):
        """A new replica, without the ledger. Its engine looks at the view after each object that is listed."""
        self.state = ClusterCache(half_life=self._half_life, quota_rules=self._rules)
        self.engine = Engine(
            self.state, identity="me", owns=self._owns, gang_deadline=GANG_DEADLINE, rng=Random(0), **self._settings
        )
        for obj in order(self.objects.values()):
            show(self.state, obj)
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
            born = old["metadata"]["creationTimestamp"] if old else stamp(self.now)
            stamps = {"uid": uid, "resourceVersion": str(self._version), "creationTimestamp": born}
            obj = self.objects[obj["kind"], key_of(obj)] = obj | {"metadata": obj["metadata"] | stamps}
            show(self.state, obj)
        return self

    def patch(self, name, kind="Pod", **patch):
        return self.apply(_merged(self.get(name, kind), patch))

    def delete(self, *names, kind="Pod"):
        for name in names:
            show(self.state, self.objects.pop((kind, key_of(self.get(name, kind)))), present=False)
        return self

    def finish(self, *names, phase="Succeeded"):
        for name in names:
            self.patch(name, status={"phase": phase})
        return self

    def terminate(self, *names):
        for name in names:
            self.patch(name, metadata={"deletionTimestamp": stamp(self.now)})
        return self

    def wait(self, seconds):
        self.now += seconds
        self.state.advance(EPOCH + self.now)
        return self

    def decide(self):
        """Plans until nothing is awake. The claims stay open."""
        self.release(*self.state.reservations.outdated.values())
        self.engine.absorb(self.now)
        claims = []
        for _ in range(_MOST_STEPS):
            if (made := self.engine.step(self.now)) is None:
                self.engine.transaction.commit()
                return claims
            claims += made
        raise AssertionError("the engine never comes to rest")

    def search_on(self):
        """Gives every search that has reached a limit all the rounds that are due."""
        while (first := self.engine.backlog.unfinished.first()) and first[0] <= self.now:
            search, finish = self.engine.searches.begin(first[1])
            finish(orjson.loads(orjson.dumps(search())), self.now)
        return self

    def release(self, *claims):
        for claim in claims:
            self.state.reservations.remove(claim)
        return self

    def bind(self, *claims):
        for claim in claims:
            if claim.admission:
                self._admit(claim)
                continue
            for choice in claim.volumes:
                self._bind_volume(choice, claim.node)
            notes = {NEXT_MEMBER_ANNOTATION: NEXT_MEMBER_FORMAT + claim.next_member} if claim.next_member else {}
            for hook in self.before_bind:
                hook(claim)
            notes |= allocations.annotations(self.state, claim) if claim.allocations else {}
            patch = {"metadata": {"annotations": notes}, "spec": {"nodeName": claim.node}}
            patch["status"] = {"conditions": [self._condition("PodScheduled")]}
            self.patch(f"{claim.namespace}/{claim.name}", **patch)
        return self

    def run(self, errors=0):
        """Plans, binds and evicts until all is quiet. Returns the node of each pod that it has bound, and the queue of
        each workload that it has admitted."""
        bound, errors = {}, self.engine.tallies.errors + errors
        for _ in range(_MOST_ROUNDS):
            claims = self.decide()
            self.bind(*claims)
            started = [claim for claim in claims if claim.subject is not Subject.GROUP]
            bound |= {_short(claim): claim.admission.queue if claim.admission else claim.node for claim in started}
            if not (self._evict() or claims):
                break
        else:
            raise AssertionError("evictions never end")
        evaluations = self.evaluations
        for _ in range(_QUIET_ROUNDS):
            assert (self.decide(), self.evaluations) == ([], evaluations)
        assert self.engine.tallies.errors == errors
        return bound

    @property
    def evaluations(self):
        return self.engine.tallies.evaluations

    @property
    def running(self):
        """The names of the pods that are bound and of the workloads that are admitted."""
        pods = [pod for pod in self.state.pods.values() if pod.node and not pod.finished]
        return {_short(each) for each in (*pods, *(w for w in self.state.workloads.by_uid.values() if w.admission))}

    def admission(self, name):
        return self.state.workloads.by_uid[self.job_key(name)].admission

    def hold(self, name):
        return self.state.reservations.by_job.get(self.job_key(name))

    def job_key(self, name):
        if whole := self.get(name, "Workload") or (not self.get(name) and self.get(name, VOLCANO)):
            return whole["metadata"]["uid"]
        return self.state.gangs.job_key(self.state.pods[self.get(name)["metadata"]["uid"]])

    def why(self, name="p"):
        return self.engine.backlog.reason(self.job_key(name))

    def _owns(self, shard):
        return shard not in self.peers

    def _condition(self, kind):
        return {"type": kind, "status": "True", "reason": kind, "lastTransitionTime": stamp(self.now)}

    def _admit(self, claim):
        if claim.subject is Subject.GROUP:
            self.patch(_short(claim), VOLCANO, status={"phase": "Inqueue"})
        else:
            conditions = [self._condition("QuotaReserved"), self._condition("Admitted")]
            self.patch(
                _short(claim), "Workload", status={"admission": admission_of(claim.admission), "conditions": conditions}
            )

    def _evict(self):
        """A victim leaves at once, unless it lingers. A workload then waits again."""
        state, before = self.state, len(self.evicted)
        victims = {
            victim.uid: victim
            for hold in state.reservations.by_job.values()
            for victim in hold.victims
            if victim.reason
        }
        for victim in [victim for victim in victims.values() if is_present(state, victim)]:
            pod, workload = state.pods.get(victim.uid), state.workloads.by_uid.get(victim.uid)
            if pod.terminating if pod else workload.evicted_at:
                continue
            self.evicted.append(name := _short(pod or workload))
            self.told[name] = victim.reason, victim.message
            if pod:
                self.terminate(name) if name in self.lingering else self.delete(name)
            elif name in self.lingering:
                conditions = [*self.get(name, "Workload")["status"]["conditions"], self._condition("Evicted")]
                self.patch(name, "Workload", status={"conditions": conditions})
            else:
                self.delete(*map(_short, list(state.workloads.pods_of(workload).values())))
                self.patch(name, "Workload", status=None)
        return len(self.evicted) > before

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
