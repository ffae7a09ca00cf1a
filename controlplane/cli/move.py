"""`rouse move`: puts jobs into another queue, where they keep their age."""

import argparse
from functools import partial

from controlplane.cli import acting
from controlplane.cli.client.errors import Unanswered
from controlplane.runtime.settings.values import is_object_name
from watchers.queues.queue_kinds import LOCAL_QUEUE, VOLCANO_QUEUE
from watchers.readers.kueue_keys import ACK_QUOTA_LABELS, QUEUE_LABEL

_VOLCANO_ANNOTATION = "scheduling.volcano.sh/queue-name"


def configure(parser: argparse.ArgumentParser) -> None:
    acting.add_flags(parser)
    parser.add_argument(
        "--to", "--queue", dest="to", metavar="QUEUE", help="a LocalQueue, a Volcano Queue or a quota; or give it last"
    )
    parser.add_argument("--force", action="store_true", help="move a job that runs, too, which stops it")


def run(options: argparse.Namespace) -> int:
    jobs, queue = acting.jobs_and_destination(options)
    if not (jobs and is_object_name(queue)):
        raise Unanswered("name a job and a queue, as in rouse move job/train --to research")
    return acting.act(options, partial(_move, queue, options.force), jobs)


async def _move(queue: str, force: bool, job: acting.FoundJob) -> str:
    if not force and await job.runs():
        raise Unanswered(f"{job} runs, and would be stopped or charged to another queue; --force moves it all the same")
    quota = next((key for key in ACK_QUOTA_LABELS if key in job.labels), "")
    if job.is_queued or job.kind.name == "Workload":
        await job.require(LOCAL_QUEUE.api, LOCAL_QUEUE.name, queue, namespaced=True)
        await job.patch(
            {"metadata": {"labels": {QUEUE_LABEL: queue}}} if job.is_queued else {"spec": {"queueName": queue}}
        )
    elif job.is_volcanos:
        await job.require(VOLCANO_QUEUE.api, VOLCANO_QUEUE.name, queue)
        await (await job.group() or job).patch({"spec": {"queue": queue}})  # Volcano lets no Job's queue be edited.
    elif quota:
        await job.patch({"metadata": {"labels": {quota: queue}}})
    elif _VOLCANO_ANNOTATION in job.obj["metadata"].get("annotations", ()) and job.kind.name == "Pod":
        await job.require(VOLCANO_QUEUE.api, VOLCANO_QUEUE.name, queue)
        await job.patch({"metadata": {"annotations": {_VOLCANO_ANNOTATION: queue}}})
    else:
        raise Unanswered(f"{job} names no queue itself, so it cannot be moved; submit it again with {QUEUE_LABEL}")
    return f"moved to {queue}"
