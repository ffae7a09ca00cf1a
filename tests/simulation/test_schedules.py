"""Seeded schedules of faults, and proof that they would notice a broken protocol."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cache.ledger.memory import MemoryLedger
from tests.simulation.apiserver import AuditedServer
from tests.simulation.schedule import run

_SCHEDULES, _AT_ONCE = 400, 50
_SEARCHED = range(2000)
"""For a broken protocol. The search ends at the first failure."""


def failures(seeds, **options):
    for seed in seeds:
        try:
            run(seed, **options)
        except Exception as error:
            yield f"{error!r} in: python -m tests.simulation.schedule {seed}{' queued' * options.get('queued', False)}"


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in range(_AT_ONCE, _SCHEDULES, _AT_ONCE))]
)
def test_schedules(first):
    assert not list(failures(range(first, first + _AT_ONCE)))


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in range(25, 200, 25))])
def test_schedules_with_queues_preemption_and_reservations(first):
    assert not list(failures(range(first, first + 25), queued=True))


class LedgerWithoutHeadCheck(MemoryLedger):
    async def append(self, head, payload, keep_from=0):
        page = await super().append(self._head if head.epoch == self._head.epoch else head, payload, keep_from)
        return (await self.read(head.number))._replace(appended=page.appended)


@pytest.mark.slow
def test_they_fail_without_the_head_check():
    assert any("over-commit" in failure for failure in failures(_SEARCHED, ledger_class=LedgerWithoutHeadCheck))


@pytest.mark.slow
def test_they_fail_without_the_fence(monkeypatch):
    serve = AuditedServer.serve

    def serve_without_fence(server, method, path, body, query):
        if path.endswith("/binding"):
            body["metadata"].pop("resourceVersion", None)
        return serve(server, method, path, body, query)

    monkeypatch.setattr(AuditedServer, "serve", serve_without_fence)
    assert any("over-commit" in failure for failure in failures(_SEARCHED))


@pytest.mark.slow
def test_a_seed_gives_the_same_run_in_any_process():
    seeds = range(12)
    script = f"from tests.simulation.schedule import run; print([run(seed) for seed in {seeds}])"
    here = f"{[run(seed) for seed in reversed(seeds)][::-1]}\n"
    for hash_seed in ("1", "2"):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        command, root = [sys.executable, "-c", script], Path(__file__).parents[2]
        assert subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True).stdout == here
