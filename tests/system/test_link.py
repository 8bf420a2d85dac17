"""netd's side of the link: framings, a guest that configures itself, and frames that are wrong."""
import fcntl
import os
import random
import select
import signal
import socket
import struct
import termios
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from frames import (ACK, FIN, GATEWAY, GUEST, GUEST6, ICMP, MAC, RST, SYN, TCP, UDP, Cable, Port,
                    configure, ethernet, ip, open_tap, packed, sealed, tcp, udp)
from lab import Lab, Namespace, plan, wait_for
from lab.lab import posternd_listens
from streams import (MB, accept, counter, digest, exchange, finish, greet, noise, pair, read_all,
                     read_exactly, wait_for_no_flows)

kinds = pytest.mark.parametrize("kind", ["stream", "dgram", "fd"])
ORIGIN, ORIGIN6 = "203.0.113.90", "2001:db8:1::90"
MORE = 0x2000
PENDING_MAX, EARLY_MAX = 4096, 128


def cabled(lab: Lab, port: Port) -> Cable:
    cable = Cable(lab, port)
    configure(cable.guest)
    return cable


@kinds
def test_each_framing_carries_both_families(lab: Lab, kind: str) -> None:
    guest = cabled(lab, Port(lab, kind)).guest
    for address in ORIGIN, ORIGIN6:
        exchange(*pair(lab, guest, address), 2 * MB)


def on_a_plain_tap(lab: Lab) -> Namespace:
    guest = lab.namespace()
    tap = open_tap(guest)
    lab.add(f"--net public --slot 0 --fd {tap}", pass_fds=[tap])
    os.close(tap)
    configure(guest)
    return guest


def test_an_inherited_tap_without_offloads_works(lab: Lab) -> None:
    exchange(*pair(lab, on_a_plain_tap(lab), ORIGIN), 4 * MB)


@pytest.mark.parametrize("offloads, flows", [(False, 1), (False, 4), (True, 32)])
def test_fast_uploads_never_overflow_the_taps_queue(lab: Lab, offloads: bool, flows: int) -> None:
    """A sender that fills any window would lose frames there, and each loss costs a timeout."""
    guest = lab.guest("--net public") if offloads else on_a_plain_tap(lab)
    lab.world.server(f"exec iperf3 -s -B {ORIGIN} >/dev/null 2>&1", 5201, ORIGIN)
    guest.run(f"iperf3 -c {ORIGIN} -C reno -t 1 -P {flows}").ok()
    sent = guest.run("ip -j -s link show eth0").json()[0]["stats64"]["tx"]
    assert sent["bytes"] > MB and sent["dropped"] == 0


@pytest.mark.parametrize("loss, reordering", [(0.02, 0), (0, 0.1), (0.01, 0.05)])
def test_a_link_that_drops_or_reorders_damages_nothing(lab: Lab, loss: float,
                                                       reordering: float) -> None:
    cable = cabled(lab, Port(lab, "stream"))
    pairs = [pair(lab, cable.guest, address) for address in [ORIGIN, ORIGIN6] * 2]
    cable.loss, cable.reordering = loss, reordering
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda both: exchange(both[0], both[1], 300_000), pairs))


@pytest.mark.parametrize("kind", ["stream", "dgram"])
def test_a_paused_vm_loses_nothing(lab: Lab, kind: str) -> None:
    port = Port(lab, kind)
    cable, data = cabled(lab, port), noise(MB)
    pairs = [pair(lab, cable.guest, ORIGIN) for _ in range(8)]
    with ThreadPoolExecutor(len(pairs)) as pool:
        with cable.paused():
            for _, far in pairs:
                pool.submit(finish, far, data)
            time.sleep(1)
        for near, _ in pairs:
            assert digest(read_all(near)) == digest(data)
    assert counter(port.sandbox, "frames_overflowed") == 0


def test_a_stream_keeps_its_framing_when_netd_is_killed(lab: Lab) -> None:
    port = Port(lab, "stream")
    cable = cabled(lab, port)
    for _ in range(3):
        pairs = [pair(lab, cable.guest, ORIGIN) for _ in range(8)]
        netd = port.sandbox.pids()["netd"]
        with cable.paused():
            before = counter(port.sandbox, "frames_received")
            for near, far in pairs:
                near.send(noise(10_000))
                far.sendall(noise(60_000))
            wait_for(lambda: counter(port.sandbox, "frames_received") > before + 150, "a backlog")
            os.kill(netd, signal.SIGKILL)
        wait_for(lambda: port.sandbox.pids().get("netd") not in (None, netd), "a new netd")
    greet(*pair(lab, cable.guest, ORIGIN))
    assert counter(port.sandbox, "frames_malformed") == 0


@pytest.mark.parametrize("taken", [2, 30, 33_000])
def test_a_new_netd_finds_the_end_of_a_frame_that_the_last_one_began(lab: Lab, taken: int) -> None:
    port = Port(lab, "stream", "--net public --mtu 65520")
    port.ping()
    frame = port.framed(sealed(GUEST, GATEWAY, ICMP, b"\x08" + bytes(7) + noise(60_000)))
    netd = port.sandbox.pids()["netd"]
    port.sock.sendall(frame[:taken])
    wait_for(lambda: fcntl.ioctl(port.sock, termios.TIOCOUTQ, bytes(4)) == bytes(4), "netd's read")
    os.kill(netd, signal.SIGKILL)
    wait_for(lambda: port.sandbox.pids().get("netd") not in (None, netd), "a new netd")
    port.sock.sendall(frame[taken:])
    port.ping()


def test_a_stock_guest_configures_itself(lab: Lab) -> None:
    port = Port(lab, "stream", "--net public --mtu 1400")
    guest = Cable(lab, port).guest
    guest.run("sysctl -w net.ipv6.conf.eth0.accept_dad=0 && ip link set eth0 up").ok()
    script = lab.file('#!/bin/sh\n[ $1 != bound ] || echo $ip/$mask $router $dns $mtu\n')
    script.chmod(0o755)
    for flags in "", "-B", "-r 172.16.9.9":
        printed = guest.run(f"busybox udhcpc -fqn -O mtu -i eth0 -s {script} {flags}").ok()
        assert printed == f"{GUEST}/30 {GATEWAY} {GATEWAY} 1400\n"
    route = wait_for(lambda: guest.run("ip -6 route show default").ok(), "an advertisement")
    assert "via fe80::1" in route
    assert guest.run("sysctl -n net.ipv6.conf.eth0.mtu").ok() == "1400\n"
    near, far = pair(lab, guest, ORIGIN6)
    assert near.getsockname()[0].startswith("fd42:6d73:62:0:")
    greet(near, far)


def test_an_advertisement_names_the_gateway_as_resolver(lab: Lab) -> None:
    port = Port(lab, "fd")
    port.send(sealed("::", "ff02::2", 58, b"\x85" + bytes(7)))
    assert b"\x19\x03\0\0\xff\xff\xff\xff" + packed("fd42:6d73:62::1") in port.receive()


def test_a_request_for_another_address_is_declined(lab: Lab) -> None:
    port = Port(lab, "fd")
    request = (b"\1\1\6\0" + bytes(24) + MAC + bytes(202) + b"\x63\x82\x53\x63\x35\1\3\x32\4" +
               packed("172.16.9.9") + b"\xff")
    port.send(sealed("0.0.0.0", "255.255.255.255", UDP, udp(67, request, 68)))
    assert port.receive()[42 + 240:][:3] == b"\x35\1\6"


def test_an_inbound_flow_finds_a_guest_that_has_been_silent(lab: Lab) -> None:
    cable = Cable(lab, Port(lab, "fd", "--publish 7005:80"))
    cable.loss = 1
    configure(cable.guest)
    cable.guest.run("sysctl -w net.ipv6.conf.eth0.disable_ipv6=1").ok()
    cable.loss = 0
    listener = cable.guest.listen(GUEST, 80)
    peer = lab.host.connect("127.0.0.1", 7005)
    with accept(listener) as inside:
        greet(peer, inside)


def test_out_of_descriptors_refuses_and_recovers(lab: Lab) -> None:
    lab.host.start(["prlimit", "--nofile=128", "posternd", "-f", "-c", lab.file({})])
    wait_for(posternd_listens, "posternd")
    guest, pairs = lab.guest("--net public"), []
    before = guest.pids()
    with pytest.raises(ConnectionRefusedError):
        for _ in range(128):
            pairs.append(pair(lab, guest, ORIGIN))
    assert len(guest.ctl("flows", ["--json"]).json()) == len(pairs)
    for both in pairs:
        exchange(*both, 1000)
    wait_for_no_flows(guest)
    greet(*pair(lab, guest, ORIGIN))
    assert guest.pids() == before


def bad_frames() -> dict[str, list[bytes]]:
    good, good6 = (sealed(*ends, UDP, udp(7, b"bad")) for ends in [(GUEST, ORIGIN),
                                                                   (GUEST6, ORIGIN6)])
    whole = sealed(GUEST, ORIGIN, UDP, udp(7, bytes(24)))[34:]
    return {
        "malformed": [
            *(frame[:size] for frame in (good, good6) for size in range(1, len(frame))),
            good[:-1] + b"!", good6[:-1] + b"!", good[:22] + b"\1" + good[23:],
            ip(GUEST6, ORIGIN6, UDP, udp(7, b"no checksum")),
            sealed(GUEST, ORIGIN, UDP, udp(7, b"longer than it says") + b"!"),
            sealed(GUEST, ORIGIN, UDP, udp(7, bytes(1473))), good + bytes(70_000),
            sealed(GUEST, ORIGIN, TCP, tcp(7, 1, 0, SYN, options=b"\2\0\0\0")),
            sealed(GUEST6, "::ffff:" + ORIGIN, UDP, udp(7, b"mapped")),
            sealed("0.0.0.0", "255.255.255.255", UDP, udp(67, b"no DHCP")),
            ethernet(0x0806, bytes(10)),
            ip(GUEST, ORIGIN, UDP, whole[:16], MORE), ip(GUEST, ORIGIN, UDP, whole[8:], 1),
        ],
        "spoofed": [sealed(source, ORIGIN6 if ":" in source else ORIGIN, UDP, udp(7, b"spoofed"))
                    for source in ["172.16.0.3", GATEWAY, "fd42:6d73:62:1::2", "fd42:6d73:62::1"]],
        "unsupported": [ethernet(0x8100, bytes(50)), ip(GUEST, ORIGIN, 47, bytes(8)),
                        sealed("0.0.0.0", ORIGIN, UDP, udp(7, b"nobody's")),
                        sealed("fe80::2", ORIGIN6, UDP, udp(7, b"local")),
                        sealed(GUEST, ORIGIN, ICMP, b"\x0d" + bytes(19))],
    }


@kinds
def test_bad_frames_are_dropped_and_counted(lab: Lab, kind: str) -> None:
    port, origin = Port(lab, kind), lab.world.listen(ORIGIN, 7, udp=True)
    bad = bad_frames()
    for frames in bad.values():
        for frame in frames:
            port.send(frame)
    port.ping()
    port.send(sealed(GUEST, ORIGIN, UDP, udp(7, b"good")))
    assert origin.recv(2000) == b"good"
    expected = {name: len(frames) for name, frames in bad.items()}
    sent = sum(expected.values()) + 2
    expected["malformed"] -= 1  # the first of the two overlapping fragments
    wait_for(lambda: counter(port.sandbox, "frames_sent") == sent, "the counters")
    assert {name: counter(port.sandbox, f"frames_{name}") for name in bad} == expected
    assert len(port.sandbox.ctl("flows", ["--json"]).json()) == 1


def test_a_stream_may_arrive_a_byte_at_a_time(lab: Lab) -> None:
    port = Port(lab, "stream")
    for byte in port.framed(sealed(GUEST, GATEWAY, ICMP, b"\x08" + bytes(7) + b"slowly")) * 2:
        port.sock.send(bytes([byte]))
        time.sleep(0.001)
    assert port.receive()[42:] == port.receive()[42:] == b"slowly"


class Handmade:
    """A connection whose guest is the test. Its numbers count from that of its SYN."""

    def __init__(self, lab: Lab, kind: str = "stream", options: bytes = b"\2\4\2\0",
                 syn: int = 0) -> None:
        self.port, listener = Port(lab, kind), lab.world.listen(ORIGIN, 7)
        self.syn, self.ack = syn, 0
        self.send(0, SYN, options=options)
        seq, _, flags, _ = self.port.segment()
        assert flags == SYN | ACK
        self.ack = seq + 1
        self.far = lab.enter_context(accept(listener))

    def send(self, seq: int, flags: int, data: bytes = b"", options: bytes = b"",
             unfinished: bool = False) -> None:
        segment = tcp(7, (self.syn + seq) % 2**32, self.ack, flags, data, options)
        self.port.send(sealed(GUEST, ORIGIN, TCP, segment, unfinished))


def test_a_stream_that_lost_its_framing_ends_and_the_vmm_may_reconnect(lab: Lab) -> None:
    flow = Handmade(lab)
    flow.port.sock.send(struct.pack("!I", 1 << 30))
    with pytest.raises(ConnectionResetError):
        flow.port.receive()
    with pytest.raises(ConnectionResetError):
        flow.far.recv(1)
    flow.port.connect()
    flow.port.ping()


def test_a_datagram_socket_takes_another_vmm_after_a_restart(lab: Lab) -> None:
    port = Port(lab, "dgram")
    port.ping()
    port.sock.close()
    port.sandbox.ctl("restart").ok()
    port.connect()
    port.ping()


def test_a_segment_of_no_flow_is_reset_but_a_reset_is_not(lab: Lab) -> None:
    port = Port(lab, "fd")
    for flags in ACK, FIN, RST:
        port.send(sealed(GUEST, ORIGIN, TCP, tcp(7, 100, 200, flags)))
    assert port.segment() == (200, 0, RST, b"")
    assert port.segment() == (0, 101, RST | ACK, b"")
    port.ping()


def test_the_guests_mss_is_kept_and_a_repeated_syn_loses_nothing(lab: Lab) -> None:
    flow = Handmade(lab)
    flow.far.sendall(noise(1024))
    first = [flow.port.segment()[3] for _ in range(2)]
    assert first == [noise(1024)[:512], noise(1024)[512:]]
    flow.send(0, SYN, options=b"\2\4\2\0")
    again = (flow.port.segment()[3] for _ in range(20))
    assert all(part in again for part in first)


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_window_is_filled_and_each_loss_in_it_is_mended(lab: Lab, seed: int) -> None:
    """The guest acknowledges only what it has to, so that 64 KiB in flight do not suffice."""
    flow, dice = Handmade(lab, options=b"\2\4\5\xb4\1\3\3\4"), random.Random(seed)
    data, first = noise(2 * MB), flow.ack
    losses = sorted(dice.sample(range(len(data) // 2, len(data)), 3))
    got, early, widest, end = bytearray(), dict[int, bytes](), 0, None
    flow.send(1, ACK)
    with ThreadPoolExecutor() as pool:
        pool.submit(finish, flow.far, data)
        while end != len(got):
            seq, _, flags, part = flow.port.segment()
            at = (seq - first) % 2**32
            if losses and at + len(part) > losses[0]:
                del losses[0]
                continue
            early[at] = max(part, early.get(at, b""), key=len)
            end = at + len(part) if flags & FIN else end
            for start in sorted(early):
                if start <= len(got):
                    got += early.pop(start)[len(got) - start:]
            widest = max(widest, first + len(got) - flow.ack)
            if not select.select([flow.port.sock], [], [], 0.02)[0]:
                flow.ack = first + len(got)
                flow.send(1, ACK)
    assert digest(bytes(got)) == digest(data) and widest > 200_000


def test_a_fin_that_overtakes_its_data_waits_for_it(lab: Lab) -> None:
    flow = Handmade(lab)
    flow.send(6, ACK | FIN, b"world")
    flow.send(1, ACK, b"hello")
    assert read_all(flow.far) == b"helloworld"


@pytest.mark.parametrize("syn", [-11, -6, -7])
def test_reassembly_that_ends_at_number_zero_does_no_harm(lab: Lab, syn: int) -> None:
    """libslirp would then read past the end of its queue."""
    flow = Handmade(lab, syn=syn)
    flow.send(6, ACK, b"world")
    flow.send(1, ACK, b"hello")
    flow.send(11, ACK | FIN, b"!")
    assert read_all(flow.far) == b"helloworld!"


def test_libkruns_large_frames_with_unfinished_checksums_pass(lab: Lab) -> None:
    flow = Handmade(lab, "dgram")
    flow.send(1, ACK, noise(60_000), unfinished=True)
    assert read_exactly(flow.far, 60_000) == noise(60_000)


def test_new_flows_are_dropped_while_policyd_is_behind_and_open_ones_go_on(lab: Lab) -> None:
    flow = Handmade(lab)
    policyd = flow.port.sandbox.pids()["policyd"]
    os.kill(policyd, signal.SIGSTOP)
    lab.callback(os.kill, policyd, signal.SIGCONT)
    for port in range(10_000, 10_000 + PENDING_MAX + 5):
        flow.port.send(sealed(GUEST, plan.PRIVATE, TCP, tcp(port, 0, 0, SYN)))
    flow.send(1, ACK, b"open")
    assert read_exactly(flow.far, 4) == b"open"
    assert flow.port.segment()[1:3] == (5, ACK)
    os.kill(policyd, signal.SIGCONT)
    wait_for(lambda: counter(flow.port.sandbox, "frames_sent") == PENDING_MAX + 7, "the counters")
    asked = PENDING_MAX + 5 - counter(flow.port.sandbox, "frames_overflowed")
    assert 0 < asked <= PENDING_MAX
    assert {flow.port.segment()[2] for _ in range(asked)} == {RST | ACK}
    flow.port.ping()


def test_segments_ahead_of_a_gap_are_held_only_up_to_a_limit(lab: Lab) -> None:
    flow = Handmade(lab)
    for seq in *range(2, 1000), 1:
        flow.send(seq, ACK, b"x")
    acks = (flow.port.segment()[1] for _ in range(1000))
    assert next(ack for ack in acks if ack > 1) == 2 + EARLY_MAX


def test_senseless_segments_end_at_most_their_own_flow(lab: Lab) -> None:
    flow, dice = Handmade(lab), random.Random(1)
    netd = flow.port.sandbox.pids()["netd"]
    flow.far.sendall(noise(50_000))
    for _ in range(3000):
        flow.ack += dice.randrange(-30, 40)
        flow.send(dice.randrange(4000), dice.choice([ACK, ACK, ACK | FIN, ACK | 32, ACK | SYN, 0]),
                  bytes(dice.choice([0, 1, 500])))
    flow.port.sock.shutdown(socket.SHUT_WR)
    wait_for_no_flows(flow.port.sandbox)
    flow.port.connect()
    flow.port.ping()
    assert flow.port.sandbox.pids()["netd"] == netd
