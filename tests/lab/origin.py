"""An HTTP/1.1 origin that records what it receives, since replies to a guest are scrubbed."""
import functools
import itertools
import json
import socket
import ssl
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import Callable, Iterable, Optional, Union
from weakref import WeakKeyDictionary

from .authority import Authority, Certificate
from .namespace import Namespace
from .waiting import wait_for

Headers = list[tuple[str, str]]


@dataclass
class Request:
    """A request that arrived whole. Requests of one connection have the same `connection`."""
    method: str
    target: str
    headers: Headers
    tls: bool
    sni: Optional[str]
    connection: int
    body: bytes = b""
    trailers: Headers = field(default_factory=list)

    def header(self, name: str) -> Optional[str]:
        """Repeated headers are joined with commas."""
        values = [value for key, value in self.headers if key.lower() == name.lower()]
        return ", ".join(values) if values else None


@dataclass
class Reply:
    """A body that is not bytes is sent chunked, each piece as it comes."""
    body: Union[bytes, Iterable[bytes]] = b"ok\n"
    status: int = 200
    headers: Headers = field(default_factory=list)


def echo(request: Request) -> Reply:
    seen = {"method": request.method, "target": request.target,
            "headers": {name.lower(): request.header(name) for name, _ in request.headers},
            "body": request.body.decode(errors="replace")}
    return Reply(json.dumps(seen).encode() + b"\n", headers=[("Content-Type", "application/json")])


def read_exactly(stream: BufferedIOBase, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise ConnectionAbortedError("the request was cut short")
    return data


def read_line(stream: BufferedIOBase) -> str:
    if not (line := stream.readline()).endswith(b"\r\n"):
        raise ConnectionAbortedError("the request was cut short")
    return line[:-2].decode("latin-1")


def read_headers(stream: BufferedIOBase) -> Headers:
    lines = iter(lambda: read_line(stream), "")
    return [(name, value.strip(" \t")) for name, _, value in (ln.partition(":") for ln in lines)]


def read_body(stream: BufferedIOBase, request: Request) -> None:
    if not request.header("Transfer-Encoding"):
        request.body = read_exactly(stream, int(request.header("Content-Length") or 0))
        return
    pieces = []
    while size := int(read_line(stream).partition(";")[0], 16):
        pieces.append(read_exactly(stream, size + 2)[:-2])
    request.body, request.trailers = b"".join(pieces), read_headers(stream)


def send_reply(sock: socket.socket, reply: Reply, with_body: bool) -> None:
    framing = (("Content-Length", str(len(reply.body))) if isinstance(reply.body, bytes)
               else ("Transfer-Encoding", "chunked"))
    lines = "".join(f"{name}: {value}\r\n" for name, value in [*reply.headers, framing])
    head = f"HTTP/1.1 {reply.status} Lab\r\n{lines}\r\n".encode("latin-1")
    if isinstance(reply.body, bytes):
        sock.sendall(head + reply.body if with_body else head)
        return
    sock.sendall(head)
    if with_body:
        for piece in itertools.chain(filter(None, reply.body), [b""]):
            sock.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))


class Origin:
    """Answers "ok\\n", but for the paths in `routes`: at first, /echo, the request as JSON."""

    def __init__(self, authority: Authority) -> None:
        self.requests: list[Request] = []
        self.routes: dict[str, Callable[[Request], Reply]] = {"/echo": echo}
        self._connections = itertools.count(1)
        self._names: WeakKeyDictionary[object, Optional[str]] = WeakKeyDictionary()
        self._context = functools.cache(lambda name: authority.issue(name).context())

    def listen(self, where: Namespace, address: str, http: Optional[int] = 80,
               https: Optional[int] = 443, certificate: Optional[Certificate] = None) -> None:
        """Without a certificate, it shows a valid one for whatever name it is asked for."""
        def on_hello(sock: Union[ssl.SSLSocket, ssl.SSLObject], name: Optional[str],
                     _: object) -> None:
            self._names[sock] = name
            if not certificate:
                sock.context = self._context(name or address)

        if http:
            where.serve(self._talk, address, http)
        if https:
            context = certificate.context() if certificate else self._context(address)
            context.set_servername_callback(on_hello)
            where.serve(self._talk, address, https, tls=context)

    def _talk(self, sock: socket.socket) -> None:
        connection = next(self._connections)
        with sock.makefile("rb") as stream:
            while True:
                method, target, version = read_line(stream).split(" ")
                request = Request(method, target, read_headers(stream),
                                  isinstance(sock, ssl.SSLSocket), self._names.get(sock),
                                  connection)
                if request.header("Expect"):
                    sock.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
                read_body(stream, request)
                self.requests.append(request)
                route = self.routes.get(target.partition("?")[0])
                send_reply(sock, route(request) if route else Reply(), method != "HEAD")
                if version == "HTTP/1.0" or request.header("Connection") == "close":
                    return

    def wait(self, count: int = 1) -> Request:
        """The count-th request, once it is there. Each is recorded before it is answered."""
        return wait_for(lambda: self.requests[count - 1:], f"request {count} at the origin")[0]

    def clear(self) -> None:
        self.requests.clear()
        self.routes = {"/echo": echo}
