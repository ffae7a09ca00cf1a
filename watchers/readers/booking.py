"""Rouse's own Booking."""

from cache.model.booking import Booking
from cache.state.cache import ClusterCache
from watchers.api.protocol import Kind, Object
from watchers.readers.allocation.common import WatchedSource
from watchers.readers.fields import Fields, Raw
from watchers.readers.own_fields import check_known, read_queue_id
from watchers.readers.quantity import clamped
from watchers.readers.selectors import having
from watchers.readers.terms import read_duration

BOOKINGS = Kind("rouse.scheduler/v1alpha1", "bookings")
_FIELDS = ("start", "duration", "nodeSelector", "resources", "queue", "evict")
_LONGEST = 10 * 366 * 86400


def read_booking(obj: Raw) -> Booking:
    """Return the object's record, and never raise. What cannot be read becomes `problem`."""
    root, status = Fields(obj), Fields(obj).child("status")
    metadata, spec = root.child("metadata"), root.child("spec")
    check_known(spec, _FIELDS)
    spec.required_text("start"), spec.required_text("duration")
    start, duration = spec.seconds("start"), read_duration(spec, "duration") or 0
    if duration > _LONGEST:
        spec.reject("duration", "is longer than ten years")
    resources = clamped(spec.child("resources").amounts())
    if not (spec.has("nodeSelector") or resources):
        spec.note("nodeSelector", "is missing, as are resources; to book every node, write nodeSelector: {}")
    return Booking(
        metadata.text("name"),
        metadata.seconds("creationTimestamp"),
        start,
        start + duration,
        having(spec.child("nodeSelector").labels()),
        resources,
        read_queue_id(spec, "queue"),
        spec.flag("evict", True),
        status.texts("nodes") if status.raw.get("observedGeneration") == metadata.raw.get("generation") else (),
        root.problem,
    )


def _store(state: ClusterCache, name: str, obj: Object | None) -> None:
    state.bookings.put(name, read_booking(obj) if obj else None)


SOURCES = (WatchedSource(BOOKINGS, "Booking", _store),)
