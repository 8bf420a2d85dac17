"""The certificates that a guest is shown."""
import datetime
import ssl
from pathlib import Path
from typing import Optional

import pytest
from cryptography import x509

from lab import Certificate, Guest, Lab, plan
from secrets_kit import API, Client, guest_with, secret

LONG_NAME = ".".join(["a" * 60] * 3) + ".example.com"
CA_KEYS = {"RSA": "rsa:2048", "P-384": "ec -pkeyopt ec_paramgen_curve:P-384", "Ed25519": "ed25519"}


def shown(lab: Lab, guest: Guest, host: str) -> Path:
    der = guest.connect_tls(host).getpeercert(binary_form=True)
    assert der
    return lab.file(ssl.DER_cert_to_PEM_cert(der))


def make_ca(lab: Lab, name: str, key: str, days: int, parent: Optional[Path] = None) -> Path:
    """Makes NAME.pem and NAME.key."""
    path = lab.tmp / f"{name}.pem"
    signer = f"-CA {parent} -CAkey {parent.with_suffix('.key')}" if parent else ""
    lab.host.run(f"openssl req -x509 -newkey {key} -nodes -days {days} -subj /CN={name} {signer} "
                 f"-addext keyUsage=critical,keyCertSign -out {path} "
                 f"-keyout {path.with_suffix('.key')}").ok()
    return path


def intercept_with(cert: Path, key: Path) -> dict[str, object]:
    return {"enabled": True, "intercept_ca": {"cert_path": str(cert), "key_path": str(key)}}


def test_leaves_pass_a_strict_verifier_and_are_backdated(lab: Lab) -> None:
    lab.name(LONG_NAME, plan.ORIGIN)
    guest = lab.guest(policy={"tls": {"enabled": True, "cache": {"validity_hours": 5}}})
    for host, check in [(API, "hostname"), (LONG_NAME, "hostname"), (plan.ORIGIN, "ip"),
                        (plan.ORIGIN6, "ip")]:
        path = shown(lab, guest, host)
        lab.host.run(f"openssl verify -x509_strict -purpose sslserver -auth_level 2 "
                     f"-verify_{check} {host} -CAfile {guest.bundle} {path}").ok()
        leaf = x509.load_pem_x509_certificate(path.read_bytes())
        assert leaf.not_valid_after - leaf.not_valid_before == datetime.timedelta(hours=6)
        assert leaf.not_valid_before <= datetime.datetime.utcnow() - datetime.timedelta(hours=1)


@pytest.mark.parametrize("kind", CA_KEYS)
def test_an_intermediate_of_any_kind_signs_within_its_own_validity(lab: Lab, kind: str) -> None:
    root = make_ca(lab, "root", CA_KEYS["P-384"], 30)
    middle = make_ca(lab, "middle", CA_KEYS[kind], 1, root)
    settings = intercept_with(middle, middle.with_suffix(".key"))
    guest = lab.guest(policy={"tls": settings | {"cache": {"validity_hours": 100}}})
    guest.env["SSL_CERT_FILE"] = str(root)
    leaf, ca = (x509.load_pem_x509_certificate(path.read_bytes())
                for path in (shown(lab, guest, API), middle))
    assert (leaf.not_valid_before, leaf.not_valid_after) == (
        ca.not_valid_before, ca.not_valid_after)


def test_an_origin_cannot_pass_with_a_leaf_of_the_sandboxs_own(lab: Lab) -> None:
    """The CA is a trusted root here, so such a leaf would otherwise verify."""
    name, cert, key = "posing.example.com", lab.tmp / "leaf.pem", lab.tmp / "leaf.key"
    lab.host.run(f"openssl req -x509 -newkey {CA_KEYS['P-384']} -nodes -CA {lab.ca.cert} "
                 f"-CAkey {lab.ca.key} -subj '/O=Postern interception' -out {cert} -keyout {key} "
                 f"-addext subjectAltName=DNS:{name}").ok()
    lab.origin.listen(lab.world, lab.name(name), certificate=Certificate(cert, key))
    guest = guest_with(lab, secret(hosts=[name, API]), tls=intercept_with(lab.ca.cert, lab.ca.key))
    assert "Postern interception" in lab.host.run(
        f"openssl x509 -noout -subject -in {shown(lab, guest, name)}").ok()
    answer = Client(guest, name).ask("/", {"X": guest.env["KEY"]})
    assert answer.status == 502 and "this sandbox made" in answer.json()["reason"]
    assert not lab.origin.requests
    assert Client(guest).ask().status == 200
