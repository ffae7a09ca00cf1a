"""Prepares waiting pods as their own schedulers would before placing them.

Volcano's gate is lifted. It only keeps autoscalers from adding nodes for a pod that lacks quota, and Rouse tells them
that by the pod's reason. A pod whose extended resources DRA backs gets its claim, and is then like any other pod with a
claim."""

import logging

from cache.model.pod import Pod
from controlplane.controllers.context import Context
from controlplane.runtime.work_queue import WorkQueue
from watchers.api.kinds import PODS
from watchers.api.protocol import MERGE_PATCH, ApiError, Object
from watchers.backoff import Backoff
from watchers.readers.allocation.devices import RESOURCE_CLAIMS
from watchers.readers.devices import extended
from watchers.readers.dialects.volcano import ALLOCATION_GATE
from watchers.readers.fields import Fields

log = logging.getLogger(__name__)

_AT_ONCE = 16
_BACKOFF = Backoff(0.2, 300)
_IS_EXTENDED = "resource.kubernetes.io/extended-resource-claim"


class PodPreparer:
    def __init__(self, context: Context) -> None:
        self._context, self._state = context, context.state
        self._queue = WorkQueue(self._prepare, workers=_AT_ONCE, backoff=_BACKOFF)
        self._state.on_unbound = self._consider
        self._state.devices.on_backed_change.append(self._consider_all)
        context.on_reshard.append(self._consider_all)

    async def run(self) -> None:
        await self._queue.run()

    def _consider_all(self) -> None:
        for pod in self._state.pods.values():
            if pod.ours and not pod.node:
                self._consider(pod)

    def _consider(self, pod: Pod) -> None:
        if pod.has_allocation_gate or self._lacks_claim(pod):
            self._queue.add(pod.uid)

    def _lacks_claim(self, pod: Pod) -> bool:
        backed = self._state.devices.backed
        return (
            any("/" in name and extended.class_behind(name, backed) for name, _ in pod.shape.requests)
            and pod.wants_node
        )

    async def _prepare(self, uid: str) -> bool:
        pod, context = self._state.pods.get(uid), self._context
        if not (pod and context.may_write() and context.owns(self._state.shard(pod))):
            return True
        try:
            obj = await context.api.call("GET", path := PODS.path(pod.namespace, pod.name))
            guard = {"metadata": {"uid": uid, "resourceVersion": obj["metadata"]["resourceVersion"]}}
            if pod.has_allocation_gate:
                gates = [each for each in obj["spec"].get("schedulingGates", ()) if each["name"] != ALLOCATION_GATE]
                patch = guard | {"spec": {"schedulingGates": gates}}
                await context.api.call("PATCH", path, patch, content_type=MERGE_PATCH)
            elif self._lacks_claim(pod) and extended.STATUS not in obj["status"]:
                patch = guard | {"status": {extended.STATUS: await self._make_claim(pod, Fields(obj).child("spec"))}}
                await context.api.call("PATCH", f"{path}/status", patch, content_type=MERGE_PATCH)
        except ApiError as error:
            if not (error.transient or error.stale or self._queue.failures(uid)):
                log.warning("cannot prepare a pod", extra={"pod": f"{pod.namespace}/{pod.name}", "cause": str(error)})
            return False
        return True

    async def _make_claim(self, pod: Pod, spec: Fields) -> Object:
        """Create the pod's claim unless it exists, and return the status that names it."""
        requests = list(extended.requests_in(spec, self._state.devices.backed))
        name = f"{pod.name[:200].rstrip('.-')}-extended-resources-{pod.uid[:8]}"
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
        metadata = {"name": name, "annotations": {_IS_EXTENDED: "true"}, "ownerReferences": [owner]}
        claim = {"apiVersion": RESOURCE_CLAIMS.api_version, "kind": "ResourceClaim", "metadata": metadata}
        try:
            await self._context.api.call(
                "POST", RESOURCE_CLAIMS.path(pod.namespace), claim | {"spec": extended.claim_spec(requests)}
            )
        except ApiError as error:
            if error.status != 409:
                raise
        mappings = ({"containerName": r.container, "resourceName": r.resource, "requestName": r.name} for r in requests)
        return {"resourceClaimName": name, "requestMappings": list(mappings)}
