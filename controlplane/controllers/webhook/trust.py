"""Rotates authorities: decides which the API server is told to trust, and under which one a replica serves.

A new authority is published beside the old, then served, and only much later left alone in the bundle."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from controlplane.runtime.pulse import now, wall

if TYPE_CHECKING:
    from controlplane.kube.authority.signer import Signer  # Slow to import.

SETTLE = 10.0
"""Seconds in which every API server has seen a new bundle."""
GRACE = 600.0
"""Seconds in which every replica has followed."""
_MOST_TRUSTED = 16
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----\n[A-Za-z0-9+/=\n]+-----END CERTIFICATE-----\n")


class Trust:
    def __init__(self) -> None:
        self._published: list[bytes] = []
        self._since = 0.0

    def saw(self, bundles: Sequence[bytes]) -> None:
        """Take in the bundles of the registration's entries. Only what is in all of them is trusted."""
        found = [_CERTIFICATE.findall(bundle) for bundle in bundles] or [[]]
        published = [certificate for certificate in found[0] if all(certificate in other for other in found)]
        if published != self._published:
            self._published, self._since = published, now()

    def trusts(self, signer: "Signer | None") -> bool:
        return signer is not None and signer.pems.certificate in self._published and wall() < signer.expires

    def to_serve(self, serving: "Signer | None", newest: "Signer | None", previous: "Signer | None") -> "Signer | None":
        """Return the authority to serve under: the newest once every API server trusts it, else a trusted one."""
        if newest is None:
            return serving
        if self.trusts(newest) and now() >= self._since + SETTLE:
            return newest
        if self.trusts(serving):
            return serving
        # A replica that has just started cannot tell for how long the newest has been published.
        if self.trusts(previous) and not (self.trusts(newest) and wall() > newest.made + GRACE / 2):
            return previous
        return newest

    def to_publish(self, serving: "Signer | None", newest: "Signer") -> bytes:
        """Return the bundle to register. Older authorities stay in it until every replica has left them."""
        if self.trusts(newest) and now() >= self._since + GRACE:
            return newest.pems.certificate
        needed = [signer.pems.certificate for signer in (serving, newest) if signer]
        return b"".join(list(dict.fromkeys([*self._published, *needed]))[-_MOST_TRUSTED:])

    def deadlines(self) -> list[float]:
        """Return the times at which `to_serve` or `to_publish` may change without an event."""
        return [due for due in (self._since + SETTLE, self._since + GRACE) if due > now()]
