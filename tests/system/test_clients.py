"""Real clients under policyctl run, with no configuration beyond what it sets.

The servers refuse every request that lacks the real key, and the clients have only the placeholder.
"""
import base64
import hashlib
import io
import json
import os
import random
import shutil
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from lab import Lab, Result, start_nginx, wait_for

KEY = "sk-real-4f1d9c27b6e8a053"
HOST = "files.example.net"
PYTHON = "/usr/bin/python3"
PROGRAMS = Path(__file__).parent / "clients"
BLOB = random.Random(1).randbytes(3_000_000)
DIGEST = hashlib.sha256(BLOB).hexdigest()
SITE = """
log_format seen '$request_uri';
map $http_authorization $refused {{ default 1; "Bearer {key}" 0; "Basic {basic}" 0; }}
server {{
    listen {address}:443 ssl http2;
    ssl_certificate {leaf.cert};
    ssl_certificate_key {leaf.key};
    access_log {root}/log seen;
    root {root};
    gzip on;
    types {{ text/html html; application/json json; }}
    default_type application/octet-stream;
    index index.html index.json;
    add_header WWW-Authenticate 'Basic realm="lab"' always;
    if ($refused) {{ return 401; }}
    location = /npm/@lab/pkg {{ try_files /pkg.json =404; }}
    location /git/ {{
        include /etc/nginx/fastcgi_params;
        fastcgi_param SCRIPT_FILENAME /usr/lib/git-core/git-http-backend;
        fastcgi_param GIT_PROJECT_ROOT {root};
        fastcgi_param GIT_HTTP_EXPORT_ALL "";
        fastcgi_param PATH_INFO $uri;
        fastcgi_param REMOTE_USER me;
        fastcgi_pass unix:{root}/git.sock;
    }}
}}
"""


@pytest.fixture(scope="module")
def root(module_lab: Lab) -> Path:
    """The folder that HOST serves."""
    lab, folder = module_lab, module_lab.tmp
    address = lab.name(HOST)
    basic = base64.b64encode(f"me:{KEY}".encode()).decode()
    site = SITE.format(key=KEY, basic=basic, address=address, leaf=lab.ca.issue(HOST), root=folder)
    start_nginx(lab.world, "map_hash_bucket_size 128;" + site, address, 443)
    lab.world.start(["fcgiwrap", "-s", f"unix:{folder}/git.sock"])
    wait_for((folder / "git.sock").exists, "fcgiwrap")
    (folder / "blob").write_bytes(BLOB)
    return folder


def run(lab: Lab, script: str, host: str = HOST, user: str = "alice", **options: Any) -> Result:
    for program in PROGRAMS.glob("*.*"):
        shutil.copy(program, lab.tmp)
    flags = f"--net-rule allow@{host},allow@www.example.com --secret KEY@{host}"
    return lab.run(flags, f"set -e; export HOME=$PWD; {script}", user=user, env={"KEY": KEY},
                   cwd=lab.tmp, policy={"tls": {"bypass": ["www.example.com"]}},
                   **{"timeout": 30, **options})


URL = f"https://{HOST}/blob"
DOWNLOADS = {
    "curl": f'curl -sSf -H "Authorization: Bearer $KEY" {URL}',
    "curl over HTTP/1.1 with Basic": f"curl -sSf --http1.1 -u me:$KEY {URL}",
    "wget": f"wget -nv -O- --user me --password $KEY {URL}",
    "nghttp": f'nghttp -H "authorization: Bearer $KEY" {URL}',
    "urllib": f"""{PYTHON} -c 'import os, sys, urllib.request as u
request = u.Request("{URL}", headers={{"Authorization": "Bearer " + os.environ["KEY"]}})
sys.stdout.buffer.write(u.urlopen(request).read())'""",
    "requests": f"""{PYTHON} -c 'import os, sys, requests
sys.stdout.buffer.write(requests.get("{URL}", auth=("me", os.environ["KEY"])).content)'""",
    "Node's fetch": f"""node -e 'fetch("{URL}", {{headers: {{authorization: "Bearer " +
process.env.KEY}}}}).then(r => r.arrayBuffer()).then(b => process.stdout.write(Buffer.from(b)))'""",
}


@pytest.mark.parametrize("client", DOWNLOADS)
def test_a_download_with_a_key_arrives_whole(lab: Lab, root: Path, client: str) -> None:
    result = run(lab, DOWNLOADS[client])
    result.ok()
    assert hashlib.sha256(result.data).hexdigest() == DIGEST


def test_h2load_has_every_request_answered(lab: Lab, root: Path) -> None:
    (root / "small").write_text("small\n")
    out = run(lab, f'h2load -n 2000 -c 4 -m 32 -H "authorization: Bearer $KEY" '
                   f"https://{HOST}/small").ok()
    assert "Application protocol: h2" in out and "status codes: 2000 2xx" in out


@pytest.mark.parametrize("version", ["HTTP/2", "HTTP/1.1"])
@pytest.mark.parametrize("megabytes", [3, pytest.param(400, marks=pytest.mark.slow)])
def test_git_pushes_and_clones_with_a_token_in_basic(lab: Lab, root: Path, megabytes: int,
                                                     version: str) -> None:
    bare = root / "git" / "repo.git"
    lab.host.run(["git", "init", "-q", "--bare", "-b", "main", bare]).ok()
    lab.callback(shutil.rmtree, bare)
    # Debian 12's git garbles some large pushes over HTTP/2, with nothing between it and nginx too.
    out = run(lab, f"""url=https://me:$KEY@{HOST}/git/repo.git
        git init -q -b main a; head -c {megabytes}M /dev/urandom > a/data
        git config --global core.compression 0; git config --global http.version {version}
        git config --global user.name me; git config --global user.email me@example.com
        git -C a add data; git -C a commit -qm data
        git -C a -c http.version=HTTP/1.1 push -q $url main
        git -C a commit -q --allow-empty -m more; git -C a push -q $url main
        git clone -q $url b; cmp a/data b/data
        git -C b rev-parse HEAD""", timeout=600).ok()
    assert out == (bare / "refs/heads/main").read_text()
    assert lab.host.run(["git", "-C", bare, "log", "--format=%s"]).ok() == "more\ndata\n"


def test_pip_installs_from_a_private_index(lab: Lab, root: Path) -> None:
    folder, wheel = root / "simple" / "tool", "tool-1.0-py3-none-any.whl"
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / wheel, "w") as archive:
        archive.writestr("tool/data", BLOB)
        archive.writestr("tool-1.0.dist-info/METADATA",
                         "Metadata-Version: 2.1\nName: tool\nVersion: 1.0\n")
        archive.writestr("tool-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tool-1.0.dist-info/RECORD", "")
    digest = hashlib.sha256((folder / wheel).read_bytes()).hexdigest()
    (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{wheel}#sha256={digest}">t</a>')
    run(lab, f"PIP_CONFIG_FILE={os.devnull} {PYTHON} -m pip install --disable-pip-version-check "
             f"--target site --index-url https://me:$KEY@{HOST}/simple tool").ok()
    assert (lab.tmp / "site/tool/data").read_bytes() == BLOB


@pytest.mark.slow
def test_npm_installs_a_scoped_package(lab: Lab, root: Path) -> None:
    manifest = {"name": "@lab/pkg", "version": "1.0.0"}
    with tarfile.open(root / "pkg.tgz", "w:gz") as archive:
        for name, content in ("package.json", json.dumps(manifest).encode()), ("data", BLOB):
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    dist = {"tarball": f"https://{HOST}/pkg.tgz",
            "shasum": hashlib.sha1((root / "pkg.tgz").read_bytes()).hexdigest()}
    (root / "pkg.json").write_text(json.dumps({
        "name": "@lab/pkg", "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {**manifest, "dist": dist}}}))
    run(lab, f"npm install --prefix . --no-audit --no-update-notifier --registry "
             f"https://{HOST}/npm/ --//{HOST}/:_authToken=$KEY @lab/pkg").ok()
    assert (lab.tmp / "node_modules/@lab/pkg/data").read_bytes() == BLOB
    assert "/npm/@lab%2fpkg" in (root / "log").read_text().lower().split()


def test_apt_downloads_from_a_private_repository(lab: Lab, root: Path) -> None:
    (root / "apt").mkdir()
    (root / "apt/tool.deb").write_bytes(BLOB)
    (root / "apt/Packages").write_text("Package: tool\nVersion: 1\nArchitecture: all\n"
                                       f"Filename: tool.deb\nSize: {len(BLOB)}\nSHA256: {DIGEST}\n")
    # Only the paths are set, so that the machine's own sources and settings play no part.
    lab.file(f'Dir::Etc "{lab.tmp}/etc"; Dir::State "{lab.tmp}"; Dir::Cache "{lab.tmp}";\n',
             "apt.conf")
    run(lab, f"""export APT_CONFIG=$PWD/apt.conf; mkdir -p etc/apt.conf.d lists/partial
        echo "deb [trusted=yes] https://me:$KEY@{HOST}/apt ./" > etc/sources.list
        apt-get -o APT::Update::Error-Mode=any update; apt-get download tool""", user="root").ok()
    assert (lab.tmp / "tool_1_all.deb").read_bytes() == BLOB


def test_ssh_exchanges_keys_under_a_name_rule_beside_a_secret(lab: Lab) -> None:
    address, key = lab.name("shell.example.net"), lab.tmp / "host-key"
    made = lab.host.run(f"dropbearkey -t ed25519 -f {key}").ok()
    [public] = [line.split()[1] for line in made.splitlines() if line.startswith("ssh-ed25519 ")]
    lab.world.server(f"exec dropbear -FE -s -r {key} -p {address}:22 -P {key}.pid", 22, address)
    assert public in run(lab, "ssh-keyscan -T 30 -t ed25519 shell.example.net",
                         "shell.example.net").ok()


@dataclass
class Conversation:
    program: str
    listen: str
    target: str
    outcome: str


@pytest.mark.parametrize("talk", [
    Conversation("grpc_chat.py", "{}:443", "{}", "OUT_OF_RANGE that is all True\n"),
    Conversation("websocket_chat.py", "{}", "wss://{}/", "closed 1000\n"),
], ids=["gRPC", "WebSocket"])
def test_messages_flow_both_ways_and_an_echo_is_scrubbed(lab: Lab, talk: Conversation) -> None:
    host = "chat.example.net"
    address, leaf = lab.name(host), lab.ca.issue(host)
    lab.world.server([PYTHON, PROGRAMS / talk.program, "serve", talk.listen.format(address),
                      leaf.cert, leaf.key, KEY], 443)
    assert run(lab, f"{PYTHON} {talk.program} call {talk.target.format(host)}",
               host).ok() == talk.outcome


@pytest.mark.slow
def test_go_fetches_over_http2(lab: Lab, root: Path) -> None:
    assert run(lab, f"go run fetch.go {URL}").ok() == f"HTTP/2.0 {DIGEST}\n"


@pytest.mark.slow
def test_java_trusts_both_decrypted_and_untouched_hosts(lab: Lab, root: Path) -> None:
    hello = hashlib.sha256(b"hello\n").hexdigest()
    out = run(lab, f"java Fetch.java {URL} https://www.example.com/; keytool -list -storepass "
                   "changeit -keystore /run/sandbox/cacerts > /dev/null").ok()
    assert out == f"HTTP_2 {DIGEST}\nHTTP_2 {hello}\n"
