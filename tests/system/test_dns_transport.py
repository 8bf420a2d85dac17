"""How queries reach dnsd, and what it does with too many or bad ones."""
import contextlib
import os
import signal
import socket
import threading
import time
from pathlib import Path
from typing import Iterator

import dns.message
import pytest

from lab import Guest, Lab, plan, proc_fields, pss, wait_for
from lookups import (Scripted, all_but_lost, always, counter, dig, framed, rcode, read_frame,
                     values, wire)

LOOKUPS_MAX = 512
STREAMS_MAX = 256
MALFORMED = [b"\0", wire("a.test")[:-1], wire("a.test") + b"\0", b"\xff" * 1400,
             wire("a.test")[:12] + b"\xc0\x0c\0\1\0\1"]


@pytest.fixture(scope="module")
def guest(module_lab: Lab) -> Guest:
    return module_lab.guest("--net public")


def many(lab: Lab, name: str, count: int) -> list[str]:
    addresses = [f"2001:db8:1::1:{number + 1:x}" for number in range(count)]
    lab.name(name, *addresses)
    return addresses


@pytest.mark.parametrize("option, most", [("+noedns", 512), ("+bufsize=800", 800),
                                          ("+bufsize=4096", 1232)])
def test_a_long_answer_is_cut_to_what_the_guest_can_take(lab: Lab, guest: Guest, option: str,
                                                         most: int) -> None:
    many(lab, "long.example.net", 100)
    shown = dig(guest, f"+ignore {option} long.example.net AAAA")
    assert "flags: qr tc rd ra;" in shown and "malformed" not in shown
    assert most - 28 < int(shown.split("rcvd: ")[1]) <= most


def test_glibc_gets_the_whole_of_a_long_answer_over_tcp(lab: Lab, guest: Guest) -> None:
    addresses = many(lab, "whole.example.net", 100)
    lines = guest.run("getent ahostsv6 whole.example.net").ok().splitlines()
    assert {line.split()[0] for line in lines} == set(addresses)


def test_dig_hears_that_a_later_edns_is_not_spoken(guest: Guest) -> None:
    assert "status: BADVERS" in dig(guest, "+edns=1 +noednsnegotiation api.example.com")


def test_pipelined_queries_are_all_answered_before_a_clean_end(guest: Guest) -> None:
    sock = guest.connect(guest.gateway, 53)
    sock.sendall(b"".join(framed(wire(f"p{number % 100}.test", number=number))
                          for number in range(300)))
    sock.shutdown(socket.SHUT_WR)
    assert sorted(read_frame(sock).id for _ in range(300)) == list(range(300))
    assert sock.recv(1) == b""


def test_a_slow_query_does_not_hold_up_the_next_on_its_connection(lab: Lab) -> None:
    guest = lab.guest(f"--net public --dns {Scripted(lab, all_but_lost).address}")
    sock = guest.connect(guest.gateway, 53)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in framed(wire("lost.test", number=1)) + framed(wire("good.test", number=2)):
        sock.send(bytes([byte]))
    assert read_frame(sock).id == 2


@pytest.mark.unsanitized
def test_a_guest_that_reads_late_is_slowed_and_loses_nothing(lab: Lab, guest: Guest) -> None:
    many(lab, "large.example.net", 500)
    query, count = framed(wire("large.example.net", "AAAA")), 2000
    sock = guest.connect(guest.gateway, 53)
    sock.sendall(query)
    size = int.from_bytes(sock.recv(2, socket.MSG_PEEK), "big") + 2
    dnsd = guest.pids()["dnsd"]
    before = pss(dnsd)
    threading.Thread(target=sock.sendall, args=[query * (count - 1)], daemon=True).start()
    assert guest.resolve("api.example.com") == [plan.ORIGIN]
    with sock.makefile("rb") as replies:
        for _ in range(count // 100):
            assert pss(dnsd) - before < size * count // 10
            assert len(replies.read(100 * size)) == 100 * size


def test_malformed_datagrams_are_dropped_and_counted(guest: Guest) -> None:
    before = counter(guest, "dnsd_malformed")
    sock = guest.connect(guest.gateway, 53, udp=True)
    for message in *MALFORMED, wire("api.example.com"):
        sock.send(message)
    assert values(dns.message.from_wire(sock.recv(512))) == [plan.ORIGIN]
    wait_for(lambda: counter(guest, "dnsd_malformed") == before + len(MALFORMED), "the count")


@pytest.mark.parametrize("data", [framed(b""), framed(MALFORMED[1]), framed(wire("a.test"))[:-1]])
def test_a_malformed_query_resets_its_connection_only(guest: Guest, data: bytes) -> None:
    good, bad = guest.connect(guest.gateway, 53), guest.connect(guest.gateway, 53)
    bad.sendall(data)
    with contextlib.suppress(OSError):
        bad.shutdown(socket.SHUT_WR)
    with pytest.raises(ConnectionResetError):
        bad.recv(1)
    good.sendall(framed(wire("api.example.com")))
    assert values(read_frame(good)) == [plan.ORIGIN]


def test_one_lookup_too_many_fails_at_once_and_the_cache_still_answers(lab: Lab) -> None:
    resolver = Scripted(lab, all_but_lost)
    guest = lab.guest(f"--net public --dns {resolver.address}",
                      policy={"dns": {"query_timeout_ms": 60000}})
    guest.resolve("known.test")
    sock = guest.connect(guest.gateway, 53, udp=True)
    for number in range(LOOKUPS_MAX - 1):
        sock.send(wire(f"lost{number}.test"))
        if number % 64 == 0:
            wait_for(lambda: f"lost{number}.test" in resolver.seen, "the resolver to keep up")
    assert guest.resolve("last.test") == [plan.ORIGIN]
    sock.send(wire("lost.test"))
    assert rcode(guest.query("over.test")) == "SERVFAIL"
    assert guest.resolve("known.test") == [plan.ORIGIN]
    wait_for(lambda: counter(guest, "dnsd_overflow") == 1, "the count")


def test_one_connection_too_many_is_reset(lab: Lab) -> None:
    guest = lab.guest("--net public")

    def ask() -> list[str]:
        sock = guest.connect(guest.gateway, 53)
        sock.sendall(framed(wire("api.example.com")))
        return values(read_frame(sock))

    assert all(ask() == [plan.ORIGIN] for _ in range(STREAMS_MAX))
    with pytest.raises((ConnectionResetError, ConnectionRefusedError, BrokenPipeError)):
        ask()


@pytest.mark.slow
def test_an_idle_connection_is_closed_cleanly(guest: Guest) -> None:
    assert guest.connect(guest.gateway, 53, timeout=90).recv(1) == b""


@contextlib.contextmanager
def policyd_stopped(guest: Guest) -> Iterator[None]:
    policyd = guest.pids()["policyd"]
    os.kill(policyd, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(policyd, signal.SIGCONT)


def test_a_cached_lookup_needs_nothing_of_policyd(lab: Lab) -> None:
    guest = lab.guest("--net public")
    guest.resolve("api.example.com")
    with policyd_stopped(guest):
        assert guest.resolve("api.example.com") == [plan.ORIGIN]


@pytest.mark.parametrize("udp", [True, False])
def test_a_guest_that_outruns_the_audit_trail_waits_for_it(lab: Lab, udp: bool) -> None:
    guest = lab.guest(f"--net public --dns {Scripted(lab, always()).address}")
    sock = guest.connect(guest.gateway, 53, udp=udp)
    queries = [wire(f"n{number}{('.' + 'x' * 60) * 3}") for number in range(300)]

    def ask_all() -> None:
        for query in queries:
            sock.sendall(query if udp else framed(query))
            assert sock.recv(512)

    ask_all()
    sock.settimeout(0.5)
    with policyd_stopped(guest), pytest.raises(TimeoutError):
        for _ in range(1000):
            ask_all()
    sock.settimeout(30)
    assert sock.recv(512)


def test_without_policyd_s_verdict_nothing_goes_upstream(lab: Lab) -> None:
    guest = lab.guest("--net public", policy={"dns": {"query_timeout_ms": 1000}})
    guest.query("api.example.com")
    with policyd_stopped(guest):
        assert rcode(guest.query("other.example.com")) == "SERVFAIL"
    assert guest.resolve("www.example.com") == [plan.NGINX]
    assert "other.example.com" not in lab.resolver.names()


def test_dnsd_comes_back_after_a_kill(lab: Lab) -> None:
    guest = lab.guest("--net public")
    guest.resolve("api.example.com")
    os.kill(guest.pids()["dnsd"], signal.SIGKILL)
    assert guest.run("dig +short +tries=20 +timeout=1 other.example.com").ok().endswith(
        f"{plan.OTHER}\n")


def test_after_its_work_dnsd_holds_no_socket_and_never_wakes(lab: Lab) -> None:
    def open_files() -> list[int]:
        return [len(list(Path(f"/proc/{pids[name]}/fd").iterdir())) for name in ("dnsd", "policyd")]

    def sleeps() -> bool:
        before = proc_fields(pids["dnsd"])["voluntary_ctxt_switches"]
        time.sleep(1.1)
        return proc_fields(pids["dnsd"])["voluntary_ctxt_switches"] == before

    guest = lab.guest("--net public")
    guest.resolve("api.example.com")
    pids = guest.pids()
    at_first = open_files()
    names = " ".join(f"n{number % 20}.example.net" for number in range(40))
    for how in "+notcp", "+tcp":
        assert dig(guest, f"{how} {names}").count("NXDOMAIN") == 40
    wait_for(lambda: all(map(int.__le__, open_files(), at_first)), "every socket to be released")
    wait_for(sleeps, "a quiet second")


def test_tls_on_853_is_served_under_interception_and_never_forwarded(lab: Lab) -> None:
    picked = Scripted(lab, always(plan.OTHER))
    guest = lab.guest(f"--net-rule allow@api.example.com,allow@{picked.address}",
                      policy={"allow_internet_access": False, "tls": {"enabled": True}})
    ask = f"+tls-ca={guest.bundle} @{picked.address}"
    assert dig(guest, f"{ask} +short api.example.com").split() == [plan.ORIGIN]
    assert "NXDOMAIN" in dig(guest, f"{ask} other.example.com")
    assert (picked.seen, lab.resolver.names()) == ([], ["api.example.com"])
    guest.run(f"curl -sSf --resolve api.example.com:443:{plan.ORIGIN} https://api.example.com").ok()


def test_853_is_reset_without_interception(lab: Lab, guest: Guest) -> None:
    address = lab.address()
    lab.world.listen(address, 853)
    with pytest.raises(ConnectionRefusedError):
        guest.connect(address, 853)
