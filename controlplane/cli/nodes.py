"""`rouse nodes`: what each node has, and what is in use."""

import argparse

from controlplane.cli import asking
from controlplane.cli.client.errors import Exit
from controlplane.cli.display import words
from controlplane.cli.display.screen import NONE, Style, Styled
from controlplane.cli.listing import Row, or_none, show_list
from watchers.api.protocol import Object


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("search", nargs="?", metavar="TEXT", help="only nodes that match this text")
    # As for kubectl, so that an alias which always names a namespace works.
    asking.add_namespace_flag(parser, or_all=True, meaning="ignored, since nodes are in none")
    asking.add_table_flags(parser)
    asking.add_connection_flags(parser)


def run(options: argparse.Namespace) -> int:
    search = (options.search or "").removeprefix("node/")
    show_list(
        options,
        asking.ask(asking.caller_of(options), lambda rouse: rouse.list("nodes", "name", search=search)),
        name=lambda node: f"node/{node['name']}",
        rows=lambda nodes: [_row(node, wide=options.output == "wide") for node in nodes],
        if_empty=f"no node matches {search}" if search else "no nodes",
    )
    return Exit.OK


def _row(node: Object, *, wide: bool) -> Row:
    gpus = node.get("gpus") or {}
    status = ("Ready" if node.get("ready") else "NotReady") + (",Cordoned" if node.get("cordoned") else "")
    row: Row = {
        "NAME": node["name"],
        "STATUS": Styled(status, Style.PLAIN if status == "Ready" else Style.BAD),
        "RACK": or_none(node.get("rack")),
        "GPUS": f"{words.number(gpus['used'])}/{words.number(gpus['total'])}" if gpus.get("total") else NONE,
        "RESERVED": words.number(gpus.get("held") or 0) if gpus.get("total") else NONE,
        "CPU": _use(node, "cpu"),
        "MEMORY": _use(node, "memory"),
        "PODS": or_none(node.get("pods")),
    }
    if not wide:
        return row
    jobs = [words.reference(job, "") for job in node.get("jobs") or ()]
    others = [words.count(node["otherJobs"], "other")] if node.get("otherJobs") else []
    return row | {"GPU-MODEL": or_none(node.get("gpuModel")), "JOBS": or_none(", ".join([*jobs, *others]))}


def _use(node: Object, resource: str) -> str:
    return "/".join(words.amount(resource, (node.get(part) or {}).get(resource, 0)) for part in ("used", "capacity"))
