"""Manifests of dynamic resource allocation, and a bench that runs the real writer and plays the controller manager."""

from types import SimpleNamespace

from controlplane.controllers.device_sweeper import DeviceSweeper
from controlplane.kube.writers import devices
from tests.support.bench import Bench, key_of
from tests.support.bench_objects import manifest
from tests.support.bench_queues import kueue
from watchers.api.protocol import ApiError

API, DRIVER = "resource.k8s.io/v1", "gpu.example.com"
_TYPES = {int: "int", bool: "bool", str: "string"}


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name="gpu", driver=DRIVER, **spec):
    return manifest("DeviceClass", name, spec={"selectors": selectors(f'device.driver == "{driver}"')} | spec)


def device(name, memory=None, fields=None, **attributes):
    """`memory` is a quantity or a whole capacity."""
    typed = {key: value if type(value) is dict else {_TYPES[type(value)]: value} for key, value in attributes.items()}
    capacity = {"memory": memory if type(memory) is dict else {"value": str(memory)}} if memory else {}
    return {"name": name, "attributes": typed, "capacity": capacity} | (fields or {})


def published(on, *listed, name=None, pool=None, generation=1, slices=1, driver=DRIVER, **spec):
    """A slice on a node, or with None wherever `spec` says. A number stands for so many plain devices."""
    listed = [device(f"d{i}") for i in range(listed[0])] if listed and type(listed[0]) is int else list(listed)
    pool = {"name": pool or on or "fabric", "generation": generation, "resourceSliceCount": slices}
    spec |= {"driver": driver, "pool": pool, "devices": listed} | ({"nodeName": on} if on else {})
    return manifest("ResourceSlice", name or pool["name"], spec=spec)


def option(count=1, where=None, of="gpu", **fields):
    """With a count of None, all that match."""
    fields |= {"allocationMode": "All"} if count is None else {"count": count}
    return {"deviceClassName": of, "selectors": selectors(*filter(None, [where]))} | fields


def request(*arguments, name="gpu", **fields):
    return {"name": name, "exactly": option(*arguments, **fields)}


def first_of(*options, name="gpu"):
    return {"name": name, "firstAvailable": [each | {"name": f"alt{i}"} for i, each in enumerate(options)]}


def resource_claim(name, *requests, **more):
    spec = {"devices": {"requests": list(requests or [request()])} | more}
    return manifest("ResourceClaim", name, namespaced=True, spec=spec)


def claim_template(name, *requests, **more):
    spec = {"spec": resource_claim(name, *requests, **more)["spec"]}
    return manifest("ResourceClaimTemplate", name, namespaced=True, spec=spec)


def naming(*claims):
    """Keyword arguments for `pod`, as is `made_from`."""
    return {"resourceClaims": [{"name": each, "resourceClaimName": each} for each in claims]}


def made_from(template):
    return {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": template}]}


def allocated(claim, on, *names, users=(), **result):
    results = [{"request": "gpu", "driver": DRIVER, "pool": on, "device": name} | result for name in names]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    reserved = [{"resource": "pods", "name": uid, "uid": uid} for uid in users]
    return claim | {"status": {"allocation": allocation, "reservedFor": reserved}}


def finished(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("the bench's API never waits")


class DeviceBench(Bench):
    def __init__(self, *objects, **options):
        super().__init__(device_class(), *objects, **options)
        self.before_bind.append(self._prepare)
        self.writes = 0

    def run(self, errors=0):
        self.control()
        return super().run(errors)

    def control(self):
        """Makes claims from templates, and takes back those whose pods have left."""
        for pod in self.all("Pod"):
            for entry in () if pod["status"].get("resourceClaimStatuses") else pod["spec"].get("resourceClaims", ()):
                if template := self.get(entry.get("resourceClaimTemplateName"), "ResourceClaimTemplate"):
                    self._generate(pod, entry["name"], template)
        live = {pod["metadata"]["uid"] for pod in self.all("Pod") if pod["status"].get("phase") != "Succeeded"}
        live |= {
            obj["metadata"]["uid"] for obj in self.objects.values() if obj["kind"].startswith("scheduling.k8s.io/")
        }
        for claim in self.all("ResourceClaim"):
            reserved = claim.get("status", {}).get("reservedFor", [])
            kept = [each for each in reserved if each["uid"] in live]
            if kept != reserved and devices.FINALIZER in claim["metadata"].get("finalizers", ()):
                self.patch(key_of(claim), "ResourceClaim", status={"reservedFor": kept} if kept else None)
        return self

    def prepare(self, claim):
        return finished(devices.prepare(self, self.state, claim))

    def sweep(self):
        context = SimpleNamespace(
            api=self, state=self.state, owns=self._owns, may_write=lambda: True, reason=self.engine.backlog.reason
        )
        finished(DeviceSweeper(context).sweep())
        return self

    def status(self, claim):
        return self.get(claim, "ResourceClaim").get("status", {})

    def results(self, claim):
        return self.status(claim).get("allocation", {}).get("devices", {}).get("results", [])

    def given(self, claim):
        return sorted(each["device"] for each in self.results(claim))

    async def call(self, method, path, body=None, **_):
        namespace, plural, name = path.partition("/namespaces/")[2].split("/")[:3]
        kind, key = "Pod" if plural == "pods" else "ResourceClaim", f"{namespace}/{name}"
        if not (obj := self.get(key, kind)):
            raise ApiError(404, "not found")
        if method == "PATCH":
            if body["metadata"]["resourceVersion"] != obj["metadata"]["resourceVersion"]:
                raise ApiError(409, "conflict")
            self.writes += 1
            self.patch(key, kind, **body)
        return self.get(key, kind)

    def _prepare(self, claim):
        if not self.prepare(claim):
            assert self.control().prepare(claim)

    def _generate(self, pod, entry, template):
        name = f"{pod['metadata']['name']}-{entry}"
        claim = manifest("ResourceClaim", name, namespaced=True, spec=template["spec"]["spec"])
        claim["metadata"]["ownerReferences"] = [{"uid": pod["metadata"]["uid"], "controller": True}]
        self.patch(key_of(pod), status={"resourceClaimStatuses": [{"name": entry, "resourceClaimName": name}]})
        self.apply(claim)


WITH_DEVICES = kueue("q", {"any": {"cpu": 100, "deviceclass/gpu": 100}})
