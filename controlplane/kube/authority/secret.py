"""The Secret through which replicas share their certificate authority. Any of them may make or renew it."""

import base64
import logging
import secrets
from collections.abc import Callable
from datetime import timedelta

from controlplane.kube.authority.followed import Followed, Watcher
from controlplane.kube.authority.signer import Pems, Signer
from controlplane.kube.labels import INSTANCE_LABEL
from controlplane.runtime.pulse import wall
from watchers.api.protocol import Kind, Object

log = logging.getLogger(__name__)

SECRETS = Kind("v1", "secrets")
FORMAT = 1
LIFETIME, RENEW_BEFORE = timedelta(days=365), timedelta(days=120)


class SharedSecret(Followed):
    def __init__(self, context: Watcher, changed: Callable[[], None]) -> None:
        settings = context.settings
        super().__init__(context, SECRETS, settings.namespace, f"{settings.instance}-webhook", changed)
        self._instance = settings.instance
        self.newest: Signer | None = None
        self.previous: Signer | None = None
        self.problem = ""
        """Why the Secret can be neither used nor replaced."""
        self._flaw = ""

    def read(self, obj: Object) -> None:
        self.newest = self.previous = None
        self.problem, self._flaw = "", ""
        data = {key: base64.b64decode(value or "") for key, value in obj.get("data", {}).items()}
        found = data.get("format", b"")[:9]
        if found.isdigit() and int(found) > FORMAT:
            self.problem = f"Secret {self} has format {int(found)}, and this version reads {FORMAT}: delete it"
        elif data:
            try:
                self.newest = Signer(Pems(data.get("ca.crt", b""), data.get("ca.key", b"")))
                if "previous.crt" in data:
                    self.previous = Signer(Pems(data["previous.crt"], data.get("previous.key", b"")))
            except ValueError as error:
                self._flaw = str(error)

    @property
    def renew_in(self) -> float:
        """Seconds until the authority is due for renewal."""
        return self.newest.expires - RENEW_BEFORE.total_seconds() - wall() if self.newest else 0

    async def maintain(self) -> None:
        """Create or renew the authority's Secret.

        Of replicas that try at once, one succeeds, and the others take what it wrote."""
        if self.problem or self.renew_in > 0:
            return
        # A name of its own, so that no verifier mistakes one authority of a bundle for another.
        fresh = Signer.create(f"rouse-webhook-{secrets.token_hex(4)}", LIFETIME)
        data = {"format": b"%d" % FORMAT, "ca.crt": fresh.pems.certificate, "ca.key": fresh.pems.key}
        if self.newest:
            data |= {"previous.crt": self.newest.pems.certificate, "previous.key": self.newest.pems.key}
        cause = "the last one nears its end" if self.newest else self._flaw or "there was none"
        encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
        await self.write("Secret", {INSTANCE_LABEL: self._instance}, {"data": encoded})
        log.info("made a certificate authority", extra={"secret": str(self), "cause": cause})
