"""The configured resolvers, and what libunbound would get wrong by itself."""
import random
import re
import time
from pathlib import Path
from typing import Optional

import dns.flags
import dns.message
import dns.rcode
import dns.rrset
import pytest
from dns.message import Message

from lab import Guest, Lab, plan, wait_for
from lookups import (Script, Scripted, all_but_lost, always, asked, counter, dig, framed, rcode,
                     read_frame, reply_with, silence, values, wire)

RESOLV_CONF = Path("/etc/resolv.conf")
NETWORK_CALL = re.compile(r"_*(.*sock.*|bind|connect|listen|accept.*|shutdown|send.*|recv.*|close|"
                          r"get(peer|host|addr|name|if).*|if_.*|dup.*|ioctl|syscall)")
# What libunbound imports and dnsd leaves to the C library.
HARMLESS = {
    "send", "recv", "recvfrom",  # on a socket that policyd connected
    "sendto",  # for unconnected sockets, which udp-connect rules out
    "socketpair",  # for contexts with a thread of their own
    "accept4", "listen", "recvmsg", "getaddrinfo", "getifaddrs", "if_indextoname",  # its server
    "if_nametoindex",  # for addresses with a scope
}


def behind(lab: Lab, *resolvers: str, timeout_ms: int = 5000) -> Guest:
    return lab.guest("--net public", policy={
        "dns": {"nameservers": resolvers, "query_timeout_ms": timeout_ms}})


def refusal(status: int) -> Script:
    return lambda query: reply_with(query, status=status)


def test_dnsd_overrides_every_network_call_of_libunbound(lab: Lab) -> None:
    def symbols(file: object, which: str) -> set[str]:
        listed = lab.host.run(["nm", "-D", "-j", f"--{which}-only", str(file)]).ok()
        return {symbol.split("@")[0].removesuffix("_chk") for symbol in listed.split()}

    dnsd = plan.PREFIX / "libexec/postern/dnsd"
    library, = re.findall(r"=> (\S*/libunbound\S*)", lab.host.run(["ldd", dnsd]).ok())
    imported = set(filter(NETWORK_CALL.fullmatch, symbols(library, "undefined")))
    assert {"socket", "connect", "close"} <= imported
    assert imported - HARMLESS - symbols(dnsd, "defined") == set()


def test_the_first_resolver_is_the_one_asked(lab: Lab) -> None:
    first, second = Scripted(lab, always(plan.ORIGIN), ipv6=True), Scripted(lab, always(plan.OTHER))
    guest = behind(lab, first.address, second.address)
    assert {guest.resolve(f"n{number}.example.net")[0] for number in range(20)} == {plan.ORIGIN}


@pytest.mark.parametrize("dead", [plan.SILENT, plan.UNREACHABLE, plan.OTHER])
def test_a_dead_first_resolver_is_passed_over(lab: Lab, dead: str) -> None:
    guest = behind(lab, dead, plan.RESOLVER, timeout_ms=2000)
    assert guest.resolve("api.example.com") == [plan.ORIGIN]


def test_a_silent_resolver_delays_one_lookup_only(lab: Lab) -> None:
    dead = Scripted(lab, silence)
    guest = behind(lab, dead.address, plan.RESOLVER, timeout_ms=2000)
    assert guest.resolve("api.example.com") == [plan.ORIGIN]
    assert guest.resolve("other.example.com") == [plan.OTHER]
    assert set(dead.seen) == {"api.example.com"}


@pytest.mark.parametrize("status", [dns.rcode.SERVFAIL, dns.rcode.REFUSED, dns.rcode.FORMERR])
def test_a_resolver_that_fails_is_passed_over(lab: Lab, status: int) -> None:
    failing = Scripted(lab, refusal(status))
    assert behind(lab, failing.address, plan.RESOLVER).resolve("api.example.com") == [plan.ORIGIN]


def test_nxdomain_is_an_answer_and_no_failure(lab: Lab) -> None:
    guest = behind(lab, Scripted(lab, refusal(dns.rcode.NXDOMAIN)).address, plan.RESOLVER)
    assert rcode(guest.query("api.example.com")) == "NXDOMAIN"


def test_with_every_resolver_down_the_deadline_gives_servfail(lab: Lab) -> None:
    first, second = Scripted(lab, silence), Scripted(lab, silence)
    guest = behind(lab, first.address, second.address, timeout_ms=600)
    assert rcode(guest.query("api.example.com")) == "SERVFAIL"
    wait_for(lambda: counter(guest, "dnsd_timeouts") == 1, "dnsd's own deadline")
    assert lab.syslog.wait(event="dns", name="api.example.com")["rcode"] == dns.rcode.SERVFAIL
    second.script = always()
    wait_for(lambda: values(guest.query("api.example.com")) == [plan.ORIGIN], "recovery")


def test_a_lost_query_is_sent_again(lab: Lab) -> None:
    resolver: Scripted = Scripted(lab, lambda q: always()(q) if len(resolver.seen) > 1 else None)
    assert behind(lab, resolver.address, timeout_ms=2000).resolve("a.test") == [plan.ORIGIN]


def test_a_slow_resolver_is_waited_for(lab: Lab) -> None:
    def slow(query: Message) -> Optional[Message]:
        time.sleep(0.8)
        return always()(query)

    resolver = Scripted(lab, slow)
    assert behind(lab, resolver.address, timeout_ms=9000).resolve("a.test") == [plan.ORIGIN]
    assert resolver.seen == ["a.test"]


def test_unanswered_names_do_not_hold_up_good_ones(lab: Lab) -> None:
    resolver = Scripted(lab, all_but_lost)
    guest = behind(lab, resolver.address, timeout_ms=60000)
    sock = guest.connect(guest.gateway, 53, udp=True)
    for number in range(100):
        sock.send(wire(f"lost{number}.test"))
    sock.send(wire("good.test"))
    assert values(dns.message.from_wire(sock.recv(512))) == [plan.ORIGIN]
    wait_for(lambda: len(set(resolver.seen)) == 101, "every query to be outstanding")


@pytest.mark.slow
def test_a_trickle_of_unanswered_names_never_makes_good_ones_fail(lab: Lab) -> None:
    guest = behind(lab, Scripted(lab, all_but_lost).address, timeout_ms=1000)
    sock = guest.connect(guest.gateway, 53, udp=True)
    # Long enough for doubled delays to pass the 12 s at which libunbound stops asking.
    for number in range(400):
        sock.send(wire(f"lost{number}.test"))
        time.sleep(0.1)
    assert guest.resolve("good.test") == [plan.ORIGIN]


def test_special_zones_are_the_resolver_s_to_answer(lab: Lab) -> None:
    resolver = Scripted(lab, lambda query: reply_with(query, '@ 60 TXT "here"'))
    guest = behind(lab, resolver.address)
    for name in ("a.test", "a.invalid", "a.onion", "a.home.arpa", "1.0.0.10.in-addr.arpa",
                 "1.113.0.203.in-addr.arpa", "1.d.f.ip6.arpa"):
        assert values(guest.query(name, "TXT")) == ['"here"'], name


def test_an_answer_that_libunbound_gives_at_once_is_handled(lab: Lab) -> None:
    guest = behind(lab, plan.RESOLVER)
    assert values(guest.query("1.0.0.127.in-addr.arpa", "PTR")) == ["localhost."]
    assert lab.resolver.names() == []


def test_a_chain_that_the_resolver_gives_link_by_link_is_followed(lab: Lab) -> None:
    def one_link(query: Message) -> Message:
        left = int(asked(query).split(".")[1])
        data = f"CNAME n.{left - 1}.test." if left else f"A {plan.OTHER}"
        return reply_with(query, f"@ 60 {data}")

    guest = behind(lab, Scripted(lab, one_link).address)
    assert guest.resolve("n.16.test") == [plan.OTHER]
    assert rcode(guest.query("n.17.test")) == "SERVFAIL"


@pytest.mark.parametrize("target", ["ping.test.", "pong.test."])
def test_a_looping_name_fails_alone(lab: Lab, target: str) -> None:
    lines = {"ping.test": f"@ 60 CNAME {target}", "pong.test": "@ 60 CNAME ping.test."}
    resolver = Scripted(lab, lambda q: reply_with(q, lines.get(asked(q), f"@ 60 A {plan.OTHER}")))
    guest = behind(lab, resolver.address)
    assert rcode(guest.query("ping.test")) == "SERVFAIL"
    assert guest.resolve("good.test") == [plan.OTHER]
    wait_for(lambda: counter(guest, "dnsd_failures") == 1, "the count")


def test_a_reply_with_a_hundred_record_sets_is_handled(lab: Lab) -> None:
    def with_glue(query: Message) -> Message:
        reply = reply_with(query, *(f"@ 60 NS {server}" for server in servers))
        reply.additional = [dns.rrset.from_text(server, 60, "IN", "A", plan.OTHER)
                            for server in servers]
        return reply

    servers = [f"n{number}.test." for number in range(100)]
    guest = behind(lab, Scripted(lab, with_glue).address)
    assert sorted(dig(guest, "+short +tcp test NS").split()) == sorted(servers)


def test_damaged_replies_never_kill_dnsd(lab: Lab) -> None:
    def damaged(query: Message) -> bytes:
        dice = random.Random(asked(query))
        reply = bytearray(reply_with(
            query, "@ 60 CNAME a.test.", "test. 60 DNAME b.test.", f"a.test. 60 A {plan.OTHER}",
            "a.test. 60 MX 1 a.test.", "a.test. 60 HTTPS 1 . alpn=h2 ech=ZWNo").to_wire())
        for _ in range(dice.randint(1, 3)):
            reply[dice.randrange(2, len(reply))] = dice.randrange(256)
        return bytes(reply)

    guest = behind(lab, Scripted(lab, damaged).address, timeout_ms=2000)
    sock = guest.connect(guest.gateway, 53)
    sock.sendall(b"".join(framed(wire(f"n{number}.test", kind))
                          for number in range(200) for kind in ("A", "MX", "HTTPS")))
    assert {"NOERROR", "SERVFAIL"} <= {rcode(read_frame(sock)) for _ in range(600)}
    assert guest.show()["daemons"]["dnsd"]["starts"] == 1


def test_a_truncated_reply_is_fetched_over_tcp(lab: Lab) -> None:
    def only_the_second_time(query: Message) -> Message:
        reply = reply_with(query, f"@ 60 A {plan.OTHER}")
        if resolver.seen.count(asked(query)) == 1:
            reply.answer.clear()
            reply.flags |= dns.flags.TC
        return reply

    resolver = Scripted(lab, only_the_second_time)
    guest = behind(lab, resolver.address)
    assert [guest.resolve(name) for name in ("a.test", "b.test")] == [[plan.OTHER]] * 2


def test_the_default_resolvers_follow_resolv_conf(lab: Lab) -> None:
    guest = lab.guest("--net public")
    assert guest.resolve("api.example.com") == [plan.ORIGIN]
    lab.callback(RESOLV_CONF.write_text, RESOLV_CONF.read_text())
    replacement = RESOLV_CONF.with_suffix(".new")
    replacement.write_text(f"nameserver {Scripted(lab, always(plan.OTHER)).address}\n")
    replacement.rename(RESOLV_CONF)
    wait_for(lambda: values(guest.query("new.example.com")) == [plan.OTHER], "the new resolver")
    assert guest.resolve("api.example.com") == [plan.OTHER]


def test_a_lookup_under_way_is_judged_again_by_an_update(lab: Lab) -> None:
    dead = Scripted(lab, silence)
    guest = behind(lab, dead.address, timeout_ms=60000)
    denied, moved = (guest.connect(guest.gateway, 53, udp=True) for _ in range(2))
    denied.send(wire("other.example.com"))
    moved.send(wire("api.example.com"))
    wait_for(lambda: len(set(dead.seen)) == 2, "both queries")
    guest.ctl("update", ["--net-rule", "allow@api.example.com", "--dns", plan.RESOLVER]).ok()
    assert rcode(dns.message.from_wire(denied.recv(512))) == "NXDOMAIN"
    assert values(dns.message.from_wire(moved.recv(512))) == [plan.ORIGIN]
    assert lab.resolver.names() == ["api.example.com"]
