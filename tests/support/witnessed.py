"""A bench whose engine keeps timelines, and whose decisions pass through a ledger entry as a replica's do."""

from cache.ledger.entry import Entry
from controlplane.telemetry.timelines import Timelines
from tests.support.bench import EPOCH, Bench


class Witnessed(Bench):
    def restart(self, order=list):
        super().restart(lambda objects: self._attach() or order(objects))

    def decide(self):
        self.engine.absorb(self.now)
        claims = []
        while (made := self.engine.step(self.now)) is not None:
            claims += made
        self.timelines.committed(Entry(*self.engine.transaction.changes()))
        self.engine.transaction.commit()
        return claims

    def moments(self, name):
        return self.timelines.of(self.job_key(name))

    def events(self, name):
        return " ".join(moment.event for moment in self.moments(name))

    def details(self, name, event):
        return [moment.detail for moment in self.moments(name) if moment.event == event]

    def trace_id(self, name):
        return self.timelines.trace_id(self.job_key(name))

    def _attach(self):
        self.heard = []
        self.timelines = self.engine.recorder = Timelines(
            self.state, self.engine.backlog, lambda: EPOCH + self.now, lambda shard, _: self._owns(shard)
        )
        self.timelines.listeners.append(lambda story, moment: self.heard.append((story.key, moment)))
