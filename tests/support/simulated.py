"""The bench's short manifests, made whole and given to the simulator."""

from controlplane.runtime.settings import Settings
from controlplane.simulator.run import STAND_INS, Simulation, at_end_of
from controlplane.simulator.scenario import scenario_of
from tests.support.bench import _flat, stamp
from tests.support.bench_objects import manifest, pod
from watchers.manifests import documents_of
from watchers.manifests.kinds import KNOWN

QUEUE, RUN_TIME = "kueue.x-k8s.io/queue-name", "rouse.scheduler/run-time"
_VERSIONS = {each.name: each.api.api_version for each in KNOWN}


def whole(*objects):
    def typed(obj):
        if "/" in obj["kind"]:
            return obj | {"apiVersion": obj["kind"], "kind": "PodGroup"}
        return obj if "apiVersion" in obj else obj | {"apiVersion": _VERSIONS[obj["kind"]]}

    return [typed(obj) for obj in _flat(objects)]


def simulated(*objects, until=None, look=Simulation.outcome, **settings):
    settings.setdefault("scheduler_names", ("rouse", *STAND_INS))
    scenario = scenario_of(documents_of(whole(objects), "object"))
    return at_end_of(scenario, Settings(**settings), look, until=until)


def at(seconds, *objects):
    return [obj | {"metadata": obj["metadata"] | {"creationTimestamp": stamp(seconds)}} for obj in _flat(objects)]


def template(cpu=1, **parts):
    made = pod("template", cpu, **parts)
    return {"metadata": {key: made["metadata"][key] for key in ("labels", "annotations")}, "spec": made["spec"]}


def of_kind(kind, name, spec, *, queue=None, lasts=None, labels=None):
    labels = (labels or {}) | ({QUEUE: queue} if queue else {})
    return manifest(kind, name, labels, {RUN_TIME: str(lasts)} if lasts else None, namespaced=True, spec=spec)


def job(name, cpu=1, pods=1, *, queue=None, lasts=None, spec=None, **parts):
    spec = {"parallelism": pods, "template": template(cpu, **parts)} | (spec or {})
    return of_kind("Job", name, spec, queue=queue, lasts=lasts)


def priority(name, value, **fields):
    return manifest("PriorityClass", name, value=value, **fields)


def courses(outcome):
    """By each job's name, when it started and ended."""
    return {each["job"].removeprefix("ns/"): (each["started"], each["ended"]) for each in outcome["jobs"]}


def reasons(outcome):
    return {name.removeprefix("ns/"): each["reason"] for name, each in outcome["waiting"].items()}
