"""A VMM's end of a link: frames that a test writes itself, or a cable to a real kernel's tap."""
import contextlib
import fcntl
import ipaddress
import os
import random
import select
import socket
import struct
import threading
from typing import Iterator, Optional

from lab import Lab, Namespace

MAC = bytes.fromhex("0200c0ffee01")
GUEST, GATEWAY = "172.16.0.2", "172.16.0.1"
GUEST6, GATEWAY6 = "fd42:6d73:62::2", "fd42:6d73:62::1"
ICMP, TCP, UDP, ICMP6 = 1, 6, 17, 58
FIN, SYN, RST, ACK = 1, 2, 4, 16
TUNSETIFF, IFF_TAP_NO_PI = 0x400454ca, 0x1002


def packed(address: str) -> bytes:
    return ipaddress.ip_address(address).packed


def total(data: bytes) -> int:
    return int.from_bytes(data + bytes(len(data) % 2), "big") % 0xffff or 0xffff


def with_checksum(data: bytes, at: int, pseudo: bytes = b"") -> bytes:
    return data[:at] + struct.pack("!H", 0xffff - total(pseudo + data) or 0xffff) + data[at + 2:]


def ethernet(kind: int, body: bytes) -> bytes:
    return b"\xff" * 6 + MAC + struct.pack("!H", kind) + body


def ip(source: str, destination: str, protocol: int, body: bytes, fragment: int = 0) -> bytes:
    addresses = packed(source) + packed(destination)
    if ":" in source:
        return ethernet(0x86dd, struct.pack("!IHBB", 6 << 28, len(body), protocol, 255) +
                        addresses + body)
    header = struct.pack("!HHHHBBH", 0x4500, 20 + len(body), 7, fragment, 64, protocol, 0)
    return ethernet(0x0800, with_checksum(header + addresses, 10) + body)


def sealed(source: str, destination: str, protocol: int, body: bytes,
           unfinished: bool = False) -> bytes:
    """A frame whose transport checksum is right, or left for a device to finish."""
    at = {TCP: 16, UDP: 6}.get(protocol, 2)
    pseudo = packed(source) + packed(destination) + struct.pack("!HH", protocol, len(body))
    if unfinished:
        body = body[:at] + struct.pack("!H", total(pseudo)) + body[at + 2:]
    else:
        body = with_checksum(body, at, b"" if protocol == ICMP else pseudo)
    return ip(source, destination, protocol, body)


def udp(port: int, data: bytes, source_port: int = 4000) -> bytes:
    return struct.pack("!HHHH", source_port, port, 8 + len(data), 0) + data


def tcp(port: int, seq: int, ack: int, flags: int, data: bytes = b"",
        options: bytes = b"") -> bytes:
    words = 5 + len(options) // 4
    return struct.pack("!HHIIHHI", 4000, port, seq, ack % 2**32, words << 12 | flags, 60000,
                       0) + options + data


class Port:
    """The VMM's socket, attached to a new sandbox in slot 0."""

    def __init__(self, lab: Lab, kind: str, flags: str = "--net public") -> None:
        self.stream = kind == "stream"
        self.path = lab.tmp / "link"
        self._lab = lab
        if kind == "fd":
            self.sock, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            with theirs:
                self.sandbox = lab.add(f"{flags} --slot 0 --fd {theirs.fileno()}",
                                       pass_fds=[theirs.fileno()])
            lab.enter_context(self.sock).settimeout(30)
        else:
            self.sandbox = lab.add(f"{flags} --slot 0 --{kind} {self.path}")
            self.connect()

    def connect(self) -> None:
        kind = socket.SOCK_STREAM if self.stream else socket.SOCK_DGRAM
        self.sock = self._lab.host.open(socket.AF_UNIX, kind)
        self.sock.bind(str(self._lab.tmp / f"vmm{random.getrandbits(32)}"))
        self.sock.connect(str(self.path))
        if not self.stream:
            self.sock.send(b"VFKT")

    def framed(self, frame: bytes) -> bytes:
        return struct.pack("!I", len(frame)) + frame if self.stream else frame

    def send(self, frame: bytes) -> None:
        self.sock.sendall(self.framed(frame))

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            part = self.sock.recv(size - len(data))
            if not part:
                raise ConnectionResetError("the link has closed")
            data += part
        return data

    def receive(self) -> bytes:
        if self.stream:
            return self._read(int.from_bytes(self._read(4), "big"))
        return self.sock.recv(1 << 17)

    def segment(self) -> tuple[int, int, int, bytes]:
        """The next frame, as TCP in IPv4: seq, ack, flags and data."""
        frame = self.receive()
        seq, ack, length, flags = struct.unpack_from("!IIBB", frame, 38)
        return seq, ack, flags, frame[34 + 4 * (length >> 4):]

    def ping(self) -> None:
        """Shows that the link works, and that nothing else was on its way to the guest."""
        self.send(sealed(GUEST, GATEWAY, ICMP, b"\x08" + bytes(7) + b"still there?"))
        reply = self.receive()
        assert (reply[:6], reply[34], reply[42:]) == (MAC, 0, b"still there?")


def open_tap(place: Namespace) -> int:
    with place.enter():
        tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH", b"eth0", IFF_TAP_NO_PI))
    return tap


def configure(place: Namespace) -> None:
    place.run(f"ip link set eth0 up && ip address add {GUEST}/30 dev eth0 && "
              f"ip address add {GUEST6}/64 dev eth0 nodad && ip route add default via {GATEWAY} && "
              f"ip route add default via {GATEWAY6}").ok()


class Cable:
    """Joins a port to eth0 of a new namespace. It drops and delays these shares of the frames."""

    def __init__(self, lab: Lab, port: Port, loss: float = 0, reordering: float = 0) -> None:
        self.guest = lab.namespace()
        self.loss, self.reordering = loss, reordering
        self._port, self._tap = port, open_tap(self.guest)
        self._running = threading.Lock()
        self._closed = False
        thread = threading.Thread(target=self._carry, daemon=True)
        thread.start()
        lab.callback(self._close, thread)

    def _close(self, thread: threading.Thread) -> None:
        self._closed = True
        thread.join()
        os.close(self._tap)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self._running:
            yield

    def _deliver(self, source: int, frame: bytes) -> None:
        with contextlib.suppress(OSError):
            if source == self._tap:
                self._port.send(frame)
            else:
                os.write(self._tap, frame)

    def _carry(self) -> None:
        dice = random.Random(1)
        late: Optional[tuple[int, bytes]] = None
        while not self._closed:
            ready = select.select([self._tap, self._port.sock.fileno()], [], [], 0.02)[0]
            with self._running:
                overtaken, late = late, None
                for source in ready:
                    frame = os.read(source, 65536) if source == self._tap else self._port.receive()
                    if not late and dice.random() < self.reordering:
                        late = source, frame
                    elif dice.random() >= self.loss:
                        self._deliver(source, frame)
                if overtaken:
                    self._deliver(*overtaken)
