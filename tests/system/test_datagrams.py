"""UDP and echo through netd."""
import errno
import socket

import pytest

from lab import Guest, Lab, plan, wait_for
from streams import Pair, counter, noise

families = pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])


@pytest.fixture(scope="module", autouse=True)
def guest(module_lab: Lab) -> Guest:
    return module_lab.guest("--net public,host --publish 7003:7/udp --publish [::1]:7003:7/udp")


def meet(near: socket.socket, far: socket.socket) -> Pair:
    near.send(b"first")
    data, sender = far.recvfrom(100)
    assert data == b"first"
    far.connect(sender)
    return near, far


def pair(lab: Lab, guest: Guest, address: str) -> Pair:
    far = lab.world.listen(address, udp=True)
    return meet(guest.connect(address, far.getsockname()[1], udp=True), far)


def bounce(one: socket.socket, other: socket.socket, size: int) -> None:
    for source, sink in (one, other), (other, one):
        source.send(noise(size))
        assert sink.recv(65536) == noise(size)


@families
def test_datagrams_of_any_size_cross_in_both_directions(lab: Lab, guest: Guest, ipv6: bool) -> None:
    near, far = pair(lab, guest, lab.address(ipv6))
    for size in 0, 1, 1452, 1453, 1472, 1473, 9000, 65507:
        bounce(near, far, size)


def test_a_burst_arrives_in_order_with_its_boundaries(lab: Lab, guest: Guest) -> None:
    address = lab.address()
    far = lab.world.listen(address, udp=True)
    near = guest.connect(address, far.getsockname()[1], udp=True)
    burst = [noise(size, n) for n, size in enumerate([100] * 30 + [7, 100, 200, 0, 0, 200] * 5)]
    for _ in range(3):
        for datagram in burst:
            near.send(datagram)
        assert [far.recv(1000) for _ in burst] == burst


def test_only_the_peer_that_was_addressed_can_answer(lab: Lab, guest: Guest) -> None:
    near, far = pair(lab, guest, lab.address())
    lab.world.listen(lab.address(), udp=True).sendto(b"stranger", far.getpeername())
    far.send(b"peer")
    assert near.recv(100) == b"peer"


@families
def test_a_closed_port_is_reported(lab: Lab, guest: Guest, ipv6: bool) -> None:
    sock = guest.connect(lab.address(ipv6), 7, udp=True)
    sock.send(b"anyone?")
    with pytest.raises(ConnectionRefusedError):
        sock.recv(1)


@families
def test_too_big_is_relayed_and_the_guest_adapts(lab: Lab, guest: Guest, ipv6: bool) -> None:
    address = lab.address(ipv6)
    router = plan.ROUTER6 if ipv6 else plan.ROUTER
    lab.host.run(f"ip route add {address} via {router} mtu 1300").ok()
    lab.callback(lab.host.run, f"ip route del {address}")
    near, far = pair(lab, guest, address)
    near.send(bytes(1400))
    with pytest.raises(OSError) as failure:
        near.recv(1)
    assert failure.value.errno == errno.EMSGSIZE
    assert "mtu 1300" in guest.run(f"ip route get {address}").ok()
    bounce(near, far, 1400)


def test_a_denied_stream_is_asked_about_seldom_until_an_update_opens_it(lab: Lab) -> None:
    guest, address = lab.guest("--net none"), lab.address()
    far = lab.world.listen(address, 7, udp=True)
    near = guest.connect(address, 7, udp=True)
    for _ in range(500):
        near.send(b"denied")
    wait_for(lambda: counter(guest, "frames_sent") >= 500, "the counters")
    assert 1 <= counter(guest, "flow_deny", role="") < 50
    near.send(b"denied")
    guest.run(f"ping -c1 {guest.gateway}").ok()
    guest.ctl("allow", [address]).ok()
    meet(near, far)


def test_an_update_ends_only_the_flows_that_it_denies(lab: Lab) -> None:
    guest, address = lab.guest("--net public"), lab.address()
    cut, spared = pair(lab, guest, address), pair(lab, guest, lab.address())
    guest.ctl("deny", [address]).ok()
    cut[0].send(b"late")
    bounce(*spared, 10)
    cut[1].setblocking(False)
    with pytest.raises(BlockingIOError):
        cut[1].recv(100)


def test_the_gateway_is_the_hosts_loopback(lab: Lab, guest: Guest) -> None:
    for gateway, loopback in (guest.gateway, "127.0.0.1"), (guest.gateway6, "::1"):
        far = lab.host.listen(loopback, udp=True)
        bounce(*meet(guest.connect(gateway, far.getsockname()[1], udp=True), far), 3000)


@pytest.mark.parametrize("loopback", ["127.0.0.1", "::1"])
def test_each_peer_of_a_published_port_gets_its_own_replies(lab: Lab, guest: Guest,
                                                            loopback: str) -> None:
    with guest.listen("::", 7, udp=True) as server:
        peers = [lab.host.connect(loopback, 7003, udp=True) for _ in range(3)]
        for number, peer in enumerate(peers):
            peer.send(noise(4000, number))
        for _ in peers:
            server.sendto(*server.recvfrom(65536))
        for number, peer in enumerate(peers):
            assert peer.recv(65536) == noise(4000, number)
        peers[0].send(b"more, please")
        sender = server.recvfrom(100)[1]
        for number in range(8):
            server.sendto(noise(100, number), sender)
        assert [peers[0].recv(1000) for _ in range(8)] == [noise(100, n) for n in range(8)]


@pytest.mark.slow
def test_a_peer_of_a_published_port_idles_out(lab: Lab) -> None:
    guest = lab.guest("--publish 7004:7/udp")
    server = guest.listen("::", 7, udp=True)
    meet(lab.host.connect("127.0.0.1", 7004, udp=True), server)
    assert guest.ctl("flows", ["--json"]).json()
    wait_for(lambda: not guest.ctl("flows", ["--json"]).json(), "the peer to idle out", 90)


@families
@pytest.mark.parametrize("size", [56, 5000])
def test_echo_is_relayed(lab: Lab, guest: Guest, ipv6: bool, size: int) -> None:
    printed = guest.run(f"ping -c2 -i0.01 -w20 -s{size} -p c0ffee {lab.address(ipv6)}").ok()
    assert "wrong data" not in printed and "BAD CHECKSUM" not in printed


def test_the_gateway_answers_echo_under_any_policy_and_nothing_else_does(lab: Lab) -> None:
    guest, address = lab.guest("--net none"), lab.address()
    for gateway in guest.gateway, guest.gateway6:
        guest.run(f"ping -c1 -s3000 {gateway}").ok()
    assert guest.run(f"ping -c1 -W0.3 {address}").status == 1
    lab.syslog.wait(event="flow", verdict="deny", address=address)
