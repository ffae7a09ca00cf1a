"""Where the API server is and who Rouse is to it: from a kubeconfig, or from the pod's service account.

kubernetes-asyncio reads exec plugins. Importing any part of it loads all its generated models, which takes most of a
second, so it is imported only when there is a plugin to run. Its `load_kube_config` is of no use here: it leaves
private keys in temporary files, drops the expiry of a plugin's certificate, and quotes tokens in its errors.
"""

import asyncio
import base64
import json
import math
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol

import yaml

from watchers.api.protocol import Object
from watchers.parsing import TooManyError, check_yaml, count_marks, slip_at

_MOST_BYTES, _MOST_VALUES, _DEEPEST = 32 << 20, 200_000, 100
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PLUGIN_TIMEOUT = 60.0

_UNSUPPORTED = {
    "auth-provider": "it needs the kubeconfig to be rewritten; use an exec plugin",
    **dict.fromkeys(("as", "as-uid", "as-groups", "as-user-extra"), "Rouse does not impersonate"),
}


class CredentialsError(Exception):
    """Names the file and the cause, and never holds a secret."""


@dataclass(frozen=True, slots=True)
class Tls:
    """Certificates and keys are PEM. Without an authority, the system's are trusted."""

    verify: bool = True
    authority: bytes = b""
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)


@dataclass(frozen=True, slots=True)
class Credentials:
    server: str
    tls: Tls
    authorization: str = field(default="", repr=False)
    server_name: str = ""
    proxy: str = field(default="", repr=False)
    ambient_proxy: bool = True
    """Whether, without `proxy`, the environment may name one."""
    expires: float = field(default=math.inf, compare=False)
    """Unix seconds."""


def _bounded(path: Path) -> bytes:
    with path.open("rb") as stream:
        if len(content := stream.read(_MOST_BYTES + 1)) > _MOST_BYTES:
            raise ValueError(f"{path} is larger than {_MOST_BYTES >> 20} MiB")
    return content


class Files:
    """Remembers the files that credentials came from, to tell when one has changed."""

    def __init__(self) -> None:
        self._stamps: dict[Path, object] = {}

    def note(self, path: Path) -> None:
        self._stamps[path] = _stamp(path)

    def read(self, path: Path) -> bytes:
        self.note(path)
        if not (content := _bounded(path)).strip():
            raise ValueError(f"{path} is empty")
        return content

    def changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class CredentialSource(Protocol):
    name: str

    async def load(self, files: Files) -> Credentials:
        """Read the credentials through `files`, or raise OSError or ValueError with the cause."""

    def namespace(self) -> str:
        """Return the namespace that kubectl would use without -n, if any is named. Raises as `load` does."""


def find_source(kubeconfig: Path | None, context: str | None) -> CredentialSource:
    if kubeconfig is not None:
        return Kubeconfig([kubeconfig], context)
    if listed := [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]:
        return Kubeconfig(listed, context)
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    # Only a kubeconfig has contexts.
    if host and port and not context:
        return InCluster(host, port)
    return Kubeconfig([Path("~/.kube/config")], context)


class InCluster:
    def __init__(self, host: str, port: str) -> None:
        self.name = f"service account {SERVICE_ACCOUNT}"
        self._server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"

    async def load(self, files: Files) -> Credentials:
        authorization = _bearer(files.read(SERVICE_ACCOUNT / "token").decode(errors="replace"))
        return Credentials(self._server, Tls(authority=files.read(SERVICE_ACCOUNT / "ca.crt")), authorization)

    def namespace(self) -> str:
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()


class KubeconfigEntry(NamedTuple):
    """A cluster, user or context of a kubeconfig. Its paths are relative to the file that holds it."""

    title: str
    fields: Object
    folder: Path

    def text(self, key: str) -> str:
        value = self.fields.get(key)
        if not isinstance(value, str | None):
            raise ValueError(f"{self.title}: {key} must be a string")
        return value or ""

    def pem(self, key: str, files: Files) -> bytes:
        if data := self.text(f"{key}-data"):
            try:
                return base64.b64decode(data)
            except ValueError:
                raise ValueError(f"{self.title}: {key}-data is not base64") from None
        return files.read(self.folder / self.text(key)) if self.text(key) else b""


class Kubeconfig:
    def __init__(self, paths: list[Path], context: str | None) -> None:
        self._paths = [path.expanduser().absolute() for path in paths]
        self._context = context
        self.name = "kubeconfig " + os.pathsep.join(map(str, self._paths))

    async def load(self, files: Files) -> Credentials:
        cluster, user = self._select(files)
        for key, reason in _UNSUPPORTED.items():
            if user.fields.get(key):
                raise ValueError(f"{user.title}: {key} is not supported: {reason}")
        authorization = _authorization(user, files)
        certificate, private_key = user.pem("client-certificate", files), user.pem("client-key", files)
        expires = math.inf
        if user.fields.get("exec") and not (authorization or certificate):
            issued = await _run_plugin(user)
            authorization = _bearer(issued.text("token"))
            certificate = issued.text("clientCertificateData").encode()
            private_key = issued.text("clientKeyData").encode()
            if expiry := issued.text("expirationTimestamp"):
                expires = datetime.fromisoformat(expiry).timestamp()
        if bool(certificate) != bool(private_key):
            raise ValueError(f"{user.title}: a client certificate and its key must be given together")
        verify = cluster.fields.get("insecure-skip-tls-verify") is not True
        return Credentials(
            server=cluster.text("server").rstrip("/"),
            tls=Tls(verify, cluster.pem("certificate-authority", files), certificate, private_key),
            authorization=authorization,
            server_name=cluster.text("tls-server-name"),
            proxy=cluster.text("proxy-url"),
            expires=expires,
        )

    def namespace(self) -> str:
        return self._chosen(self._read(Files())).text("namespace")

    def contexts(self) -> list[str]:
        return [str(name) for name, _, _ in _named(self._read(Files()), "context")]

    def _select(self, files: Files) -> tuple[KubeconfigEntry, KubeconfigEntry]:
        configs = self._read(files)
        context = self._chosen(configs)
        cluster = _find(configs, "cluster", context.text("cluster"))
        if not context.text("user"):
            return cluster, KubeconfigEntry("the anonymous user", {}, context.folder)
        return cluster, _find(configs, "user", context.text("user"))

    def _chosen(self, configs: dict[Path, Object]) -> KubeconfigEntry:
        # Chosen once: `kubectl config use-context` must not move a running scheduler to another cluster.
        current = (config.get("current-context") for config in configs.values())
        self._context = self._context or next(filter(None, current), None)
        if not self._context:
            raise ValueError("it has no current-context, and no context was given")
        return _find(configs, "context", self._context)

    def _read(self, files: Files) -> dict[Path, Object]:
        for path in self._paths:
            files.note(path)
        if not (present := [path for path in self._paths if path.exists()]):
            raise ValueError("no such file")
        if not (present := [path for path in present if not path.is_file() or path.stat().st_size]):
            raise ValueError("it is empty")
        return {path: parse_kubeconfig(_bounded(path), str(path)) for path in present}


def parse_kubeconfig(text: bytes, title: str) -> Object:
    # The parser's errors can quote the file, so none of their text is passed on.
    try:
        with suppress(ValueError, RecursionError):
            if b"\t" in text and count_marks(text) <= _MOST_VALUES and json.loads(text):
                text = text.replace(b"\t", b" ")  # JSON may be indented with tabs, which YAML forbids.
        check_yaml(text, _MOST_VALUES, _DEEPEST)
        config = yaml.safe_load(text)
    except TooManyError as error:
        raise ValueError(f"{error}, at line {error.line} of {title}") from None
    except yaml.MarkedYAMLError as error:
        where = f" at line {mark.line + 1} of {title}" if (mark := error.problem_mark) else ""
        cause = slip_at(text.decode(errors="replace"), mark.line + 1) if mark else ""
        raise ValueError(f"not valid YAML{where}{cause}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError):
        config = None
    lists = ("clusters", "contexts", "users")
    if not isinstance(config, dict) or not all(_all_named(config.get(key) or []) for key in lists):
        raise ValueError("expected a YAML mapping with lists of named clusters, contexts and users")
    if not _is_name(config.get("current-context") or ""):
        raise ValueError("current-context must be a string")
    return config


def _all_named(entries: object) -> bool:
    return isinstance(entries, list) and all(isinstance(each, dict) and _is_name(each.get("name")) for each in entries)


def _is_name(value: object) -> bool:
    return isinstance(value, str | int)


def _named(configs: dict[Path, Object], kind: str) -> list[tuple[object, object, Path]]:
    """Return the name, fields and folder of each entry. As for kubectl, the first of a name counts."""
    return [
        (entry.get("name"), entry.get(kind) or {}, path.parent)
        for path, config in configs.items()
        for entry in config.get(f"{kind}s") or ()
    ]


def _find(configs: dict[Path, Object], kind: str, name: str) -> KubeconfigEntry:
    entries = _named(configs, kind)
    for its_name, fields, folder in entries:
        if its_name == name:
            if not isinstance(fields, dict):
                raise ValueError(f"{kind} {name!r}: {kind} must be a mapping")
            return KubeconfigEntry(f"{kind} {name!r}", fields, folder)
    known = ", ".join(dict.fromkeys(repr(entry[0]) for entry in entries)) or "none"
    raise ValueError(f"it has no {kind} {name!r} (it has {known})")


def _authorization(user: KubeconfigEntry, files: Files) -> str:
    if path := user.text("tokenFile"):
        return _bearer(files.read(user.folder / path).decode(errors="replace"))
    if name := user.text("username"):
        return "Basic " + base64.b64encode(f"{name}:{user.text('password')}".encode()).decode()
    return _bearer(user.text("token"))


def _bearer(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise ValueError("the token has characters that cannot be sent in a header")
    return f"Bearer {token}" if token else ""


async def _run_plugin(user: KubeconfigEntry) -> KubeconfigEntry:
    from kubernetes_asyncio.config import ConfigException
    from kubernetes_asyncio.config.exec_provider import ExecProvider
    from kubernetes_asyncio.config.kube_config import ConfigNode

    plugin = user.fields["exec"]
    if not isinstance(plugin, dict) or not isinstance(command := plugin.get("command"), str):
        raise ValueError(f"{user.title}: exec.command is missing")
    title = f"{user.title}: exec plugin {command!r}"
    if os.sep in command:
        plugin = plugin | {"command": str(user.folder / command)}
    try:
        provider = ExecProvider(ConfigNode("exec", plugin))
        async with asyncio.timeout(PLUGIN_TIMEOUT):
            status = await _ask_plugin(provider.args, provider.env, str(provider.api_version))
    except TimeoutError:
        raise ValueError(f"{title} gave no answer in {PLUGIN_TIMEOUT:g} s") from None
    except (OSError, ValueError, TypeError, ConfigException) as error:
        raise ValueError(f"{title} failed: {error}") from None
    if not isinstance(status, dict) or not (status.get("token") or status.get("clientCertificateData")):
        raise ValueError(f"{title} gave neither a token nor a certificate")
    return KubeconfigEntry(title, status, user.folder)


async def _ask_plugin(command: list[str], env: dict[str, str], api_version: str) -> object:
    """Run a plugin and return the `status` that it prints. `ExecProvider.run` would leave one that hangs running."""
    request = {"apiVersion": api_version, "kind": "ExecCredential", "spec": {"interactive": sys.stdout.isatty()}}
    env, pipe = env | {"KUBERNETES_EXEC_INFO": json.dumps(request)}, asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=pipe, stderr=pipe)
    try:
        output, errors = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise ValueError(f"exit status {process.returncode}. {errors.decode(errors='replace')}".strip())
    try:
        answer = json.loads(output)
    except ValueError:
        raise ValueError("failed to decode its output as JSON") from None
    if not isinstance(answer, dict) or answer.get("apiVersion") != api_version:
        raise ValueError(f"its output is not an ExecCredential of {api_version}")
    return answer.get("status")
