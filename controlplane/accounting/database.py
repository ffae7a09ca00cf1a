"""The table of finished jobs, in SQLite or PostgreSQL. Every method blocks, so callers use a thread."""

import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sql
from alembic import command
from alembic.config import Config
from sqlalchemy.dialects import postgresql, sqlite

from controlplane.accounting.records import JobRecord

_TEXTS = ("namespace", "kind", "name", "queue", "user", "outcome")
_NUMBERS = ("submitted", "started", "ended", "waited", "ran", "pods", "evictions")
JOBS = sql.Table(
    "rouse_jobs",
    sql.MetaData(),
    sql.Column("id", sql.Text, primary_key=True),
    *(sql.Column(name, sql.Text) for name in _TEXTS),
    *(sql.Column(name, sql.BigInteger) for name in _NUMBERS),
    *(sql.Column(name, sql.Double) for name in ("gpu_seconds", "cpu_seconds")),
)
_MIGRATION_LOCK = 0x726F757365
_MIGRATING = threading.Lock()
_TIMEOUT = 10  # seconds


class Search(NamedTuple):
    namespaces: Collection[str] | None = None
    name: str = ""
    queue: str = ""
    user: str = ""
    outcome: str = ""
    since: int = 0
    before: tuple[int, str] | None = None
    """The end and the id of the last record of the page before."""
    limit: int = 100


class Database:
    def __init__(self, location: str) -> None:
        self._is_postgres = "://" in location
        if self._is_postgres:
            url = sql.make_url(location).set(drivername="postgresql+psycopg")
            options: dict[str, Any] = {"connect_timeout": _TIMEOUT, "tcp_user_timeout": 3000 * _TIMEOUT}
        else:
            url, options = sql.URL.create("sqlite", database=location), {"timeout": _TIMEOUT}
        self._engine = sql.create_engine(url, connect_args=options, pool_pre_ping=True, hide_parameters=True)
        self._is_migrated = False

    def close(self) -> None:
        self._engine.dispose()

    def migrate(self) -> None:
        with _MIGRATING:  # Alembic keeps its context in a global.
            if not self._is_migrated:
                self._upgrade()

    def _upgrade(self) -> None:
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        with self._engine.begin() as connection:
            if self._is_postgres:  # Replicas start together.
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            else:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
        self._is_migrated = True

    def add(self, records: Sequence[JobRecord]) -> None:
        """Store the records. A record whose id is stored already is a further pod of that job, and is added to it."""
        self.migrate()
        insert = (postgresql.insert if self._is_postgres else sqlite.insert)(JOBS)
        new, old = insert.excluded, JOBS.c
        summed = {name: old[name] + new[name] for name in ("pods", "gpu_seconds", "cpu_seconds", "evictions")}
        earlier = {
            name: sql.case((new[name] < old[name], new[name]), else_=old[name]) for name in ("submitted", "started")
        }
        # The controller of a job that has failed deletes its other pods.
        outcome = sql.case(((old.outcome == "failed") & (new.outcome == "deleted"), old.outcome), else_=new.outcome)
        spans = {"ended": new.ended, "outcome": outcome, "ran": new.ended - earlier["started"]}
        with self._engine.begin() as connection:
            upsert = insert.on_conflict_do_update(index_elements=[old.id], set_=summed | earlier | spans)
            connection.execute(upsert, [record._asdict() for record in records])

    def find(self, search: Search) -> list[JobRecord]:
        """Return the records that match, the latest first."""
        self.migrate()
        job, wanted = JOBS.c, {name: getattr(search, name) for name in ("name", "queue", "user", "outcome")}
        query = sql.select(*(job[name] for name in JobRecord._fields)).where(job.ended >= search.since)
        query = query.where(*(job[name] == value for name, value in wanted.items() if value))
        if search.namespaces is not None:
            query = query.where(job.namespace.in_(sorted(search.namespaces)))
        if search.before:
            query = query.where(sql.tuple_(job.ended, job.id) < search.before)
        with self._engine.connect() as connection:
            rows = connection.execute(query.order_by(job.ended.desc(), job.id.desc()).limit(search.limit))
            return [JobRecord(*row) for row in rows]
