"""Short ways to write nodes with cards and NUMA nodes, and pods that ask for them."""

import json

from tests.support.bench_objects import GPU, manifest, node, pod

MEM, CORE, COUNT = "aliyun.com/gpu-mem", "aliyun.com/gpu-core.percentage", "aliyun.com/gpu-count"
WHOLE, INDEX = "aliyun.com/gpu", "ALIYUN_COM_GPU_MEM_IDX"
PIN, STATUS = {"cpuset-scheduler": "true"}, "scheduling.koordinator.sh/resource-status"


def sharing(name="a", cards=2, size=16, *, cpu=64, order=None):
    labels = {"ack.node.gpu.placement": order} if order else {}
    return node(name, cpu, labels=labels, more={MEM: cards * size, COUNT: cards, CORE: cards * 100})


def share(name, memory, core=0, *, cards=None, card=None, cpu=1, **parts):
    """With `card`, another scheduler has put it on that card of node a."""
    parts |= {} if card is None else {"on": "a", "notes": {INDEX: str(card)}, "schedulerName": "other"}
    return pod(name, cpu, more={MEM: memory, CORE: core}, labels={COUNT: str(cards)} if cards else {}, **parts)


def config_map(name, labels=None, **data):
    data = {key: value if isinstance(value, str) else json.dumps(value) for key, value in data.items()}
    return manifest("ConfigMap", f"kube-system/{name}", labels, namespaced=True, apiVersion="v1", data=data)


def links(name="a", **data):
    return config_map(f"links-{name}", {"ack.node.gpu.schedule": "topology", "nodename": name}, **data)


def device(name="a", cards=8, *, failed=(), labels=None, notes=None):
    """Two cards to a PCIe switch and four to a NUMA node."""
    listed = [
        {"type": "gpu", "minor": n, "health": n not in failed, "resources": {"koordinator.sh/gpu-memory": "16Gi"}}
        | {"topology": {"socketID": n // 4, "nodeID": n // 4, "pcieID": str(n // 2 % 2)}}
        for n in range(cards)
    ]
    spec = {"devices": [*listed, {"type": "rdma", "minor": 9, "health": True}]}
    return manifest("Device", name, labels, notes, apiVersion="scheduling.koordinator.sh/v1alpha1", spec=spec)


def zones(name="a", *cpus, gpus=0, used=(), scope=None, numbered=True, notes=None):
    """CPUs are numbered as Linux does: the second threads of all cores come after the first."""
    cores = [zone for zone, count in enumerate(cpus) for _ in range(count // 2)]
    detail = [{"id": n, "core": n % len(cores), "socket": zone, "node": zone} for n, zone in enumerate(cores * 2)]
    notes = ({"node.koordinator.sh/cpu-topology": {"detail": detail}} if numbered else {}) | (notes or {})

    def figures(resource, amount, taken=0):
        return {"name": resource, "capacity": str(amount), "allocatable": str(amount), "available": str(amount - taken)}

    listed = [
        {"name": f"node-{n}", "type": "Node", "resources": [figures("cpu", count, dict(enumerate(used)).get(n, 0))]}
        for n, count in enumerate(cpus)
    ]
    for zone in listed if gpus else ():
        zone["resources"].append(figures(GPU, gpus))
    policy = {"topologyManagerPolicy": "single-numa-node" if scope else "none", "topologyManagerScope": scope or "pod"}
    fields = {"zones": listed, "attributes": [{"name": key, "value": value} for key, value in policy.items()]}
    notes = {key: json.dumps(value) for key, value in notes.items()}
    return manifest("NodeResourceTopology", name, None, notes, apiVersion="topology.node.k8s.io/v1alpha2", **fields)


def container(name="main", **limits):
    limits = {key: str(amount) for key, amount in limits.items()}
    return {"name": name, "image": "example.invalid/work", "resources": {"limits": limits, "requests": limits}}


def pinned(name, cpus, notes=None, **parts):
    return pod(name, notes=PIN | (notes or {}), containers=[container(cpu=cpus)], **parts)


def guaranteed(name, *cpus, **parts):
    return pod(name, containers=[container(f"c{n}", cpu=cpu, memory=1) for n, cpu in enumerate(cpus)], **parts)


def notes_of(bench, name):
    return bench.get(name)["metadata"]["annotations"]


def cpuset(notes):
    spans = [[int(end) for end in part.split("-")] for part in json.loads(notes[STATUS])["cpuset"].split(",")]
    return {cpu for span in spans for cpu in range(span[0], span[-1] + 1)}


def costs_nothing(bench):
    """Whether the events since the last run start nothing and wake nobody."""
    before = bench.evaluations
    return (bench.run(), bench.evaluations) == ({}, before)
