"""Pods. This runs for every pod event in the cluster."""

import re
from collections.abc import Container, Sequence
from sys import intern

from cache.model.pod import NEXT_MEMBER_ANNOTATION, NEXT_MEMBER_FORMAT, Phase, Pod, Told
from cache.model.shape import ANY_ADDRESS, HostPort, VolumeRef, shape
from watchers.readers.fields import Fields, Raw
from watchers.readers.gangs import read_membership
from watchers.readers.metadata import read_controller, read_version
from watchers.readers.node_rules import read_node_preferences, read_node_rule
from watchers.readers.pod_rules import read_pod_rules, read_spreads
from watchers.readers.refusals import refuse_pod
from watchers.readers.requests import effective_requests, is_sidecar, resized_requests, stated_requests

# A pod in phase Unknown has started and still holds its place.
_PHASES = {phase.value: phase for phase in Phase} | {"Unknown": Phase.RUNNING}
_NEXT_MEMBER = re.compile(re.escape(NEXT_MEMBER_FORMAT) + r"([!-~]{1,128})")


def read_pod(obj: Raw, scheduler_names: Container[str]) -> Pod:
    """Never raises: what cannot be read or honoured becomes `problem`, and the rest is read all the same."""
    root = Fields(obj)
    metadata, spec, status = root.child("metadata"), root.child("spec"), root.child("status")
    uid, name, namespace = metadata.text("uid"), metadata.text("name"), intern(metadata.text("namespace"))
    label_fields, annotations = metadata.child("labels"), metadata.child("annotations")
    labels = label_fields.labels()
    node = intern(spec.text("nodeName"))
    ours = spec.text("schedulerName", "default-scheduler") in scheduler_names
    containers, conditions = spec.children("containers"), status.children("conditions")

    requests_of = resized_requests(spec, status, conditions) if node else stated_requests
    requests = effective_requests(spec, containers, requests_of)
    ports, volumes = _ports(spec, containers), _volumes(spec, namespace, name, uid)
    if ours:
        # Kept in full once bound, so that binding a pod does not change its shape.
        pod_rules = read_pod_rules(spec, namespace, read_spreads(spec, namespace, labels))
        form = shape(requests, read_node_rule(spec, containers), read_node_preferences(spec), ports, pod_rules, volumes)
        membership = read_membership(namespace, metadata, label_fields, annotations)
        refuse_pod(spec, label_fields, annotations, requests)
    else:
        # Only what matters to other pods: a DaemonSet, whose every pod names its node, then has one shape.
        form = shape(requests, ports=ports, pod_rules=read_pod_rules(spec, namespace, ()), volumes=volumes)
        membership = None

    pod = Pod(
        uid=uid,
        namespace=namespace,
        name=name,
        version=read_version(metadata),
        created=metadata.seconds("creationTimestamp"),
        labels=labels,
        shape=form,
        priority=spec.integer("priority"),
        node=node,
        phase=_PHASES.get(status.text("phase"), Phase.PENDING),
        ours=ours,
        gated=bool(spec.children("schedulingGates")),
        terminating=metadata.has("deletionTimestamp"),
        controller=intern(read_controller(metadata)) if membership else "",
        next_member=_next_member(annotations),
        told=_told(conditions),
    )
    pod.problem = root.problem
    pod.membership = membership if node or not pod.problem else None
    return pod


def _ports(spec: Fields, containers: Sequence[Fields]) -> tuple[HostPort, ...]:
    found = set()
    for container in (*containers, *filter(is_sidecar, spec.children("initContainers"))):
        for port in container.children("ports"):
            if number := port.integer("hostPort", least=0):
                found.add(HostPort(number, port.text("protocol", "TCP"), port.text("hostIP", ANY_ADDRESS)))
    return tuple(sorted(found))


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


def _told(conditions: Sequence[Fields]) -> Told | None:
    for condition in conditions:
        if condition.raw.get("type") == "PodScheduled" and condition.text("status") == "False":
            # Much of a backlog waits with the same words.
            return Told(intern(condition.text("reason")), intern(condition.text("message")))
    return None
