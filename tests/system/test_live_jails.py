"""The five daemons of a working sandbox, seen from outside: their jails, and who holds keys."""
import errno
import os
import re
import signal
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lab import DAEMONS, Lab, Sandbox, proc_fields, wait_for
from lab.probe import make_call, sealed_files, search

KEY = "sk-real-7d1b95c0e3a64f28"
POLICY = "--net-rule allow@api.example.com --secret KEY@api.example.com"
CALL = 'curl -fsS https://api.example.com/echo -H "Authorization: Bearer $KEY"'


@dataclass
class Live:
    sandbox: Sandbox
    # Makes a call from the guest, and says whether it was answered.
    call: Callable[[], bool]
    # Processes beside the sandbox's own that the key passed on its way.
    others: dict[str, int]


def under_posternd(lab: Lab) -> Live:
    service = lab.posternd()
    guest = lab.guest(POLICY, env={"KEY": KEY})
    return Live(guest, lambda: guest.run(CALL).status == 0, {"posternd": service.pid})


def under_run(lab: Lab, user: str) -> Live:
    shell = lab.host.start(f"exec policyctl run --name live {POLICY} -- sh", user=user,
                           env={"KEY": KEY}, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def call() -> bool:
        assert shell.stdin and shell.stdout
        shell.stdin.write(f"{CALL} >/dev/null; echo $?\n".encode())
        shell.stdin.flush()
        return shell.stdout.readline() == b"0\n"

    return Live(lab.sandbox("live", user), call, {})


@pytest.fixture(params=["posternd", "root", "alice"])
def live(request: pytest.FixtureRequest, lab: Lab) -> Live:
    """A sandbox that has used its key, so that all five daemons are up."""
    started = under_posternd(lab) if request.param == "posternd" else under_run(lab, request.param)
    assert started.call()
    assert lab.origin.wait().header("Authorization") == f"Bearer {KEY}"
    return started


def daemons(live: Live) -> list[int]:
    pids = live.sandbox.pids()
    return [pids[name] for name in DAEMONS]


@pytest.mark.unsanitized
def test_no_daemon_has_a_privilege(live: Live) -> None:
    for pid in daemons(live):
        status = proc_fields(pid)
        assert {status[f"Cap{kind}"] for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {"0" * 16}
        assert "0" not in f"{status['Uid']} {status['Gid']} {status['Groups']}".split()
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        # The kernel gives root the files of a process that is not dumpable.
        assert os.stat(f"/proc/{pid}/mem").st_uid == 0
        limits = Path(f"/proc/{pid}/limits").read_text()
        assert len(re.findall(r"Max (?:core file size|processes) +0 +0 ", limits)) == 2


def test_each_daemon_has_an_empty_read_only_root(live: Live) -> None:
    for pid in daemons(live):
        assert os.listdir(f"/proc/{pid}/root") == os.listdir(f"/proc/{pid}/cwd") == []
        [mount] = Path(f"/proc/{pid}/mounts").read_text().splitlines()
        assert mount.split()[1] == "/" and "ro" in mount.split()[3].split(",")
        assert not any(path.is_dir() for path in Path(f"/proc/{pid}/fd").iterdir())


def test_each_daemon_has_its_own_namespaces_and_only_policyd_a_network(live: Live) -> None:
    def spaces(kind: str, pids: list[int]) -> list[str]:
        return [os.readlink(f"/proc/{pid}/ns/{kind}") for pid in pids]

    for kind in "mnt", "pid", "ipc":
        assert len(set(spaces(kind, [os.getpid(), *daemons(live)]))) == 1 + len(DAEMONS)
    for name, pid in zip(DAEMONS, daemons(live)):
        on_host = len(set(spaces("net", [os.getpid(), pid]))) == 1
        assert on_host == (name == "policyd")
        assert on_host or not Path(f"/proc/{pid}/net/fib_trie").read_text()


def test_the_monitor_and_the_daemons_have_no_environment(live: Live) -> None:
    for pid in live.sandbox.pids().values():
        assert Path(f"/proc/{pid}/environ").read_bytes() == b""


@pytest.mark.parametrize("name", DAEMONS)
@pytest.mark.unsanitized
def test_a_forbidden_system_call_kills_a_daemon_and_another_takes_over(live: Live,
                                                                       name: str) -> None:
    pid = live.sandbox.pids()[name]
    assert make_call(pid, "close", -1) == -errno.EBADF
    forbidden = "execve" if name == "policyd" else "socket"
    assert make_call(pid, forbidden, socket.AF_INET, socket.SOCK_STREAM) is signal.SIGSYS
    wait_for(lambda: live.call() and live.sandbox.pids().get(name, pid) != pid, f"a new {name}")


def ca_key_forms(live: Live) -> dict[str, bytes]:
    """The monitor keeps the key for secretd's next start, in a sealed file that it never reads."""
    [pem] = [content for content in sealed_files(live.sandbox.pids()["monitor"])
             if b"PRIVATE KEY-----" in content]
    key = serialization.load_pem_private_key(pem, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    public = x509.load_pem_x509_certificate(live.sandbox.ctl("ca").data).public_key()
    assert isinstance(public, ec.EllipticCurvePublicKey)
    assert public.public_numbers() == key.public_key().public_numbers()
    scalar = key.private_numbers().private_value
    return {"CA key as PEM": pem.splitlines()[2][:32], "CA key as DER": scalar.to_bytes(32, "big"),
            "CA key as a number": scalar.to_bytes(32, "little")}


@pytest.mark.unsanitized
def test_only_secretd_holds_the_key_or_the_ca_key(live: Live) -> None:
    needles = {"key": KEY.encode(), **ca_key_forms(live)}
    found = {name: search(pid, needles)
             for name, pid in (live.sandbox.pids() | live.others).items()}
    assert found.pop("secretd") >= {"key", "CA key as PEM"}
    assert found == {name: set() for name in ["monitor", "netd", "policyd", "dnsd", "tlsd",
                                              *live.others]}
