"""The certificate of the API, the dashboard and the metrics."""

import asyncio
import hashlib
import logging
import os
import socket
import ssl
import tempfile
from contextlib import suppress
from datetime import timedelta

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from controlplane.kube.authority.published import BUNDLE_KEY, bundle_name
from controlplane.kube.authority.secret import SharedSecret
from controlplane.kube.authority.signer import Signer, hosts, subject
from controlplane.kube.labels import INSTANCE_LABEL
from controlplane.kube.requests import unless_missing
from controlplane.runtime.pulse import wall
from controlplane.runtime.settings import Settings
from watchers.api.kinds import CONFIG_MAPS
from watchers.api.protocol import MERGE_PATCH, Api, ApiError, Kind
from watchers.backoff import Backoff
from watchers.informers.informer import Informer, Sink

log = logging.getLogger(__name__)

SERVICE_MONITORS = Kind("monitoring.coreos.com/v1", "servicemonitors")
BUNDLE_LABEL = "rouse.scheduler/authority"
OVERLAP = timedelta(days=30)
"""How long a new authority is published before it is served, so that those who copy the bundle can follow."""
_CHECK_INTERVAL = 60.0


def load_certificate(tls: ssl.SSLContext, signer: Signer, *names: str) -> None:
    """Issue a certificate for the names, which new connections then get."""
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    lifetime = timedelta(seconds=max(0, signer.expires - wall()))
    pems = signer.issue(subject("rouse"), lifetime, usage, hosts(*names))
    # `ssl` reads only files, and on Linux this one needs no writable disk.
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("certificate"), "wb", buffering=0) as memory:
            memory.write(pems.certificate + pems.key)
            tls.load_cert_chain(f"/proc/self/fd/{memory.fileno()}")
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(pems.certificate + pems.key)
            tls.load_cert_chain(file.name)


class ServingCertificate:
    """Keeps `tls` under the shared authority, and that authority published. A dry run only reads the Secret.

    Until it has the Secret it serves under an authority of its own, which is enough for the kubelet's probes.
    """

    def __init__(self, api: Api, settings: Settings) -> None:
        self.api, self.settings = api, settings
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._changed = asyncio.Event()
        self._secret = SharedSecret(self, self._changed.set)
        self._complaint = ""
        self._own = Signer.create("rouse-unshared", timedelta(days=3650))
        self._serve(self._own)
        if settings.dry_run:
            shown = {"secret": str(self._secret), "authority": self._own.pems.certificate.decode()}
            log.info("a dry run serves under this authority unless it can read the Secret", extra=shown)

    def follow(self, kind: Kind, sink: Sink, *, optional: bool, namespace: str, query: dict[str, str]) -> None:
        """Watch the Secret outside the replica's feed, so that scheduling never waits for a certificate."""
        self._informer = Informer(self.api, kind, sink, namespace=namespace, query=query)

    @property
    def problem(self) -> str:
        """Why the replica is not ready."""
        cause = self._informer.problem or self._complaint
        if self._serving is not self._own or (self.settings.dry_run and (self._secret.synced or cause)):
            return ""
        return f"the API has no certificate yet: {cause or f'waiting for Secret {self._secret}'}"

    async def run(self) -> None:
        backoff = Backoff(0.2, _CHECK_INTERVAL)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informer.run(), name="follow the authority")
            await self._informer.wait_synced()
            while True:
                self._changed.clear()
                secret = self._secret
                valid = [each for each in (secret.previous, secret.newest) if each and wall() < each.expires]
                if succeeded := self.settings.dry_run or await self._maintain(valid):
                    backoff.reset()
                if valid:
                    chosen = valid[-1 if wall() > valid[-1].made + OVERLAP.total_seconds() else 0]
                    if chosen.pems != self._serving.pems:
                        self._serve(chosen)
                        log.info("serving the API under a new certificate", extra={"secret": str(secret)})
                with suppress(TimeoutError):
                    async with asyncio.timeout(_CHECK_INTERVAL if succeeded else backoff.next()):
                        await self._changed.wait()

    def _serve(self, signer: Signer) -> None:
        settings = self.settings
        names = [f"{each}.{settings.namespace}.svc" for each in (settings.instance, settings.webhook_service) if each]
        names += [settings.listen.host, os.environ.get("POD_IP", ""), socket.gethostname(), "localhost", "127.0.0.1"]
        load_certificate(self.tls, signer, *(name for name in dict.fromkeys(names) if name and name.isascii()))
        self._serving = signer

    async def _maintain(self, valid: list[Signer]) -> bool:
        try:
            if bundle := b"".join(each.pems.certificate for each in valid):
                await self._publish(bundle.decode())
                await self._label_monitors(hashlib.sha256(bundle).hexdigest()[:16])
            await self._secret.maintain()
            cause, succeeded = self._secret.problem, True
        except ApiError as error:
            cause, succeeded = "" if error.status == 409 or error.transient else str(error), False
        if cause and cause != self._complaint:
            log.warning("cannot keep the certificate authority", extra={"cause": cause})
        self._complaint = cause
        return succeeded

    async def _publish(self, bundle: str) -> None:
        namespace, name = self.settings.namespace, bundle_name(self.settings.instance)
        path, data = CONFIG_MAPS.path(namespace, name), {"format": "1", BUNDLE_KEY: bundle}
        if not (found := await unless_missing(self.api.call("GET", path))):
            metadata = {"name": name, "labels": {INSTANCE_LABEL: self.settings.instance}}
            await self.api.call("POST", CONFIG_MAPS.path(namespace), {"metadata": metadata, "data": data})
        elif found.get("data") != data:
            await self.api.call("PUT", path, found | {"data": data})

    async def _label_monitors(self, digest: str) -> None:
        """Make the Prometheus Operator read the bundle again.

        By default it watches no ConfigMap outside Prometheus's namespace, and of a ServiceMonitor only spec and labels.
        """
        namespace = self.settings.namespace
        stale = {"labelSelector": f"{INSTANCE_LABEL}={self.settings.instance},{BUNDLE_LABEL}!={digest}"}
        try:
            for each in (await self.api.call("GET", SERVICE_MONITORS.path(namespace), query=stale))["items"]:
                path = SERVICE_MONITORS.path(namespace, each["metadata"]["name"])
                patch = {"metadata": {"labels": {BUNDLE_LABEL: digest}}}
                await self.api.call("PATCH", path, patch, content_type=MERGE_PATCH)
        except ApiError as error:
            if error.status not in (403, 404):  # Both mean that the operator is not in use.
                raise
