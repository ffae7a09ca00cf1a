"""The two forms of time that the API takes. They are for people to read: no decision rests on them."""

from datetime import UTC, datetime


def moment() -> datetime:
    return datetime.now(UTC)


def timestamp() -> str:
    return moment().strftime("%Y-%m-%dT%H:%M:%SZ")


def micro_timestamp(of: datetime) -> str:
    return of.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
