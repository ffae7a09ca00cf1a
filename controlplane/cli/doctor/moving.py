"""What it takes to move over from Kueue or Volcano: Rouse's settings, what changes, and the steps there and back."""

from dataclasses import dataclass, field
from shlex import quote

import yaml

from controlplane.cli.doctor.survey import Installed, Survey
from controlplane.runtime.errors import UserError
from watchers.api.protocol import Object
from watchers.kueue_config import KueueConfig, find_configuration, read_configuration
from watchers.manifests import read_bytes
from watchers.readers.fields import Fields
from watchers.workloads.podsets import descend

_KUEUE_GROUP, _SAVED = "kueue.x-k8s.io", "kueue-hooks.yaml"
_HONOURED_PLUGINS = {
    *("priority", "gang", "conformance", "overcommit", "drf", "predicates", "proportion", "capacity", "nodeorder"),
    *("binpack", "nodegroup", "network-topology-aware", "deviceshare", "numa-aware", "pdb"),
}
_INSTEAD = {
    "sla": "a job that has waited for reserve-after gets a reservation",
    "cdp": "the setting min-run-time shields work from preemption",
    "tdm": "a Booking gives nodes to a queue for a time",
    "task-topology": "pod affinity keeps tasks together",
}
_ACTIONS = {
    "reclaim": "Rouse takes back what a queue borrows; set reclaimable: false on a Queue to prevent that",
    "preempt": "Rouse preempts lower priorities in a queue, unless a class has preemptionPolicy: Never",
}


@dataclass
class Move:
    values: Object = field(default_factory=dict)
    scheduler_names: list[str] = field(default_factory=list)
    """Those that Rouse takes over once the old scheduler has stopped."""
    kueue: KueueConfig | None = None
    differences: list[str] = field(default_factory=list)
    switch: list[Object] = field(default_factory=list)
    go_back: list[Object] = field(default_factory=list)


def step(text: str, *commands: str) -> Object:
    return {"text": text, "commands": list(commands)}


def leftovers_of_kueue(survey: Survey) -> list[str]:
    """Return Kueue's webhook configurations and APIServices, which fail every request while it does not run."""
    hooks = (
        each
        for each in survey.webhooks
        if any(w["name"].endswith(".kb.io") and _is_kueues(w) for w in each.get("webhooks", ()))
    )
    services = (each for each in survey.api_services if each["metadata"]["name"].endswith(f"visibility.{_KUEUE_GROUP}"))
    return [quote(f"{each['kind'].lower()}/{each['metadata']['name']}") for each in (*hooks, *services)]


def stored_as_v1beta1(survey: Survey) -> list[str]:
    """Return Kueue's definitions of which an object may be readable only through Kueue's conversion webhook."""
    own = (Fields(each) for each in survey.definitions if each["spec"]["group"] == _KUEUE_GROUP)
    converted = (each for each in own if descend(each, ("spec", "conversion")).text("strategy") == "Webhook")
    return [
        each.child("metadata").text("name")
        for each in converted
        if "v1beta1" in each.child("status").texts("storedVersions")
    ]


def from_kueue(move: Move, survey: Survey, kueue: Installed) -> None:
    documents = (each for name, text in kueue.files.items() for each in read_bytes(text.encode(), name))
    if configuration := find_configuration(documents):
        move.values["kueueConfig"], move.kueue = configuration.object, read_configuration(configuration)
        move.differences += (f"Kueue's Configuration: {note}" for note in move.kueue.notes)
    own = [each for each in survey.definitions if each["spec"]["group"] == _KUEUE_GROUP]
    if not all(any(v["name"] == "v1beta2" and v["served"] for v in each["spec"]["versions"]) for each in own):
        move.switch.append(step("Upgrade Kueue to 0.15 or later, since Rouse reads v1beta2."))
    if old := stored_as_v1beta1(survey):
        rewrite = (f"kubectl get {name} --all-namespaces -o json | kubectl replace -f -" for name in old)
        done = quote('{"status":{"storedVersions":["v1beta2"]}}')
        note = (f"kubectl patch crd {name} --subresource=status --type=merge -p {done}" for name in old)
        move.switch.append(
            step("While Kueue runs, store its objects as v1beta2. Only Kueue can convert them.", *rewrite, *note)
        )
        move.differences.append("Once Kueue has stopped, manifests of its kinds must be written as v1beta2")
    move.switch.append(step("Stop Kueue. Keep its CRDs, since deleting one deletes its objects.", _scale(kueue, 0)))
    move.go_back.append(step("Start Kueue. Rouse yields as soon as it sees it.", _scale(kueue, max(kueue.replicas, 1))))
    if left := " ".join(leftovers_of_kueue(survey)):
        text = "Save and delete what would call Kueue. Its APIServices would hang every deletion of a namespace."
        move.switch.append(step(text, f"kubectl get {left} -o yaml > {_SAVED}", f"kubectl delete {left}"))
        move.go_back.append(step("Restore its webhooks and APIServices.", f"kubectl create -f {_SAVED}"))


def from_volcano(move: Move, volcano: Installed) -> None:
    names = (each.partition("=")[2] for each in volcano.arguments if each.startswith("--scheduler-name="))
    move.scheduler_names += [name for each in names for name in each.split(",")] or ["volcano"]
    for file, text in ((file, text) for file, text in volcano.files.items() if file.endswith(".conf")):
        try:
            loaded = yaml.safe_load(text)
        except yaml.YAMLError as error:
            raise UserError(f"Volcano's {file} is not YAML: {' '.join(str(error).split())}") from None
        config = Fields(loaded if isinstance(loaded, dict) else {})
        actions = {each.strip().removeprefix("gang") for each in config.text("actions").split(",")}
        plugins = {each.text("name") for tier in config.children("tiers") for each in tier.children("plugins")}
        move.differences += (
            f"Volcano runs without {name}, but {text}" for name, text in _ACTIONS.items() if name not in actions
        )
        for name in sorted(plugins - _HONOURED_PLUGINS):
            move.differences.append(
                f"Volcano's plugin {name} has no effect" + f": in Rouse, {_INSTEAD.get(name)}" * (name in _INSTEAD)
            )
        if "binpack" not in plugins:
            move.values.setdefault("settings", {})["placement"] = "spread"
    text = "Stop Volcano's scheduler alone. Its controller manager and its webhooks complete and run Volcano Jobs."
    move.switch.append(step(text, _scale(volcano, 0)))
    move.go_back.append(step("Start Volcano's scheduler.", _scale(volcano, max(volcano.replicas, 1))))


def _is_kueues(webhook: Object) -> bool:
    return "kueue" in descend(Fields(webhook), ("clientConfig", "service")).text("name")


def _scale(scheduler: Installed, replicas: int) -> str:
    return f"kubectl scale deployment {scheduler.name} --namespace {scheduler.namespace} --replicas {replicas}"
