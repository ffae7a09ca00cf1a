"""What the commands that act on jobs share. They ask only the API server, so the caller's own rights decide."""

import argparse
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import quote

from cache.model.terms import HOLD_ANNOTATION
from controlplane.cli import asking
from controlplane.cli.client.caller import ClientOptions
from controlplane.cli.client.errors import Exit, NotFound, Unanswered
from controlplane.cli.display.screen import Screen
from controlplane.cli.why import Target, targets
from controlplane.insight.titles import spells
from controlplane.kube.lists import objects_of
from controlplane.kube.requests import unless_missing
from watchers.api.kinds import PODS
from watchers.api.protocol import MERGE_PATCH, Api, ApiError, Kind, Object
from watchers.manifests.kinds import KNOWN, VOLCANO_JOBS, ManifestKind
from watchers.readers.fields import Fields
from watchers.readers.kueue_keys import ADDITIONS_ANNOTATION, QUEUE_LABEL
from watchers.workloads.kinds import kind_of
from watchers.workloads.members import is_switched_off

_NAMING = (
    "group-name",
    "pod-group",
    "pod-group.scheduling.sigs.k8s.io/name",
    "jobset-name",
    "leaderworkerset.sigs.k8s.io/name",
)
"""The ends of the keys by which a pod names its group, or a job that is not its owner."""
_KINDS = sorted(
    (each for each in KNOWN if each.is_work),
    key=lambda each: (each.api.api_version != "batch/v1", each.name in ("Pod", "PodGroup", "Workload")),
)


@dataclass(slots=True)
class FoundJob:
    api: Api
    kind: ManifestKind
    obj: Object
    query: dict[str, str]
    """The query of every write, which may ask for a dry run."""

    def __str__(self) -> str:
        return f"{self.kind.name.lower()}/{self.obj['metadata']['name']}"

    @property
    def labels(self) -> dict[str, str]:
        return Fields(self.obj).child("metadata").child("labels").labels()

    @property
    def is_queued(self) -> bool:
        return QUEUE_LABEL in self.labels

    @property
    def is_volcanos(self) -> bool:
        return "volcano.sh" in self.kind.api.api_version

    @property
    def is_suspendable(self) -> bool:
        kind = kind_of(self.kind.api.api_version, self.kind.name)
        return bool(kind and kind.suspend)

    async def runs(self) -> bool:
        kind, root = kind_of(self.kind.api.api_version, self.kind.name), Fields(self.obj)
        if (
            kind
            and kind.suspend
            and (self.is_queued or root.child("metadata").child("annotations").has(ADDITIONS_ANNOTATION))
        ):
            return not is_switched_off(kind, root)
        return root.child("status").has("admission") or any(
            pod.obj["spec"].get("nodeName") for pod in await self.pods()
        )

    async def pods(self) -> list["FoundJob"]:
        """Return the job's unfinished pods: by its selector if it has one, or else by their owner or their group."""
        if self.kind.api == PODS:
            return [self]
        metadata, pod_kind = self.obj["metadata"], next(each for each in _KINDS if each.api == PODS)
        selector = Fields(self.obj).child("spec").child("selector").child("matchLabels").labels()
        query = {"labelSelector": ",".join(f"{key}={value}" for key, value in selector.items())} if selector else {}
        listed = [each async for each in objects_of(self.api, PODS, metadata["namespace"], query)]
        own = (pod for pod in listed if selector or _belongs(Fields(pod).child("metadata"), metadata))
        return [
            FoundJob(self.api, pod_kind, pod, self.query)
            for pod in own
            if pod["status"].get("phase") in ("Pending", "Running")
        ]

    async def group(self) -> "FoundJob | None":
        """Return the PodGroup of a Volcano Job, which Rouse reads in its place."""
        metadata = self.obj["metadata"]
        kind = next(each for each in _KINDS if each.name == "PodGroup" and "volcano.sh" in each.api.api_version)
        name = f"{metadata['name']}-{metadata['uid']}"
        obj = await _read(self.api, kind, metadata["namespace"], name) if self.kind.api == VOLCANO_JOBS else None
        return FoundJob(self.api, kind, obj, self.query) if obj else None

    async def require(self, kind: Kind, noun: str, name: str, *, namespaced: bool = False) -> None:
        """Raise NotFound unless the object exists, or the caller may not read it."""
        try:
            await self.api.call("GET", kind.path(self.obj["metadata"]["namespace"] if namespaced else "", name))
        except ApiError as error:
            if error.status == 404:
                raise NotFound(f"{self}: there is no {noun} {name}") from None
            if error.status != 403:
                raise

    async def patch(self, change: Object) -> None:
        metadata = change.get("metadata", {}) | {"uid": self.obj["metadata"]["uid"]}
        await self.api.call(
            "PATCH", self._path, change | {"metadata": metadata}, query=self.query, content_type=MERGE_PATCH
        )

    async def delete(self) -> None:
        body: Object = {"propagationPolicy": "Background", "preconditions": {"uid": self.obj["metadata"]["uid"]}}
        await self.api.call("DELETE", self._path, body | ({"dryRun": ["All"]} if self.query else {}))

    @property
    def _path(self) -> str:
        return self.kind.api.path(self.obj["metadata"]["namespace"], self.obj["metadata"]["name"])


Action = Callable[[FoundJob], Awaitable[str]]
"""Returns what was done, to follow the job's name."""


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="NAME, KIND/NAME, or KIND NAME ...")
    asking.add_namespace_flag(parser)
    parser.add_argument("--dry-run", action="store_true", help="have the API server check the change, and make none")
    asking.add_cluster_flags(parser)


def jobs_and_destination(options: argparse.Namespace) -> tuple[list[str], str]:
    """Return the jobs, and the value of `--to`, for which the last argument may stand."""
    return (options.jobs, options.to) if options.to else (options.jobs[:-1], "".join(options.jobs[-1:]))


def act(options: argparse.Namespace, action: Action, jobs: list[str] | None = None) -> int:
    if not (jobs := options.jobs if jobs is None else jobs):
        raise Unanswered("name a job, such as job/train; rouse jobs lists them")
    wanted, screen = targets(jobs), Screen()
    namespace = (
        options.namespace or ClientOptions(kubeconfig=options.kubeconfig, context=options.context).usual_namespace
    )

    async def each_job(api: Api) -> int:
        status: int = Exit.OK
        for target in wanted:
            try:
                job = await _find(api, namespace, target, {"dryRun": "All"} if options.dry_run else {})
                screen.line(f"{job} {await action(job)}" + " (dry run)" * options.dry_run)
            except Unanswered as error:
                asking.tell(str(error))
                status = error.status
        return status

    return asking.with_cluster(options, each_job)


async def set_hold(job: FoundJob, *, held: bool) -> str:
    """Put the job on hold, or release it. Where Rouse does not read the job, mark its PodGroup and pods too."""
    runs, marked = await job.runs(), [job, *filter(None, [await job.group()])]
    is_read = (job.is_suspendable and job.is_queued) or job.kind.name in ("Job", "PodGroup", "Workload", "Pod")
    marked += [] if is_read else [pod for pod in await job.pods() if not (held and pod.obj["spec"].get("nodeName"))]
    for each in marked:
        await each.patch({"metadata": {"annotations": {HOLD_ANNOTATION: "true" if held else None}}})
    return "released" if not held else "held; what runs of it goes on" if runs else "held"


async def _find(api: Api, namespace: str, target: Target, query: dict[str, str]) -> FoundJob:
    kinds = [each for each in _KINDS if not target.kind or spells(target.kind, each.name)]
    if target.kind.lower().startswith(("vj", "vcjob")) or "volcano" in target.kind:
        kinds = [each for each in kinds if "volcano.sh" in each.api.api_version]
    if not kinds:
        raise Unanswered(f"{target.kind!r} is not a kind of job that Rouse knows")
    refusal = None
    for kind in kinds:
        try:
            if obj := await _read(api, kind, namespace, target.name):
                return FoundJob(api, kind, obj, query)
        except ApiError as error:
            if error.status != 403:
                raise
            refusal = refusal or (error if kind is kinds[0] else None)
    raise refusal or NotFound(f"no {target.kind or 'job'} {namespace}/{target.name}")


async def _read(api: Api, kind: ManifestKind, namespace: str, name: str) -> Object:
    return await unless_missing(api.call("GET", kind.api.path(namespace, quote(name, safe=""))))


def _belongs(pod: Fields, job: Object) -> bool:
    marks = pod.child("labels").labels() | pod.child("annotations").labels()
    named = (value for key, value in marks.items() if key.endswith(_NAMING))
    return job["name"] in named or any(each.text("uid") == job["uid"] for each in pod.children("ownerReferences"))
