"""What the tests of DNS share: ways to ask, and a resolver that does as it is told."""
import contextlib
import socket
import threading
from typing import Callable, Optional, Union

import dns.message
import dns.rcode
import dns.rrset
from dns.message import Message

from lab import Guest, Lab, Sandbox, plan

Script = Callable[[Message], Union[Message, bytes, None]]


def rcode(reply: Message) -> str:
    return dns.rcode.to_text(reply.rcode())


def values(reply: Message) -> list[str]:
    """The data of each record of the answer section."""
    return [record.to_text() for records in reply.answer for record in records]


def asked(message: Message) -> str:
    return str(message.question[0].name.to_text(omit_final_dot=True))


def wire(name: str, kind: str = "A", number: int = 1) -> bytes:
    query = dns.message.make_query(name, kind)
    query.id = number
    return query.to_wire()


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(2, "big") + message


def read_frame(sock: socket.socket) -> Message:
    def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := sock.recv(size - len(data))):
                raise ConnectionAbortedError("the stream ended")
            data += more
        return data

    return dns.message.from_wire(exactly(int.from_bytes(exactly(2), "big")))


def dig(guest: Guest, arguments: str) -> str:
    return guest.run(f"dig +tries=1 +timeout=30 {arguments}").ok()


def counter(sandbox: Sandbox, name: str) -> int:
    rows = sandbox.ctl("stats", ["--json"]).json()
    return sum(int(row["value"]) for row in rows if row["name"] == name)


def pins(sandbox: Sandbox) -> dict[tuple[str, str], int]:
    """The seconds that each name and address has left."""
    rows = sandbox.ctl("pins", ["--json"]).json()
    return {(row["name"], row["address"]): row["expires_in"] for row in rows}


def reply_with(query: Message, *lines: str, status: int = dns.rcode.NOERROR) -> Message:
    """A line is "OWNER TTL TYPE DATA", where @ stands for the name that was asked."""
    reply = dns.message.make_response(query, recursion_available=True)
    reply.set_rcode(dns.rcode.Rcode(status))
    for line in lines:
        owner, ttl, kind, data = line.replace("@", f"{asked(query)}.").split(maxsplit=3)
        reply.answer.append(dns.rrset.from_text(owner, int(ttl), "IN", kind, data))
    return reply


def always(address: str = plan.ORIGIN, ttl: int = 60) -> Callable[[Message], Message]:
    return lambda query: reply_with(query, f"@ {ttl} A {address}")


def silence(_: Message) -> None:
    """A resolver that is down."""


def all_but_lost(query: Message) -> Optional[Message]:
    """Never answers a name that starts with "lost"."""
    return None if asked(query).startswith("lost") else always()(query)


class Scripted:
    """A resolver of the world, on UDP and TCP. `script` gives each reply, or None for none."""

    def __init__(self, lab: Lab, script: Script, ipv6: bool = False) -> None:
        self.script = script
        self.address = lab.address(ipv6)
        self.seen: list[str] = []
        self._sock = lab.world.listen(self.address, 53, udp=True)
        self._sock.settimeout(None)
        self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        threading.Thread(target=self._serve_udp, daemon=True).start()
        lab.world.serve(self._serve_tcp, self.address, 53)

    def _answer(self, query: Message) -> bytes:
        self.seen.append(asked(query))
        reply = self.script(query)
        return reply.to_wire(max_size=65535) if isinstance(reply, Message) else reply or b""

    def _serve_udp(self) -> None:
        with contextlib.suppress(OSError):
            while (received := self._sock.recvfrom(65535))[0]:
                if reply := self._answer(dns.message.from_wire(received[0])):
                    self._sock.sendto(reply, received[1])

    def _serve_tcp(self, sock: socket.socket) -> None:
        while True:
            if reply := self._answer(read_frame(sock)):
                sock.sendall(framed(reply))
