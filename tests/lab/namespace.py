"""One network namespace of the lab: commands, sockets and small servers in it."""
import contextlib
import ipaddress
import json
import os
import re
import shlex
import signal
import socket
import ssl
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Optional, Sequence, Union

from . import kernel, plan
from .waiting import PATIENCE, wait_for

Words = Sequence[Union[str, Path, int]]
# As a command, a string is a shell script. As flags, it is split as a shell would.
Command = Union[str, Words]
Env = Optional[Mapping[str, str]]


def words(flags: Command) -> list[str]:
    return shlex.split(flags) if isinstance(flags, str) else [str(word) for word in flags]


def argv(command: Command) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else words(command)


def family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def is_address(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(text) is not None
    return False


@dataclass
class Result:
    """How a command ended. A status below zero is the signal that killed it."""
    argv: list[str]
    status: int
    data: bytes
    err: str

    @property
    def out(self) -> str:
        return self.data.decode(errors="replace")

    def ok(self) -> str:
        """The output of a command that must have succeeded."""
        if self.status != 0:
            raise AssertionError(f"{shlex.join(self.argv)}: status {self.status}\n"
                                 f"{self.out[-4000:]}{self.err[-4000:]}")
        return self.out

    def json(self) -> Any:
        return json.loads(self.ok())


def stop(process: "subprocess.Popen[bytes]") -> None:
    """Ends a process from Namespace.start, with its group."""
    for number in signal.SIGTERM, signal.SIGKILL:
        if process.poll() is None:
            os.killpg(process.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
    for pipe in process.stdin, process.stdout, process.stderr:
        if pipe:
            with contextlib.suppress(OSError):
                pipe.close()


def session(pid: str) -> Optional[int]:
    """None for a process that has ended."""
    with contextlib.suppress(ProcessLookupError):
        return os.getsid(int(pid))
    return None


def hang_up(sock: socket.socket) -> None:
    """Closes a socket, and wakes any thread that waits on it."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)
    sock.close()


class Namespace:
    """Whatever is started or opened here ends when `cleanup` closes."""

    def __init__(self, netns: Optional[str], cleanup: contextlib.ExitStack) -> None:
        self.netns = netns
        self.path = Path(f"/run/netns/{netns}" if netns else "/proc/1/ns/net")
        self.cleanup = cleanup
        self.env: dict[str, str] = {}

    @contextlib.contextmanager
    def enter(self) -> Iterator[None]:
        """Sockets that this thread makes meanwhile are in this namespace, and stay there."""
        with open("/proc/thread-self/ns/net") as back, self.path.open() as there:
            kernel.join_network(there.fileno())
            try:
                yield
            finally:
                kernel.join_network(back.fileno())

    def start(self, command: Command, *, user: str = "root", env: Env = None,
              **options: Any) -> "subprocess.Popen[bytes]":
        """Starts a command in a session of its own. The options are Popen's."""
        wrapper = ["ip", "netns", "exec", self.netns] if self.netns else []
        if user != "root":
            wrapper += ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
        environment = plan.environment(user) | self.env | dict(env or {})
        options = {"stdin": subprocess.DEVNULL, "cwd": environment["HOME"], **options}
        process = subprocess.Popen(wrapper + argv(command), env=environment,
                                   start_new_session=True, **options)
        self.cleanup.callback(stop, process)
        return process

    def run(self, command: Command, *, user: str = "root", env: Env = None,
            input: Union[str, bytes] = b"", timeout: float = 2 * PATIENCE,
            **options: Any) -> Result:
        process = self.start(command, user=user, env=env, stdin=subprocess.PIPE,
                             stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        try:
            out, err = process.communicate(input.encode() if isinstance(input, str) else input,
                                           timeout)
        except subprocess.TimeoutExpired as late:
            stop(process)
            raise TimeoutError(f"{argv(command)} took over {timeout:g} s; its output: "
                               f"{(late.stdout or b'')[-2000:]!r} {late.stderr!r}") from None
        return Result(argv(command), process.returncode, out, err.decode(errors="replace"))

    def server(self, command: Command, port: int, address: str = "", *, udp: bool = False,
               **options: Any) -> "subprocess.Popen[bytes]":
        """Starts a command, and waits until it listens. It sees no probing connection.

        Only sockets of its own session count: another server may have the port on some address.
        """
        process = self.start(command, **options)
        where = f"[{address}]" if ":" in address else address

        def listening() -> bool:
            assert process.poll() is None, f"{argv(command)} ended: status {process.returncode}"
            table = self.run(["ss", "-Hlnpu" if udp else "-Hlnpt", f"src {where}:{port}"]).ok()
            return process.pid in map(session, re.findall(r"pid=(\d+)", table))

        wait_for(listening, f"{argv(command)[0]} to listen on {where}:{port}")
        return process

    def open(self, domain: int = socket.AF_INET, kind: int = socket.SOCK_STREAM,
             protocol: int = 0) -> socket.socket:
        """A new socket, with a generous time-out."""
        with self.enter():
            sock = socket.socket(domain, kind, protocol)
        sock.settimeout(PATIENCE)
        self.cleanup.callback(hang_up, sock)
        return sock

    def resolve(self, name: str) -> list[str]:
        with self.enter():
            found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        return [entry[4][0] for entry in found]

    def connect(self, host: str, port: int, *, udp: bool = False,
                timeout: float = PATIENCE) -> socket.socket:
        address = host if is_address(host) else self.resolve(host)[0]
        sock = self.open(family(address), socket.SOCK_DGRAM if udp else socket.SOCK_STREAM)
        sock.settimeout(timeout)
        sock.connect((address, port))
        return sock

    def connect_tls(self, host: str, port: int = 443, *, sni: Optional[str] = None,
                    alpn: Sequence[str] = ()) -> ssl.SSLSocket:
        """Verifies the peer as `sni`, or else as `host`, against this namespace's roots."""
        context = ssl.create_default_context(cafile=self.env.get("SSL_CERT_FILE",
                                                                 str(plan.SYSTEM_ROOTS)))
        if alpn:
            context.set_alpn_protocols(alpn)
        sock = context.wrap_socket(self.connect(host, port), server_hostname=sni or host)
        self.cleanup.callback(hang_up, sock)
        return sock

    def listen(self, address: str, port: int = 0, *, udp: bool = False) -> socket.socket:
        sock = self.open(family(address), socket.SOCK_DGRAM if udp else socket.SOCK_STREAM)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((address, port))
        if not udp:
            sock.listen(socket.SOMAXCONN)
        return sock

    def serve(self, handler: Callable[[socket.socket], object], address: str, port: int = 0, *,
              tls: Optional[ssl.SSLContext] = None) -> int:
        """Gives each TCP connection to `handler` in a thread, then closes it. Returns the port."""
        listener = self.listen(address, port)
        listener.settimeout(None)

        def talk(sock: socket.socket) -> None:
            with contextlib.suppress(OSError):
                with tls.wrap_socket(sock, server_side=True) if tls else sock as connection:
                    handler(connection)

        def accept() -> None:
            with contextlib.suppress(OSError):
                while True:
                    sock = listener.accept()[0]
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=talk, args=[sock], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return int(listener.getsockname()[1])
