"""Pods. This runs for every pod event in the cluster."""

import re
from collections.abc import Container, Mapping, Sequence
from sys import intern
from types import MappingProxyType

from cache.model.node import NOT_READY, UNREACHABLE
from cache.model.pod import (
    NEXT_MEMBER_ANNOTATION,
    NEXT_MEMBER_FORMAT,
    TEMPLATE_LABEL,
    WORKLOAD_ANNOTATION,
    Phase,
    Pod,
    PodSetRef,
    Told,
)
from cache.model.selectors import Labels
from cache.model.shape import VolumeRef, shape
from cache.model.terms import EVICTION_ANNOTATION, Lifetime, Terms
from watchers.readers.allocation import devices, read_asks
from watchers.readers.allocation.common import PodParts
from watchers.readers.devices import extended
from watchers.readers.dialects import ack, upstream, volcano
from watchers.readers.fields import Fields, Raw
from watchers.readers.gangs import read_membership
from watchers.readers.metadata import read_owner, read_traceparent, read_version
from watchers.readers.node_rules import read_node_preferences, read_node_rule
from watchers.readers.pod_requirements import read_needs, read_ports
from watchers.readers.pod_rules import read_pod_rules, read_spreads
from watchers.readers.quantity import Nanos
from watchers.readers.requests import RequestsOf, effective_requests, template_requests
from watchers.readers.storage import read_ephemeral_claims
from watchers.readers.terms import read_terms

# A pod in phase Unknown has started and still uses its node.
_PHASES = {phase.value: phase for phase in Phase} | {"Unknown": Phase.RUNNING}
_NEXT_MEMBER = re.compile(re.escape(NEXT_MEMBER_FORMAT) + r"([!-~]{1,128})")

_USUAL_TOLERATION = 300
_LIVES = dict.fromkeys(("ReplicaSet", "ReplicationController", "StatefulSet"), Lifetime.SERVICE)
_LIVES |= dict.fromkeys(("DaemonSet", "Node"), Lifetime.NODE)
"""By the kind of a pod's owner."""


def read_pod(obj: Raw, scheduler_names: Container[str]) -> Pod:
    """Return the object's record, and never raise.

    What cannot be read or honoured becomes `problem`, and the rest is read all the same."""
    root = Fields(obj)
    metadata, spec, status = root.child("metadata"), root.child("spec"), root.child("status")
    uid, name, namespace = metadata.text("uid"), metadata.text("name"), intern(metadata.text("namespace"))
    label_fields, annotations = metadata.child("labels"), metadata.child("annotations")
    labels = label_fields.labels()
    node = intern(spec.text("nodeName"))
    ours = spec.text("schedulerName", "default-scheduler") in scheduler_names
    conditions = status.children("conditions")

    requests, ports, rule, preferences, _ = read_needs(spec, status, conditions, bound=bool(node), ours=ours)
    claim = None
    if extended.STATUS in status.raw:
        claim, claimed = extended.of_pod(status, namespace, uid)
        requests = extended.without(requests, claimed)
    volumes = _volumes(spec, namespace, name, uid) if "volumes" in spec.raw else ()
    asks, allocations = read_asks(
        PodParts(namespace, metadata, label_fields, annotations, spec, status, requests, node, ours, claim)
    )
    if rule is not None:
        # Kept in full once bound, so that binding a pod does not change its shape.
        pod_rules = read_pod_rules(spec, namespace, read_spreads(spec, namespace, labels))
        form = shape(requests, rule, preferences, ports, pod_rules, volumes, asks)
        membership = read_membership(namespace, metadata, label_fields, annotations, spec)
        implied = None if membership else upstream.read_implied(namespace, metadata, label_fields, annotations)
        queue = volcano.read_queue(namespace, spec, annotations)
    else:
        # Only what matters to other pods: a DaemonSet, whose every pod names its node, then has one shape.
        form = shape(requests, ports=ports, pod_rules=read_pod_rules(spec, namespace, ()), volumes=volumes, asks=asks)
        membership = implied = queue = None
    terminating, owner = metadata.has("deletionTimestamp"), read_owner(metadata)
    created = metadata.seconds("creationTimestamp")

    pod = Pod(
        uid=uid,
        namespace=namespace,
        name=name,
        version=read_version(metadata),
        created=created,
        labels=labels,
        shape=form,
        priority=spec.integer("priority"),
        node=node,
        phase=_PHASES.get(status.text("phase"), Phase.PENDING),
        ours=ours,
        gated=bool(spec.children("schedulingGates")),
        terminating=terminating,
        controller=owner.uid if owner and (membership or implied) else "",
        next_member=_next_member(annotations),
        queue=queue or ack.read_quota(namespace, label_fields),
        pod_set=_pod_set(labels, annotations),
        terms=_terms(metadata, spec, label_fields, annotations),
        started=(_bound_at(conditions) or created) if node else 0,
        due_gone=metadata.seconds("deletionTimestamp") if terminating else 0,
        allocations=allocations,
        nominated="" if ours or node or terminating else status.text("nominatedNodeName"),
        disruption_target=bool(node and ours) and _is_disruption_target(conditions),
        told=_told(conditions),
        owner=owner,
        traceparent=read_traceparent(annotations),
    )
    if node and (membership or implied or pod.pod_set):
        pod.outlasts_outage, pod.has_faulty_device = _outlasts_outage(spec), _has_faulty_device(status)
    if pod.gated:
        pod.has_allocation_gate = {"name": volcano.ALLOCATION_GATE} in spec.raw["schedulingGates"]
    if notice := annotations.raw.get(EVICTION_ANNOTATION):
        pod.eviction_at = Fields({"at": str(notice)}).seconds("at")
    pod.problem = root.problem
    if node or not pod.problem:
        pod.membership, pod.implied = membership, implied
    return pod


def read_template(
    template: Fields,
    uid: str,
    namespace: str,
    scheduler_names: Container[str],
    requests_of: RequestsOf = template_requests,
    overhead: Nanos | None = None,
    backed_by_dra: Mapping[str, str] = MappingProxyType({}),
) -> Pod:
    """Return the pod that a template stands for.

    Its node rules are read for any scheduler, since flavors go by them."""
    metadata, spec = template.child("metadata"), template.child("spec")
    label_fields, annotations = metadata.child("labels"), metadata.child("annotations")
    labels, containers = label_fields.labels(), spec.children("containers")
    requests = effective_requests(spec, containers, requests_of, overhead)
    rule = read_node_rule(spec, containers)
    ours = spec.text("schedulerName", "default-scheduler") in scheduler_names and not spec.text("nodeName")
    claim = None
    if ours and any(extended.class_behind(name, backed_by_dra) for name, _ in requests):
        claim, resources = extended.of_template(spec, backed_by_dra)
        requests = extended.without(requests, resources)
    parts = PodParts(namespace, metadata, label_fields, annotations, spec, Fields({}), requests, "", True, claim)
    if not ours:
        claimed = devices.read(parts) if spec.has("resourceClaims") else None  # They count in quota.
        form = shape(requests, rule, asks=(claimed.ask,) if claimed else ())
    else:
        asks, _ = read_asks(parts)
        pod_rules = read_pod_rules(spec, namespace, read_spreads(spec, namespace, labels))
        asks += read_ephemeral_claims(spec)
        volumes = tuple(ref for ref in _volumes(spec, namespace, "", uid) if not ref.owner)
        ports = read_ports(spec, containers)
        form = shape(requests, rule, read_node_preferences(spec), ports, pod_rules, volumes, asks)
    terms = _terms(metadata, spec, label_fields, annotations)
    return Pod(uid, namespace, "", 0, 0, labels if ours else {}, form, spec.integer("priority"), ours=ours, terms=terms)


def _outlasts_outage(spec: Fields) -> bool:
    """Return whether the pod tolerates a node that is down, by other tolerations than those that every pod gets."""
    return any(
        each.raw.get("key") in (None, "", NOT_READY, UNREACHABLE)
        and each.raw.get("effect") in (None, "", "NoExecute")
        and each.raw.get("tolerationSeconds") != _USUAL_TOLERATION
        for each in spec.children("tolerations")
    )


def _has_faulty_device(status: Fields) -> bool:
    uses = (use for each in status.children("containerStatuses") for use in each.children("allocatedResourcesStatus"))
    return any(device.text("health") == "Unhealthy" for use in uses for device in use.children("resources"))


def _pod_set(labels: Labels, annotations: Fields) -> PodSetRef | None:
    if TEMPLATE_LABEL in labels and annotations.has(WORKLOAD_ANNOTATION):
        return PodSetRef(intern(annotations.text(WORKLOAD_ANNOTATION)), intern(labels[TEMPLATE_LABEL]))
    return None


def _terms(metadata: Fields, spec: Fields, labels: Fields, annotations: Fields) -> Terms:
    life = Lifetime.BATCH
    for owner in metadata.children("ownerReferences"):
        life = max(life, _LIVES.get(str(owner.raw.get("kind")), life))
    deadline = spec.raw.get("activeDeadlineSeconds")
    limit = deadline if type(deadline) is int and deadline > 0 else None
    preempts, class_name = spec.raw.get("preemptionPolicy") != "Never", spec.text("priorityClassName")
    return read_terms(labels, annotations, limit=limit, preempts=preempts, life=life, priority_class=class_name)


def _bound_at(conditions: Sequence[Fields]) -> int:
    for condition in conditions:
        if condition.raw.get("type") == "PodScheduled":
            return condition.seconds("lastTransitionTime")
    return 0


def _volumes(spec: Fields, namespace: str, pod_name: str, uid: str) -> tuple[VolumeRef, ...]:
    found = set()
    for volume in spec.children("volumes"):
        if volume.has("persistentVolumeClaim"):
            found.add(VolumeRef(f"{namespace}/{volume.child('persistentVolumeClaim').required_text('claimName')}"))
        elif volume.has("ephemeral"):
            found.add(VolumeRef(f"{namespace}/{pod_name}-{volume.required_text('name')}", uid))
    return tuple(sorted(found))


def _next_member(annotations: Fields) -> str:
    match = annotations.has(NEXT_MEMBER_ANNOTATION) and _NEXT_MEMBER.fullmatch(annotations.text(NEXT_MEMBER_ANNOTATION))
    return match[1] if match else ""


def _is_disruption_target(conditions: Sequence[Fields]) -> bool:
    return any(each.raw.get("type") == "DisruptionTarget" and each.raw.get("status") == "True" for each in conditions)


def _told(conditions: Sequence[Fields]) -> Told | None:
    for condition in conditions:
        if condition.raw.get("type") == "PodScheduled" and condition.text("status") == "False":
            # Much of a backlog waits with the same words.
            return Told(intern(condition.text("reason")), intern(condition.text("message")))
    return None
