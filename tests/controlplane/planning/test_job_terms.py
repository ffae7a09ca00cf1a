"""What a Job in no queue states holds for its pods, whenever it is stated."""

import pytest

from cache.model.terms import EVICTABLE_ANNOTATION, USUAL_TERMS, Terms
from tests.support.bench import Bench
from tests.support.bench_objects import HOST, node, pod
from tests.support.bench_queues import booking
from tests.support.served import owned
from tests.support.why_cases import HOUR, texts, why


@pytest.mark.parametrize("terms", [Terms(run_time=600), Terms(evictable=True)], ids=["run time", "evictable"])
def test_an_edit_lets_its_waiting_pod_use_a_node_that_is_booked_later(terms):
    bench = Bench(node("n"), booking(start=7200, nodeSelector={HOST: "n"}), owned(pod("p"), "Job", "j"))
    assert not bench.run()
    assert texts(why(bench))[1].endswith("to run until the booking starts.")
    bench.state.put_job_terms("uid-j", terms)
    assert bench.run() == {"p": "n"}


@pytest.mark.parametrize("stated_by", ["Job", "pod"])
def test_the_first_evictable_work_uses_reserved_room_and_gives_it_back_at_once(stated_by):
    bench = Bench(node("n"), pod("web", on="n", notes=HOUR), pod("big", 4))
    bench.run()
    bench.wait(601).run()
    bench.state.put_job_terms("uid-j", Terms(evictable=stated_by == "Job"))
    notes = {EVICTABLE_ANNOTATION: str(stated_by == "pod").lower()}
    assert bench.apply(owned(pod("p", notes=notes), "Job", "j")).run() == {"p": "n"}
    assert not bench.wait(60).run()
    assert (bench.wait(60).delete("web").run(), bench.evicted) == ({"big": "n"}, ["p"])
    bench.state.put_job_terms("uid-j", USUAL_TERMS)
    assert (bench.state.evictable_count, bench.state.job_terms) == (0, {})
