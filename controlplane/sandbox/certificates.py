"""A throwaway certificate authority for servers on loopback and their clients."""

import itertools
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from controlplane.kube.authority.signer import Pems, Signer, hosts, key_pem, new_key, subject
from controlplane.sandbox.network import LOOPBACK

_YEAR = timedelta(days=365)


class KeyPair(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    """Writes PEM files into a folder. `certificate` is the file to trust."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._serials = itertools.count(1)
        self._signer = Signer.create("rouse-sandbox-ca", _YEAR)
        self.certificate = folder / "ca.crt"
        self.certificate.write_bytes(self._signer.pems.certificate)

    def server(self) -> KeyPair:
        """Issue a pair for 127.0.0.1 and localhost. It is valid as a client too, as a Redis replica needs."""
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        return self._write(self._signer.issue(subject("localhost"), _YEAR, usage, hosts(LOOPBACK, "localhost")))

    def client(self, user: str, groups: Sequence[str] = (), lifetime: timedelta = _YEAR) -> KeyPair:
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        return self._write(self._signer.issue(subject(user, groups), lifetime, usage))

    def _write(self, pems: Pems) -> KeyPair:
        stem = self._folder / f"issued-{next(self._serials)}"
        stem.with_suffix(".crt").write_bytes(pems.certificate)
        return KeyPair(stem.with_suffix(".crt"), _write_key(pems.key, stem.with_suffix(".key")))


def write_signing_key(file: Path) -> Path:
    """Write a key for the API server to sign ServiceAccount tokens with."""
    return _write_key(key_pem(new_key()), file)


def _write_key(key: bytes, file: Path) -> Path:
    file.touch(mode=0o600)
    file.write_bytes(key)
    return file
