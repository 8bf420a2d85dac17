"""After a mixed workload, with rotation and restarts, keys are nowhere but in secretd."""
import base64
import json
import os
import re
import signal
import subprocess
import urllib.parse
from pathlib import Path
from typing import Any, Iterator

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lab import DAEMONS, Lab, Sandbox, wait_for
from lab.probe import sealed_files, search
from workload import own_processes

API = "api.example.com"
# Each has characters that every encoding changes. No two are alike for long.
VALUES = {
    "inline": 'q7/Hx+"Lw3 Zk9?Tb2Vn8&Rc4',
    "from the environment": 'd1/Pu+"Ge6 Ym0?Sj5Aq2&Kf7',
    "injected": 'w4/Nb+"Xo8 Cr3?Ev1Ul6&Ht9',
    "rotated": 'm2/Fz+"Ji5 Qa7?Dy0Ws3&Bp6',
    "rotated again": 'k8/Tc+"Mv1 Og4?Ln9Ih7&Xe5',
}
WORK = f"""set -e
for version in --http1.1 --http2; do for url in https://{API}/echo https://www.example.com/headers
do
    call="curl -fsS -m 30 $version $url"
    $call -H "Authorization: Bearer $INLINE"
    $call -u "user:$OUTER"
    $call -G -d "key=$INLINE"
    $call --json '{{"key": "'$INLINE'"}}'
    $call --compressed -d "key=$INLINE" -H "Transfer-Encoding: chunked"
done; done
curl -sS -m 30 https://other.example.com/echo -H "Authorization: Bearer $INLINE"
curl -sS -m 30 http://{API}/echo -H "Authorization: Bearer $INLINE"
env
"""
QUERIES = ["show", "show --json", "show --policy", "flows", "pins", "log", "log --json", "stats",
           "env", "env --format cloud-init", "ca", "ca --bundle", "learn"]


def document() -> dict[str, object]:
    hosts = [API, "www.example.com"]
    inject = [{"header": "X-Injected", "secret": VALUES["injected"], "format": "${SECRET}"}]
    return {
        "mode": "learn",
        "policy": {"default_egress": "deny", "rules": ["allow@*.example.com"]},
        "secrets": [{"env_var": "INLINE", "value": VALUES["inline"], "allowed_hosts": hosts,
                     "injection": {"query_params": True, "body": True}}],
        "rules": [{"name": host, "match": {"host": host},
                   "action": {"allow": True, "audit": "full", "inject": inject}} for host in hosts],
    }


def spellings(name: str, value: bytes) -> dict[str, bytes]:
    """Base64 has three, by where the value starts; their ends depend on what is around it."""
    text = value.decode("latin-1")
    found = {"raw": value, "hex": value.hex().encode(), "JSON": json.dumps(text)[1:-1].encode(),
             "percent": urllib.parse.quote(value, safe="").encode(),
             "form": urllib.parse.quote_plus(value).encode(),
             # malloc overwrites the start of what is freed.
             "tail": value[-12:]}
    found |= {f"base64 +{shift}": base64.b64encode(bytes(shift) + value)[4:-4]
              for shift in range(3)}
    return {f"{name}, {how}": spelling for how, spelling in found.items()}


def needles_for(sandbox: Sandbox) -> dict[str, bytes]:
    """The CA's key comes from the sealed file that the monitor keeps for secretd."""
    [pem] = [content for content in sealed_files(sandbox.pids()["monitor"])
             if b"PRIVATE KEY" in content]
    key = serialization.load_pem_private_key(pem, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    scalar = key.private_numbers().private_value.to_bytes(32, "big")
    needles = spellings("CA key", scalar) | {"CA key, as a number": scalar[::-1][16:],
                                             "CA key, PEM": pem.splitlines()[2][:32]}
    for name, value in VALUES.items():
        needles |= spellings(name, value.encode())
    return needles


def found_in(data: bytes, needles: dict[str, bytes]) -> set[str]:
    return {name for name, needle in needles.items() if needle in data}


def files_of(pid: int) -> bytes:
    paths = [*Path(f"/proc/{pid}/fd").iterdir(), *(Path(f"/proc/{pid}/{name}")
                                                   for name in ("environ", "cmdline"))]
    return b"".join(path.read_bytes() for path in paths if path.is_file())


def written_since(mark: Path) -> Iterator[Path]:
    """In every place where the lab's processes can write, but the origins' own logs."""
    for top in "/run", "/var/tmp", "/dev/shm", "/etc":
        for folder, _, names in os.walk(top):
            for path in (Path(folder, name) for name in names):
                if (not re.search("/nginx|^/run/netns/", str(path)) and path.is_file()
                        and path.stat().st_mtime_ns >= mark.stat().st_mtime_ns):
                    yield path


def in_locked_memory(pid: int, needles: dict[str, bytes]) -> set[str]:
    """The needles in memory that is left out of swap and of core dumps."""
    found: set[str] = set()
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    regions = re.findall(r"^(\w+)-(\w+) rw.*?^VmFlags:(.*?)$", smaps, re.M | re.S)
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, flags in ((int(a, 16), int(b, 16), c.split()) for a, b, c in regions):
            if {"lo", "dd"} <= set(flags):
                found |= found_in(os.pread(memory.fileno(), end - start, start), needles)
    return found


class Session:
    """A sandbox with a shell in it. `output` is all that the guest and the operator were shown."""

    def __init__(self, lab: Lab, how: str) -> None:
        self.lab, self.output = lab, b""
        self.audit = lab.tmp / "audit"
        self.env = {"OUTER": VALUES["from the environment"]}
        self.policy = lab.file(document())
        self.flags = ["--policy", str(self.policy), "--secret", f"OUTER@{API},www.example.com"]
        self.mark = lab.file("")
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE,
                                 "stderr": subprocess.STDOUT}
        flags = [*self.flags, "--audit", str(self.audit)]
        self.sandbox: Sandbox
        if how == "add":
            self.sandbox = guest = lab.guest(flags, env=self.env)
            self.shell = guest.start("exec sh", **pipes)
        else:
            self.sandbox = lab.sandbox("keys", "alice")
            self.shell = lab.host.start(["policyctl", "run", "--name", "keys", *flags, "--", "sh"],
                                        user="alice", env=self.env, **pipes)

    def works(self) -> bool:
        assert self.shell.stdin and self.shell.stdout
        self.shell.stdin.write(f"({WORK}); printf '\\nstatus %d\\n' $?\n".encode())
        self.shell.stdin.flush()
        while not (line := self.shell.stdout.readline()).startswith(b"status "):
            assert line, self.output
            self.output += line
        return line == b"status 0\n"

    def policyctl(self, *words: str, input: str = "") -> None:
        result = self.lab.policyctl(words, user=self.sandbox.owner, env=self.env, input=input)
        self.output += result.ok().encode() + result.err.encode()


def exercise(session: Session) -> None:
    assert session.works(), session.output
    name = session.sandbox.name
    session.policyctl("secret", "set", name, "INLINE", input=VALUES["rotated"])
    session.policyctl("restart", name)
    assert session.works()
    for daemon in "secretd", "policyd":
        os.kill(session.sandbox.pids()[daemon], signal.SIGKILL)
        wait_for(session.works, f"a new {daemon}")
    session.policyctl("update", name, *session.flags)
    assert session.works()
    session.policyctl("secret", "set", name, "INLINE", input=VALUES["rotated again"])
    assert session.works()
    for query in QUERIES:
        session.policyctl(query.split()[0], name, *query.split()[1:])


@pytest.mark.parametrize("how", ["add", "run"])
@pytest.mark.unsanitized
def test_no_key_is_anywhere_but_in_secretd(lab: Lab, how: str,
                                           capfdbinary: pytest.CaptureFixture[bytes]) -> None:
    session = Session(lab, how)
    exercise(session)
    needles, pids = needles_for(session.sandbox), session.sandbox.pids()
    seen = repr(lab.origin.requests).encode()
    assert {name.partition(",")[0] for name in found_in(seen, needles)} == set(VALUES)
    assert {"rotated again, raw", "CA key, PEM"} <= in_locked_memory(pids["secretd"], needles)

    # The caller's own "policyctl run" was given the values.
    others = {pid: name for pid, name in own_processes().items()
              if pid != pids["secretd"] and name != "policyctl"}
    assert {*others.values(), "secretd"} == {*DAEMONS, "monitor",
                                             "posternd" if how == "add" else "run-init"}
    found = {name: search(pid, needles) for pid, name in others.items()}
    found |= {f"{name}'s files": found_in(files_of(pid), needles)
              for pid, name in others.items() if name != "monitor"}

    session.policyctl("remove", session.sandbox.name)
    files = set(written_since(session.mark)) - {session.policy}
    assert {session.audit, lab.syslog.path} <= files
    found |= {str(path): found_in(path.read_bytes(), needles) for path in files}
    found["output"] = found_in(session.output + b"".join(capfdbinary.readouterr()), needles)
    assert {place: what for place, what in found.items() if what} == {}
