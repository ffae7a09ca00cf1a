"""A SparkApplication states its driver and its executors in Spark's terms, from which Spark works out their pods."""

import re
from collections.abc import Sequence
from contextlib import suppress

from watchers.api.protocol import Object
from watchers.readers.fields import Fields, Raw
from watchers.workloads.patches import patched
from watchers.workloads.podsets import Runtimes, WorkloadPodSet, descend
from watchers.workloads.progress import Outcome

_MEBIBYTES = {"b": 2**-20, "k": 2**-10, "m": 1, "g": 2**10, "t": 2**20, "p": 2**30}
_LEAST_OVERHEAD = 384  # MiB
_ENDS = ("COMPLETED", "FAILED", "SUBMISSION_FAILED")


def pod_sets(job: Fields, _: Runtimes) -> list[WorkloadPodSet]:
    spec = job.child("spec")
    dynamic, settings = spec.child("dynamicAllocation"), spec.child("sparkConf")
    if dynamic.flag("enabled") or settings.text("spark.dynamicAllocation.enabled") == "true":
        spec.note("dynamicAllocation", "would add executors beyond its quota; state executor.instances instead")
    sets = []
    for name in ("driver", "executor"):
        role = spec.child(name)
        size = (
            1
            if name == "driver"
            else role.integer("instances", int(_number(settings, "spark.executor.instances", 2)), 0)
        )
        implied = {"spec": {"containers": [{"name": f"spark-kubernetes-{name}"}]}}
        template = _template(spec, name, role.child("template").raw or implied)
        sets.append(WorkloadPodSet(name, template, size, ("spec", name, "template"), implied=implied))
    return sets


def finished(job: Fields) -> Outcome | None:
    """Return the outcome. A submission that has failed is tried again if the restart policy says so."""
    state, retries = _state(job), descend(job, ("spec", "restartPolicy")).text("type", "Never") != "Never"
    if state.text("state") in _ENDS and not (retries and state.text("state") == "SUBMISSION_FAILED"):
        return Outcome(state.text("state") == "COMPLETED", state.text("errorMessage"))
    return None


def ready(job: Fields, sets: Sequence[WorkloadPodSet]) -> bool:
    executors = job.child("status").child("executorState").raw.values()
    up = sum(each in ("RUNNING", "COMPLETED") for each in executors)
    return _state(job).text("state") == "RUNNING" and up >= sets[1].size


def active(job: Fields) -> bool:
    return _state(job).text("state") in ("SUBMITTED", "RUNNING", "SUSPENDING")


def _state(job: Fields) -> Fields:
    return job.child("status").child("applicationState")


def _template(spec: Fields, name: str, stated: Raw) -> Object:
    role, own = spec.child(name), Fields(stated).child("spec")
    tolerations = [each.raw for holder in (own, role) for each in holder.children("tolerations")]
    placement = {"nodeSelector": {**spec.child("nodeSelector").raw, **role.child("nodeSelector").raw}}
    patch = {
        "metadata": {key: role.child(key).raw for key in ("labels", "annotations")},
        "spec": placement | {"affinity": role.raw.get("affinity"), "tolerations": tolerations or None},
    }
    template = patched(stated, Fields(patch))
    main, *others = own.children("containers") or [Fields({"name": f"spark-kubernetes-{name}"})]
    sidecars = (each.raw for each in (*others, *role.children("sidecars")))
    template["spec"]["containers"] = [{**main.raw, "resources": _resources(spec, name, main)}, *sidecars]
    more = {
        "initContainers": [each.raw for holder in (own, role) for each in holder.children("initContainers")],
        "schedulerName": spec.text("batchScheduler") or role.text("schedulerName"),
        "priorityClassName": role.text("priorityClassName"),
    }
    template["spec"] |= {key: value for key, value in more.items() if value}
    return template


def _resources(spec: Fields, name: str, container: Fields) -> Object:
    """Return what the pod requests: Spark adds an overhead to the memory that is stated."""
    role, settings, own = spec.child(name), spec.child("sparkConf"), container.child("resources")

    def mebibytes(key: str, setting: str, default: int) -> int:
        holder, key = (role, key) if role.has(key) else (settings, setting)
        found = re.fullmatch("([0-9]{1,15})([bkmgtp]?)b?", holder.text(key, str(default)).strip().lower())
        if not found:
            holder.reject(key, "is not a size such as 512m or 2g")
        return int(int(found[1]) * _MEBIBYTES[found[2] or "m"]) if found else default

    heap = mebibytes("memory", f"spark.{name}.memory", 1024)
    factor = _number(spec, "memoryOverheadFactor", 0.4 if spec.text("type") in ("Python", "R") else 0.1)
    memory = heap + mebibytes(
        "memoryOverhead", f"spark.{name}.memoryOverhead", max(int(heap * factor), _LEAST_OVERHEAD)
    )
    if name == "executor" and settings.text("spark.memory.offHeap.enabled") == "true":
        memory += mebibytes("", "spark.memory.offHeap.size", 0)
    if name == "executor" and spec.text("type") == "Python":
        memory += mebibytes("", "spark.executor.pyspark.memory", 0)
    cores = role.integer("cores", int(_number(settings, f"spark.{name}.cores", 1)), least=1)
    cpu = role.text("coreRequest") or settings.text(f"spark.kubernetes.{name}.request.cores", str(cores))
    gpu = role.child("gpu")
    devices = {gpu.required_text("name"): gpu.integer("quantity", least=0)} if gpu.raw else {}
    requests = {**own.child("requests").raw, "cpu": cpu, "memory": f"{memory}Mi"}
    return {"requests": requests, "limits": {**own.child("limits").raw, **devices}}


def _number(holder: Fields, key: str, default: float) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(holder.text(key, str(default)))) < 2**31:
            return value
    holder.reject(key, "is not a number")
    return default
