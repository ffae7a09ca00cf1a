"""The accepted limits, as the rules that keep them out of the schedules. No other scheduler runs in them."""

from cache.model.pod import NEXT_MEMBER_ANNOTATION, NEXT_MEMBER_FORMAT


class Limits:
    def __init__(self, world):
        self._world = world
        self._losses_when_assumed = {}
        self._witnesses = {}
        self._links = []

    @property
    def quiet_at(self):
        """When the last bind will have arrived, even that of a replica which is dead."""
        return max((link.quiet_at for link in self._links), default=0)

    def claimed(self, claims):
        for claim in claims:
            self._losses_when_assumed.setdefault((claim.uid, claim.version), self._world.store.losses)

    def watch_bind(self, sender, binding):
        """Rule 1: a bind on its way is dropped if, when it arrives, all of these hold.

        - The ledger has lost data since the claim was made. Without Redis it always has, at a change of leader.
        - The sender's Lease has lapsed since it sent the bind. A clean stop is no lapse.
        - No replica that has held its Lease throughout has the claim.
        """
        world, members = self._world, sender.replica.members
        self._links.append(sender.api)
        uid, version = binding["metadata"]["uid"], int(binding["metadata"]["resourceVersion"])
        terms = {process: process.replica.members.term for process in world.processes}

        def dropped():
            lost = not world.store or self._losses_when_assumed.get((uid, version)) != world.store.losses
            steady = [
                process
                for process in world.processes
                if process.replica.members.held and terms.get(process, 1) == process.replica.members.term
            ]
            lapsed = members.term != terms[sender] or not (members.held or members._left)
            return lost and lapsed and not any(_has_claim(process.replica, uid, version) for process in steady)

        return dropped

    def deleting(self, pod):
        """Rule 2: a gang that loses a member before its ring is closed may be evicted whenever it is short.

        That holds even if its minimum ran in between, through a replacement or a spare member.
        """
        auditor = self._world.auditor
        uid, gang, witnesses = pod["metadata"]["uid"], auditor.ask(pod).job, []
        unbound = {each["metadata"]["uid"] for each in auditor.pods.values() if not each["spec"].get("nodeName")}
        named = {each["metadata"]["annotations"].get(NEXT_MEMBER_ANNOTATION) for each in auditor.running(job=gang)}
        if gang not in auditor.whole or any(NEXT_MEMBER_FORMAT + each in named for each in unbound):
            auditor.broken.add(gang)
        if gang not in auditor.whole:
            self._witnesses.setdefault(gang, []).append(witnesses)
            for process in self._world.processes:
                if uid in process.replica.state.pods:
                    self._follow(process, _lists(process), uid, gang, witnesses)

    def _follow(self, process, lists, uid, gang, witnesses):
        """A witness sees the member go, and the gang's other claims end, with no break in its watch."""
        state, asks = process.replica.state, self._world.auditor.asks
        if process not in self._world.processes or _lists(process) != lists:
            return
        claims = [*state.reservations.assumed.values(), *process.replica.sync._carried]
        if uid in state.pods or any(asks[claim.name].job == gang for claim in claims):
            self._world.loop.after(0.1, self._follow, process, lists, uid, gang, witnesses)
        else:
            witnesses.append(process)

    def excuses(self, gang):
        """Rule 3: a gang may stay in part if it lost a member during its start, and no witness of that is left.

        A standby is none, since it may not act."""
        acting = {process for process in self._world.processes if not process.replica.members.standing_by}
        return any(not set(watching) & acting for watching in self._witnesses.get(gang, ()))


def _lists(process):
    return process.replica.feed.informers[0].lists


def _has_claim(replica, uid, version):
    claims = [*replica.state.reservations.assumed.values(), *replica.sync._carried]
    return any((claim.uid, claim.version) == (uid, version) for claim in claims)
