"""A certificate authority in memory."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

_BACKDATED = timedelta(days=1)  # for clocks that lag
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


class Pems(NamedTuple):
    certificate: bytes
    key: bytes


class Signer:
    def __init__(self, pems: Pems) -> None:
        """Raise ValueError unless `pems` are an authority's certificate and its key."""
        try:
            self._own = x509.load_pem_x509_certificate(pems.certificate)
            key = serialization.load_pem_private_key(pems.key, None)
            authority = self._own.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
            self._key_id = self._own.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value
            paired = key.public_key() == self._own.public_key()
        except (ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound, x509.InvalidVersion):
            raise ValueError("not an authority's certificate and an unencrypted key in PEM") from None
        if not (authority and paired and isinstance(key, ec.EllipticCurvePrivateKey)):
            raise ValueError("not an authority's certificate with its own elliptic-curve key")
        self._key = key
        self.pems = Pems(self._own.public_bytes(serialization.Encoding.PEM), pems.key)
        self.made = (self._own.not_valid_before_utc + _BACKDATED).timestamp()
        self.expires = self._own.not_valid_after_utc.timestamp()

    @classmethod
    def create(cls, name: str, lifetime: timedelta) -> Self:
        key = new_key()
        draft = (
            _draft(subject(name), subject(name), key, lifetime)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
        )
        return cls(Pems(_sign(draft, key), key_pem(key)))

    def issue(self, name: x509.Name, lifetime: timedelta, *extensions: x509.ExtensionType) -> Pems:
        key = new_key()
        draft = _draft(self._own.subject, name, key, lifetime)
        for extension in (x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(self._key_id), *extensions):
            draft = draft.add_extension(extension, critical=False)
        return Pems(_sign(draft, self._key), key_pem(key))


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())


def subject(user: str, groups: Sequence[str] = ()) -> x509.Name:
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, user)])


def hosts(*names: str) -> x509.SubjectAlternativeName:
    return x509.SubjectAlternativeName(map(_host, names))


def _host(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _draft(
    issuer: x509.Name, name: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _BACKDATED,
        not_valid_after=now + lifetime,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _sign(draft: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey) -> bytes:
    return draft.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
