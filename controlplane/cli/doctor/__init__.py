"""`rouse doctor`: what it takes to move a cluster over to Rouse, and whether an installed Rouse is well."""

import argparse
import asyncio
from typing import TYPE_CHECKING

from controlplane.cli.client.errors import Exit
from controlplane.cli.display.screen import Screen, Style, Styled
from controlplane.runtime.settings.sources import add_flags, load
from controlplane.runtime.settings.table import Settings
from watchers.api.protocol import Object

if TYPE_CHECKING:
    from controlplane.cli.doctor.survey import Survey


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", choices=("json", "yaml"), help="print the report as data")
    add_flags(parser, only=("kubeconfig", "context"))
    parser.epilog = "It changes nothing. It exits with 3 if the installed Rouse has a problem."


def run(options: argparse.Namespace) -> int:
    from controlplane.cli.doctor.report import report_on  # Slow to import.

    report, screen = report_on(asyncio.run(_survey(load(options)))), Screen()
    if options.output:
        screen.data(report, options.output)
    else:
        _show(screen, report)
    return Exit.OK if all(each["ok"] for each in report["checks"]) else Exit.WAITS


async def _survey(settings: Settings) -> "Survey":
    from controlplane.cli.doctor.survey import take_survey
    from watchers.api.client import connect
    from watchers.api.readonly import ReadOnly

    async with connect(settings.kubeconfig, settings.context) as api:
        return await take_survey(ReadOnly(api), settings)


def _show(screen: Screen, report: Object) -> None:
    def heading(text: str) -> None:
        screen.line()
        screen.line(Styled(text, Style.BOLD))

    screen.line(f"Found: {', '.join(report['found']) or 'neither Rouse, Kueue nor Volcano'}")
    if report["checks"]:
        heading("The installation")
    for check in report["checks"]:
        screen.paragraph(
            check["text"], Styled("  ok       ", Style.GOOD) if check["ok"] else Styled("  problem  ", Style.BAD)
        )
    if report["values"]:
        heading("Helm values, to save as values.yaml")
        screen.data(report["values"], "yaml")
    heading("What would behave differently" if report["values"] else "What Rouse cannot honour")
    for text in report["differences"] or ["nothing"]:
        screen.paragraph(text, "  - ")
    for title, key in (("To switch", "switch"), ("To go back", "goBack")):
        if report[key]:
            heading(title)
        for number, step in enumerate(report[key], 1):
            screen.paragraph(step["text"], f"  {number}. ")
            for command in step["commands"]:
                screen.line(f"       {command}")
