"""What a test holds."""
import contextlib
import json
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Mapping, Optional, Union

from . import kernel, plan
from .namespace import Command, Env, Namespace, Result, argv, words
from .sandbox import Guest, Sandbox
from .services import Services
from .waiting import wait_for

Document = Mapping[str, object]


def posternd_listens() -> bool:
    """Knocks as a datagram socket, which a live listener refuses by type without noticing."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        try:
            sock.connect(str(plan.RUN_DIR / "posternd"))
        except OSError as error:
            return not isinstance(error, (FileNotFoundError, ConnectionRefusedError))
        return True


class Lab(contextlib.ExitStack):
    """The host, the world and its servers. Closing it undoes all that was made through it."""

    def __init__(self, services: Services) -> None:
        super().__init__()
        self.ca = services.ca
        self.syslog = services.syslog
        self.resolver = services.resolver
        self.nginx = services.nginx
        self.origin = services.origin
        self.host = Namespace(None, self)
        self.world = Namespace("world", self)
        self._services = services
        self._serial = services.serial
        # Every user can write here.
        self.tmp = Path(tempfile.mkdtemp(prefix="tmp-", dir=plan.HOME))
        self.tmp.chmod(0o1777)
        self.callback(shutil.rmtree, self.tmp)

    def nested(self) -> "Lab":
        """For things that end sooner than this one's."""
        return Lab(self._services)

    def file(self, content: Union[str, bytes, Document], name: str = "") -> Path:
        """A new file in `tmp`. A mapping is written as JSON."""
        if not isinstance(content, (str, bytes)):
            content = json.dumps(content)
        path = self.tmp / (name or f"file{next(self._serial)}")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def address(self, ipv6: bool = False) -> str:
        """A public address of the world on which nothing listens."""
        number = 100 + next(self._serial) % 150
        return f"2001:db8:1::{number}" if ipv6 else f"203.0.113.{number}"

    def name(self, name: str, *values: str, ttl: int = 60) -> str:
        """Gives a name these records, or else a new address. Returns the first of them."""
        values = values or (self.address(),)
        self.callback(self._restore_name, name, self.resolver.zone.get(name, []))
        self.resolver.set(name, *values, ttl=ttl)
        return values[0]

    def _restore_name(self, name: str, lines: list[str]) -> None:
        self.resolver.zone[name] = lines
        self.resolver.reload()

    def namespace(self) -> Namespace:
        """A new network namespace, with nothing but its loopback."""
        netns = f"ns{next(self._serial)}"
        self.host.run(f"ip netns add {netns} && ip -n {netns} link set lo up").ok()
        self.callback(lambda: self.host.run(["ip", "netns", "delete", netns]).ok())
        return Namespace(netns, self)

    def policyctl(self, arguments: Command, **options: Any) -> Result:
        """The options are those of Namespace.run: user, env, input, timeout."""
        return self.host.run(["policyctl", *words(arguments)], **options)

    def run(self, flags: Command, command: Command, *, policy: Optional[Document] = None,
            **options: Any) -> Result:
        """policyctl run FLAGS -- COMMAND"""
        return self.policyctl(["run", *self._flags(flags, policy), "--", *argv(command)], **options)

    def _flags(self, flags: Command, policy: Optional[Document]) -> list[str]:
        return words(flags) + ([] if policy is None else ["--policy", str(self.file(policy))])

    def posternd(self, configuration: Optional[Document] = None) -> "subprocess.Popen[bytes]":
        """Starts the service, configured by tmp/posternd.json. alice and bob may use it."""
        assert not posternd_listens(), "posternd is running already"
        path = self.file({"socket_group": plan.GROUP, **(configuration or {})}, "posternd.json")
        process = self.host.start(["posternd", "-f", "-c", path])
        wait_for(lambda: process.poll() is not None or posternd_listens(), "posternd")
        assert process.poll() is None, f"posternd ended with status {process.returncode}"
        return process

    def sandbox(self, name: str, owner: str = "root") -> Sandbox:
        """A sandbox that something else made."""
        return Sandbox(self.host, name, owner)

    def add(self, flags: Command, *, policy: Optional[Document] = None, name: str = "",
            user: str = "root", env: Env = None, **options: Any) -> Sandbox:
        """policyctl add NAME FLAGS, starting posternd if need be. FLAGS holds the attachment."""
        if not posternd_listens():
            self.posternd()
        sandbox = self.sandbox(name or f"box{next(self._serial)}", user)
        self.callback(self._remove, sandbox)
        sandbox.ctl("add", self._flags(flags, policy), env=env, **options).ok()
        return sandbox

    def _remove(self, sandbox: Sandbox) -> None:
        """The test may have removed it, or killed its monitor."""
        shown = sandbox.ctl("show", ["--json"])
        monitor = shown.json().get("pid") if shown.status == 0 else None
        sandbox.ctl("remove")
        if monitor:
            wait_for(lambda: not kernel.alive(monitor), f"the end of {sandbox.name}'s monitor")

    def guest(self, flags: Command = (), *, policy: Optional[Document] = None, name: str = "",
              env: Env = None) -> Guest:
        """A new namespace, attached by root. `env` is policyctl's, so it holds the secrets."""
        place = self.namespace()
        place.run(["sysctl", "-w", "net.ipv4.ping_group_range=0 2147483647"]).ok()
        sandbox = self.add([*words(flags), "--netns", place.path], policy=policy, name=name,
                           env=env)
        return Guest(place, sandbox, self.tmp / f"{place.netns}-bundle.pem")
