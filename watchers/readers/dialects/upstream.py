"""Kubernetes' own PodGroups, and the gang that an Indexed Job implies."""

import re

from cache.model.gang import JOB_FAMILY, ClaimEntry, Counting, GangKey, GangRule, GroupApi, Membership
from cache.model.topology import Layout, Level, Nearness
from watchers.readers.fields import Fields

FAMILY = "kubernetes"
APIS = (GroupApi.UPSTREAM_ALPHA, GroupApi.UPSTREAM)
INDEX = "batch.kubernetes.io/job-completion-index"
_ADMITTED_ALONE = "kueue.x-k8s.io/managed"
_EXCLUSIVE, _BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/exclusive-topology", "alpha.jobset.sigs.k8s.io/node-selector"
_INDEXES = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")


def read_membership(namespace: str, spec: Fields) -> Membership | None:
    if spec.has("workloadRef"):
        spec.note("workloadRef", "Rouse does not support Kubernetes 1.35's alpha Workloads; name a PodGroup instead")
    if not spec.has("schedulingGroup"):
        return None
    name = spec.child("schedulingGroup").required_text("podGroupName")
    return Membership(GangKey(namespace, name, FAMILY)) if name else None


def read_claim_entry(entry: Fields) -> ClaimEntry:
    name = entry.required_text("name")
    claim, template = entry.text("resourceClaimName"), entry.text("resourceClaimTemplateName")
    if bool(claim) == bool(template):
        entry.note("resourceClaimName", "exactly one of it and resourceClaimTemplateName must be given")
    return ClaimEntry(name, claim, template)


def read_group_rule(spec: Fields) -> GangRule:
    """Read a PodGroup's rule. A `basic` group has a minimum of 0."""
    policy = spec.child("schedulingPolicy")
    if policy.has("gang") == policy.has("basic"):
        spec.note("schedulingPolicy", "must have exactly one of basic and gang")
    elif policy.has("gang") and not policy.child("gang").has("minCount"):
        policy.child("gang").note("minCount", "is missing")
    if spec.text("parentCompositePodGroupName"):
        spec.note("parentCompositePodGroupName", "Rouse does not support composite pod groups")
    preempts = spec.choice("preemptionPolicy", {"PreemptLowerPriority": True, "Never": False}, "PreemptLowerPriority")
    return GangRule(
        policy.child("gang").integer("minCount", least=1),
        counting=Counting.RUNNING_AND_SUCCEEDED,
        priority_class="" if spec.has("priority") else spec.text("priorityClassName"),
        priority=spec.integer("priority") if spec.has("priority") else None,
        preempts=preempts is not False,
        whole=_is_whole(spec),
        layout=_layout(spec.child("schedulingConstraints")),
    )


def _is_whole(spec: Fields) -> bool:
    """Return whether the group may only be evicted whole. v1alpha2 says so in a word, later versions in an object."""
    if not isinstance(spec.raw.get("disruptionMode"), dict):
        return bool(spec.choice("disruptionMode", {"Pod": False, "PodGroup": True}, "Pod"))
    mode = spec.child("disruptionMode")
    stated = list(filter(mode.has, mode.raw))
    if stated not in ([], ["single"], ["all"]):
        spec.note("disruptionMode", "must have exactly one of single and all")
    return stated == ["all"]


def _layout(constraints: Fields) -> Layout | None:
    for key in filter(constraints.has, constraints.raw.keys() - {"topology"}):
        constraints.note(key, "Rouse does not support this constraint")
    keys = [each.required_text("key") for each in constraints.children("topology")]
    if len(keys) > 1:
        constraints.note("topology", "may have only one entry")
    return Layout(Nearness(Level(label=keys[0]))) if keys and keys[0] else None


def job_key(namespace: str, name: str, uid: str) -> GangKey:
    """Return the key of a Job's gang. A Job that is made again under its old name is another gang."""
    return GangKey(namespace, name, JOB_FAMILY + uid)


def read_implied(namespace: str, metadata: Fields, labels: Fields, annotations: Fields) -> GangKey | None:
    """Return the gang that a pod is in if its Indexed Job turns out to be one.

    Pods that are admitted one by one would keep their quota while they waited for each other. Under JobSet's exclusive
    placement, the other pods cannot be created until the first is bound."""
    if INDEX not in annotations.raw or _ADMITTED_ALONE in labels.raw:
        return None
    if _EXCLUSIVE in annotations.raw and _BY_NODE_SELECTOR not in annotations.raw:
        return None
    for owner in metadata.children("ownerReferences"):
        if (owner.raw.get("apiVersion"), owner.raw.get("kind")) == ("batch/v1", "Job") and owner.flag("controller"):
            return job_key(namespace, owner.text("name"), owner.text("uid"))
    return None


def is_awaited(job: Fields) -> bool:
    """Return whether the Job's pods bear an index, and so wait to learn whether the Job is a gang."""
    spec = job.child("spec")
    stated = spec.child("template").child("metadata").child("annotations")
    return spec.raw.get("completionMode") == "Indexed" or INDEX in stated.raw


def read_job_rule(spec: Fields, status: Fields) -> GangRule:
    """Read a Job's rule, with a minimum of 0 if it is no gang.

    Finished indexes do not count towards the minimum: they get no new pod, and their old ones may be deleted."""
    size = spec.integer("completions")
    declared = spec.has("scheduling")
    if spec.text("completionMode") != "Indexed" or spec.integer("parallelism", 1) != size or size < 2 or declared:
        return GangRule(0)
    failed = count_failed_indexes(status)
    return GangRule(max(1, size - status.integer("succeeded") - failed), counting=Counting.RUNNING)


def count_failed_indexes(status: Fields) -> int:
    """Count the indexes of a Job that have failed and are never tried again."""
    return sum(int(last or first) - int(first) + 1 for first, last in _INDEXES.findall(status.text("failedIndexes")))
