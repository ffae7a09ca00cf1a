"""Short ways to write queues and queued work for the bench."""

from tests.support.bench import stamp
from tests.support.bench_objects import VOLCANO, manifest, pod

KUEUE = "kueue.x-k8s.io/v1beta2"
SHIELDED = {"volcano.sh/preemptable": "false"}


def custom(api_version, kind, name, *, namespaced=False, notes=None, **spec):
    return manifest(kind, name, None, notes, namespaced=namespaced, apiVersion=api_version, spec=spec)


def queue_policy(queue="ClusterQueue/q", name="p", **spec):
    return custom("rouse.scheduler/v1alpha1", "QueuePolicy", name, queue=queue, **spec)


def booking(name="b", *, start, duration="1h", **spec):
    return custom("rouse.scheduler/v1alpha1", "Booking", name, start=stamp(start), duration=duration, **spec)


def flavor(name, notes=None, **spec):
    return custom(KUEUE, "ResourceFlavor", name, notes=notes, **spec)


def _groups(quotas, limits):
    """`quotas` is cpu of the flavor `any`, or by flavor either cpu or amounts by resource."""
    quotas = quotas if isinstance(quotas, dict) else {"any": quotas}
    quotas = {name: each if isinstance(each, dict) else {"cpu": each} for name, each in quotas.items()}
    flavors = [
        {"name": name, "resources": [{"name": key, "nominalQuota": amount, **limits} for key, amount in each.items()]}
        for name, each in quotas.items()
    ]
    return [{"coveredResources": list(next(iter(quotas.values()))), "flavors": flavors}]


def _limits(borrow, lend):
    return {key: value for key, value in (("borrowingLimit", borrow), ("lendingLimit", lend)) if value is not None}


def kueue(name, quotas, *, cohort=None, borrow=None, lend=None, within=None, reclaim=None, spaces=("ns",), **spec):
    """A ClusterQueue, with a LocalQueue of its name in each of `spaces`, and the flavor `any`."""
    policies = {"withinClusterQueue": within or "Never", "reclaimWithinCohort": reclaim or "Never"}
    spec = {"namespaceSelector": {}, "resourceGroups": _groups(quotas, _limits(borrow, lend))} | spec
    spec |= {"preemption": policies | spec.get("preemption", {})} | ({"cohortName": cohort} if cohort else {})
    local = [custom(KUEUE, "LocalQueue", f"{each}/{name}", namespaced=True, clusterQueue=name) for each in spaces]
    return [flavor("any"), custom(KUEUE, "ClusterQueue", name, **spec), *local]


def cohort(name, quotas=None, *, parent=None, borrow=None, lend=None, **spec):
    spec |= {} if quotas is None else {"resourceGroups": _groups(quotas, _limits(borrow, lend))}
    return custom(KUEUE, "Cohort", name, **spec | ({"parentName": parent} if parent else {}))


def pod_set(cpu, pods=1, name="main", *, least=None, ours=False, **parts):
    made = pod("template", cpu, schedulerName="rouse" if ours else "default-scheduler", **parts)
    template = {"metadata": {"labels": made["metadata"]["labels"]}, "spec": made["spec"]}
    return {"name": name, "count": pods, "template": template} | ({"minCount": least} if least else {})


def workload(name, cpu, queue="q", priority=0, *, sets=None, notes=None, run_time=None, **parts):
    spec = {"queueName": queue, "priority": priority, "podSets": sets or [pod_set(cpu, **parts)]}
    spec |= {"maximumExecutionTimeSeconds": run_time} if run_time else {}
    return custom(KUEUE, "Workload", name, namespaced=True, notes=notes, **spec)


def assigned(name, of, cpu, template="main", *, notes=None, **parts):
    """A pod that an admitted workload's job has made."""
    marks = {"labels": {"kueue.x-k8s.io/podset": template}, "notes": {"kueue.x-k8s.io/workload": of} | (notes or {})}
    return pod(name, cpu, **marks, **parts)


def volcano(name, *, capability=None, deserved=None, guarantee=None, **spec):
    amounts = {"capability": capability, "deserved": deserved}
    spec |= {key: {"cpu": str(cpu)} for key, cpu in amounts.items() if cpu is not None}
    spec |= {"guarantee": {"resource": {"cpu": str(guarantee)}}} if guarantee else {}
    return custom(VOLCANO, "Queue", name, **spec)


def queued(name, cpu, queue, *, notes=None, **parts):
    """A lone pod in a Volcano queue."""
    return pod(name, cpu, notes={"scheduling.volcano.sh/queue-name": queue} | (notes or {}), **parts)


def budget(app, allowed):
    spec = {"selector": {"matchLabels": {"app": app}}}
    return manifest("PodDisruptionBudget", app, namespaced=True, spec=spec, status={"disruptionsAllowed": allowed})
