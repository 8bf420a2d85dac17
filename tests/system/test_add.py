"""policyctl add: each kind of link, and what a failure leaves behind."""
import fcntl
import os
import socket
import struct
import subprocess
from pathlib import Path
from typing import Callable

import pytest

from lab import Lab, Namespace, plan, wait_for

TUNSETIFF, IFF_TUN, IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x400454CA, 0x1, 0x2, 0x1000, 0x4000
MAC = bytes.fromhex("026d73000002")
GUEST, GATEWAY = socket.inet_aton("172.16.0.2"), socket.inet_aton("172.16.0.1")
FETCH = ["curl", "-sSf", f"http://{plan.ORIGIN}/"]


def arp_request(target: bytes = GATEWAY) -> bytes:
    head = b"\xff" * 6 + MAC + bytes.fromhex("08060001080006040001")
    return head + MAC + GUEST + bytes(6) + target


def gateway_answers(send: Callable[[bytes], object], receive: Callable[[], bytes]) -> bool:
    send(arp_request())
    frames = (receive() for _ in range(10))
    reply = next(frame for frame in frames if frame[12:14] == b"\x08\x06")
    return reply[20:22] == b"\0\2" and reply[28:32] == GATEWAY


def answers_on(sock: socket.socket) -> bool:
    sock.settimeout(10)
    if sock.type != socket.SOCK_STREAM:
        return gateway_answers(sock.send, lambda: sock.recv(65536))
    with sock.makefile("rb") as stream:
        return gateway_answers(lambda frame: sock.sendall(len(frame).to_bytes(4, "big") + frame),
                               lambda: stream.read(int.from_bytes(stream.read(4), "big")))


def open_tap(place: Namespace, name: str, flags: int = IFF_TAP) -> int:
    with place.enter():
        fd = os.open("/dev/net/tun", os.O_RDWR)
    place.cleanup.callback(os.close, fd)
    fcntl.ioctl(fd, TUNSETIFF, struct.pack("16sH22x", name.encode(), flags | IFF_NO_PI))
    return fd


def links(place: Namespace) -> list[str]:
    return [link["ifname"] for link in place.run("ip -j link").json()]


def hold_namespace(lab: Lab, user: str) -> int:
    """A process in a network namespace of the user's own, as in a rootless container."""
    holder = lab.host.start(["unshare", "-Urn", "sh", "-c", "echo; exec cat"], user=user,
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert holder.stdout and holder.stdout.readline()
    return holder.pid


@pytest.mark.parametrize("flag, kind", [("--stream", socket.SOCK_STREAM),
                                        ("--dgram", socket.SOCK_DGRAM)])
def test_a_vmm_reaches_the_socket_that_replaced_a_stale_one(lab: Lab, flag: str, kind: int) -> None:
    path = str(lab.tmp / "vm.sock")
    with socket.socket(socket.AF_UNIX, kind) as stale:
        stale.bind(path)
    lab.add([flag, path, "--slot", "0"])
    vmm = lab.host.open(socket.AF_UNIX, kind)
    vmm.bind(str(lab.tmp / "vmm.sock"))
    vmm.connect(path)
    assert answers_on(vmm)


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM, socket.SOCK_SEQPACKET])
def test_an_inherited_socket_is_told_apart_by_its_type(lab: Lab, kind: int) -> None:
    vmm, given = (lab.enter_context(end) for end in socket.socketpair(socket.AF_UNIX, kind))
    lab.add(["--fd", given.fileno(), "--slot", 0], pass_fds=[given.fileno()])
    assert answers_on(vmm)


def test_an_inherited_socket_may_still_be_listening(lab: Lab) -> None:
    listener, vmm = lab.host.open(socket.AF_UNIX), lab.host.open(socket.AF_UNIX)
    listener.bind(str(lab.tmp / "vm.sock"))
    listener.listen()
    lab.add(["--fd", listener.fileno(), "--slot", 0], pass_fds=[listener.fileno()])
    vmm.connect(listener.getsockname())
    assert answers_on(vmm)


@pytest.mark.parametrize("header", [0, IFF_VNET_HDR])
def test_an_inherited_tap_works_with_or_without_offloads(lab: Lab, header: int) -> None:
    place = lab.namespace()
    tap = open_tap(place, "eth0", IFF_TAP | header)
    lab.add(["--fd", tap, "--slot", 0, "--net", "public"], pass_fds=[tap])
    place.run("ip addr add 172.16.0.2/30 dev eth0 && ip link set eth0 up && "
              "ip route add default via 172.16.0.1").ok()
    assert place.run(FETCH).ok() == "ok\n"
    assert ("tcp-segmentation-offload: on" in place.run("ethtool -k eth0").ok()) == bool(header)


def test_a_descriptor_that_carries_no_frames_is_refused(lab: Lab) -> None:
    wrong = [lab.host.connect(plan.ORIGIN, 80).fileno(), lab.host.open(socket.AF_UNIX).fileno(),
             open_tap(lab.namespace(), "tun0", IFF_TUN),
             lab.enter_context(open("/etc/passwd")).fileno()]
    for fd in wrong:
        result = lab.policyctl(["add", "box", "--fd", fd], pass_fds=[fd])
        assert result.status == 2 and "give a tap" in result.err


def test_a_namespace_gets_a_configured_interface_until_removal(lab: Lab) -> None:
    place = lab.namespace()
    sandbox = lab.add(f"--netns {place.path} --slot 258 --mtu 4000 --net public --label team=a=b")
    [link] = place.run("ip -j addr show eth0").json()
    assert (link["address"], link["mtu"]) == ("02:6d:73:01:02:02", 4000)
    assert [(a["local"], a["prefixlen"], a.get("tentative")) for a in link["addr_info"]] == [
        ("172.16.4.10", 30, None), ("fd42:6d73:62:102::2", 64, None)]
    assert "tcp-segmentation-offload: on" in place.run("ethtool -k eth0").ok()
    assert place.run([*FETCH, f"http://[{plan.ORIGIN6}]/"]).ok() == "ok\nok\n"
    assert lab.syslog.wait(event="flow")["labels"] == {"team": "a=b"}
    sandbox.ctl("remove").ok()
    wait_for(lambda: links(place) == ["lo"], "the interface to go")


@pytest.mark.parametrize("routes, offered", [
    ("true", ["4"]),
    ("ip addr add 192.0.2.1/24 dev a", ["4"]),
    ("ip addr add 2001:db8:9::1/64 dev a nodad", ["6"]),
    ("ip addr add 192.0.2.1/24 dev a; ip -6 route add default dev a", ["4", "6"]),
    ("ip addr add 192.0.2.1/24 dev a; ip -6 route add unreachable default", ["4"]),
])
def test_the_families_are_those_that_the_host_has_a_route_for(lab: Lab, routes: str,
                                                              offered: list[str]) -> None:
    host = lab.namespace()
    host.run("ip link add name a up type veth peer name b && ip link set dev b up && "
             f"{routes}").ok()
    out = host.run(["policyctl", "run", "sh", "-c",
                    "for f in 4 6; do ip -$f route | grep -q default && echo $f; done; true"])
    assert out.ok().split() == offered


def test_a_user_attaches_a_namespace_of_their_own_but_not_anothers(lab: Lab) -> None:
    pid = hold_namespace(lab, "alice")
    lab.add(f"--netns /proc/{pid}/ns/net --net public", user="alice")
    assert lab.host.run(["nsenter", "-n", "-t", pid, *FETCH]).ok() == "ok\n"
    refused = lab.policyctl(f"add box --netns {lab.namespace().path}", user="alice")
    assert refused.status == 1 and "netns_dir" in refused.err


def test_a_user_attaches_a_namespace_that_the_operator_lends(lab: Lab) -> None:
    place, vms = lab.namespace(), lab.namespace()
    lab.posternd({"netns_dir": "/run/netns"})
    lab.add(f"--netns {place.path} --net public", user="alice")
    assert place.run(FETCH).ok() == "ok\n"
    lab.add(f"--netns {vms.path} --vmm-tap vm0", user="alice")
    assert f"user {plan.USERS['alice']}" in vms.run("ip tuntap").ok()


def test_a_namespace_with_another_way_out_is_refused_and_left_as_it_was(lab: Lab) -> None:
    place = lab.namespace()
    place.run("ip route add default dev lo").ok()
    lab.posternd()
    result = lab.policyctl(f"add box --netns {place.path}")
    assert result.status == 1 and "default route" in result.err
    assert links(place) == ["lo"]


def test_a_vmms_tap_leads_to_the_sandbox_and_nowhere_else(lab: Lab) -> None:
    place = lab.namespace()
    place.run("ip addr add 192.0.2.1/32 dev lo && ip route add 172.16.0.0/12 dev lo").ok()
    flags = f"--netns {place.path} --vmm-tap vm0 --slot 0"
    first = lab.add(flags)
    tap = open_tap(place, "vm0")
    second = lab.policyctl(f"add box --netns {place.path} --vmm-tap vm0")
    assert second.status == 1 and "another sandbox" in second.err

    def gateway_answers_first() -> bool:
        os.write(tap, arp_request(socket.inet_aton("192.0.2.1")))
        return gateway_answers(lambda frame: os.write(tap, frame), lambda: os.read(tap, 65536))

    wait_for(lambda: "LOWER_UP" in place.run("ip link show vm0 | grep -v DOWN").out, "carrier")
    assert gateway_answers_first()
    first.ctl("remove").ok()
    wait_for(lambda: links(place) == ["lo", "vm0"], "netd's tap to go")
    os.write(tap, arp_request(socket.inet_aton("192.0.2.1")))
    lab.add(flags)
    assert gateway_answers_first()
    assert place.run("ip neigh").ok() == ""


@pytest.mark.parametrize("suffix", ["", "/udp"])
def test_a_busy_port_fails_clearly_and_leaves_nothing(lab: Lab, suffix: str) -> None:
    port = lab.host.listen("127.0.0.1", udp=bool(suffix)).getsockname()[1]
    lab.posternd()
    before = set(lab.tmp.iterdir())
    flags = f"--stream {lab.tmp}/vm.sock --audit {lab.tmp}/audit --slot 3"
    result = lab.policyctl(f"add box {flags} --publish {port}:80{suffix}")
    assert result.status == 1 and f"127.0.0.1:{port}" in result.err and "in use" in result.err
    assert set(lab.tmp.iterdir()) == before
    lab.add(flags, name="box")


def test_a_path_in_use_is_left_alone(lab: Lab) -> None:
    lab.add(f"--stream {lab.tmp}/vm.sock")
    for path in lab.tmp / "vm.sock", lab.file("precious"):
        result = lab.policyctl(f"add box --stream {path} --audit {lab.tmp}/audit")
        assert result.status == 1 and "in use" in result.err
        assert path.exists() and not (lab.tmp / "audit").exists()


@pytest.mark.parametrize("arguments, fix", [
    ("--stream s", "add NAME"),
    ("a b --stream s", "add NAME"),
    ("a/b --stream s", "letters, digits"),
    ("box", "--stream PATH"),
    ("box --stream s --dgram d", "only one"),
    ("box --stream s --vmm-tap t", "--netns PATH --vmm-tap"),
    ("box --stream s --slot 65536", "0 to 65535"),
    ("box --stream s --label team", "KEY=VALUE"),
    ("box --stream s --label a=1 --label a=2", "twice"),
    ("box --fd 3", "not open"),
    ("box --netns /etc/passwd", "not a network namespace"),
    ("box --netns /proc/self/ns/net", "host's own"),
    ("box --netns /proc/self/ns/net --vmm-tap a-name-that-is-too-long", "15 characters"),
    ("box --steam s", "--steam"),
])
def test_a_bad_flag_exits_2_and_shows_the_fix(lab: Lab, arguments: str, fix: str) -> None:
    lab.posternd()
    result = lab.policyctl(f"add {arguments}", cwd=lab.tmp)
    assert (result.status, result.out) == (2, "") and fix in result.err
    assert not Path(lab.tmp, "s").exists()
