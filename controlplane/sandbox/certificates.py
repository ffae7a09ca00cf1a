"""A throwaway certificate authority for servers on loopback and their clients."""

import itertools
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from controlplane.sandbox.network import LOOPBACK

_YEAR = timedelta(days=365)
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


class KeyPair(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    """Writes PEM files into a folder. `certificate` is the file to trust."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._serials = itertools.count(1)
        self._key = _new_key()
        self._name = _subject("rouse-sandbox-ca", ())
        own = (
            self._draft(self._name, self._key, _YEAR)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
        )
        self.certificate = self._sign(own, folder / "ca.crt")

    def server(self) -> KeyPair:
        """Valid for 127.0.0.1 and localhost, and as a client too: a Redis replica uses one pair for both."""
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        hosts = x509.SubjectAlternativeName([x509.IPAddress(ip_address(LOOPBACK)), x509.DNSName("localhost")])
        return self._issue(_subject("localhost", ()), _YEAR, usage, hosts)

    def client(self, user: str, groups: Sequence[str] = (), lifetime: timedelta = _YEAR) -> KeyPair:
        return self._issue(_subject(user, groups), lifetime, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))

    def _issue(self, subject: x509.Name, lifetime: timedelta, *extensions: x509.ExtensionType) -> KeyPair:
        key, stem = _new_key(), self._folder / f"issued-{next(self._serials)}"
        draft = self._draft(subject, key, lifetime)
        for extension in (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), *extensions):
            draft = draft.add_extension(extension, critical=False)
        return KeyPair(self._sign(draft, stem.with_suffix(".crt")), _write_key(key, stem.with_suffix(".key")))

    def _draft(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta
    ) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        return x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + lifetime,
        ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)

    def _sign(self, draft: x509.CertificateBuilder, file: Path) -> Path:
        file.write_bytes(draft.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        return file


def write_signing_key(file: Path) -> Path:
    """A key for the API server to sign ServiceAccount tokens with."""
    return _write_key(_new_key(), file)


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _write_key(key: ec.EllipticCurvePrivateKey, file: Path) -> Path:
    form = serialization.PrivateFormat.TraditionalOpenSSL
    file.touch(mode=0o600)
    file.write_bytes(key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()))
    return file


def _subject(user: str, groups: Sequence[str]) -> x509.Name:
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, user)])
