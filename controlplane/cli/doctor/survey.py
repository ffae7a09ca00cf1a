"""Lists what `rouse doctor` judges by: the schedulers that are installed, and what they have left in the cluster."""

from dataclasses import dataclass, replace

from controlplane.kube.labels import INSTANCE_LABEL
from controlplane.kube.lists import objects_of
from controlplane.runtime.errors import UserError
from controlplane.runtime.settings.table import Settings
from controlplane.simulator.snapshot import take_snapshot
from watchers.api.kinds import CONFIG_MAPS, DEFINITIONS, LEASES
from watchers.api.protocol import Api, ApiError, Kind, Object
from watchers.readers.fields import Fields
from watchers.workloads.kinds import DEPLOYMENT
from watchers.workloads.podsets import descend

_WEBHOOKS = [
    Kind("admissionregistration.k8s.io/v1", f"{each}webhookconfigurations") for each in ("mutating", "validating")
]
_API_SERVICES = Kind("apiregistration.k8s.io/v1", "apiservices")
_POD_LABELS = {
    "kueue": {"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"},
    "volcano": {"app": "volcano-scheduler"},
    "rouse": {"app.kubernetes.io/name": "rouse"},
}


@dataclass(frozen=True)
class Installed:
    """A scheduler's Deployment, with the files of the ConfigMaps that it mounts."""

    deployment: Fields
    files: dict[str, str]

    @property
    def namespace(self) -> str:
        return self.deployment.child("metadata").text("namespace")

    @property
    def name(self) -> str:
        return self.deployment.child("metadata").text("name")

    @property
    def replicas(self) -> int:
        return self.deployment.child("spec").integer("replicas", 1)

    @property
    def arguments(self) -> list[str]:
        containers = descend(self.deployment, ("spec", "template", "spec")).children("containers")
        return [argument for each in containers for argument in each.raw.get("args") or ()]


@dataclass(frozen=True)
class Survey:
    installed: dict[str, Installed]
    """By `kueue`, `volcano` and `rouse`."""
    definitions: list[Object]
    webhooks: list[Object]
    api_services: list[Object]
    leases: list[Object]
    """Those of Rouse's replicas."""
    objects: list[bytes]
    """What the scheduler reads, as in a snapshot."""


async def take_survey(api: Api, settings: Settings) -> Survey:
    async def listed(kind: Kind, namespace: str = "", **query: str) -> list[Object]:
        try:
            return [each async for each in objects_of(api, kind, namespace, query)]
        except ApiError as error:
            raise UserError(f"cannot list {kind}: {error}") from None

    installed = {}
    for deployment in map(Fields, await listed(DEPLOYMENT.api)):
        template, namespace = descend(deployment, ("spec", "template")), deployment.child("metadata").text("namespace")
        labels = descend(template, ("metadata", "labels")).raw.items()
        for name in (name for name, wanted in _POD_LABELS.items() if wanted.items() <= labels):
            mounted = {each.child("configMap").text("name") for each in template.child("spec").children("volumes")}
            maps = (each for each in await listed(CONFIG_MAPS, namespace) if each["metadata"]["name"] in mounted)
            installed[name] = Installed(deployment, {k: v for each in maps for k, v in each.get("data", {}).items()})
    return Survey(
        installed,
        await listed(DEFINITIONS),
        [each for kind in _WEBHOOKS for each in await listed(kind)],
        await listed(_API_SERVICES),
        await listed(LEASES, labelSelector=INSTANCE_LABEL),
        (await take_snapshot(api, replace(settings, autoscaling="off")))[1],
    )
