"""etcd, the API server, the controller manager, Redis and simulated kubelets, started and ended together."""

import asyncio
import itertools
import json
import secrets
import ssl
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NoReturn, Self

from controlplane.sandbox.binaries import fetch_binaries
from controlplane.sandbox.certificates import Authority, write_signing_key
from controlplane.sandbox.folders import scratch_folder
from controlplane.sandbox.kubelets import Kubelets
from controlplane.sandbox.network import LOOPBACK, get, reserved_port
from controlplane.sandbox.process import Process
from controlplane.sandbox.redis_server import RedisServer
from watchers.api.client import connect
from watchers.api.kinds import NAMESPACES
from watchers.api.protocol import Api, ApiError

# No node lifecycle controller: simulated nodes send no heartbeats, so it would taint them and evict their pods.
CONTROLLERS = (
    "clusterrole-aggregation",
    "deployment",
    "disruption",
    "ephemeral-volume",
    "garbage-collector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "replicaset",
    "resourceclaim",
    "statefulset",
)
# Alpha in the sandbox's Kubernetes, and on by default from 1.36.
_FEATURE_GATES = "DRAConsumableCapacity", "DRADeviceTaints", "DRAExtendedResource", "DRAPartitionableDevices"
# Each waits for a controller that is not run: for a default ServiceAccount, to lift a taint, to lift a finalizer.
_UNWANTED_ADMISSION = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"


class Sandbox:
    """`async with Sandbox() as sandbox` gives a cluster with no nodes and no scheduler, and leaves nothing behind."""

    api: Api
    api_server: Process

    def __init__(self, *, controllers: bool = True, kubelets: bool = True) -> None:
        self._with_controllers = controllers
        self._with_kubelets = kubelets
        self._children: list[Process] = []
        self._servers: list[Process] = []
        self._kubelets: asyncio.Task[None] | None = None
        self._kubeconfig_numbers = itertools.count(1)

    async def __aenter__(self) -> Self:
        self.binaries = await fetch_binaries()
        async with AsyncExitStack() as self._cleanup:
            await self._start()
            self._cleanup = self._cleanup.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    @property
    def redis_url(self) -> str:
        return self.redis.url

    def spawn(self, name: str, *command: object, env: Mapping[str, str] | None = None) -> Process:
        """Start a child that logs to `folder/name.log` and ends with the sandbox."""
        child = Process(name, command, self.folder, env)
        self._children.append(child)
        return child

    def spawn_kube_scheduler(self, scheduler_name: str = "default-scheduler") -> Process:
        configuration = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "profiles": [{"schedulerName": scheduler_name}],
            "leaderElection": {"leaderElect": False},
            # Its default of 50 requests a second would be all that a load test measures.
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 10_000, "burst": 10_000},
        }
        file = self.folder / "kube-scheduler.json"
        file.write_text(json.dumps(configuration))
        return self.spawn("kube-scheduler", self.binaries.kube_scheduler, "--config", file, "--secure-port=0", env={})

    def reserve_port(self) -> int:
        return self._cleanup.enter_context(reserved_port())

    async def supervise(self) -> NoReturn:
        """Raise as soon as a server ends or a spawned child fails, other than through its `kill` or `stop`."""
        while True:
            failed = [child for child in self._children if child.exit_code]
            for child in (self.redis.process, *self._servers, *failed):
                if child.ended_unasked:
                    raise child.failure(f"exited with code {child.exit_code}")
            if self._kubelets and self._kubelets.done():
                self._kubelets.result()
            await asyncio.sleep(0.25)

    def write_kubeconfig(self, user: Mapping[str, object], file: Path | None = None, *, url: str = "") -> Path:
        """Write a kubeconfig for this cluster with the given `user` entry, such as {"token": ...}."""
        file = file or self.folder / f"kubeconfig-{next(self._kubeconfig_numbers)}"
        cluster = {"server": url or self.server_url, "certificate-authority": self.authority.certificate}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "rouse-sandbox",
            "contexts": [{"name": "rouse-sandbox", "context": {"cluster": "rouse-sandbox", "user": "rouse-sandbox"}}],
            "clusters": [{"name": "rouse-sandbox", "cluster": cluster}],
            "users": [{"name": "rouse-sandbox", "user": dict(user)}],
        }
        file.touch(mode=0o600)
        file.write_text(json.dumps(config, indent=2, default=str))
        return file

    def kill_api_server(self) -> None:
        self.api_server.kill()

    async def restart_api_server(self) -> None:
        """Kill the API server if it runs, and return once a new one serves the same data on the same port."""
        self.kill_api_server()
        await self._start_api_server()

    async def add_api_server(self) -> Api:
        """Return a client of a second API server on the same etcd, whose watches go on while the first is down."""
        port = self.reserve_port()
        url = f"https://{LOOPBACK}:{port}"
        api = await self._cleanup.enter_async_context(connect(kubeconfig=self.write_kubeconfig(self._admin, url=url)))
        flags = self._api_server_flags(port) | {"watch-cache": "false"}
        server = self._start_server(self.binaries.kube_apiserver, flags, f"kube-apiserver-{port}")
        await server.wait_until(lambda: self._api_server_ready(url, api), 120)
        return api

    async def _start(self) -> None:
        self.folder = self._cleanup.enter_context(scratch_folder())
        # In memory, because etcd syncs every write and the disk would set the pace of a load test.
        etcd_data = self._cleanup.enter_context(scratch_folder(in_memory=True))
        self._cleanup.callback(self._kill_children)
        self._port = self.reserve_port()
        self.server_url = f"https://{LOOPBACK}:{self._port}"
        self._write_credentials()
        self._start_etcd(etcd_data)
        self.redis = await self._cleanup.enter_async_context(RedisServer())
        self.api = await self._cleanup.enter_async_context(connect(kubeconfig=self.kubeconfig))
        await self._start_api_server()
        if self._with_controllers:
            self._start_controllers()
        if self._with_kubelets:
            self._kubelets = asyncio.create_task(Kubelets(self.api).run(), name="kubelets")
            self._cleanup.push_async_callback(_cancel, self._kubelets)

    def _kill_children(self) -> None:
        for child in reversed(self._children):
            child.kill()

    def _write_credentials(self) -> None:
        self.authority = Authority(self.folder)
        self._trust = ssl.create_default_context(cafile=self.authority.certificate)
        self._serving = self.authority.server()
        self._signing_key = write_signing_key(self.folder / "service-accounts.key")
        # A token for the admin, since the API server verifies a client certificate anew on every request.
        token = secrets.token_urlsafe()
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self._admin = {"token": token}
        self.kubeconfig = self.write_kubeconfig(self._admin, self.folder / "kubeconfig")

    def _start_server(self, program: Path, flags: Mapping[str, object], name: str = "") -> Process:
        # An empty environment, so that the user's ETCD_* and proxy variables cannot redirect it.
        words = [f"--{flag}={value}" for flag, value in flags.items()]
        server = Process(name or program.name, [program.absolute(), *words], self.folder, env={}, cwd=self.folder)
        self._children.append(server)
        self._servers.append(server)
        return server

    def _start_etcd(self, data: Path) -> None:
        # Sockets in the private folder, since etcd asks for no password. It wants their names in the form HOST:PORT.
        self._etcd_url, peer_url = "unix://localhost:2379", "unix://localhost:2380"
        flags = {
            "data-dir": data / "etcd",
            "listen-client-urls": self._etcd_url,
            "advertise-client-urls": self._etcd_url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            "initial-cluster": f"default={peer_url}",
            "enable-grpc-gateway": "false",
        }
        self._etcd = self._start_server(self.binaries.etcd, flags)

    async def _start_api_server(self) -> None:
        self.api_server = self._start_server(self.binaries.kube_apiserver, self._api_server_flags(self._port))
        await self.api_server.wait_until(lambda: self._api_server_ready(self.server_url, self.api), 120)

    def _api_server_flags(self, port: int) -> dict[str, object]:
        return {
            "etcd-servers": self._etcd_url,
            "bind-address": LOOPBACK,
            "secure-port": port,
            "advertise-address": LOOPBACK,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/16",
            "tls-cert-file": self._serving.certificate,
            "tls-private-key-file": self._serving.key,
            "client-ca-file": self.authority.certificate,
            "token-auth-file": self.folder / "tokens.csv",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self._signing_key,
            "service-account-signing-key-file": self._signing_key,
            "authorization-mode": "RBAC",
            "feature-gates": ",".join(f"{name}=true" for name in _FEATURE_GATES),
            "disable-admission-plugins": _UNWANTED_ADMISSION,
        }

    async def _api_server_ready(self, url: str, api: Api) -> bool:
        if self._etcd.exit_code is not None:
            raise self._etcd.failure(f"exited with code {self._etcd.exit_code}")
        status, _ = await get(f"{url}/readyz", self._trust)
        if status != 200:
            return False
        try:
            await api.call("GET", NAMESPACES.path(name="default"))
        except ApiError:
            return False
        return True

    def _start_controllers(self) -> None:
        flags = {
            "kubeconfig": self.kubeconfig,
            "controllers": ",".join(f"{name}-controller" for name in CONTROLLERS),
            "secure-port": 0,
            "leader-elect": "false",
            "kube-api-qps": 1000,
            "kube-api-burst": 1000,
        }
        self._start_server(self.binaries.kube_controller_manager, flags)


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
