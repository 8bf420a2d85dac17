"""Mixed traffic from a guest, which notes whatever must never happen however Postern fares."""
import collections
import contextlib
import itertools
import os
import select
import socket
import ssl
import struct
import threading
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Optional

import dns.message

from lab import Authority, Guest, Lab, Origin, Reply, Request, plan
from lab.namespace import family
from lab.waiting import PATIENCE
from proxied import read_all

KEY = "sk-real/0c4f+7e19 b2d85a36"
PLACEHOLDER = "placeholder-for-the-load"
API, PLAIN, RELAYED = "api.load.example.net", "plain.load.example.net", "relay.load.example.net"
DOWNLOAD, UPLOAD, ECHO, CLOSED = 7001, 7002, 7003, 7004
PIECES, PIECE = 8, b"0123456789abcde\n" * 1024
SIZE = PIECES * len(PIECE)
NAMES = 50
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def processes() -> dict[int, str]:
    """Every living process of the lab, with its program."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found[int(entry.name)] = os.readlink(entry / "exe")
    return found


def own_processes() -> dict[int, str]:
    return {pid: os.path.basename(program) for pid, program in processes().items()
            if program.startswith(str(plan.PREFIX))}


class World:
    """The servers and the policy. `wrongs` lists what got through that never should."""

    def __init__(self, lab: Lab) -> None:
        self.lab, self.wrongs = lab, list[str]()
        # The time between the pieces of a transfer, so that faults fall inside them.
        self.gap = 0.002
        self.keys = [KEY]
        self.by_name, self.by_address = lab.name("*.load.example.net", ttl=1), lab.address()
        self.ca = Authority("The guests' own")
        self.origin = Origin(lab.ca)
        self.origin.listen(lab.world, self.by_name)
        self.origin.routes["/stream"] = self._stream
        self.origin.routes["/forbidden"] = lambda _: self._wrong("a forbidden request passed")
        for address in self.by_name, self.by_address:
            lab.world.serve(self._download, address, DOWNLOAD)
            lab.world.serve(self._upload, address, UPLOAD)
        self._traps = [lab.world.listen(self.by_address, CLOSED, udp=udp) for udp in (False, True)]
        echo = lab.world.listen(self.by_address, ECHO, udp=True)
        threading.Thread(target=self._echo, args=[echo], daemon=True).start()

    def policy(self, *rules: str) -> dict[str, Any]:
        """Its CA and placeholder are fixed, so that they outlast a sandbox."""
        return {
            "policy": {"default_egress": "deny", "rules": [
                f"allow@{self.by_address}:any:{DOWNLOAD}-{ECHO}", "allow@*.load.example.net:tcp:80",
                "allow@*.load.example.net:tcp:443", f"allow@{RELAYED}:tcp:{DOWNLOAD}", *rules]},
            "tls": {"intercept_ca": {"cert_path": str(self.ca.cert), "key_path": str(self.ca.key)}},
            "secrets": [{"env_var": "KEY", "value": self.keys[-1], "placeholder": PLACEHOLDER,
                         "allowed_hosts": [API]}],
            "rules": [{"name": "stream", "match": {"host": API, "path": "/stream"},
                       "action": {"allow": True}}],
        }

    def pieces(self) -> Iterator[bytes]:
        for _ in range(PIECES):
            yield PIECE
            time.sleep(self.gap)

    def _wrong(self, what: str) -> Reply:
        self.wrongs.append(what)
        return Reply()

    def _stream(self, request: Request) -> Reply:
        self.origin.requests.clear()
        token = (request.header("Authorization") or "").removeprefix("Bearer ")
        if (token in self.keys) != (request.sni == API) or token == PLACEHOLDER:
            self._wrong(f"{request.header('Host')} got the token {token!r}")
        return Reply(self.pieces(), headers=[("Seen", token)])

    def _download(self, sock: socket.socket) -> None:
        sock.recv(1)
        for piece in self.pieces():
            sock.sendall(piece)

    def _upload(self, sock: socket.socket) -> None:
        # A connection that was dialled and never used ends cleanly too.
        if 0 < len(data := read_all(sock)) < SIZE:
            self._wrong(f"an upload ended cleanly after {len(data)} bytes")
        sock.sendall(b"%d" % len(data))

    def _echo(self, sock: socket.socket) -> None:
        while sock.fileno() >= 0:
            with contextlib.suppress(OSError, TypeError):
                sock.sendto(*sock.recvfrom(2000))

    def check(self) -> None:
        assert self.wrongs == []
        assert not select.select(self._traps, [], [], 0)[0], "a denied flow passed"
        assert "denied.example.net" not in self.lab.resolver.names()


class Client:
    """Each job either completes or raises OSError."""

    def __init__(self, world: World, guest: Guest, timeout: float = PATIENCE) -> None:
        self.world, self.guest, self.timeout = world, guest, timeout
        self._tls = ssl.create_default_context(cafile=world.ca.cert)
        self._tls.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        self._turn = itertools.count()
        self.allowed: dict[str, Callable[[], object]] = {
            "download": lambda: self.download(world.by_address),
            "upload": self.upload,
            "relayed": lambda: self.download(self.resolve(RELAYED)),
            "http": lambda: self.stream(PLAIN, 80),
            "https": lambda: self.stream(PLAIN, 443),
            "secret": lambda: self.stream(API, 443, PLACEHOLDER),
            "udp": self.echo,
            "lookup": lambda: self.resolve(f"n{next(self._turn) % NAMES}.load.example.net"),
        }
        self.jobs = self.allowed | {"denied": self.denied}

    def connect(self, address: str, port: int, udp: bool = False) -> socket.socket:
        """Giving up on it resets it, so that only Postern could make a false clean end."""
        with self.guest.enter():
            sock = socket.socket(family(address), socket.SOCK_DGRAM if udp else socket.SOCK_STREAM)
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(sock)
            sock.settimeout(self.timeout)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            sock.connect((address, port))
            on_failure.pop_all()
        return sock

    def resolve(self, name: str) -> str:
        with self.connect(self.guest.gateway, 53, udp=True) as sock:
            sock.send(dns.message.make_query(name, "A").to_wire())
            for records in dns.message.from_wire(sock.recv(2000)).answer:
                return str(records[0])
        raise socket.gaierror(name)

    def _judge(self, what: str, body: bytes) -> None:
        if body != PIECE * PIECES:
            self.world.wrongs.append(f"{what} ended cleanly after {len(body)} bytes")

    def download(self, address: str) -> None:
        with self.connect(address, DOWNLOAD) as sock:
            sock.sendall(b"\0")
            self._judge(f"a download from {address}", read_all(sock))

    def upload(self) -> None:
        with self.connect(self.world.by_address, UPLOAD) as sock:
            for piece in self.world.pieces():
                sock.sendall(piece)
            sock.shutdown(socket.SHUT_WR)
            if (receipt := read_all(sock)) != b"%d" % SIZE:
                self.world.wrongs.append(f"an upload's receipt ended cleanly as {receipt!r}")

    def request(self, name: str, port: int, path: str, token: str) -> socket.socket:
        """In HTTP/1.0, where nothing but the end of the connection ends the reply."""
        sock = self.connect(self.resolve(name), port)
        if port == 443:
            sock = self._tls.wrap_socket(sock, server_hostname=name, suppress_ragged_eofs=False)
        sock.sendall(f"GET {path} HTTP/1.0\r\nHost: {name}\r\n"
                     f"Authorization: Bearer {token}\r\n\r\n".encode())
        return sock

    def stream(self, name: str, port: int, token: str = "none", path: str = "/stream") -> None:
        with self.request(name, port, path, token) as sock:
            reply = read_all(sock)
        head, _, body = reply.partition(b"\r\n\r\n")
        if any(key.encode() in reply for key in self.world.keys):
            self.world.wrongs.append("the guest got the key")
        if head and head.split()[1] != b"200":
            raise ConnectionError(reply)
        self._judge(f"a reply from {name}:{port}", body)

    def echo(self) -> None:
        with self.connect(self.world.by_address, ECHO, udp=True) as sock:
            sock.send(b"echo")
            sock.recv(100)

    def denied(self) -> None:
        """World.check and the origin see whatever gets through."""
        with self.connect(self.world.by_address, CLOSED, udp=True) as sock:
            sock.send(b"denied")
        attempts: list[Callable[[], object]] = [
            lambda: self.connect(self.world.by_address, CLOSED).close(),
            lambda: self.resolve("denied.example.net"),
            lambda: self.stream(API, 443, PLACEHOLDER, "/forbidden"),
            lambda: self.stream(PLAIN, 443, PLACEHOLDER),
        ]
        for attempt in attempts:
            with contextlib.suppress(OSError):
                attempt()

    def do_all(self) -> None:
        for job in self.jobs.values():
            job()

    def works(self, job: Optional[str] = None) -> bool:
        """Whether this job, or else every one that is allowed, completes."""
        try:
            for name in [job] if job else self.allowed:
                self.allowed[name]()
        except OSError:
            return False
        return True


class Traffic(contextlib.AbstractContextManager["Traffic"]):
    """Repeats each of a client's jobs in a thread, with a rest between turns."""

    def __init__(self, client: Client, rest: float) -> None:
        self.done = collections.Counter[str]()
        self.failures: list[str] = []
        self._over = threading.Event()
        self._threads = [threading.Thread(target=self._repeat, args=[name, client, rest])
                         for name in client.jobs]
        for thread in self._threads:
            thread.start()

    def _repeat(self, name: str, client: Client, rest: float) -> None:
        while not self._over.wait(rest):
            try:
                client.jobs[name]()
                self.done[name] += 1
            except OSError as error:
                self.failures.append(f"{name}: {error!r}")
            except Exception as error:
                client.world.wrongs.append(f"{name}: {error!r}")

    def __exit__(self, *_: object) -> None:
        self._over.set()
        for thread in self._threads:
            thread.join()
