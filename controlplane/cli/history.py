"""`rouse history`: the jobs that have finished, the latest first."""

import argparse
from typing import TYPE_CHECKING

from controlplane.cli import asking
from controlplane.cli.client.errors import Exit
from controlplane.cli.display import words
from controlplane.cli.display.screen import Style, Styled
from controlplane.cli.listing import Row, or_none, show_list, write_csv
from controlplane.runtime.settings import values
from controlplane.runtime.settings.sources import parse_flag
from watchers.api.protocol import Object

if TYPE_CHECKING:
    from controlplane.cli.client.rouse import Rouse

_FILTERS = ("name", "since", "queue", "user", "outcome")
_COLUMNS = (
    *("namespace", "kind", "name", "queue", "user", "outcome", "submitted", "started", "ended"),
    *("waitSeconds", "runSeconds", "pods", "gpuHours", "cpuHours", "evictions"),
)
_PAGE = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="only jobs of this name")
    asking.add_namespace_flag(parser, or_all=True)
    parser.add_argument("--since", metavar="WHEN", help="only jobs that ended within this duration, or since this date")
    parser.add_argument("--queue", metavar="KIND/NAME", help="only jobs of this queue")
    parser.add_argument("--user", metavar="NAME", help="only jobs of this user")
    parser.add_argument(
        "--outcome", choices=("succeeded", "failed", "evicted", "deleted"), help="only jobs that ended so"
    )
    parser.add_argument("--limit", default="100", metavar="COUNT", help="the most jobs to list (default: 100)")
    asking.add_report_flags(parser)
    asking.add_connection_flags(parser)


def run(options: argparse.Namespace) -> int:
    namespace = asking.namespace_of(options)
    most = parse_flag("--limit", options.limit, values.integer_between(1, 10**7))
    filters = {name: getattr(options, name) or "" for name in _FILTERS} | {"namespace": namespace}

    async def question(rouse: "Rouse") -> Object:
        items: list[Object] = []
        token = ""
        while True:
            page = await rouse.get(
                "history", limit=str(min(_PAGE, most - len(items))), **filters, **{"continue": token}
            )
            items, token = items + page["items"], page["continue"]
            if not token or len(items) >= most:
                return {"items": items, "more": bool(token)}

    answer = asking.ask(asking.caller_of(options), question)
    if options.output == "csv":
        write_csv(_COLUMNS, answer["items"], headed=not options.no_headers)
    else:
        empty = "no such jobs have finished" + (f" in namespace {namespace}; -A looks in all" if namespace else "")
        show_list(
            options,
            answer,
            name=words.reference,
            rows=lambda jobs: [_row(job, not namespace) for job in jobs],
            if_empty=empty,
        )
    if answer["more"]:
        asking.tell(f"these are the latest {most:,}; --limit shows more")
    return Exit.OK


def _row(job: Object, everywhere: bool) -> Row:
    row: Row = {"NAMESPACE": job["namespace"]} if everywhere else {}
    return row | {
        "NAME": words.reference(job),
        "OUTCOME": Styled(job["outcome"].capitalize(), Style.GOOD if job["outcome"] == "succeeded" else Style.WARNING),
        "QUEUE": or_none(job["queue"]),
        "USER": or_none(job["user"]),
        "WAITED": words.duration(job["waitSeconds"]),
        "RAN": words.duration(job["runSeconds"]),
        "GPU-HOURS": words.number(job["gpuHours"], 2),
        "EVICTIONS": str(job["evictions"]),
        "ENDED": f"{words.age(job['ended'])} ago",
    }
