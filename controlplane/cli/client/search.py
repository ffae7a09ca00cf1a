"""The replicas that a cluster's objects point to. Each way raises Unanswered with why it has none to offer."""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from yarl import URL

from controlplane.cli.client.caller import ClientOptions
from controlplane.cli.client.errors import Refused, Unanswered, Unreachable
from controlplane.cli.client.installation import Installation
from controlplane.cli.client.transports import SERVICES, Cluster, Direct, Transport
from controlplane.cli.client.tunnel import PORT_NAME, PortForward, ServiceProxy
from controlplane.kube.labels import ADDRESS_ANNOTATION, INSTANCE_LABEL
from controlplane.runtime.settings.values import is_loopback
from watchers.api.kinds import LEASES, PODS
from watchers.api.protocol import ApiError, Kind, Object

SERVICE_SELECTOR = "app.kubernetes.io/name=rouse"
USUAL_NAME = "rouse"

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_PODS_TRIED = 3


class FoundReplica(NamedTuple):
    transport: Transport
    identity: str = ""
    """The name that the replica must give, if it is known."""


class _Listing(NamedTuple):
    items: list[Object]
    forbidden: list[str]
    """The namespaces that the caller may not look in."""


class ReplicaSearch:
    def __init__(self, cluster: Cluster, caller: ClientOptions) -> None:
        self._cluster, self._caller = cluster, caller
        self._services: _Listing | None = None
        self.passed_over: set[str] = set()
        """The instances that were seen and not chosen."""

    async def by_lease(self) -> list[FoundReplica]:
        if not is_loopback(URL(self._cluster.api.server).host or ""):
            raise Unreachable("the API server is on another machine")
        listing = await self._in_homes(LEASES, INSTANCE_LABEL)
        live = self._of_one_instance([lease for lease in listing.items if is_live(lease)])
        if not live:
            raise self._nothing_found("live Lease", listing)
        found = [
            FoundReplica(Direct(self._cluster.session, url), lease["spec"].get("holderIdentity") or "?")
            for lease in live
            if (url := _loopback_url(lease))
        ]
        if not found:
            raise Unreachable("no Lease gives an address on this machine")
        return found

    async def by_service(self) -> list[FoundReplica]:
        listing, usual = await self._listed_services(), self._caller.instance or USUAL_NAME
        found = [ServiceProxy(self._installation(each), each["metadata"]["name"]) for each in listing.items]
        found += [ServiceProxy(Installation(self._cluster, home, usual), usual) for home in listing.forbidden]
        if not found:
            raise self._nothing_found("Service", listing)
        return [*map(FoundReplica, found)]

    async def by_port_forward(self) -> list[FoundReplica]:
        listing = await self._listed_services()
        if not listing.items:
            raise self._nothing_found("Service", listing)
        found = []
        for service in listing.items:
            namespace, selector = service["metadata"]["namespace"], service["spec"].get("selector") or {}
            pods = await self._list(PODS, namespace, _selector_text(selector)) if selector else []
            if pods is None:
                raise Refused(f"you may not list pods in namespace {namespace}")
            found += [
                FoundReplica(PortForward(self._installation(service), pod["metadata"]["name"], port))
                for pod in sorted(pods, key=_is_ready, reverse=True)
                if pod["status"].get("phase") == "Running" and (port := _target_port(service, pod))
            ]
        if not found:
            raise Unreachable("no pod runs behind the Service")
        return found[:_PODS_TRIED]

    async def installation(self) -> Installation:
        """Return the first Rouse whose authority the caller can read. One that runs on a host has no Service."""
        listing, usual = await self._listed_services(), self._caller.instance or USUAL_NAME
        homes = (Installation(self._cluster, home, usual) for home in self._caller.homes)
        causes = []
        for each in (*map(self._installation, listing.items), *homes):
            try:
                await each.trust()
                return each
            except Unanswered as error:
                causes.append(str(error))
        raise Unreachable("; ".join(dict.fromkeys(causes)))

    def _installation(self, service: Object) -> Installation:
        return Installation(self._cluster, service["metadata"]["namespace"], _instance(service))

    async def _listed_services(self) -> _Listing:
        if self._services is None:
            listing = await self._in_homes(SERVICES, SERVICE_SELECTOR)
            self._services = listing._replace(items=self._of_one_instance([*filter(_api_port, listing.items)]))
        return self._services

    async def _in_homes(self, kind: Kind, selector: str) -> _Listing:
        homes = self._caller.homes
        lists = await asyncio.gather(*(self._list(kind, home, selector) for home in homes))
        forbidden = [home for home, items in zip(homes, lists, strict=True) if items is None]
        return _Listing([item for items in lists for item in items or ()], forbidden)

    async def _list(self, kind: Kind, namespace: str, selector: str) -> list[Object] | None:
        """List these objects, or return None if the caller may not.

        Any other ApiError ends the whole search, since every way needs the server."""
        query = {"labelSelector": selector}
        try:
            listed = await self._cluster.api.call(
                "GET", kind.path(namespace), query=query, timeout=self._caller.timeout
            )
        except ApiError as error:
            if error.status != 403:
                raise
            return None
        return list(listed.get("items") or ())

    def _of_one_instance(self, objects: list[Object]) -> list[Object]:
        instances = {_instance(each) for each in objects}
        chosen = self._caller.instance or (USUAL_NAME if USUAL_NAME in instances else min(instances, default=""))
        if chosen not in (self._caller.instance, USUAL_NAME):
            self.passed_over = instances - {chosen}
        return [each for each in objects if _instance(each) == chosen]

    def _nothing_found(self, what: str, listing: _Listing) -> Unreachable:
        searched = " or ".join(home for home in self._caller.homes if home not in listing.forbidden)
        whose = f"the instance {self._caller.instance}" if self._caller.instance else "Rouse"
        parts = (
            searched and f"no {what} of {whose} in namespace {searched}",
            listing.forbidden and f"you may not look for a {what} in namespace {' or '.join(listing.forbidden)}",
        )
        return Unreachable("; ".join(map(str, filter(None, parts))))


def _instance(obj: Object) -> str:
    return str((obj["metadata"].get("labels") or {}).get(INSTANCE_LABEL) or obj["metadata"]["name"])


def is_live(lease: Object) -> bool:
    """Return whether the Lease is live.

    Only a holder on this machine is of use, and that shares this clock."""
    spec = lease.get("spec") or {}
    if not spec.get("renewTime"):
        return False
    silent = datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])
    return bool(silent.total_seconds() < (spec.get("leaseDurationSeconds") or 0))


def _loopback_url(lease: Object) -> str:
    version, _, address = (lease["metadata"].get("annotations") or {}).get(ADDRESS_ANNOTATION, "").partition(":")
    host, _, port = address.rpartition(":")
    host = _ANY_ADDRESS.get(host.strip("[]"), host.strip("[]"))
    if version != "v1" or not is_loopback(host) or not (port.isdecimal() and len(port) < 6 and int(port) < 2**16):
        return ""
    return str(URL.build(scheme="http", host=host, port=int(port)))


def _api_port(service: Object) -> Object:
    return next((port for port in service["spec"].get("ports") or () if port.get("name") == PORT_NAME), {})


def _target_port(service: Object, pod: Object) -> int:
    port = _api_port(service)
    if isinstance(target := port.get("targetPort") or port["port"], int):
        return target
    declared = (each for container in pod["spec"]["containers"] for each in container.get("ports") or ())
    return next((int(each["containerPort"]) for each in declared if each.get("name") == target), 0)


def _is_ready(pod: Object) -> bool:
    return any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions") or ())


def _selector_text(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())
