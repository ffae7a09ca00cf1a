"""Resource policies and bursting."""

from watchers.readers.asks.parts import Asked, PodParts, Source
from watchers.readers.refusals import other_than, refuse

SOURCES: tuple[Source, ...] = ()


def read(pod: PodParts) -> Asked | None:
    if pod.ours:
        refuse(
            pod.annotations,
            "alibabacloud.com/burst-resource",
            "values other than eci and ecs",
            other_than("eci", "ecs"),
        )
    return None
