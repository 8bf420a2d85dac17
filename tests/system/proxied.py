"""What the tests of decrypted traffic share: guests, scripted origins and a raw HTTP/2 peer."""
import http.client
import itertools
import json
import socket
from dataclasses import dataclass, field
from typing import Any, Callable, Mapping, Optional, Sequence

import h2.config
import h2.connection
import h2.events

from lab import Certificate, Guest, Lab

RULES = ["--net-rule", "allow@*.example.com,allow@*.example.net,allow@203.0.113.20:tcp:443"]
# Requests leave through tlsd's pool, or through secretd's.
WAYS = ["tlsd", "secretd"]
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

serial = itertools.count()


def way_flags(way: str) -> list[str]:
    return RULES + (["--secret", "KEY@*.example.com,*.example.net"] if way == "secretd" else [])


def decrypting_guest(lab: Lab, way: str, tls: Optional[Mapping[str, object]] = None) -> Guest:
    return lab.guest(way_flags(way), policy={"tls": dict(tls or {}, enabled=True)},
                     env={"KEY": "sk-the-real-value"})


def site(lab: Lab, handler: Callable[[socket.socket], object], alpn: str = "http/1.1",
         certificate: Optional[Certificate] = None, port: int = 443) -> str:
    """A new name, behind which `handler` gets each TLS connection."""
    name = f"site{next(serial)}.example.net"
    context = (certificate or lab.ca.issue(name)).context([alpn])
    lab.world.serve(handler, lab.name(name), port, tls=context)
    return name


def read_until(sock: socket.socket, mark: bytes = b"\r\n\r\n") -> bytes:
    data = b""
    while not data.endswith(mark):
        if not (byte := sock.recv(1)):
            raise ConnectionAbortedError(f"the stream ended after {data!r}")
        data += byte
    return data


def read_all(sock: socket.socket) -> bytes:
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


def answering(reply: bytes) -> Callable[[socket.socket], None]:
    """An origin that gives the same bytes for each head."""
    def handler(sock: socket.socket) -> None:
        while read_until(sock):
            sock.sendall(reply)
    return handler


def head(host: str, line: str = "GET / HTTP/1.1", *fields: str) -> bytes:
    return "\r\n".join([line, f"Host: {host}", *fields, "", ""]).encode()


def reply_on(sock: socket.socket, method: str = "GET") -> http.client.HTTPResponse:
    reply = http.client.HTTPResponse(sock, method=method)
    reply.begin()
    return reply


def ask(sock: socket.socket, request: bytes) -> tuple[int, bytes]:
    sock.sendall(request)
    reply = reply_on(sock)
    return reply.status, reply.read()


def refusal(sock: socket.socket, request: bytes, status: int) -> Any:
    """The JSON body of a local reply, which must have this status."""
    got, body = ask(sock, request)
    assert got == status, body
    return json.loads(body)


@dataclass
class Stream:
    headers: dict[str, str] = field(default_factory=dict)
    trailers: dict[str, str] = field(default_factory=dict)
    data: bytes = b""
    ended: bool = False
    reset: bool = False


class Http2:
    """Either end of a connection. It checks nothing that it sends."""

    def __init__(self, sock: socket.socket, client: bool = True) -> None:
        self.sock = sock
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(
            client_side=client, header_encoding="utf-8", validate_outbound_headers=False,
            normalize_outbound_headers=False))
        self.streams: dict[int, Stream] = {}
        self.h2.initiate_connection()

    def flush(self) -> None:
        self.sock.sendall(self.h2.data_to_send())

    def request(self, host: str, method: str = "GET", path: str = "/",
                fields: Sequence[tuple[str, str]] = ()) -> int:
        number = int(self.h2.get_next_available_stream_id())
        self.streams[number] = Stream()
        self.h2.send_headers(number, [(":method", method), (":scheme", "https"),
                                      (":authority", host), (":path", path), *fields],
                             end_stream=method == "GET")
        return number

    def until(self, done: Callable[[], object]) -> None:
        self.flush()
        while not done():
            if not (data := self.sock.recv(1 << 16)):
                raise ConnectionAbortedError("the HTTP/2 connection ended")
            for event in self.h2.receive_data(data):
                self._note(event)
            self.flush()

    def finished(self, number: int) -> Stream:
        stream = self.streams[number]
        self.until(lambda: stream.ended or stream.reset)
        return stream

    def _note(self, event: Any) -> None:
        if not getattr(event, "stream_id", 0):
            return
        stream = self.streams.setdefault(event.stream_id, Stream())
        if isinstance(event, (h2.events.RequestReceived, h2.events.ResponseReceived)):
            stream.headers = dict(event.headers)
        elif isinstance(event, h2.events.TrailersReceived):
            stream.trailers = dict(event.headers)
        elif isinstance(event, h2.events.DataReceived):
            stream.data += event.data
            self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        stream.ended |= isinstance(event, h2.events.StreamEnded)
        stream.reset |= isinstance(event, h2.events.StreamReset)


def http2(guest: Guest, host: str) -> Http2:
    sock = guest.connect_tls(host, alpn=["h2", "http/1.1"])
    assert sock.selected_alpn_protocol() == "h2"
    return Http2(sock)
