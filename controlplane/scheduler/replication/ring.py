"""Links the members of a starting gang, so that any replica can tell from the bound ones that a start broke off."""

from cache.model.job import Job
from cache.state.cluster import ClusterState
from cache.state.jobs.quorum import Quorum


def next_members(state: ClusterState, job: Job, uids: list[str]) -> list[str]:
    """Return the member that each of these pods is to name, splicing them into the ring of unbound members."""
    quorum = None if isinstance(job.key, str) else Quorum(state.gangs, job.key)
    if quorum and quorum.established:
        return [""] * len(uids)
    members = (
        [member.pod for gang in quorum.gangs for member in gang.members.values()] if quorum and quorum.gaps else []
    )
    unbound = {pod.uid: assumed.next_member for pod in members if (assumed := state.reservations.assumed.get(pod.uid))}
    if not unbound:
        return [*uids[1:], uids[0]] if job.minimums and len(uids) > 1 else [""] * len(uids)
    named_by = {pod.next_member: pod.uid for pod in members if pod.node}
    named_by |= {following: uid for uid, following in unbound.items()}
    # Each pod ends a chain of members that lead to it. The pod before it names the first of those that is unbound.
    heads = []
    for uid in uids:
        head, link = uid, uid
        while link := named_by.pop(link, ""):
            if unbound.pop(link, None) is not None:
                head = link
        heads.append(head)
    # Reservations that lead to none of these pods are a ring of their own, or end in a broken link.
    return [*heads[1:], next(iter(unbound), heads[0])]
