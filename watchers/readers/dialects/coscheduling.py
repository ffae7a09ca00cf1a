"""The PodGroups of scheduler-plugins. ACK uses the same objects, so its gangs are of this family."""

from cache.model.gang import GangKey, GangRule, Membership
from watchers.readers.dialects import ack
from watchers.readers.dialects.declaration import Stated, read_name, stated
from watchers.readers.fields import Fields
from watchers.readers.requests import demand

FAMILY = "coscheduling"
_NAME_LABEL = "scheduling.x-k8s.io/pod-group"
KEYS = ack.KEYS | {_NAME_LABEL}


def read_membership(namespace: str, labels: Fields, annotations: Fields) -> Stated[Membership] | None:
    places = [(labels, key) for key in (*ack.NAME_LABELS, _NAME_LABEL)]
    name = stated(read_name, *places, (annotations, ack.NAME_ANNOTATION))
    if name is None:
        ack.refuse_nameless(labels, annotations)
        if job := ack.read_gpu_job(labels):
            (title, holder, key), size = job
            return Stated(Membership(GangKey(namespace, title, FAMILY), rule=GangRule(size)), holder, key)
        return None
    gang = GangKey(namespace, name.value, FAMILY)
    return Stated(Membership(gang, rule=ack.read_pod_rule(gang, labels, annotations)), name.holder, name.key)


def read_group_rule(gang: GangKey, metadata: Fields, spec: Fields) -> GangRule:
    minimum = spec.integer("minMember", least=0) or 1
    rule = ack.read_options(gang, metadata.child("labels"), metadata.child("annotations"), minimum)
    min_resources = spec.child("minResources")
    return rule._replace(min_free=demand(min_resources, min_resources.amounts()))
