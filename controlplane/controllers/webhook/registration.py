"""The MutatingWebhookConfiguration: which requests the API server sends, where to, and whom it trusts."""

import base64
import logging
from collections.abc import Callable, Collection, Iterable
from functools import partial

from cache.model.terms import USER_ANNOTATION
from controlplane.controllers.context import Context
from controlplane.controllers.queues.managed_catalog import KIND_NAMES, MANAGED_BY
from controlplane.controllers.webhook.trust import Trust
from controlplane.controllers.webhook.users import STAMPED
from controlplane.controllers.workloads.decider import SYSTEM_NAMESPACES
from controlplane.kube.authority.followed import Followed
from controlplane.kube.labels import INSTANCE_LABEL
from controlplane.runtime.settings import Address, Settings
from watchers.api.protocol import Kind, Object
from watchers.readers.kueue_keys import QUEUE_LABEL, SUSPENDING_PARENT_ANNOTATION, WORKLOAD_ANNOTATION
from watchers.readers.terms import EDITED_BY_USERS
from watchers.workloads.kinds import DEPLOYMENT, KINDS, LEADER_WORKER_SET, POD, STATEFUL_SET

log = logging.getLogger(__name__)

CONFIGURATIONS = Kind("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations")
SUSPEND, DEFAULT, GUARD = "/hold", "/default-queue", "/managed-resources"
CHILDREN, RELABEL, BIND, MANAGE = "/children", "/relabel", "/bind", "/without-queue-name"

USER, STATED_USER, TAKE_OVER, UNKNOWN_KIND = "/user", "/stated-user", "/from-kueue", "/unknown-kind"
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
# So that an outage blocks no finalizer, annotation or owner reference, and so no deletion.
_MATTERS = {
    "name": "creates-or-changes-spec-or-labels",
    "expression": "oldObject == null || object.spec != oldObject.spec"
    " || !has(object.metadata.labels) || !has(oldObject.metadata.labels)"
    " || object.metadata.labels != oldObject.metadata.labels",
}
# Anyone can write the annotation and an owner reference, but only a job's controller may write that job's status.
_OF_STARTED_JOB = (
    f"has(object.metadata.annotations) && '{WORKLOAD_ANNOTATION}' in object.metadata.annotations"
    " && has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(owner,"
    f" has(owner.controller) && owner.controller && owner.kind in {[kind.name for kind in KINDS if kind.suspend]}"
    " && authorizer.group(owner.apiVersion.split('/')[0]).resource(owner.kind.lowerAscii() + 's')"
    ".subresource('status').namespace(request.namespace).check('update').allowed())"
)
_CHILD = {"name": "made-by-the-controller-of-a-started-job", "expression": _OF_STARTED_JOB}
_NO_CHILD = {"name": "not-made-by-the-controller-of-a-started-job", "expression": f"!({_OF_STARTED_JOB})"}
_NO_DAEMON = {
    "name": "not-made-for-a-node",
    "expression": "!request.userInfo.username.startsWith('system:node:') && !(has(object.metadata.ownerReferences)"
    " && object.metadata.ownerReferences.exists(owner, owner.kind == 'DaemonSet')"
    " && authorizer.group('apps').resource('daemonsets').subresource('status').check('update').allowed())",
}
# Rouse fences each of its own binds with the pod's version. kube-scheduler and its kin send none.
_FOREIGN_BIND = {"name": "not-fenced", "expression": "!has(object.metadata.resourceVersion) && !request.dryRun"}
_RELABELS = {
    "name": "changes-the-queue-or-an-annotation-for-rouse",
    "expression": " || ".join(
        f"object.metadata.?{part}[?'{key}'] != oldObject.metadata.?{part}[?'{key}']"
        for part, key in (("labels", QUEUE_LABEL), *(("annotations", key) for key in EDITED_BY_USERS))
    ),
}

_MARKED_BY_KUEUE = {
    "name": "made-from-a-template-that-kueue-has-marked",
    "expression": f"object.metadata.?annotations[?'{SUSPENDING_PARENT_ANNOTATION}'].hasValue()",
}
# Controllers copy labels to all that they make.
_OF_UNKNOWN_KIND = {
    "name": "written-by-hand-and-of-a-kind-that-rouse-does-not-queue",
    "expression": "object.?spec.hasValue() && !has(object.metadata.ownerReferences)"
    " && !(request.resource.group in ['', 'kueue.x-k8s.io', 'networking.k8s.io'])"
    " && !(request.resource.group + '/' + request.resource.version + '/' + request.resource.resource"
    f" in {[f'{kind.api.api_version}/{kind.api.plural}' for kind in KINDS]})",
}
_NOT_PASSED_DOWN = {
    "name": "not-made-by-a-controller-from-a-stamped-template",
    "expression": "oldObject != null || !has(object.metadata.ownerReferences)"
    " || !object.metadata.ownerReferences.exists("
    f"owner, has(owner.controller) && owner.controller && owner.kind in {sorted(set(STAMPED.values()) - {'Pod'})}"
    " && authorizer.group(owner.apiVersion.contains('/') ? owner.apiVersion.split('/')[0] : '')"
    ".resource(owner.kind.lowerAscii() + 's').subresource('status')"
    ".namespace(request.namespace).check('update').allowed())",
}


def _stamps(obj: str) -> str:
    marks = (
        f"{obj}{path}.?metadata.?annotations[?'{USER_ANNOTATION}'].orValue('')" for path in ("", ".?spec.?template")
    )
    return f"[{', '.join(marks)}]"


_STATES_A_USER = f"{_stamps('object')} != (oldObject == null ? ['', ''] : {_stamps('oldObject')})"


class Registration(Followed):
    def __init__(self, context: Context, changed: Callable[[], None]) -> None:
        super().__init__(context, CONFIGURATIONS, "", context.settings.instance, changed)
        self._instance = context.settings.instance
        self.trust = Trust()
        self._stored_as: tuple[list[Object], list[Object]] = ([], [])
        """The entries last sent, and as they were stored. They differ if a server or a policy changes fields."""

    def read(self, obj: Object) -> None:
        bundles = [entry["clientConfig"].get("caBundle", "") for entry in obj.get("webhooks", ())]
        self.trust.saw([base64.b64decode(bundle) for bundle in bundles])

    @property
    def bundle(self) -> bytes:
        return b"".join(base64.b64decode(each["clientConfig"]["caBundle"]) for each in self.found["webhooks"][:1])

    @property
    def defaulting(self) -> list[str]:
        """The namespaces that are registered as having a default queue."""
        found = (each for each in self.found.get("webhooks", ()) if each["name"].startswith(f"{DEFAULT[1:]}."))
        terms = (term for each in found for term in each["namespaceSelector"].get("matchExpressions", ()))
        return [name for term in terms for name in term.get("values", ())]

    async def maintain(self, wanted: list[Object]) -> None:
        found = self.found.get("webhooks", [])
        if found != wanted and (wanted, found) != self._stored_as:
            stored = await self.write(
                "MutatingWebhookConfiguration", {INSTANCE_LABEL: self._instance}, {"webhooks": wanted}
            )
            self._stored_as = wanted, stored.get("webhooks", [])
            log.info("registered the webhook", extra={"entries": [entry["name"] for entry in wanted]})


def entries(settings: Settings, address: Address, bundle: bytes, defaulting: Collection[str]) -> list[Object]:
    """Return the entries for queued work and managed resources."""
    entry = partial(_entry, settings, address, bundle)
    spared = {*SYSTEM_NAMESPACES, settings.namespace}
    labelled, elsewhere = _term(QUEUE_LABEL, "Exists"), _term(_NAMESPACE_NAME, "NotIn", spared)
    creations, updates = (_rules(operation, (kind.api for kind in KINDS)) for operation in ("CREATE", "UPDATE"))
    rules = creations + _rules("UPDATE", (DEPLOYMENT.api, STATEFUL_SET.api, LEADER_WORKER_SET.api))
    made = [
        entry(SUSPEND, rules, labelled, elsewhere, vital=True) | {"matchConditions": [_MATTERS, _NO_CHILD]},
        # The same review, but not vital, so that admitted work gets its pods during an outage.
        entry(CHILDREN, creations, labelled, elsewhere, vital=False) | {"matchConditions": [_CHILD]},
        entry(RELABEL, updates, labelled, elsewhere, vital=False) | {"matchConditions": [_RELABELS]},
    ]
    unlabelled = _term(QUEUE_LABEL, "DoesNotExist")
    pods, anything = _rules("CREATE", [POD.api]), _rules("CREATE", [Kind("*/*", "*")])
    made += [
        entry(TAKE_OVER, pods, unlabelled, elsewhere, vital=True) | {"matchConditions": [_MARKED_BY_KUEUE]},
        entry(UNKNOWN_KIND, anything, labelled, elsewhere, vital=False) | {"matchConditions": [_OF_UNKNOWN_KIND]},
    ]
    if settings.manage_jobs_without_queue_name:
        managed = [
            elsewhere,
            *(_term(key, operator.value, listed) for key, operator, listed in settings.managed_namespaces),
        ]
        every = entry(MANAGE, creations, unlabelled, None, vital=True)
        made.append(
            every | {"namespaceSelector": {"matchExpressions": managed}, "matchConditions": [_NO_CHILD, _NO_DAEMON]}
        )
    if chosen := set(defaulting) - spared:
        rules = _rules("CREATE", (kind.api for kind in KINDS if kind.suspend))
        made.append(entry(DEFAULT, rules, unlabelled, _term(_NAMESPACE_NAME, "In", chosen), vital=False))
    made += _user_entries(entry, elsewhere, settings)
    if settings.managed_resources:
        own = _term(MANAGED_BY, "In", [settings.instance])
        made.append(entry(GUARD, _rules("UPDATE", KIND_NAMES, "Cluster"), own, None, vital=False))
    return made


def _user_entries(entry: Callable[..., Object], namespaces: Object, settings: Settings) -> list[Object]:
    """Return the entries that stamp users. Only a request that states or changes one is refused in an outage."""
    rules = _rules("CREATE", STAMPED) + _rules("UPDATE", STAMPED)
    is_pod = "request.resource.resource == 'pods'"
    for_rouse = f"object.spec.schedulerName in {list(settings.scheduler_names)}"
    for_rouse += f" || object.metadata.?labels[?'{QUEUE_LABEL}'].hasValue()"
    # The kinds with one template show in it whether an update touches the stamp.
    edits = f"!({is_pod}) && !object.?spec.?template.hasValue() && object.?spec != oldObject.?spec"
    may_need = f"!({_STATES_A_USER}) && (oldObject == null ? !({is_pod}) || {for_rouse} : {edits})"
    return [
        entry(path, rules, None, namespaces, vital=vital)
        | {"matchConditions": [{"name": name, "expression": expression}, _NOT_PASSED_DOWN]}
        for path, name, expression, vital in (
            (STATED_USER, "states-or-changes-a-user", _STATES_A_USER, True),
            (USER, "may-need-a-stamp", may_need, False),
        )
    ]


def bind_entry(settings: Settings, address: Address, bundle: bytes) -> Object:
    """Return the entry for other schedulers' binds. It leaves out kube-system, which a hung replica must not delay."""
    rules = _rules("CREATE", (Kind("v1", "pods/binding"), Kind("v1", "bindings")))
    elsewhere = _term(_NAMESPACE_NAME, "NotIn", ["kube-system"])
    made = _entry(settings, address, bundle, BIND, rules, None, elsewhere, vital=False)
    return made | {"matchConditions": [_FOREIGN_BIND], "sideEffects": "NoneOnDryRun"}


def _entry(
    settings: Settings,
    address: Address,
    bundle: bytes,
    path: str,
    rules: list[Object],
    objects: Object | None,
    namespaces: Object | None,
    *,
    vital: bool,
) -> Object:
    """Return one entry, with every default spelled out so that it equals what the API server stores."""
    service = {"namespace": settings.namespace, "name": settings.webhook_service, "path": path, "port": 443}
    target = {"service": service} if settings.webhook_service else {"url": f"https://{address}{path}"}
    return {
        "name": f"{path[1:]}.rouse.scheduler",
        "clientConfig": target | {"caBundle": base64.b64encode(bundle).decode()},
        "rules": rules,
        "objectSelector": {"matchExpressions": [objects]} if objects else {},
        "namespaceSelector": {"matchExpressions": [namespaces]} if namespaces else {},
        "failurePolicy": "Fail" if vital else "Ignore",
        "timeoutSeconds": 10 if vital else 2,
        "matchPolicy": "Equivalent",
        "sideEffects": "None",
        "reinvocationPolicy": "Never",
        "admissionReviewVersions": ["v1"],
    }


def _term(key: str, operator: str, values: Collection[str] = ()) -> Object:
    return {"key": key, "operator": operator, **({"values": sorted(values)} if values else {})}


def _rules(operation: str, kinds: Iterable[Kind], scope: str = "Namespaced") -> list[Object]:
    rules: dict[str, Object] = {}
    for kind in kinds:
        group, _, version = kind.api_version.rpartition("/")
        rule = {"operations": [operation], "apiGroups": [group], "apiVersions": [version], "scope": scope}
        rules.setdefault(kind.api_version, rule).setdefault("resources", []).append(kind.plural)
    return list(rules.values())
