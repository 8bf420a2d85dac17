"""What the tests of secrets share: policies, and a client that shows exactly what came."""
import base64
import http.client
import json
import socket
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Mapping, Optional, Union

from lab import Guest, Lab

API, OTHER, NGINX = "api.example.com", "other.example.com", "www.example.com"
# Always the same, since a guest that several tests share remembers its lookups.
RAW_ADDRESS = "203.0.113.77"
VALUE = "sk-live-4eC39HqLyjWDarjtT1zdp7dcXq81vLm0"
# It needs escaping wherever it lands.
AWKWARD = 'p@ss w/"quotes"\\and&<more>=+%41?#é-0123456789'
EVERYWHERE = {"headers": True, "basic_auth": True, "query_params": True, "body": True}

Body = Union[bytes, Iterable[bytes], None]


def secret(variable: str = "KEY", value: str = VALUE, hosts: Iterable[object] = (API,),
           **more: object) -> dict[str, object]:
    return {"env_var": variable, "value": value, "allowed_hosts": list(hosts), **more}


def guest_with(lab: Lab, *secrets: Mapping[str, object], **more: object) -> Guest:
    """The internet is open to it."""
    return lab.guest(policy={"secrets": list(secrets), **more})


def basic(credentials: str) -> str:
    return "Basic " + base64.b64encode(credentials.encode()).decode()


@dataclass
class Answer:
    status: int
    reason: str
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def everything(self) -> str:
        return f"{self.reason}\n{self.headers}\n{self.body.decode(errors='replace')}"


class Client:
    """One HTTP/1.1 connection from a guest."""

    def __init__(self, guest: Guest, host: str = API, *, tls: bool = True,
                 address: Optional[str] = None) -> None:
        self.sock: socket.socket = (guest.connect_tls(address or host, sni=host) if tls
                                    else guest.connect(address or host, 80))
        self.http = http.client.HTTPConnection(host)
        self.http.sock = self.sock

    def begin(self, target: str = "/", headers: Optional[Mapping[str, str]] = None,
              body: Body = None, method: str = "") -> http.client.HTTPResponse:
        """A body that is not bytes is sent chunked."""
        self.http.request(method or ("GET" if body is None else "POST"), target, body,
                          dict(headers or {}))
        return self.http.getresponse()

    def ask(self, target: str = "/", headers: Optional[Mapping[str, str]] = None,
            body: Body = None, method: str = "") -> Answer:
        reply = self.begin(target, headers, body, method)
        return Answer(reply.status, reply.reason, reply.msg, reply.read())


def read_head(sock: socket.socket) -> dict[str, str]:
    """Reads no further than the head. The first line is under the name ""."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += receive(sock, 1)
    first, *lines = head.decode().strip().split("\r\n")
    return {"": first} | {name.lower(): value.strip()
                          for name, _, value in (line.partition(":") for line in lines)}


def receive(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (piece := sock.recv(size - len(data))):
            raise ConnectionAbortedError(f"the connection ended after {data[-200:]!r}")
        data += piece
    return data


def receive_all(sock: socket.socket) -> bytes:
    return b"".join(iter(lambda: sock.recv(65536), b""))


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def read_chunk(sock: socket.socket) -> bytes:
    line = b""
    while not line.endswith(b"\r\n"):
        line += receive(sock, 1)
    return receive(sock, int(line, 16) + 2)[:-2]


def raw_origin(lab: Lab, name: str, talk: Callable[[socket.socket, dict[str, str]], object]) -> str:
    """An HTTPS origin of that name. `talk` gets each connection and its first head."""
    address = lab.name(name, RAW_ADDRESS)
    lab.world.serve(lambda sock: talk(sock, read_head(sock)), address, 443,
                    tls=lab.ca.issue(name).context())
    return name
