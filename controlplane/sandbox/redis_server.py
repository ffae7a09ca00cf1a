"""One Redis process on loopback, with or without a control plane beside it."""

import asyncio
import shutil
from contextlib import ExitStack
from typing import Self

from controlplane.sandbox.binaries import fetch_binaries
from controlplane.sandbox.certificates import Authority
from controlplane.sandbox.folders import scratch_folder
from controlplane.sandbox.network import LOOPBACK, reserved_port
from controlplane.sandbox.process import Process


class RedisServer:
    """`async with RedisServer("--requirepass", "secret") as redis`: the arguments are redis-server's own.

    With `tls` it speaks TLS alone, under a certificate from that authority. With `sentinel` it is a Sentinel.
    """

    process: Process

    def __init__(self, *arguments: object, tls: Authority | None = None, sentinel: bool = False) -> None:
        self._arguments = arguments
        self._tls = tls
        self._sentinel = sentinel
        self._cleanup = ExitStack()

    async def __aenter__(self) -> Self:
        self._program = (await fetch_binaries()).redis_server
        with ExitStack() as self._cleanup:
            self.folder = self._cleanup.enter_context(scratch_folder())
            self.port = self._cleanup.enter_context(reserved_port())
            await self.start()
            self._cleanup = self._cleanup.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def url(self) -> str:
        """The URL, without any password that the arguments set."""
        return f"{'rediss' if self._tls else 'redis'}://{LOOPBACK}:{self.port}"

    def kill(self) -> None:
        self.process.kill()

    async def restart(self) -> None:
        self.kill()
        await self.start()

    async def start(self) -> None:
        """Start the server empty, and always on the same port."""
        data = self.folder / "data"
        shutil.rmtree(data, ignore_errors=True)
        data.mkdir()
        # Sentinel keeps its state in the configuration file, and has a failed-over server rewrite its own.
        (data / "redis.conf").touch()
        mode = ["--sentinel"] if self._sentinel else ["--save", "", "--repl-diskless-sync-delay", 0]
        command = [self._program, data / "redis.conf", *mode, "--bind", LOOPBACK, "--dir", data, *self._port_flags()]
        self.process = Process("redis", [*command, *self._arguments], self.folder, env={})
        self._cleanup.callback(self.process.kill)
        await self.process.wait_until(self._listening, 30)

    def _port_flags(self) -> list[object]:
        if not self._tls:
            return ["--port", self.port]
        pair = self._tls.server()
        return [
            *("--port", 0, "--tls-port", self.port, "--tls-replication", "yes", "--tls-auth-clients", "optional"),
            *("--tls-cert-file", pair.certificate, "--tls-key-file", pair.key),
            *("--tls-ca-cert-file", self._tls.certificate),
        ]

    async def _listening(self) -> bool:
        try:
            _, writer = await asyncio.open_connection(LOOPBACK, self.port)
        except OSError:
            return False
        writer.close()
        return True
