"""Gangs, whichever dialect declares them."""

from functools import lru_cache

from cache.model.gang import GangKey, GroupApi, Membership, PodGroup
from watchers.readers.dialects import coscheduling, volcano
from watchers.readers.dialects.declaration import agreed
from watchers.readers.fields import Fields, Raw
from watchers.readers.metadata import read_version
from watchers.readers.refusals import refuse

_KEYS = coscheduling.KEYS | volcano.KEYS


def gang_key(obj: Raw, api: GroupApi) -> GangKey:
    """The gang that a PodGroup declares."""
    metadata = Fields(obj).child("metadata")
    return group_key(metadata.text("namespace"), metadata.text("name"), api)


def group_key(namespace: str, name: str, api: GroupApi) -> GangKey:
    return GangKey(namespace, name, volcano.FAMILY if api is GroupApi.VOLCANO else coscheduling.FAMILY)


def read_pod_group(obj: Raw, api: GroupApi) -> PodGroup:
    """Never raises: what cannot be read or honoured becomes `problem`."""
    root = Fields(obj)
    metadata, spec = root.child("metadata"), root.child("spec")
    key = gang_key(obj, api)
    group = PodGroup(
        key,
        api,
        uid=metadata.text("uid"),
        version=read_version(metadata),
        created=metadata.seconds("creationTimestamp"),
        rule=volcano.read_group_rule(key.namespace, spec)
        if api is GroupApi.VOLCANO
        else coscheduling.read_group_rule(key, metadata, spec),
        status=dict(root.child("status").raw),
        labels=metadata.child("labels").labels(),
    )
    return group._replace(problem=f"PodGroup {key}: {root.problem}") if root.problem else group


def read_membership(
    namespace: str, metadata: Fields, labels: Fields, annotations: Fields, spec: Fields
) -> Membership | None:
    refuse(spec, "schedulingGroup", "scheduling.k8s.io pod groups")
    if _KEYS.isdisjoint(labels.raw) and _KEYS.isdisjoint(annotations.raw):
        return None
    declared = (
        coscheduling.read_membership(namespace, labels, annotations),
        volcano.read_membership(namespace, metadata, labels, annotations),
    )
    return _shared(agreed(filter(None, declared)).value) if any(declared) else None


@lru_cache(maxsize=1024)
def _shared(membership: Membership) -> Membership:
    """Members arrive together, so most of a gang gets one record."""
    return membership
