"""The lab's syslog daemon: it keeps what arrives on /dev/log."""
import json
import os
import re
import socket
import threading
from typing import Any, Callable, Optional

from . import plan
from .namespace import hang_up
from .waiting import PATIENCE, wait_for

Record = dict[str, Any]
SOCKET = "/dev/log"
TAGGED = re.compile(rb"<\d+>[^{]*?\bpostern(?:\[\d+\])?: ?(.*)", re.DOTALL)


class Syslog:
    """`messages` has each datagram as it came, and so has the file `path`, one a line."""

    def __init__(self) -> None:
        self.messages: list[bytes] = []
        self.path = plan.HOME / "syslog"
        self._socket: Optional[socket.socket] = None
        self.start()

    def start(self) -> None:
        if self._socket:
            return
        if os.path.lexists(SOCKET):
            os.unlink(SOCKET)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(SOCKET)
        os.chmod(SOCKET, 0o666)
        self._thread = threading.Thread(target=self._collect, args=[self._socket], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Goes away, socket file and all, until `start` or the next test."""
        if self._socket:
            os.unlink(SOCKET)
            self._socket.shutdown(socket.SHUT_RDWR)
            self._thread.join()
            hang_up(self._socket)
            self._socket = None

    def _collect(self, sock: socket.socket) -> None:
        with self.path.open("ab", buffering=0) as file:
            while message := sock.recv(1 << 18):
                self.messages.append(message)
                file.write(message + b"\n")

    def records(self, where: Callable[[Record], object] = bool, **fields: object) -> list[Record]:
        """Postern's records so far that have these fields. One that is not JSON is an error."""
        tagged = filter(None, map(TAGGED.fullmatch, list(self.messages)))
        parsed = (json.loads(match[1]) for match in tagged)
        return [record for record in parsed
                if all(record.get(key) == value for key, value in fields.items()) and where(record)]

    def wait(self, where: Callable[[Record], object] = bool, timeout: float = PATIENCE,
             **fields: object) -> Record:
        """The first such record, once there is one."""
        try:
            return wait_for(lambda: self.records(where, **fields), timeout=timeout)[0]
        except TimeoutError:
            seen = b"\n".join(self.messages[-40:]).decode(errors="replace")
            raise TimeoutError(f"no record with {fields}; syslog has:\n{seen}") from None

    def clear(self) -> None:
        self.messages.clear()
        self.start()
