"""The lab: a host and a world in namespaces of their own, with no link to the machine's network.

    guest ── Postern on the host (198.51.100.1) ── veth ── the world (203.0.113.0/24, ...)

plan.py has the addresses, names and users. Tests start from Lab, in lab.py.
"""
from . import plan
from .authority import Authority, Certificate
from .collector import Record
from .kernel import alive, proc_fields, pss
from .lab import Lab
from .namespace import Namespace, Result, stop
from .nginx import start_nginx
from .origin import Origin, Reply, Request
from .resolver import Resolver
from .sandbox import DAEMONS, Guest, Sandbox
from .services import Services
from .waiting import wait_for

__all__ = ["DAEMONS", "Authority", "Certificate", "Guest", "Lab", "Namespace", "Origin", "Record",
           "Reply", "Request", "Resolver", "Result", "Sandbox", "Services", "alive", "plan",
           "proc_fields", "pss", "start_nginx", "stop", "wait_for"]
