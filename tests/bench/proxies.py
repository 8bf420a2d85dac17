"""What a user would put behind pasta or slirp4netns: a TLS proxy that sets the key, or a cache.

Each verifies the origin, keeps its connections to it, and logs every request or query. The guest
reaches it through the gateway's address, which both map to the host's loopback.
"""
import subprocess
from typing import Callable

from lab import Certificate, Lab, plan, start_nginx

from .stacks import Builder, Stack, free_port, settle
from .world import KEY, Site

Proxy = Callable[[Lab, Site, int, Certificate], int]

NGINX = """
upstream origin {{
    server {site.address}:443;
    keepalive 1024;
    keepalive_requests 1000000000;
    keepalive_timeout 1h;
}}
server {{
    listen 127.0.0.1:{port} ssl http2 backlog=4096;
    ssl_certificate {leaf.cert};
    ssl_certificate_key {leaf.key};
    ssl_session_cache shared:proxy:10m;
    access_log /dev/null combined buffer=64k;
    client_body_buffer_size 1m;
    http2_body_preread_size 1m;
    http2_chunk_size 16k;
    location / {{
        proxy_pass https://origin;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_set_header Host $host;
        proxy_set_header Authorization "Bearer {key}";
        proxy_ssl_verify on;
        proxy_ssl_trusted_certificate {root};
        proxy_ssl_server_name on;
        proxy_ssl_name {site.name};
        proxy_ssl_protocols TLSv1.3;
        proxy_buffering off;
        proxy_request_buffering off;
        proxy_buffer_size 128k;
        proxy_buffers 4 128k;
    }}
}}
"""
HAPROXY = """
global
    nbthread 1
    maxconn 4000
    log /dev/log local0
    tune.bufsize 65536
    tune.h2.initial-window-size 1048576
listen proxy
    mode http
    log global
    option httplog
    timeout connect 10s
    timeout client 1h
    timeout server 1h
    bind 127.0.0.1:{port} ssl crt {pair} alpn h2,http/1.1
    http-request set-header Authorization "Bearer {key}"
    http-reuse always
    default-server ssl verify required ca-file {root} verifyhost {site.name} alpn h2,http/1.1
    server origin {site.address}:443 sni str({site.name})
"""
MITMPROXY = """
def requestheaders(flow):
    flow.request.headers["Authorization"] = "Bearer {key}"
"""


def joined(lab: Lab, leaf: Certificate) -> str:
    return str(lab.file(leaf.key.read_text() + leaf.cert.read_text()))


def nginx(lab: Lab, site: Site, port: int, leaf: Certificate) -> int:
    settings = NGINX.format(site=site, port=port, leaf=leaf, key=KEY, root=lab.ca.cert)
    return start_nginx(lab.host, settings, "127.0.0.1", port).pid


def haproxy(lab: Lab, site: Site, port: int, leaf: Certificate) -> int:
    settings = HAPROXY.format(site=site, port=port, pair=joined(lab, leaf), key=KEY,
                              root=lab.ca.cert)
    return lab.host.server(["haproxy", "-db", "-f", lab.file(settings)], port).pid


def mitmproxy(lab: Lab, site: Site, port: int, leaf: Certificate) -> int:
    return lab.host.server([
        "mitmdump", "--listen-host", "127.0.0.1", "-p", port, "--certs", joined(lab, leaf),
        "--mode", f"reverse:https://{site.name}", "--set", "stream_large_bodies=64k",
        "-s", lab.file(MITMPROXY.format(key=KEY), "addon.py"),
        "--set", f"ssl_verify_upstream_trusted_ca={lab.ca.cert}"],
        port, stdout=subprocess.DEVNULL).pid


def counting(stack: Stack, pid: int) -> Stack:
    pids = [*stack.pids(), pid]
    stack.pids = lambda: pids
    return stack


def proxied(frames: Builder, proxy: Proxy, site: Site) -> Builder:
    def build(lab: Lab) -> Stack:
        stack = frames(lab)
        stack.https_port = free_port(lab)
        settle(stack.guest, "hosts", "".join(f"{stack.gateway} {name}\n" for name in site.names))
        return counting(stack, proxy(lab, site, stack.https_port, lab.ca.issue(f"*.{site.domain}")))
    return build


def with_dnsmasq(frames: Builder) -> Builder:
    def build(lab: Lab) -> Stack:
        stack = frames(lab)
        stack.dns_port = free_port(lab)
        return counting(stack, lab.host.server([
            "dnsmasq", "-k", "--conf-file=", "--pid-file=", "--no-resolv", "--no-hosts",
            f"--server={plan.RESOLVER}", "--bind-interfaces", "--listen-address=127.0.0.1",
            f"--port={stack.dns_port}", "--cache-size=10000", "--log-queries",
            "--log-facility=-"], stack.dns_port, stderr=subprocess.DEVNULL).pid)
    return build
