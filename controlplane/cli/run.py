"""`rouse run`: one replica of the scheduler."""

import argparse
import asyncio
import os
from functools import partial

from controlplane.runtime.settings import Settings
from controlplane.runtime.settings.file import render
from controlplane.runtime.settings.sources import add_flags, load
from controlplane.server.garbage import GarbageCollector, uncollected
from controlplane.telemetry.logs import Secrets, configure_logging


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser)
    parser.add_argument("--print-config", action="store_true", help="print the settings in force as a file, and exit")
    parser.epilog = "A flag such as --redis-url beats the variable ROUSE_REDIS_URL, which beats the key redis-url."


def run(options: argparse.Namespace) -> int:
    with uncollected():
        settings = load(options)
    if options.print_config:
        print(render(settings), end="")
        return 0
    configure_logging(settings.log_level, settings.log_format, _secrets(settings))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Rouse does no linear algebra, and the threads spin at start.
    with uncollected():
        import uvloop

        from controlplane.server.service import serve  # Slow to import, and a wrong setting should be reported at once.

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        GarbageCollector().install(runner.get_loop())
        runner.run(serve(settings))
    return 0


def _secrets(settings: Settings) -> Secrets:
    if not settings.redis_url:
        return tuple
    from cache.redis.client import passwords

    return partial(passwords, settings.redis_url, settings.redis_password_file)
