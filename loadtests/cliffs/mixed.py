"""Six hours of a cluster that fills up and builds a backlog, in which each job has a random kind and a random few of
the features."""

from collections.abc import Callable
from random import Random

from controlplane.kube.labels import OUTAGES
from controlplane.sandbox.manifests import GPU, HOSTNAME, RACK, gang, pod
from loadtests.objects import BLOCK, GROUP_NAME, at, manifest, pod_group, priority_class, wired_nodes
from loadtests.queues import FLAVOR, kueue_queues, queued_job, volcano_queue
from watchers.api.protocol import Object

SECONDS = 6 * 3600
_TEAMS, _JOBS_A_NODE, _LOAD = 8, 6, 1.6
_DRA, _DRIVER, _SHARED = "resource.k8s.io/v1", "nic.example.com", "aliyun.com/gpu-mem"
_SIZES = {(1, 1): 40, (1, 2): 15, (1, 4): 15, (1, 8): 12, (2, 8): 8, (4, 4): 5, (4, 8): 3, (8, 8): 2}
"""Weights, by pods and GPUs for each."""
_AMPLE = dict.fromkeys(("cpu", "memory", _SHARED, "deviceclass/nic"), "100T")
_RECLAIMS = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}


def mixed(nodes: int, seed: int) -> list[Object]:
    rng, count = Random(seed), _JOBS_A_NODE * nodes
    sizes, lengths = (
        rng.choices(list(_SIZES), list(_SIZES.values()), k=count),
        [rng.lognormvariate(0, 1) for _ in range(count)],
    )
    unit = (
        _LOAD
        * nodes
        * 8
        * SECONDS
        / sum(pods * gpus * length for (pods, gpus), length in zip(sizes, lengths, strict=True))
    )
    made = _cluster(nodes, rng)
    for index, ((pods, gpus), length) in enumerate(zip(sizes, lengths, strict=True)):
        name, team = f"job-{index}", f"team-{min(_TEAMS - 1, int(rng.expovariate(0.4)))}"
        template = pod(name, namespace=team, gpus=gpus, run_for=f"{1 + int(length * unit)}s", labels={"job": name})
        template["metadata"]["annotations"]["rouse.scheduler/user"] = f"user-{rng.randrange(20)}"
        for feature in rng.sample(_FEATURES, rng.randrange(4)):
            feature(template)
        made += at(index * SECONDS / count, rng.choice(_KINDS)(template, pods))
    return made


def _cluster(count: int, rng: Random) -> list[Object]:
    made = [*wired_nodes(count), FLAVOR, priority_class("urgent", 100), manifest(_DRA, "DeviceClass", "nic", spec={})]
    for index, node in enumerate(made[:count]):
        name = node["metadata"]["name"]
        if index % 16 == 0:
            node["spec"]["taints"] = [{"key": "spot", "effect": "NoSchedule"}]
        if index % 50 == 7:
            node["metadata"]["annotations"] = {OUTAGES: f"{rng.randrange(1, 300)}m+30m"}
        for room in (node["status"]["capacity"], node["status"]["allocatable"]):
            room |= {_SHARED: "160", "aliyun.com/gpu-count": "2"}
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": _DRIVER, "nodeName": name, "pool": pool, "devices": [{"name": f"nic-{n}"} for n in range(4)]}
        made.append(manifest(_DRA, "ResourceSlice", name, spec=spec))
    booking = {"start": "2026-01-01T03:00:00Z", "duration": "30m", "nodeSelector": {RACK: "rack-1"}}
    made.append(manifest("rouse.scheduler/v1alpha1", "Booking", "firmware", spec=booking))
    share, claim = count * 4 // _TEAMS, {"requests": [{"name": "nic", "exactly": {"deviceClassName": "nic"}}]}
    for team in (f"team-{index}" for index in range(_TEAMS)):
        made += kueue_queues(team, team, {GPU: share} | _AMPLE, cohortName="all", preemption=_RECLAIMS)
        made.append(volcano_queue(team, deserved=share))
        made.append(manifest(_DRA, "ResourceClaimTemplate", "nic", team, spec={"spec": {"devices": claim}}))
    return made


def _as_gang(template: Object, pods: int) -> list[Object]:
    return gang(template, pods) if pods > 1 else [template]


def _as_pod_group(template: Object, pods: int) -> list[Object]:
    name, team = template["metadata"]["name"], template["metadata"]["namespace"]
    template["metadata"]["annotations"][GROUP_NAME] = name
    members = (template | {"metadata": template["metadata"] | {"name": f"{name}-{index}"}} for index in range(pods))
    return [pod_group(name, pods, team, queue=team, networkTopology={"highestTierAllowed": 1}), *members]


def _as_queued_job(template: Object, pods: int) -> list[Object]:
    name, team = template["metadata"].pop("name"), template["metadata"].pop("namespace")
    parts = {key: template[key] for key in ("metadata", "spec")}
    return [queued_job(name, team, team, parts, parallelism=pods, completions=pods)]


def _as_sweep(template: Object, pods: int) -> list[Object]:
    [job] = _as_queued_job(template, pods)
    job["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "1"} if pods > 1 else {}
    return [job]


def _with_spec(**fields: object) -> Callable[[Object], None]:
    return lambda template: template["spec"].update(fields)


def _with_note(key: str, value: str) -> Callable[[Object], None]:
    return lambda template: template["metadata"]["annotations"].update({f"rouse.scheduler/{key}": value})


def _peers(template: Object, key: str) -> Object:
    return {"labelSelector": {"matchLabels": dict(template["metadata"]["labels"])}, "topologyKey": key}


def _apart(template: Object) -> None:
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": [_peers(template, HOSTNAME)]}
    template["spec"].setdefault("affinity", {})["podAntiAffinity"] = rule


def _together(template: Object) -> None:
    terms = [{"weight": 10, "podAffinityTerm": _peers(template, BLOCK)}]
    template["spec"].setdefault("affinity", {})["podAffinity"] = {
        "preferredDuringSchedulingIgnoredDuringExecution": terms
    }


def _spread(template: Object) -> None:
    template["spec"]["topologySpreadConstraints"] = [
        _peers(template, RACK) | {"maxSkew": 4, "whenUnsatisfiable": "DoNotSchedule"}
    ]


def _host_port(template: Object) -> None:
    template["spec"]["containers"][0]["ports"] = [{"containerPort": 29500, "hostPort": 29500}]


def _shared_gpu(template: Object) -> None:
    template["spec"]["containers"][0]["resources"] = {"limits": {_SHARED: "20"}}


_KINDS = _as_gang, _as_pod_group, _as_queued_job, _as_sweep
_FEATURES = (
    _apart,
    _together,
    _spread,
    _host_port,
    _shared_gpu,
    _with_spec(priorityClassName="urgent"),
    _with_spec(tolerations=[{"key": "spot", "operator": "Exists"}]),
    _with_spec(resourceClaims=[{"name": "nic", "resourceClaimTemplateName": "nic"}]),
    _with_note("evictable", "true"),
    _with_note("run-time", "48h"),
)
