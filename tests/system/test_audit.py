"""The audit trail: what is in it, and what happens when syslog is slow or away."""
import json
import os
import socket
import threading
import time
from typing import Iterator

import pytest

from lab import Guest, Lab, Record, plan, wait_for

VALUE = "the-real-key-0123456789"


def rule(name: str, path: str, audit: str) -> dict[str, object]:
    return {"name": name, "match": {"host": "api.example.com", "path": path},
            "action": {"allow": True, "audit": audit}}


def test_every_kind_of_event_reaches_syslog_the_file_and_log_alike(lab: Lab) -> None:
    audit = lab.tmp / "audit"
    guest = lab.guest(f"--net public --secret KEY@api.example.com --label job=7 --audit {audit}",
                      env={"KEY": VALUE})
    guest.run('curl -fsS "https://api.example.com/v1/x?q=1" -H "X-Key: $KEY" -d hello').ok()
    guest.run('curl -sS https://other.example.com/ -H "X-Key: $KEY"').ok()
    guest.run(f"curl http://{plan.PRIVATE}/")
    os.kill(guest.pids()["dnsd"], 9)
    lab.syslog.wait(event="process", reason="dnsd was killed by SIGKILL")

    request = lab.syslog.wait(event="request", verdict="allow")
    assert {key: request[key] for key in ["sandbox", "labels", "generation", "name", "address",
                                          "method", "path", "status", "secrets", "bytes_sent",
                                          "bytes_received"]} == {
        "sandbox": guest.name, "labels": {"job": "7"}, "generation": 1, "name": "api.example.com",
        "address": plan.ORIGIN, "method": "POST", "path": "/v1/x", "status": 200,
        "secrets": ["KEY"], "bytes_sent": 5, "bytes_received": 3}
    lab.syslog.wait(event="dns", verdict="allow", name="api.example.com", addresses=[plan.ORIGIN])
    lab.syslog.wait(event="secret", verdict="block", secret="KEY", name="other.example.com")
    lab.syslog.wait(event="flow", verdict="deny", fix=f"allow@{plan.PRIVATE}:tcp:80")
    lab.syslog.wait(lambda record: record["bytes_received"] > 0, event="flow", verdict="closed")
    lab.syslog.wait(event="admin", reason="added", uid=0)

    shown = guest.ctl("log", ["--json"]).ok().splitlines()
    guest.ctl("remove").ok()
    lab.syslog.wait(event="admin", reason="removed")
    written = [json.loads(line) for line in audit.read_text().splitlines()]
    wait_for(lambda: lab.syslog.records() == written, "syslog to have what the file has")
    assert [json.loads(line) for line in shown] == written[:len(shown)]
    assert len({record["id"] for record in written}) == len(written)
    assert VALUE not in audit.read_text()


def test_the_three_levels_and_the_floors_least(lab: Lab) -> None:
    policy = {"rules": [rule(level, f"/{level}", level) for level in ["none", "metadata", "full"]]}
    job = ('for p in none metadata full; do curl -fsS "https://api.example.com/$p?q=1" '
           '-H "Authorization: Bearer guests-own" -H "X-Plain: seen"; done')
    lab.run("", job, policy=policy).ok()
    full = lab.syslog.wait(event="request", rule="full")
    assert [(record["path"], "headers" in record)
            for record in lab.syslog.records(event="request")] == [("/metadata", False),
                                                                   ("/full?q=1", True)]
    assert ["x-plain", "seen"] in full["headers"] and "guests-own" not in json.dumps(full)

    lab.posternd({"floor": {"audit": "metadata", "policy": {"default_egress": "allow",
                                                            "default_ingress": "allow"}}})
    lab.guest(policy=policy).run(job).ok()
    lab.syslog.wait(event="request", path="/none")


def test_a_403_quotes_the_id_of_its_record(lab: Lab) -> None:
    body = lab.run("", "curl -sS https://api.example.com/no",
                   policy={"rules": [rule("yes", "/yes", "metadata")]}).json()
    record = lab.syslog.wait(event="request", verdict="forbid", path="/no")
    assert record["id"] in body.values() and record["fix"]


def test_repeats_of_a_denial_fold_into_a_count(lab: Lab) -> None:
    guest = lab.guest("--net none")
    for _ in range(50):
        with pytest.raises(ConnectionRefusedError):
            guest.connect(plan.ORIGIN, 80)

    def counts() -> list[int]:
        return [record.get("count", 1) for record in lab.syslog.records(verdict="deny")]

    wait_for(lambda: sum(counts()) == 50, "the count")
    assert counts()[0] == 1 and len(counts()) <= 4


def test_a_shortened_record_is_valid_json_and_inert_on_a_terminal(lab: Lab) -> None:
    lab.posternd({"syslog": {"facility": "local3", "max_bytes": 1024}})
    guest = lab.guest(policy={"rules": [rule("all", "/*", "full")]})
    for path in b"/short", b"/" + b'"\\' * 3000:
        sock = guest.connect("api.example.com", 80)
        sock.sendall(b"GET %s HTTP/1.1\r\nHost: api.example.com\r\nX: \x9b2J\xff\"\r\n\r\n" % path)
        assert sock.recv(12) == b"HTTP/1.1 200"
    assert lab.syslog.wait(event="request", truncated=True)["path"].startswith('/"\\"\\')
    assert ["X", '\x9b2J\xff"'] in lab.syslog.wait(event="request", path="/short")["headers"]
    ours = [message for message in lab.syslog.messages if b" postern: " in message]
    assert max(map(len, ours)) <= 1024 and all(message.startswith(b"<158>") for message in ours)
    for flags in ["--"], ["--json"]:
        assert all(byte == 10 or 32 <= byte < 127 for byte in guest.ctl("log", flags).data)


def test_while_syslog_is_away_traffic_goes_on_and_the_loss_is_reported(lab: Lab) -> None:
    guest = lab.guest("--net-rule allow@api.example.com")
    lab.syslog.wait(event="admin")
    lab.syslog.stop()
    for number in range(7):
        guest.query(f"n{number}.example.com")
    assert guest.resolve("api.example.com") == [plan.ORIGIN]
    # The first makes policyd ask for syslog, and the second waits behind the answer.
    guest.ctl("pins").ok()
    guest.ctl("pins").ok()
    lab.syslog.start()
    guest.query("back.example.com")
    assert lab.syslog.wait(lambda record: "lost" in record)["lost"] == 8
    lab.syslog.wait(name="back.example.com")


class SlowSyslog:
    """Takes a message every two milliseconds until it is hurried."""

    def __init__(self, lab: Lab) -> None:
        lab.syslog.stop()
        self.records: list[Record] = []
        self.hurried = False
        self._socket = lab.host.open(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind("/dev/log")
        self._socket.settimeout(None)
        threading.Thread(target=self._collect, daemon=True).start()

    def _collect(self) -> None:
        while message := self._socket.recv(65536):
            if b" postern: " in message:
                self.records.append(json.loads(message.partition(b" postern: ")[2]))
            if not self.hurried:
                time.sleep(0.002)

    def requests(self, guest: Guest) -> int:
        return sum(record["event"] == "request" and record["sandbox"] == guest.name
                   for record in self.records)


@pytest.fixture
def slow_syslog(lab: Lab) -> Iterator[SlowSyslog]:
    slow = SlowSyslog(lab)
    yield slow
    slow.hurried = True


def test_a_guest_that_outruns_the_log_slows_itself_and_loses_no_record(
        lab: Lab, slow_syslog: SlowSyslog) -> None:
    noisy, quiet = (lab.guest(policy={"tls": {"enabled": True}}) for _ in range(2))
    total = 20000
    load = noisy.start(f"h2load --h1 -c 8 -n {total} https://www.example.com/protocol >/dev/null")
    wait_for(lambda: slow_syslog.requests(noisy) > 1000, "the log to fall behind")
    quiet.run("curl -fsS https://api.example.com/").ok()
    wait_for(lambda: slow_syslog.requests(quiet) == 1, "the neighbour's record")
    assert load.poll() is None and len(lab.nginx.requests()) < total
    slow_syslog.hurried = True
    assert load.wait(60) == 0
    wait_for(lambda: slow_syslog.requests(noisy) == total, "every record")


def test_a_syslog_that_takes_nothing_counts_as_away(lab: Lab) -> None:
    lab.syslog.stop()
    lab.host.open(socket.AF_UNIX, socket.SOCK_DGRAM).bind("/dev/log")
    job = "h2load --h1 -c 8 -n 20000 https://www.example.com/protocol"
    assert "20000 succeeded" in lab.run("", job, policy={"tls": {"enabled": True}}).ok()
