"""What a pod takes from its node."""

from collections.abc import Callable, Sequence

from cache.model.quantity import round_up
from cache.model.resources import CPU, MAX_AMOUNT, MEMORY, PODS, Resources, resources
from watchers.readers.fields import Fields
from watchers.readers.quantity import Nanos

RequestsOf = Callable[[Fields], Nanos]
"""What a container, or a pod spec at pod level, asks for. Pods, bound pods and templates differ only in this."""


def is_sidecar(init_container: Fields) -> bool:
    return init_container.text("restartPolicy") == "Always"


def stated_requests(holder: Fields) -> Nanos:
    return holder.child("resources").child("requests").amounts() if holder.has("resources") else {}


def template_requests(holder: Fields) -> Nanos:
    """Read a template's requests.

    The API server fills in missing requests from the limits only once a template becomes a pod."""
    if not holder.has("resources"):
        return {}
    limits = holder.child("resources").child("limits").amounts()
    if holder.has("containers"):  # At pod level a limit stands in only for what no container asks for.
        containers = (*holder.children("containers"), *holder.children("initContainers"))
        asked = {name for container in containers for name in template_requests(container)}
        limits = {name: amount for name, amount in limits.items() if name not in asked}
    return limits | stated_requests(holder)


def resized_requests(spec: Fields, status: Fields, conditions: Sequence[Fields]) -> RequestsOf:
    """Return how a pod's requests count.

    A bound pod that is being resized takes the larger of what it had and what it will have."""
    infeasible = any(c.raw.get("type") == "PodResizePending" and c.text("reason") == "Infeasible" for c in conditions)
    reports = {report.text("name"): report for report in status.children("containerStatuses")}
    sidecars = {container.text("name") for container in spec.children("initContainers") if is_sidecar(container)}
    for report in status.children("initContainerStatuses"):
        if report.text("name") in sidecars:
            reports[report.text("name")] = report

    def requests_of(holder: Fields) -> Nanos:
        stated = stated_requests(holder)
        report = status if holder is spec else reports.get(holder.text("name"))
        if report is None or not report.has("resources"):
            return stated
        taken = stated_requests(report)
        _raise_to(taken, report.child("allocatedResources").amounts())
        if not infeasible:
            _raise_to(taken, stated)
        # A pod's status also reports resources that only its containers ask for.
        return {name: taken.get(name, 0) for name in stated} if holder is spec else taken

    return requests_of


def effective_requests(
    spec: Fields, containers: Sequence[Fields], requests_of: RequestsOf, overhead: Nanos | None = None
) -> Resources:
    """Add up what a pod takes of its node. `overhead` is a RuntimeClass's, for a spec that states none."""
    total: Nanos = {}
    startup_peak: Nanos = {}
    for container in spec.children("initContainers"):
        asked = requests_of(container)
        if is_sidecar(container):
            _add(total, asked)
        else:
            # So far the total holds just the sidecars that start before this container.
            _raise_to(startup_peak, {name: amount + total.get(name, 0) for name, amount in asked.items()})
    for container in containers:
        _add(total, requests_of(container))
    _raise_to(total, startup_peak)
    if spec.has("resources"):
        for name, amount in requests_of(spec).items():
            if name in (CPU, MEMORY) or name.startswith("hugepages-"):
                total[name] = amount
    if spec.has("overhead"):
        _add(total, spec.child("overhead").amounts())
    elif overhead:
        _add(total, overhead)
    total[PODS] = 10**9
    return demand(spec.derived(total, "resources", "requests"), total)


def demand(field: Fields, nanos: Nanos) -> Resources:
    """Round requested amounts up to the model's units. One that is too large to count is a problem of `field`."""
    amounts = {name: round_up(amount, name) for name, amount in nanos.items()}
    for name, amount in amounts.items():
        if amount > MAX_AMOUNT:
            field.note(name, "the amount is too large to count in 64 bits")
            amounts[name] = MAX_AMOUNT
    return resources(amounts)


def _add(total: Nanos, more: Nanos) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount


def _raise_to(total: Nanos, floor: Nanos) -> None:
    for name, amount in floor.items():
        if amount > total.get(name, 0):
            total[name] = amount
