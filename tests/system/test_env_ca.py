"""policyctl env and ca: what a guest is told, and whom it is to trust."""
import json
import re
from pathlib import Path

import pytest

from lab import Authority, Lab, Sandbox, plan

KEY = "sk-real-4f1d9c27b6e8a053"
AWKWARD = "it's-$(false)-\"odd\"-#`x`"
SECRETS = [{"env_var": "KEY", "value": KEY, "allowed_hosts": ["api.example.com"]},
           {"env_var": "ODD", "value": KEY + "2", "allowed_hosts": ["api.example.com"],
            "placeholder": AWKWARD}]


def add(lab: Lab, policy: dict[str, object], flags: str = "") -> Sandbox:
    return lab.add(f"--stream {lab.file('').with_suffix('.sock')} {flags}", policy=policy)


def certificates(pem: str) -> list[str]:
    found = re.findall(r"-----BEGIN CERTIFICATE-----\n[^-]+-----END CERTIFICATE-----\n", pem)
    assert "".join(found) == pem, "certificates only"
    return found


def test_a_shell_gets_exactly_the_variables_that_json_lists(lab: Lab) -> None:
    sandbox = add(lab, {"secrets": SECRETS}, "--slot 1")
    listed = sandbox.ctl("env", ["--json"]).json()
    assert sandbox.variables() == listed
    assert listed.items() >= {
        "POSTERN_MAC": "02:6d:73:00:01:02", "POSTERN_MTU": "1500", "ODD": AWKWARD,
        "POSTERN_IPV4": "172.16.0.6/30", "POSTERN_GATEWAY4": "172.16.0.5",
        "POSTERN_IPV6": "fd42:6d73:62:1::2/64", "POSTERN_GATEWAY6": "fd42:6d73:62:1::1",
        "SSL_CERT_FILE": "/etc/ssl/certs/ca-certificates.crt"}.items()
    assert listed["KEY"] and KEY not in json.dumps(listed)


def test_the_msb_format_is_what_microsandboxs_agent_reads(lab: Lab) -> None:
    assert add(lab, {}, "--slot 0 --mtu 1400").ctl("env", ["--format", "msb"]).ok().split() == [
        "MSB_NET=iface=eth0,mac=02:6d:73:00:00:02,mtu=1400",
        "MSB_NET_IPV4=addr=172.16.0.2/30,gw=172.16.0.1,dns=172.16.0.1",
        "MSB_NET_IPV6=addr=fd42:6d73:62::2/64,gw=fd42:6d73:62::1,dns=fd42:6d73:62::1",
        "MSB_HOST_ALIAS=host.microsandbox.internal"]


def test_user_data_installs_the_variables_and_the_bundle(lab: Lab) -> None:
    sandbox = add(lab, {"secrets": SECRETS}, f"--upstream-ca {Authority().cert}")
    first, _, rest = sandbox.ctl("env", ["--format", "cloud-init"]).ok().partition("\n")
    data = json.loads(rest)
    files = {entry["path"]: entry["content"] for entry in data["write_files"]}
    assert first == "#cloud-config"
    assert data["ca_certs"]["trusted"] == certificates(sandbox.ctl("ca", ["--bundle"]).ok())
    assert files["/etc/profile.d/postern.sh"] == sandbox.ctl("env").ok()
    assert f'KEY="{sandbox.variables()["KEY"]}"\n' in files["/etc/environment"]


def test_each_sandbox_has_its_own_ca_that_a_strict_verifier_accepts(lab: Lab) -> None:
    first, second = (lab.file(add(lab, {}).ctl("ca").ok()) for _ in range(2))
    assert first.read_text() != second.read_text()
    lab.host.run(["openssl", "verify", "-x509_strict", "-check_ss_sig", "-CAfile", first,
                  first]).ok()
    text = lab.host.run(["openssl", "x509", "-text", "-in", first]).ok()
    assert all(part in text for part in ["P-256", "CA:TRUE", "Certificate Sign", "Key Identifier"])


@pytest.mark.parametrize("host_roots", [False, True])
def test_a_bundle_has_certificates_only_and_each_once(lab: Lab, host_roots: bool) -> None:
    other = Authority()
    messy = lab.file(f"# ours\n{other.cert.read_text()}{other.key.read_text()}"
                     f"{other.cert.read_text()}{lab.ca.cert.read_text()}".replace("\n", "\r\n"))
    sandbox = add(lab, {"trust_host_cas": host_roots}, f"--upstream-ca {messy}")
    expected = [sandbox.ctl("ca").ok(), other.cert.read_text(), lab.ca.cert.read_text()]
    if host_roots:
        expected += certificates(plan.SYSTEM_ROOTS.read_text())
    assert certificates(sandbox.ctl("ca", ["--bundle"]).ok()) == list(dict.fromkeys(expected))


@pytest.mark.parametrize("by_operator", [False, True])
def test_a_created_ca_signs_for_guests_that_have_it_baked_in(lab: Lab, by_operator: bool) -> None:
    setting = lab.policyctl(["ca", "--create", lab.tmp / "ca"]).json()
    paths = setting["tls"]["intercept_ca"]
    assert Path(paths["key_path"]).stat().st_mode & 0o777 == 0o600
    lab.posternd({"defaults": setting} if by_operator else {})
    guest = lab.guest("--net public --secret KEY@api.example.com", env={"KEY": KEY},
                      policy=None if by_operator else setting)
    assert guest.ctl("ca").ok() == Path(paths["cert_path"]).read_text()
    guest.run(["curl", "-sSf", "--capath", "/nowhere", "--cacert", paths["cert_path"],
               "https://api.example.com/"]).ok()


def test_create_never_replaces_a_ca(lab: Lab) -> None:
    key = lab.file("old", "ca-key.pem")
    result = lab.policyctl(["ca", "--create", lab.tmp])
    assert result.status == 1 and "ca-key.pem" in result.err
    assert list(lab.tmp.iterdir()) == [key] and key.read_text() == "old"


def test_a_ca_that_could_not_sign_is_refused_with_the_cause(lab: Lab) -> None:
    ca, leaf = Authority(), lab.ca.issue("api.example.com")
    for cert, key, cause in [(ca.cert, leaf.key, "not the key of"), (ca.cert, ca.cert, "no unenc"),
                             (leaf.cert, leaf.key, "no CA cert"), (ca.cert, Path("/no"), "/no")]:
        paths = {"cert_path": str(cert), "key_path": str(key)}
        result = lab.run("", "true", policy={"tls": {"intercept_ca": paths}})
        assert result.status == 2 and cause in result.err


@pytest.mark.parametrize("arguments, fix", [
    ("env", "env NAME"), ("env box --format yaml", "cloud-init"),
    ("env box --json --format sh", "one of"), ("ca", "NAME [--bundle]"),
    ("ca box --create d", "--create DIR"), ("ca box --bundel", "--bundel"),
])
def test_a_bad_flag_exits_2_and_shows_the_fix(lab: Lab, arguments: str, fix: str) -> None:
    result = lab.policyctl(arguments)
    assert (result.status, result.out) == (2, "") and fix in result.err
