"""The API server in memory answers as the real one does."""

import pytest

from controlplane.simulator.apiserver.rest import ApiServer
from controlplane.simulator.apiserver.store import Store, merged
from watchers.api.kinds import PODS
from watchers.api.protocol import JSON, MERGE_PATCH, STRATEGIC_PATCH, ApiError, Kind

JOBS, LEASES = Kind("batch/v1", "jobs"), Kind("coordination.k8s.io/v1", "leases")
SPEC = {"schedulerName": "nobody", "restartPolicy": "Never", "containers": [{"name": "main", "image": "work"}]}


async def exchanges(call):
    """Return what can be compared of the answers to one series of requests."""
    seen = []

    async def send(method, path, body=None, content_type=JSON, query=None):
        try:
            return await call(method, path, body or {}, query, content_type)
        except ApiError as error:
            seen.append((method, path, error.status))

    def metadata(name, **more):
        return {"name": f"contract-{name}", "labels": {"contract": name}, **more}

    pod_path = PODS.path("default", "contract-a")
    for name in "abca":
        await send(
            "POST", PODS.path("default"), {"apiVersion": "v1", "kind": "Pod", "metadata": metadata(name), "spec": SPEC}
        )
    page = await send("GET", PODS.path("default"), query={"labelSelector": "contract", "limit": "2"})
    query = {"labelSelector": "contract", "limit": "2", "continue": page["metadata"]["continue"]}
    rest = await send("GET", PODS.path("default"), query=query)
    seen.append([[each["metadata"]["name"] for each in part["items"]] for part in (page, rest)])

    before = await send("GET", pod_path)
    pod = before
    for kind in ("One", "Two", "Two"):
        patch = {"status": {"conditions": [{"type": kind, "status": "True"}]}}
        pod, last = await send("PATCH", f"{pod_path}/status", patch, STRATEGIC_PATCH), pod
        seen.append(pod["metadata"]["resourceVersion"] == last["metadata"]["resourceVersion"])
    for fence in (before, pod, {"metadata": {}}):
        fenced = {key: value for key, value in fence["metadata"].items() if key in ("uid", "resourceVersion")}
        await send("POST", f"{pod_path}/binding", {"metadata": metadata("a", **fenced), "target": {"name": "n"}})
    pod = await send("GET", pod_path)
    seen.append((pod["spec"]["nodeName"], {each["type"] for each in pod["status"]["conditions"]} - {"Ready"}))
    await send("PATCH", pod_path, {"metadata": {"resourceVersion": before["metadata"]["resourceVersion"]}}, MERGE_PATCH)
    await send("DELETE", pod_path, {"preconditions": {"uid": "another"}})
    for name in "abcc":
        await send("DELETE", PODS.path("default", f"contract-{name}"), {"gracePeriodSeconds": 0})

    spec = {"suspend": True, "managedBy": "example.com/nobody", "template": {"spec": SPEC}}
    job = await send("POST", JOBS.path("default"), {"metadata": metadata("j"), "spec": spec})
    job = await send(
        "PUT", JOBS.path("default", "contract-j"), merged(job, {"spec": {"parallelism": 0}, "status": {"failed": 1}})
    )
    seen.append((job["metadata"]["generation"], job.get("status", {}).get("failed")))
    job = await send(
        "PUT",
        JOBS.path("default", "contract-j") + "/status",
        merged(job, {"spec": {"parallelism": 5}, "status": {"failed": 1}}),
    )
    seen.append((job["spec"]["parallelism"], job["status"]["failed"]))
    await send("DELETE", JOBS.path("default", "contract-j"), {"propagationPolicy": "Background"})

    lease = await send("PUT", LEASES.path("default", "contract-l"), {"metadata": metadata("l"), "spec": {}})
    seen.append(lease["metadata"]["name"])
    await send("DELETE", LEASES.path("default", "contract-l"))
    return seen


@pytest.mark.slow
async def test_it_answers_as_kube_apiserver_does(sandbox):
    server = ApiServer(Store())

    async def in_memory(*request):
        return server.serve(*request)

    async def real(method, path, body, query, content_type):
        return await sandbox.api.call(method, path, body or None, query=query, content_type=content_type)

    assert await exchanges(in_memory) == await exchanges(real)
