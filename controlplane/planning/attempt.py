"""Tries a job's options at one size: in free room, then in room that it may clear, and last by reserving."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

from cache.model.decision import QUOTA_REASONS, Cause, Decision, Plan, Reason, Rejection, Reserving
from cache.model.gang import JobKey
from cache.model.hints import At, Paced, QueueingHint, Signal, Topic
from cache.model.job import Job
from cache.model.reservation import Reservation
from cache.model.search import FEW_RESERVATIONS, Search
from cache.state.cluster import ClusterState
from cache.state.transaction import lifted
from controlplane.planning import defragmentation, quotas, reserved_capacity, reserving, unit_stages
from controlplane.planning.backfill import large_jobs, patience, search
from controlplane.planning.backfill.failures import FailedSearch
from controlplane.planning.flavors import Flavors
from controlplane.planning.options import Option, pods_option
from controlplane.planning.policy import Policy
from controlplane.planning.preemption.pending import quota_of_victims_freed
from controlplane.planning.preemption.preemptor import Preemptor
from controlplane.planning.preemption.rules import CROSS_QUEUE, outranks_unqueued_work, prospects
from controlplane.planning.preemption.victim_choice import Eviction
from controlplane.planning.preemption.victim_groups import is_draining

_RESERVED_FOR_OTHERS = Cause(Reason.RESERVED, "the room that it could use is reserved for another job")


class Attempt:
    def __init__(
        self, state: ClusterState, job: Job, policy: Policy, sizes: Sequence[int], *, may_reserve: bool
    ) -> None:
        self._state, self._job, self._policy, self._sizes, self._may_reserve = state, job, policy, sizes, may_reserve
        self._rejections: list[Rejection] = []
        self._reachable: list[Option] = []
        """Those that would fit if enough other work left."""
        self._hints: list[QueueingHint] = []
        self._paced: dict[Signal, None] = {}
        self._effort = 0
        self._only_usable: list[Reservation] | None = None

    def start(self) -> Decision:
        state, job = self._state, self._job
        if early := self._in_first_units() or self._in_own_reservation():
            return early
        account = state.queues.accounts.get(job.queue)
        rules = account.queue.fungibility if account and job.workload else None
        eager = (
            rules is not None and (rules.preempts_before_next or rules.preempts_before_borrowing) and not job.reserved
        )
        for option in self._options(fitting=not eager):
            if plan := (option.fits or state.reservations.by_job) and self._fit(option):
                return plan
            if eager and not option.out_of_reach(state) and (decision := self._preempt([option])):
                return decision
        rejection = _merged(self._rejections)
        if kept := reserving.continued(state, job, rejection):
            return kept
        for option in self._options(fitting=False):
            self._hints += (growth := option.out_of_reach(state))
            self._reachable += [] if growth else [option]
        passed_over, self._reachable = (
            self._reachable[(most := state.search_budget.limits.options) :],
            self._reachable[:most],
        )
        decision = None if eager else self._preempt(self._reachable)
        if passed_over and self._effort:
            state.search_budget.reached.add(Search.VICTIMS)
        return decision or self._defragment(rejection) or rejection

    def wait(self, rejection: Rejection) -> Rejection | Reserving:
        """Add the hints for evictions and reservations, and reserve if that is due.

        Work that can never fit has none."""
        state, job = self._state, self._job
        if not self._reachable:
            return rejection.with_hints(*self._hints)
        reserved = self._reserve(rejection)
        if not reserved and state.reservations.by_job and self._fits_but_for_reservations():
            rejection = rejection._replace(lead="Waiting for its turn", causes=(_RESERVED_FOR_OTHERS,), others=())
            has_ended = partial(_reservation_has_ended, state, frozenset(state.reservations.by_job))
            self._hints.append(Paced(Signal(Topic.ANY_RESERVATION), test=has_ended))
        if state.now < (first_from := large_jobs.goes_first_from(state, job)) < math.inf:
            self._hints.append(At(first_from + 1))
        if any(pod_set.admitted_as for pod_set in job.sets):
            self._listen_for(Topic.ROOM)
        if state.reservations.entangled and any(each.shape.entangles(each.matches) for each in job.sets):
            self._listen_for(Topic.ANY_RESERVATION)
        told = reserved.rejection if reserved else rejection
        told = told.with_hints(*self._hints, *(Paced(signal, self._effort) for signal in self._paced))
        if reserved:
            return reserved._replace(rejection=told)
        return told.with_hints(
            Paced(
                Signal(Topic.ANY_RESERVATION),
                test=partial(reserved_capacity.may_gain, state, self._reachable, told.hints),
            )
        )

    def _in_own_reservation(self) -> Decision | None:
        """Let one of many preemptors start or wait on without a look at the others' reservations."""
        state, job = self._state, self._job
        own = state.reservations.by_job.get(job.key)
        if not (own and own.victims and len(state.reservations.by_job) > FEW_RESERVATIONS):
            return None
        self._only_usable = [own]
        plan = next(filter(None, map(self._fit, self._options(fitting=False))), None)
        decision = plan or reserving.continued(state, job, rejection := _merged(self._rejections))
        if not decision and state.now < own.until and is_draining(state, own):
            decision = reserving.draining(job, own, rejection)
        self._only_usable, self._rejections = None, []
        return decision

    def _usable(self, option: Option) -> list[Reservation]:
        if self._only_usable:
            return self._only_usable
        usable = reserved_capacity.usable_reservations(self._state, option)
        return usable + reserved_capacity.spare_quota(self._state, usable)

    def _in_first_units(self) -> Decision | None:
        """Try a resource policy that preempts in each unit before it tries the next.

        A failure here explains nothing."""
        state, job = self._state, self._job
        if not (count := unit_stages.count(job.sets)):
            return None
        reservation = state.reservations.by_job.get(job.key)
        for option in unit_stages.stages(
            list(islice(self._options(fitting=False), state.search_budget.limits.options)), count
        ):
            if plan := self._fit(option):
                return plan
            if reservation and reservation.victims and (kept := reserving.continued(state, job, self._rejections[-1])):
                return kept
            if not option.out_of_reach(state) and (decision := self._preempt([option])):
                return decision
        self._rejections.clear()
        return None

    @cached_property
    def _pods_option(self) -> Option:
        return pods_option(self._state, self._job)

    def _options(self, *, fitting: bool) -> Iterator[Option]:
        if self._job.workload is None:
            yield self._pods_option
            return
        flavors = Flavors(self._state, self._job, self._sizes, self._policy)
        if self._state.reservations.by_job:
            # Which reservations block it depends on the option, so none can be ruled out before it is tried.
            usable = self._usable(Option(self._job, None))
            with lifted(self._state, usable, nodes=flavors.compares_nodes):
                options = list(flavors.options(fitting=False))
            yield from options
        else:
            yield from flavors.options(fitting=fitting)
        self._rejections += flavors.rejections

    def _fit(self, option: Option) -> Plan | None:
        state, placement = self._state, self._policy.placement
        if state.reservations.by_job or any(pod_set.admitted_as for pod_set in self._job.sets):
            usable = self._usable(option)
            with lifted(state, usable, nodes=False):
                lacks_quota = option.sets is not None and option.quota_shortage(state) is not None
            with reserved_capacity.assignments_lifted(state, self._job, usable, nodes=not lacks_quota) as assigned_rows:
                decision = option.fit(
                    state,
                    placement,
                    assigned_rows if any(assigned_rows) else reserved_capacity.nominated_rows(state, option),
                )
        else:
            decision = option.fit(state, placement)
        if isinstance(decision, Plan):
            return decision
        self._rejections.append(decision)
        return None

    def _preempt(self, options: Sequence[Option]) -> Plan | Reserving | None:
        """Find victims for one of these options.

        Of options that the queue likes equally, one that evicts only borrowers is best."""
        best: tuple[Option, Eviction] | None = None
        for option in options:
            if best and option.preference != best[0].preference:
                break
            if eviction := self._evictions(option):
                best = best or (option, eviction)
                if all(reason is None or reason in CROSS_QUEUE for reason in eviction.victims.values()):
                    best = option, eviction
                    break
        if best and self._job.workload and self._job.workload.quota_only:
            return best[1].plan  # Its pods may never come. When they do, they preempt for themselves.
        return best and reserving.preempting(self._state, *best, self._rejection_of(best[0]), self._policy)

    def _defragment(self, rejection: Rejection) -> Reserving | None:
        state, job = self._state, self._job
        if not (
            (state.evictable_count or state.movable_pods)
            and self._may_reserve
            and not state.search_budget.brief
            and defragmentation.may_move_for(state, job)
        ):
            return None
        for option in self._reachable:
            usable = reserved_capacity.usable_reservations(state, option)
            with reserved_capacity.assignments_lifted(state, job, usable):
                if not defragmentation.is_fragmented(state, option):
                    test = partial(defragmentation.is_fragmented, state, option)
                    self._hints.append(Paced(Signal(Topic.ROOM), test=test))
                    continue
                search = defragmentation.Moves(state, option, self._policy)
                found = search.find()
            self._listen_for(Topic.ROOM, Topic.EVICTABLE, Topic.BUDGET)
            self._effort += search.effort
            self._hints += [At(search.improves)] if search.improves < math.inf else []
            if found:
                return reserving.preempting(state, option, found[0], rejection, self._policy)._replace(moves=found[1])
        return None

    def _rejection_of(self, option: Option) -> Rejection:
        if not self._rejections:
            self._fit(option)
        return _merged(self._rejections)

    def _evictions(self, option: Option) -> Eviction | None:
        state, job = self._state, self._job
        usable = reserved_capacity.usable_reservations(state, option)
        in_queue, signals = known = _prospects(state, option)
        self._hints += (Paced(signal, test=partial(_prospects_differ, state, option, known)) for signal in signals)
        if job.terms.preempts:
            self._listen_for(Topic.LOWEST_PRIORITY)
        draining = is_draining(state, state.reservations.by_job.get(job.key))
        by_its_reservation = job.reserved and (state.evictable_count > 0 or draining)
        if not (in_queue or by_its_reservation or outranks_unqueued_work(state, job)):
            return None
        self._listen_for(Topic.ROOM, Topic.NODES, Topic.EVICTABLE, Topic.BUDGET, Topic.QUOTA)
        if not self._may_reserve:
            return None
        with reserved_capacity.assignments_lifted(state, job, usable):
            if not by_its_reservation and option.out_of_reach(state, job.pod_priority, queued=in_queue):
                return None
            binding = self._binding(usable)
            with quota_of_victims_freed(state, option, binding) as gone:
                # If that is enough, the job has to name those victims as work that it waits for.
                is_enough = bool(gone.uids and option.fit_least(state, self._policy.placement))
                if not is_enough:
                    preemptor = Preemptor(state, option, self._policy, binding, gone)
                    eviction = preemptor.search(draining=draining)
            if is_enough:
                preemptor = Preemptor(state, option, self._policy, binding)
                eviction = preemptor.search(draining=draining)
        self._effort += preemptor.effort
        if preemptor.improves < math.inf:
            self._hints.append(At(preemptor.improves))
        return eviction

    def _reserve(self, rejection: Rejection) -> Reserving | None:
        state, job, policy = self._state, self._job, self._policy
        if not self._may_reserve_now():
            return None
        if kept := reserving.at_rest(state, job, rejection):
            return kept
        displaced = search.displaced(state, job, policy)
        best: tuple[float, Option, search.Opening] | None = None
        failures: list[FailedSearch] = []
        for option in self._reachable:
            # Every better-ranked reservation blocks it: it cannot tell when it would start, nor so when it would end.
            usable = [
                reservation
                for reservation in reserved_capacity.usable_reservations(state, option)
                if reservation.victims
                or reservation.rank >= job.turn
                or reserved_capacity.has_better_title(state, option, reservation)
            ]
            with reserved_capacity.assignments_lifted(state, job, usable):
                if not (job.reserved or state.evictable_count) and (
                    hints := search.conditions_before_reserving(state, option)
                ):
                    self._hints += hints
                    continue
                if displaced == job.key or not self._may_reserve:
                    test = partial(search.has_place, state, job, policy)
                    self._hints += [Paced(Signal(Topic.ANY_RESERVATION), test=test)] if self._may_reserve else []
                    return None
                binding = self._binding(usable)
                failures.append(FailedSearch(state, option, binding))
                may_evict = Preemptor(state, option, policy, binding).may_evict
                opening = search.earliest(state, option, policy, may_evict, failures[-1])
            start = math.inf if opening is None or opening.start is None else opening.start
            if opening and (best is None or start < best[0]):
                best = start, option, opening
        if not failures:
            return None
        self._effort += min(len(state.footprints), 2048) // 4
        if best is None:
            self._listen_for(Topic.NODES, Topic.CAPACITY)
            signals = self._signals(Topic.ROOM, Topic.QUOTA)
            self._hints += [Paced(signal, self._effort, each.may_end) for signal in signals for each in failures]
            return None
        if not (job.reserved or job.reserve_from):
            job.reserve_from = patience.worth_reserving_from(job, best[2].start, state.now)
            if state.now < job.reserve_from:
                self._hints.append(At(job.reserve_from))
                return None
        return reserving.reserving(state, best[1], best[2], rejection, self._effort)._replace(displaces=displaced)

    def _may_reserve_now(self) -> bool:
        state, job, policy = self._state, self._job, self._policy
        if not policy.reserve_after or job.running or (job.workload and job.workload.quota_only):
            return False
        if state.search_budget.brief and not job.reserved:  # The next long search looks for a reservation too.
            return False
        account = state.queues.accounts.get(job.queue)
        if account and all(quotas.is_capped(account, option.demand) for option in self._reachable):
            self._listen_for(Topic.QUOTA)
            return False
        if job.recovers:
            return True
        earliest = job.created + policy.reserve_after
        if state.now >= earliest:
            earliest = patience.earliest_reservation(state, job, self._reachable, policy)
        if not job.reserved and job.delay:  # The first estimate of the drain stands, so that this search is made once.
            earliest = max(earliest, min(job.reserve_from, job.created + job.delay))
        if state.now < earliest:
            self._hints.append(At(earliest))
        return state.now >= earliest

    def _listen_for(self, *topics: Topic) -> None:
        self._paced |= dict.fromkeys(self._signals(*topics))

    def _signals(self, *topics: Topic) -> list[Signal]:
        account = self._state.queues.accounts.get(self._job.queue)
        in_tree = [Signal(Topic.QUOTA, account.root.queue.id)] if account and Topic.QUOTA in topics else []
        return [Signal(topic) for topic in topics if topic is not Topic.QUOTA] + in_tree

    def _binding(self, usable: Sequence[Reservation]) -> list[Reservation]:
        lifted = {reservation.owner for reservation in usable}
        return [reservation for key, reservation in self._state.reservations.by_job.items() if key not in lifted]

    def _fits_but_for_reservations(self) -> bool:
        state = self._state
        with lifted(state, state.reservations.by_job.values()):
            return any(option.fit_least(state, self._policy.placement) for option in self._reachable)


def _reservation_has_ended(state: ClusterState, owners: frozenset[JobKey]) -> bool:
    """Return whether the job may now wait for another reason. Of many reservations, all must have ended."""
    ended = (owner not in state.reservations.by_job for owner in owners)
    return any(ended) if len(owners) <= FEW_RESERVATIONS else all(ended)


def _prospects(state: ClusterState, option: Option) -> tuple[bool, list[Signal]]:
    with lifted(state, state.reservations.backfill.values() if option.job.queue else (), nodes=False):
        return prospects(state, option)


def _prospects_differ(state: ClusterState, option: Option, known: tuple[bool, list[Signal]]) -> bool:
    return _prospects(state, option) != known


def _merged(rejections: list[Rejection]) -> Rejection:
    """Options that have quota and lack nodes speak first, since more nodes would start the job."""
    if len(rejections) == 1:
        return rejections[0]
    rejections = sorted(rejections, key=lambda each: each.reason in QUOTA_REASONS)
    causes = tuple(dict.fromkeys(cause for each in rejections for cause in each.causes))
    others = tuple(dict.fromkeys(cause for each in rejections for cause in each.others if cause not in causes))
    merged = rejections[0]._replace(causes=causes, others=others)
    return merged.with_hints(*(hint for each in rejections for hint in each.hints))
