"""Queued work of a tenant, and what becomes of its Workloads."""

from controlplane.sandbox import manifests
from tests.e2e.cluster import eventually
from tests.watchers.queues import objects as o
from watchers.readers import kueue_keys
from watchers.workloads.kinds import WORKLOADS


def template(cpu="1", run_for=None, **spec):
    container = {"name": "main", "image": "busybox", "resources": {"requests": {"cpu": cpu}}}
    notes = {"annotations": {manifests.RUN_FOR: run_for}} if run_for else {}
    return {"metadata": notes, "spec": {"restartPolicy": "Never", "containers": [container], **spec}}


def condition(obj, kind):
    """Its status and reason."""
    listed = obj.get("status", {}).get("conditions", ())
    return next(((each["status"] == "True", each["reason"]) for each in listed if each["type"] == kind), None)


def reference(owner):
    named = {key: owner[key] for key in ("apiVersion", "kind")}
    return named | {key: owner["metadata"][key] for key in ("name", "uid")} | {"controller": True}


class Team:
    """A tenant with the LocalQueue `lq`. Its ClusterQueue and its flavor bear the tenant's name."""

    def __init__(self, tenant):
        self.tenant, self.api, self.name = tenant, tenant.api, tenant.name
        self.create, self.read, self.until, self.events = tenant.create, tenant.read, tenant.until, tenant.events

    async def open(self, cpus=4, flavor=None, **spec):
        name = self.name
        self.flavor = o.flavor(name, **({"nodeLabels": {"pool": name}} if flavor is None else flavor))
        self.cluster_queue = o.cluster_queue(name, resourceGroups=o.groups(name, nominalQuota=cpus), **spec)
        self.local_queue = o.local_queue("lq", name, clusterQueue=name)
        await self.create(self.flavor, self.cluster_queue, self.local_queue)
        return self

    def queued(self, api_version, kind, name, spec, labels=None, annotations=None, **metadata):
        manifest = self.tenant.object(api_version, kind, name, spec=spec)
        labels = {key: value for key, value in ({kueue_keys.QUEUE_LABEL: "lq"} | (labels or {})).items() if value}
        manifest["metadata"] |= {"labels": labels, "annotations": annotations or {}, **metadata}
        return manifest

    def job(self, name="job", pods=1, pod=None, spec=None, **metadata):
        spec = {
            "suspend": True,
            "parallelism": pods,
            "completions": pods,
            "template": pod or template(),
            **(spec or {}),
        }
        return self.queued("batch/v1", "Job", name, spec, **metadata)

    def pod(self, name="pod", pod=None, group=None, labels=None, annotations=None):
        """Gated, as by the webhook. `group` is a name and a size."""
        pod = pod or template()
        labels = (labels or {}) | ({kueue_keys.GROUP_NAME: group[0]} if group else {})
        notes = pod["metadata"].get("annotations", {}) | (annotations or {})
        notes |= {kueue_keys.GROUP_TOTAL_ANNOTATION: str(group[1])} if group else {}
        spec = pod["spec"] | {"schedulingGates": [{"name": kueue_keys.ADMISSION_GATE}]}
        return self.queued("v1", "Pod", name, spec, labels, notes)

    def replicated(self, kind, name, replicas, pod=None):
        """With the template that the webhook and its gate would give it."""
        group = (name, replicas) if kind == "StatefulSet" else None
        notes = {kueue_keys.GROUP_SERVING_ANNOTATION: "true", kueue_keys.GROUP_FAST_ANNOTATION: "true"} if group else {}
        member = self.pod(name, pod, group, {"app": name}, notes)
        marks = {part: member["metadata"][part] for part in ("labels", "annotations")}
        made = {"metadata": marks, "spec": member["spec"] | {"restartPolicy": "Always"}}
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": made}
        return self.queued("apps/v1", kind, name, spec)

    def workload(self, name="bare", count=1, pod=None, metadata=None, **spec):
        pod_sets = [{"name": "main", "count": count, "template": pod or template()}]
        return o.manifest(
            o.KUEUE, "Workload", name, self.name, metadata=metadata, queueName="lq", podSets=pod_sets, **spec
        )

    async def patch(self, manifest, changes, subresource=""):
        return await manifests.patch(self.api, manifest, changes, subresource)

    async def delete(self, manifest):
        await manifests.delete(self.api, manifest)

    async def workloads(self, count=None):
        """With `count`, it waits until there are that many."""
        listed = []

        async def there():
            listed[:] = (await self.api.call("GET", WORKLOADS.path(self.name)))["items"]
            return count in (None, len(listed))

        await eventually(there, f"there are {count} Workloads")
        return listed

    async def workload_of(self, job):
        async def found():
            owned = ((each, each["metadata"].get("ownerReferences", ())) for each in await self.workloads())
            wanted = job["kind"], job["metadata"]["name"]
            return next((each for each, owners in owned if wanted in [(x["kind"], x["name"]) for x in owners]), None)

        return await eventually(found, f"{job['metadata']['name']} has a Workload")

    async def shows(self, workload, **conditions):
        def holds(obj):
            return all(condition(obj, kind) == wanted for kind, wanted in conditions.items())

        return await self.until(workload, holds, f"has {conditions}")

    async def runs(self, job):
        return await self.until(job, lambda job: job["spec"]["suspend"] is False, "runs")

    async def rests(self, job):
        def restored(job):
            return job["spec"]["suspend"] and kueue_keys.ADDITIONS_ANNOTATION not in job["metadata"].get(
                "annotations", {}
            )

        return await self.until(job, restored, "is suspended and restored")

    async def pods(self, count, holds=lambda pod: True):
        found = []

        async def there():
            found[:] = [{"apiVersion": "v1", "kind": "Pod"} | pod for pod in await self.tenant.pods() if holds(pod)]
            return len(found) == count

        await eventually(there, f"there are {count} such pods")
        return found


def ungated(pod):
    return not pod["spec"].get("schedulingGates")
