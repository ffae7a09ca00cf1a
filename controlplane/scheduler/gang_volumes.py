"""Holds back a gang's binds until enough of its members have their volumes, since provisioning can fail."""

from cache.model.gang import JobKey
from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from cache.state.counts import drop_from
from cache.state.jobs.quorum import Quorum
from controlplane.kube.writers.volumes import volumes_bound


class GangVolumes:
    def __init__(self, view: ClusterState) -> None:
        self._view = view
        self._waiting: dict[JobKey, dict[str, Reservation]] = {}

    def add(self, claim: Reservation) -> None:
        if claim.volumes and (pod := self._view.pods.get(claim.uid)) and pod.membership:
            self._waiting.setdefault(self._view.gangs.job_key(pod), {})[claim.uid] = claim

    def clear(self) -> None:
        self._waiting.clear()

    def lacking(self, key: JobKey, quorum: Quorum) -> bool:
        """Whether some minimum needs a member whose volumes are not bound. It looks at no more than it must."""
        spare = [-gap.unclaimed for gap in quorum.gaps]
        settled = []
        for claim in reversed(self._waiting.get(key, {}).values()):
            if self._view.reservations.assumed.get(claim.uid) != claim or volumes_bound(self._view, claim):
                settled.append(claim.uid)
                continue
            for index, gap in enumerate(quorum.gaps):
                member = gap.gang.members.get(claim.uid)
                spare[index] -= member is not None and gap.role in (None, member.set_key.role)
            if min(spare, default=-1) < 0:
                break
        for uid in settled:
            drop_from(self._waiting, key, uid)
        return min(spare, default=0) < 0
