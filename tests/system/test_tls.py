"""Which TLS is decrypted, what the guest is shown, and which origins are believed."""
import contextlib
import datetime
import json
import socket
import ssl
import struct
import threading
from typing import Optional

import dns.message
import pytest
from cryptography import x509

from lab import Authority, Guest, Lab, plan, wait_for
from proxied import (OK, RULES, WAYS, Http2, answering, ask, decrypting_guest, head, http2,
                     read_all, read_until, refusal, site, way_flags)

API = "api.example.com"


@pytest.fixture(scope="module", params=WAYS)
def guest(module_lab: Lab, request: pytest.FixtureRequest) -> Guest:
    return decrypting_guest(module_lab, request.param)


def leaf(sock: ssl.SSLSocket) -> x509.Certificate:
    return x509.load_der_x509_certificate(sock.getpeercert(True) or b"")


def is_decrypted(lab: Lab, sock: ssl.SSLSocket) -> bool:
    return leaf(sock).issuer != x509.load_pem_x509_certificate(lab.ca.cert.read_bytes()).subject


class ManualClient:
    """A TLS client whose bytes the test sends as it likes."""

    def __init__(self, guest: Guest, name: str, address: str = "") -> None:
        context = ssl.create_default_context(cafile=guest.bundle)
        # This makes the hello as long as a post-quantum one.
        context.set_alpn_protocols([f"{n:0200}" for n in range(9)] + ["http/1.1"])
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self.outgoing, server_hostname=name)
        self.sock = guest.connect(address or name, 443)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with pytest.raises(ssl.SSLWantReadError):
            self.tls.do_handshake()

    def send_hello_in_pieces(self) -> None:
        hello = self.outgoing.read()[5:]
        for at in range(0, len(hello), 97):
            part = hello[at:at + 97]
            record = b"\x16\x03\x01" + struct.pack("!H", len(part)) + part
            self.sock.sendall(record[:3])
            self.sock.sendall(record[3:])

    def receive(self) -> None:
        if not (data := self.sock.recv(1 << 16)):
            raise ConnectionAbortedError
        self.incoming.write(data)

    def ask_with_finished(self, request: bytes) -> bytes:
        while True:
            self.receive()
            with contextlib.suppress(ssl.SSLWantReadError):
                self.tls.do_handshake()
                break
        self.tls.write(request)
        self.sock.sendall(self.outgoing.read())
        while True:
            self.receive()
            with contextlib.suppress(ssl.SSLWantReadError):
                return self.tls.read()


def test_a_split_hello_and_a_request_sent_with_finished_are_served(lab: Lab, guest: Guest) -> None:
    client = ManualClient(guest, API)
    client.send_hello_in_pieces()
    assert client.ask_with_finished(head(API)).startswith(b"HTTP/1.1 200 ")
    assert lab.origin.wait().sni == API


def test_a_split_hello_is_judged_by_its_name_when_it_is_only_relayed(lab: Lab) -> None:
    guest = lab.guest("--net-rule deny@other.example.com,allow@any")
    client = ManualClient(guest, API)
    client.send_hello_in_pieces()
    assert client.ask_with_finished(head(API)).startswith(b"HTTP/1.1 200 ")
    client = ManualClient(guest, "other.example.com", plan.ORIGIN)
    with pytest.raises((ConnectionResetError, BrokenPipeError)):
        client.send_hello_in_pieces()
        client.receive()


@pytest.mark.parametrize("start", [b"", b"\r\n\r\n"])
def test_plain_http_is_judged_by_each_requests_host(lab: Lab, start: bytes) -> None:
    guest = lab.guest("--net-rule deny@other.example.com,allow@any")
    sock = guest.connect(API, 80)
    assert ask(sock, start + head(API))[0] == 200
    with contextlib.suppress(ConnectionResetError):
        assert ask(sock, head("other.example.com"))[0] == 403
    assert len(lab.origin.requests) == 1


@pytest.mark.parametrize("ruled", [False, True])
def test_waiting_for_an_h2c_origin_to_speak_first_escapes_nothing(lab: Lab, ruled: bool) -> None:
    greeted = threading.Event()

    def origin(sock: socket.socket) -> None:
        server = Http2(sock, client=False)
        server.flush()
        greeted.set()
        server.until(lambda: server.streams)
        server.h2.send_headers(1, [(":status", "200")], end_stream=True)
        server.until(lambda: False)

    name = "h2c.example.net"
    lab.world.serve(origin, lab.name(name), 80)
    rules = [{"name": "all", "match": {"host": name}, "action": {"allow": True}}]
    guest = lab.guest(RULES, policy={"rules": rules} if ruled else None)
    client = Http2(guest.connect(name, 80))
    wait_for(lambda: greeted.is_set() if ruled else lab.syslog.records(event="flow", port=80))
    assert client.finished(client.request(name)).headers[":status"] == "200"
    lab.syslog.wait(event="request", name=name)
    with contextlib.suppress(ConnectionResetError):
        assert client.finished(client.request("a.example.org")).headers[":status"] == "403"


@pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])
def test_a_strict_verifier_accepts_the_chain(guest: Guest, version: str) -> None:
    guest.run(["openssl", "s_client", version, "-connect", f"{API}:443", "-CAfile", guest.bundle,
               "-x509_strict", "-purpose", "sslserver", "-verify_hostname", API,
               "-verify_return_error"]).ok()


def test_leaves_are_backdated_and_cached(guest: Guest) -> None:
    first = leaf(guest.connect_tls(API))
    assert first.not_valid_before < datetime.datetime.utcnow() - datetime.timedelta(minutes=59)
    assert leaf(guest.connect_tls(API)) == first


def test_the_cache_keys_are_obeyed(lab: Lab) -> None:
    guest = decrypting_guest(lab, "tlsd", {"cache": {"capacity": 1, "validity_hours": 2}})
    first = leaf(guest.connect_tls(API))
    assert 1 < (first.not_valid_after - datetime.datetime.utcnow()).total_seconds() / 3600 <= 2
    guest.connect_tls("other.example.com")
    assert leaf(guest.connect_tls(API)) != first


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_sessions_resume_on_both_legs(lab: Lab, guest: Guest, version: ssl.TLSVersion) -> None:
    at_origin, at_guest = [], []

    def origin(sock: socket.socket) -> None:
        assert isinstance(sock, ssl.SSLSocket)
        read_until(sock)
        at_origin.append(sock.session_reused)
        sock.sendall(OK.replace(b"OK", b"OK\r\nConnection: close"))

    name = site(lab, origin)
    context = ssl.create_default_context(cafile=guest.bundle)
    context.maximum_version = version
    session: Optional[ssl.SSLSession] = None
    for _ in range(2):
        with context.wrap_socket(guest.connect(name, 443), server_hostname=name,
                                 session=session) as sock:
            request = head(name, "GET / HTTP/1.1", f"X-Key: {guest.env.get('KEY')}")
            assert ask(sock, request)[0] == 200
            at_guest.append(sock.session_reused)
            session = sock.session
    assert at_origin == at_guest == [False, True]


def test_without_sni_host_must_be_the_address_or_pinned_to_it(lab: Lab, guest: Guest) -> None:
    guest.resolve("www.example.com")
    sock = guest.connect_tls(plan.NGINX)
    assert is_decrypted(lab, sock)
    assert ask(sock, head(plan.NGINX))[0] == 200
    assert ask(sock, head("www.example.com"))[0] == 200
    assert refusal(sock, head("unresolved.example.com"), 403)["code"] == "host_mismatch"


@pytest.mark.parametrize("inside", [b"\0\1binary", b"EHLO example.com\r\n", b"\x16\x03\x01\0\1\2"])
def test_decrypted_bytes_that_are_not_http_are_reset(guest: Guest, inside: bytes) -> None:
    sock = guest.connect_tls(API)
    sock.sendall(inside)
    with pytest.raises(ConnectionResetError):
        socket.socket.recv(sock, 1)


def test_other_protocols_pass_untouched_and_are_never_held(lab: Lab, guest: Guest) -> None:
    address = lab.name("opaque.example.net")
    echo = lab.world.serve(lambda sock: sock.sendall(sock.recv(99)), address)
    banner = lab.world.serve(lambda sock: sock.sendall(b"220 hello\r\n"), address)
    for first in b"\0", b"SSH-2.0-test\r\n":
        sock = guest.connect("opaque.example.net", echo)
        sock.sendall(first)
        assert read_all(sock) == first
    assert read_all(guest.connect("opaque.example.net", banner)) == b"220 hello\r\n"


@pytest.mark.parametrize("step", [1, 100])
def test_a_hello_in_sslv2s_format_does_not_escape_decryption(lab: Lab, guest: Guest,
                                                             step: int) -> None:
    """OpenSSL's servers take it for the start of TLS."""
    body = b"\x01\x03\x03" + struct.pack("!3H", 3, 0, 32) + b"\x00\x00\x9c" + bytes(32)
    hello = struct.pack("!H", 0x8000 | len(body)) + body
    name = f"old{step}.example.net"
    lab.world.serve(lambda sock: sock.sendall(sock.recv(99)), lab.name(name), 443)
    sock = guest.connect(name, 443)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with pytest.raises(ConnectionError):
        for at in range(0, len(hello), step):
            sock.sendall(hello[at:at + step])
        sock.recv(1)
    sock = guest.connect(name, 443)
    sock.sendall(b"\x80\x2c\x02")
    assert read_all(sock) == b"\x80\x2c\x02"


@pytest.mark.slow
def test_a_hello_that_stalls_is_reset(guest: Guest) -> None:
    sock = guest.connect(API, 443)
    sock.sendall(b"\x16\x03\x01\x01\0\1")
    with pytest.raises(ConnectionResetError):
        sock.recv(1)


def test_ports_and_bypass_choose_what_is_decrypted(lab: Lab) -> None:
    guest = decrypting_guest(lab, "tlsd", {"intercepted_ports": [8443],
                                           "bypass": ["*.example.com"]})
    inspected = site(lab, answering(OK), port=8443)
    lab.world.serve(answering(OK), lab.name("kept.example.com"), 8443,
                    tls=lab.ca.issue("kept.example.com").context())
    for name, port, decrypted in [(inspected, 8443, True), (site(lab, answering(OK)), 443, False),
                                  ("kept.example.com", 8443, False)]:
        sock = guest.connect_tls(name, port)
        assert is_decrypted(lab, sock) == decrypted
        assert ask(sock, head(f"{name}:{port}")) == (200, b"ok")


@pytest.mark.parametrize("fault, reason", [("unknown", "unable to get local issuer"),
                                           ("expired", "expired"), ("misnamed", "mismatch")])
def test_a_bad_certificate_gives_a_502_that_says_why(lab: Lab, guest: Guest, fault: str,
                                                     reason: str) -> None:
    heads: list[bytes] = []
    certificate = (Authority() if fault == "unknown" else lab.ca).issue(
        "a.example.org" if fault == "misnamed" else "*.example.net",
        days=-1 if fault == "expired" else 1)
    name = site(lab, lambda sock: heads.append(read_until(sock)), certificate=certificate)
    body = refusal(guest.connect_tls(name), head(name), 502)
    assert body["code"] == "origin_untrusted" and reason in body["reason"] and not heads


def test_an_origin_that_speaks_no_tls_gives_a_502(lab: Lab, guest: Guest) -> None:
    def origin(sock: socket.socket) -> None:
        sock.recv(1)
        sock.sendall(OK)

    name = "plain.example.net"
    lab.world.serve(origin, lab.name(name), 443)
    assert refusal(guest.connect_tls(name), head(name), 502)["code"] == "origin_tls_failed"


@pytest.mark.parametrize("key", ["upstream_ca_cert", "scoped_upstream_ca_cert", "verify_upstream",
                                 "scoped_verify_upstream"])
def test_trust_keys_reach_as_far_as_they_say(lab: Lab, key: str) -> None:
    private = Authority()
    names = [site(lab, answering(OK), certificate=private.issue("*.example.net")) for _ in range(2)]
    values = {
        "upstream_ca_cert": [str(private.cert)],
        "scoped_upstream_ca_cert": [{"pattern": names[0], "path": str(private.cert)}],
        "verify_upstream": False,
        "scoped_verify_upstream": [{"pattern": "*.example.net", "verify": True},
                                   {"pattern": names[0], "verify": False}],
    }
    guest = decrypting_guest(lab, "tlsd", {key: values[key]})
    assert [ask(guest.connect_tls(name), head(name))[0] for name in [*names, API]] == [
        200, 502 if key.startswith("scoped") else 200, 200]


@pytest.mark.parametrize("way", WAYS)
def test_withdrawn_trust_closes_kept_connections_and_sessions(lab: Lab, way: str) -> None:
    private = Authority()
    name = site(lab, answering(OK), certificate=private.issue("*.example.net"))
    guest = decrypting_guest(lab, way, {"upstream_ca_cert": [str(private.cert)]})
    doubted, sound = guest.connect_tls(name), guest.connect_tls(API)
    assert ask(doubted, head(name))[0] == ask(sound, head(API))[0] == 200
    guest.ctl("update", [*way_flags(way), "--policy", lab.file({"tls": {"enabled": True}})],
              env={"KEY": "sk-the-real-value"}).ok()
    assert refusal(doubted, head(name), 502)["code"] == "origin_untrusted"
    assert ask(sound, head(API))[0] == 200
    assert len({request.connection for request in lab.origin.requests}) == 1


def allowing(*paths: str, audit: str = "metadata") -> dict[str, object]:
    return {"rules": [{"name": path, "match": {"host": API, "path": path},
                       "action": {"allow": True, "audit": audit}} for path in paths]}


def test_an_update_aborts_only_the_open_streams_that_it_forbids(lab: Lab) -> None:
    guest = lab.guest(policy=allowing("/kept", "/lost", "/"))
    client = http2(guest, API)
    kept, lost = (client.request(API, "POST", path) for path in ("/kept", "/lost"))
    client.finished(client.request(API))
    guest.ctl("update", ["--policy", lab.file(allowing("/kept"))]).ok()
    assert json.loads(client.finished(lost).data)["code"] == "no_rule_matches"
    client.h2.send_data(kept, b"body", end_stream=True)
    assert client.finished(kept).data == b"ok\n"
    assert [request.target for request in lab.origin.requests] == ["/", "/kept"]


def test_a_full_record_has_the_query_and_masks_credentials(lab: Lab) -> None:
    guest = lab.guest(policy=allowing("/", audit="full"))
    ask(guest.connect_tls(API),
        head(API, "GET /?q=1 HTTP/1.1", "X-Note: visible", "X-Api-Key: hidden", "Cookie: hidden"))
    record = lab.syslog.wait(event="request", path="/?q=1")
    assert "visible" in json.dumps(record) and "hidden" not in json.dumps(record)


def test_dns_over_tls_reaches_dnsd(lab: Lab) -> None:
    guest = lab.guest(RULES, policy={"tls": {"enabled": True}})
    sock = guest.connect_tls(guest.gateway, 853, alpn=["dot"])
    query = dns.message.make_query(API, "A").to_wire()
    sock.sendall(struct.pack("!H", len(query)) + query)
    assert plan.ORIGIN in dns.message.from_wire(sock.recv(4096)[2:]).to_text()


def test_closed_connections_leave_no_descriptor_behind(lab: Lab) -> None:
    guest = decrypting_guest(lab, "tlsd")
    guest.run(["curl", "-fsS", f"https://{API}/"]).ok()
    count = f"ls /proc/{guest.pids()['tlsd']}/fd | wc -l"
    before = int(lab.host.run(count).ok())
    for n in range(60):
        sock = guest.connect_tls(API)
        if n % 3 == 0:
            ask(sock, head(API))
        elif n % 3 == 1:
            sock.sendall(b"GET / HT")
        sock.close()
    wait_for(lambda: int(lab.host.run(count).ok()) <= before, "tlsd to close its descriptors")
