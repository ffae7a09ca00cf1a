"""The two forms of time that the API takes."""

import time
from datetime import UTC, datetime

_SECONDS = "%Y-%m-%dT%H:%M:%SZ"


def moment() -> datetime:
    return datetime.now(UTC)


def timestamp() -> str:
    return moment().strftime(_SECONDS)


def stamp(seconds: float) -> str:
    return time.strftime(_SECONDS, time.gmtime(seconds))


def micro_timestamp(of: datetime) -> str:
    return of.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
