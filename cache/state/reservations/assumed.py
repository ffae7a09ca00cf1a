"""The ledger's claims, each kept until the watch shows what became of it."""

from cache.model.claim import Claim
from cache.model.pod import Pod
from cache.model.workload import Subject, Workload


class Claims:
    def __init__(self) -> None:
        self.open: dict[str, Claim] = {}
        self.expected: dict[str, Claim] = {}
        """Room kept for what peers are about to claim. It is local and never carried out."""
        self.dead: dict[str, Claim] = {}
        """Those whose pod has changed without being bound. They keep their room until they are released."""
        self.unseen: dict[str, Claim] = {}
        self.reached = dict.fromkeys(Subject, 0)
        """The version up to which each watch has delivered everything, so that what is still unknown is gone."""

    def get(self, uid: str) -> Claim | None:
        return self.open.get(uid) or self.expected.get(uid)

    def review(self, uid: str, record: Pod | Workload | None) -> None:
        if uid not in self.open and uid not in self.expected:
            return
        claim = self.open.get(uid)
        if isinstance(record, Pod) and (record.node or record.finished):
            self.drop(uid)
        elif isinstance(record, Workload) and (charged := self.get(uid)) and record.version > charged.version:
            self.drop(uid)  # Whether or not the write was made, the workload now speaks for itself.
        elif claim:
            self.unseen.pop(uid, None)
            self.dead.pop(uid, None)
            if record and record.version > claim.version and not claim.expires:
                self.dead[uid] = claim
            elif record is None and claim.version <= self.reached[claim.subject]:
                self.drop(uid)
            elif record is None or record.version < claim.version:
                self.unseen[uid] = claim

    def drop(self, uid: str) -> None:
        for claims in (self.open, self.expected, self.dead, self.unseen):
            claims.pop(uid, None)
