"""A test in the place of one daemon, with that daemon's channels to the real ones.

A private copy of the installation has puppet.c for that daemon, which hands the channels over.
The mock is not jailed, but keeps to what its daemon's jail allows.
"""
import contextlib
import functools
import ipaddress
import itertools
import os
import queue
import shutil
import socket
import ssl
import struct
import subprocess
import threading
from dataclasses import dataclass
from typing import Any, Callable, Optional, Sequence

from google.protobuf import descriptor_pb2, message_factory

from lab import Guest, Lab, alive, plan, wait_for
from lab.namespace import hang_up
from lab.waiting import PATIENCE

PUPPET = plan.SOURCE / "build/tests/system/puppet"
FRAME = struct.Struct("!IIBB")
tickets = itertools.count(1)


@functools.cache
def message_types() -> dict[str, Any]:
    """Every message of proto/, by name."""
    sources = [str(path.relative_to(plan.SOURCE)) for path in plan.SOURCE.glob("proto/*.proto")]
    packed = subprocess.check_output(["protoc-c", "-o/dev/stdout", *sources], cwd=plan.SOURCE)
    return dict(message_factory.GetMessages(
        descriptor_pb2.FileDescriptorSet.FromString(packed).file))


def wire(address: str) -> bytes:
    return ipaddress.IPv6Address(address if ":" in address else f"::ffff:{address}").packed


def frame(kind: str, body: bytes, payload: bytes = b"", n_fds: int = 0) -> bytes:
    return FRAME.pack(len(body), len(payload), n_fds, len(kind)) + kind.encode() + body + payload


@dataclass
class Message:
    kind: str
    body: Any
    payload: bytes
    fds: list[int]

    def socket(self, index: int = 0) -> socket.socket:
        """The descriptor stays non-blocking, and open until the test ends."""
        sock = socket.socket(fileno=os.dup(self.fds[index]))
        sock.settimeout(PATIENCE)
        return sock


class Channel:
    """Reads in a thread. `react` sees each message before a test can."""

    def __init__(self, lab: Lab, sock: socket.socket,
                 react: Callable[[Message], object] = bool) -> None:
        self.received: list[Message] = []
        self.heard = b""
        self.closed = False
        self._lab, self._sock, self._react = lab, sock, react
        self._unclaimed: list[Message] = []
        self._sending = threading.Lock()
        self._thread = threading.Thread(target=self._read, daemon=True)
        sock.settimeout(3600)
        lab.callback(self._free)

    def start(self) -> "Channel":
        self._thread.start()
        return self

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)

    def _free(self) -> None:
        """A reader that outlived the descriptor could wait on whatever gets its number next."""
        self.close()
        if self._thread.is_alive():
            self._thread.join()
        self._sock.close()

    def _read(self) -> None:
        data, fds = b"", []
        with contextlib.suppress(OSError):
            while (got := socket.recv_fds(self._sock, 1 << 20, 128))[0]:
                self.heard += got[0]
                fds += got[1]
                for fd in got[1]:
                    self._lab.callback(os.close, fd)
                data = self._deliver(data + got[0], fds)
        self.closed = True

    def _deliver(self, data: bytes, fds: list[int]) -> bytes:
        while len(data) >= FRAME.size:
            body_len, payload_len, n_fds, name_len = FRAME.unpack_from(data)
            name, body, payload, end = itertools.accumulate(
                [FRAME.size, name_len, body_len, payload_len])
            if len(data) < end:
                break
            kind = data[name:body].decode()
            message = Message(kind, message_types()[kind].FromString(data[body:payload]),
                              data[payload:end], [fds.pop(0) for _ in range(n_fds)])
            self._react(message)
            self.received.append(message)
            self._unclaimed.append(message)
            data = data[end:]
        return data

    def write(self, data: bytes, fds: Sequence[int] = ()) -> None:
        with self._sending:
            sent = socket.send_fds(self._sock, [data], fds) if fds else 0
            self._sock.sendall(data[sent:])

    def send(self, kind: str, /, payload: bytes = b"", fds: Sequence[int] = (),
             **fields: object) -> None:
        body = message_types()[kind](**fields).SerializeToString()
        self.write(frame(kind, body, payload, len(fds)), fds)

    def take(self, kind: str, /, **fields: object) -> Optional[Message]:
        """The oldest such message that was not taken before."""
        wanted = message_types()[kind](**fields)
        for index, message in enumerate(list(self._unclaimed)):
            if message.kind == kind and all(getattr(message.body, name) == getattr(wanted, name)
                                            for name in fields):
                return self._unclaimed.pop(index)
        return None

    def expect(self, kind: str, /, **fields: object) -> Message:
        def arrived() -> Optional[Message]:
            closed = self.closed
            message = self.take(kind, **fields)
            assert message or not closed, f"the channel closed before {kind} {fields}"
            return message

        return wait_for(arrived, f"{kind} {fields}")

    def ask(self, kind: str, answer: str, /, **fields: object) -> Message:
        ticket = next(tickets)
        self.send(kind, ticket=ticket, **fields)  # type: ignore[arg-type]
        return self.expect(answer, ticket=ticket)

    def wait_closed(self) -> None:
        wait_for(lambda: self.closed, "the peer to close the channel")


class Mock:
    """One life of the daemon. By itself it only claims to apply each policy, and ends when told."""

    def __init__(self, lab: Lab, daemon: str, puppet: socket.socket) -> None:
        self._lab, self._daemon, self._puppet = lab, daemon, puppet
        self.pid = struct.unpack("3i", puppet.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED,
                                                         12))[0]
        ends = [socket.socket(fileno=fd) for fd in socket.recv_fds(puppet, 100, 2)[1]]
        self.channels = [Channel(lab, end, self._react) for end in ends]
        self.monitor, self.policyd = self.channels[0], self.channels[-1]
        for channel in list(self.channels):
            channel.start()

    def _react(self, message: Message) -> None:
        if self._daemon == "policyd" and message.kind == "Configure":
            self.monitor.send("Accepted", generation=message.body.generation)
            self.monitor.send("Settled", generation=message.body.generation)
        elif message.kind in ("Configure", "NetdConfig", "DnsdConfig"):
            self.policyd.send("Applied", generation=message.body.generation)
        elif message.kind == "Sync":
            self.policyd.send("Sync", serial=message.body.serial)
        elif message.kind == "Stop":
            self.exit()

    def exit(self) -> None:
        for channel in self.channels:
            channel.close()
        hang_up(self._puppet)

    def adopt(self, sock: socket.socket) -> Channel:
        self.channels.append(Channel(self._lab, sock).start())
        return self.channels[-1]

    def start_daemon(self, daemon: str) -> Channel:
        """As policyd, has the monitor start a real daemon."""
        ours, theirs = socket.socketpair()
        with theirs:
            self.monitor.send("StartDaemon", role=daemon.upper(), fds=[theirs.fileno()])
        return self.adopt(ours)

    def loot(self) -> bytes:
        """All that it was ever told, and the content of every file that it was given."""
        files = [f"/proc/self/fd/{fd}" for channel in self.channels for message in channel.received
                 for fd in message.fds]
        return b"".join([*(channel.heard for channel in self.channels),
                         *(open(file, "rb").read() for file in files if os.path.isfile(file))])


class Takeover:
    """From now on, what `lab` starts has a mock for this daemon."""

    def __init__(self, lab: Lab, daemon: str) -> None:
        prefix = lab.tmp / "usr"
        shutil.copytree(plan.PREFIX, prefix, copy_function=os.link)
        program = prefix / "libexec/postern" / daemon
        program.unlink()
        shutil.copy(PUPPET, program)
        lab.host.env["PATH"] = f"{prefix}/bin:{prefix}/sbin:{plan.environment()['PATH']}"
        message_types()
        self._lives: queue.Queue[Mock] = queue.Queue()
        listener = socket.create_server(f"{program}.socket", family=socket.AF_UNIX)
        lab.callback(hang_up, listener)
        threading.Thread(target=self._accept, args=[lab, daemon, listener], daemon=True).start()

    def _accept(self, lab: Lab, daemon: str, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                puppet = listener.accept()[0]
                lab.callback(hang_up, puppet)
                with contextlib.suppress(IndexError):
                    self._lives.put(Mock(lab, daemon, puppet))

    def next(self) -> Mock:
        """The next life, once the monitor has started it."""
        while not alive((mock := self._lives.get(timeout=PATIENCE)).pid):
            continue
        return mock


def client_hello(name: str) -> bytes:
    output = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), output,
                                                              server_hostname=name)
    with contextlib.suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return output.read()


def wake(guest: Guest, daemon: str) -> None:
    """Gives a daemon that starts on first need a reason to. api.example.com must be decrypted."""
    if daemon == "dnsd":
        guest.connect(guest.gateway, 53)
    elif daemon in ("tlsd", "secretd"):
        guest.connect("api.example.com", 443).sendall(client_hello("api.example.com"))
