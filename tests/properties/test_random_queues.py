"""Seeded random queue trees under random work, with preemption and reservations on."""

from collections import Counter, defaultdict

import pytest

from cache.model.decision import Plan, Reserving
from cache.model.reservation import PreemptionReason
from cache.state.cache import ClusterCache
from cache.state.job_builder import job_of
from controlplane.planning.plan import plan
from controlplane.planning.policy import Policy
from tests.properties.seeds import batches, each_seed
from tests.properties.snapshot import leftovers, snapshot
from tests.properties.tenants import Tenants
from tests.support.bench import show
from tests.support.bench_objects import gang, group, members, pod
from tests.support.bench_queues import kueue, queued, volcano, workload

EVENTS = 30


def overdrawn_by_kueues_formulas(bench):
    """From the manifests alone, in Kueue's own terms, which are not those of the view."""
    specs = {each["metadata"]["name"]: each["spec"] for kind in ("Cohort", "ClusterQueue") for each in bench.all(kind)}
    used = defaultdict(Counter)
    for each in bench.all("Workload"):
        admission = each.get("status", {}).get("admission", {})
        for assigned in admission.get("podSetAssignments", ()):
            for name, amount in assigned["resourceUsage"].items():
                used[admission["clusterQueue"]][assigned["flavors"][name], name] += int(amount)
    found = set()

    def lent_and_borrowed(name, stock):
        flavors = [each for each in specs[name]["resourceGroups"][0]["flavors"] if each["name"] == stock[0]]
        quota = next((each for flavor in flavors for each in flavor["resources"] if each["name"] == stock[1]), {})
        children = [key for key, spec in specs.items() if name in (spec.get("parentName"), spec.get("cohortName"))]
        below = [lent_and_borrowed(child, stock) for child in children]
        total = quota.get("nominalQuota", 0) + sum(lent for lent, _ in below)
        usage = used[name][stock] + sum(borrowed for _, borrowed in below)
        kept = max(0, total - quota.get("lendingLimit", total))
        if usage > total + (0 if name == "root" else quota.get("borrowingLimit", 10**6)):
            found.add((name, stock, usage))
        return total - kept, max(0, usage - kept)

    for stock in {stock for each in used.values() for stock in each}:
        lent_and_borrowed("root", stock)
    return found


def overfull_nodes(bench):
    nodes, asked = bench.state.nodes, Counter()
    for each in bench.state.pods.values():
        asked.update({(each.node, name): amount for name, amount in each.shape.requests if each.node})
    return {key for key, amount in asked.items() if amount > dict(nodes.get(key[0]).allocatable).get(key[1], 0)}


def could_act(bench):
    """The waiting jobs that an attempt would start, or evict for."""
    found = []
    for job in list(bench.engine.backlog.waiting()):
        account = bench.state.queues.accounts.get(job.queue)
        if (
            account
            and account.queue.strict
            and not bench.engine.backlog.is_first_in_queue(bench.engine.backlog.class_of(job.key))
        ):
            continue
        decision = plan(bench.state, job, Policy())
        if isinstance(decision, Plan) or (isinstance(decision, Reserving) and decision.reservation.victims):
            found.append(job.title)
    return found


def live_through(seed):
    tenants = Tenants(seed)
    bench, is_kueue = tenants.bench, tenants.dialect in ("kueue", "fair")
    for _ in range(EVENTS):
        tenants.event()
        # An edit may leave a queue or a node overdrawn, but no decision may make that worse.
        before = is_kueue and overdrawn_by_kueues_formulas(bench), overfull_nodes(bench)
        tenants.settle()
        assert before[0] or not (is_kueue and overdrawn_by_kueues_formulas(bench))
        assert overfull_nodes(bench) <= before[1]
        tenants.settle()
        state = snapshot(bench.state)
        assert could_act(bench) == []
        assert snapshot(bench.state) == state
    for kind, key in list(bench.objects):
        bench.delete(key, kind=kind)
    bench.run()
    bench.engine.backlog.take_news(), bench.engine.take_changed_gangs()
    bench.state.queues.take_touched(), bench.state.workloads.take_news()
    assert leftovers(bench.engine) == []


def verdict_without(bench, name, uids):
    """In a view that is built afresh, in which these pods and workloads never ran."""
    state, key = ClusterCache(), bench.job_key(name)
    gone = {each.name for uid in uids if (each := bench.state.workloads.by_uid.get(uid))}
    for obj in bench.objects.values():
        metadata = obj["metadata"]
        if metadata["uid"] not in uids and metadata["annotations"].get("kueue.x-k8s.io/workload") not in gone:
            show(state, obj)
    state.advance(bench.state.now)
    return plan(state, job_of(state, key), may_reserve=False), state


def units_of(bench, hold):
    """Each victim alone, unless its gang is left with too few: then all of that gang."""
    units = defaultdict(set)
    for victim in hold.victims:
        each = bench.state.pods.get(victim.uid)
        units[each.membership.gang if each and each.membership else victim.uid].add(victim.uid)
    for key, uids in units.items():
        if of_gang := bench.state.gangs.by_key.get(key):
            left = sum(bool(member.pod.node) for member in of_gang.members.values()) - len(uids)
            assert left == 0 or left >= of_gang.rule.minimum
            yield from [uids] if left == 0 else [{uid} for uid in uids]
        else:
            yield uids


def evict_minimally(seed, seen):
    tenants = Tenants(seed, reserve_after=0)
    bench = tenants.bench
    for _ in range(EVENTS):
        name = tenants.submit()
        claims = bench.decide()
        hold = bench.hold(name)
        if hold and len(bench.state.reservations.by_job) == 1 and not claims:
            victims = {victim.uid for victim in hold.victims}
            assert isinstance(verdict_without(bench, name, victims)[0], Plan)
            for unit in units_of(bench, hold):
                decision, state = verdict_without(bench, name, victims - unit)
                if (
                    isinstance(decision, Plan) and decision.admission
                ):  # It may fit at a smaller size, or in another flavor.
                    wanted = dict(hold.quota[0][1])
                    assignment = {
                        stock: amount * each.size for each in decision.admission.sets for stock, amount in each.each
                    }
                    decision = decision if assignment == wanted else None
                if isinstance(decision, Plan):  # It would borrow, and so have no right to reclaim.
                    assert any(victim.reason is PreemptionReason.RECLAIM for victim in hold.victims)
                    assert not state.queues.accounts[hold.queue].within_guarantee(hold.quota[0][1])
            seen[len(victims)] += 1
        bench.bind(*claims)
        tenants.settle()
        if tenants.rng.random() < 0.3:
            tenants.end_some()
            tenants.settle()


def outlast_a_stream(seed, **policy):
    """Small jobs keep the cluster full. Returns whether a gang that needs most of it has started."""
    tenants = Tenants(seed, "none", **policy)
    bench, rng = tenants.bench, tenants.rng
    dialect = rng.choice(["none", "volcano", "kueue"])
    pods = sum(int(each["status"]["allocatable"]["cpu"]) // 4 for each in bench.all("Node"))
    bench.apply(
        [volcano("a", deserved=0), volcano("b")]
        if dialect == "volcano"
        else kueue("a", 4 * pods)
        if dialect == "kueue"
        else []
    )

    def small(name):
        notes = rng.choice([{}, {"rouse.scheduler/run-time": "300"}, {"rouse.scheduler/evictable": "true"}])
        if dialect == "kueue":
            return workload(name, 1, "a", notes=notes, ours=True)
        return queued(name, 1, rng.choice("ab"), notes=notes) if dialect == "volcano" else pod(name, notes=notes)

    ends, number = {}, 0
    for step in range(80):
        if step == 3:
            in_volcano = [group("big", pods, queue="a"), members("big", "w", pods, cpu=4)]
            in_kueue = workload("big", 4, "a", pods=pods, ours=True)
            bench.apply({"none": gang("big", pods, cpu=4), "volcano": in_volcano, "kueue": in_kueue}[dialect])
        for name in [name for name, end in ends.items() if end <= bench.now]:
            if name not in bench.running:  # It was evicted.
                continue
            bench.delete(name, kind="Workload" if dialect == "kueue" else "Pod")
            ends.pop(name)
            ends |= dict.fromkeys(bench.run(), bench.now + rng.uniform(60, 270))
        while bench.engine.backlog.count(parked=True) < 4 and number < 2000:
            bench.apply(small(f"s{(number := number + 1)}"))
            ends |= dict.fromkeys(bench.run(), bench.now + rng.uniform(60, 270))
        ends |= dict.fromkeys(bench.wait(20).run(), bench.now + rng.uniform(60, 270))
        if any(name.startswith("big") for name in ends):
            return True
    return False


@pytest.mark.parametrize("seeds", list(batches()))
def test_quota_holds_evictions_stop_and_no_wake_is_lost(seeds):
    each_seed(seeds, live_through)


@pytest.mark.parametrize("seeds", list(batches()))
def test_giving_any_victim_back_breaks_the_fit(seeds):
    seen = Counter()
    each_seed(seeds, lambda seed: evict_minimally(seed, seen))
    assert seen[1] > 10 < seen.total() - seen[1]


@pytest.mark.parametrize("seed", range(12))
def test_a_gang_starts_under_an_endless_stream_of_small_jobs(seed):
    assert outlast_a_stream(seed)


def test_without_reservations_it_starves():
    assert sum(outlast_a_stream(seed, reserve_after=0) for seed in range(4)) < 2
