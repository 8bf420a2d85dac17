"""The lab's fixed addresses, folders and users. They exist only inside its namespaces."""
import os
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
HOME = Path("/var/tmp/lab")
PREFIX = HOME / "usr"
RUN_DIR = Path("/run/postern")
SANITIZER_REPORTS = Path("/var/tmp/sanitizers")  # as tests/fuzz/sanitized.c has it
MARK = Path("/run/lab")
SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")

# The two ends of the link between the host and the world.
HOST, HOST6 = "198.51.100.1", "2001:db8::1"
ROUTER, ROUTER6 = "198.51.100.2", "2001:db8::2"
# The host has no route to the first pair. The second pair is routed, and never answers.
UNREACHABLE, UNREACHABLE6 = "198.51.100.200", "2001:db8:2::200"
SILENT, SILENT6 = "198.51.100.201", "2001:db8:2::201"

# Every address of these networks is the world's, and a server there can bind it.
WORLD_NETWORKS = ["203.0.113.0/24", "2001:db8:1::/64", "10.99.0.0/24", "fd99::/64"]
RESOLVER, RESOLVER6 = "203.0.113.53", "2001:db8:1::53"
ORIGIN, ORIGIN6 = "203.0.113.10", "2001:db8:1::10"
OTHER = "203.0.113.11"
NGINX, NGINX6 = "203.0.113.20", "2001:db8:1::20"
NGINX_HTTP1 = "203.0.113.21"
PRIVATE, PRIVATE6 = "10.99.0.10", "fd99::10"

NAMES = {
    "api.example.com": [ORIGIN],
    "api6.example.com": [ORIGIN6],
    "other.example.com": [OTHER],
    "private.example.com": [PRIVATE],
    "www.example.com": [NGINX],
    "dual.example.com": [NGINX, NGINX6],
    "v6.example.com": [NGINX6],
    "h1.example.com": [NGINX_HTTP1],
}

USERS = {"alice": 42001, "bob": 42002, "carol": 42003}
GROUP, GROUP_ID, GROUP_MEMBERS = "postern", 42100, ["alice", "bob"]


def network_id() -> str:
    return os.readlink("/proc/self/ns/net")


def inside() -> bool:
    """Whether this process is on the host of a lab."""
    return MARK.is_file() and MARK.read_text() == network_id()


def environment(user: str = "root") -> dict[str, str]:
    """What a fresh login has: nothing of the machine's proxies or trust gets in."""
    common = {
        "PATH": f"{PREFIX}/bin:{PREFIX}/sbin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin",
        "HOME": f"{HOME}/home/{user}",
        "USER": user,
        "LANG": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    if user == "root":
        return common | {"POSTERN_RUN_DIR": str(RUN_DIR)}
    return common | {"XDG_RUNTIME_DIR": f"/run/user/{USERS[user]}"}
