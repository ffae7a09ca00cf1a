"""`rouse jobs`: the waiting jobs in their order, then the running ones, and then the others."""

import argparse

from controlplane.cli import asking
from controlplane.cli.client.errors import Exit
from controlplane.cli.display import words
from controlplane.cli.display.why import styled_status
from controlplane.cli.listing import Row, or_none, show_list
from controlplane.cli.queues import no_such_queue
from controlplane.runtime.errors import UserError, suggest
from watchers.api.protocol import Object

_SHORT = "running in part", "repairing"
_FILTERS = ("queue", "user", "reason", "state", "status", "search")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("search", nargs="?", metavar="TEXT", help="only jobs with this in their name")
    asking.add_namespace_flag(parser, or_all=True)
    parser.add_argument("--queue", metavar="NAME", help="only jobs in this queue")
    parser.add_argument("--user", metavar="NAME", help="only jobs of this user")
    parser.add_argument("--reason", metavar="REASON", help="only jobs that wait for this reason, such as Quota")
    parser.add_argument("--state", choices=("waiting", "running"), help="only jobs that wait for room, or that have it")
    parser.add_argument("--status", help="only jobs with this status, such as held, running-in-part or failed")
    asking.add_table_flags(parser)
    asking.add_connection_flags(parser)


def run(options: argparse.Namespace) -> int:
    namespace = asking.namespace_of(options)
    filters = {name: getattr(options, name) for name in _FILTERS if getattr(options, name)}
    filters |= {"status": options.status.lower().replace("-", " ")} if options.status else {}
    answer = asking.ask(
        asking.caller_of(options),
        lambda rouse: rouse.list("jobs", "namespace", "kind", "name", namespace=namespace, **filters),
    )
    if options.reason and not answer["items"]:
        _check_reason(options.reason)
    if options.queue and not answer["items"]:
        _check_queue(options)
    where = f" in namespace {namespace}; -A looks in all" if namespace else ""
    show_list(
        options,
        answer,
        name=words.reference,
        rows=lambda jobs: [_row(job, everywhere=not namespace, wide=options.output == "wide") for job in jobs],
        if_empty=f"no {'such ' if filters else ''}jobs{where}",
    )
    if not namespace and answer.get("hidden") and options.output in (None, "wide"):
        asking.tell(f"not shown: {words.count(answer['hidden'], 'job')} in namespaces that you may not see")
    return Exit.OK


def _check_reason(reason: str) -> None:
    """Refuse an unknown reason. Call this only after asking, since a newer Rouse may know more reasons."""
    from cache.model.decision import Reason  # Slow to import.

    if reason.lower() not in (known.lower() for known in Reason):
        raise UserError(f"--reason: {reason!r} is not a reason; {suggest(reason, Reason)}")


def _check_queue(options: argparse.Namespace) -> None:
    queues = asking.ask(asking.caller_of(options), lambda rouse: rouse.list("queues", "id"), lambda _: None)["items"]
    local = [each["name"] for queue in queues for each in queue.get("localQueues") or ()]
    names, ids = [each["name"] for each in queues] + local, [each["id"] for each in queues]
    if options.queue not in (*names, *ids, *(f"LocalQueue/{name}" for name in local)):
        raise no_such_queue(options.queue, names)


def _row(job: Object, *, everywhere: bool, wide: bool) -> Row:
    status, requests = job.get("status") or job["state"], job.get("requests") or {}
    row: Row = {"NAMESPACE": job["namespace"]} if everywhere else {}
    row |= {
        "NAME": words.reference(job),
        "STATE": styled_status(status, status.title().replace(" ", "")),
        "REASON": or_none(job.get("reason")),
        "POSITION": or_none(job.get("position")),
        "QUEUE": or_none(job.get("queue")),
        "PRIORITY": or_none(job.get("priority")),
        "PODS": or_none(f"{job['runningPods']}/{job['askedPods']}" if status in _SHORT else job.get("pods")),
        "AGE": or_none(words.age(job.get("created"))),
        "REQUESTS": or_none(words.amounts(requests)),
    }
    return row | ({"USER": or_none(job.get("user")), "MESSAGE": or_none(job.get("message"))} if wide else {})
