"""The origins that every contender talks to."""
import os
import socket
import subprocess
from dataclasses import dataclass

from lab import Lab, plan, start_nginx
from lab.collector import SOCKET

KEY = "sk-bench-6b1f0d2c9a8e47f3b5d04c71e92a8f36"
BULK_PORT = 5201
UDP_PORT = 5300
SMALL_BYTES = 100
SAMPLE_BYTES = 8 << 20
BIG_BYTES = 1 << 30
NAME_COUNT = 200
ROOT = plan.HOME / "bench"
SAMPLE = ROOT / "sample"


@dataclass(frozen=True)
class Site:
    domain: str
    address: str
    h2: bool

    @property
    def name(self) -> str:
        return f"n0.{self.domain}"

    @property
    def names(self) -> list[str]:
        return [f"n{number}.{self.domain}" for number in range(NAME_COUNT)]


H1 = Site("h1.example.net", "203.0.113.30", False)
H2 = Site("h2.example.net", "203.0.113.31", True)
ADDRESS6 = "2001:db8:1::30"

# Under /key/ the answer is 401 unless the real key arrived.
NGINX = """
map $uri $wanted {{ ~^/key/ "Bearer {key}"; default $http_authorization; }}
server {{
    listen {h1}:80 backlog=4096;
    listen [{address6}]:80 backlog=4096;
    listen {h1}:443 ssl backlog=4096;
    listen {h2}:443 ssl http2 backlog=4096;
    ssl_certificate {cert};
    ssl_certificate_key {private};
    ssl_session_cache shared:origin:10m;
    http2_max_concurrent_streams 1000;
    client_body_buffer_size 16m;
    log_not_found off;
    sendfile on;
    output_buffers 2 256k;
    root {root};
    if ($http_authorization != $wanted) {{ return 401; }}
    rewrite ^/key(/.*) $1;
    location = /small {{ return 200 {small}; }}
    location = /status {{ stub_status; }}
    location = /sink {{ echo_read_request_body; echo -n ""; }}
    location = /mirror {{ echo_read_request_body; echo_request_body; }}
}}
"""
UNBOUND = """
server:
    interface: {address}@{port}
    access-control: 0.0.0.0/0 allow
    username: ""
    chroot: ""
    pidfile: ""
    module-config: iterator
    local-zone: . static
    local-data: "{name} A {address}"
"""


def drain_syslog(lab: Lab) -> None:
    """The tests' collector is too slow for this, so cat reads the messages instead."""
    lab.syslog.stop()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        sock.bind(SOCKET)
        os.chmod(SOCKET, 0o666)
        lab.host.start(["cat"], stdin=sock, stdout=subprocess.DEVNULL)


def start_world(lab: Lab) -> None:
    ROOT.mkdir()
    SAMPLE.write_bytes(sample := os.urandom(SAMPLE_BYTES))
    with (ROOT / "big").open("wb") as big:
        big.writelines([sample] * (BIG_BYTES // SAMPLE_BYTES))
    for site in H1, H2:
        lab.name(f"*.{site.domain}", site.address, ttl=86400)
    leaf = lab.ca.issue(f"*.{H1.domain}", f"*.{H2.domain}")
    start_nginx(lab.world, NGINX.format(
        key=KEY, h1=H1.address, h2=H2.address, address6=ADDRESS6, cert=leaf.cert,
        private=leaf.key, root=ROOT, small="x" * SMALL_BYTES), H2.address, 443)
    settings = lab.file(UNBOUND.format(address=H1.address, port=UDP_PORT, name=H1.name))
    lab.world.server(["unbound", "-d", "-c", settings], UDP_PORT, H1.address)
    # Or one contender's closed connections would use up the ports of the next.
    lab.host.run("sysctl -w net.ipv4.tcp_tw_reuse=1 net.ipv4.tcp_max_tw_buckets=4096").ok()
    drain_syslog(lab)
