"""update, allow, deny and show --policy, on sandboxes with open flows."""
import http.client
import json
import socket
import threading
from typing import Any, Iterator

import pytest

from lab import Authority, Guest, Lab, Reply, Request, Result, plan
from policies import API, CLOSED, KEY, Policy, rule, secret

OTHER = "other.example.com"
ECHO = "echo.example.com"


def update(lab: Lab, guest: Guest, policy: Policy, *flags: str, **options: Any) -> Result:
    return guest.ctl("update", ["--policy", lab.file(policy), *flags], **options)


def echo(sock: socket.socket) -> None:
    while data := sock.recv(4096):
        sock.sendall(data)


def echoes(sock: socket.socket) -> bool:
    sock.send(b"\x00ping")
    return sock.recv(99) == b"\x00ping"


def sent_headers(lab: Lab, guest: Guest, host: str = API) -> Request:
    guest.run(f'curl -fsS https://{host}/ -H "X-Mine: $KEY"').ok()
    return lab.origin.requests[-1]


def test_an_unrelated_update_leaves_every_kind_of_flow_alone(lab: Lab) -> None:
    address, direct = lab.name(ECHO), lab.address()
    for where in address, direct:
        lab.world.serve(echo, where, 7)
    lab.world.serve(echo, address, 443, tls=lab.ca.issue(ECHO).context())
    server = lab.world.listen(direct, 7, udp=True)
    policy: dict[str, Any] = {**CLOSED, "allow_out": [ECHO, direct], "rules": [rule(host=API)]}
    guest = lab.guest(policy=policy)
    streams = [guest.connect(direct, 7), guest.connect(ECHO, 7), guest.connect_tls(ECHO)]
    datagrams = guest.connect(direct, 7, udp=True)
    web = http.client.HTTPConnection(API)
    web.sock = guest.connect_tls(API)

    def use_all() -> object:
        assert all(map(echoes, streams))
        web.request("GET", "/")
        assert web.getresponse().read() == b"ok\n"
        datagrams.send(b"ping")
        return server.recvfrom(99)[1]

    source = use_all()
    guest.ctl("deny", ["*.example.net"]).ok()
    assert use_all() == source
    update(lab, guest, policy | {"deny_out": [OTHER], "secrets": [secret(OTHER)],
                                 "tls": {"bypass": [ECHO]}}).ok()
    assert use_all() == source


@pytest.mark.parametrize("before, after", [
    ({}, {"deny_out": ["203.0.113.0/24"]}),
    ({}, {"deny_out": [ECHO]}),
    ({**CLOSED, "allow_out": [ECHO]}, CLOSED),
    ({}, {"rules": [rule(host=ECHO)]}),
    ({}, {"tls": {"enabled": True}}),
    ({**CLOSED, "allow_out": [ECHO]}, {**CLOSED, "allow_out": [ECHO], "tls": {"enabled": True}}),
], ids=["address denied", "name denied", "name removed", "ruled", "decrypted", "relay decrypted"])
def test_an_idle_flow_whose_verdict_changes_is_reset(lab: Lab, before: Policy,
                                                     after: Policy) -> None:
    ended = threading.Event()

    def watch(sock: socket.socket) -> None:
        try:
            echo(sock)
        finally:
            ended.set()

    lab.world.serve(watch, lab.name(ECHO), 443, tls=lab.ca.issue(ECHO).context())
    guest = lab.guest(["--policy", lab.file(before)])
    sock = guest.connect_tls(ECHO)
    assert echoes(sock)
    update(lab, guest, after).ok()
    with pytest.raises(ConnectionResetError):
        socket.socket.recv(sock, 1)
    assert ended.wait(30)


def test_a_removed_names_addresses_are_closed(lab: Lab) -> None:
    server = lab.world.listen(address := lab.name(ECHO), 7, udp=True)
    guest = lab.guest(policy={**CLOSED, "allow_out": [ECHO]})
    datagrams = guest.connect(ECHO, 7, udp=True)
    datagrams.send(b"before")
    assert server.recv(99) == b"before"
    update(lab, guest, CLOSED).ok()
    datagrams.send(b"while closed")
    with pytest.raises(ConnectionRefusedError):
        guest.connect(address, 80)
    guest.ctl("allow", [f"{address}:udp:7"]).ok()
    guest.connect(address, 7, udp=True).send(b"after")
    assert server.recv(99) == b"after"


@pytest.mark.parametrize("secrets", [[], [secret()]], ids=["tlsd", "secretd"])
def test_open_request_streams_are_judged_again(lab: Lab, secrets: list[Any]) -> None:
    go_on = threading.Event()

    def events() -> Iterator[bytes]:
        yield b"first\n"
        go_on.wait(30)
        yield b"second\n"

    lab.callback(go_on.set)
    guest = lab.guest(policy={"rules": [rule(host=API)], "secrets": secrets})
    replies = {}
    for path in "/kept", "/cut":
        lab.origin.routes[path] = lambda _: Reply(events())
        web = http.client.HTTPConnection(API)
        web.sock = guest.connect_tls(API)
        web.request("GET", path)
        replies[path] = web.getresponse()
        assert replies[path].readline() == b"first\n"
    update(lab, guest, {"rules": [rule(host=API, path="/kept")], "secrets": secrets}).ok()
    with pytest.raises((OSError, http.client.IncompleteRead)) as cut:
        replies["/cut"].read()
    assert not isinstance(cut.value, TimeoutError)
    go_on.set()
    assert replies["/kept"].read() == b"second\n"


def test_a_refused_update_changes_nothing(lab: Lab) -> None:
    mine = {**CLOSED, "allow_out": [API], "secrets": [secret()]}
    guest = lab.guest("--mtu 9000", policy=mine)
    shown, generation = guest.ctl("show", ["--policy"]).ok(), guest.show()["generation"]
    refusals: list[tuple[Policy, str]] = [
        ({**CLOSED, "allow_out": [OTHER, "1.2.3"]}, "allow_out[1]"),
        ({"deny_out": ["10.0.0.0/8"]}, "leaving a key out"),
        (mine | {"secrets": [secret(API, OTHER, value=None)]}, f"gains the host {OTHER}"),
        (mine | {"secrets": [secret(value=None, require_tls_identity=False)]}, "verification"),
        (mine | {"secrets": [secret(value=None, env_var="NEW")]}, "NEW has no value"),
        (mine | {"interface": {"mtu": 1500}}, "cannot change"),
        (mine | {"tls": {"intercept_ca": {"cert_path": "/a", "key_path": "/b"}}}, "cannot change"),
    ]
    for policy, message in refusals:
        result = update(lab, guest, policy)
        assert result.status == 2 and message in result.err
        assert result.err.count("still in force") == 1
    assert guest.ctl("allow", [f"{OTHER}:443"]).status == 2
    taken = lab.host.listen("127.0.0.1").getsockname()[1]
    assert update(lab, guest, CLOSED, "--publish", f"{taken}:80").status != 0
    assert (guest.ctl("show", ["--policy"]).ok(), guest.show()["generation"]) == (shown, generation)
    assert sent_headers(lab, guest).header("X-Mine") == KEY

    update(lab, guest, {"allow_internet_access": True}).ok()
    assert sent_headers(lab, guest, OTHER).header("X-Mine") == guest.env["KEY"]


def test_the_shown_policy_has_no_values_and_loads_again_unchanged(lab: Lab) -> None:
    authority, address = Authority("Team root"), lab.name("team.example.com")
    lab.origin.listen(lab.world, address, certificate=authority.issue("team.example.com"))
    roots = lab.file(authority.cert.read_text() + "not a certificate\n")
    template = lab.file({"allow_out": [OTHER], "rules": {
        "team.example.com": [{"transform": {"headers": {"X-Team": "value-of-the-template"}}}]}})
    inject = [{"header": "X-Set", "secret": "value-of-the-rule", "format": "a ${SECRET}"}]
    guest = lab.guest(
        ["--template", template, "--upstream-ca", roots, "--net", "private", "--mtu", "9000",
         "--net-rule", "deny@10.9.0.0/16", "--secret", f"KEY@{API}"], env={"KEY": KEY},
        policy={"network": {"rules": [rule(host=API, inject=inject)]},
                "secrets": [secret(OTHER, value="value-for-the-other")]})
    roots.unlink()
    template.unlink()

    def works() -> None:
        seen = sent_headers(lab, guest)
        assert (seen.header("X-Mine"), seen.header("X-Set")) == (KEY, "a value-of-the-rule")
        assert sent_headers(lab, guest, OTHER).header("X-Mine") == "value-for-the-other"
        guest.run("curl -fsS https://team.example.com/").ok()
        assert lab.origin.requests[-1].header("X-Team") == "value-of-the-template"
        assert guest.variables()["KEY"] == guest.env["KEY"]
        assert guest.run(f"curl -fsS http://{plan.PRIVATE}/").ok() == "ok\n"

    works()
    shown = guest.ctl("show", ["--policy"]).ok()
    assert not any(text in shown for text in (KEY, "value-", "not a certificate"))
    update(lab, guest, shown).ok()
    assert json.loads(guest.ctl("show", ["--policy"]).ok()) == json.loads(shown)
    guest.ctl("deny", ["*.example.net"]).ok()
    assert json.loads(guest.ctl("show", ["--policy"]).ok()) == json.loads(shown) | {
        "overrides": ["deny@*.example.net"]}
    works()


def test_the_last_allow_or_deny_comes_first_and_keeps_the_default(lab: Lab) -> None:
    guest = lab.guest(policy={"deny_out": [plan.ORIGIN]})

    def reaches(address: str) -> bool:
        return guest.run(f"curl -s http://{address}/").status == 0

    for command in "allow", "deny", "allow":
        guest.ctl(command, [plan.ORIGIN]).ok()
        assert reaches(plan.ORIGIN) == (command == "allow") and reaches(plan.OTHER)
    assert guest.ctl("show", ["--policy"]).json()["overrides"] == [f"allow@{plan.ORIGIN}"]
    assert lab.syslog.wait(event="flow", verdict="deny")["origin"] == "policyctl allow or deny"


def test_show_spells_out_which_wildcards_include_the_apex(lab: Lab) -> None:
    guest = lab.guest("--net-rule allow@*.example.com",
                      policy={**CLOSED, "allow_out": ["*.example.net"]})
    shown = guest.ctl("show").ok()
    assert "allow@*.example.com (including example.com)" in shown
    assert "allow@*.example.net (excluding example.net)" in shown


def test_a_nameservers_name_is_resolved_when_the_policy_loads(lab: Lab) -> None:
    lab.name("ns.example.com", plan.RESOLVER)
    guest = lab.guest("--dns ns.example.com")
    assert guest.ctl("show", ["--policy"]).json()["dns"] == {"nameservers": [f"{plan.RESOLVER}:53"]}
    assert guest.resolve(API) == [plan.ORIGIN]


def test_a_policy_at_every_limit_runs_and_updates(lab: Lab) -> None:
    def inject(n: int) -> list[dict[str, str]]:
        return [{"header": "X-Set", "secret": f"value-{n % 768}-of-a-rule"}]

    guest = lab.guest(policy={
        **CLOSED,
        "allow_out": [f"h{n}.example.org" for n in range(99_999)] + [OTHER],
        "deny_out": [f"11.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in range(100_000)],
        "net_rules": [f"deny@*.h{n}.example.net" for n in range(99_999)],
        "rules": [rule(host=API, path=f"/{n}", inject=inject(n)) for n in range(10_000)],
        "secrets": [secret(OTHER, env_var=f"K{n}", value=f"{n:03}-".ljust(16384, "v"))
                    for n in range(256)]})
    guest.run(f'curl -fsS https://{OTHER}/ -H "X-Mine: $K255"').ok()
    assert lab.origin.requests[-1].header("X-Mine") == "255-".ljust(16384, "v")
    guest.ctl("deny", [OTHER]).ok()
    assert guest.run(f"curl -fsS https://{OTHER}/").status == 6
    guest.run(f"curl -fsS https://{API}/9999").ok()
    assert lab.origin.requests[-1].header("X-Set") == "value-15-of-a-rule"
