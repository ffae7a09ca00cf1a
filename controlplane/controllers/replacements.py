"""Reserves the room of a stopping pod of Rouse's own chart for the pod that replaces it."""

import logging
from collections.abc import Collection, Iterator
from functools import partial

from controlplane.controllers.context import Context
from controlplane.kube.requests import patch_at
from controlplane.runtime.work_queue import WorkQueue
from watchers.api.kinds import PODS
from watchers.api.protocol import ApiError, Object
from watchers.informers.store import RecordStore

log = logging.getLogger(__name__)

NAME_LABEL, RELEASE_LABEL = "app.kubernetes.io/name", "app.kubernetes.io/instance"

_REPLACES = {"rouse": "rouse", "rouse-redis": "rouse-redis", "rouse-uninstall": "rouse"}
"""For the name of each part of the chart, that of the part whose room it takes."""


def nominations(pods: Collection[Object]) -> Iterator[tuple[Object, str]]:
    """Yield each waiting pod that has no nomination, with the node of a stopping pod whose room nobody awaits."""
    waiting = [pod for pod in pods if not (pod["spec"].get("nodeName") or _stops(pod))]
    # The latest first, since a pod on a lost node is stopping for ever.
    stopping = sorted((pod for pod in pods if pod["spec"].get("nodeName") and _stops(pod)), key=_stops, reverse=True)
    for pod in sorted(waiting, key=lambda pod: (not _nominated(pod), pod["metadata"]["name"])):
        for old in stopping:
            if _replacement_key(old) == _replacement_key(pod) and _nominated(pod) in ("", old["spec"]["nodeName"]):
                stopping.remove(old)
                if not _nominated(pod):
                    yield pod, old["spec"]["nodeName"]
                break


class Replacements:
    """Sets `status.nominatedNodeName`, which both Rouse and kube-scheduler honour.

    The chart's pods preempt nothing, so kube-scheduler never nominates them, and on a full cluster waiting work would
    take their room. Every replica does this, since the only one may be the one that is about to stop.
    """

    def __init__(self, context: Context) -> None:
        self._api = context.api
        self._queue = WorkQueue[None](self._nominate_all)
        self._pods = RecordStore(_of_chart, partial(self._queue.add, None))
        if not context.settings.dry_run:
            query = {"labelSelector": NAME_LABEL}
            context.follow(PODS, self._pods, optional=False, namespace=context.settings.namespace, query=query)

    async def run(self) -> None:
        await self._queue.run()

    async def _nominate_all(self, _: None) -> bool:
        return all([await self._nominate(pod, node) for pod, node in list(nominations(self._pods.records.values()))])

    async def _nominate(self, pod: Object, node: str) -> bool:
        metadata = pod["metadata"]
        path = f"{PODS.path(metadata['namespace'], metadata['name'])}/status"
        try:
            await patch_at(self._api, path, metadata["resourceVersion"], {"status": {"nominatedNodeName": node}})
        except ApiError as error:
            if not (error.transient or error.stale):
                log.warning("cannot nominate a node", extra={"pod": metadata["name"], "cause": str(error)})
            return not error.transient
        return True


def _of_chart(pod: Object) -> Object | None:
    return pod if pod["metadata"]["labels"][NAME_LABEL] in _REPLACES else None


def _stops(pod: Object) -> str:
    """Return when the pod's deletion is due, or the empty string if it is not stopping."""
    return str(pod["metadata"].get("deletionTimestamp", ""))


def _nominated(pod: Object) -> str:
    return str(pod.get("status", {}).get("nominatedNodeName", ""))


def _replacement_key(pod: Object) -> tuple[str, str]:
    labels = pod["metadata"]["labels"]
    return labels.get(RELEASE_LABEL, ""), _REPLACES[labels[NAME_LABEL]]
