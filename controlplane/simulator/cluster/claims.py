"""Stands in for the controllers of volume claims and resource claims, and for every provisioner."""

from dataclasses import replace
from functools import partial

from cache.model.devices import FINALIZER
from cache.model.storage import VolumeClaim
from cache.state.nodes.free_volumes import FreeVolumes
from controlplane.controllers.workloads.draft import owner_reference
from controlplane.simulator.apiserver.store import Name, name_of
from controlplane.simulator.cluster.kubelets import FINISHED
from controlplane.simulator.cluster.server import MemoryServer
from watchers.api.kinds import PODS, STORAGE_CLASSES, STORAGE_NODES, VOLUME_CLAIMS, VOLUMES
from watchers.api.protocol import Kind, Object
from watchers.readers.allocation.devices import RESOURCE_CLAIMS
from watchers.readers.devices import extended
from watchers.readers.fields import Fields
from watchers.workloads.podsets import descend

_TEMPLATES = Kind(RESOURCE_CLAIMS.api_version, "resourceclaimtemplates")


class PodClaims:
    """Makes the claims that a pod's templates call for, and takes back what a pod had once it has ended."""

    def __init__(self, server: MemoryServer) -> None:
        self._server, self._store = server, server.store
        self._store.listen(PODS, self._changed)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        pod = new or old or {}
        has_claims = pod["spec"].get("resourceClaims") or extended.STATUS in pod["status"]
        if not (has_claims or any("ephemeral" in v for v in pod["spec"].get("volumes", ()))):
            return
        if new is None or new["status"].get("phase") in FINISHED:
            self._server.soon(("release", pod["metadata"]["uid"]), partial(self._release, pod))
        elif old is None:
            self._server.soon(("claims", name_of(pod)), partial(self._make, pod))

    def _make(self, pod: Object) -> None:
        (namespace, name), spec = name_of(pod), Fields(pod["spec"])
        for volume in spec.children("volumes"):
            if volume.has("ephemeral"):
                wanted = descend(volume, ("ephemeral", "volumeClaimTemplate", "spec"))
                self._own(pod, VOLUME_CLAIMS, "PersistentVolumeClaim", f"{name}-{volume.text('name')}", wanted)
        made = {each.text("name"): each.raw for each in Fields(pod["status"]).children("resourceClaimStatuses")}
        for entry in spec.children("resourceClaims"):
            template, key = (namespace, entry.text("resourceClaimTemplateName")), entry.text("name")
            if "/".join(template) in self._server.state.devices.templates and key not in made:
                made[key] = {"name": key, "resourceClaimName": f"{name}-{key}"}
                self._from_template(pod, f"{name}-{key}", template)
        if made:
            self._store.patch(PODS, (namespace, name), {"status": {"resourceClaimStatuses": list(made.values())}})

    def _from_template(self, pod: Object, name: str, template: Name) -> None:
        obj, devices = self._store.get(_TEMPLATES, template), self._server.state.devices
        self._own(pod, RESOURCE_CLAIMS, "ResourceClaim", name, descend(Fields(obj or {}), ("spec", "spec")))
        # Of a live cluster's template there is only the record.
        if obj is None and (record := devices.record(key := f"{template[0]}/{name}")):
            devices.put_claim(key, replace(record, spec=devices.templates["/".join(template)]))

    def _own(self, pod: Object, kind: Kind, noun: str, name: str, spec: Fields) -> None:
        owners = [owner_reference(pod, controls=True)]
        metadata = {"namespace": name_of(pod)[0], "name": name, "ownerReferences": owners}
        claim = {"apiVersion": kind.api_version, "kind": noun, "metadata": metadata, "spec": spec.raw}
        if not self._store.get(kind, name_of(claim)):
            self._server.create(kind, claim)

    def _release(self, pod: Object) -> None:
        (namespace, name), uid, spec = name_of(pod), pod["metadata"]["uid"], Fields(pod["spec"])
        status = Fields(pod["status"])
        made = *status.children("resourceClaimStatuses"), status.child(extended.STATUS)
        named = [
            (RESOURCE_CLAIMS, each.text("resourceClaimName")) for each in (*spec.children("resourceClaims"), *made)
        ]
        named += [(VOLUME_CLAIMS, f"{name}-{each.text('name')}") for each in spec.children("volumes")]
        for kind, key in named:
            claim = Fields(self._store.get(kind, (namespace, key)) or {})
            metadata, users = claim.child("metadata"), claim.child("status").children("reservedFor")
            kept = [each.raw for each in users if each.text("uid") != uid]
            if any(each.text("uid") == uid for each in metadata.children("ownerReferences")):
                self._store.remove(kind, (namespace, key))
            elif len(kept) < len(users) and (kept or FINALIZER not in metadata.texts("finalizers")):
                self._store.patch(kind, (namespace, key), {"status": {"reservedFor": kept}})
            elif len(kept) < len(users):
                self._store.patch(kind, (namespace, key), {"metadata": {"finalizers": None}, "status": None})


class Volumes:
    """Binds claims, and provisions at once whatever is asked of a class that has a provisioner."""

    def __init__(self, server: MemoryServer) -> None:
        self._server, self._store, self._storage = server, server.store, server.state.storage
        self._store.listen(VOLUME_CLAIMS, self._claim_changed)
        self._store.listen(VOLUMES, self._volume_changed)

    def _claim_changed(self, old: Object | None, new: Object | None) -> None:
        if new:
            self._look_at(name_of(new))

    def _volume_changed(self, old: Object | None, new: Object | None) -> None:
        claim = descend(Fields(new or {}), ("spec", "claimRef"))
        if claim.raw:
            self._look_at((claim.text("namespace"), claim.text("name")))

    def _look_at(self, name: Name) -> None:
        self._server.soon(("volume", name), partial(self._bind, name))

    def _bind(self, name: Name) -> None:
        claim = self._storage.claims.get("/".join(name))
        if claim is None or claim.bound or claim.unusable or not (volume := self._volume_for(claim)):
            return
        reference = {"namespace": name[0], "name": name[1], "uid": claim.uid}
        self._store.patch(VOLUMES, ("", volume), {"spec": {"claimRef": reference}, "status": {"phase": "Bound"}})
        bound = {"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "status": {"phase": "Bound"}}
        self._store.patch(VOLUME_CLAIMS, name, bound | {"spec": {"volumeName": volume}})

    def _volume_for(self, claim: VolumeClaim) -> str:
        storage = self._storage
        if claim.volume:
            named = storage.volumes.get(claim.volume)
            return claim.volume if named and named.claim in ("", claim.key) else ""
        for each in storage.volumes_by_claim.get(claim.key, {}).values():
            if each.claim_uid in ("", claim.uid):
                return each.name
        of_class = storage.classes.get(claim.storage_class)
        if of_class and of_class.waits_for_pod:
            return self._provision(claim, of_class.provisioner) if claim.selected_node else ""
        free = (
            v
            for v in storage.volumes.values()
            if v.available and not v.claim and v.storage_class == claim.storage_class
        )
        shelf = FreeVolumes(free, self._server.state.nodes.traits)
        for index in shelf.suitable(claim, ()).nonzero()[0]:
            return shelf.volumes[int(index)].name
        return self._provision(claim, of_class.provisioner) if of_class and of_class.provisioner else ""

    def _provision(self, claim: VolumeClaim, driver: str) -> str:
        name = f"pvc-{claim.uid}"
        spec: Object = {"storageClassName": claim.storage_class, "capacity": {"storage": claim.size}}
        spec |= {"accessModes": sorted(claim.access_modes), "csi": {"driver": driver, "volumeHandle": name}}
        if reach := self._reach(claim, driver):
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": reach}]}}
        self._server.create(
            VOLUMES, {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}
        )
        return name

    def _reach(self, claim: VolumeClaim, driver: str) -> list[Object]:
        """Return the chosen node's domain, by the driver's keys or else the class's.

        With no node, the class's first."""
        terms = Fields(self._store.get(STORAGE_CLASSES, ("", claim.storage_class)) or {}).children("allowedTopologies")
        allowed = {
            each.text("key"): each.texts("values")[:1]
            for term in terms[:1]
            for each in term.children("matchLabelExpressions")
        }
        if node := self._server.state.nodes.get(claim.selected_node):
            drivers = Fields(self._store.get(STORAGE_NODES, ("", node.name)) or {}).child("spec").children("drivers")
            own = [key for each in drivers if each.text("name") == driver for key in each.texts("topologyKeys")]
            allowed = {key: (node.labels[key],) for key in own or allowed if key in node.labels}
        return [{"key": key, "operator": "In", "values": list(values)} for key, values in allowed.items()]
