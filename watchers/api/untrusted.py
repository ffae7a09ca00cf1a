"""A kubeconfig that comes from the cluster, and so gets nothing of this machine: no command, file or proxy."""

from dataclasses import replace
from pathlib import Path

from watchers.api.credentials import Credentials, Files, Kubeconfig, KubeconfigEntry, parse_kubeconfig
from watchers.api.protocol import Object

_REFUSED = {
    **dict.fromkeys(("exec", "auth-provider"), "it would run a command; give a token or a client certificate"),
    "tokenFile": "it would read a local file; use token",
    **{
        key: f"it would read a local file; use {key}-data"
        for key in ("client-certificate", "client-key", "certificate-authority")
    },
}


class UntrustedKubeconfig(Kubeconfig):
    def __init__(self, name: str, text: bytes) -> None:
        super().__init__([], None)
        self.name, self._text = name, text

    async def load(self, files: Files) -> Credentials:
        return replace(await super().load(files), ambient_proxy=False)

    def _read(self, files: Files) -> dict[Path, Object]:
        return {Path(): parse_kubeconfig(self._text, "the kubeconfig")}

    def _select(self, files: Files) -> tuple[KubeconfigEntry, KubeconfigEntry]:
        entries = super()._select(files)
        for entry in entries:
            for key, reason in _REFUSED.items():
                if entry.fields.get(key):
                    raise ValueError(f"{entry.title}: {key} is not allowed: {reason}")
        return entries
