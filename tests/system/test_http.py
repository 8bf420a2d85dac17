"""HTTP through interception, with and without a secret on the host."""
import contextlib
import hashlib
import os
import queue
import socket
import ssl
import struct
import subprocess
import threading
import time
from typing import Iterator

import pytest

from lab import Guest, Lab, Reply, proc_fields, wait_for
from proxied import (OK, WAYS, Http2, answering, ask, decrypting_guest, head, http2, read_all,
                     read_until, refusal, reply_on, site, way_flags)

API = "api.example.com"
PAIRINGS = [(client, host) for client in ("--http1.0", "--http1.1", "--http2")
            for host in ("www.example.com", "h1.example.com")]
UPGRADE = ("Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13")
SWITCH = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(scope="module", params=WAYS)
def guest(module_lab: Lab, request: pytest.FixtureRequest) -> Guest:
    return decrypting_guest(module_lab, request.param)


@pytest.mark.parametrize("client, host", PAIRINGS)
def test_bodies_pass_whole_in_every_pairing(lab: Lab, guest: Guest, client: str, host: str) -> None:
    content = os.urandom(5_000_000)
    url = f"https://{host}/upload/pairing"
    guest.run(["curl", "-fsS", client, "-T", lab.file(content), url]).ok()
    assert guest.run(["curl", "-fsS", client, url]).data == content
    seen = guest.run(["curl", "-fsS", client, "-w", "%{http_version}", f"https://{host}/protocol"])
    assert seen.ok().split() == ["HTTP/1.1" if host.startswith("h1") else "HTTP/2.0",
                                 "2" if client == "--http2" else "1.1"]


@pytest.mark.parametrize("flags", [[], ["--h1"]])
@pytest.mark.parametrize("host", ["www.example.com", "h1.example.com"])
def test_many_requests_at_once_all_succeed(guest: Guest, flags: list[str], host: str) -> None:
    out = guest.run(["h2load", *flags, "-n", 1000, "-c", 10, "-m", 10, f"https://{host}/"]).ok()
    assert "1000 succeeded" in out and "1000 2xx" in out


@pytest.mark.parametrize("way", WAYS)
def test_h2c_with_prior_knowledge_is_judged_as_http(lab: Lab, way: str) -> None:
    guest = lab.guest(way_flags(way), env={"KEY": "sk-the-real-value"})
    assert guest.run(["nghttp", "http://www.example.com:8080/protocol"]).ok() == "HTTP/2.0\n"
    lab.syslog.wait(event="request", path="/protocol", port=8080)


def test_origin_connections_are_shared_between_the_guests(lab: Lab, guest: Guest) -> None:
    for _ in range(3):
        assert ask(guest.connect_tls(API), head(API))[0] == 200
    assert len({request.connection for request in lab.origin.requests}) == 1


def test_path_and_headers_arrive_as_written(lab: Lab, guest: Guest) -> None:
    target = "/@scope%2fpkg/a%2Fb/../c//d?x=%20&y"
    fields = [("X-b", "2,  1"), ("HOST", API), ("x-A", ""), ("content-LENGTH", "2"), ("X-b", "0")]
    lines = [f"PROPFIND {target} HTTP/1.1", "Connection: x-hop", "X-Hop: 1",
             *(f"{name}: {value}" for name, value in fields), "", "hi"]
    assert ask(guest.connect_tls(API), "\r\n".join(lines).encode())[0] == 200
    seen = lab.origin.wait()
    assert (seen.method, seen.target, seen.body) == ("PROPFIND", target, b"hi")
    assert [field for field in seen.headers if field[0].lower() != "accept-encoding"] == fields


def test_http2_cookie_crumbs_reach_http1_as_one_header(lab: Lab, guest: Guest) -> None:
    client = http2(guest, API)
    client.finished(client.request(API, fields=[("cookie", "a=1"), ("cookie", "b=2")]))
    assert lab.origin.wait().header("cookie") == "a=1; b=2"


def test_pipelined_requests_are_answered_in_order_after_a_half_close(guest: Guest) -> None:
    sock = guest.connect(API, 80)
    sock.sendall(b"".join(head(API, f"GET /echo?{n} HTTP/1.1") for n in range(50)))
    sock.shutdown(socket.SHUT_WR)
    replies = read_all(sock).split(b"HTTP/1.1 200 ")[1:]
    assert [b'/echo?%d"' % n in reply for n, reply in enumerate(replies)] == [True] * 50


def test_http_1_0_needs_no_host_and_gets_no_chunks(lab: Lab, guest: Guest) -> None:
    lab.origin.routes["/"] = lambda _: Reply([b"one\n", b"two\n"])
    sock = guest.connect_tls(API)
    sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert read_all(sock).endswith(b"\r\n\r\none\ntwo\n")


@pytest.mark.parametrize("method, status, length",
                         [("HEAD", 200, "7"), ("GET", 304, "7"), ("GET", 204, None)])
def test_replies_without_a_body_keep_their_length(lab: Lab, guest: Guest, method: str, status: int,
                                                  length: str) -> None:
    declared = f"Content-Length: {length}\r\n" if length else ""
    name = site(lab, answering(f"HTTP/1.1 {status} Fine\r\n{declared}\r\n".encode()))
    sock = guest.connect_tls(name)
    for _ in range(2):
        sock.sendall(head(name, f"{method} / HTTP/1.1"))
        reply = reply_on(sock, method)
        assert (reply.status, reply.getheader("Content-Length")) == (status, length)


def test_interim_replies_are_relayed(lab: Lab, guest: Guest) -> None:
    def origin(sock: socket.socket) -> None:
        read_until(sock)
        sock.sendall(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 100 Go\r\n\r\n")
        read_until(sock, b"body")
        sock.sendall(OK)

    name = site(lab, origin)
    sock = guest.connect_tls(name)
    sock.sendall(head(name, "PUT / HTTP/1.1", "Expect: 100-continue", "Content-Length: 4"))
    assert read_until(sock) == b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
    assert read_until(sock).startswith(b"HTTP/1.1 100 ")
    assert ask(sock, b"body") == (200, b"ok")


def test_a_guest_is_told_to_continue_when_an_http2_origin_ignores_expect(guest: Guest) -> None:
    sock = guest.connect_tls("www.example.com")
    sock.sendall(head("www.example.com", "POST /body HTTP/1.1", "Expect: 100-continue",
                      "Content-Length: 4"))
    assert read_until(sock) == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert ask(sock, b"body") == (200, b"body")


@pytest.mark.parametrize("client", ["--http1.1", "--http2"])
@pytest.mark.parametrize("expect", ["Expect:", "Expect: 100-continue"])
def test_an_early_answer_arrives_whole(lab: Lab, guest: Guest, client: str, expect: str) -> None:
    def origin(sock: socket.socket) -> None:
        read_until(sock)
        sock.sendall(b"HTTP/1.1 401 No\r\nContent-Length: 9\r\nConnection: close\r\n\r\nwho is it")

    got = guest.run(["curl", "-sS", client, "-H", expect, "-T", lab.file(bytes(20_000_000)),
                     "-w", " %{http_code}", f"https://{site(lab, origin)}/"])
    assert got.ok() == "who is it 401"


def test_curl_finishes_when_the_reply_overtakes_a_short_upload(guest: Guest) -> None:
    """It is a race, which curl loses in about one try of two."""
    for _ in range(10):
        assert guest.run("curl -fsS -m 30 --http2 -d x -H 'Transfer-Encoding: chunked' "
                         "https://www.example.com/").ok() == "hello\n"


@pytest.mark.parametrize("client", ["--http1.1", "--http2"])
def test_each_server_sent_event_arrives_at_once(lab: Lab, guest: Guest, client: str) -> None:
    events: "queue.Queue[bytes]" = queue.Queue()
    lab.origin.routes["/"] = lambda _: Reply(iter(events.get, b""))
    curl = guest.start(["curl", "-fsSN", "-m", 30, client, f"https://{API}/"],
                       stdout=subprocess.PIPE)
    assert curl.stdout
    for n in range(3):
        events.put(b"data: %d\n\n" % n)
        assert curl.stdout.read(9) == b"data: %d\n\n" % n
    events.put(b"")
    assert curl.wait() == 0


@pytest.mark.slow
def test_an_event_stream_outlasts_minutes_of_silence(lab: Lab, guest: Guest) -> None:
    def events() -> Iterator[bytes]:
        yield b"data: thinking\n\n"
        time.sleep(130)
        yield b"data: done\n\n"

    lab.origin.routes["/"] = lambda _: Reply(events())
    curls = [guest.start(["curl", "-fsSN", client, f"https://{API}/"], stdout=subprocess.PIPE)
             for client in ("--http1.1", "--http2")]
    for curl in curls:
        assert curl.communicate(timeout=200)[0] == b"data: thinking\n\ndata: done\n\n"
        assert curl.returncode == 0


def test_grpc_streams_both_ways_and_trailers_carry_the_status(lab: Lab, guest: Guest) -> None:
    def origin(sock: socket.socket) -> None:
        server = Http2(sock, client=False)
        server.until(lambda: server.streams)
        call = server.streams[1]
        server.h2.send_headers(1, [(":status", "200"), ("x-te", call.headers["te"])])
        for n in range(3):
            server.until(lambda: call.data.count(b"\n") > n)
            server.h2.send_data(1, b"pong\n")
        server.finished(1)
        server.h2.send_headers(1, [("grpc-status", "0")], end_stream=True)
        server.until(lambda: 3 in server.streams)
        server.h2.send_headers(3, [(":status", "200"), ("grpc-status", "12")], end_stream=True)
        server.until(lambda: False)

    name = site(lab, origin, "h2")
    client = http2(guest, name)
    call = client.streams[client.request(name, "POST", fields=[("te", "trailers")])]
    for n in range(3):
        client.h2.send_data(1, b"ping\n")
        client.until(lambda: call.data.count(b"pong") > n)
    client.h2.end_stream(1)
    assert client.finished(1).trailers == {"grpc-status": "0"}
    assert call.headers["x-te"] == "trailers"
    assert client.finished(client.request(name, "POST")).headers["grpc-status"] == "12"


def test_trailers_cross_between_versions(lab: Lab, guest: Guest) -> None:
    client = http2(guest, API)
    client.h2.send_data(client.request(API, "POST"), b"body")
    client.h2.send_headers(1, [("x-sum", "1")], end_stream=True)
    client.finished(1)
    assert lab.origin.wait().trailers == [("x-sum", "1")]
    name = site(lab, answering(CHUNKED + b"1\r\na\r\n0\r\nX-Sum: 2\r\n\r\n"))
    client = http2(guest, name)
    assert client.finished(client.request(name)).trailers == {"x-sum": "2"}


def test_a_websocket_upgrades_and_frames_flow(lab: Lab, guest: Guest) -> None:
    def origin(sock: socket.socket) -> None:
        assert b"Upgrade: websocket" in read_until(sock)
        sock.sendall(SWITCH % b"websocket" + b"\x81\x02hi")
        read_until(sock, b"\x81\x82\0\0\0\0yo")
        sock.sendall(b"\x81\x03bye")

    name = site(lab, origin)
    sock = guest.connect_tls(name)
    sock.sendall(head(name, "GET / HTTP/1.1", *UPGRADE))
    assert read_until(sock).startswith(b"HTTP/1.1 101 ")
    assert read_until(sock, b"hi") == b"\x81\x02hi"
    sock.sendall(b"\x81\x82\0\0\0\0yo")
    assert read_all(sock) == b"\x81\x03bye"


def test_after_a_declined_upgrade_requests_are_still_judged(lab: Lab, guest: Guest) -> None:
    sock = guest.connect_tls(API)
    sock.sendall(head(API, "GET / HTTP/1.1", *UPGRADE) + head("other.example.com"))
    assert read_until(sock, b"ok\n").startswith(b"HTTP/1.1 200 ")
    assert refusal(sock, b"", 403)["code"] == "host_mismatch"
    assert len(lab.origin.requests) == 1


@pytest.mark.parametrize("asked, granted", [((), b"websocket"), (UPGRADE, b"h2c"),
                                            (("Connection: Upgrade", "Upgrade: h2c"), b"h2c")])
def test_an_unasked_101_or_h2c_opens_no_tunnel(lab: Lab, guest: Guest, asked: tuple[str, ...],
                                               granted: bytes) -> None:
    name = site(lab, answering(SWITCH % granted))
    body = refusal(guest.connect_tls(name), head(name, "GET / HTTP/1.1", *asked), 502)
    assert "not asked for" in body["reason"]


def test_a_cancelled_download_closes_its_origin_connection(lab: Lab, guest: Guest) -> None:
    closed = threading.Event()

    def origin(sock: socket.socket) -> None:
        if read_until(sock).startswith(b"GET /next"):
            return sock.sendall(OK)
        sock.sendall(CHUNKED + b"2\r\na\n\r\n")
        with contextlib.suppress(OSError):
            assert not sock.recv(1)
        closed.set()

    name = site(lab, origin)
    client = http2(guest, name)
    download = client.streams[client.request(name)]
    client.until(lambda: download.data)
    client.h2.reset_stream(1)
    assert client.finished(client.request(name, path="/next")).data == b"ok"
    wait_for(closed.is_set)


def test_a_silent_origin_learns_that_the_guest_gave_up(lab: Lab, guest: Guest) -> None:
    closed = threading.Event()

    def origin(sock: socket.socket) -> None:
        read_until(sock)
        sock.sendall(CHUNKED)
        with contextlib.suppress(OSError):
            assert not sock.recv(1)
        closed.set()

    name = site(lab, origin)
    with guest.connect_tls(name) as sock:
        sock.sendall(head(name))
        read_until(sock)
    wait_for(closed.is_set, timeout=5)


def test_a_tls_guest_that_only_shuts_down_gets_its_reply(guest: Guest) -> None:
    sock = guest.connect_tls(API)
    sock.sendall(head(API))
    socket.socket.shutdown(sock, socket.SHUT_WR)
    assert read_all(sock).endswith(b"\r\n\r\nok\n")


@pytest.mark.parametrize("method, status, times", [("GET", 200, 2), ("POST", 502, 1)])
def test_only_a_safe_request_is_sent_again_when_a_kept_connection_dies(
        lab: Lab, guest: Guest, method: str, status: int, times: int) -> None:
    heads = []

    def origin(sock: socket.socket) -> None:
        heads.append(read_until(sock))
        sock.sendall(OK)
        heads.append(read_until(sock))

    name = site(lab, origin)
    sock = guest.connect_tls(name)
    assert ask(sock, head(name))[0] == 200
    assert ask(sock, head(name, f"{method} /second HTTP/1.1"))[0] == status
    assert sum(b"/second" in seen for seen in heads) == times


def test_a_post_succeeds_after_the_origin_closed_an_idle_connection(lab: Lab, guest: Guest) -> None:
    noticed = threading.Semaphore(0)

    def origin(sock: socket.socket) -> None:
        read_until(sock)
        sock.sendall(OK)
        assert isinstance(sock, ssl.SSLSocket)
        sock.unwrap()
        noticed.release()

    name = site(lab, origin)
    sock = guest.connect_tls(name)
    for _ in range(2):
        assert ask(sock, head(name, "POST / HTTP/1.1")) == (200, b"ok")
        assert noticed.acquire(timeout=30)


def test_a_stream_that_the_origin_refused_is_sent_again(lab: Lab, guest: Guest) -> None:
    def origin(sock: socket.socket) -> None:
        server = Http2(sock, client=False)
        server.until(lambda: 1 in server.streams and server.streams[1].ended)
        server.h2.reset_stream(1, error_code=7)
        server.until(lambda: 3 in server.streams)
        server.h2.send_headers(3, [(":status", "200")])
        server.h2.send_data(3, server.finished(3).data, end_stream=True)
        server.until(lambda: False)

    name = site(lab, origin, "h2")
    request = head(name, "POST / HTTP/1.1", "Content-Length: 4") + b"body"
    assert ask(guest.connect_tls(name), request) == (200, b"body")


@pytest.mark.parametrize("client", ["--http1.0", "--http1.1", "--http2"])
@pytest.mark.parametrize("start", [CHUNKED + b"2\r\na\n\r\n", b"HTTP/1.1 200 OK\r\n\r\na\n"])
def test_a_reply_cut_short_never_ends_cleanly(lab: Lab, guest: Guest, client: str,
                                              start: bytes) -> None:
    begun = threading.Event()

    def origin(sock: socket.socket) -> None:
        read_until(sock)
        sock.sendall(start)
        begun.wait(30)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    url = f"https://{site(lab, origin)}/"
    curl = guest.start(["curl", "-sN", "-m", 30, client, url], stdout=subprocess.PIPE)
    assert curl.stdout and curl.stdout.read(2) == b"a\n"
    begun.set()
    assert curl.wait() in (56, 92)


@pytest.mark.parametrize("fields, status, reason", [
    (("Content-Length: 1", "Transfer-Encoding: chunked"), 400, "Content-Length"),
    (("Transfer-Encoding: xchunked",), 400, "Transfer-Encoding"),
    (("X-A: 1", " folded"), 400, "folded"),
    (("X-A: " + "a" * 65536,), 431, "max 65536"),
], ids=["both framings", "unknown coding", "folded", "oversized"])
def test_a_malformed_request_is_refused_and_goes_nowhere(
        lab: Lab, guest: Guest, fields: tuple[str, ...], status: int, reason: str) -> None:
    sock = guest.connect_tls(API)
    body = refusal(sock, head(API, "POST / HTTP/1.1", *fields) + head(API), status)
    assert reason in body["reason"]
    assert read_all(sock) == b"" and not lab.origin.requests
    lab.syslog.wait(event="request", status=status)


def test_a_reply_with_ambiguous_framing_becomes_a_502(lab: Lab, guest: Guest) -> None:
    name = site(lab, answering(OK.replace(b"\r\n\r\n", b"\r\nTransfer-Encoding: chunked\r\n\r\n")))
    assert refusal(guest.connect_tls(name), head(name), 502)["code"] == "bad_reply"


@pytest.mark.parametrize("fields, status", [([("x-a", "a" * 1000)] * 70, "431"),
                                            ([("host", "other.example.com")], "400")])
def test_a_bad_http2_head_ends_its_stream_only(lab: Lab, guest: Guest,
                                               fields: list[tuple[str, str]], status: str) -> None:
    client = http2(guest, API)
    assert client.finished(client.request(API, fields=fields)).headers[":status"] == status
    assert client.finished(client.request(API)).data == b"ok\n"
    assert len(lab.origin.requests) == 1


def test_a_flood_of_cancelled_streams_ends_that_connection_only(guest: Guest) -> None:
    client = http2(guest, "www.example.com")
    for _ in range(2000):
        client.h2.reset_stream(client.request("www.example.com"))
    with pytest.raises(OSError) as ended:
        client.flush()
        read_all(client.sock)
        raise ConnectionAbortedError
    assert not isinstance(ended.value, TimeoutError)
    assert ask(guest.connect_tls(API), head(API))[0] == 200


@pytest.mark.parametrize("request_bytes, code", [
    (head("other.example.com"), "host_mismatch"),
    (head(API, f"CONNECT {API}:443 HTTP/1.1"), "connect_refused"),
])
def test_another_host_or_connect_gets_a_403_that_names_its_record(
        lab: Lab, guest: Guest, request_bytes: bytes, code: str) -> None:
    sock = guest.connect_tls(API)
    assert ask(sock, head(API))[0] == 200
    body = refusal(sock, request_bytes, 403)
    assert body["code"] == code and len(lab.origin.requests) == 1
    assert lab.syslog.wait(id=body["id"])["verdict"] == "forbid"


def test_each_request_gets_one_record_without_its_query(lab: Lab, guest: Guest) -> None:
    sock = guest.connect_tls(API)
    ask(sock, head(API, "POST /first?private HTTP/1.1", "Content-Length: 5") + b"12345")
    ask(sock, head(API, "GET /last HTTP/1.1"))
    lab.syslog.wait(event="request", path="/last")
    [record] = lab.syslog.records(event="request", method="POST", name=API)
    assert [record[key] for key in ("path", "status", "bytes_sent", "bytes_received")] == [
        "/first", 200, 5, 3]


def peak_memory(guest: Guest) -> int:
    pids = guest.pids()
    return max(int(proc_fields(pids[name], "status")["VmHWM"].split()[0]) * 1024
               for name in WAYS if name in pids)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.unsanitized
def test_memory_does_not_follow_the_size_of_a_body(lab: Lab, way: str) -> None:
    """An origin may be 8 MiB ahead. A queue spans twice its content, and is copied to grow."""
    guest = decrypting_guest(lab, way)
    content = os.urandom(1 << 20) * 128
    url = "https://www.example.com/upload/large"
    guest.run(["curl", "-fsS", "https://www.example.com/"]).ok()
    before = peak_memory(guest)
    guest.run(["curl", "-fsS", "--http1.1", "-T", lab.file(content), url]).ok()
    digest = guest.run(f"curl -fsS {url} | md5sum").ok()
    assert digest.split()[0] == hashlib.md5(content).hexdigest()
    assert peak_memory(guest) - before < 32 << 20
