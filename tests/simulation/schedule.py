"""One seeded schedule: work and faults for a while, then calm, in which everything must come right.

To replay one with its story told: `python -m tests.simulation.schedule SEED [queued]`.
"""

import asyncio
import dataclasses
import math
import sys
from collections import Counter
from itertools import pairwise
from random import Random

from cache.ledger.entry import decode
from cache.ledger.memory import MemoryLedger
from tests.simulation.limits import Limits
from tests.simulation.store import Store
from tests.simulation.world import NAMESPACES, simulate

_LEASE = 4.0
_STORM = 5.0
_MOST_RELEASES = 8  # of one claim, which each new epoch can bring back


class Schedule:
    def __init__(self, world, ledger_class, tell, queued):
        self.queued = queued
        self.world, self.rng, self.tell = world, world.rng, tell
        world.settings = dataclasses.replace(world.settings, lease_duration=_LEASE, gang_deadline=1.5, workers=3)
        world.store = Store(ledger_class=ledger_class) if self.rng.random() < 0.88 else None
        self.limits = Limits(world)
        self.stormy = True
        self._storm_begins = 0
        self._releases = Counter()
        self.ambushes = []
        """Faults that wait for the next claim or bind, since most harm is done while one is open."""
        self.slow_binds = self.rng.choice([0, 0, 0.2, 0.5])
        self.faults = [self.pause, self.crash, self.roll, self.noise, self.lag, self.api_outage, self.break_watch]
        self.faults += [self.refuse, self.touch, self.delete, self.touch, self.lag, self.refuse, self.finish]
        if world.store:
            self.faults += [self.redis_outage, self.lose_data, self.lose_data]
            if self.rng.random() < 0.4:
                self._fall_back_first()
            world.store.on_append = self._appended
        world.on_bind = self._binding
        world.server.on_evict = self._evicting

    async def run(self):
        world, rng = self.world, self.rng
        for _ in range(rng.randint(2, 3)):
            world.add_node(rng.randint(2, 4))
        if self.queued:
            self._share_out()
        for _ in range(rng.choice([2, 2, 3]) if world.store else 2):
            world.start()
        await asyncio.sleep(self._storm_begins)
        moments = [rng.uniform(0, _STORM) for _ in range(3)]
        for number in range(rng.randint(4, 7)):
            world.loop.after(rng.choice(moments), self.submit, f"job{number}")
        for _ in range(rng.randint(1, 3)):
            world.loop.after(rng.uniform(min(moments), _STORM), self.free_room)
        for _ in range(rng.randint(3, 9)):
            world.loop.after(max(0, rng.choice(moments) + rng.uniform(-1, 1)), self._plan_fault)
        await asyncio.sleep(_STORM + 1)
        self.stormy = False
        await world.until(lambda: self._calm, step=0.5)
        await asyncio.sleep(max(0, self.limits.quiet_at - world.loop.now))
        await world.settle(self.limits.excuses)
        return world.auditor.binds, world.auditor.evictions, world.server.store.version, world.loop.now

    @property
    def _calm(self):
        for process in self.world.processes:
            process.api.trouble = process.ledger.trouble = 0
            process.api.lag = {}
        staying = [process for process in self.world.processes if not process.stopping]
        if not staying:
            self.world.start()
        return all(not (p.stopping or p.api.cut or p.ledger.cut) and p.held is None for p in self.world.processes)

    def _share_out(self):
        """Three namespaces are guaranteed all CPUs between them. They borrow, reclaim, preempt and reserve."""
        world, total = self.world, sum(self.world.auditor.nodes.values())
        world.settings = dataclasses.replace(world.settings, reserve_after=1, victim_timeout=2)
        cuts = [0, *sorted(self.rng.choices(range(total + 1), k=2)), total]
        for namespace, (low, high) in zip(NAMESPACES, pairwise(cuts), strict=False):
            world.add_quota(namespace, high - low, self.rng.choice([total, high - low + 2]))

    def _fall_back_first(self):
        """Redis fails before the storm, so that its faults strike a leader and the moves from and to Redis."""
        world, rng = self.world, self.rng
        self._storm_begins = 2 * _LEASE
        began = rng.choice([1, self._storm_begins - _LEASE / 2]) + rng.uniform(0, _LEASE / 2)
        ends = self._storm_begins + rng.uniform(-_LEASE / 2, _STORM + _LEASE)
        world.loop.after(began, self.redis_fails, max(_LEASE, ends - began))

    # Work

    def submit(self, job):
        rng = self.rng
        pods = rng.choice([1, 1, 2, 2, 3])
        fields = {
            "pods": pods,
            "minimum": rng.choice([0, pods, pods, 2]) if pods > 1 else 0,
            "cpu": rng.choice([1, 1, 2]),
            "priority": rng.choice([0, 0, 5, 9]),
            "port": rng.random() < 0.12,
            "shy": rng.random() < 0.12,
        }
        namespace = rng.choice(list(self.world.auditor.quotas) or NAMESPACES)
        self.tell("submit", job, namespace, fields)
        self.world.submit(job, namespace, **fields)

    def free_room(self):
        if running := self.world.auditor.running():
            name = self.rng.choice(running)["metadata"]["name"]
            self.rng.choice([self.finish, self.delete])(None, name)

    # When faults strike

    def _plan_fault(self):
        fault = self.rng.choice(self.faults)
        if self.rng.random() < 0.6:
            self.ambushes.append(fault)
        elif self.world.processes:
            self._strike(fault, self.rng.choice(self.world.processes), self.rng.choice([*self.world.auditor.asks, ""]))

    def _spring(self, process, name):
        while self.ambushes and self.rng.random() < 0.5:
            victim = process if self.rng.random() < 0.7 else self.rng.choice([process, *self.world.processes])
            self.world.loop.after(self.rng.choice([0, 0.003, 0.02]), self._strike, self.ambushes.pop(), victim, name)

    def _strike(self, fault, process, name):
        if self.stormy and (name or fault not in (self.refuse, self.touch, self.delete, self.finish)):
            self.tell(fault.__name__, process.name, name)
            fault(process, name)

    def _appended(self, link, payload):
        entry = decode(payload)
        author = next((process for process in self.world.processes if process.ledger is link), None)
        claims = [f"{claim.name} v{claim.version} {claim.node}{'?' * claim.doubtful}" for claim in entry.assumed]
        self.tell("entry", author and author.name, *self.world.store.head, claims, entry.waiting, *entry[1:])
        self.limits.claimed(entry.assumed)
        self._releases.update((each.owner, each.version) for each in entry.released if each.is_assumed)
        if max(self._releases.values(), default=0) > _MOST_RELEASES:
            self.world.auditor.violations.append("a claim is made and released over and over")
        if entry.assumed and author:
            self._spring(author, self.rng.choice(entry.assumed).name)

    def _binding(self, process, binding):
        self._spring(process, binding["metadata"]["name"])
        slow = self.stormy and self.rng.random() < self.slow_binds
        fault = self.rng.choice(["late request", "abandoned", "lost request", "lost reply"]) if slow else None
        self.tell("bind", process.name, *list(binding["metadata"].values())[1:], binding["target"]["name"], fault)
        return fault, None, self.limits.watch_bind(process, binding)

    def _evicting(self, pod):
        self.tell("evict", name := pod["metadata"]["name"])
        self._remove(name)
        if self.world.processes:
            self._spring(self.rng.choice(self.world.processes), name)

    def _span(self):
        seconds = self.rng.choice([0.05, 0.5, _LEASE * 0.6, _LEASE, _LEASE * 1.6]) * self.rng.uniform(0.8, 1.3)
        self.tell("  for", seconds)
        return seconds

    def _one_or_all(self, process):
        return self.rng.choice([[process], self.world.processes])

    # Faults

    def pause(self, process, _):
        process.freeze(self._span())

    def crash(self, process, _):
        process.crash()
        if self.rng.random() < 0.7:
            self.world.loop.after(self.rng.uniform(0, 1), self.world.start)

    def roll(self, process, _):
        self.world.start()
        self.world.loop.after(self.rng.choice([0, 0.1]), process.stop)

    def noise(self, process, _):
        for each in self._one_or_all(process):
            self.rng.choice([each.api, each.ledger]).trouble = self.rng.choice([0.1, 0.4])

    def lag(self, process, _):
        process.api.lag[self.rng.choice(["pods", "pods", "leases", "nodes"])] = self._span()

    def break_watch(self, process, _):
        process.api.break_watches("pods")
        self.world.loop.after(0.04, self.world.server.watches.compact)

    def api_outage(self, process, _):
        until = self.world.loop.now + self._span()
        for each in self._one_or_all(process):
            each.api.cut_until = until
            each.api.break_watches()

    def redis_outage(self, process, _):
        until = self.world.loop.now + self._span()
        for each in self._one_or_all(process):
            each.ledger.cut_until = until

    def redis_fails(self, seconds):
        world, how = self.world, self.rng.choice(["is gone", "is gone", "is full", "hangs"])
        self.tell("Redis", how, "for", seconds)
        if how == "is full":
            world.store.full = True
            world.loop.after(seconds, setattr, world.store, "full", False)
        for each in world.processes if how != "is full" else ():
            until = world.loop.now + seconds * self.rng.choice([1, 1, 1, 1, 1, 0.5])
            setattr(each.ledger, "hangs_until" if how == "hangs" else "cut_until", until)

    def lose_data(self, *_):
        behind = self.rng.choice([None, 0, 1, 1, 3, sys.maxsize])
        self.world.store.flush() if behind is None else self.world.store.fail_over(behind)

    def refuse(self, _, name):
        self.world.server.refusals[name] = self.rng.choice([1, 6, math.inf])

    def touch(self, _, name):
        self.world.touch(name)
        if self.rng.random() < 0.5:  # A rival for the room of a claim that has just died.
            ask = self.world.auditor.asks[name]
            self.world.submit(f"rival{self.world.server.store.version}", ask.namespace, cpu=ask.cpu, priority=10)

    def finish(self, _, name):
        self.tell("  finishing", name)
        self.world.finish(name)

    def delete(self, _, name):
        self.tell("  deleting", name)
        if pod := self.world.pod(name):
            self.limits.deleting(pod)
            self._remove(name)

    def _remove(self, name):
        self.world.delete(name, grace=self.rng.choice([0, 0.5]))
        if self.stormy and self.rng.random() < 0.4:
            self.world.loop.after(self.rng.choice([0, 0.6]), self._recreate, name)

    def _recreate(self, name):
        if not self.world.pod(name):
            self.tell("  recreating", name)
            self.world.create(name, self.world.auditor.asks[name])


def run(seed, ledger_class=MemoryLedger, *, told=False, queued=False):
    """Returns a summary of what happened, and raises if anything went wrong."""
    rng = Random(f"sizes {seed}")

    async def story(world):
        def tell(*words):
            if told:
                print(f"{world.loop.now:8.3f}", *words)

        return await Schedule(world, ledger_class, tell, queued).run()

    return simulate(story, seed, checkpoint_every=rng.choice([2, 5, 50]), page_size=rng.choice([5, 500, 500]))


if __name__ == "__main__":
    print(run(int(sys.argv[1]), told=True, queued="queued" in sys.argv))
