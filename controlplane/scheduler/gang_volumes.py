"""Delays a gang's binds until enough of its members have their volumes, since provisioning can fail."""

from cache.model.gang import JobKey
from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from cache.state.counts import drop_from
from cache.state.jobs.quorum import Quorum
from controlplane.kube.writers.volumes import volumes_bound


class GangVolumes:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._waiting: dict[JobKey, dict[str, Reservation]] = {}

    def add(self, assumed: Reservation) -> None:
        if assumed.volumes and (pod := self._state.pods.get(assumed.uid)) and pod.membership:
            self._waiting.setdefault(self._state.gangs.job_key(pod), {})[assumed.uid] = assumed

    def clear(self) -> None:
        self._waiting.clear()

    def lacking(self, key: JobKey, quorum: Quorum) -> bool:
        """Return whether some minimum needs a member whose volumes are not bound. It looks at no more than it must."""
        spare = [-gap.unassumed for gap in quorum.gaps]
        settled = []
        for assumed in reversed(self._waiting.get(key, {}).values()):
            if self._state.reservations.assumed.get(assumed.uid) != assumed or volumes_bound(self._state, assumed):
                settled.append(assumed.uid)
                continue
            for index, gap in enumerate(quorum.gaps):
                member = gap.gang.members.get(assumed.uid)
                spare[index] -= member is not None and gap.role in (None, member.set_key.role)
            if min(spare, default=-1) < 0:
                break
        for uid in settled:
            drop_from(self._waiting, key, uid)
        return min(spare, default=0) < 0
