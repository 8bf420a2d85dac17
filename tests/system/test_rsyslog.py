"""The audit trail through a real rsyslogd, with the shipped snippet."""
import contextlib
import json
import re
import subprocess
from pathlib import Path

import pytest

from lab import Guest, Lab, Record, plan, stop, wait_for

SNIPPET = plan.PREFIX / "share/postern/rsyslog.conf"
HOSTILE = b'"}\\"\t\'{"verdict":"allow"}\\n%0a\xc2\x9b\xff'
CONTROLS = b"\x1b[2J\x00\x07\r\n\x7f"
POLICY = {"rules": [{"name": "all", "match": {"host": "api.example.com"},
                     "action": {"allow": True, "audit": "full"}}]}


class Rsyslog:
    """rsyslogd on /dev/log, which files and forwards as the snippet says."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.file = lab.file("", "postern.jsonl")
        self.forwarded: list[bytes] = []
        port = lab.world.serve(lambda sock: self.forwarded.extend(sock.makefile("rb")), plan.OTHER)
        snippet = re.sub(r"#(action|       )", r"\1", SNIPPET.read_text())
        snippet = snippet.replace("/var/log", str(lab.tmp))
        snippet = snippet.replace('logs.example.com" port="514', f'{plan.OTHER}" port="{port}')
        self.settings = lab.file(f'module(load="imuxsock")\n{snippet}*.* {lab.tmp}/others\n')
        lab.syslog.stop()
        self.process = self.start()

    def start(self) -> "subprocess.Popen[bytes]":
        process = self.lab.host.start(["rsyslogd", "-n", "-iNONE", "-f", self.settings])
        wait_for(Path("/dev/log").exists, "rsyslogd")
        return process

    def records(self) -> list[Record]:
        return [json.loads(line) for line in self.file.read_bytes().split(b"\n")[:-1]]

    def wait(self, **fields: object) -> Record:
        return wait_for(lambda: [record for record in self.records()
                                 if fields.items() <= record.items()], str(fields))[0]


@pytest.fixture
def rsyslog(lab: Lab) -> Rsyslog:
    return Rsyslog(lab)


def request(guest: Guest, path: bytes, note: bytes) -> None:
    with guest.connect("api.example.com", 80) as sock, contextlib.suppress(ConnectionResetError):
        sock.sendall(b"GET %b HTTP/1.1\r\nHost: api.example.com\r\nX-Note: %b\r\n\r\n"
                     % (path, note))
        sock.recv(100)


def test_guest_text_stays_text_in_the_file_and_on_the_way_on(lab: Lab, rsyslog: Rsyslog) -> None:
    label = 'a"b\\c\n\x1b[2J'
    guest = lab.guest(["--label", f"note={label}"], policy=POLICY)
    request(guest, b"/" + CONTROLS, CONTROLS)
    request(guest, b"/controls", CONTROLS)
    guest.query('\\"\\010\\027\\000.example.com')
    request(guest, b'/"}\\%0a', HOSTILE)
    record = rsyslog.wait(event="request", path='/"}\\%0a')
    assert json.dumps(HOSTILE.decode("latin-1")) in json.dumps(record["headers"])
    assert record["labels"] == {"note": label}
    rsyslog.wait(event="dns", verdict="deny")
    assert re.fullmatch(rb"[ -~\n]*", rsyslog.file.read_bytes())
    wait_for(lambda: rsyslog.records() == [json.loads(line[line.index(b"{"):])
                                           for line in rsyslog.forwarded], "the same, forwarded")
    assert b'"event"' not in (lab.tmp / "others").read_bytes()


def test_a_record_too_long_for_syslog_is_still_json(lab: Lab, rsyslog: Rsyslog) -> None:
    request(lab.guest(policy=POLICY), b"/" + b'"' * 20000, b"\xff" * 20000)
    assert rsyslog.wait(event="request")["truncated"] is True


def test_traffic_goes_on_without_rsyslogd_and_the_loss_is_told(lab: Lab, rsyslog: Rsyslog) -> None:
    copy = lab.tmp / "audit"
    guest = lab.guest(f"--net public --audit {copy}")
    rsyslog.wait(event="admin")
    stop(rsyslog.process)
    guest.run("curl -sSf http://other.example.com/").ok()
    wait_for(lambda: "other.example.com" in copy.read_text(), "the records to be written")
    # Each passes through policyd and the monitor, so by then they have looked for syslog.
    for _ in range(2):
        guest.ctl("stats").ok()
    rsyslog.start()

    def told() -> bool:
        guest.query("www.example.com")
        return any(record.get("lost", 0) > 0 for record in rsyslog.records())

    wait_for(told, "the number of lost records")
    guest.query("h1.example.com")
    rsyslog.wait(event="dns", name="h1.example.com")
