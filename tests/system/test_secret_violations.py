"""A placeholder on its way to a host that is not its own."""
import json
import socket
import subprocess
from typing import Callable, Optional

import pytest

from lab import Guest, Lab
from secrets_kit import (API, OTHER, Client, basic, chunk, guest_with, raw_origin, read_chunk,
                         read_head, secret)

MODEL = "api6.example.com"
# The target, the headers and the body.
Parts = tuple[str, dict[str, str], Optional[bytes]]


def percent(text: str) -> str:
    return "".join(f"%{ord(c):02x}" if at % 2 else c for at, c in enumerate(text))


def unicode_escapes(text: str) -> str:
    return "".join(f"\\u{ord(c):04X}" if at % 3 else c for at, c in enumerate(text))


FORMS: dict[str, tuple[str, Callable[[str], Parts]]] = {
    "header": ("header", lambda key: ("/", {"X": f"Bearer {key}"}, None)),
    "header name": ("header", lambda key: ("/", {key: "1"}, None)),
    "basic": ("basic_auth", lambda key: ("/", {"Authorization": basic(f"u:{key}")}, None)),
    "path": ("url", lambda key: (f"/a/{key}/b", {}, None)),
    "encoded query": ("url", lambda key: (f"/?k={percent(key)}", {}, None)),
    "body": ("body", lambda key: ("/", {}, b"." * 100000 + key.encode())),
    "encoded body": ("body", lambda key: ("/", {}, percent(key).encode())),
    "JSON body": ("body", lambda key: ("/", {}, f'["{unicode_escapes(key)}"]'.encode())),
}


@pytest.fixture(scope="module")
def guest(module_lab: Lab) -> Guest:
    return guest_with(
        module_lab, secret(), secret("MODEL", "model-key-000001", [MODEL]),
        secret("QUIET", "quiet-value-0002", on_violation="block"),
        secret("FREE", "free-value-00003", on_violation={"passthrough": [OTHER]}),
        secret("SHORT", "short-value-0004", placeholder="ph-token"),
        secret("LONG", "long-value-00005", [MODEL], placeholder="ph-token-2"))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_blocked_and_logged(lab: Lab, form: str) -> None:
    guest = guest_with(lab, secret())
    place, make = FORMS[form]
    answer = Client(guest, OTHER).ask(*make(guest.env["KEY"]))
    assert (answer.status, answer.json()["code"]) == (403, "secret_violation")
    record = json.dumps(lab.syslog.wait(event="secret", verdict="block", name=OTHER))
    assert "KEY" in record and place in record
    lab.syslog.wait(event="request", id=answer.json()["id"], status=403)
    assert not lab.origin.requests


def test_plain_http_and_http2_are_watched_too(lab: Lab, guest: Guest) -> None:
    for url in f"http://{OTHER}/", f"--http2 https://{OTHER}/":
        assert "secret_violation" in guest.run(f'curl -sS -d "$KEY" {url}').ok()
    assert not lab.origin.requests


def test_a_trailer_is_watched(lab: Lab, guest: Guest) -> None:
    sock = Client(guest, OTHER).sock
    sock.sendall(f"POST / HTTP/1.1\r\nHost: {OTHER}\r\nTransfer-Encoding: chunked\r\n\r\n"
                 f"1\r\na\r\n0\r\nX: {guest.env['KEY']}\r\n\r\n".encode())
    assert " 403 " in read_head(sock)[""]
    assert not lab.origin.requests


def test_nothing_waits_and_a_split_placeholder_resets_a_begun_reply(lab: Lab, guest: Guest) -> None:
    def echo(sock: socket.socket, _: dict[str, str]) -> None:
        sock.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        while True:
            sock.sendall(chunk(read_chunk(sock)))

    name = raw_origin(lab, "stream.example.com", echo)
    sock, text = Client(guest, name).sock, percent(guest.env["KEY"]).encode()
    sock.sendall(f"POST / HTTP/1.1\r\nHost: {name}\r\nTransfer-Encoding: chunked\r\n\r\n".encode())
    read_head(sock)
    for byte in text[:-1]:
        sock.sendall(chunk(bytes([byte])))
        assert read_chunk(sock) == bytes([byte])
    sock.sendall(chunk(text[-1:]))
    with pytest.raises(ConnectionError):
        read_chunk(sock)
    lab.syslog.wait(event="flow", verdict="closed", name=name, reset=True)


def test_a_transcript_may_quote_another_services_placeholder(lab: Lab, guest: Guest) -> None:
    transcript = json.dumps({"env": f"KEY={guest.env['KEY']}"}).encode()
    assert Client(guest, MODEL).ask("/", {"X": guest.env["MODEL"]}, transcript).status == 200
    assert (lab.origin.wait().header("X"), lab.origin.wait().body) == (
        "model-key-000001", transcript)
    assert Client(guest, MODEL).ask("/", {"X": guest.env["KEY"]}).status == 403


def test_a_placeholder_inside_a_longer_one_is_no_violation(lab: Lab, guest: Guest) -> None:
    assert Client(guest, MODEL).ask("/", {"X": "ph-token-2"}).status == 200
    assert Client(guest, MODEL).ask("/", {"X": "ph-token-3"}).status == 403
    assert Client(guest, API).ask("/", {"X": "ph-token-2"}).status == 403
    assert [each.header("X") for each in lab.origin.requests] == ["long-value-00005"]


def test_block_writes_no_record_of_its_own(lab: Lab, guest: Guest) -> None:
    answer = Client(guest, OTHER).ask("/quiet", {"X": guest.env["QUIET"]})
    assert answer.status == 403
    lab.syslog.wait(event="request", id=answer.json()["id"])
    assert not lab.syslog.records(lambda record: "QUIET" in json.dumps(record), event="secret")


def test_passthrough_lets_the_placeholder_reach_its_listed_hosts(lab: Lab, guest: Guest) -> None:
    assert Client(guest, MODEL).ask("/", {"X": guest.env["FREE"]}).status == 403
    assert Client(guest, OTHER).ask("/", {"X": guest.env["FREE"]}).status == 200
    assert [each.header("X") for each in lab.origin.requests] == [guest.env["FREE"]]


def test_terminate_kills_the_command_whatever_else_is_in_the_request(lab: Lab) -> None:
    policy = {"secrets": [secret("QUIET", "quiet-value-0002", on_violation="block"),
                          secret(on_violation="block-and-terminate")]}
    result = lab.run("", f'curl -s https://{OTHER}/$QUIET -H "X: $KEY"; sleep 50; echo survived',
                     policy=policy)
    assert result.status != 0 and "survived" not in result.out
    lab.syslog.wait(event="secret", name=OTHER)
    assert not lab.origin.requests


def test_terminate_kills_the_owner(lab: Lab) -> None:
    guest = guest_with(lab, secret(on_violation="block-and-terminate"))
    owner = lab.host.start(["sleep", "50"], stdout=subprocess.DEVNULL)
    guest.ctl("own", [owner.pid]).ok()
    guest.start(f'curl -s https://{OTHER}/ -H "X: $KEY"')
    assert owner.wait(30) == -9
