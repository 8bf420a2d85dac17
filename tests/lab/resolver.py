"""The world's resolver: unbound, which holds the root zone itself and so asks nobody."""
import os
import tempfile
from pathlib import Path
from typing import Sequence

from . import plan
from .namespace import Namespace, is_address

CONFIGURATION = """
server:
    {interfaces}
    access-control: 0.0.0.0/0 allow
    access-control: ::/0 allow
    username: ""
    chroot: ""
    pidfile: ""
    directory: {folder}
    logfile: log
    log-queries: yes
    module-config: iterator
    qname-minimisation: no
    rrset-roundrobin: no
    unblock-lan-zones: yes
    local-zone: test. nodefault
    cache-max-ttl: 2147483647
    incoming-num-tcp: 100
auth-zone:
    name: .
    zonefile: zone
    for-downstream: no
remote-control:
    control-enable: yes
    control-interface: {folder}/control
"""
APEX = [". 60 SOA ns. lab. 1 60 60 60 1", ". 60 NS ns."]


def records(name: str, values: Sequence[str], ttl: int = 60) -> list[str]:
    """Zone-file lines. A value is an address, or a type with its data: "CNAME a.example.net"."""
    def typed(value: str) -> str:
        return f"{'AAAA' if ':' in value else 'A'} {value}" if is_address(value) else value

    return [f"{name}. {ttl} {typed(value)}" for value in values]


class Resolver:
    def __init__(self, world: Namespace, addresses: Sequence[str], port: int = 53) -> None:
        self.zone = {name: records(name, values) for name, values in plan.NAMES.items()}
        self._world = world
        self._folder = Path(tempfile.mkdtemp(prefix="resolver-", dir=plan.HOME))
        self._configuration = self._folder / "unbound.conf"
        self._configuration.write_text(CONFIGURATION.format(
            folder=self._folder,
            interfaces="\n".join(f"interface: {address}@{port}" for address in addresses)))
        self._write_zone()
        self.process = world.server(["unbound", "-d", "-c", self._configuration], port,
                                    addresses[-1])
        # It answers this only when it answers queries too.
        self._control("status")

    def _write_zone(self) -> None:
        lines = APEX + [line for lines in self.zone.values() for line in lines]
        (self._folder / "zone").write_text("\n".join(lines) + "\n")

    def _control(self, *command: str) -> None:
        self._world.run(["unbound-control", "-c", self._configuration, *command]).ok()

    def reload(self) -> None:
        """Puts changes to `zone` in force."""
        self._write_zone()
        self._control("auth_zone_reload", ".")
        self._control("flush_zone", ".")

    def set(self, name: str, *values: str, ttl: int = 60) -> None:
        """Replaces a name's records; see `records`. The name may be a wildcard."""
        self.zone[name] = records(name, values, ttl)
        self.reload()

    def queries(self) -> list[tuple[str, str]]:
        """The name and type of each query so far, such as ("api.example.com", "AAAA")."""
        lines = (self._folder / "log").read_text(errors="replace").splitlines()
        return [(line.split()[-3].lower().removesuffix("."), line.split()[-2])
                for line in lines if line.endswith(" IN")]

    def names(self) -> list[str]:
        """The names asked for so far, each once."""
        return sorted({name for name, _ in self.queries()})

    def clear(self) -> None:
        os.truncate(self._folder / "log", 0)
