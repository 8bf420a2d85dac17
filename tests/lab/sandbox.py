"""Running sandboxes, as policyctl shows them and as their guests see them."""
import socket
from pathlib import Path
from typing import Any, Optional

import dns.message
import dns.rcode
import dns.rdatatype

from . import plan
from .namespace import Namespace, Result, Words

DAEMONS = ["netd", "policyd", "dnsd", "tlsd", "secretd"]
TRUST_VARIABLES = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
                   "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS"]


class Sandbox:
    """A sandbox by name, however it was made. policyctl runs as its owner."""

    def __init__(self, host: Namespace, name: str, owner: str = "root") -> None:
        self.name = name
        self.owner = owner
        self._host = host

    def ctl(self, command: str, flags: Words = (), **options: Any) -> Result:
        """policyctl COMMAND NAME FLAGS"""
        return self._host.run(["policyctl", command, self.name, *flags], user=self.owner, **options)

    def show(self) -> Any:
        return self.ctl("show", ["--json"]).json()

    def pids(self) -> dict[str, int]:
        """The monitor, as "monitor", and the daemons that are running."""
        shown = self.show()
        daemons = {name: state["pid"] for name, state in shown["daemons"].items() if state["pid"]}
        return {"monitor": shown["pid"], **daemons}

    def variables(self) -> dict[str, str]:
        """What a shell has after it evaluates `policyctl env`."""
        script = f"set -a\n{self.ctl('env').ok()}\nunset PWD; exec /usr/bin/env -0"
        listed = self._host.run(["env", "-i", "/bin/sh"], input=script).ok().split("\0")[:-1]
        return {name: value for name, _, value in (entry.partition("=") for entry in listed)}


class Guest(Namespace, Sandbox):
    """A namespace behind `policyctl add --netns`. Its commands get placeholders and trust."""

    def __init__(self, place: Namespace, sandbox: Sandbox, bundle: Path) -> None:
        Namespace.__init__(self, place.netns, place.cleanup)
        Sandbox.__init__(self, sandbox._host, sandbox.name, sandbox.owner)
        self.bundle = bundle
        bundle.write_text(self.ctl("ca", ["--bundle"]).ok() + plan.SYSTEM_ROOTS.read_text())
        self.env = self.variables() | {name: str(bundle) for name in TRUST_VARIABLES}
        self.gateway = self._gateway("-4")
        self.gateway6 = self._gateway("-6")
        settings = Path(f"/etc/netns/{self.netns}")
        settings.mkdir(parents=True, exist_ok=True)
        (settings / "resolv.conf").write_text(f"nameserver {self.gateway or self.gateway6}\n")

    def _gateway(self, option: str) -> str:
        routes = self.run(["ip", "-j", option, "route", "show", "default"]).json()
        return str(routes[0]["gateway"]) if routes else ""

    def query(self, name: str, kind: str = "A",
              server: Optional[str] = None) -> dns.message.Message:
        """One query over UDP, by default to the gateway."""
        with self.connect(server or self.gateway or self.gateway6, 53, udp=True) as sock:
            sock.send(dns.message.make_query(name, kind, use_edns=0).to_wire())
            return dns.message.from_wire(sock.recv(65535))

    def resolve(self, name: str) -> list[str]:
        """The IPv4 addresses, or else the IPv6 ones. Raises socket.gaierror if there are none."""
        for kind in "A", "AAAA":
            reply = self.query(name, kind)
            if found := [record.to_text() for records in reply.answer for record in records
                         if records.rdtype == dns.rdatatype.from_text(kind)]:
                return found
        raise socket.gaierror(socket.EAI_NONAME, f"{name}: {dns.rcode.to_text(reply.rcode())}")
