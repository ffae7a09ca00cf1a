"""`rouse bookings`: the bookings in the order of their starts."""

import argparse
from datetime import datetime

from controlplane.cli import asking
from controlplane.cli.client.errors import Exit, NotFound
from controlplane.cli.display import words
from controlplane.cli.display.screen import Style, Styled
from controlplane.cli.listing import Row, or_none, show_list
from watchers.api.protocol import Api, Object
from watchers.readers.booking import BOOKINGS, read_booking

NO_DEFINITION = "the cluster has no Bookings yet; run rouse crds --apply"


def configure(parser: argparse.ArgumentParser) -> None:
    asking.add_table_flags(parser)
    asking.add_cluster_flags(parser)


def run(options: argparse.Namespace) -> int:
    async def listed(api: Api) -> Object:
        return await api.call("GET", BOOKINGS.path())

    try:
        items = sorted(asking.with_cluster(options, listed)["items"], key=lambda each: read_booking(each).start)
    except NotFound:
        raise NotFound(NO_DEFINITION) from None
    show_list(
        options,
        {"items": items},
        name=lambda each: f"booking/{each['metadata']['name']}",
        rows=lambda bookings: [_row(each, wide=options.output == "wide") for each in bookings],
        if_empty="no bookings",
    )
    return Exit.OK


def met_condition(obj: Object) -> Object:
    """Return what Rouse has said of the booking as it is now, or an empty object."""
    status = obj.get("status") or {}
    is_current = status.get("observedGeneration") == obj["metadata"].get("generation")
    return next(iter(status.get("conditions") or ()), {}) if is_current else {}


def _row(obj: Object, *, wide: bool) -> Row:
    booking, status, met = read_booking(obj), obj.get("status") or {}, met_condition(obj)
    names = status.get("wouldEvict") or []
    return {
        "NAME": booking.name,
        "PHASE": or_none(status.get("phase")),
        "START": or_none(
            (booking.start and f"{datetime.fromtimestamp(booking.start).astimezone():%Y-%m-%dT%H:%M%z}") or None
        ),
        "DURATION": words.duration(booking.end - booking.start),
        "FOR": booking.queue or "maintenance",
        "NODES": or_none(status.get("nodeCount")),
        "MET": Styled(or_none(met.get("status")), Style.GOOD if met.get("status") == "True" else Style.WARNING),
        "EVICTS": or_none(words.some(names, None if wide else 2)),
        "MESSAGE": or_none(met.get("message") if wide or met.get("status") != "True" else ""),
    }
