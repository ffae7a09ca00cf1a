"""`rouse priority`: gives jobs another priority class."""

import argparse
from functools import partial

from controlplane.cli import acting
from controlplane.cli.client.errors import Unanswered
from controlplane.runtime.settings.values import is_object_name
from watchers.api.kinds import PRIORITY_CLASSES
from watchers.readers.kueue_keys import PRIORITY_CLASS_LABEL
from watchers.workloads.kinds import WORKLOAD_PRIORITY_CLASSES


def configure(parser: argparse.ArgumentParser) -> None:
    acting.add_flags(parser)
    parser.add_argument(
        "--to",
        "--class",
        dest="to",
        metavar="CLASS",
        help="a WorkloadPriorityClass, or for Volcano's kinds a PriorityClass; or give it last",
    )


def run(options: argparse.Namespace) -> int:
    jobs, name = acting.jobs_and_destination(options)
    if not (jobs and is_object_name(name)):
        raise Unanswered("name a job and a priority class, as in rouse priority job/train --to high")
    return acting.act(options, partial(_reclassify, name), jobs)


async def _reclassify(name: str, job: acting.FoundJob) -> str:
    if job.is_volcanos:
        await job.require(PRIORITY_CLASSES, "PriorityClass", name)
        await (await job.group() or job).patch({"spec": {"priorityClassName": name}})
        return f"has the priority class {name}"
    if not (job.is_queued or (job.is_suspendable and not await job.pods())):
        raise Unanswered(f"{job} is in no queue, and Kubernetes lets no pod's priority be edited; submit it again")
    await job.require(WORKLOAD_PRIORITY_CLASSES, "WorkloadPriorityClass", name)
    is_deferred = PRIORITY_CLASS_LABEL not in job.labels and await job.runs()
    await job.patch({"metadata": {"labels": {PRIORITY_CLASS_LABEL: name}}})
    return f"has the priority class {name}" + " from when it next waits" * is_deferred
