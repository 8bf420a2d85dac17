"""A flood meets a stated limit in bounded memory, and the sandbox next door goes on working.

With -s, each test prints what it measured.
"""
import base64
import contextlib
import http.client
import itertools
import json
import os
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Iterable, Iterator

import dns.message
import dns.rcode
import pytest

from frames import GATEWAY, GUEST, Port, sealed, tcp, udp
from lab import Guest, Lab, Sandbox, plan, proc_fields, wait_for
from mocks import client_hello
from policies import API, CLOSED, rule
from proxied import head, read_all
from streams import counter, finish, noise, pair
from workload import Client, Traffic, World, descriptors

MIB = 1 << 20
SYN = 2
FIRST_PORT = 6000
FLOWS_MAX, PENDING_MAX, PINS_MAX, LOOKUPS_MAX, HEAD_MAX = 16384, 4096, 65536, 512, 65536
TIGHT, UNREAD_MAX = 64 * MIB, 512 * MIB


def peak(sandbox: Sandbox) -> int:
    """The sum of the most memory that each process ever had, less what they share."""
    fields = map(proc_fields, sandbox.pids().values())
    return sum(int(each["VmHWM"].split()[0]) - int(each["RssFile"].split()[0])
               for each in fields) * 1024


def cpu(pids: Iterable[int]) -> float:
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9


def stat(sandbox: Sandbox, name: str) -> int:
    return counter(sandbox, name, role="")


@contextlib.contextmanager
def flood(lab: Lab, sandbox: Sandbox, most: int) -> Iterator[None]:
    """No daemon dies of what happens inside, nor does the neighbour's traffic."""
    world, pids = World(lab), sandbox.pids()
    neighbour = Client(world, lab.guest(policy=world.policy()))
    with Traffic(neighbour, 0.1) as beside:
        yield
        neighbour.do_all()
    world.check()
    assert beside.failures == [] and pids.items() <= sandbox.pids().items()
    assert {state["starts"] for state in sandbox.show()["daemons"].values()} <= {0, 1}
    print(f"\npeak {peak(sandbox) / MIB:.1f} MiB; {beside.done.total()} jobs next door")
    assert peak(sandbox) < most


@contextlib.contextmanager
def discarding(port: Port) -> Iterator[None]:
    """Reads what is sent to the guest, as a VMM would."""
    reader = threading.Thread(target=lambda: read_all(port.sock))
    port.sock.settimeout(None)
    reader.start()
    try:
        yield
    finally:
        port.sock.shutdown(socket.SHUT_RD)
        reader.join()


def send_all(port: Port, frames: Iterable[bytes]) -> None:
    port.sock.sendall(b"".join(map(port.framed, frames)))


def syns(address: str, count: int) -> list[bytes]:
    return [sealed(GUEST, address, socket.IPPROTO_TCP, tcp(FIRST_PORT + number, 1, 0, SYN))
            for number in range(count)]


def lookups(count: int) -> list[bytes]:
    query = dns.message.make_query("n00000.example.net", "A").to_wire()
    return [sealed(GUEST, GATEWAY, socket.IPPROTO_UDP,
                   udp(53, query.replace(b"00000", b"%05d" % number))) for number in range(count)]


@pytest.mark.unsanitized
def test_syns_that_nobody_answers_stop_at_the_limit(lab: Lab) -> None:
    port, frames = Port(lab, "stream"), syns(plan.SILENT, 30000)

    def filled() -> bool:
        send_all(port, frames)
        return stat(port.sandbox, "flows") >= PENDING_MAX

    with flood(lab, port.sandbox, 24 * MIB):
        wait_for(filled)
        send_all(port, frames)
        port.ping()
        assert stat(port.sandbox, "flows") == PENDING_MAX


@pytest.mark.unsanitized
def test_denials_that_never_repeat_fill_no_table(lab: Lab) -> None:
    port, frames = Port(lab, "stream", "--net none"), syns(plan.OTHER, 30000)

    def denied() -> bool:
        send_all(port, frames)
        lab.syslog.clear()
        return stat(port.sandbox, "flow_deny") >= len(frames)

    with flood(lab, port.sandbox, 16 * MIB), discarding(port):
        wait_for(denied)
        assert stat(port.sandbox, "audit_lost") == 0


@pytest.mark.unsanitized
def test_lookups_that_nobody_answers_stop_at_the_limit(lab: Lab) -> None:
    port = Port(lab, "stream", f"--net public --dns {plan.SILENT}")
    frames, policyd = lookups(30000), port.sandbox.pids()["policyd"]
    with flood(lab, port.sandbox, 48 * MIB), discarding(port):
        for _ in range(3):
            send_all(port, frames)
            wait_for(lambda: descriptors(policyd) >= LOOKUPS_MAX)
            assert descriptors(policyd) < 2 * LOOKUPS_MAX + 32


@pytest.mark.unsanitized
def test_names_to_sign_stop_at_the_caches_capacity(lab: Lab) -> None:
    guest = lab.guest("--net public", policy={"tls": {"enabled": True, "cache": {"capacity": 100}}})
    lab.world.listen(address := lab.address(), 443)
    hello = client_hello("n00000.example.net")

    def sign(numbers: range) -> int:
        for number in numbers:
            with guest.connect(address, 443) as sock:
                sock.sendall(hello.replace(b"n00000.", b"n%05d." % number))
                assert sock.recv(1) == b"\x16"
        return peak(guest)

    with flood(lab, guest, 16 * MIB):
        full = sign(range(200))
        assert sign(range(200, 1200)) < full + MIB // 2


def stall_hellos(guest: Guest, count: int) -> None:
    """Each is three full records and most of a fourth. No origin is dialled for them."""
    hello = b"\x01\x00\xff\x00".ljust(0xf000, b"\0")
    start = b"".join(b"\x16\x03\x01\x40\x00" + hello[at:at + 0x4000]
                     for at in range(0, len(hello), 0x4000))
    for _ in range(count):
        with contextlib.suppress(ConnectionError):
            guest.connect(plan.OTHER, 443).sendall(start)


@pytest.mark.unsanitized
def test_slow_handshakes_hold_a_bounded_hello_each_and_block_nobody(lab: Lab) -> None:
    guest = lab.guest(policy={**CLOSED, "rules": [rule(False, host=plan.OTHER), rule(host=API)]})
    with flood(lab, guest, 1000 * 256 * 1024):
        stall_hellos(guest, 1000)
        assert guest.run(f"curl -fsS https://{API}").ok() == "ok\n"


def stop_growing(sandbox: Sandbox) -> None:
    def settled() -> bool:
        before = peak(sandbox)
        time.sleep(0.3)
        return peak(sandbox) - before < MIB

    wait_for(settled, "the queues to fill")


@pytest.mark.unsanitized
def test_many_readers_that_stall_cost_bounded_memory_and_lose_nothing(lab: Lab) -> None:
    """Together they pass the point at which netd and tlsd narrow their windows."""
    host, body = "h1.example.com", noise(3 * MIB // 2)
    (lab.nginx.root / "stalled").write_bytes(body)
    guest = lab.guest(policy={**CLOSED, "rules": [rule(host=host)]})
    with flood(lab, guest, 400 * MIB):
        socks = [guest.connect(host, 80) for _ in range(400)]
        for sock in socks:
            sock.sendall(b"GET /stalled HTTP/1.0\r\nHost: %s\r\n\r\n" % host.encode())
        stop_growing(guest)
        assert peak(guest) > TIGHT
        assert all(read_all(sock).endswith(b"\r\n\r\n" + body) for sock in socks)


@pytest.mark.slow
def test_many_origins_that_stall_cost_bounded_memory_and_lose_nothing(lab: Lab) -> None:
    guest, address, body = lab.guest("--net public"), lab.address(), noise(6 * MIB)
    with flood(lab, guest, 400 * MIB), ThreadPoolExecutor(700) as pool:
        pairs = [pair(lab, guest, address) for _ in range(700)]
        for near, _ in pairs:
            near.settimeout(600)  # the last waits until all the others are read
            pool.submit(finish, near, body)
        wait_for(lambda: peak(guest) > TIGHT, "netd to hold much")
        stop_growing(guest)
        assert all(read_all(far) == body for _, far in pairs)


@pytest.mark.slow
def test_slow_handshakes_stop_at_the_limit_on_unread_data(lab: Lab) -> None:
    guest = lab.guest(policy={**CLOSED, "rules": [rule(False, host=plan.OTHER)]})
    with flood(lab, guest, UNREAD_MAX * 11 // 8):
        stall_hellos(guest, 6000)
        assert stat(guest, "flows") < 6000
    assert peak(guest) > UNREAD_MAX * 3 // 4


@pytest.mark.slow
def test_a_neighbour_keeps_its_share_of_a_core_during_a_flood(lab: Lab) -> None:
    """Denials keep three daemons busy, and the neighbour's download only one."""
    port = Port(lab, "stream", "--net none")
    neighbour = lab.guest("--net public")
    data = b"".join(map(port.framed, itertools.chain(*zip(syns(plan.OTHER, 5000), lookups(5000)))))
    lab.syslog.stop()
    lab.callback(lab.syslog.start)
    cores = sorted(os.sched_getaffinity(0))
    source = f"exec taskset -c {cores[-1]} iperf3"
    lab.world.server(f"{source} -s -B {plan.OTHER} >/dev/null", 5201, plan.OTHER)
    download = neighbour.start(f"{source} -R -t 60 -c {plan.OTHER} >/dev/null")

    with discarding(port):
        send_all(port, lookups(1))
        wait_for(lambda: "dnsd" in port.sandbox.pids() and stat(neighbour, "flows") == 2)
        groups = [port.sandbox.pids().values(), neighbour.pids().values()]
        for pid in itertools.chain(*groups):
            os.sched_setaffinity(pid, cores[:1])
        before, end = [cpu(group) for group in groups], time.monotonic() + 5
        while time.monotonic() < end:
            port.sock.sendall(data)
        flooder, other = (cpu(group) - start for group, start in zip(groups, before))
    print(f"\nof one core, the flood got {flooder:.2f} s and its neighbour {other:.2f} s")
    # Without scheduling groups, the kernel shares by process.
    assert download.poll() is None and flooder > 0.5 and other > 0.2 * (flooder + other)


def cost_is_linear(what: str, sandbox: Sandbox, add: Callable[[range], object], most: int) -> None:
    """Fills a table. Its last items may cost more than its first, but not as a search would."""
    pids, costs = sandbox.pids().values(), []
    for part in range(most // 10), range(most // 10, most):
        before = cpu(pids)
        add(part)
        costs.append((cpu(pids) - before) / len(part) * 1e6)
    print(f"\n{what}: {costs[0]:.1f} us each up to {most // 10}, {costs[1]:.1f} up to {most}; "
          f"peak {peak(sandbox) / MIB:.1f} MiB")
    assert costs[1] < 5 * costs[0]


@pytest.mark.unsanitized
def test_the_last_flow_opens_and_the_next_is_refused_with_the_count(lab: Lab) -> None:
    port = Port(lab, "stream")
    policyd = port.sandbox.pids()["policyd"]
    idle = descriptors(policyd)

    def datagram(number: int, address: str = plan.SILENT) -> bytes:
        return sealed(GUEST, address, socket.IPPROTO_UDP, udp(FIRST_PORT + number, b"x"))

    def open_flows(numbers: range) -> None:
        for first in numbers[::1000]:
            last = min(first + 1000, numbers.stop)
            send_all(port, map(datagram, range(first, last)))
            wait_for(lambda: descriptors(policyd) >= idle + last, f"{last} flows")

    cost_is_linear("flows", port.sandbox, open_flows, FLOWS_MAX - 1)
    server = lab.world.listen(plan.OTHER, FIRST_PORT, udp=True)
    port.send(datagram(0, plan.OTHER))
    assert server.recv(10) == b"x" and stat(port.sandbox, "flows") == FLOWS_MAX
    lab.syslog.clear()
    port.send(datagram(FLOWS_MAX))
    assert "got 16385, max 16384" in lab.syslog.wait(verdict="deny")["reason"]
    port.send(datagram(0, plan.OTHER))
    assert server.recv(10) == b"x" and peak(port.sandbox) < 48 * MIB


@pytest.mark.parametrize("needed", [True, False], ids=["needed by a rule", "not needed"])
@pytest.mark.unsanitized
def test_past_the_last_pin_only_those_that_no_rule_needs_are_evicted(lab: Lab,
                                                                     needed: bool) -> None:
    addresses = [f"203.0.113.{number}" for number in range(100, 164)]
    lab.name("*.many.example.net", *addresses)
    guest = lab.guest("--net-rule allow@*.many.example.net" if needed else "--net public")
    names = PINS_MAX // len(addresses)
    query = dns.message.make_query("n0000.many.example.net", "A", use_edns=0).to_wire()
    sock = guest.connect(guest.gateway, 53, udp=True)

    def look_up(numbers: range) -> set[int]:
        codes = set()
        for number in numbers:
            sock.send(query.replace(b"n0000", b"n%04d" % number))
            codes.add(sock.recv(2000)[3] & 0xf)
        return codes

    guest.query("first.example.org" if needed else "nothing.example.org")
    cost_is_linear("lookups of 64 pins", guest, look_up, names)
    assert stat(guest, "pins") == PINS_MAX
    past = look_up(range(names, names + 10))
    assert past == {dns.rcode.NXDOMAIN if needed else dns.rcode.NOERROR}
    assert stat(guest, "pins") == PINS_MAX and peak(guest) < 64 * MIB
    if needed:
        lab.syslog.wait(verdict="deny", reason="pins exceed the maximum: got 65537, max 65536")
    pinned = [pin["name"] for pin in guest.ctl("pins", ["--json"]).json()]
    assert pinned.count(f"n{names + 9}.many.example.net") == (0 if needed else len(addresses))


@pytest.mark.parametrize("key, most", [("allow_out", 100_000), ("rules", 10_000)])
def test_a_policy_of_ten_times_the_size_costs_no_more_for_each_request(lab: Lab, key: str,
                                                                       most: int) -> None:
    costs = []
    for count in most // 10, most:
        hosts = [*(f"h{number}.example.net" for number in range(count - 1)), API]
        entries = [host if key == "allow_out" else rule(host=host) for host in hosts]
        guest = lab.guest(policy={**CLOSED, key: entries})
        guest.run(f"curl -fsS http://{API}").ok()
        loaded = cpu(pids := guest.pids().values())
        for _ in range(300):
            with guest.connect(plan.ORIGIN, 80) as sock:
                sock.sendall(head(API, "GET / HTTP/1.0"))
                assert read_all(sock).endswith(b"ok\n")
        costs.append((cpu(pids) - loaded) / 300)
        print(f"\n{count} {key}: {loaded * 1e3:.0f} ms to start, {costs[-1] * 1e6:.0f} us a "
              f"connection; peak {peak(guest) / MIB:.1f} MiB")
    assert costs[1] < 5 * costs[0]


@pytest.mark.parametrize("count", [25, 256])
@pytest.mark.unsanitized
def test_the_most_secrets_of_the_most_bytes_are_inserted_and_scrubbed(lab: Lab, count: int) -> None:
    dice = random.Random(count)
    values = {f"KEY{number}": base64.b64encode(dice.randbytes(12 * 1024)).decode()
              for number in range(count)}
    guest = lab.guest(f"--net-rule allow@{API}", policy={"secrets": [
        {"env_var": name, "value": value, "allowed_hosts": [API]}
        for name, value in values.items()]})
    with guest.connect_tls(API) as sock:
        connection = http.client.HTTPConnection(API)
        connection.sock = sock
        pids = guest.pids().values()
        started = cpu(pids)
        for name, value in values.items():
            connection.request("GET", "/echo", headers={"Key": guest.env[name]})
            assert json.load(connection.getresponse())["headers"]["key"] == guest.env[name]
            assert lab.origin.requests[-1].header("Key") == value
    print(f"\n{count} secrets: {started * 1e3:.0f} ms to start, "
          f"{(cpu(pids) - started) / count * 1e6:.0f} us a request; "
          f"peak {peak(guest) / MIB:.1f} MiB")
    assert peak(guest) < 8 * MIB + count * 256 * 1024


@pytest.mark.parametrize("host", [API, "other.example.com"], ids=["secretd", "tlsd"])
def test_the_largest_head_passes_and_one_byte_more_is_refused(lab: Lab, host: str) -> None:
    guest = lab.guest(f"--net public --secret KEY@{API}", env={"KEY": "sk-real-6a1f"})
    costs = []

    def ask(size: int, repeats: int = 1) -> bytes:
        start = f"GET / HTTP/1.1\r\nHost: {host}\r\nKey: {guest.env['KEY'] * (host == API)}\r\n"
        lines = start + f"A: {'a' * 1000}\r\n" * (size // 1024 - 1) + "B: "
        with guest.connect_tls(host) as sock:
            sock.sendall((lines.ljust(size - 4, "b") + "\r\n\r\n").encode() * repeats)
            socket.socket.shutdown(sock, socket.SHUT_WR)
            return read_all(sock)

    assert ask(HEAD_MAX).startswith(b"HTTP/1.1 200") and len(lab.origin.requests) == 1
    refusal = ask(HEAD_MAX + 1)
    assert refusal.startswith(b"HTTP/1.1 431") and b"65536" in refusal
    assert len(lab.origin.requests) == 1
    pids = guest.pids()
    for size in HEAD_MAX // 10, HEAD_MAX:
        before = cpu(pids.values())
        assert ask(size, 50).count(b"HTTP/1.1 200") == 50
        costs.append((cpu(pids.values()) - before) / 50 * 1e6)
    print(f"\nheads of 6.4 and 64 KiB: {costs[0]:.0f} and {costs[1]:.0f} us")
    assert costs[1] < 30 * costs[0]
