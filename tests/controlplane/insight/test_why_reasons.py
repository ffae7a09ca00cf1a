"""For every reason: what `why` says, and that the change which it calls verified really starts the job."""

import pytest

from cache.model.decision import Reason
from controlplane.insight.wording import WORDING
from tests.support.why_cases import CASES, texts, why

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.reason)


def parked(case, **options):
    bench = case.bench(case.before, **options)
    bench.lingering.add("slow")
    bench.run()
    bench.wait(case.waited).run()
    assert bench.apply(case.job).run() == {}
    return bench, case.job[-1]["metadata"]["name"]


def test_every_reason_has_a_case_and_its_words():
    assert (
        {case.reason for case in CASES} | {Reason.UNREADABLE, Reason.BUDGET, Reason.BOOKED, Reason.HELD}
        == set(Reason)
        == set(WORDING)
    )


@each_case
def test_what_it_says(case):
    bench, name = parked(case)
    answer = why(bench, name)
    assert (answer["reason"], answer["message"]) == (case.reason, bench.why(name).message)
    assert answer["summary"].startswith((WORDING[case.reason].summary, "It can never fit"))
    assert (
        tuple((each["resource"], each["needed"], each["available"]) for each in answer["shortfall"]) == case.shortfall
    )
    assert tuple(holder["name"] for holder in answer["holders"]) == case.holders
    found = {each["text"]: each["verified"] for each in answer["changes"] if each["text"] in case.changes}
    assert found == {text: meaning is not None for text, meaning in case.changes.items()}, texts(answer)


@pytest.mark.parametrize("case", [c for c in CASES if any(c.changes.values())], ids=lambda case: case.reason)
def test_each_verified_change_starts_it(case):
    for meaning in filter(None, case.changes.values()):
        bench, name = parked(case)
        key = bench.job_key(name)
        for each in meaning:
            bench.delete(each) if isinstance(each, str) else bench.apply(each)
        assert key in {bench.job_key(started) for started in bench.run()}, meaning


def test_a_replica_that_does_not_own_the_job_says_the_same():
    case = next(each for each in CASES if each.reason is Reason.RESOURCES)
    (owner, _), (peer, _) = parked(case), parked(case, peers=["ns"])
    assert peer.why() is None
    assert why(peer) == why(owner)
