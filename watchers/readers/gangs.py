"""Gangs, whichever dialect declares them."""

from functools import lru_cache

from cache.model.gang import GangKey, GangRule, GroupApi, Membership, PodGroup
from watchers.api.protocol import Kind
from watchers.readers.dialects import coscheduling, upstream, volcano
from watchers.readers.dialects.declaration import agreed
from watchers.readers.fields import Fields, Raw
from watchers.readers.metadata import read_controller, read_traceparent, read_version

_KEYS = coscheduling.KEYS | volcano.KEYS
_FAMILIES = {GroupApi.VOLCANO: volcano.FAMILY} | dict.fromkeys(upstream.APIS, upstream.FAMILY)


def group_kind(api: GroupApi) -> Kind:
    return Kind(api.value, "jobs" if api is GroupApi.JOB else "podgroups")


def gang_key(obj: Raw, api: GroupApi) -> GangKey:
    """Return the gang that a PodGroup or a Job declares."""
    metadata = Fields(obj).child("metadata")
    return group_key(metadata.text("namespace"), metadata.text("name"), api, metadata.text("uid"))


def group_key(namespace: str, name: str, api: GroupApi, uid: str = "") -> GangKey:
    """Return the key of a group's gang. Only a Job's uid matters."""
    if api is GroupApi.JOB:
        return upstream.job_key(namespace, name, uid)
    return GangKey(namespace, name, _FAMILIES.get(api, coscheduling.FAMILY))


def read_pod_group(obj: Raw, api: GroupApi) -> PodGroup:
    """Return the object's record, and never raise. What cannot be read or honoured becomes `problem`."""
    root = Fields(obj)
    metadata, key = root.child("metadata"), gang_key(obj, api)
    group = PodGroup(
        key, api, metadata.text("uid"), 0, metadata.seconds("creationTimestamp"), _rule(key, api, root), {}
    )
    group = group._replace(traceparent=read_traceparent(metadata.child("annotations")))
    if api is not GroupApi.JOB:  # A Job is never written to, and most of its changes must go unnoticed.
        group = group._replace(
            version=read_version(metadata),
            status=dict(root.child("status").raw),
            generation=metadata.integer("generation") if api in upstream.APIS else 0,
            labels=metadata.child("labels").labels(),
            owner=read_controller(metadata),
        )
    if api in upstream.APIS:
        entries = root.child("spec").children("resourceClaims")
        group = group._replace(claims=frozenset(map(upstream.read_claim_entry, entries)))
    return group._replace(problem=f"{key.declarer} {key}: {root.problem}") if root.problem else group


def _rule(key: GangKey, api: GroupApi, root: Fields) -> GangRule:
    spec = root.child("spec")
    if api is GroupApi.JOB:
        return upstream.read_job_rule(spec, root.child("status"))
    if api in upstream.APIS:
        return upstream.read_group_rule(spec)
    if api is GroupApi.VOLCANO:
        return volcano.read_group_rule(key.namespace, spec)
    return coscheduling.read_group_rule(key, root.child("metadata"), spec)


def read_membership(
    namespace: str, metadata: Fields, labels: Fields, annotations: Fields, spec: Fields
) -> Membership | None:
    membership = upstream.read_membership(namespace, spec)
    if not (_KEYS.isdisjoint(labels.raw) and _KEYS.isdisjoint(annotations.raw)):
        declared = (
            coscheduling.read_membership(namespace, labels, annotations),
            volcano.read_membership(namespace, metadata, labels, annotations),
        )
        if any(declared):
            stated = agreed(filter(None, declared))
            # The Job controller gives the pods of an Indexed Job a group without being asked.
            if membership and upstream.INDEX not in annotations.raw:
                spec.note("schedulingGroup", f"conflicts with {stated.holder.path(stated.key)}")
            membership = stated.value
    return membership and _shared(membership)


@lru_cache(maxsize=256)
def _shared(membership: Membership) -> Membership:
    """Intern a membership. Members arrive together, so a small cache gives most of a gang one record."""
    return membership
