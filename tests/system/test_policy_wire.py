"""What the policy does to real packets."""
import contextlib
import http.client
import itertools
import json
import select
import socket
import ssl
from typing import Any, Iterator, Optional

import pytest

from lab import Guest, Lab, plan, wait_for
from policies import API, CLOSED, KEY, rule, secret, verdict

OTHER = "other.example.com"
PRIVATE = "private.example.com"
SECOND = "second.example.net"

POLICIES: dict[str, dict[str, Any]] = {
    "the default": {},
    "tokens": {**CLOSED, "net_rules": [f"deny@{OTHER}:tcp:80", "allow@*.example.com:tcp:80-443",
                                       f"allow@[{plan.ORIGIN6}]:tcp:443"]},
    "lists": {"deny_out": [API, plan.ORIGIN6], "allow_out": [plan.PRIVATE]},
    "request rules": {**CLOSED, "dns": {"allow_private": [PRIVATE]}, "rules": [
        rule(False, host=OTHER), rule(host=API, path="/v1/*"), rule(sni=PRIVATE),
        rule(False, host=plan.ORIGIN6)]},
    "request rules on an open default": {"rules": [rule(sni=API, path="/v1/*"),
                                                   rule(host=plan.OTHER, path="/v1/*")]},
    "a secret": {"secrets": [secret()], "tls": {"bypass": [OTHER]}},
}
HOSTS = [API, OTHER, PRIVATE, plan.ORIGIN, plan.OTHER, plan.PRIVATE, f"[{plan.ORIGIN6}]"]


def exchange(sock: socket.socket, host: str, path: str = "/v1/x", method: str = "GET",
             headers: str = "") -> tuple[int, bytes]:
    sock.sendall(f"{method} {path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n".encode())
    reply = http.client.HTTPResponse(sock)
    reply.begin()
    return reply.status, reply.read()


def what_happens(lab: Lab, guest: Guest, scheme: str, host: str, path: str) -> str:
    """In check's words. Plain HTTP that passes is "allow": the guest cannot tell more."""
    before = len(lab.origin.requests)
    decrypted = False
    try:
        if scheme == "https":
            sock: socket.socket = (tls := guest.connect_tls(host.strip("[]")))
            decrypted = "Lab root" not in str((tls.getpeercert() or {})["issuer"])
        else:
            sock = guest.connect(host.strip("[]"), 80)
        status = exchange(sock, host, path)[0]
    except (socket.gaierror, ConnectionError, ssl.SSLEOFError):
        status = 0
    assert len(lab.origin.requests) - before == (status == 200)
    return {0: "deny", 403: "forbid", 200: "inspect" if decrypted else "allow"}[status]


@pytest.mark.parametrize("name", POLICIES)
def test_check_foretells_what_happens_to_packets(lab: Lab, name: str) -> None:
    guest = lab.guest(policy=POLICIES[name])
    for host, scheme, path in itertools.product(HOSTS, ["http", "https"], ["/v1/x", "/v1/../x"]):
        url = f"{scheme}://{host}{path}"
        resolved = [f"--resolved={host}={address}" for address in plan.NAMES.get(host, [])]
        foretold = verdict(lab.policyctl(["check", "--sandbox", guest.name, *resolved, url]))
        if scheme == "http" and foretold == "inspect":
            foretold = "allow"
        assert what_happens(lab, guest, scheme, host, path) == foretold, url


@pytest.mark.parametrize("host, port", [("ruled.example.com", 443), ("ruled.example.com", 7),
                                        ("plain.example.com", 7), ("plain.example.com", 8)])
def test_check_foretells_datagrams_and_raw_streams(lab: Lab, host: str, port: int) -> None:
    address = lab.name(host)
    lab.world.serve(lambda sock: sock.sendall(sock.recv(99)), address, port)
    server = lab.world.listen(address, port, udp=True)
    guest = lab.guest(f"--net-rule deny@{host}:tcp:8,allow@*.example.com:any:8-443",
                      policy={**CLOSED, "rules": [rule(host="ruled.example.com")],
                              "allow_out": ["plain.example.com"]})
    guest.connect(host, port, udp=True).send(b"hello")
    wait_for(lambda: select.select([server], [], [], 0)[0] or
             lab.syslog.records(verdict="deny", protocol="udp", port=port))
    passed = {"udp": bool(select.select([server], [], [], 0)[0]), "tcp": False}
    with contextlib.suppress(ConnectionError):
        sock = guest.connect(host, port)
        sock.sendall(b"\x00hello")
        passed["tcp"] = sock.recv(99) == b"\x00hello"
    for protocol, happened in passed.items():
        foretold = lab.policyctl(f"check --sandbox {guest.name} {protocol}://{host}:{port}")
        assert verdict(foretold) == ("allow" if happened else "deny"), protocol


def test_check_of_a_sandbox_takes_in_the_floor(lab: Lab) -> None:
    lab.posternd({"floor": {"allow_internet_access": True, "deny_out": [OTHER]}})
    guest = lab.guest("--net all")
    result = lab.policyctl(["check", "--sandbox", guest.name, f"https://{OTHER}/"])
    assert result.out == f"deny {OTHER} (floor: deny_out[0]): lookup: a rule denies the name\n"
    assert what_happens(lab, guest, "https", OTHER, "/") == "deny"
    assert what_happens(lab, guest, "https", API, "/") == "allow"


class TestRequestRules:
    """Under an open default, so that only the request rules stand in the way."""

    @pytest.fixture(scope="class")
    def guest(self, services: Any) -> Iterator[Guest]:
        inject = [{"header": "Authorization", "secret": KEY, "format": "Bearer ${SECRET}"}]
        with Lab(services) as lab:
            yield lab.guest(policy={"rules": [
                rule(False, "no-admin", host=API, path="/v1/admin*"),
                rule(True, "chat", inject, host=API, method=["POST"], path="/v1/chat"),
                rule(True, "read", host=API, method=["GET"], path="/v1/*")]})

    @staticmethod
    def open(guest: Guest, tls: bool, host: str = API, sni: Optional[str] = None) -> socket.socket:
        return guest.connect_tls(host, sni=sni) if tls else guest.connect(host, 80)

    @pytest.mark.parametrize("tls", [False, True])
    def test_each_request_of_a_connection_is_judged(self, lab: Lab, guest: Guest,
                                                    tls: bool) -> None:
        for method, path in [("GET", "/v1/admin"), ("PUT", "/v1/x"), ("GET", "/v2"),
                             ("GET", "/v1/%61dmin"), ("GET", "/v1/..;/x"), ("GET", "/v1//admin")]:
            sock = self.open(guest, tls)
            assert exchange(sock, API, "/v1/a%2Fb?q=/../")[0] == 200
            assert exchange(sock, API, path, method)[0] == 403
        assert {request.target for request in lab.origin.requests} == {"/v1/a%2Fb?q=/../"}

    def test_an_absolute_target_is_judged_by_its_path(self, lab: Lab, guest: Guest) -> None:
        assert exchange(self.open(guest, False), API, f"http://{API}/v1/admin")[0] in (400, 403)
        assert not lab.origin.requests

    def test_a_refusal_tells_guest_and_operator_which_rule(self, lab: Lab, guest: Guest) -> None:
        status, body = exchange(self.open(guest, True), API, "/v1/admin/told")
        told = json.loads(body)
        assert (status, told["code"], told["rule"]) == (403, "denied_by_rule", "no-admin")
        record = lab.syslog.wait(event="request", verdict="forbid", path="/v1/admin/told")
        assert (record["id"], record["rule"]) == (told["id"], "no-admin")

    @pytest.mark.parametrize("tls, expected", [(True, f"Bearer {KEY}"), (False, "mine")])
    def test_a_header_is_replaced_over_https_only(self, lab: Lab, guest: Guest, tls: bool,
                                                  expected: str) -> None:
        sock = self.open(guest, tls)
        headers = "authorization: mine\r\nContent-Length: 0\r\n"
        assert exchange(sock, API, "/v1/chat", "POST", headers)[0] == 200
        assert exchange(sock, API)[0] == 200
        assert [seen.header("Authorization") for seen in lab.origin.requests] == [expected, None]

    def test_host_must_equal_the_sni_on_every_request(self, lab: Lab, guest: Guest) -> None:
        sock = self.open(guest, True)
        assert exchange(sock, API)[0] == 200
        assert exchange(sock, OTHER)[0] == 403
        assert len(lab.origin.requests) == 1

    @pytest.mark.parametrize("tls", [False, True])
    def test_skipping_dns_is_no_way_round(self, lab: Lab, guest: Guest, tls: bool) -> None:
        sock = self.open(guest, tls, plan.ORIGIN6, API)
        assert exchange(sock, API, "/v1/admin")[0] == 403
        assert not lab.origin.requests

    @pytest.mark.parametrize("tls, sni, host", [
        (False, None, plan.ORIGIN), (False, None, "invented.example.net"),
        (True, None, plan.ORIGIN), (True, None, API), (True, "invented.example.net", API)])
    def test_another_name_for_the_address_is_no_way_round(self, lab: Lab, guest: Guest, tls: bool,
                                                          sni: Optional[str], host: str) -> None:
        guest.resolve(API)
        assert exchange(self.open(guest, tls, plan.ORIGIN, sni), host, "/v1/admin")[0] == 403
        assert not lab.origin.requests

    @pytest.mark.parametrize("tls", [False, True])
    def test_a_change_of_host_is_no_way_round(self, lab: Lab, guest: Guest, tls: bool) -> None:
        guest.resolve(API)
        sock = self.open(guest, tls, plan.ORIGIN)
        assert exchange(sock, API)[0] == 200
        assert exchange(sock, plan.ORIGIN, "/v1/admin")[0] == 403
        assert len(lab.origin.requests) == 1


def fronted(sock: socket.socket) -> int:
    return exchange(sock, API, "/admin")[0]


@pytest.mark.parametrize("chosen, status", [
    ({}, 403), ({"net_rules": [f"allow@{SECOND}"]}, 200), ({"tls": {"bypass": [SECOND]}}, 200)])
def test_a_second_name_of_a_ruled_address_is_decrypted_unless_the_policy_chose_it(
        lab: Lab, chosen: dict[str, Any], status: int) -> None:
    lab.name(SECOND, plan.ORIGIN)
    document = {"rules": [rule(host=API, path="/v1/*")], **chosen}
    guest = lab.guest(policy=document)
    earlier = guest.connect_tls(SECOND)
    guest.resolve(API)
    sock = guest.connect_tls(SECOND)
    assert exchange(sock, SECOND, "/admin")[0] == 200 and fronted(sock) == status
    guest.ctl("update", ["--policy", lab.file(document)]).ok()
    assert exchange(earlier, SECOND)[0] == 200


def test_with_tls_enabled_rules_hold_at_an_address_that_was_never_looked_up(lab: Lab) -> None:
    lab.name(SECOND, plan.ORIGIN)
    guest = lab.guest(policy={"rules": [rule(host=API, path="/v1/*")], "tls": {"enabled": True}})
    for host, sni in (plan.ORIGIN, None), (plan.ORIGIN, "invented.example.net"), (SECOND, None):
        assert fronted(guest.connect_tls(host, sni=sni)) == 403
    assert fronted(guest.connect(SECOND, 80)) == 403 and not lab.origin.requests


def test_only_http_passes_where_request_rules_apply(lab: Lab) -> None:
    address = lab.name("ruled.example.com")
    heard: list[bytes] = []
    lab.world.serve(lambda sock: heard.append(sock.recv(99)), address, 80)
    lab.world.serve(lambda sock: heard.append(sock.recv(99)), address, 443,
                    tls=lab.ca.issue("ruled.example.com").context())
    quic, other = (lab.world.listen(address, port, udp=True) for port in (443, 444))
    guest = lab.guest("--net all", policy={"rules": [rule(host="ruled.example.com")]})

    for sock in guest.connect("ruled.example.com", 80), guest.connect_tls("ruled.example.com"):
        sock.sendall(b"\x00\x01 not HTTP\r\n\r\n")
        with pytest.raises((ConnectionResetError, ssl.SSLError, EOFError)):
            if not sock.recv(99):
                raise EOFError
    for port in 443, 444:
        guest.connect(address, port, udp=True).send(b"hello")
    assert other.recv(99) == b"hello"
    lab.syslog.wait(verdict="deny", protocol="udp", port=443)
    quic.setblocking(False)
    with pytest.raises(BlockingIOError):
        quic.recv(99)
    assert not any(heard)


def test_a_host_that_rules_only_deny_gets_its_403_and_nothing_leaves(lab: Lab) -> None:
    listener = lab.world.listen(address := lab.address(), 80)
    rules = [rule(False, host=API), rule(False, host=address)]
    guest = lab.guest(policy={**CLOSED, "rules": rules})
    assert exchange(guest.connect_tls(API), API)[0] == 403
    assert exchange(guest.connect(address, 80), address)[0] == 403
    assert API not in lab.resolver.names()
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()


@pytest.mark.parametrize("key, status", [("allowInternetAccess", 7), ("allow_internet_acess", 2)])
def test_a_key_in_another_spelling_never_leaves_the_internet_open(lab: Lab, key: str,
                                                                  status: int) -> None:
    assert lab.run("", f"curl -s http://{plan.ORIGIN}/", policy={key: False}).status == status
    assert not lab.origin.requests
