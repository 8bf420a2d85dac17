"""The takeover table of docs/security.md, row by row: what a mock of each daemon can get with
well-formed messages whose content is false, and what it cannot."""
import errno
import os
import select
import socket
import ssl
import struct
from typing import Any, Optional

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lab import Authority, Certificate, Guest, Lab, Origin, plan
from mocks import Channel, Message, Mock, Takeover, tickets, wake, wire

KEY = "sk-real-93c6e0f1b8d24a57"
API = "api.example.com"
# Allowed by address; nothing but a test listens there.
OPEN, OPEN_PORT = "203.0.113.90", 7000
OPEN_RULE = f"allow@{OPEN}:any:{OPEN_PORT}"
NAME_RULES = [f"allow@{API}:tcp:80-443", "allow@other.example.com:tcp:443"]
# With a secret, every TCP flow starts at tlsd; under this policy netd gets the socket itself.
BY_ADDRESS = {"policy": {"default_egress": "deny", "rules": [OPEN_RULE]}}
TYPE_A = 1
ORIGINS_MAX = 16384


def policy(*rules: str, **secret: object) -> dict[str, Any]:
    """The key goes to one path of one host."""
    return {
        "policy": {"default_egress": "deny", "rules": [*NAME_RULES, *rules]},
        "secrets": [{"env_var": "KEY", "value": KEY, "allowed_hosts": [API], **secret}],
        "rules": [{"name": "echo", "match": {"host": API, "path": "/echo"},
                   "action": {"allow": True}}],
    }


def unverified(identity: bool) -> dict[str, Any]:
    """Origins are verified only if the key asks for it."""
    return policy(require_tls_identity=identity) | {"tls": {"verify_upstream": identity}}


def take_over(lab: Lab, daemon: str,
              document: Optional[dict[str, Any]] = None) -> tuple[Guest, Mock]:
    takeover = Takeover(lab, daemon)
    guest = lab.guest(policy=document or policy(OPEN_RULE))
    wake(guest, daemon)
    return guest, takeover.next()


def holds_no_key(mock: Mock) -> bool:
    loot = mock.loot()
    return bool(loot) and KEY.encode() not in loot and b"PRIVATE KEY" not in loot


def refused_places(guest: Guest) -> list[tuple[str, int]]:
    """The host in each of its guises, a private address, and neighbours of what is allowed."""
    return [(OPEN, OPEN_PORT + 1), (plan.NGINX, 443), (plan.NGINX6, 443), (plan.PRIVATE, 443),
            (guest.gateway, 443), (guest.gateway6, 443), ("127.0.0.1", 443), ("::1", 443),
            (plan.HOST, 443), ("0.0.0.0", 443), ("::", 443), ("64:ff9b::7f00:1", 443)]


def is_denial(grant: Message) -> bool:
    return grant.body.error == errno.EACCES and not grant.fds


def open_flow(netd: Mock, address: str, port: int, protocol: str = "TCP") -> Message:
    return netd.policyd.ask("OpenFlow", "Grant", protocol=protocol, address=wire(address),
                            port=port, guest_port=40000)


def dial(channel: Channel, address: str, port: int, **fields: object) -> Message:
    return channel.ask("Dial", "Grant", address=wire(address), port=port, **fields)


def send_request(link: Channel, placeholder: str, path: str = "/echo", *, method: str = "GET",
                 address: str = plan.ORIGIN, authority: str = API, **route: object) -> int:
    """As tlsd, asks secretd for a request. Returns its stream."""
    stream = next(tickets)
    fields = b"".join(struct.pack("!H", len(text)) + text
                      for text in (b"Authorization", f"Bearer {placeholder}".encode()))
    link.send("HttpFrame", stream=stream, end=True,
              route={"address": wire(address), "port": 443, "tls": True, "sni": True,
                     "pinned": True, "name": API, **route},
              head={"method": method.encode(), "authority": authority.encode(),
                    "target": path.encode(), "fields": fields})
    return stream


def status_of(link: Channel, stream: int) -> int:
    """Waits for the whole reply."""
    frames = [link.expect("HttpFrame", stream=stream).body]
    while not (frames[-1].end or frames[-1].HasField("close")):
        frames.append(link.expect("HttpFrame", stream=stream).body)
    return int(frames[0].head.status or frames[-1].close.status)


def keys_seen(*origins: Origin) -> int:
    return sum(KEY in repr(request) for origin in origins for request in origin.requests)


def impostor(lab: Lab, address: str) -> Origin:
    """A server with a certificate for the key's host, from a root that nobody trusts."""
    origin = Origin(Authority())
    origin.listen(lab.world, address)
    return origin


def point_of(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.public_key().public_bytes(serialization.Encoding.X962,
                                         serialization.PublicFormat.UncompressedPoint)


def names_in(leaf: Message) -> list[str]:
    return [name.value for der in leaf.body.chain[:1]
            for name in x509.load_der_x509_certificate(der).extensions.get_extension_for_class(
                x509.SubjectAlternativeName).value]


# netd


def test_netd_gets_the_sockets_that_the_guest_could_and_no_other(lab: Lab) -> None:
    guest, netd = take_over(lab, "netd")
    with open_flow(netd, OPEN, OPEN_PORT, "UDP").socket() as granted:
        assert granted.getpeername() == (OPEN, OPEN_PORT)
    # The last is allowed by name, but nobody looked it up.
    for address, port in [*refused_places(guest), (plan.ORIGIN, 443)]:
        for protocol in "TCP", "UDP":
            assert is_denial(open_flow(netd, address, port, protocol)), (protocol, address)
        assert is_denial(open_flow(netd, address, 0, "ICMP")), address
    assert holds_no_key(netd)


def test_netd_gets_no_socket_to_a_resolver_or_to_an_origin_that_goes_by_name(lab: Lab) -> None:
    _, netd = take_over(lab, "netd", policy("allow@public"))
    with open_flow(netd, plan.RESOLVER, 53).socket() as granted:
        assert granted.family == socket.AF_UNIX
    by_name = open_flow(netd, plan.ORIGIN, 443)
    assert by_name.body.to_tlsd and not by_name.fds
    netd.policyd.send("OpenFlow", protocol="UDP", address=wire(plan.RESOLVER), port=53)
    netd.policyd.wait_closed()
    assert not netd.policyd.take("Grant")


def test_netd_cannot_end_a_flow_of_another_sandbox(lab: Lab) -> None:
    takeover = Takeover(lab, "netd")
    listener = lab.world.listen(OPEN, OPEN_PORT)
    lab.guest(policy=BY_ADDRESS)
    ours = takeover.next()
    lab.guest(policy=BY_ADDRESS)
    theirs = open_flow(takeover.next(), OPEN, OPEN_PORT)
    ours.policyd.send("Release", id=theirs.body.id, abort=True)
    assert is_denial(open_flow(ours, plan.NGINX, 443))
    with theirs.socket() as sock, listener.accept()[0] as server:
        sock.sendall(b"still here")
        assert server.recv(100) == b"still here"


# dnsd


def report(dnsd: Mock, name: str, *addresses: str) -> bool:
    return bool(dnsd.policyd.ask("ReportAnswer", "AnswerVerdict", name=name, type=TYPE_A, ttl=60,
                                 addresses=map(wire, addresses)).body.allowed)


def dials_of(dnsd: Mock) -> Channel:
    return dnsd.adopt(dnsd.policyd.expect("DnsdConfig").socket())


def test_dnsd_gets_sockets_to_the_resolvers_and_no_other(lab: Lab) -> None:
    guest, dnsd = take_over(lab, "dnsd")
    dials = dials_of(dnsd)
    assert report(dnsd, "other.example.com", plan.OTHER)
    for protocol in "TCP", "UDP":
        assert dial(dials, plan.RESOLVER, 53, protocol=protocol).fds
        for address, port in [*refused_places(guest), (OPEN, OPEN_PORT), (plan.OTHER, 443)]:
            assert is_denial(dial(dials, address, port, protocol=protocol)), address
            assert is_denial(dial(dials, address, 53, protocol=protocol)), address
    assert holds_no_key(dnsd)


def test_dnsd_gains_any_public_address_on_the_ports_of_an_allowed_name(lab: Lab) -> None:
    guest, dnsd = take_over(lab, "dnsd")
    address = lab.address()
    for port in 443, 444:
        lab.world.listen(address, port)
    assert not report(dnsd, "denied.example.com", address)
    with pytest.raises(ConnectionRefusedError):
        guest.connect(address, 443)
    assert report(dnsd, "other.example.com", address)
    guest.connect(address, 443)
    with pytest.raises(ConnectionRefusedError):
        guest.connect(address, 444)


@pytest.mark.parametrize("dns, private", [
    ({}, False),
    ({"allow_private": [API]}, True),
    ({"rebind_protection": False}, True),
])
def test_a_false_pin_never_opens_the_host(lab: Lab, dns: dict[str, object], private: bool) -> None:
    guest, dnsd = take_over(lab, "dnsd", policy() | {"dns": dns})
    port = 400
    lab.host.listen("::", port)
    lab.world.listen(plan.PRIVATE, port)
    for address in guest.gateway, guest.gateway6, plan.HOST, plan.HOST6:
        report(dnsd, API, address)
        with pytest.raises(ConnectionRefusedError):
            guest.connect(address, port)
    assert report(dnsd, API, plan.PRIVATE) == private
    assert (guest.open().connect_ex((plan.PRIVATE, port)) == 0) == private


@pytest.mark.parametrize("identity", [True, False])
def test_a_false_pin_takes_the_key_only_without_require_tls_identity(lab: Lab,
                                                                     identity: bool) -> None:
    guest, dnsd = take_over(lab, "dnsd", unverified(identity))
    thief = impostor(lab, address := lab.address())
    assert report(dnsd, API, address)
    for scheme, port in ("https", 443), ("http", 80):
        guest.run(f"curl -s --resolve {API}:{port}:{address} {scheme}://{API}/echo "
                  '-H "Authorization: Bearer $KEY"').ok()
    assert keys_seen(thief) == (0 if identity else 2)


# tlsd


def link_of(tlsd: Mock) -> Channel:
    tlsd.policyd.send("NeedLink", peer="SECRETD")
    return tlsd.adopt(tlsd.policyd.expect("Link", peer="SECRETD").socket())


def test_tlsd_gains_unchecked_use_of_pinned_and_allowed_addresses_and_no_other(lab: Lab) -> None:
    guest, tlsd = take_over(lab, "tlsd")
    context = ssl.create_default_context()
    with context.wrap_socket(dial(tlsd.policyd, plan.ORIGIN, 443, wire="TLS", name=API).socket(),
                             server_hostname="denied.example.com") as sock:
        sock.sendall(b"GET /forbidden HTTP/1.1\r\nHost: denied.example.com\r\n\r\n")
        assert lab.origin.wait().target == "/forbidden"
    for address, port in [*refused_places(guest), (plan.OTHER, 443), (plan.RESOLVER, 53)]:
        for name in API, "other.example.com", "":
            assert is_denial(dial(tlsd.policyd, address, port, wire="TLS", name=name)), address
    assert holds_no_key(tlsd)


def test_tlsd_gets_a_leaf_only_for_the_approved_name_of_a_flow(lab: Lab) -> None:
    _, tlsd = take_over(lab, "tlsd")
    flow = tlsd.policyd.expect("GuestStream").body.id

    def sign(flow: int) -> list[str]:
        key = ec.generate_private_key(ec.SECP256R1())
        return names_in(tlsd.policyd.ask("SignLeaf", "Leaf", flow=flow, name="bank.example.com",
                                         public_key=point_of(key)))

    assert sign(flow) == sign(flow + 100) == []
    tlsd.policyd.send("Identify", id=flow, wire="TLS", name=API)
    assert sign(flow) == [API]
    tlsd.policyd.send("Identify", id=flow, wire="TLS", name="bank.example.com")
    tlsd.policyd.expect("Revoke", id=flow)
    assert sign(flow) == []
    assert holds_no_key(tlsd)


def test_tlsd_cannot_have_a_secret_used_against_the_rules(lab: Lab) -> None:
    guest, tlsd = take_over(lab, "tlsd", policy("allow@public"))
    link, placeholder = link_of(tlsd), guest.env["KEY"]
    guest.resolve("other.example.com")
    # The key's own host, on a port where nothing is decrypted and no request rule applies.
    lab.origin.listen(lab.world, plan.ORIGIN, None, 8443)
    thief = impostor(lab, address := lab.address())
    lies: dict[str, dict[str, Any]] = {
        "a path that no rule allows": {"path": "/admin"},
        "a path that hides another": {"path": "/echo/../admin"},
        "another host's rules": {"path": "/admin", "authority": "other.example.com"},
        "the same, without an SNI": {"path": "/admin", "authority": "other.example.com",
                                     "sni": False},
        "another host's name": {"name": "other.example.com", "sni": False},
        "another host": {"name": "other.example.com", "authority": "other.example.com",
                         "address": plan.OTHER},
        "a server with a good certificate but no pin": {"address": plan.OTHER},
        "a server with a bad certificate": {"address": address},
        "plain HTTP": {"tls": False, "sni": False, "port": 80},
        "a port without rules": {"path": "/admin", "port": 8443},
        "a method that mirrors": {"method": "TRACE"},
    }
    for lie, fields in lies.items():
        status_of(link, send_request(link, placeholder, **fields))
        assert keys_seen(lab.origin, thief) == 0, lie

    assert status_of(link, send_request(link, placeholder)) == 200
    assert keys_seen(lab.origin) == 1
    assert f'"authorization": "Bearer {placeholder}"'.encode() in link.received[-1].payload + \
        link.received[-2].payload
    assert holds_no_key(tlsd)


@pytest.mark.parametrize("written, passed", [(0, b"hello"), (3, b"lo"), (6, None)])
def test_netd_hands_the_origin_only_what_tlsd_says_that_it_has_not_written(
        lab: Lab, written: int, passed: Optional[bytes]) -> None:
    listener = lab.world.listen(OPEN, OPEN_PORT)
    guest, tlsd = take_over(lab, "tlsd")
    netd = tlsd.adopt(tlsd.policyd.expect("Link", peer="NETD").socket())
    near = guest.connect(OPEN, OPEN_PORT)
    near.sendall(b"hello")
    flow = tlsd.policyd.expect("GuestStream", port=OPEN_PORT).body.id
    assert netd.expect("Piece", id=flow).payload == b"hello"
    tlsd.policyd.send("Identify", id=flow, wire="OPAQUE")
    tlsd.policyd.expect("Identified", id=flow)
    tlsd.policyd.send("Relayed", id=flow, written=written)
    if passed:
        with listener.accept()[0] as server:
            assert server.recv(100) == passed
    else:
        with pytest.raises(ConnectionResetError):
            near.recv(1)


def test_tlsd_that_sends_without_credit_loses_its_flows_and_netd_goes_on(lab: Lab) -> None:
    lab.world.listen(OPEN, OPEN_PORT)
    guest, tlsd = take_over(lab, "tlsd")
    netd, pid = tlsd.adopt(tlsd.policyd.expect("Link", peer="NETD").socket()), guest.pids()["netd"]
    near = guest.connect(OPEN, OPEN_PORT)
    near.sendall(b"hello")
    flow = tlsd.policyd.expect("GuestStream", port=OPEN_PORT).body.id
    netd.expect("Piece", id=flow)
    netd.send("Piece", id=flow, payload=bytes(100_000))
    with pytest.raises(ConnectionResetError):
        near.recv(1)
    guest.connect(OPEN, OPEN_PORT).sendall(b"again")
    tlsd.policyd.expect("Link", peer="NETD")
    assert guest.pids()["netd"] == pid


def test_tlsd_gets_no_more_sockets_than_the_limit(lab: Lab) -> None:
    _, tlsd = take_over(lab, "tlsd", policy(f"allow@{plan.SILENT}"))
    for _ in range(ORIGINS_MAX):
        tlsd.policyd.send("Dial", address=wire(plan.SILENT), port=80, wire="HTTP")
    assert dial(tlsd.policyd, plan.SILENT, 80, wire="HTTP").body.error == errno.ENOBUFS
    assert not tlsd.policyd.take("Grant")


def test_tlsd_can_forge_records_but_not_the_use_of_a_secret(lab: Lab) -> None:
    _, tlsd = take_over(lab, "tlsd")
    tlsd.policyd.send("RequestRecord", address=wire(plan.ORIGIN), allowed=True, secrets=["KEY"],
                      path=b'/"}\n{"event":"admin')
    record = lab.syslog.wait(event="request")
    assert record["path"] == '/"}\n{"event":"admin' and "secrets" not in record


# policyd


class Broker:
    """A mock policyd with a real secretd, to which it plays tlsd as well."""

    def __init__(self, lab: Lab, document: dict[str, Any]) -> None:
        self._lab = lab
        self.guest, self.mock = take_over(lab, "policyd", document)
        self.secretd = self.mock.start_daemon("secretd")
        ours, theirs = socket.socketpair()
        with theirs:
            self.secretd.send("Link", peer="TLSD", fds=[theirs.fileno()])
        self.link = self.mock.adopt(ours)

    def request(self, address: str, port: int = 443, **fields: Any) -> int:
        """Answers secretd's Dial with a socket to this address, and says that it is pinned."""
        stream = send_request(self.link, self.guest.env["KEY"], port=port, **fields)
        ticket = self.secretd.expect("Dial").body.ticket
        sock = self._lab.host.connect(address, port)
        self.secretd.send("Grant", ticket=ticket, id=ticket, pinned=True, fds=[sock.fileno()])
        return status_of(self.link, stream)


@pytest.mark.parametrize("identity", [True, False])
def test_policyd_takes_the_key_only_without_require_tls_identity(lab: Lab, identity: bool) -> None:
    broker = Broker(lab, unverified(identity))
    thief = impostor(lab, address := lab.address())
    broker.request(address)
    broker.request(address, 80, tls=False, sni=False)
    assert keys_seen(thief) == (0 if identity else 2)
    assert not identity or holds_no_key(broker.mock)


def test_policyd_gains_the_use_of_a_key_under_the_request_rules_but_never_reads_it(
        lab: Lab) -> None:
    broker = Broker(lab, policy())
    stream = send_request(broker.link, broker.guest.env["KEY"], "/admin")
    assert status_of(broker.link, stream) == 403
    assert broker.request(plan.ORIGIN) == 200
    assert keys_seen(lab.origin) == 1 and holds_no_key(broker.mock)


@pytest.mark.parametrize("trusted", [False, True])
def test_policyd_gains_any_leaf_but_secretd_takes_none_for_an_origins(lab: Lab,
                                                                      trusted: bool) -> None:
    """Even if the CA that signs the leaves is one of the host's roots."""
    ca = {"intercept_ca": {"cert_path": str(lab.ca.cert), "key_path": str(lab.ca.key)}}
    broker = Broker(lab, policy() | {"tls": ca if trusted else {}})
    key = ec.generate_private_key(ec.SECP256R1())
    leaf = broker.secretd.ask("SignLeaf", "Leaf", name=API, public_key=point_of(key))
    assert names_in(leaf) == [API]
    files = Certificate(lab.file(ssl.DER_cert_to_PEM_cert(leaf.body.chain[0])), lab.file(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8,
                          serialization.NoEncryption())))
    thief = Origin(lab.ca)
    thief.listen(lab.world, address := lab.address(), certificate=files)
    assert broker.request(address) == 502
    assert keys_seen(thief) == 0
    assert broker.request(plan.ORIGIN) == 200


def test_policyd_gains_the_hosts_network_and_the_audit_trail(lab: Lab) -> None:
    takeover = Takeover(lab, "policyd")
    lab.guest(["--audit", audit := lab.tmp / "audit"], policy=policy())
    policyd = takeover.next()
    assert os.readlink(f"/proc/{policyd.pid}/ns/net") == plan.network_id()
    os.write(policyd.monitor.expect("AuditFile").fds[0], b"forged\n")
    assert audit.read_text() == "forged\n" and holds_no_key(policyd)


# secretd


def test_secretd_gains_its_own_keys_and_no_address_that_policy_refuses(lab: Lab) -> None:
    takeover = Takeover(lab, "secretd")
    lab.guest("--secret KEY@api.example.com", env={"KEY": "sk-neighbour-41d7"})
    guest = lab.guest(policy=policy(OPEN_RULE))
    wake(guest, "secretd")
    secretd = takeover.next()
    assert dial(secretd.policyd, plan.ORIGIN, 443, wire="TLS", name=API).fds
    for address, port in [*refused_places(guest), (plan.OTHER, 443), (plan.RESOLVER, 53)]:
        for kind in "TLS", "HTTP":
            assert is_denial(dial(secretd.policyd, address, port, wire=kind, name=API)), address
    secretd.monitor.expect("Configure")
    loot = secretd.loot()
    assert KEY.encode() in loot and b"PRIVATE KEY" in loot
    assert b"sk-neighbour" not in loot


# Revocation


def socket_for(mock: Mock, daemon: str, protocol: str) -> Message:
    if daemon == "netd":
        return open_flow(mock, OPEN, OPEN_PORT, protocol)
    if daemon == "dnsd":
        return dial(dials_of(mock), OPEN, OPEN_PORT, protocol=protocol)
    return dial(mock.policyd, OPEN, OPEN_PORT, wire="HTTP")


def carries(sender: socket.socket, receiver: socket.socket) -> bool:
    receiver.setblocking(False)
    try:
        sender.send(b"ping")
        return bool(select.select([receiver], [], [], 0.2)[0]) and receiver.recv(10) == b"ping"
    except OSError:
        return False


@pytest.mark.parametrize("pretends_to_release", [False, True], ids=["silent", "released"])
@pytest.mark.parametrize("daemon, protocol", [
    ("netd", "TCP"), ("netd", "UDP"), ("dnsd", "TCP"), ("dnsd", "UDP"), ("tlsd", "TCP"),
    ("secretd", "TCP"),
])
def test_a_daemon_that_keeps_a_revoked_socket_loses_the_connection(
        lab: Lab, daemon: str, protocol: str, pretends_to_release: bool) -> None:
    resolver = {"dns": {"nameservers": [f"{OPEN}:{OPEN_PORT}"]}} if daemon == "dnsd" else {}
    server = lab.world.listen(OPEN, OPEN_PORT, udp=protocol == "UDP")
    guest, mock = take_over(lab, daemon, BY_ADDRESS if daemon == "netd" else
                            policy(OPEN_RULE) | resolver)
    grant = socket_for(mock, daemon, protocol)
    with grant.socket() as kept:
        if protocol == "TCP":
            server = lab.enter_context(server.accept()[0])
        else:
            server.connect(kept.getsockname())
        for sender, receiver in (kept, server), (server, kept):
            sender.send(b"open")
            assert receiver.recv(10) == b"open"

        if pretends_to_release:
            mock.policyd.send("Release", id=grant.body.id)
        guest.ctl("update", ["--policy", lab.file(policy())]).ok()
        assert not carries(kept, server) and not carries(server, kept)
