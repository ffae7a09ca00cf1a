"""`rouse book`: creates a Booking, and says whether it can be met."""

import argparse
import asyncio
import time
from datetime import datetime

from controlplane.cli import asking
from controlplane.cli.bookings import NO_DEFINITION, met_condition
from controlplane.cli.client.errors import Exit, NotFound
from controlplane.cli.display import words
from controlplane.cli.display.screen import Screen
from controlplane.kube.writers.timestamps import stamp
from controlplane.runtime.errors import UserError
from controlplane.runtime.settings.values import is_object_name
from watchers.api.protocol import Api, Object
from watchers.readers.booking import BOOKINGS, read_booking
from watchers.readers.fields import Fields
from watchers.readers.terms import read_duration

_TRIES, _PAUSE = 25, 0.2


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="of the Booking")
    parser.add_argument(
        "--start",
        required=True,
        metavar="WHEN",
        help="now, +DURATION, or a time such as 2030-01-31T09:00, in your zone",
    )
    parser.add_argument("--duration", required=True, metavar="DURATION", help="such as 4h or 2d")
    parser.add_argument(
        "-l", "--selector", "--nodes", action="append", default=[], metavar="LABEL=VALUE", help="of the nodes"
    )
    parser.add_argument(
        "--resource",
        "--resources",
        action="append",
        default=[],
        metavar="NAME=AMOUNT",
        help="book enough nodes for this",
    )
    parser.add_argument(
        "--queue", metavar="KIND/NAME", help="the queue that gets the nodes (default: none, for maintenance)"
    )
    parser.add_argument("--no-evict", action="store_true", help="let work that is left on the nodes run on")
    parser.add_argument(
        "--dry-run", action="store_true", help="print the Booking, for rouse what-if, and create nothing"
    )
    asking.add_cluster_flags(parser)


def run(options: argparse.Namespace) -> int:
    obj, screen = _booking(options), Screen()
    if options.dry_run:
        screen.data(obj, "yaml")
        return Exit.OK

    async def create(api: Api) -> Object:
        stored = await api.call("POST", BOOKINGS.path(), obj)
        for _ in range(_TRIES):
            if met_condition(stored):
                break
            await asyncio.sleep(_PAUSE)
            stored = await api.call("GET", BOOKINGS.path(name=options.name))
        return stored

    try:
        stored = asking.with_cluster(options, create)
    except NotFound:
        raise NotFound(NO_DEFINITION) from None
    screen.line(f"booking/{options.name} created")
    if not (met := met_condition(stored)):
        asking.tell("no Rouse has looked at it yet; rouse bookings will show whether it can be met")
        return Exit.OK
    screen.section("Nodes", [words.some(stored["status"]["nodes"], 12) or "none"])
    screen.section("Would evict", stored["status"]["wouldEvict"])
    screen.section("Cannot be met", [] if met["status"] == "True" else [met["message"]], 16)
    return Exit.OK if met["status"] == "True" else Exit.WAITS


def _booking(options: argparse.Namespace) -> Object:
    if not is_object_name(options.name):
        raise UserError(
            f"{options.name!r} cannot name a Booking: use lower-case letters and digits, with - between them"
        )
    if not (options.selector or options.resource):
        raise UserError("say which nodes with --selector LABEL=VALUE, or how many with --resource nvidia.com/gpu=64")
    spec = {"start": stamp(_start(options.start)), "duration": options.duration}
    spec |= {
        "nodeSelector": _pairs("--selector", options.selector),
        "resources": _pairs("--resource", options.resource),
    }
    spec = {key: value for key, value in (spec | {"queue": options.queue}).items() if value}
    obj = {"apiVersion": BOOKINGS.api_version, "kind": "Booking", "metadata": {"name": options.name}}
    obj["spec"] = spec | ({"evict": False} if options.no_evict else {})
    booking = read_booking(obj)
    if booking.problem:
        raise UserError(booking.problem)
    if booking.end <= time.time():
        raise UserError("--start: the booking would have ended already")
    return obj


def _start(text: str) -> float:
    if text == "now":
        return time.time()
    if text.startswith("+") and (seconds := read_duration(Fields({"in": text[1:]}), "in")):
        return time.time() + min(seconds, 10**9)
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise UserError(
            f"--start: {text!r} is not now, a wait such as +2h, or a time such as 2030-01-31T09:00"
        ) from None


def _pairs(flag: str, given: list[str]) -> dict[str, str]:
    parts = [part.partition("=") for each in given for part in each.split(",")]
    if wrong := [key for key, equals, _ in parts if not (key and equals) or key.endswith("!")]:
        raise UserError(f"{flag}: {wrong[0]!r} is not of the form NAME=VALUE")
    return {key: value for key, _, value in parts}
