"""Fills the table of finished jobs, and times the searches that `rouse history` and `rouse why` make."""

import argparse
import asyncio
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from random import Random
from tempfile import TemporaryDirectory

from controlplane.accounting.database import Database, Search
from controlplane.accounting.records import JobRecord
from loadtests.options import between
from loadtests.report import Report, say

_YEAR, _TEAMS, _USERS, _AT_ONCE = 365 * 86400, 200, 2000, 10_000
_SEARCHES = {
    "latest": Search(),
    "of_a_tenant": Search(namespaces=["team-7", "team-8"]),
    "of_a_user": Search(user="user-7"),
    "of_a_queue": Search(queue="ClusterQueue/team-7"),
    "by_name": Search(namespaces=["team-7"], name="job-7"),
    "an_old_page": Search(before=(_YEAR // 100, "")),
    "a_name_with_no_match": Search(name="missing"),
    "an_outcome_with_no_match": Search(outcome="evicted"),
    "all_tenants_with_no_match": Search(namespaces=[f"team-{index}" for index in range(_TEAMS)], outcome="evicted"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--records", type=between(1, 100_000_000), default=1_000_000, help="of one year")
    parser.add_argument("--database", help="the URL of an empty PostgreSQL database, instead of a new SQLite file")


async def run(options: argparse.Namespace) -> Report:
    report, records = Report("history", {"records": options.records}), _records(options.records)
    with TemporaryDirectory() as folder, closing(Database(options.database or f"{folder}/history.db")) as database:
        say("storing the records")
        while batch := list(islice(records, _AT_ONCE)):
            await asyncio.to_thread(database.add, batch)
        for name, search in _SEARCHES.items():
            began = time.perf_counter()
            found = database.find(search)
            report.figures[name] = {"ms": 1000 * (time.perf_counter() - began), "found": len(found)}
    return report


def _records(count: int) -> Iterator[JobRecord]:
    rng = Random(0)
    for index in range(count):
        team, user, ended = f"team-{index % _TEAMS}", f"user-{rng.randrange(_USERS)}", 3600 + index * _YEAR // count
        names = f"{rng.getrandbits(128):032x}", team, "Job", f"job-{index}", f"ClusterQueue/{team}", user
        outcome = "failed" if rng.random() < 0.1 else "succeeded"
        yield JobRecord(*names, ended - 3600, ended - 3000, ended, 600, 3000, 1, 24_000.0, 3000.0, 0, outcome)
