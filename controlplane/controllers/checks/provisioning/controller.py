"""Asks the autoscaler for a Workload's nodes, and turns its answer into the state of the check."""

import asyncio
from typing import NamedTuple

from controlplane.controllers.checks.case import PENDING, READY, REJECTED, RETRY, CheckedWorkload
from controlplane.controllers.checks.controller import Active, CheckController, Moves
from controlplane.controllers.checks.provisioning.assignment import assign_nodes
from controlplane.controllers.checks.provisioning.config import Config, read_config
from controlplane.controllers.checks.provisioning.order import (
    REQUESTS,
    TEMPLATES,
    RequestedCapacity,
    attempt_of,
    request_name,
)
from controlplane.controllers.checks.site import CreatedObjects, Made
from controlplane.controllers.checks.table import ConfigObjects
from controlplane.controllers.context import Context
from controlplane.controllers.workloads.additions import ConflictError, flavors_known
from controlplane.controllers.workloads.controller import WorkloadServices
from controlplane.controllers.workloads.steps import Step, Write
from watchers.api.protocol import Kind, Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields, quote
from watchers.workloads import conditions as types
from watchers.workloads.conditions import Conditions, read_conditions
from watchers.workloads.kinds import WORKLOADS
from watchers.workloads.members import Key

_HERE = "here"
_CONSUMES, _CLASS = "autoscaling.x-k8s.io/consume-provisioning-request", "autoscaling.x-k8s.io/provisioning-class-name"
_LOOK_AGAIN = 1.0  # seconds; the autoscaler's answer can come before its nodes


class _Ready(NamedTuple):
    check: str
    config: Config
    message: str
    since: int
    updates: list[Object]


class ProvisioningController(CheckController):
    name, config_kind = kueue_keys.PROVISIONING, "ProvisioningRequestConfig"

    def __init__(self, context: Context, shared: WorkloadServices, checks: ConfigObjects) -> None:
        super().__init__(context, shared, checks)
        self._site = CreatedObjects(context.api, _owner, self.steps.enqueue)
        own = {"labelSelector": f"{kueue_keys.MANAGED_LABEL}=true"}
        self._requests = self.discovery.follow(REQUESTS, self._site.sink(REQUESTS, lambda _: self.requeue()), query=own)
        self.discovery.follow(TEMPLATES, self._site.sink(TEMPLATES), query=own)
        self._turn = asyncio.Lock()

    def sites(self) -> dict[str, CreatedObjects]:
        return {_HERE: self._site}

    def outlook(self) -> object:
        return self._requests.served

    def active(self, config: str) -> Active:
        if problem := read_config(config, self.configs.spec(config)).problem:
            return Active(False, "BadConfig", problem)
        if not self._requests.served:
            return Active(False, "NoAutoscaler", f"The cluster does not serve {REQUESTS}; install the autoscaler's CRD")
        return Active(True, "Active", "It asks the autoscaler for nodes")

    async def take(self, key: Key, step: Step) -> None:
        if all(write.site for write in step.writes):
            return await super().take(key, step)
        async with self._turn:  # Decided afresh, or two Workloads could be given the same nodes.
            return await super().take(key, fresh) if (fresh := self.decide(key)) else None

    def moves(self, key: Key, case: CheckedWorkload | None) -> Moves:
        spare = {(each.kind, each.name): each for each in self._site.of(key)}
        writes: list[Write] = []
        if case and case.live:
            checks = [name for each in case.record.checks if (name := each.text("name")) in self.names]
            if case.record.admitted:  # Its pods run on these nodes, so nothing is taken back, whatever is edited.
                for check in checks:
                    if request := spare.get((REQUESTS, request_name(case, check))):
                        _handle_failure(case, check, self._config(check)[0], request)
                return Moves()
            if checks and not self._inputs_known(case):
                return Moves()
            ready = [each for name in checks if (each := self._advance(key, case, name, spare, writes))]
            self._conclude(case, ready, last=len(ready) == len(checks))
        writes += [Write("DELETE", each.kind, each.obj, site=_HERE) for each in spare.values() if not each.leaving]
        return Moves(writes)

    def _inputs_known(self, case: CheckedWorkload) -> bool:
        """Return whether the Workload's job and flavors have been seen."""
        record, admission = case.record, case.workload.admission
        known = admission and all(flavors_known(each, self.shared.facts) for each in admission.sets)
        if known and (case.owners or not record.is_linked):
            return True
        case.wake_at(record.now + _LOOK_AGAIN)
        return False

    def _config(self, check: str) -> tuple[Config, str]:
        """Return the check's configuration, and why it cannot ask for nodes."""
        name, problem = self.config_of(check)
        active = self.active(name)
        return read_config(name, self.configs.spec(name)), problem or ("" if active.holds else active.message)

    def _advance(
        self, key: Key, case: CheckedWorkload, check: str, spare: dict[tuple[Kind, str], Made], writes: list[Write]
    ) -> _Ready | None:
        """Advance one check, and remove the objects that it needs from `spare`. Return its result once it is ready."""
        config, problem = self._config(check)
        if problem:
            request = spare.pop((REQUESTS, request_name(case, check)), None)
            for pod_set in Fields(request.obj).child("spec").children("podSets") if request else ():
                spare.pop((TEMPLATES, pod_set.child("podTemplateRef").text("name")), None)
            if case.check(check).text("state") == PENDING:
                case.say(check, PENDING, problem)
            return None
        order = RequestedCapacity(case, check, config, self.shared.facts)
        if not order.sets:
            since = case.record.conditions[types.QUOTA_RESERVED].since
            return _Ready(check, config, "It requests no managed resource", since, [])
        wanted = [*((TEMPLATES, each) for each in order.template_names), (REQUESTS, order.name)]
        absent = [each for each in wanted if each not in spare]
        own = {each: spare.pop(each) for each in wanted if each in spare and _is_current(spare[each], order, case)}
        if request := own.get((REQUESTS, order.name)):
            return self._read_answer(case, check, config, order, request)
        message = f"Waiting for ProvisioningRequest {quote(order.name)}"
        for target, error in self.refusals(key, case).items():
            if target.site and error.status in (400, 422):
                _fail(case, check, config, f"The API server refuses its {target.kind.plural}: {error.message}")
                return None
            message = f"A write to {target.kind.plural} was refused: {error.message}"
        try:
            templates = [order.template(name) for kind, name in absent if kind == TEMPLATES]
        except ConflictError as error:
            case.say(check, REJECTED, str(error))
            return None
        writes += [Write("POST", TEMPLATES, each, site=_HERE) for each in templates]
        if len(own) == len(wanted) - 1 and absent:  # The autoscaler fails a request whose templates it cannot find.
            writes.append(Write("POST", REQUESTS, order.request(), site=_HERE))
        case.say(check, PENDING, message)
        return None

    def _read_answer(
        self, case: CheckedWorkload, check: str, config: Config, order: RequestedCapacity, request: Made
    ) -> _Ready | None:
        if _handle_failure(case, check, config, request):
            return None
        title, provisioned = f"ProvisioningRequest {quote(order.name)}", _conditions(request)["Provisioned"]
        if not provisioned.holds:
            case.say(check, PENDING, ": ".join(filter(None, (f"Waiting for {title}", provisioned.message))))
            return None
        details = Fields(request.obj).child("status").child("provisioningClassDetails").labels()
        update: Object = {"annotations": {_CONSUMES: order.name, _CLASS: config.class_name}}
        if selector := {label: details[detail] for label, detail in config.selectors.items() if detail in details}:
            update["nodeSelector"] = selector
        message = f"{title} is provisioned"
        if lacking := sorted(set(config.selectors.values()) - details.keys()):
            message += f", without the detail {quote(lacking[0])}, so the pods get no node selector from that"
        since = max(provisioned.since, Fields(request.obj).child("metadata").seconds("creationTimestamp"))
        return _Ready(check, config, message, since, [{"name": each.name} | update for each in order.sets])

    def _conclude(self, case: CheckedWorkload, ready: list[_Ready], *, last: bool) -> None:
        """Turn the checks Ready. The last one also assigns the nodes, in the same write."""
        fresh = [each for each in ready if case.check(each.check).text("state") != READY]
        if not fresh or not case.live:
            return
        settings, problem = self.context.settings, ""
        if last:
            updates = [each for check in case.record.checks for each in check.children("podSetUpdates")]
            updates += [Fields(update) for each in fresh for update in each.updates]
            problem = assign_nodes(self.context.state, case, updates, settings.placement)
        for check, config, message, since, updates_of_check in fresh:
            if not (problem and case.record.lacking_domains(case.workload)):
                case.say(check, READY, message, podSetUpdates=updates_of_check)
            elif case.record.now >= since + settings.hold_timeout:
                _fail(case, check, config, f"{message}, but no domain that it requires had room: {problem}")
            else:
                case.say(check, PENDING, f"{message}; waiting for room in a domain that it requires")
                case.wake_at(case.record.now + _LOOK_AGAIN)


def _owner(_: Kind, obj: Object) -> str:
    return _workload_reference(obj).text("name")


def _workload_reference(obj: Object) -> Fields:
    group = WORKLOADS.api_version.partition("/")[0]
    for each in Fields(obj).child("metadata").children("ownerReferences"):
        if (each.text("apiVersion").partition("/")[0], each.text("kind")) == (group, "Workload"):
            return each
    return Fields({})


def _is_current(made: Made, order: RequestedCapacity, case: CheckedWorkload) -> bool:
    owned = _workload_reference(made.obj).text("uid") == case.record.uid
    return owned and made.is_for(order.reservation) and not made.leaving


def _conditions(request: Made) -> Conditions:
    return read_conditions(Fields(request.obj).child("status"))


def _handle_failure(case: CheckedWorkload, check: str, config: Config, request: Made) -> bool:
    """Set the check to Retry or Rejected if the request has failed or lost its capacity. Return whether it has."""
    conditions = _conditions(request)
    for kind in ("Failed", "CapacityRevoked", *(() if case.record.admitted else ("BookingExpired",))):
        if conditions[kind].holds:
            said = conditions[kind].message or conditions[kind].reason
            message = f"ProvisioningRequest {quote(request.name)} says {kind}" + (f": {said}" if said else "")
            if kind == "CapacityRevoked":
                case.say(check, REJECTED, message)
            else:
                _fail(case, check, config, message)
            return True
    return False


def _fail(case: CheckedWorkload, check: str, config: Config, message: str) -> None:
    if (attempt := attempt_of(case, check)) > config.retries:
        case.say(check, REJECTED, f"Attempt {attempt} was the last. {message}")
    else:
        case.say(check, RETRY, message, requeueAfterSeconds=config.pause_after(attempt))
