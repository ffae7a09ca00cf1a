"""`rouse usage`: the hours that queues, namespaces and users have used."""

import argparse

from controlplane.cli import asking
from controlplane.cli.client.errors import Exit
from controlplane.cli.display import words
from controlplane.cli.display.screen import Screen
from controlplane.cli.listing import Row, or_none, show_list, write_csv
from watchers.api.protocol import Object


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--since", default="30d", metavar="WHEN", help="a duration or a date; whole days count, in UTC")
    parser.add_argument("--by", default="queue", metavar="NAMES", help="any of queue, user, namespace and day")
    asking.add_namespace_flag(parser, meaning="only this namespace (default: all that you may see)")
    asking.add_report_flags(parser)
    asking.add_connection_flags(parser)
    parser.epilog = "The figures are hours of one device, one core or one GiB."


def run(options: argparse.Namespace) -> int:
    query = {"since": options.since, "by": options.by, "namespace": options.namespace or ""}
    answer = asking.ask(asking.caller_of(options), lambda rouse: rouse.get("usage", **query))
    by = list(dict.fromkeys(options.by.split(",")))
    resources = sorted({name for each in answer["items"] for name in each["hours"]}, key=words.resource_order)

    def row(group: Object) -> Row:
        hours = {f"{name.upper()}-HOURS": words.number(group["hours"].get(name, 0), 2) for name in resources}
        return {**{name.upper(): or_none(group[name]) for name in by}, **hours}

    if options.output == "csv":
        flat = (dict.fromkeys(resources, 0) | each | each["hours"] for each in answer["items"])
        write_csv([*by, *resources], flat, headed=not options.no_headers)
        return Exit.OK
    show_list(
        options, answer, name=str, rows=lambda items: list(map(row, items)), if_empty="nothing was used in that time"
    )
    if not (options.output or options.no_headers):
        screen = Screen()
        for index, each in enumerate(answer["budgets"]):
            if not index:
                screen.line()
            spent = f"{each['spent']:,.1f} of {each['hours']:,g} {each['resource']} hours"
            screen.line(f"{each['queue']} has spent {spent} this {each['period']}, until {each['renews'][:10]}.")
    return Exit.OK
