"""Who asks, and where Rouse is to be looked for."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from watchers.api.credentials import CredentialSource, find_source

WAYS = ("lease", "service", "port-forward", "local")
"""In the order in which they are tried."""

USUAL_HOMES = ("rouse", "kube-system")
"""Only administrators can write there, so a Service found there may be given the caller's token."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientOptions:
    kubeconfig: Path | None = None
    context: str | None = None
    url: str = ""
    token: str = field(default="", repr=False)
    insecure_send_token: bool = False
    homes: tuple[str, ...] = USUAL_HOMES
    instance: str = ""
    ways: tuple[str, ...] = WAYS
    scheduler_names: tuple[str, ...] = ()
    timeout: float = 30.0

    @property
    def source(self) -> CredentialSource:
        return find_source(self.kubeconfig, self.context)

    @property
    def planned_names(self) -> tuple[str, ...]:
        """The schedulers whose pods a local dry run plans."""
        return self.scheduler_names or (self.instance or "rouse",)

    @property
    def usual_namespace(self) -> str:
        # A broken kubeconfig is reported on connecting, and with a URL there need be none.
        with contextlib.suppress(OSError, ValueError):
            return self.source.namespace() or "default"
        return "default"
