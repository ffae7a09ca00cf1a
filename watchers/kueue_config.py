"""Kueue's Configuration, as far as it changes results."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cache.model.quota_rules import DeviceMapping, DeviceSource, QuotaRules, Transformation
from watchers.api.protocol import Object
from watchers.manifests import Document, read_bytes
from watchers.readers.fields import Fields, quote
from watchers.readers.selectors import read_label_selector

GROUP = "config.kueue.x-k8s.io"
_KEY_IN_CONFIG_MAP = "controller_manager_config.yaml"
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|[hms])"
_DISPATCHERS = {
    "kueue.x-k8s.io/multikueue-dispatcher-all-at-once": "all",
    "kueue.x-k8s.io/multikueue-dispatcher-incremental": "incremental",
}
_NOT_HONOURED = {
    ("waitForPodsReady", "blockAdmission"): "admission needs no blocking, since an admitted job has its nodes",
    ("admissionFairSharing", "resourceWeights"): "a tenant's past use counts by its dominant resource",
    ("integrations", "externalFrameworks"): "Workloads of other kinds are admitted without being listed",
    ("multiKueue", "externalFrameworks"): "only the kinds that Rouse knows are sent to other clusters",
    ("multiKueue", "clusterProfile"): "worker clusters are reached by kubeconfig only",
}


class KueueConfig(NamedTuple):
    rules: QuotaRules = QuotaRules()
    settings: tuple[tuple[str, object], ...] = ()
    """The settings of Rouse that it stands for, by field."""
    notes: tuple[str, ...] = ()
    """What it asks for that Rouse does differently."""


def find_configuration(documents: Iterable[Document]) -> Document | None:
    """Return the last Configuration among these objects, which may be inside Kueue's own ConfigMap."""
    found = None
    for document in documents:
        if is_configuration(document.object):
            found = document
        elif document.object["kind"] == "ConfigMap" and (
            text := Fields(document.object).child("data").text(_KEY_IN_CONFIG_MAP)
        ):
            found = find_configuration(read_bytes(text.encode(), f"{document.file}: {_KEY_IN_CONFIG_MAP}")) or found
    return found


def is_configuration(obj: Object) -> bool:
    return bool(obj["kind"] == "Configuration" and obj["apiVersion"].startswith(f"{GROUP}/"))


def read_configuration(document: Document) -> KueueConfig:
    """Raise ManifestError for a field that cannot be read."""
    root = Fields(document.object)
    config = KueueConfig(_rules(root.child("resources")), tuple(_settings(root)), tuple(_notes(root)))
    if root.problem:
        raise document.unreadable(f"Configuration: {root.problem}")
    return config


def _rules(resources: Fields) -> QuotaRules:
    mappings: dict[str, DeviceMapping] = {}
    for entry in resources.children("deviceClassMappings"):
        sources = tuple(map(_source, entry.children("sources")))
        for name in entry.texts("deviceClassNames"):
            if name in mappings:
                entry.note("deviceClassNames", f"{quote(name)} is also in an earlier mapping")
            mappings[name] = DeviceMapping(name, entry.required_text("name"), sources)
    transformations = (
        Transformation(
            each.required_text("input"),
            tuple(each.child("outputs").amounts().items()),
            bool(each.choice("strategy", {"Retain": False, "Replace": True}, "Retain")),
            each.text("multiplyBy"),
        )
        for each in resources.children("transformations")
    )
    strategies = {"BlockUndeclared": False, "IgnoreUndeclared": True}
    return QuotaRules(
        tuple(mappings.values()),
        tuple(transformations),
        resources.texts("excludeResourcePrefixes"),
        bool(resources.choice("quotaCheckStrategy", strategies, "BlockUndeclared")),
    )


def _source(entry: Fields) -> DeviceSource:
    source = entry.child("counter" if entry.has("counter") else "capacity")
    selector = source.child("deviceSelector").child("cel").text("expression")
    return DeviceSource(entry.has("counter"), source.required_text("name"), source.required_text("driver"), selector)


def _settings(root: Fields) -> Iterator[tuple[str, object]]:
    ready, remote = root.child("waitForPodsReady"), root.child("multiKueue")
    requeuing, retention = ready.child("requeuingStrategy"), root.child("objectRetentionPolicies").child("workloads")
    durations = {
        "pods_ready_timeout": (ready, "timeout"),
        "recovery_timeout": (ready, "recoveryTimeout"),
        "usage_half_life": (root.child("admissionFairSharing"), "usageHalfLifeTime"),
        "worker_lost_timeout": (remote, "workerLostTimeout"),
        "keep_finished": (retention, "afterFinished"),
        "keep_deactivated": (retention, "afterDeactivatedByKueue"),
    }
    yield from ((field, _seconds(holder, key)) for field, (holder, key) in durations.items() if holder.has(key))
    if requeuing.has("backoffLimitCount"):
        yield "requeue_limit", requeuing.integer("backoffLimitCount", least=0)
    if requeuing.has("backoffBaseSeconds"):
        yield "requeue_backoff", float(requeuing.integer("backoffBaseSeconds", least=0))
    sharing = root.child("fairSharing")
    yield "fair_sharing", "on" if root.has("fairSharing") and sharing.flag("enable", True) else "off"
    yield "manage_jobs_without_queue_name", root.flag("manageJobsWithoutQueueName")
    if root.has("managedJobsNamespaceSelector"):
        yield "managed_namespaces", read_label_selector(root, "managedJobsNamespaceSelector")
    if remote.has("origin"):
        yield "dispatch_origin", remote.text("origin")
    if remote.has("dispatcherName"):
        yield "dispatch", _DISPATCHERS.get(remote.text("dispatcherName"), "external")


def _seconds(holder: Fields, key: str) -> float:
    text = str(holder.raw[key])
    if not re.fullmatch(f"0|(?:{_PART})+", text):
        holder.reject(key, "is not a duration, such as 90s or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))


def _notes(root: Fields) -> Iterator[str]:
    for (section, key), instead in _NOT_HONOURED.items():
        if root.child(section).raw.get(key):
            yield f"{section}.{key} has no effect: {instead}"
    if root.child("waitForPodsReady").child("requeuingStrategy").text("timestamp") == "Creation":
        yield "waitForPodsReady.requeuingStrategy.timestamp has no effect: an unready workload goes to the back"
    if root.child("waitForPodsReady").has("recoveryTimeout"):
        yield "waitForPodsReady.recoveryTimeout applies only to jobs that have lost a node"
    for gate, enabled in root.child("featureGates").raw.items():
        if not enabled:
            yield f"featureGates.{gate[:100]} has no effect: Rouse cannot switch the feature off"
