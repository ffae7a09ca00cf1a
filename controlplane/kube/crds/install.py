"""Creates the definitions that a cluster lacks. One that exists is someone else's, and is never written."""

import asyncio
from collections.abc import Iterable

from controlplane.kube.crds.schema import Definition
from controlplane.kube.crds.table import DEFINITIONS
from controlplane.kube.lists import objects_of
from controlplane.kube.requests import unless_missing
from controlplane.runtime.errors import UserError
from watchers.api import kinds
from watchers.api.protocol import Api, ApiError, Object

_POLL_INTERVAL = 0.05


async def foreign_definitions(api: Api) -> list[Object]:
    """Return the definitions in the cluster that Rouse has not made."""
    query = {"labelSelector": "app.kubernetes.io/managed-by!=rouse"}
    return [each async for each in objects_of(api, kinds.DEFINITIONS, query=query)]


def shadowed_by(definition: Definition, foreign: list[Object]) -> str:
    """Return, in words, what kubectl would show in place of another kind once this one exists, or the empty string.

    kubectl takes a kind's own names before any short name, and among equals the group that sorts first."""
    own = {definition.plural, definition.kind.lower()}
    if any(each["metadata"]["name"] == definition.name for each in foreign):
        return ""
    for other in foreign:
        names, is_later = other["spec"]["names"], other["spec"]["group"] > definition.group
        short = set(names.get("shortNames") or ())
        taken = own & short
        if is_later:
            taken |= own & {names["plural"], names["kind"].lower()} | short & set(definition.short_names)
        if taken:
            return f"kubectl get {max(taken, key=len)} would no longer show {other['metadata']['name']}"
    return ""


async def install_all(api: Api, definitions: Iterable[Definition] = DEFINITIONS) -> None:
    await asyncio.gather(*(install(api, each) for each in definitions))


async def install(api: Api, definition: Definition, timeout: float = 60) -> str:
    """Create the definition unless it exists, and wait until the kind is served. Return what was done, in words."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout
    outcome = "already exists"
    while True:
        try:
            stored = await unless_missing(api.call("GET", kinds.DEFINITIONS.path(name=definition.name)))
            if not stored:
                stored = await api.call("POST", kinds.DEFINITIONS.path(), definition.manifest())
                outcome = "created"
            served = [version["name"] for version in stored["spec"]["versions"] if version["served"]]
            obstacle = _obstacle(stored) or await _undiscovered(api, definition, served)
            if not obstacle:
                missing = [version for version in definition.versions if version not in served]
                return outcome + (f", but does not serve {', '.join(missing)}, which Rouse reads" if missing else "")
        except ApiError as error:
            # A 409 means that another installer was quicker.
            if error.status not in (409, 429) and error.status < 500:
                raise UserError(f"cannot install {definition.name}: {error}") from None
            obstacle = str(error)
        if clock() > deadline:
            raise UserError(f"{definition.name} is not served after {timeout:g}s: {obstacle}")
        await asyncio.sleep(_POLL_INTERVAL)


def _obstacle(stored: Object) -> str:
    if "deletionTimestamp" in stored["metadata"]:
        return "it is being deleted"
    conditions = {condition["type"]: condition for condition in stored.get("status", {}).get("conditions") or ()}
    if conditions.get("Established", {}).get("status") == "True":
        return ""
    names = conditions.get("NamesAccepted", {})
    return f"its names clash: {names.get('message')}" if names.get("status") == "False" else "it is not established"


async def _undiscovered(api: Api, definition: Definition, versions: list[str]) -> str:
    """Return, in words, a version that discovery does not list yet, or the empty string.

    Discovery lags behind establishment, and it is what kubectl and the watchers go by."""
    for kind in map(definition.served_as, versions):
        listed = await unless_missing(api.call("GET", kind.root))
        if all(resource["name"] != kind.plural for resource in listed.get("resources", ())):
            return f"discovery does not list {kind}"
    return ""
