"""Short ways to write the manifests that the bench takes. A name may be `namespace/name`."""

import json

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
ACK = "pod-group.scheduling.sigs.k8s.io"
HOST, ZONE, GPU = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "nvidia.com/gpu"
BIND_COMPLETED, SELECTED_NODE = "pv.kubernetes.io/bind-completed", "volume.kubernetes.io/selected-node"
COSCHEDULING, VOLCANO = "scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"
DRIVER = "disk.example.com"


def manifest(kind, name, labels=None, notes=None, *, namespaced=False, **fields):
    namespace, _, name = name.rpartition("/")
    metadata = {"name": name, "labels": dict(labels or {}), "annotations": dict(notes or {})}
    return {"kind": kind, "metadata": metadata | ({"namespace": namespace or "ns"} if namespaced else {}), **fields}


def amounts(cpu, gpu, more):
    return {name: str(amount) for name, amount in ({"cpu": cpu, GPU: gpu} | (more or {})).items() if amount}


def node(name, cpu=4, gpu=0, *, zone=None, labels=None, more=None, features=(), **spec):
    labels = {HOST: name} | ({ZONE: zone} if zone else {}) | (labels or {})
    status = {"allocatable": {"pods": "110"} | amounts(cpu, gpu, more), "declaredFeatures": list(features)}
    return manifest("Node", name, labels, spec=spec, status=status)


def pod(name="p", cpu=1, gpu=0, *, app=None, labels=None, notes=None, more=None, on=None, ports=(), claims=(), **spec):
    """With `on`, the pod is bound already."""
    container = {"name": "main", "resources": {"requests": amounts(cpu, gpu, more)}, "ports": list(ports)}
    volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
    spec = {"schedulerName": "rouse", "containers": [container], "volumes": volumes} | spec
    labels = ({"app": app} if app else {}) | (labels or {})
    spec |= {"nodeName": on} if on else {}
    return manifest("Pod", name, labels, notes, namespaced=True, spec=spec, status={})


def namespace(name, **labels):
    return manifest("Namespace", name, labels)


def taint(key="t", effect="NoSchedule", value=""):
    return {"key": key, "effect": effect, "value": value}


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def node_terms(*terms):
    """Each term is a list of expressions."""
    return {"nodeSelectorTerms": [{"matchExpressions": list(term)} for term in terms]}


def on_nodes(*terms):
    return {"nodeAffinity": {REQUIRED: node_terms(*terms)}}


def term(app, key=ZONE, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}} | fields


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def far(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(app, key=ZONE, **fields):
    """Keyword arguments for `pod`."""
    return {"topologySpreadConstraints": [term(app, key, maxSkew=1, whenUnsatisfiable="DoNotSchedule") | fields]}


def gang(name, minimum, size=None, *, first=0, policy=None, together=(), **parts):
    """Pods `name-0` and on, declared by ACK's labels."""
    labels = {f"{ACK}/name": name.rpartition("/")[2], f"{ACK}/min-available": str(minimum)}
    labels |= {f"{ACK}/match-policy": policy} if policy else {}
    notes = {f"{ACK}/groups": json.dumps(list(together))} if together else {}
    return [pod(f"{name}-{first + i}", labels=labels, notes=notes, **parts) for i in range(size or minimum)]


def group(name, minimum, api=VOLCANO, **spec):
    return manifest(api, name, namespaced=True, spec={"minMember": minimum} | spec)


def members(name, role, size, api=VOLCANO, *, first=0, **parts):
    """Pods `name-role-0` and on, of a group object."""
    short = name.rpartition("/")[2]
    if api == VOLCANO:
        parts["notes"] = {"scheduling.k8s.io/group-name": short, "volcano.sh/task-spec": role}
    else:
        parts["labels"] = {"scheduling.x-k8s.io/pod-group": short}
    return [pod(f"{name}-{role}-{first + i}", **parts) for i in range(size)]


def claim(name="data", size=1, *, to=None, of="late", modes=("ReadWriteOnce",), notes=None, **spec):
    """With `to`, the claim is bound to that volume."""
    spec |= {"storageClassName": of, "accessModes": list(modes), "resources": {"requests": {"storage": str(size)}}}
    notes = (notes or {}) | ({BIND_COMPLETED: "yes"} if to else {})
    spec |= {"volumeName": to} if to else {}
    return manifest("PersistentVolumeClaim", name, None, notes, namespaced=True, spec=spec, status={})


def volume(name="pv", size=1, *, on=None, of="late", labels=None, phase="Available", driver=DRIVER, **spec):
    spec = {"storageClassName": of, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": str(size)}} | spec
    spec |= {"csi": {"driver": driver, "volumeHandle": name}} if driver else {}
    spec |= {"nodeAffinity": {"required": node_terms([expression(HOST, "In", on)])}} if on else {}
    return manifest("PersistentVolume", name, labels, spec=spec, status={"phase": phase})


def storage_class(name="late", provisioner=DRIVER, mode="WaitForFirstConsumer", zones=()):
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}] if zones else []
    provisioner = provisioner or "kubernetes.io/no-provisioner"
    return manifest("StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, allowedTopologies=allowed)


def storage_driver(tracks_capacity=True):
    return manifest("CSIDriver", DRIVER, spec={"storageCapacity": tracks_capacity})


def capacity(zone, size, **fields):
    fields |= {"storageClassName": "late", "nodeTopology": {"matchLabels": {ZONE: zone}}, "capacity": str(size)}
    return manifest("CSIStorageCapacity", zone, namespaced=True, **fields)


def attach_limit(name, count):
    return manifest("CSINode", name, spec={"drivers": [{"name": DRIVER, "allocatable": {"count": count}}]})


def attachment(name, on):
    spec = {"nodeName": on, "attacher": DRIVER, "source": {"persistentVolumeName": name}}
    return manifest("VolumeAttachment", name, spec=spec)
