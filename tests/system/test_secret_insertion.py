"""Where a value is put into a request, and where it is not."""
import hashlib
import json
import os
import signal
import socket
import threading
import urllib.parse
import xml.etree.ElementTree
from typing import Iterator, Optional

import pytest

from lab import Authority, Guest, Lab, Reply, Request, plan, proc_fields, wait_for
from secrets_kit import (API, AWKWARD, EVERYWHERE, NGINX, OTHER, VALUE, Client, basic, chunk,
                         guest_with, raw_origin, read_head, secret)

MIB = 1 << 20


@pytest.fixture(scope="module")
def guest(module_lab: Lab) -> Guest:
    return guest_with(
        module_lab, secret(hosts=[API, NGINX]),
        secret("ALL", AWKWARD, [API, NGINX], injection=EVERYWHERE),
        secret("NAMED", "named-0123456789", injection={"headers": ["X-Key"], "basic_auth": False}),
        secret("SHORT", "short-value-0001", placeholder="ph-token"),
        secret("LONG", "long-value-00002", placeholder="ph-token-2"),
        secret("ODD", "odd-value-000003", placeholder='o/d"d +x', injection=EVERYWHERE),
        secret("TWICE", "twice-for-api-01"), secret("TWICE", "twice-for-other2", [OTHER]),
        secret("PLAIN", "plain-value-0004", require_tls_identity=False))


def seen(lab: Lab, guest: Guest, headers: dict[str, str], host: str = API) -> Request:
    assert Client(guest, host).ask("/", headers).status == 200
    return lab.origin.requests[-1]


def test_the_origin_gets_the_key_and_the_record_only_its_name(lab: Lab, user: str) -> None:
    command = f'echo $KEY; curl -sS https://{API}/v1/x -H "Authorization: Bearer $KEY"'
    out = lab.run(f"--net-rule allow@{API} --secret KEY@{API}", command, env={"KEY": VALUE},
                  user=user).ok()
    assert lab.origin.wait().header("Authorization") == f"Bearer {VALUE}"
    assert VALUE not in out
    assert lab.syslog.wait(event="request", path="/v1/x", status=200)["secrets"] == ["KEY"]
    assert len(lab.syslog.records(event="request", path="/v1/x")) == 1
    assert VALUE.encode() not in b"".join(lab.syslog.messages)


def test_values_come_from_the_environment_and_from_files(lab: Lab) -> None:
    sources = {"A": {"kind": "env", "var": "SOURCE"},
               "B": {"kind": "file", "path": str(lab.file("from-a-file-000\n"))}}
    policy = {"secrets": [{"env_var": name, "source": source, "allowed_hosts": [API]}
                          for name, source in sources.items()]}
    lab.run("--allow-sources", f'curl -sS https://{API}/ -H "X: $A,$B"', policy=policy,
            env={"SOURCE": "from-a-variable"}).ok()
    assert lab.origin.wait().header("X") == "from-a-variable,from-a-file-000"


@pytest.mark.parametrize("hosts, served", [
    ([{"exact": API}], [API]), ([{"wildcard": "*.example.com"}], [API, OTHER]),
    (["any"], [API, OTHER])])
def test_host_patterns_choose_who_gets_the_value(lab: Lab, hosts: list[object],
                                                 served: list[str]) -> None:
    guest = guest_with(lab, secret(hosts=hosts))
    for host in API, OTHER:
        Client(guest, host).ask("/", {"X": guest.env["KEY"]})
    assert [(each.sni, each.header("X")) for each in lab.origin.requests] == [
        (host, VALUE) for host in served]


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_basic_credentials_are_decoded_replaced_and_encoded(lab: Lab, guest: Guest,
                                                            version: str) -> None:
    guest.run(f'curl -sSf {version} -u "git:$ALL" https://{API}/').ok()
    assert lab.origin.wait().header("Authorization") == basic(f"git:{AWKWARD}")


def test_a_placeholder_that_begins_another_gets_its_own_value(lab: Lab, guest: Guest) -> None:
    request = seen(lab, guest, {"X": "ph-token-2 ph-token ph-token-ph-token-2"})
    assert request.header("X") == ("long-value-00002 short-value-0001 "
                                   "short-value-0001-long-value-00002")


def test_one_variable_has_a_value_for_each_host(lab: Lab, guest: Guest) -> None:
    assert [seen(lab, guest, {"X": guest.env["TWICE"]}, host).header("X")
            for host in (API, OTHER)] == ["twice-for-api-01", "twice-for-other2"]


def test_outside_its_scopes_a_placeholder_arrives_unchanged(lab: Lab, guest: Guest) -> None:
    key, named = guest.env["KEY"], guest.env["NAMED"]
    headers = {"x-KEY": named, "X-Else": named, "Authorization": basic(f"a:{named}")}
    Client(guest).ask(f"/{guest.env['ALL']}?k={key}", headers, key.encode())
    request = lab.origin.wait()
    assert (request.target, request.body) == (f"/{guest.env['ALL']}?k={key}", key.encode())
    assert [request.header(name) for name in headers] == [
        "named-0123456789", named, headers["Authorization"]]


def test_other_headers_keep_their_order_and_spelling(lab: Lab, guest: Guest) -> None:
    headers = {"z-Last": "1", "Accept-Encoding": "gzip,deflate", "X": guest.env["KEY"], "A": "2"}
    assert seen(lab, guest, headers).headers == [("Host", API), *(headers | {"X": VALUE}).items()]


def test_a_query_gets_the_value_percent_encoded(lab: Lab, guest: Guest) -> None:
    query = urllib.parse.urlencode({"a": guest.env["ALL"], "b": guest.env["ODD"]}, safe="",
                                   quote_via=urllib.parse.quote)
    Client(guest).ask(f"/?{query}")
    assert urllib.parse.parse_qs(lab.origin.wait().target[2:]) == {
        "a": [AWKWARD], "b": ["odd-value-000003"]}


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_gets_the_value_escaped_for_its_type(lab: Lab, guest: Guest, chunked: bool) -> None:
    def sent(kind: str, text: str) -> str:
        data = text.encode()
        pieces = [data[at:at + 7] for at in range(0, len(data), 7)]
        assert client.ask("/", {"Content-Type": kind}, pieces if chunked else data).status == 200
        assert bool(lab.origin.requests[-1].header("Content-Length")) != chunked
        return lab.origin.requests[-1].body.decode()

    client, holder = Client(guest), guest.env["ALL"]
    assert json.loads(sent("application/json; charset=utf-8", json.dumps(
        [holder, guest.env["ODD"]]))) == [AWKWARD, "odd-value-000003"]
    assert urllib.parse.parse_qs(sent("application/x-www-form-urlencoded", f"a={holder}&b=1")) == {
        "a": [AWKWARD], "b": ["1"]}
    assert xml.etree.ElementTree.fromstring(sent("text/xml", f"<a>{holder}</a>")).text == AWKWARD
    assert sent("text/plain", f"{holder}{holder[:-1]}") == AWKWARD + holder[:-1]


@pytest.mark.parametrize("source", ["--data-binary @-", "-T -"])
def test_a_body_is_rewritten_over_http2(lab: Lab, guest: Guest, source: str) -> None:
    guest.run(f'printf "<$ALL>" | curl -sSf --http2 -X PUT -H Content-Type:text/plain {source} '
              f"https://{NGINX}/upload/rewritten").ok()
    assert (lab.nginx.root / "upload/rewritten").read_text() == f"<{AWKWARD}>"


def test_a_gathered_body_is_invited_when_the_client_waits(lab: Lab, guest: Guest) -> None:
    sock, body = Client(guest).sock, guest.env["ALL"].encode()
    sock.sendall(b"PUT / HTTP/1.1\r\nHost: %s\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
                 % (API.encode(), len(body)))
    assert " 100 " in read_head(sock)[""]
    sock.sendall(body)
    assert " 200 " in read_head(sock)[""]
    assert lab.origin.wait().body == AWKWARD.encode()


def test_a_declared_length_is_rewritten_up_to_16_mib(lab: Lab, guest: Guest) -> None:
    def upload(size: int, tail: bytes) -> str:
        body = lab.file(tail.rjust(size, b"."))
        return guest.run(f"curl -s -o /dev/null -w %{{http_code}} -T {body} https://{API}/").out

    holder = guest.env["ALL"].encode()
    assert upload(16 * MIB, holder) == "200"
    assert lab.origin.wait().body.lstrip(b".") == AWKWARD.encode()
    assert upload(16 * MIB + 1, holder) == "403"
    assert upload(16 * MIB + 1, holder[:-1]) == "200"
    assert [len(request.body) for request in lab.origin.requests[1:]] == [16 * MIB + 1]


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
@pytest.mark.parametrize("size", [135_000, 64_000_000])
def test_a_post_of_any_size_gets_its_header(lab: Lab, guest: Guest, version: str,
                                            size: int) -> None:
    content = os.urandom(size)
    guest.run(["curl", "-fsS", version, "-H", f"Authorization: Bearer {guest.env['KEY']}",
               "--data-binary", f"@{lab.file(content)}", f"https://{API}/"]).ok()
    seen = lab.origin.wait()
    assert (seen.header("Authorization"), seen.body == content) == (f"Bearer {VALUE}", True)


def test_trace_gets_no_value(lab: Lab, guest: Guest) -> None:
    Client(guest).ask("/", {"X": guest.env["KEY"]}, method="TRACE")
    assert lab.origin.wait().header("X") == guest.env["KEY"]


def test_plain_http_gets_only_a_value_that_asks_for_no_identity(lab: Lab, guest: Guest) -> None:
    answer = Client(guest, tls=False).ask("/echo", {"A": guest.env["KEY"], "B": guest.env["PLAIN"]})
    assert [lab.origin.wait().header(name) for name in "AB"] == [
        guest.env["KEY"], "plain-value-0004"]
    assert answer.json()["headers"]["b"] == guest.env["PLAIN"]


@pytest.mark.parametrize("tls", [True, False])
def test_an_address_of_the_guests_choosing_gets_no_value(lab: Lab, guest: Guest, tls: bool) -> None:
    """This origin even shows a valid certificate for the name."""
    guest.resolve(API)
    answer = Client(guest, tls=tls, address=plan.OTHER).ask("/", {"X": guest.env["PLAIN"]})
    assert answer.status == 403
    assert not lab.origin.requests


@pytest.mark.parametrize("verify, identity, status", [
    (True, True, 502), (False, True, 403), (False, False, 200)])
def test_an_unverified_origin_gets_a_value_only_if_both_settings_allow(
        lab: Lab, verify: bool, identity: bool, status: int) -> None:
    name = "shady.example.com"
    lab.origin.listen(lab.world, lab.name(name), certificate=Authority().issue(name))
    guest = guest_with(lab, secret(hosts=["*.example.com"], require_tls_identity=identity),
                       tls={"scoped_verify_upstream": [{"pattern": name, "verify": verify}]})
    assert Client(guest, name).ask("/", {"X": guest.env["KEY"]}).status == status
    assert [each.header("X") for each in lab.origin.requests] == [VALUE] * (status == 200)


def test_a_value_that_no_header_can_carry_stops_the_request(lab: Lab) -> None:
    guest = guest_with(lab, secret(value="bell-\a-0123456789"))
    answer = Client(guest).ask("/", {"X": guest.env["KEY"]})
    assert (answer.status, answer.json()["code"]) == (502, "secret_unfit")
    assert not lab.origin.requests


def test_a_rule_injects_its_header_over_https_only(lab: Lab) -> None:
    inject = [{"header": "Authorization", "secret": "injected-0123456789",
               "format": "Bearer ${SECRET}"}, {"header": "X-Key", "secret": {"ref": "KEY"}}]
    guest = guest_with(lab, secret(), rules=[
        {"name": "chat", "match": {"host": API, "path": "/echo"},
         "action": {"allow": True, "inject": inject}},
        {"name": "rest", "match": {"host": API}, "action": {"allow": True}}])
    mine = {"authorization": "mine", "AUTHORIZATION": "mine too"}
    echoed = Client(guest).ask("/echo", mine).json()["headers"]
    Client(guest).ask("/else", mine)
    Client(guest, tls=False).ask("/echo", mine)
    assert [(each.header("Authorization"), each.header("X-Key")) for each in lab.origin.requests] \
        == [("Bearer injected-0123456789", VALUE), *[("mine, mine too", None)] * 2]
    assert (echoed["authorization"], echoed["x-key"]) == ("Bearer REDACTED", guest.env["KEY"])
    assert "KEY" in lab.syslog.wait(event="request", rule="chat", scheme="https")["secrets"]


def test_injected_settings_are_not_taken_for_secrets_in_the_reply(lab: Lab) -> None:
    headers = {"X-Version": "1", "Accept": "application/json", "X-Key": "e2b-0123456789"}
    guest = lab.guest(policy={"rules": {API: [{"transform": {"headers": headers}}]}})
    answer = Client(guest).ask("/echo")
    assert [lab.origin.wait().header(name) for name in headers] == list(headers.values())
    assert [answer.json()["headers"][name.lower()] for name in headers] == [
        "1", "application/json", "REDACTED"]


def rotate(lab: Lab, guest: Guest, value: str) -> None:
    lab.policyctl(["secret", "set", guest.name, "KEY"], input=value + "\n").ok()


def test_rotation_reaches_open_connections_and_outlives_secretd(lab: Lab) -> None:
    def sent() -> Optional[str]:
        answer = client.ask("/both", {"X": holder})
        if answer.status != 200:
            return None
        assert answer.body.decode() == f"{holder} {holder}"
        return lab.origin.requests[-1].header("X")

    lab.origin.routes["/both"] = lambda request: Reply(f"{VALUE} {request.header('X')}".encode())
    guest = guest_with(lab, secret())
    client, holder = Client(guest), guest.env["KEY"]
    assert sent() == VALUE
    rotate(lab, guest, "the-second-value")
    assert sent() == "the-second-value"
    os.kill(guest.pids()["secretd"], signal.SIGKILL)
    assert wait_for(sent) == "the-second-value"


def test_an_open_reply_is_scrubbed_of_its_own_value_and_the_newest(lab: Lab) -> None:
    def events(request: Request) -> Iterator[bytes]:
        yield b"ready\n"
        rotated.wait(30)
        yield f"{request.header('X')} value-number-000003\n".encode()

    rotated = threading.Event()
    lab.origin.routes["/events"] = lambda request: Reply(events(request))
    guest = guest_with(lab, secret())
    reply = Client(guest).begin("/events", {"X": guest.env["KEY"]})
    assert reply.readline() == b"ready\n"
    for number in 1, 2, 3:
        rotate(lab, guest, f"value-number-{number:06}")
    rotated.set()
    assert reply.read().decode().split() == [guest.env["KEY"]] * 2


def peak(pid: int) -> int:
    return int(proc_fields(pid)["VmHWM"].split()[0]) * 1024


@pytest.mark.unsanitized
def test_256_secrets_of_16_kib_are_locked_within_a_users_limit(lab: Lab) -> None:
    values = [hashlib.shake_128(bytes([n])).hexdigest(8192) for n in range(256)]
    policy = lab.file({"secrets": [secret(f"K{n}", value) for n, value in enumerate(values)]})
    command = f'curl -sS https://{API}/echo -H "X: $K255$K0"; echo $K255$K0; exec sleep 60'
    run = lab.host.start(["prlimit", f"--memlock={8 * MIB}", "policyctl", "run", "--name", "many",
                          "--policy", policy, "--", "sh", "-c", command], user="alice", stdout=-1)
    assert run.stdout
    assert json.loads(run.stdout.readline())["headers"]["x"].encode() == run.stdout.readline()[:-1]
    assert lab.origin.wait().header("X") == values[255] + values[0]
    pid = lab.sandbox("many", "alice").pids()["secretd"]
    assert 4 * MIB <= int(proc_fields(pid)["VmLck"].split()[0]) * 1024 < 5 * MIB
    assert peak(pid) < 32 * MIB


@pytest.mark.unsanitized
def test_a_body_of_placeholders_is_expanded_as_the_origin_reads(lab: Lab) -> None:
    def count(sock: socket.socket, head: dict[str, str]) -> None:
        left = int(head["content-length"])
        while left:
            left -= len(sock.recv(MIB))
        sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nX: %s\r\n\r\n"
                     % head["content-length"].encode())

    name = raw_origin(lab, "sink.example.com", count)
    value = hashlib.shake_128().hexdigest(8192)
    guest = guest_with(lab, secret(value=value, hosts=[name], placeholder="@@@@@@@@",
                                   injection=EVERYWHERE))
    assert Client(guest, name).ask("/", body=b"@" * 65536).headers["X"] == str(128 * MIB)
    assert Client(guest, name).ask("/", {"X": "@" * 8 * 17}).status == 431
    assert peak(guest.pids()["secretd"]) < 32 * MIB


@pytest.mark.parametrize("mebibytes", [200, pytest.param(10240, marks=pytest.mark.slow)])
@pytest.mark.unsanitized
def test_a_large_upload_leaves_memory_flat(lab: Lab, mebibytes: int) -> None:
    def swallow(sock: socket.socket, _: dict[str, str]) -> None:
        total, tail = 0, b""
        with sock.makefile("rb") as stream:
            while size := int(stream.readline(), 16):
                total, tail = total + size, (tail + stream.read(size + 2)[-202:-2])[-200:]
        sock.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
                     + chunk(b"%d %d" % (total, tail.endswith(VALUE.encode()))) + chunk(b""))

    def upload(count: int) -> dict[str, int]:
        body = [*[block] * count, guest.env["KEY"].encode()]
        answer = Client(guest, name).ask("/", body=body)
        assert answer.body == b"%d 1" % (count * MIB + len(VALUE))
        return {daemon: peak(pid) for daemon, pid in guest.pids().items()}

    name, block = raw_origin(lab, "sink.example.com", swallow), os.urandom(MIB)
    guest = guest_with(lab, secret(hosts=[name], injection=EVERYWHERE))
    before, after = upload(8), upload(mebibytes)
    print("peaks before and after:", before, after)
    assert all(after[daemon] - before[daemon] < 4 * MIB for daemon in before)
