"""A test certificate authority."""
import datetime
import ipaddress
import ssl
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Optional, Sequence

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from . import plan
from .namespace import is_address


@dataclass
class Certificate:
    """PEM files that every user can read."""
    cert: Path
    key: Path

    def context(self, alpn: Sequence[str] = ("http/1.1",)) -> ssl.SSLContext:
        """A server's context."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        if alpn:
            context.set_alpn_protocols(alpn)
        return context


def common_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text[:64])])


class Authority:
    """A new root, which nothing trusts yet. Its certificate is the file `cert`."""

    def __init__(self, name: str = "Another root") -> None:
        self._name = common_name(name)
        self._key = ec.generate_private_key(ec.SECP256R1())
        files = self._sign(self._name, self._key, None, 365)
        self.cert, self.key = files.cert, files.key

    def issue(self, *names: str, days: int = 30) -> Certificate:
        """A leaf for names and addresses. With `days` below zero it has expired."""
        alternatives = [x509.IPAddress(ipaddress.ip_address(name)) if is_address(name)
                        else x509.DNSName(name) for name in names]
        return self._sign(common_name(names[0]), ec.generate_private_key(ec.SECP256R1()),
                          x509.SubjectAlternativeName(alternatives), days)

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey,
              names: Optional[x509.SubjectAlternativeName], days: int) -> Certificate:
        now = datetime.datetime.utcnow()
        root = names is None
        usage = x509.KeyUsage(not root, False, False, False, False, root, root, False, False)
        builder = (
            x509.CertificateBuilder(self._name, subject, key.public_key(),
                                    x509.random_serial_number(), now - datetime.timedelta(365),
                                    now + datetime.timedelta(days))
            .add_extension(x509.BasicConstraints(root, None), True)
            .add_extension(usage, True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False))
        if names:
            purposes = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
            builder = builder.add_extension(names, False).add_extension(purposes, False)

        folder = Path(tempfile.mkdtemp(prefix="cert-", dir=plan.HOME))
        folder.chmod(0o755)
        files = Certificate(folder / "cert.pem", folder / "key.pem")
        pem = serialization.Encoding.PEM
        files.cert.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        files.key.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8,
                                                serialization.NoEncryption()))
        return files
