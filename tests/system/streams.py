"""Both ends of a TCP connection through a sandbox, and what tests do with them."""
import hashlib
import random
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Callable

from lab import Lab, Namespace, Sandbox, wait_for

Pair = tuple[socket.socket, socket.socket]
MB = 1 << 20


def noise(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


def digest(data: bytes) -> tuple[int, str]:
    return len(data), hashlib.sha256(data).hexdigest()


def accept(listener: socket.socket) -> socket.socket:
    sock = listener.accept()[0]
    sock.settimeout(listener.gettimeout())
    return sock


def pair(lab: Lab, guest: Namespace, address: str) -> Pair:
    """The guest's end and the origin's. The origin buffers little, so back-pressure comes soon."""
    with lab.world.listen(address) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        near = guest.connect(address, listener.getsockname()[1])
        return near, lab.enter_context(accept(listener))


def finish(sock: socket.socket, data: bytes) -> None:
    sock.sendall(data)
    sock.shutdown(socket.SHUT_WR)


def read_all(sock: socket.socket, pause: float = 0) -> bytes:
    parts = []
    while part := sock.recv(65536):
        parts.append(part)
        time.sleep(pause)
    return b"".join(parts)


def read_exactly(sock: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        part = sock.recv(size - len(data))
        assert part, f"the stream ended after {len(data)} of {size} bytes"
        data += part
    return bytes(data)


def transfer(source: socket.socket, sink: socket.socket, size: int, pause: float = 0) -> None:
    """Sends, half-closes, and checks what arrives."""
    data = noise(size, source.fileno())
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(finish, source, data)
        assert digest(read_all(sink, pause)) == digest(data)
        sending.result()


def exchange(one: socket.socket, other: socket.socket, size: int) -> None:
    """Transfers in both directions at once."""
    with ThreadPoolExecutor() as pool:
        back = pool.submit(transfer, other, one, size)
        transfer(one, other, size)
        back.result()


def greet(one: socket.socket, other: socket.socket) -> None:
    for source, sink in (one, other), (other, one):
        source.sendall(b"hello")
        assert read_exactly(sink, 5) == b"hello"


def fill(sock: socket.socket) -> bytes:
    """Sends until everything on the way is full. Returns what was sent."""
    data, sent, patience = memoryview(noise(32 * MB)), 0, sock.gettimeout()
    sock.settimeout(0.3)
    try:
        while sent < len(data):
            sent += sock.send(data[sent:sent + 65536])
    except TimeoutError:
        sock.settimeout(patience)
        return bytes(data[:sent])
    raise AssertionError("nothing pushed back")


def reset(sock: socket.socket) -> None:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def wait_until_acknowledged(sock: socket.socket) -> None:
    """Until the peer has taken the FIN, and so all before it: FIN_WAIT2 or closed."""
    wait_for(lambda: sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] in (5, 7),
             "the acknowledgement of a FIN")


def counter(sandbox: Sandbox, name: str, role: str = "netd_") -> int:
    rows = sandbox.ctl("stats", ["--json"]).json()
    return sum(int(row["value"]) for row in rows if row["name"] == role + name)


def wait_for_no_flows(sandbox: Sandbox) -> None:
    wait_for(lambda: not sandbox.ctl("flows", ["--json"]).json(), "the last flow to end")


def timed(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return time.monotonic() - start
