"""A Job that can run with fewer pods gives up one place for each victim, whenever that is named."""

from dataclasses import replace
from itertools import permutations

import pytest

from cache.model.reservation import PreemptionReason, Reservation, ReservationKind, Victim
from cache.model.workload import Subject
from cache.state.amendments import as_it_runs, pods_to_give_up
from tests.support.bench_objects import node
from tests.support.bench_queues import kueue
from tests.support.simulated import job, simulated


class Sweep:
    """What one replica knows of a Job of eight pods."""

    def __init__(self, state):
        self.state, self.pods = state, list(state.pods.values())
        [self.uid] = state.workloads.admitted

    def nomination(self, numbers):
        named = (Victim(Subject.POD, self.pods[n].uid, 0, PreemptionReason.RECLAIM, "") for n in numbers)
        return Reservation(ReservationKind.NOMINATED, str(numbers), victims=tuple(named))

    def shrunk(self, without=None):
        workload = self.state.workloads.by_uid[self.uid]
        uids = frozenset(self.pods[n].uid for n in without) if without else pods_to_give_up(self.state, workload)
        return replace(workload, admission=as_it_runs(self.state, workload, uids))

    def evict(self, numbers):
        for number in numbers:
            self.state.put_pod(replace(self.pods[number], terminating=True, disruption_target=True))

    def remove(self, numbers):
        for number in numbers:
            self.state.remove_pod(self.pods[number].uid)


def left_after(events):
    """The Job's places, the pods that have one, its quota, and the room that is kept for it on nodes."""

    def look(ended):
        state = ended.replica.state
        events(sweep := Sweep(state))
        state.advance(state.now)
        admitted = state.workloads.admitted[sweep.uid]
        used = state.queues.accounts["ClusterQueue/q"].own["any", "cpu"] // 1000
        return admitted.admission.sets[0].size, len(admitted.covered["main"]), used, admitted.nodes["main"].free

    sweep = job("sweep", 1, 8, queue="q")
    sweep["metadata"]["annotations"]["kueue.x-k8s.io/job-min-parallelism"] = "1"
    return simulated(node("n"), node("m"), kueue("q", 8), sweep, look=look)


@pytest.mark.parametrize("rolled_back", [False, True])
@pytest.mark.parametrize(("first", "late"), [([0], [5]), ([6, 7], [0, 1]), ([2], [])])
def test_victims_that_are_named_while_the_admission_is_written_are_given_up_next(first, late, rolled_back):
    victims = first if rolled_back else first + late

    def events(sweep):
        state = sweep.state
        state.reservations.put(sweep.nomination(first))
        written = sweep.shrunk()
        state.reservations.put(sweep.nomination(late))
        state.put_workload(written)
        if rolled_back:
            state.reservations.remove(sweep.nomination(late))
        state.put_workload(sweep.shrunk())
        sweep.remove(victims)

    left = 8 - len(victims)
    assert left_after(events) == (left, left, left, {})


def orders():
    """The ledger and each watch keep their own order, and any of them may lag."""
    sources = ("named", "late"), ("named", "released"), ("evicted", "removed")
    steps = permutations(("named", "released", "late", "evicted", "removed", "shrunk"))
    return [each for each in steps if all(each.index(a) < each.index(b) for a, b in sources)]


def test_a_peer_gives_up_its_own_victims_once_in_whatever_order_it_hears_of_an_earlier_preemption():
    first, late = [1, 7], [0, 4]

    def left_in(order):
        def events(sweep):
            state, written = sweep.state, sweep.shrunk(first)
            steps = {
                "named": lambda: state.reservations.put(sweep.nomination(first)),
                "released": lambda: state.reservations.remove(sweep.nomination(first)),
                "late": lambda: state.reservations.put(sweep.nomination(late)),
                "evicted": lambda: sweep.evict(first),
                "removed": lambda: sweep.remove(first),
                "shrunk": lambda: state.put_workload(written),
            }
            for count, step in enumerate(order, 1):
                steps[step]()
                state.advance(state.now)
                if step in ("late", "shrunk") and {"late", "shrunk"} <= set(order[:count]):
                    state.put_workload(sweep.shrunk())
            sweep.evict(late)
            sweep.remove(late)

        return left_after(events)

    left = 8 - len(first) - len(late)
    for order in orders():
        found = left_in(order)
        # A victim that is no longer named, and not yet seen to go, may as well have been spared. A place can then stay.
        is_unclear = max(map(order.index, ("released", "late", "shrunk"))) < order.index("evicted")
        assert found[1] == left if is_unclear else found == (left, left, left, {}), order
