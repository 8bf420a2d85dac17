"""TCP through netd: every byte arrives, and a failure never looks like a clean end."""
import errno
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import Guest, Lab, plan, proc_fields, wait_for
from streams import (MB, Pair, accept, counter, digest, exchange, fill, finish, greet, noise, pair,
                     read_all, read_exactly, reset, timed, transfer, wait_for_no_flows,
                     wait_until_acknowledged)

families = pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
senders = pytest.mark.parametrize("order", [1, -1], ids=["from_guest", "from_origin"])


@pytest.fixture(scope="module")
def guest(module_lab: Lab) -> Guest:
    return module_lab.guest("--net public,host --net-rule deny@203.0.113.99,deny@[2001:db8:1::99]")


@pytest.fixture
def ends(lab: Lab, guest: Guest) -> Pair:
    near, far = pair(lab, guest, lab.address())
    return lab.enter_context(near), far


def sandboxed(lab: Lab, flags: str = "--net public", **policy: object) -> Guest:
    """A guest of the test's own."""
    return lab.guest(flags, policy=policy or None)


@pytest.fixture(autouse=True)
def service(guest: Guest) -> None:
    """posternd belongs to the module, so it outlives each test's own sandboxes."""


@families
@pytest.mark.parametrize("mtu", [1280, 1500, 65520])
def test_both_directions_at_once_arrive_intact(lab: Lab, ipv6: bool, mtu: int) -> None:
    exchange(*pair(lab, sandboxed(lab, f"--net public --mtu {mtu}"), lab.address(ipv6)), 16 * MB)


def test_many_flows_at_once_keep_their_bytes_apart(lab: Lab, guest: Guest) -> None:
    pairs = [pair(lab, guest, lab.address(n % 2 == 0)) for n in range(32)]
    with ThreadPoolExecutor(len(pairs)) as pool:
        list(pool.map(lambda both: exchange(both[0], both[1], MB), pairs))


@senders
def test_the_whole_reply_follows_a_half_close(ends: Pair, order: int) -> None:
    first, second = ends[::order]
    transfer(first, second, 300_000)
    transfer(second, first, 3 * MB)


@senders
def test_a_slow_reader_gets_every_byte_after_both_half_closed(ends: Pair, order: int) -> None:
    sender, reader = ends[::order]
    transfer(reader, sender, 0)
    sent = fill(sender)
    sender.close()
    assert digest(read_all(reader, pause=0.001)) == digest(sent)


@pytest.mark.parametrize("size", range(150_000, 6 * MB, 1_400_000))
def test_an_upload_outlives_the_guests_side_of_the_flow(lab: Lab, ends: Pair, size: int) -> None:
    near, far = ends
    transfer(far, near, 0)
    transfer(near, far, size, pause=0.002)


@pytest.fixture
def patient_ends(lab: Lab) -> Pair:
    """The guest does not take a loaded machine for loss."""
    guest = sandboxed(lab)
    guest.run(f"ip route replace default via {guest.gateway} rto_min 10s").ok()
    return pair(lab, guest, lab.address())


def resent(sock: socket.socket) -> int:
    """Segments that the kernel sent again, from tcpi_total_retrans."""
    return int.from_bytes(sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)[100:], "little")


def test_a_fin_behind_data_needs_no_retransmission(patient_ends: Pair) -> None:
    near, far = patient_ends
    near.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
    finish(near, b"last words")
    assert read_all(far) == b"last words"
    wait_until_acknowledged(near)
    assert resent(near) == 0


def test_an_origin_that_keeps_stalling_causes_no_retransmission(patient_ends: Pair) -> None:
    near, far = patient_ends
    transfer(near, far, 24 * MB, pause=0.0005)
    wait_until_acknowledged(near)
    assert resent(near) == 0


def test_a_window_smaller_than_libslirps_segments_keeps_moving(ends: Pair) -> None:
    near, far = ends
    near.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
    transfer(far, near, 2 * MB)


def test_urgent_data_stays_in_the_stream(ends: Pair) -> None:
    near, far = ends
    near.send(b"ab", socket.MSG_OOB)
    finish(near, b"c")
    assert read_all(far) == b"abc"


@senders
@pytest.mark.parametrize("stalled", [False, True], ids=["idle", "stalled"])
def test_a_reset_arrives_as_a_reset(ends: Pair, order: int, stalled: bool) -> None:
    source, sink = ends[::order]
    if stalled:
        fill(source)
    reset(source)
    with pytest.raises(ConnectionResetError):
        read_all(sink)


def test_an_early_answer_arrives_whole_before_the_reset(ends: Pair) -> None:
    near, far = ends
    fill(near)
    far.sendall(noise(10_000))
    far.close()
    assert read_exactly(near, 10_000) == noise(10_000)
    with pytest.raises(ConnectionResetError):
        near.recv(1)


def test_writing_to_an_origin_that_has_gone_fails(ends: Pair) -> None:
    near, far = ends
    far.close()
    assert near.recv(1) == b""
    with pytest.raises((BrokenPipeError, ConnectionResetError)):
        near.sendall(bytes(64 * MB))


@pytest.mark.parametrize("address, error", [
    ("203.0.113.99", errno.ECONNREFUSED), ("2001:db8:1::99", errno.ECONNREFUSED),
    ("203.0.113.98", errno.ECONNREFUSED), ("2001:db8:1::98", errno.ECONNREFUSED),
    (plan.UNREACHABLE, errno.EHOSTUNREACH), (plan.UNREACHABLE6, errno.EHOSTUNREACH),
], ids=["denied4", "denied6", "closed4", "closed6", "unreachable4", "unreachable6"])
def test_connect_fails_and_says_why(lab: Lab, guest: Guest, address: str, error: int) -> None:
    if address.endswith("99"):
        lab.world.listen(address, 7000)
    with pytest.raises(OSError) as failure:
        guest.connect(address, 7000)
    assert failure.value.errno == error


def test_a_client_falls_back_when_ipv6_goes_nowhere(lab: Lab, guest: Guest) -> None:
    address = lab.name("half.example.net", lab.address(), plan.UNREACHABLE6)
    port = lab.world.serve(lambda sock: sock.sendall(b"here"), address)
    script = (f"import socket; found = socket.getaddrinfo('half.example.net', {port}, 0, 1)\n"
              "for family, *_, where in sorted(found, reverse=True):\n"
              "    sock = socket.socket(family)\n"
              "    print(sock.connect_ex(where) or sock.recv(4).decode())")
    printed = guest.run(["/usr/bin/python3", "-c", script]).ok()
    assert printed.split() == [str(errno.EHOSTUNREACH), "here"]


@families
@pytest.mark.parametrize("loopback", ["127.0.0.1", "::1"])
def test_the_gateway_is_the_hosts_loopback(lab: Lab, guest: Guest, ipv6: bool,
                                           loopback: str) -> None:
    listener = lab.host.listen(loopback)
    near = guest.connect(guest.gateway6 if ipv6 else guest.gateway, listener.getsockname()[1])
    with accept(listener) as far:
        exchange(near, far, 100_000)


def by_name(lab: Lab) -> Pair:
    listener = lab.world.listen(lab.name("mail.example.net"))
    guest = lab.guest("--net-rule allow@mail.example.net,allow@api.example.com "
                      "--secret KEY@api.example.com", env={"KEY": "a real key"})
    near = guest.connect("mail.example.net", listener.getsockname()[1])
    return near, lab.enter_context(accept(listener))


def test_a_server_that_speaks_first_is_heard_under_a_name_rule(lab: Lab) -> None:
    near, far = by_name(lab)
    far.sendall(b"220 ready\r\n")
    assert read_exactly(near, 11) == b"220 ready\r\n"
    near.sendall(b"\0")
    assert far.recv(1) == b"\0"
    exchange(near, far, 4 * MB)


@pytest.mark.parametrize("size", [1, 100_000, 8 * MB])
def test_bytes_and_a_half_close_cross_the_handover_in_order(lab: Lab, size: int) -> None:
    near, far = by_name(lab)
    data = b"\0" + noise(size)
    with ThreadPoolExecutor() as pool:
        pool.submit(finish, near, data)
        assert digest(read_all(far)) == digest(data)
    transfer(far, near, size)


def test_a_revoked_flow_is_reset_whatever_its_state(lab: Lab) -> None:
    guest, address = sandboxed(lab), lab.address()
    idle, stalled, half_closed, spared = (pair(lab, guest, where) for where in
                                          [address, address, address, lab.address()])
    fill(stalled[1])
    transfer(*half_closed, 10)
    guest.ctl("deny", [address]).ok()
    for sock in *idle, stalled[0], half_closed[0]:
        with pytest.raises(ConnectionResetError):
            read_all(sock)
    greet(*spared)


@pytest.mark.parametrize("victim", ["netd", "policyd"])
def test_a_killed_daemon_resets_flows_and_new_ones_work(lab: Lab, victim: str) -> None:
    guest = sandboxed(lab)
    near, far = pair(lab, guest, lab.address())
    greet(near, far)
    before = guest.pids()
    os.kill(before[victim], signal.SIGKILL)
    wait_for(lambda: guest.ctl("show").status == 0 and
             guest.pids().get("netd") not in (None, before["netd"]), "a new netd")
    with pytest.raises((ConnectionResetError, BrokenPipeError)):
        near.sendall(b"anyone?")
        read_all(near)
    greet(*pair(lab, guest, lab.address()))


def test_a_flow_that_the_guest_has_forgotten_is_released(lab: Lab) -> None:
    guest = sandboxed(lab)
    near, far = pair(lab, guest, lab.address())
    near.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)
    near.sendall(noise(100_000))
    near.close()
    wait_for_no_flows(guest)
    assert read_all(far) == noise(100_000)


def wakeups(pid: int) -> int:
    return int(proc_fields(pid, "status")["voluntary_ctxt_switches"])


def stays_asleep(pid: int) -> bool:
    before = wakeups(pid)
    time.sleep(1.5)
    return wakeups(pid) == before


def test_idle_flows_cause_no_wakeups_so_no_timer_can_end_them(lab: Lab) -> None:
    guest = sandboxed(lab)
    (near, far), idle = pair(lab, guest, lab.address()), pair(lab, guest, lab.address())
    greet(*idle)
    transfer(far, near, MB)
    netd = guest.pids()["netd"]
    wait_for(lambda: stays_asleep(netd), "netd to sleep")
    transfer(near, far, MB)
    exchange(*idle, MB)


def test_the_ack_of_a_request_rides_on_its_reply(lab: Lab) -> None:
    guest = sandboxed(lab)
    near, far = pair(lab, guest, lab.address())
    for _ in range(500):
        greet(near, far)
    wait_for(lambda: counter(guest, "frames_received") >= 500, "the counters")
    assert counter(guest, "frames_received") < 800


def anonymous_kib(pid: int) -> int:
    return int(proc_fields(pid, "status")["RssAnon"].split()[0])


@pytest.mark.parametrize("count", [3000, pytest.param(20_000, marks=pytest.mark.slow)])
@pytest.mark.unsanitized
def test_short_connections_leak_neither_slots_nor_memory(lab: Lab, count: int) -> None:
    guest, address = sandboxed(lab, max_connections=64), lab.address()
    listener, netd = lab.world.listen(address), guest.pids()["netd"]
    before = anonymous_kib(netd)
    with guest.enter():
        for _ in range(count):
            with socket.create_connection(listener.getsockname(), 30) as near:
                far = accept(listener)
                greet(near, far)
            with far:
                assert far.recv(1) == b""
    wait_for_no_flows(guest)
    wait_for(lambda: anonymous_kib(netd) < before + 512, "netd's memory to return")
    assert len(list(Path(f"/proc/{netd}/fd").iterdir())) < 16


@pytest.mark.unsanitized
def test_an_idle_flow_holds_no_buffers(lab: Lab) -> None:
    guest, address, data = sandboxed(lab), lab.address(), noise(60_000)
    netd = guest.pids()["netd"]
    before = anonymous_kib(netd)
    pairs = [pair(lab, guest, address) for _ in range(300)]
    for near, far in pairs:
        far.sendall(data)
        assert read_exactly(near, len(data)) == data
    wait_for(lambda: anonymous_kib(netd) < before + 1024 + 8 * len(pairs), "the buffers to go")
    for both in pairs:
        greet(*both)


def test_at_max_connections_a_flow_waits_for_a_slot_and_then_is_refused(lab: Lab) -> None:
    guest, address = sandboxed(lab, max_connections=2), lab.address()
    first, second = pair(lab, guest, address), pair(lab, guest, address)
    with pytest.raises(ConnectionRefusedError):
        pair(lab, guest, address)
    greet(*first)
    listener, waiting = lab.world.listen(address), guest.open()
    waiting.setblocking(False)
    assert waiting.connect_ex(listener.getsockname()) == errno.EINPROGRESS
    reset(second[0])
    with accept(listener) as far:
        waiting.settimeout(far.gettimeout())
        greet(waiting, far)


@pytest.mark.parametrize("direction, order", [("egress", 1), ("ingress", -1)])
@pytest.mark.parametrize("kind, size", [("bandwidth", 200_000), ("ops", 4)])
def test_the_rate_limiter_slows_a_transfer_and_loses_nothing(
        lab: Lab, direction: str, order: int, kind: str, size: int) -> None:
    guest = sandboxed(lab, rate_limiter={direction: {kind: {"size": size, "refill_time_ms": 100}}})
    source, sink = pair(lab, guest, lab.address())[::order]
    assert timed(lambda: transfer(source, sink, 2 * MB)) > 0.6


@pytest.fixture
def published(lab: Lab) -> Guest:
    return sandboxed(lab, f"--publish 7001:80 --publish [::1]:7001:80 --publish {plan.HOST}:7001:80"
                          f" --publish [{plan.HOST6}]:7001:80")


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", plan.HOST, plan.HOST6])
def test_a_published_port_carries_both_directions(lab: Lab, published: Guest, address: str) -> None:
    listener = published.listen("::", 80)
    remote = {plan.HOST: plan.ROUTER, plan.HOST6: plan.ROUTER6}.get(address)
    peer = (lab.world if remote else lab.host).connect(address, 7001)
    with accept(listener) as inside:
        seen = inside.getpeername()[0].removeprefix("::ffff:")
        assert seen in ([remote] if remote else [published.gateway, published.gateway6])
        exchange(peer, inside, 4 * MB)


def test_a_slow_reader_of_a_published_port_gets_every_byte(lab: Lab, published: Guest) -> None:
    listener = published.listen("::", 80)
    peer = lab.host.connect("127.0.0.1", 7001)
    with accept(listener) as inside:
        sent = fill(inside)
    assert digest(read_all(peer, pause=0.001)) == digest(sent)


def test_a_closed_guest_port_resets_the_peer(lab: Lab, published: Guest) -> None:
    with pytest.raises(ConnectionResetError):
        lab.host.connect("127.0.0.1", 7001).recv(1)


def test_a_busy_port_fails_add(lab: Lab) -> None:
    lab.host.listen("127.0.0.1", 7002)
    result = lab.policyctl(["add", "busy", "--publish", "7002:80", "--netns", lab.namespace().path])
    assert result.status != 0 and "7002" in result.err and "in use" in result.err
    assert "busy" not in lab.policyctl("list").ok()
