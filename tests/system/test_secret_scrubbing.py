"""However an origin echoes a value, the guest gets the placeholder."""
import gzip
import json
import os
import socket
import struct
import urllib.parse
import zlib
from typing import Callable, Iterator

import pytest

from lab import Guest, Lab, Reply, Request, proc_fields
from secrets_kit import (API, AWKWARD, EVERYWHERE, NGINX, OTHER, VALUE, Client, basic, chunk,
                         guest_with, raw_origin, read_chunk, read_head, receive, receive_all,
                         secret)

RAW = "raw.example.com"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"
UPGRADE = ("Connection: Upgrade\r\nUpgrade: websocket\r\n"
           "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n")
CODINGS: dict[str, tuple[str, Callable[[bytes], bytes]]] = {
    "gzip": ("gzip", gzip.compress),
    "two members": ("GZIP", lambda data: gzip.compress(data[:-20]) + gzip.compress(data[-20:])),
    "deflate": ("deflate", zlib.compress),
    "bare deflate": ("identity, deflate", lambda data: zlib.compress(data, wbits=-15)),
}


@pytest.fixture(scope="module")
def guest(module_lab: Lab) -> Guest:
    return guest_with(module_lab, secret(hosts=[API, NGINX, RAW], injection=EVERYWHERE),
                      secret("ALL", AWKWARD, injection=EVERYWHERE),
                      secret("TINY", "tiny-1", [OTHER]))


@pytest.mark.parametrize("flags", ["--http1.1", "--http2", "--http1.1 --compressed",
                                   "--http2 --compressed"])
def test_nginx_echoes_the_placeholder_gzipped_or_not(lab: Lab, guest: Guest, flags: str) -> None:
    out = guest.run(f'curl -sSi {flags} https://{NGINX}/headers -H "Authorization: $KEY"').ok()
    assert out.count(f"uthorization: {guest.env['KEY']}") == 2 and VALUE not in out


def test_each_encoding_of_the_way_out_is_scrubbed(lab: Lab, guest: Guest) -> None:
    holder = guest.env["ALL"]
    lab.origin.routes["/raw"] = lambda request: Reply(b"\n".join(
        [request.target.encode(), str(request.header("Authorization")).encode(), request.body]))
    for kind in "application/json", "application/x-www-form-urlencoded", "text/xml", "text/plain":
        headers = {"Authorization": basic(f"me:{holder}"), "Content-Type": kind}
        answer = Client(guest).ask(f"/raw?k={holder}", headers, holder.encode())
        assert answer.body.decode().split("\n") == [
            f"/raw?k={holder}", headers["Authorization"], holder]
        assert int(answer.headers["Content-Length"]) == len(answer.body)
    assert all(holder.encode() not in request.body for request in lab.origin.requests)


def test_credentials_are_scrubbed_when_the_origin_escapes_or_decodes_them(lab: Lab,
                                                                          guest: Guest) -> None:
    def spellings(request: Request) -> Reply:
        token = str(request.header("Authorization")).split()[1]
        assert "/" in token and token.endswith("=")
        return Reply("\n".join([token.rstrip("="), token.replace("/", "\\/"),
                                urllib.parse.quote(token, safe=""), VALUE]).encode())

    lab.origin.routes["/"] = spellings
    credentials = basic(f"???:{guest.env['KEY']}")
    lines = Client(guest).ask("/", {"Authorization": credentials}).body.decode().split("\n")
    assert [urllib.parse.unquote(line).replace("\\", "") for line in lines] == [
        *[credentials.split()[1]] * 3, guest.env["KEY"]]


def test_interim_replies_the_reason_names_and_trailers_are_scrubbed(lab: Lab, guest: Guest) -> None:
    def talk(sock: socket.socket, head: dict[str, str]) -> None:
        value = head["x"].encode()
        sock.sendall(b"HTTP/1.1 103 %s\r\nLink: <%s>\r\n\r\n" % (value, value)
                     + b"HTTP/1.1 401 bad %s\r\n%s: 1\r\n" % (value, value)
                     + b"Transfer-Encoding: chunked\r\n\r\n"
                     + b"".join(chunk(bytes([byte])) for byte in value)
                     + b"0\r\nX-Trailer: %s\r\n\r\n" % value)

    sock = Client(guest, raw_origin(lab, RAW, talk)).sock
    sock.sendall(f"GET / HTTP/1.1\r\nHost: {RAW}\r\nX: {guest.env['KEY']}\r\nTE: trailers\r\n"
                 "Connection: close\r\n\r\n".encode())
    text = receive_all(sock).decode()
    assert text.count(guest.env["KEY"]) == 6 and VALUE[:12] not in text


@pytest.mark.parametrize("size", [100, 3 << 20])
@pytest.mark.parametrize("coding", CODINGS)
def test_compressed_replies_are_scrubbed(lab: Lab, guest: Guest, coding: str, size: int) -> None:
    name, compress = CODINGS[coding]
    filler = os.urandom(size // 30).hex().encode() * 15
    lab.origin.routes["/"] = lambda request: Reply(compress(filler + VALUE.encode()),
                                                   headers=[("Content-Encoding", name)])
    answer = Client(guest).ask()
    assert answer.body == filler + guest.env["KEY"].encode()
    assert "Content-Encoding" not in answer.headers


def test_only_readable_codings_are_asked_for_and_others_are_a_502(lab: Lab, guest: Guest) -> None:
    client = Client(guest)
    for offer in "br, gzip;q=0.5, zstd, *", "br":
        client.ask("/", {"Accept-Encoding": offer})
    assert [each.header("Accept-Encoding") for each in lab.origin.requests] == [
        "gzip;q=0.5", "identity"]
    for coding, body, code in [("br", b"x", "unreadable_coding"),
                               ("gzip, gzip", b"x", "unreadable_coding"),
                               ("gzip", VALUE.encode(), "bad_coding"),
                               ("gzip", gzip.compress(b"cut")[:-4], "bad_coding")]:
        reply = Reply(body, headers=[("Content-Encoding", coding)])
        lab.origin.routes["/"] = lambda request: reply
        answer = Client(guest).ask()
        assert (answer.status, answer.json()["code"]) == (502, code)


@pytest.mark.unsanitized
def test_a_compression_bomb_is_cut_off_in_bounded_memory(lab: Lab) -> None:
    guest = guest_with(lab, secret())
    bomb = gzip.compress(bytes(4 << 20)) * 1000
    lab.origin.routes["/"] = lambda request: Reply(bomb, headers=[("Content-Encoding", "gzip")])
    result = guest.run(f"curl -s -o /dev/null -w %{{size_download}} https://{API}/")
    assert result.status != 0 and int(result.out) < 32 << 20
    lab.syslog.wait(lambda record: "expands" in record["reason"], event="request")
    assert int(proc_fields(guest.pids()["secretd"])["VmHWM"].split()[0]) < 16 * 1024


def test_lengths_stay_right(lab: Lab, guest: Guest) -> None:
    client, holder = Client(guest, OTHER), guest.env["TINY"].encode()
    for size in 0, 65536 - 6, 1 << 20:
        body = b"." * size + b"tiny-1"
        lab.origin.routes["/"] = lambda request: Reply(body)
        assert client.ask().body == b"." * size + holder
        assert client.ask(method="HEAD").headers["Content-Length"] == str(len(body))


def test_another_hosts_value_is_not_looked_for(lab: Lab, guest: Guest) -> None:
    """Else a guest could test guesses at it against any origin, and short values would corrupt."""
    assert Client(guest).ask("/echo", body=b"tiny-1").json()["body"] == "tiny-1"


def test_ranges_work_but_cannot_cut_a_value_into_pieces(lab: Lab, guest: Guest) -> None:
    before, after = os.urandom(10000), os.urandom(10000)
    (lab.nginx.root / "ranged").write_bytes(before + VALUE.encode() + after)
    whole = before + guest.env["KEY"].encode().ljust(len(VALUE), b"*")[:len(VALUE)] + after
    client, size = Client(guest, NGINX), len(whole)
    for wanted, first, last in [("0-9", 0, 9), ("10003-10010", 10003, 10010),
                                ("9000-10020", 9000, 10020), ("10001-", 10001, size - 1),
                                ("-10020", size - 10020, size - 1), ("5-99999", 5, size - 1),
                                ("-99999", 0, size - 1)]:
        answer = client.ask("/ranged", {"Range": f"bytes={wanted}"})
        assert (answer.status, answer.headers["Content-Range"]) == (
            206, f"bytes {first}-{last}/{size}")
        assert answer.body == whole[first:last + 1]
    for start in size, size * 2:
        assert client.ask("/ranged", {"Range": f"bytes={start}-"}).status == 416
    several = client.ask("/ranged", {"Range": "bytes=10000-10010,10011-10050"})
    assert (several.status, several.body) == (200, before + guest.env["KEY"].encode() + after)


def test_what_a_streaming_echo_holds_back_does_not_depend_on_the_value(lab: Lab) -> None:
    def echo(sock: socket.socket, _: dict[str, str]) -> None:
        sock.sendall(CHUNKED + b"\r\n")
        while True:
            sock.sendall(chunk(read_chunk(sock)))

    def exchange(text: bytes, expected: int) -> bytes:
        sock.sendall(chunk(text))
        data = b""
        while len(data) < expected:
            data += read_chunk(sock)
        return data

    guest = guest_with(lab, secret(hosts=[raw_origin(lab, RAW, echo)]))
    sock, held = Client(guest, RAW).sock, 3 * len(VALUE) - 1
    sock.sendall(f"POST / HTTP/1.1\r\nHost: {RAW}\r\nTransfer-Encoding: chunked\r\n\r\n".encode())
    read_head(sock)
    for guess in VALUE[:1], VALUE[:20], VALUE[:-1], "~" * 20:
        text = guess.encode().rjust(500, b".")
        assert exchange(text, 500 - held) == text[:-held]
        assert exchange(b"\n", held + 1) == text[-held:] + b"\n"


def test_each_event_arrives_at_once(lab: Lab, guest: Guest) -> None:
    def events() -> Iterator[bytes]:
        packer = zlib.compressobj(wbits=31)
        while theirs.recv(1):
            yield packer.compress(f"data: {VALUE}\n\n".encode()) + packer.flush(zlib.Z_SYNC_FLUSH)

    mine, theirs = socket.socketpair()
    lab.origin.routes["/"] = lambda request: Reply(events(), headers=[("Content-Encoding", "gzip")])
    with mine:
        reply, expected = Client(guest).begin(), f"data: {guest.env['KEY']}\n\n".encode()
        for _ in range(3):
            mine.send(b".")
            assert reply.read(len(expected)) == expected


def test_grpc_messages_keep_their_length_and_are_not_held(lab: Lab, guest: Guest) -> None:
    def envelope(message: bytes, flag: int = 0) -> bytes:
        return struct.pack(">BI", flag, len(message)) + message

    def talk(sock: socket.socket, _: dict[str, str]) -> None:
        sock.sendall(CHUNKED + b"Content-Type: application/grpc\r\nGrpc-Encoding: gzip\r\n\r\n")
        while True:
            sock.sendall(chunk(read_chunk(sock)))

    sock = Client(guest, raw_origin(lab, RAW, talk)).sock
    sock.sendall(f"POST / HTTP/1.1\r\nHost: {RAW}\r\nContent-Type: application/grpc\r\n"
                 "Transfer-Encoding: chunked\r\n\r\n".encode())
    read_head(sock)
    sock.sendall(chunk(envelope(f"<{VALUE}>".encode())))
    assert read_chunk(sock) == envelope(f"<{guest.env['KEY']}>".encode())
    sock.sendall(chunk(envelope(gzip.compress(VALUE.encode()), 1)))
    assert read_chunk(sock) == envelope(guest.env["KEY"].encode())


def frame(first: int, payload: bytes) -> bytes:
    size = len(payload)
    length = bytes([size]) if size < 126 else struct.pack(">BQ", 127, size)
    return bytes([first]) + length + payload


def read_frame(sock: socket.socket) -> tuple[int, bytes]:
    first, size = receive(sock, 2)
    if size > 125:
        size = int.from_bytes(receive(sock, 2 if size == 126 else 8), "big")
    return first, receive(sock, size)


def open_websocket(guest: Guest) -> tuple[socket.socket, dict[str, str]]:
    sock = Client(guest, RAW).sock
    sock.sendall(f"GET / HTTP/1.1\r\nHost: {RAW}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
                 "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n"
                 "Sec-WebSocket-Extensions: permessage-deflate\r\n"
                 f"X: {guest.env['KEY']}\r\n\r\n".encode())
    return sock, read_head(sock)


def test_websocket_messages_are_scrubbed_across_fragments(lab: Lab, guest: Guest) -> None:
    def talk(sock: socket.socket, head: dict[str, str]) -> None:
        value = head["x"].encode()
        assert "sec-websocket-extensions" not in head
        sock.sendall(f"HTTP/1.1 101 OK\r\n{UPGRADE}\r\n".encode() + frame(0x81, b"<%s>" % value)
                     + frame(0x01, value[:9]) + frame(0x89, value) + frame(0x80, value[9:])
                     + frame(0x82, filler + value))
        sock.recv(1)

    filler, holder = os.urandom(65536 - 10), guest.env["KEY"].encode()
    raw_origin(lab, RAW, talk)
    sock, head = open_websocket(guest)
    assert " 101 " in head[""]
    assert [read_frame(sock) for _ in range(3)] == [
        (0x81, b"<%s>" % holder), (0x89, holder), (0x81, holder)]
    start, end = read_frame(sock), read_frame(sock)
    assert (start[0], end[0], start[1] + end[1]) == (0x02, 0x80, filler + holder)


def test_a_compressed_websocket_is_refused(lab: Lab, guest: Guest) -> None:
    raw_origin(lab, RAW, lambda sock, _: sock.sendall(
        f"HTTP/1.1 101 OK\r\n{UPGRADE}Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n"
        .encode()))
    sock, head = open_websocket(guest)
    assert " 502 " in head[""]
    assert "extension" in json.loads(receive(sock, int(head["content-length"])))["reason"]
