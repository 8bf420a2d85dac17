"""Which names resolve, what the guest is told, and what that lets it reach."""
import socket
from pathlib import Path

import dns.rrset
import pytest
from dns.message import Message

from lab import Guest, Lab, plan, wait_for
from lookups import Scripted, always, asked, dig, pins, rcode, reply_with, values, wire

NET = "--net-rule allow@*.example.net"
# With these, a resolver library that had to wait for a reply would outlast the test.
PATIENT = "options timeout:30 attempts:5\n"


@pytest.fixture(scope="module")
def guest(module_lab: Lab) -> Guest:
    return module_lab.guest("--net-rule deny@no.example.net,allow@*.example.net")


@pytest.fixture(scope="module")
def musl(module_lab: Lab) -> Path:
    program = module_lab.tmp / "getaddrinfo"
    module_lab.host.run(["musl-gcc", "-static", "-o", program,
                         Path(__file__).with_name("getaddrinfo.c")]).ok()
    return program


def make_patient(guest: Guest) -> None:
    with open(f"/etc/netns/{guest.netns}/resolv.conf", "a") as settings:
        settings.write(PATIENT)


def fetch(guest: Guest, name: str, address: str) -> int:
    """curl's status for a request that makes no lookup."""
    return guest.run(["curl", "-sSf", "--resolve", f"{name}:80:{address}",
                      f"http://{name}/"]).status


def test_glibc_resolves_an_allowed_name_in_both_families(lab: Lab, guest: Guest) -> None:
    lab.name("both.example.net", plan.ORIGIN, plan.ORIGIN6)
    assert plan.ORIGIN in guest.run("getent ahostsv4 both.example.net").ok()
    assert plan.ORIGIN6 in guest.run("getent ahostsv6 both.example.net").ok()
    record = lab.syslog.wait(event="dns", name="both.example.net", type=1)
    assert (record["verdict"], record["addresses"]) == ("allow", [plan.ORIGIN])


@pytest.mark.parametrize("name", ["no.example.net", "api.example.com", "a\\.b.example.net",
                                  "a\\032b.example.net", "."])
@pytest.mark.parametrize("how", ["A", "TXT +tcp", "ANY +notcp", f"A @{plan.RESOLVER}"])
def test_a_refused_name_is_nxdomain_and_never_sent_upstream(lab: Lab, guest: Guest, name: str,
                                                            how: str) -> None:
    assert "status: NXDOMAIN" in dig(guest, f"-q '{name}' {how}")
    assert lab.resolver.names() == []


def test_glibc_hears_of_a_denied_name_without_a_time_out(lab: Lab, guest: Guest) -> None:
    make_patient(guest)
    result = guest.run(["/usr/bin/python3", "-c", "import socket; socket.getaddrinfo('a.test', 1)"],
                       timeout=25)
    assert f"[Errno {socket.EAI_NONAME}]" in result.err
    assert lab.syslog.wait(event="dns", verdict="deny", name="a.test")["fix"] == "allow@a.test"


def test_a_name_that_does_not_exist_comes_with_its_soa(guest: Guest) -> None:
    reply = guest.query("missing.example.net")
    assert (rcode(reply), [records[0].minimum for records in reply.authority]) == ("NXDOMAIN", [1])


def test_the_question_keeps_its_case_from_the_cache_too(lab: Lab, guest: Guest) -> None:
    address = lab.name("case.example.net")
    for spelling in "CaSe.eXample.NET", "cAsE.ExAMPLE.net":
        reply = guest.query(spelling)
        assert (asked(reply), values(reply)) == (spelling, [address])
        assert reply.answer[0].name.to_text() == f"{spelling}."


@pytest.mark.parametrize("data", ["MX 5 mail.example.net.", 'TXT "a" "b"', "NS ns.example.net.",
                                  "SRV 1 2 3 host.example.net.", 'CAA 0 issue "example.net"'])
def test_other_types_pass(lab: Lab, data: str) -> None:
    kind, text = data.split(maxsplit=1)
    resolver = Scripted(lab, lambda query: reply_with(query, f"@ 60 {data}"))
    reply = lab.guest(f"{NET} --dns {resolver.address}").query("_s._tcp.example.net", kind)
    assert values(reply) == [text]


def test_a_cached_answer_counts_down_and_is_audited(lab: Lab, guest: Guest) -> None:
    lab.name("cached.example.net", ttl=100)
    times = 1

    def has_aged() -> bool:
        nonlocal times
        times += 1
        return bool(guest.query("cached.example.net").answer[0].ttl < first - 1)

    def audited() -> int:
        records = lab.syslog.records(event="dns", name="cached.example.net")
        return sum(int(record.get("count", 1)) for record in records)

    first = guest.query("cached.example.net").answer[0].ttl
    wait_for(has_aged, "the TTL to fall")
    assert first == 100 and lab.resolver.queries() == [("cached.example.net", "A")]
    wait_for(lambda: audited() == times, "a record of every lookup")


def test_an_update_closes_a_name_that_is_cached(lab: Lab) -> None:
    address = lab.name("soon.example.net")
    guest = lab.guest(NET)
    assert guest.resolve("soon.example.net") == [address]
    guest.ctl("deny", ["soon.example.net"]).ok()
    assert rcode(guest.query("soon.example.net")) == "NXDOMAIN"


def test_an_answer_with_ttl_0_still_opens_its_address(lab: Lab, guest: Guest) -> None:
    lab.name("zero.example.net", plan.ORIGIN, ttl=0)
    assert fetch(guest, "zero.example.net", plan.ORIGIN) != 0
    assert guest.query("zero.example.net").answer[0].ttl == 0
    assert fetch(guest, "zero.example.net", plan.ORIGIN) == 0
    assert pins(guest)["zero.example.net", plan.ORIGIN] > 240


def test_a_pin_outlasts_a_long_answer_by_its_ttl(lab: Lab, guest: Guest) -> None:
    address = lab.name("long.example.net", ttl=1000000)
    assert guest.query("long.example.net").answer[0].ttl == 3600
    assert pins(guest)["long.example.net", address] > 2 * 3600 - 60


def test_earlier_addresses_of_a_rotating_name_still_work(lab: Lab, guest: Guest) -> None:
    for address in plan.ORIGIN, plan.OTHER:
        lab.name("turn.example.net", address, ttl=0)
        wait_for(lambda: guest.resolve("turn.example.net") == [address], "the new address")
    assert [fetch(guest, "turn.example.net", old) for old in (plan.ORIGIN, plan.OTHER)] == [0, 0]


def test_a_cname_into_a_cdn_needs_a_rule_for_the_first_name_only(lab: Lab, guest: Guest) -> None:
    lab.name("shop.example.net", "CNAME shop.cdn.test.")
    lab.name("shop.cdn.test", "CNAME edge.cdn.test.")
    lab.name("edge.cdn.test", plan.ORIGIN, plan.OTHER)
    guest.run("curl -4sSf http://shop.example.net/").ok()
    assert {pin for pin in pins(guest) if "shop" in pin[0] or "cdn" in pin[0]} == {
        ("shop.example.net", plan.ORIGIN), ("shop.example.net", plan.OTHER)}
    assert rcode(guest.query("edge.cdn.test")) == "NXDOMAIN"


def test_musl_on_an_ipv4_only_host_gets_an_empty_aaaa_at_once(lab: Lab, musl: Path) -> None:
    for route in "default via " + plan.ROUTER6, "2001:db8::/64 dev uplink metric 256":
        lab.host.run(f"ip -6 route delete {route}").ok()
        lab.callback(lab.host.run, f"ip -6 route add {route}")
    guest = lab.guest("--net public")
    make_patient(guest)
    assert guest.run([musl, "dual.example.com"], timeout=5).ok().split() == [plan.NGINX]
    reply = guest.query("dual.example.com", "AAAA")
    assert (rcode(reply), values(reply)) == ("NOERROR", [])
    assert lab.resolver.queries() == [("dual.example.com", "A")]


def test_musl_without_tcp_can_use_a_truncated_answer(lab: Lab, guest: Guest, musl: Path) -> None:
    addresses = [f"203.0.113.{number}" for number in range(100, 140)]
    lab.name("forty.example.net", *addresses)
    found = guest.run([musl, "forty.example.net"]).ok().split()
    assert found and set(found) <= set(addresses)


@pytest.mark.parametrize("kind, addresses", [
    ("A", [plan.PRIVATE]), ("A", [plan.ORIGIN, "127.0.0.1"]), ("A", [plan.HOST]),
    ("A", ["0.0.0.0"]), ("AAAA", [plan.PRIVATE6]), ("AAAA", [f"::ffff:{plan.PRIVATE}"])])
def test_an_answer_with_a_non_public_address_becomes_nxdomain(lab: Lab, guest: Guest, kind: str,
                                                              addresses: list[str]) -> None:
    name = f"rebind{lab.address().split('.')[-1]}.example.net"
    lab.name(name, *addresses)
    for _ in "first", "again":
        reply = guest.query(name, kind)
        assert (rcode(reply), values(reply)) == ("NXDOMAIN", [])
    assert name not in {pinned for pinned, _ in pins(guest)}


def test_the_denial_of_a_private_answer_names_the_key(lab: Lab, guest: Guest) -> None:
    lab.name("wiki.example.net", plan.PRIVATE)
    guest.query("wiki.example.net")
    assert "allow_private" in lab.syslog.wait(name="wiki.example.net", verdict="deny")["fix"]


@pytest.mark.parametrize("flags, settings", [
    (NET, {"allow_private": ["*.example.net"]}),
    (NET, {"rebind_protection": False}),
    (f"{NET},allow@10.99.0.0/24", {})])
def test_a_private_answer_can_be_admitted(lab: Lab, flags: str,
                                          settings: dict[str, object]) -> None:
    lab.name("git.example.net", plan.PRIVATE)
    guest = lab.guest(flags, policy={"allow_internet_access": False, "dns": settings})
    guest.run("curl -sSf http://git.example.net/").ok()


def test_without_rebind_protection_a_pin_still_does_not_open_the_host(lab: Lab) -> None:
    lab.name("self.example.net", plan.HOST)
    port = lab.host.serve(lambda sock: sock.sendall(b"hello"), "0.0.0.0")
    guest = lab.guest(NET, policy={"dns": {"rebind_protection": False}})
    assert guest.resolve("self.example.net") == [plan.HOST]
    with pytest.raises(ConnectionRefusedError):
        guest.connect(plan.HOST, port)


@pytest.mark.parametrize("alias", ["host.postern.internal", "host.microsandbox.internal"])
def test_an_alias_is_the_gateway_when_the_host_is_open(lab: Lab, guest: Guest, alias: str) -> None:
    port = lab.host.serve(lambda sock: sock.sendall(b"hello"), "127.0.0.1")
    opened = lab.guest(f"--net-rule allow@host:tcp:{port}")
    assert values(opened.query(alias)) == [opened.gateway]
    assert values(opened.query(alias, "AAAA")) == [opened.gateway6]
    assert values(opened.query(alias, "TXT")) == []
    assert opened.connect(alias, port).recv(5) == b"hello"
    assert rcode(guest.query(alias)) == "NXDOMAIN"
    assert lab.resolver.names() == []


def test_a_name_that_is_only_forbidden_gets_a_stand_in_and_a_403(lab: Lab) -> None:
    rule = {"name": "no", "match": {"host": "api.example.com"}, "action": {"allow": False}}
    guest = lab.guest(policy={"allow_internet_access": False, "rules": [rule]})
    assert guest.run("curl -s -o /dev/null -w %{http_code} http://api.example.com/").ok() == "403"
    assert (lab.resolver.names(), lab.origin.requests) == ([], [])


@pytest.mark.parametrize("forwarded", [False, True])
def test_https_records_lose_ech_and_hints(lab: Lab, forwarded: bool) -> None:
    resolver = Scripted(lab, lambda query: reply_with(
        query, f"@ 60 HTTPS 1 . mandatory=alpn,ech alpn=h2 ipv4hint={plan.PRIVATE} ech=ZWNo "
               f"ipv6hint={plan.ORIGIN6}"))
    guest = lab.guest(f"--net-rule allow@{resolver.address}" if forwarded
                      else f"{NET} --dns {resolver.address}")
    assert values(guest.query("web.example.net", "HTTPS", resolver.address)) == [
        '1 . mandatory="alpn" alpn="h2"']


def test_no_other_section_or_type_carries_an_address(lab: Lab) -> None:
    def generous(query: Message) -> Message:
        reply = reply_with(query, "@ 60 MX 5 mail.example.net.", f"@ 60 A {plan.PRIVATE}")
        reply.additional.append(dns.rrset.from_text("mail.example.net.", 60, "IN", "A", plan.OTHER))
        return reply

    guest = lab.guest(f"{NET} --dns {Scripted(lab, generous).address}")
    reply = guest.query("example.net", "MX")
    assert (values(reply), reply.additional) == (["5 mail.example.net."], [])
    reply = guest.query("example.net", "ANY")
    assert (rcode(reply), values(reply)) == ("NOTIMP", [])


@pytest.mark.parametrize("ipv6", [False, True])
@pytest.mark.parametrize("how", ["+notcp", "+tcp"])
def test_a_query_aimed_anywhere_is_answered_from_there(lab: Lab, guest: Guest, ipv6: bool,
                                                       how: str) -> None:
    lab.name("aimed.example.net", plan.OTHER)
    picked = Scripted(lab, always(), ipv6)
    assert dig(guest, f"+short {how} @{picked.address} aimed.example.net").split() == [plan.OTHER]
    assert picked.seen == []


@pytest.mark.parametrize("ipv6", [False, True])
@pytest.mark.parametrize("how", ["+notcp", "+tcp"])
def test_an_allowed_resolver_gets_the_names_that_no_rule_mentions(lab: Lab, ipv6: bool,
                                                                  how: str) -> None:
    picked = Scripted(lab, always(plan.OTHER), ipv6)
    target = f"[{picked.address}]" if ipv6 else picked.address
    guest = lab.guest(f"--net-rule deny@no.example.net,allow@api.example.com,allow@{target}")
    names = "free.example.net free.example.net api.example.com no.example.net"
    assert dig(guest, f"+short {how} @{picked.address} {names}").split() == [
        plan.OTHER, plan.OTHER, plan.ORIGIN]
    assert picked.seen == ["free.example.net"] * 2
    assert list(pins(guest)) == [("api.example.com", plan.ORIGIN)]
    assert rcode(guest.query("free.example.net")) == "NXDOMAIN"


@pytest.mark.parametrize("how", ["+notcp", "+tcp"])
def test_an_allowed_resolver_that_is_down_is_servfail(lab: Lab, how: str) -> None:
    address = lab.address()
    assert "SERVFAIL" in dig(lab.guest(f"--net-rule allow@{address}"), f"{how} @{address} a.test")


def test_the_other_name_protocols_are_dropped(lab: Lab) -> None:
    address = lab.address()
    guest = lab.guest("--net all")
    *blocked, ordinary = [lab.world.listen(address, port, udp=True)
                          for port in (853, 5353, 5355, 137, 5354)]
    for listener in *blocked, ordinary:
        guest.connect(*listener.getsockname(), udp=True).send(wire("a.test"))
    assert ordinary.recv(512) == wire("a.test")
    for listener in blocked:
        lab.syslog.wait(event="flow", verdict="deny", port=listener.getsockname()[1])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.recv(512)
