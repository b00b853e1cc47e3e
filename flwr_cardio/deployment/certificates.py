"""The consortium's own certificate authority, its server's certificate, and a SuperNode's key."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from flwr_cardio.runtime.processes import LOOPBACK

AUTHORITY_LIFE = timedelta(days=3650)
SERVER_LIFE = timedelta(days=730)
# So that a site whose clock is slow is told about its clock, and not about the certificate.
BACKDATING = timedelta(days=1)
USAGES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement"),
    *("key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


def new_authority() -> tuple[bytes, bytes]:
    """The certificate and its key, in PEM."""
    key, name = ec.generate_private_key(ec.SECP256R1()), _name("flwr-cardio consortium")
    draft = _draft(name, key, AUTHORITY_LIFE, "key_cert_sign", "crl_sign").issuer_name(name)
    return _signed(draft.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True), key), _pem(key)


def new_server_certificate(authority: bytes, authority_key: bytes, host: str) -> tuple[bytes, bytes]:
    """Valid for `host`, where sites reach the proxy, and for loopback, where the proxy reaches the SuperLink."""
    signer, key = serialization.load_pem_private_key(authority_key, None), ec.generate_private_key(ec.SECP256R1())
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    draft = (
        _draft(_name("flwr-cardio server"), key, SERVER_LIFE, "digital_signature")
        .issuer_name(x509.load_pem_x509_certificate(authority).subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_host, dict.fromkeys([host, LOOPBACK]))), critical=False)
    )
    return _signed(draft, signer), _pem(key)


def new_node_key() -> bytes:
    """In OpenSSH's format, as Flower wants it."""
    return ec.generate_private_key(ec.SECP384R1()).private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())


def public_pem(key: ec.EllipticCurvePrivateKey) -> str:
    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def _draft(name: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta, *usages: str) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATING)
        .not_valid_after(now + life)
        .add_extension(x509.KeyUsage(**{usage: usage in usages for usage in USAGES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _signed(draft: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey) -> bytes:
    return draft.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
