"""nginx in the lab."""
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from . import plan
from .authority import Authority
from .namespace import Namespace

FRAME = """
load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 16000; }}
http {{
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    access_log off;
    client_max_body_size 0;
    keepalive_requests 1000000000;
    keepalive_timeout 1h;
    ssl_protocols TLSv1.2 TLSv1.3;
    {http}
}}
"""
SITE = """
log_format seen escape=json '{{"method": "$request_method", "target": "$request_uri",'
    '"protocol": "$server_protocol", "host": "$host", "sni": "$ssl_server_name",'
    '"authorization": "$http_authorization", "status": $status, "connection": $connection,'
    '"resumed": "$ssl_session_reused"}}';
server {{
    listen {nginx}:80;
    listen [{nginx6}]:80;
    listen {nginx}:443 ssl http2;
    listen [{nginx6}]:443 ssl http2;
    listen {nginx}:8080 http2;
    listen {http1}:80;
    listen {http1}:443 ssl;
    ssl_certificate {cert};
    ssl_certificate_key {key};
    large_client_header_buffers 4 128k;
    access_log {log} seen;
    root {root};
    sendfile on;
    location = / {{ return 200 "hello\\n"; }}
    location = /protocol {{ return 200 "$server_protocol\\n"; }}
    location /headers {{
        gzip on;
        gzip_types *;
        gzip_min_length 0;
        add_header X-Authorization $http_authorization;
        return 200 "authorization: $http_authorization\\nx-api-key: $http_x_api_key\\n";
    }}
    location = /body {{ echo_read_request_body; echo_request_body; }}
    location /upload/ {{ dav_methods PUT DELETE; create_full_put_path on; }}
}}
"""


def start_nginx(where: Namespace, http: str, address: str, port: int) -> "subprocess.Popen[bytes]":
    """One more nginx, of one process, with `http` as the body of its http block."""
    folder = Path(tempfile.mkdtemp(prefix="nginx-", dir=plan.HOME))
    folder.chmod(0o755)
    (folder / "nginx.conf").write_text(FRAME.format(http=http))
    return where.server(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port, address)


class Nginx:
    """The world's web server, for *.example.com. It serves the files in `root`; see SITE."""

    def __init__(self, world: Namespace, authority: Authority) -> None:
        self.root = plan.HOME / "www"
        self.root.mkdir()
        self._log = plan.HOME / "nginx.log"
        leaf = authority.issue("*.example.com", "example.com", plan.NGINX, plan.NGINX6,
                               plan.NGINX_HTTP1)
        site = SITE.format(nginx=plan.NGINX, nginx6=plan.NGINX6, http1=plan.NGINX_HTTP1,
                           cert=leaf.cert, key=leaf.key, log=self._log, root=self.root)
        self.process = start_nginx(world, site, plan.NGINX_HTTP1, 443)

    def requests(self) -> list[dict[str, Any]]:
        """The access log. A line comes just after its reply, so wait for it."""
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    def clear(self) -> None:
        os.truncate(self._log, 0)
