"""A Job that can run with fewer pods gives up one place for each victim, whenever that is named."""

from dataclasses import replace

import pytest

from cache.model.reservation import PreemptionReason, Reservation, ReservationKind, Victim
from cache.model.workload import Subject
from cache.state.amendments import as_it_runs, pods_to_give_up
from tests.support.bench_objects import node
from tests.support.bench_queues import kueue
from tests.support.simulated import job, simulated


@pytest.mark.parametrize("rolled_back", [False, True])
@pytest.mark.parametrize(("first", "late"), [([0], [5]), ([6, 7], [0, 1]), ([2], [])])
def test_victims_that_are_named_while_the_admission_is_written_are_given_up_next(first, late, rolled_back):
    victims = first if rolled_back else first + late

    def look(ended):
        state = ended.replica.state
        [uid], pods = state.workloads.admitted, list(state.pods.values())

        def nomination(numbers):
            named = (Victim(Subject.POD, pods[n].uid, 0, PreemptionReason.RECLAIM, "") for n in numbers)
            return Reservation(ReservationKind.NOMINATED, str(numbers), victims=tuple(named))

        def shrunk():
            workload = state.workloads.by_uid[uid]
            return replace(workload, admission=as_it_runs(state, workload, pods_to_give_up(state, workload)))

        state.reservations.put(nomination(first))
        written = shrunk()
        state.reservations.put(nomination(late))
        state.put_workload(written)
        if rolled_back:
            state.reservations.remove(nomination(late))
        state.put_workload(shrunk())
        for number in victims:
            state.remove_pod(pods[number].uid)
        state.advance(state.now)
        admitted = state.workloads.admitted[uid]
        used = state.queues.accounts["ClusterQueue/q"].own["any", "cpu"] // 1000
        return admitted.admission.sets[0].size, len(admitted.covered["main"]), used, admitted.nodes["main"].free

    sweep = job("sweep", 1, 8, queue="q")
    sweep["metadata"]["annotations"]["kueue.x-k8s.io/job-min-parallelism"] = "1"
    left = 8 - len(victims)
    assert simulated(node("n"), node("m"), kueue("q", 8), sweep, look=look) == (left, left, left, {})
