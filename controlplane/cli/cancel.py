"""`rouse cancel`: deletes jobs, with their pods."""

import argparse

from controlplane.cli import acting

configure = acting.add_flags


def run(options: argparse.Namespace) -> int:
    return acting.act(options, _cancel)


async def _cancel(job: acting.FoundJob) -> str:
    for pod in await job.pods() if job.kind.name == "PodGroup" else ():  # A group does not own its pods.
        await pod.delete()
    await job.delete()
    return "cancelled"
