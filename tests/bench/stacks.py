"""The contenders that carry a guest's frames: Postern, pasta, passt and slirp4netns."""
import ipaddress
import json
import re
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Mapping, Optional

from lab import Lab, Namespace, Sandbox, plan, wait_for

from .world import BULK_PORT, H1, H2, KEY, Site

JUMBO = 65520
SO_SNDBUFFORCE = 32
BY_ADDRESS = "--net-rule allow@203.0.113.0/24,allow@[2001:db8:1::/64]"
BY_NAME = f"--net-rule allow@*.{H1.domain},allow@*.{H2.domain}"
WITH_SECRET = f"{BY_NAME} --secret KEY@*.{H1.domain},*.{H2.domain}"


@dataclass
class Stack:
    """A guest, the processes that broker for it, and where it finds things."""
    lab: Lab
    guest: Namespace
    pids: Callable[[], list[int]]
    gateway: str = ""
    https_port: int = 443
    dns_port: int = 53
    published_port: int = 0
    sandbox: Optional[Sandbox] = None

    def url(self, site: Site, path: str) -> str:
        port = "" if self.https_port == 443 else f":{self.https_port}"
        return f"https://{site.name}{port}{path}"

    def root(self) -> str:
        """The one certificate that a client needs. Reading a whole bundle would be its main job."""
        pem = self.sandbox.ctl("ca").ok() if self.sandbox else self.lab.ca.cert.read_text()
        return str(self.lab.file(pem))

    @property
    def authorization(self) -> str:
        return f"Authorization: Bearer {self.guest.env.get('KEY', 'placeholder')}"


Builder = Callable[[Lab], Stack]


def free_port(lab: Lab) -> int:
    with lab.host.listen("127.0.0.1") as sock:
        return int(sock.getsockname()[1])


def settle(guest: Namespace, file: str, text: str) -> None:
    """Gives the guest's commands a file of their own in /etc."""
    folder = Path(f"/etc/netns/{guest.netns}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / file).write_text(text)


def wait_for_route(guest: Namespace) -> str:
    """Returns the gateway."""
    return wait_for(lambda: guest.run("ip route show default").ok(), "a default route").split()[2]


def kernel(lab: Lab) -> Stack:
    """No broker at all: the client is on the host, and holds the key."""
    host = Namespace(None, lab)
    host.env["KEY"] = KEY
    return Stack(lab, host, list)


def brokered(lab: Lab, guest: Namespace, sandbox: Sandbox, gateway: str) -> Stack:
    return Stack(lab, guest, lambda: list(sandbox.pids().values()), gateway, sandbox=sandbox)


def postern(flags: str = "", policy: Optional[Mapping[str, object]] = None,
            publish: bool = False) -> Builder:
    def build(lab: Lab) -> Stack:
        port = free_port(lab)
        more = f" --publish 0.0.0.0:{port}:{BULK_PORT}" if publish else ""
        guest = lab.guest(flags + more, policy=policy, env={"KEY": KEY})
        stack = brokered(lab, guest, guest, guest.gateway)
        stack.published_port = port
        return stack
    return build


def with_daemons_of(prefix: Path, build: Builder) -> Builder:
    """A monitor keeps the executables that it started with."""
    def build_with_them(lab: Lab) -> Stack:
        lab.host.run(["mount", "--bind", prefix / "libexec", plan.PREFIX / "libexec"]).ok()
        try:
            return build(lab)
        finally:
            lab.host.run(["umount", "--lazy", plan.PREFIX / "libexec"]).ok()
    return build_with_them


def postern_run(flags: str) -> Builder:
    """The load joins the network namespace of a command that `policyctl run` started."""
    def build(lab: Lab) -> Stack:
        sandbox = lab.sandbox(f"run{free_port(lab)}")
        mark = f"86400.{free_port(lab)}"
        lab.host.start(["policyctl", "run", "--name", sandbox.name, *flags.split(), "--",
                        "sleep", mark], env={"KEY": KEY})
        pid = wait_for(lambda: lab.host.run(["pgrep", "-fx", f"sleep {mark}"]).out.strip())
        lab.host.run(["ip", "netns", "attach", sandbox.name, pid]).ok()
        guest = Namespace(sandbox.name, lab)
        bundle = lab.file(sandbox.ctl("ca", ["--bundle"]).ok())
        guest.env = sandbox.variables() | {"CURL_CA_BUNDLE": str(bundle)}
        settle(guest, "resolv.conf", f"nameserver {wait_for_route(guest)}\n")
        return brokered(lab, guest, sandbox, wait_for_route(guest))
    return build


def beside_idle(build: Builder, count: int) -> Builder:
    def with_flows(lab: Lab) -> Stack:
        stack = build(lab)
        for _ in range(count):
            sock = stack.guest.connect(H1.address, 80)
            sock.sendall(b"HEAD /small HTTP/1.1\r\nHost: %s\r\n\r\n" % H1.address.encode())
            assert sock.recv(1000).startswith(b"HTTP/1.1 200")
        return stack
    return with_flows


def allow_list(count: int) -> dict[str, object]:
    """A policy of half names and half addresses, with the origin last."""
    base = ipaddress.ip_address("2001:db8:ff::")
    entries = [f"host{n}.example.org" if n % 2 else str(base + n) for n in range(count - 1)]
    return {"allow_internet_access": False, "allow_out": [*entries, H1.address]}


def pasta_command(guest: Namespace, mtu: int, forward: str = "none") -> list[str]:
    return ["pasta", "-q", "--runas", "0", "--config-net", "--mtu", str(mtu), "-t", forward,
            "-u", "none", "-T", "none", "-U", "none", "--netns", str(guest.path)]


def pasta(mtu: int, publish: bool = False) -> Builder:
    def build(lab: Lab) -> Stack:
        guest, port = lab.namespace(), free_port(lab)
        command = pasta_command(guest, mtu, f"{port}:{BULK_PORT}" if publish else "none")
        process = lab.host.start([*command, "-f"], stderr=subprocess.DEVNULL)
        return Stack(lab, guest, lambda: [process.pid], wait_for_route(guest), published_port=port)
    return build


def slirp4netns(mtu: int, publish: bool = False) -> Builder:
    def build(lab: Lab) -> Stack:
        guest, port = lab.namespace(), free_port(lab)
        api = lab.tmp / f"{guest.netns}.api"
        process = lab.host.start(["slirp4netns", "-c", "-6", "-m", mtu, "-a", api,
                                  "--netns-type=path", guest.path, "tap0"],
                                 stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        gateway = wait_for_route(guest)
        if publish:
            wait_for(api.exists)
            with lab.host.open(socket.AF_UNIX) as sock:
                sock.connect(str(api))
                sock.sendall(json.dumps({"execute": "add_hostfwd", "arguments": {
                    "proto": "tcp", "host_port": port, "guest_port": BULK_PORT}}).encode())
                sock.shutdown(socket.SHUT_WR)
                assert b"return" in sock.recv(1000)
        return Stack(lab, guest, lambda: [process.pid], gateway, published_port=port)
    return build


def behind_qemu(lab: Lab, kind: str, path: Path, address: str, gateway: str, mtu: int) -> Namespace:
    """QEMU, with no machine, joins a tap to the socket: its real framing without a slow guest.

    The addresses are IPv6. QEMU pads a bare IPv4 ACK to 60 bytes, and Debian 12's passt drops it.
    """
    guest = lab.namespace()
    guest.run(f"ip tuntap add eth0 mode tap; ip link set eth0 up mtu {mtu};"
              f"ip address add {address} dev eth0 nodad;"
              f"ip route replace default via {gateway} dev eth0").ok()
    link = f"local.type=unix,local.path={path}.vm,remote.type=unix,remote.path={path}"
    with socket.socket(socket.AF_UNIX) as sock:
        if kind == "stream":
            # QEMU's hub reorders frames after a write that was taken in part, and then aborts.
            sock.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 16 << 20)
            sock.connect(str(path))
            link = f"addr.type=fd,addr.str={sock.fileno()},server=off"
        guest.start(["qemu-system-x86_64", "-M", "none", "-nodefaults", "-display", "none",
                     "-netdev", "tap,id=tap,ifname=eth0,script=no,downscript=no,vnet_hdr=off",
                     "-netdev", f"{kind},id=link,{link}",
                     "-netdev", "hubport,id=a,hubid=0,netdev=tap",
                     "-netdev", "hubport,id=b,hubid=0,netdev=link"],
                    pass_fds=[sock.fileno()], stderr=subprocess.DEVNULL)
    return guest


def postern_socket(kind: str, mtu: int) -> Builder:
    def build(lab: Lab) -> Stack:
        path = lab.tmp / f"{kind}{free_port(lab)}.sock"
        sandbox = lab.add(f"{BY_ADDRESS} --mtu {mtu} --{kind} {path}")
        lines = sandbox.ctl("env", ["--format", "msb"]).ok()
        address, gateway = re.findall(r"IPV6=addr=([^,]+),gw=([^,]+)", lines)[0]
        return brokered(lab, behind_qemu(lab, kind, path, address, gateway, mtu), sandbox, gateway)
    return build


def passt(mtu: int) -> Builder:
    def build(lab: Lab) -> Stack:
        path = lab.tmp / "passt.sock"
        process = lab.host.start(["passt", "-f", "-q", "-6", "-m", mtu, "-s", path,
                                  "-a", "fd00::2", "-g", "fe80::1"], user="alice",
                                 stderr=subprocess.DEVNULL)
        wait_for(path.exists, "passt's socket")
        guest = behind_qemu(lab, "stream", path, "fd00::2/64", "fe80::1", mtu)
        return Stack(lab, guest, lambda: [process.pid])
    return build
