"""Limits of postern(7) at their edges. test_floods.py has the tables that a guest can fill, and
test_policy_document.py the limits of a policy."""
import gzip
import json
import re
import socket
import struct
import time

import pytest

from lab import Lab, Reply, wait_for
from proxied import WAYS, Http2, decrypting_guest, http2, site
from secrets_kit import API, Client, guest_with, secret

MIB = 1 << 20
HEAD_MAX, FIELDS_MAX, STREAMS_MAX, REQUESTS_MAX = 65536, 1024, 256, 16384
LABEL_FRAME = len('"a":"",')


@pytest.mark.parametrize("arguments, most, complaint", [
    ("{letters}", 48, "48"),
    ("box --slot {number}", 65535, "0 to 65535"),
    ("box --mtu {number}", 65520, "65520"),
    ("box --label a={letters}", 2048 - LABEL_FRAME, "got 2049, max 2048"),
], ids=["name", "slot", "MTU", "labels"])
def test_add_takes_the_most_and_refuses_one_more(lab: Lab, arguments: str, most: int,
                                                 complaint: str) -> None:
    lab.posternd()
    past, last = (arguments.format(number=n, letters="x" * n).split() for n in (most + 1, most))
    refused = lab.policyctl(["add", *past, "--stream", lab.tmp / "link"])
    assert refused.status != 0 and complaint in refused.err
    lab.add([*last[1:], "--stream", lab.tmp / "link"], name=last[0])


@pytest.mark.parametrize("way", WAYS)
def test_an_http2_head_has_the_limits_of_an_http1_one(lab: Lab, way: str) -> None:
    client = http2(decrypting_guest(lab, way), API)
    pseudo = len(f":methodGET:schemehttps:authority{API}:path/")

    def refusal(fields: list[tuple[str, str]]) -> str:
        stream = client.finished(client.request(API, fields=fields))
        return "" if stream.headers[":status"] == "200" else str(json.loads(stream.data)["reason"])

    def of_size(size: int) -> list[tuple[str, str]]:
        return [("a", "a" * 32767), ("b", "b" * (size - 32768 - pseudo - 1))]

    assert refusal(of_size(HEAD_MAX)) == refusal([("a", "")] * (FIELDS_MAX - 4)) == ""
    assert "size: got 65537, max 65536" in refusal(of_size(HEAD_MAX + 1))
    assert "fields: got 1025, max 1024" in refusal([("a", "")] * (FIELDS_MAX - 3))
    assert len(lab.origin.requests) == 2


def silent_site(lab: Lab, origins: list[Http2]) -> str:
    """An HTTP/2 origin that takes every request and answers none."""
    def listen(sock: socket.socket) -> None:
        origins.append(origin := Http2(sock, client=False))
        origin.until(lambda: False)

    return site(lab, listen, "h2")


def held(origins: list[Http2]) -> int:
    return sum(len(origin.streams) for origin in origins)


def test_one_stream_too_many_is_refused_and_the_others_go_on(lab: Lab) -> None:
    origins: list[Http2] = []
    name = silent_site(lab, origins)
    client = http2(decrypting_guest(lab, "tlsd"), name)
    # It has not read our settings yet, so it does not know of the limit.
    numbers = [client.request(name) for _ in range(STREAMS_MAX + 1)]
    assert client.finished(numbers.pop()).reset
    wait_for(lambda: held(origins) == STREAMS_MAX)
    assert not any(client.streams[number].reset for number in numbers)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_one_open_request_too_many_is_refused_with_the_count(lab: Lab, way: str) -> None:
    origins: list[Http2] = []
    guest, name = decrypting_guest(lab, way), silent_site(lab, origins)
    for count in range(STREAMS_MAX, REQUESTS_MAX + 1, STREAMS_MAX):
        client = http2(guest, name)
        for _ in range(STREAMS_MAX):
            client.request(name)
        client.flush()
        wait_for(lambda: held(origins) == count, f"{count} requests")
    answer = Client(guest).ask()
    assert answer.status == 503 and "got 16385, max 16384" in answer.json()["reason"]
    client.sock.close()
    wait_for(lambda: Client(guest).ask().status == 200)


def test_a_compressed_grpc_message_is_decoded_up_to_16_mib(lab: Lab) -> None:
    guest = guest_with(lab, secret())

    def fetch(size: int) -> bytes:
        message = gzip.compress(bytes(size), 1)
        lab.origin.routes["/"] = lambda _: Reply(
            [struct.pack(">BI", 1, len(message)) + message],
            headers=[("Content-Type", "application/grpc"), ("Grpc-Encoding", "gzip")])
        return guest.run(f"curl -s https://{API}/").data

    assert fetch(16 * MIB) == struct.pack(">BI", 0, 16 * MIB) + bytes(16 * MIB)
    assert len(fetch(16 * MIB + 1)) < 1000
    lab.syslog.wait(lambda record: re.search("gRPC.*exceeds 16 MiB", record["reason"]),
                    event="request")


@pytest.mark.slow
def test_a_udp_flow_ends_after_two_silent_minutes(lab: Lab) -> None:
    guest = lab.guest("--net public")
    server = lab.world.listen(lab.address(), udp=True)
    start = time.monotonic()
    guest.connect(*server.getsockname(), udp=True).send(b"hello")
    assert server.recv(10) == b"hello"
    wait_for(lambda: lab.syslog.records(protocol="udp", verdict="closed"), "its end", 150)
    assert time.monotonic() - start > 119
