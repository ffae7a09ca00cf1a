"""What a caller needs from the cluster to talk to one Rouse: the authority to verify it by, and a token to show it."""

import ssl
import time
from functools import cache

from controlplane.cli.client.errors import Refused, Unreachable
from controlplane.cli.client.transports import Cluster
from controlplane.kube.authority.published import BUNDLE_KEY, bundle_name
from watchers.api.kinds import CONFIG_MAPS
from watchers.api.protocol import ApiError, Kind

_ACCOUNTS = Kind("v1", "serviceaccounts")
_TOKEN_SECONDS = 600  # the least that the API server allows


class Installation:
    def __init__(self, cluster: Cluster, namespace: str, instance: str) -> None:
        self.cluster, self.namespace, self._instance = cluster, namespace, instance
        self._viewer_token, self._renew_at = "", 0.0

    async def trust(self) -> ssl.SSLContext:
        """Return a TLS context for the authority, which is read each time so that a dashboard outlasts its rotation."""
        name = bundle_name(self._instance)
        try:
            found = await self.cluster.api.call("GET", CONFIG_MAPS.path(self.namespace, name))
            return _trusting(found["data"][BUNDLE_KEY])
        except ApiError as error:
            failure = Refused if error.status in (401, 403) else Unreachable
            raise failure(f"cannot read its authority from ConfigMap {self.namespace}/{name}: {error}") from None
        except (KeyError, ValueError, TypeError, ssl.SSLError):
            raise Unreachable(f"ConfigMap {self.namespace}/{name} has no certificate under {BUNDLE_KEY}") from None

    async def token(self) -> str:
        """Return the caller's own token or, for one who has only a client certificate, a short-lived one of the
        viewer account."""
        if token := await self.cluster.token():
            return token
        if time.time() >= self._renew_at:
            name, request = f"{self._instance}-viewer", {"spec": {"expirationSeconds": _TOKEN_SECONDS}}
            try:
                made = await self.cluster.api.call("POST", f"{_ACCOUNTS.path(self.namespace, name)}/token", request)
            except ApiError as error:
                lack = f"your kubeconfig has no token, and ServiceAccount {self.namespace}/{name} gives you none"
                raise Refused(f"{lack} ({error}); give --token") from None
            self._viewer_token, self._renew_at = made["status"]["token"], time.time() + _TOKEN_SECONDS / 2
        return self._viewer_token


@cache
def _trusting(bundle: str) -> ssl.SSLContext:
    """Return a TLS context that trusts this bundle.

    The authority signs for Rouse's replicas alone, so the name by which one was reached does not matter."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.load_verify_locations(cadata=bundle)
    return tls
