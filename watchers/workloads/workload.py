"""Kueue's Workload objects, in the spellings of v1beta2 and v1beta1."""

from collections.abc import Container
from sys import intern

from cache.model.gang import Membership
from cache.model.pod import Owner
from cache.model.queue import QueueRef, Via
from cache.model.resources import PODS
from cache.model.terms import USUAL_TERMS, Lifetime, Terms, together
from cache.model.workload import NO_REMARKS, Past, Remarks, Template, Workload
from watchers.readers import kueue_keys
from watchers.readers.dialects.volcano import is_per_controller
from watchers.readers.fields import Fields, Raw, quote
from watchers.readers.gangs import read_membership
from watchers.readers.metadata import read_controller, read_owner, read_traceparent, read_version
from watchers.readers.pod import read_template
from watchers.readers.quantity import Nanos
from watchers.readers.requests import template_requests
from watchers.readers.terms import read_terms
from watchers.workloads import conditions as types
from watchers.workloads.admission import read_admission
from watchers.workloads.conditions import Conditions, read_conditions, time_left
from watchers.workloads.defaults import Defaults
from watchers.workloads.origin import Origin, read_origin
from watchers.workloads.podsets import MAIN
from watchers.workloads.template_defaulting import completed_template
from watchers.workloads.topology import read_layout

MOST_POD_SETS = 18
_WITH_CHILD_JOBS = ("JobSet", "TrainJob", "AppWrapper", "SparkApplication")


def read_workload(obj: Raw, scheduler_names: Container[str], now: float, defaults: Defaults | None = None) -> Workload:
    """Return the object's record, and never raise.

    What cannot be read or honoured becomes `problem`, and the rest is read all the same. `now` is in Unix seconds.
    Without `defaults`, no LimitRange and no RuntimeClass adds to the requests."""
    root = Fields(obj)
    metadata, spec, status = root.child("metadata"), root.child("spec"), root.child("status")
    uid, name, namespace = metadata.text("uid"), metadata.text("name"), intern(metadata.text("namespace"))
    origin, conditions = read_origin(metadata.child("annotations")), read_conditions(status)
    made_for = Owner(origin.kind, origin.name, "") if origin.kind else read_owner(metadata)
    controller = "" if made_for and made_for.kind in _WITH_CHILD_JOBS else read_controller(metadata) or uid
    templates = _templates(spec, status, uid, namespace, controller, scheduler_names, defaults)
    evicted, finished = conditions[types.EVICTED], conditions[types.FINISHED].holds
    to_the_back = evicted.holds and evicted.reason in types.BACKING_OFF
    remarks = _remarks(root, conditions, now)
    workload = Workload(
        uid=uid,
        namespace=namespace,
        name=name,
        version=read_version(metadata),
        queue=origin.reference(namespace) or QueueRef(Via.LOCAL_QUEUE, namespace, intern(spec.text("queueName"))),
        templates=templates,
        created=evicted.since if to_the_back else origin.created or metadata.seconds("creationTimestamp"),
        priority=spec.integer("priority"),
        terms=_terms(metadata, spec, time_left(spec, status), origin, templates),
        pending=not (finished or status.has("admission") or remarks.kept_out),
        remarks=NO_REMARKS if remarks == NO_REMARKS else remarks,
        finished=finished,
        requeued_at=evicted.since,
        evicted_for=intern(evicted.reason) if evicted.holds else "",
        resizes=origin.resizes,
        lost_nodes=evicted.holds and evicted.reason == types.NODE_FAILURES,
        owner=read_controller(metadata),
        made_for=made_for,
        traceparent=_traceparent(metadata, spec),
        arrival=0 if to_the_back else origin.arrival,
    )
    if status.has("admission") and not finished:
        workload.admission = read_admission(status.child("admission"), templates)
        workload.quota_reserved_at = conditions[types.QUOTA_RESERVED].since or workload.created
        workload.admitted_at = conditions[types.ADMITTED].since if conditions[types.ADMITTED].holds else 0
        workload.says_it_lacks = conditions[types.REPAIRING].holds or conditions[types.GROWING].holds
        workload.amended_at = conditions[types.AMENDED].since
        workload.evicted_at = (evicted.since or workload.quota_reserved_at) if evicted.holds else 0
    if finished or evicted.reason:
        evictions = sum(each.integer("count") for each in status.child("schedulingStats").children("evictions"))
        submitted = origin.created or metadata.seconds("creationTimestamp")
        workload.past = Past(types.past_runs(status), evictions, conditions[types.FINISHED].reason, submitted)
    if workload.queue.via is Via.LOCAL_QUEUE:
        spec.required_text("queueName")
    workload.problem = root.problem and f"Workload {quote(name)}: {root.problem}"
    return workload


def _traceparent(metadata: Fields, spec: Fields) -> str:
    holders = (metadata, *(each.child("template").child("metadata") for each in spec.children("podSets")))
    return next(filter(None, (read_traceparent(each.child("annotations")) for each in holders)), "")


def _remarks(root: Fields, conditions: Conditions, now: float) -> Remarks:
    metadata, status, requeued = root.child("metadata"), root.child("status"), conditions[types.REQUEUED]
    checks = {each.text("name"): each.text("state") for each in status.children("admissionChecks")}
    requeue_at, evicted = status.child("requeueState").seconds("requeueAt"), conditions[types.EVICTED]
    remarks = Remarks(
        "",
        requeue_at,
        conditions[types.FINISHED].message or (evicted.message if evicted.holds else ""),
        tuple(name for name, state in checks.items() if state != "Ready") if status.has("admission") else (),
        conditions[types.PODS_READY].holds,
    )
    if metadata.has("deletionTimestamp"):
        return remarks._replace(kept_out="deleted")
    if (
        not root.child("spec").flag("active", True)
        or conditions[types.DEACTIVATION].holds
        or (not requeued.holds and requeued.reason.startswith(types.DEACTIVATED))
        or "Rejected" in checks.values()
    ):
        return remarks._replace(kept_out="deactivated")
    if metadata.child("annotations").text(kueue_keys.GATED_BY_ANNOTATION):
        return remarks._replace(kept_out="gated")
    backs_off = not requeued.holds and requeued.reason.startswith(types.BACKING_OFF)
    if backs_off or requeue_at > now or "Retry" in checks.values():
        return remarks._replace(kept_out="backing off")
    return remarks


def _terms(metadata: Fields, spec: Fields, left: int | None, origin: Origin, templates: tuple[Template, ...]) -> Terms:
    """Return the Workload's own terms, with what its templates say where it is silent."""
    of_pods = together([template.pod.terms for template in templates] or [USUAL_TERMS])
    # A job may run its pods in waves, so the bound that its templates give is worked out when the Workload is made.
    limits = left, origin.deadline or None, None if origin.digest else of_pods.run_time
    terms = read_terms(
        metadata.child("labels"),
        metadata.child("annotations"),
        limit=min((each for each in limits if each is not None), default=None),
        life=Lifetime.SERVICE if origin.serves else Lifetime.BATCH,
        priority_class=spec.child("priorityClassRef").text("name") or spec.text("priorityClassName"),
    )
    return terms._replace(
        protected=terms.protected or of_pods.protected,
        notice=terms.notice or of_pods.notice,
        recovery_timeout=terms.recovery_timeout or of_pods.recovery_timeout,
    )


def _templates(
    spec: Fields,
    status: Fields,
    uid: str,
    namespace: str,
    controller: str,
    scheduler_names: Container[str],
    defaults: Defaults | None,
) -> tuple[Template, ...]:
    pod_sets = spec.children("podSets")
    if not 0 < len(pod_sets) <= MOST_POD_SETS:
        spec.note("podSets", f"has {len(pod_sets)} entries, not 1 to {MOST_POD_SETS}")
    if sum(pod_set.has("minCount") for pod_set in pod_sets) > 1:
        spec.note("podSets", "has a minCount in more than one entry")
    done = {each.text("name"): each.integer("count", least=0) for each in status.children("reclaimablePods")}
    default_requests = defaults.requests(namespace) if defaults else {}

    def requests_of(holder: Fields) -> Nanos:
        stated = template_requests(holder)
        if PODS in stated:
            holder.note("resources", f"may not request {PODS!r}")
        return stated if holder.has("containers") else default_requests | stated

    templates: dict[str, Template] = {}
    for pod_set in pod_sets:
        name, count = intern(pod_set.text("name", MAIN)), pod_set.integer("count", 1, least=0)
        if name in templates:
            pod_set.reject("name", "is the name of an earlier pod set")
            continue
        if (minimum := pod_set.integer("minCount", count, least=1)) > count:
            pod_set.reject("minCount", f"is more than the count of {count}")
        layout = read_layout(pod_set, count, [each.layout for each in templates.values() if each.layout])
        template = completed_template(pod_set, defaults)
        pod_spec = template.child("spec")
        if not pod_spec.children("containers"):
            pod_spec.note("containers", "is missing")
        overhead = _overhead(pod_spec, defaults)
        backed = defaults.backed_by_dra if defaults else {}
        pod = read_template(template, f"{uid}/{name}", namespace, scheduler_names, requests_of, overhead, backed)
        size = max(count - done.get(name, 0), 0)
        if size and layout and layout.slices and not status.has("admission"):
            size = count  # The pods that are left may be of any slice.
        membership = _membership(template, namespace, controller) if pod.ours else None
        priority_class = pod_spec.text("priorityClassName")
        templates[name] = Template(name, pod, size, min(minimum, size), priority_class, layout, membership)
    return tuple(templates.values())


def _membership(template: Fields, namespace: str, controller: str) -> Membership | None:
    """Return the gang that a template's pods will join, given the uid of the one controller that makes them all."""
    metadata = template.child("metadata")
    owned = Fields({"ownerReferences": [{"controller": True, "uid": controller}]})
    labels, annotations = metadata.child("labels"), metadata.child("annotations")
    membership = read_membership(namespace, owned, labels, annotations, template.child("spec"))
    return membership if controller or (membership and not is_per_controller(membership.gang)) else None


def _overhead(pod_spec: Fields, defaults: Defaults | None) -> Nanos | None:
    name = pod_spec.text("runtimeClassName")
    if not name or not defaults or pod_spec.has("overhead"):
        return None
    if name not in defaults.overheads:
        pod_spec.reject("runtimeClassName", "names no RuntimeClass that exists")
    return defaults.overheads.get(name)
