"""`rouse simulate`: manifests or a snapshot through a real replica, on a virtual clock."""

import argparse
import gc
import os
import sys
from dataclasses import replace
from pathlib import Path

import orjson

from controlplane.runtime.errors import UserError
from controlplane.runtime.settings import Settings, values
from controlplane.runtime.settings.sources import add_flags, load, parse_flag
from controlplane.telemetry.logs import configure_logging

_SETTINGS = (
    *("scheduler_names", "placement", "fair_sharing", "usage_half_life", "uncounted_resources", "gang_deadline"),
    *("hold_timeout", "pods_ready_timeout", "requeue_backoff", "requeue_limit", "min_run_time", "victim_timeout"),
    *("reserve_after", "reservations", "managed_resources", "topology_levels", "autoscaling"),
    *("kueue_config", "manage_jobs_without_queue_name", "managed_namespaces", "recovery_timeout"),
    "max_notice",
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="a file or folder of manifests, a snapshot, or - for standard input"
    )
    parser.add_argument("-f", "--filename", action="append", default=[], metavar="PATH", help="as kubectl names a PATH")
    parser.add_argument(
        "-n", "--namespace", dest="home", default="default", metavar="NAME", help="of objects that name none"
    )
    parser.add_argument(
        "-o", "--output", choices=("text", "json", "yaml"), default="text", help="the format of the result"
    )
    parser.add_argument(
        "--report", "--html", type=Path, metavar="FILE", help="also write a report with plots, as one HTML file"
    )
    parser.add_argument(
        "--until", metavar="DURATION", help="stop at this time (default: when nothing more arrives or ends)"
    )
    add_flags(parser, only=_SETTINGS)
    parser.epilog = (
        "Without --scheduler-name, Rouse also places the pods of the default scheduler, Volcano and ACK, "
        "except in a snapshot, which has its own names."
    )


def run(options: argparse.Namespace) -> int:
    load(options)  # A wrong setting is reported before any file is read.
    paths = [*options.paths, *options.filename]
    if not paths:
        raise UserError("give a file or folder of manifests, or - for standard input")
    until = None if options.until is None else parse_flag("--until", options.until, values.duration_or_off)
    home = parse_flag("--namespace", options.home, values.parse_namespace)
    if options.report and not options.report.parent.is_dir():
        raise UserError(f"--report: there is no folder {options.report.parent}")
    outcome = _simulate(paths, home, options, until)
    if options.report:
        _write_report(options.report, outcome)
    _print(outcome, options.output)
    return 0


def _simulate(paths: list[str], namespace: str, options: argparse.Namespace, until: float | None) -> dict[str, object]:
    configure_logging("error", "text", tuple)
    gc.set_threshold(50_000, 20, 100)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from controlplane.cli.simulation.progress import progress_bar
    from watchers.manifests import read_paths

    documents = read_paths(paths)
    # Slow to import, and a wrong file should be reported at once.
    from controlplane.simulator.run import STAND_INS, simulate
    from controlplane.simulator.scenario import scenario_of

    scenario = scenario_of(documents, namespace)
    settings = load(options, kueue=scenario.kueue)
    if not (scenario.cluster or scenario.work):
        raise UserError(f"there is no node, queue, pod or job in {', '.join(paths)}")
    if settings.scheduler_names is Settings().scheduler_names:  # The very default, which nobody has chosen.
        names = scenario.header.scheduler_names if scenario.header else (*settings.scheduler_names, *STAND_INS)
        settings = replace(settings, scheduler_names=names)
    with progress_bar() as progress:
        return simulate(scenario, settings, until=until, progress=progress)


def _write_report(path: Path, outcome: dict[str, object]) -> None:
    from controlplane.cli.simulation.page import page_of

    try:
        path.write_text(page_of(outcome), encoding="utf-8")
    except OSError as error:
        raise UserError(f"--report: cannot write {path}: {error.strerror}") from None


def _print(outcome: dict[str, object], output: str) -> None:
    as_json = orjson.dumps(outcome, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    if output == "json":
        sys.stdout.flush()
        sys.stdout.buffer.write(as_json)
    elif output == "yaml":
        import yaml

        print(yaml.safe_dump(orjson.loads(as_json), sort_keys=False), end="")
    else:
        from controlplane.cli.simulation.text import text_of

        encoding = sys.stdout.encoding or "utf-8"
        print(text_of(outcome).encode(encoding, "backslashreplace").decode(encoding))
