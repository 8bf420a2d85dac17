"""The servers that last as long as the lab."""
import contextlib
import itertools
import os

from . import plan
from .authority import Authority
from .collector import SOCKET, Syslog
from .namespace import Namespace
from .nginx import Nginx
from .origin import Origin
from .resolver import Resolver


class Services(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        if not plan.inside():
            raise RuntimeError("this runs only inside the lab; use ./dev test")
        if os.path.exists(SOCKET):
            raise RuntimeError("this lab has its servers already; use ./dev test, not ./dev lab")
        world = Namespace("world", self)
        self.serial = itertools.count()
        self.ca = Authority("Lab root")
        with plan.SYSTEM_ROOTS.open("a") as roots:
            roots.write(self.ca.cert.read_text())
        self.syslog = Syslog()
        self.callback(self.syslog.stop)
        self.resolver = Resolver(world, [plan.RESOLVER, plan.RESOLVER6])
        self.nginx = Nginx(world, self.ca)
        self.origin = Origin(self.ca)
        for address in plan.ORIGIN, plan.ORIGIN6, plan.OTHER, plan.PRIVATE, plan.PRIVATE6:
            self.origin.listen(world, address)

    def clear(self) -> None:
        """Forgets what was seen so far."""
        self.syslog.clear()
        self.resolver.clear()
        self.nginx.clear()
        self.origin.clear()
