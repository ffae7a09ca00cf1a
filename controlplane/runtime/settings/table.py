"""Every setting, once. A field here is a flag, a variable and a key of the file."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

from cache.model.quota_rules import QuotaRules
from cache.model.selectors import Selector
from controlplane.runtime.settings import values
from controlplane.runtime.settings.values import Address

POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


_NO_RULES = QuotaRules()


class Form(NamedTuple):
    """How one kind of value is written."""

    metavar: str
    parse: Callable[[str], object]
    show: Callable[[Any], object] = str


def _choice(*choices: str) -> Form:
    return Form("|".join(choices), values.one_of(*choices))


def _count(lowest: int, highest: int) -> Form:
    return Form("COUNT", values.integer_between(lowest, highest), int)


def _show_redis_url(url: str) -> str:
    from cache.redis.client import describe  # Slow to import, and most commands never need it.

    return describe(url)


def _without_password(url: str) -> str:
    return re.sub(r"(://[^/:@]*:).*@|(password=)[^&]*", lambda m: f"{m[1]}***@" if m[1] else f"{m[2]}***", url)


FILE = Form("FILE", values.parse_path)
SWITCH = Form("true|false", values.parse_switch, bool)
_DURATION = Form("DURATION", values.duration_from(1), values.format_duration)
_DURATION_OR_OFF = _DURATION._replace(parse=values.duration_or_off)
_KEPT_FOR = _DURATION._replace(parse=values.parse_duration)
_ADDRESS = Form("HOST:PORT", values.parse_address)
_INSTANCE, _NAMESPACE = Form("NAME", values.parse_instance), Form("NAME", values.parse_namespace)


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """Each field is annotated with the rest of its `Setting`. Durations are in seconds."""

    kubeconfig: Annotated[Path | None, FILE, "the kubeconfig of the cluster"] = None
    context: Annotated[str | None, Form("NAME", str), "the kubeconfig's context, if not its current one"] = None
    scheduler_names: Annotated[
        tuple[str, ...],
        Form("NAME", values.parse_scheduler_name),
        "schedule pods with this schedulerName",
        "scheduler_name",
    ] = ("rouse",)
    instance: Annotated[
        str, _INSTANCE, "replicas of one instance share the work (default: the first scheduler name)"
    ] = ""
    namespace: Annotated[
        str, _NAMESPACE, "where the replicas' Leases live (default: the pod's own namespace, or else kube-system)"
    ] = ""
    redis_url: Annotated[
        str | None, Form("URL", str, _show_redis_url), "the Redis that lets several replicas schedule at once"
    ] = field(default=None, repr=False)
    redis_password_file: Annotated[Path | None, FILE, "holds Redis's password, and may change"] = None
    listen: Annotated[Address, _ADDRESS, "where probes, metrics, the API and the dashboard are served"] = field(
        default=Address("127.0.0.1", 8080)
    )
    require_token: Annotated[
        bool, SWITCH, "ask callers of the API on loopback for a token too, as is needed behind a sidecar proxy"
    ] = False
    watchdog: Annotated[float, _DURATION_OR_OFF, "how often every parked job is tried again; 0 or off for never"] = (
        300.0
    )
    placement: Annotated[
        Literal["binpack", "spread"],
        _choice("binpack", "spread"),
        "whether to prefer the fullest node that fits or the emptiest",
    ] = "binpack"
    workers: Annotated[int, _count(1, 1024), "how many binds a replica has under way at once"] = 96
    gang_deadline: Annotated[float, _DURATION, "how long a gang may stay bound in part before it is evicted"] = 30.0
    lease_duration: Annotated[float, _DURATION, "how long a replica may be silent before others take its work"] = 10.0
    fair_sharing: Annotated[
        Literal["auto", "on", "off"],
        _choice("auto", "on", "off"),
        "Kueue's fair sharing; auto is on in a tree where a queue sets fairSharing",
    ] = "auto"
    usage_half_life: Annotated[
        float, _DURATION_OR_OFF, "how fast a tenant's past use is forgotten; 0 or off to ignore it"
    ] = 4 * 3600.0
    uncounted_resources: Annotated[
        tuple[str, ...], Form("PREFIX", str), "resources with this prefix need no Kueue quota", "uncounted_resource"
    ] = ()
    kueue_config: Annotated[
        Path | None, FILE, "Kueue's Configuration, or its ConfigMap; Rouse's own settings prevail over it"
    ] = None
    manage_jobs_without_queue_name: Annotated[
        bool, SWITCH, "put work that names no queue into its namespace's LocalQueue `default`; needs the webhook"
    ] = False
    managed_namespaces: Annotated[
        Selector,
        Form("SELECTOR", values.parse_requirement, values.format_requirement),
        "the namespaces in which that is done, by label",
        "managed_namespace",
    ] = ()
    command_namespaces: Annotated[
        tuple[str, ...],
        _NAMESPACE,
        "honour Volcano's Commands from here too, besides default, volcano-system and Rouse's own",
        "command_namespace",
    ] = ()
    keep_finished: Annotated[
        float | None, _KEPT_FOR, "how long a finished Workload is kept (default: as long as its job)"
    ] = None
    keep_deactivated: Annotated[
        float | None, _KEPT_FOR, "how long a job that Rouse has deactivated is kept (default: for ever)"
    ] = None
    hold_timeout: Annotated[float, _DURATION, "how long nodes are kept for an admitted workload's pods"] = 300.0
    pods_ready_timeout: Annotated[
        float, _DURATION_OR_OFF, "how long an admitted workload may stay unready; 0 or off for ever"
    ] = 1800.0
    recovery_timeout: Annotated[
        float, _DURATION_OR_OFF, "how long a running job may lack a node before it is requeued; 0 or off for ever"
    ] = 120.0
    requeue_backoff: Annotated[float, _DURATION, "the first wait of a workload that was unready; it doubles to 1h"] = (
        60.0
    )
    requeue_limit: Annotated[
        int, _count(0, 1000), "how often an unready workload is requeued before it is deactivated; 0 for no limit"
    ] = 0
    min_run_time: Annotated[float, _DURATION_OR_OFF, "how long work runs before it may be preempted"] = 0.0
    victim_timeout: Annotated[float, _DURATION, "how long past its grace period a victim is waited for"] = 30.0
    max_notice: Annotated[float, _DURATION_OR_OFF, "the longest notice that work gets before it is evicted"] = 600.0
    reserve_after: Annotated[
        float, _DURATION_OR_OFF, "how long a job waits before room is reserved for it; 0 or off for never"
    ] = 600.0
    reservations: Annotated[int, _count(1, 64), "how many waiting jobs may have a reservation at once"] = 4
    autoscaling: Annotated[
        Literal["auto", "on", "off"],
        _choice("auto", "on", "off"),
        "admit on quota alone, since nodes will come; auto is on while the cluster autoscaler or Karpenter runs",
    ] = "auto"
    dispatch: Annotated[
        Literal["all", "incremental", "external"],
        _choice("all", "incremental", "external"),
        "which worker clusters are offered a workload",
    ] = "all"
    dispatch_interval: Annotated[
        float, _DURATION, "how long incremental dispatch waits before it adds three workers"
    ] = 300.0
    dispatch_origin: Annotated[str, _INSTANCE, "the multikueue-origin label of what is sent to worker clusters"] = (
        "multikueue"
    )
    worker_lost_timeout: Annotated[
        float, _DURATION, "how long a worker cluster may be unreachable before its jobs move"
    ] = 900.0
    managed_resources: Annotated[
        bool, SWITCH, "keep flavors for the nodes' hardware, and low, medium and high priority classes"
    ] = False
    topology_levels: Annotated[
        tuple[str, ...],
        Form("[TYPE=]LABEL", values.parse_topology_level),
        "make HyperNodes from this node label, the widest level first",
        "topology_level",
    ] = ()
    webhook_listen: Annotated[
        Address | None, _ADDRESS, "where the admission webhook is served; without it, nowhere"
    ] = None
    webhook_service: Annotated[
        str,
        _NAMESPACE,
        "the Service in Rouse's namespace that leads to the webhook (default: none, the address itself)",
    ] = ""
    trusted_submitters: Annotated[
        tuple[str, ...],
        Form("USER", str),
        "this user, such as a portal's, may state whose work it submits",
        "trusted_submitter",
    ] = ()
    history_database: Annotated[
        str | None,
        Form("PATH|URL", values.parse_database, _without_password),
        "keep finished jobs in this SQLite file, or in PostgreSQL",
    ] = field(default=None, repr=False)
    upstream_metrics: Annotated[bool, SWITCH, "also give metrics under Kueue's and Volcano's names"] = False
    dry_run: Annotated[bool, SWITCH, "watch and plan, but write nothing to the cluster"] = False
    log_level: Annotated[
        str, _choice("debug", "info", "warning", "error"), "the least severe records that are logged"
    ] = "info"
    log_format: Annotated[
        Literal["json", "text"], _choice("json", "text"), "JSON for collectors, or text for people"
    ] = "json"

    quota_rules: QuotaRules = _NO_RULES
    """No setting of its own: it comes from `kueue_config`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "instance", self.instance or self.scheduler_names[0])
        object.__setattr__(self, "namespace", self.namespace or self._pod_namespace() or "kube-system")

    def _pod_namespace(self) -> str:
        # A kubeconfig may lead to another cluster, where this pod's namespace means nothing.
        if (
            self.kubeconfig
            or self.context
            or os.environ.get("KUBECONFIG")
            or not os.environ.get("KUBERNETES_SERVICE_HOST")
        ):
            return ""
        try:
            return POD_NAMESPACE_FILE.read_text().strip()
        except OSError:
            return ""


class Setting(NamedTuple):
    field: str
    default: object
    form: Form
    help: str
    repeats_as: str = ""
    """For a list, the singular name under which it is given."""

    @property
    def key(self) -> str:
        return (self.repeats_as or self.field).replace("_", "-")

    @property
    def flag(self) -> str:
        return f"--{self.key}"

    @property
    def variable(self) -> str:
        return "ROUSE_" + self.key.upper().replace("-", "_")

    def show(self, value: Any) -> object:
        """Return the value as it is written in the file, with secrets masked."""
        if self.repeats_as:
            return [self.form.show(item) for item in value]
        return None if value is None else self.form.show(value)


TABLE = tuple(
    Setting(each.name, each.default, *get_args(each.type)[1:]) for each in fields(Settings) if get_args(each.type)
)
