"""Raw API objects as they come in a list: without apiVersion and kind."""

from watchers.readers.pod import read_pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
ACK = "pod-group.scheduling.sigs.k8s.io"
KOORDINATOR = "gang.scheduling.koordinator.sh"


def raw(name="x", labels=None, notes=None, meta=None, **fields):
    metadata = {"name": name, "namespace": "ns", "uid": f"uid-{name}", "resourceVersion": "7"}
    metadata |= {"creationTimestamp": "1970-01-02T00:00:00Z", "labels": labels or {}, "annotations": notes or {}}
    return {"metadata": metadata | (meta or {}), **fields}


def asks(cpu=None, more=None):
    return {"requests": ({} if cpu is None else {"cpu": str(cpu)}) | (more or {})}


def container(cpu=None, more=None, name="main", **fields):
    return {"name": name, "resources": asks(cpu, more), **fields}


def sidecar(cpu=None, **fields):
    return container(cpu, restartPolicy="Always", **fields)


def raw_pod(name="p", labels=None, notes=None, meta=None, status=None, **spec):
    spec = {"schedulerName": "rouse", "containers": [container(1)]} | spec
    return raw(name, labels, notes, meta, spec=spec, status=status or {})


def pod(**parts):
    return read_pod(raw_pod(**parts), {"rouse"})


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def term(key="zone", app="web", **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}} | fields


def spread(**fields):
    return term(maxSkew=2, whenUnsatisfiable="DoNotSchedule") | fields
