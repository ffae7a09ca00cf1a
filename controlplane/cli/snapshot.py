"""`rouse snapshot`: what Rouse reads from a cluster, as a file for `rouse simulate`."""

import argparse
import asyncio
import sys
from pathlib import Path

import orjson

from controlplane.runtime.errors import UserError
from controlplane.runtime.settings import Settings
from controlplane.runtime.settings.sources import add_flags, load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="where to write it (default: standard output)"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="the same as FILE")
    add_flags(parser, only=("kubeconfig", "context", "scheduler_names", "instance", "autoscaling"))
    parser.epilog = "Give the scheduler names that the cluster's Rouse has. No Rouse needs to run."


def run(options: argparse.Namespace) -> int:
    settings, file = load(options), options.output or options.file
    if file in ("json", "yaml"):
        raise UserError(f"a snapshot is always JSON, and -o names its file; for a file of that name, write ./{file}")
    if file != "-" and not Path(file).parent.is_dir():
        raise UserError(f"there is no folder {Path(file).parent}")
    content = asyncio.run(_take(settings))
    if file == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        return 0
    try:
        Path(file).write_bytes(content)
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}") from None
    return 0


async def _take(settings: Settings) -> bytes:
    from controlplane.simulator.snapshot import take_snapshot  # Slow to import.
    from watchers.api.client import connect

    async with connect(settings.kubeconfig, settings.context) as api:
        header, lines = await take_snapshot(api, settings)
    if header.unread:
        print(f"rouse: left out, since you may not list them: {', '.join(header.unread)}", file=sys.stderr)
    return b"\n".join((orjson.dumps(header.spelt(len(lines))), *lines, b""))
