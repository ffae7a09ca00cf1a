"""Dynamic resource allocation."""

from watchers.readers.asks.parts import Asked, PodParts, Source
from watchers.readers.refusals import refuse

SOURCES: tuple[Source, ...] = ()


def read(pod: PodParts) -> Asked | None:
    if pod.ours:
        refuse(pod.spec, "resourceClaims", "dynamic resource allocation")
    return None
