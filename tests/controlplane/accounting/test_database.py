"""The table of finished jobs, in SQLite and in a real PostgreSQL."""

import asyncio
import os

import pytest

from controlplane.accounting.database import Database, Search
from controlplane.accounting.records import JobRecord
from controlplane.sandbox.binaries import fetch_programs
from controlplane.sandbox.network import LOOPBACK, reserved_port
from controlplane.sandbox.process import Process

RECORD = JobRecord("a", "ns", "Job", "train", "Queue/q", "ann", 10, 20, 50, 10, 30, 1, 240.0, 30.0, 0, "succeeded")
# PostgreSQL refuses to run as root, and may be installed where no other user can read it.
AS_A_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
async def location(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "what? 100%.db")
        return
    initdb, postgres = await fetch_programs(["postgresql=17"], ["initdb", "postgres"])
    data, who = tmp_path / "data", AS_A_USER
    assert (
        await Process("initdb", [*who, initdb, "-D", data, "-U", "rouse", "-E", "UTF8", "--no-sync"], tmp_path).wait(60)
        == 0
    )
    with reserved_port() as port:
        server = Process("postgres", [*who, postgres, "-D", data, "-h", LOOPBACK, "-p", port, "-k", "", "-F"], tmp_path)
        try:
            await server.wait_until(lambda: asyncio.sleep(0, "ready to accept" in server.log), 60)
            yield f"postgresql://rouse@{LOOPBACK}:{port}/postgres"
        finally:
            server.kill()


def test_records_of_two_replicas_are_added_up_found_and_paged(location):
    databases = [Database(location) for _ in range(2)]
    for each in databases:
        each.migrate()
    first, second = databases
    first.add([RECORD, RECORD._replace(submitted=5, started=15, ended=60, evictions=1, outcome="failed")])
    second.add(
        [
            RECORD._replace(id=f"b{n}", name="x'; DROP TABLE rouse_jobs; --", namespace="other", ended=70)
            for n in range(3)
        ]
    )
    summed = RECORD._replace(submitted=5, started=15, ended=60, ran=45, pods=2, gpu_seconds=480, cpu_seconds=60)
    assert second.find(Search(namespaces=["ns"])) == [summed._replace(evictions=1, outcome="failed")]
    assert [each.id for each in first.find(Search(limit=2))] == ["b2", "b1"]
    assert [each.id for each in first.find(Search(before=(70, "b1")))] == ["b0", "a"]
    assert len(first.find(Search(name="x'; DROP TABLE rouse_jobs; --", since=70))) == 3
    assert first.find(Search(namespaces=[])) == first.find(Search(user="bob")) == []
    for each in databases:
        each.close()


@pytest.mark.parametrize(
    ("ends", "outcome"),
    [("failed deleted", "failed"), ("failed succeeded", "succeeded"), ("evicted deleted", "deleted")],
)
def test_a_job_has_the_outcome_of_its_last_pod_unless_that_was_deleted_after_a_failure(tmp_path, ends, outcome):
    database = Database(str(tmp_path / "jobs.db"))
    database.add([RECORD._replace(outcome=each) for each in ends.split()])
    assert [each.outcome for each in database.find(Search())] == [outcome]
    database.close()
