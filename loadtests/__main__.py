"""`python -m loadtests NAME [options]`."""

import argparse
import gc
import logging
import sys
from collections.abc import Sequence

from controlplane.runtime.errors import UserError
from controlplane.sandbox.interrupts import run_until_interrupted
from loadtests import admit, answers, backlog, burst, faults, history, packing, planner, plot, replay, replicas, soak
from loadtests.blocked import command as blocked
from loadtests.chaos import command as chaos
from loadtests.cliffs import command as cliffs
from loadtests.large import command as large
from loadtests.report import Report

TESTS = {
    "chaos": chaos,
    "soak": soak,
    "replicas": replicas,
    "burst": burst,
    "backlog": backlog,
    "blocked": blocked,
    "admit": admit,
    "large": large,
    "answers": answers,
    "history": history,
    "planner": planner,
    "cliffs": cliffs,
    "packing": packing,
    "replay": replay,
    "faults": faults,
    "plot": plot,
}
_INTERRUPTED = 130


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m loadtests", description="Load tests on Rouse's sandbox.")
    commands = parser.add_subparsers(dest="name", required=True)
    for name, module in TESTS.items():
        command = commands.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        )
        module.configure(command)
        command.add_argument("--json", action="store_true", help="print the figures as JSON, and the table on stderr")
    return parser.parse_args(arguments)


def main() -> int:
    options = parse()
    gc.set_threshold(50_000, 20, 100)  # As in `rouse run`: a full collection would show up as latency.
    logging.getLogger("watchers").setLevel(logging.ERROR)  # The kubelets would report each planned outage.
    reports: list[Report] = []

    async def run() -> None:
        reports.append(await TESTS[options.name].run(options))

    try:
        run_until_interrupted(run())
    except UserError as error:
        print(f"{options.name}: {error}", file=sys.stderr)
        return 1
    if not reports:
        return _INTERRUPTED
    print(reports[0].table(), file=sys.stderr if options.json else sys.stdout)
    if options.json:
        print(reports[0].json())
    return 1 if reports[0].violations else 0


if __name__ == "__main__":
    sys.exit(main())
