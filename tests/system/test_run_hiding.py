"""policyctl run: what the command cannot see, change or undo."""
import contextlib
import os
import socket
import subprocess
from pathlib import Path

import pytest

from lab import Lab, plan

KEY = "sk-real-4f1d9c27b6e8a053"
REACHABLE = """
import socket, sys
for path in sys.argv[1:]:
    if socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).connect_ex(path) == 0:
        print(path)
"""


def folder(lab: Lab, user: str, script: str) -> Path:
    """A folder of the user's own, filled by the script."""
    lab.host.run(f"mkdir {lab.tmp}/own && cd {lab.tmp}/own && {script}", user=user).ok()
    return lab.tmp / "own"


def succeeding(lab: Lab, flags: str, attempts: list[str], user: str, cwd: Path) -> list[str]:
    script = 'for attempt; do sh -c "$attempt" >/dev/null 2>&1 && echo "$attempt"; done; true'
    return lab.run(flags, ["sh", "-c", script, "-", *attempts], user=user,
                   cwd=cwd).ok().splitlines()


def readable_memory(pid: int) -> bytes:
    pieces = []
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
            with contextlib.suppress(OSError, OverflowError):
                pieces.append(os.pread(memory.fileno(), end - start, start))
    return b"".join(pieces)


@pytest.mark.unsanitized
def test_no_process_in_the_namespace_holds_a_value(lab: Lab, user: str) -> None:
    process = lab.host.start(["policyctl", "run", "--secret", "KEY@api.example.com", "--", "sh",
                              "-c", "readlink /proc/self/ns/pid; read x"], user=user,
                             env={"KEY": KEY, "COPY": KEY}, stdin=subprocess.PIPE,
                             stdout=subprocess.PIPE)
    assert process.stdout
    namespace = process.stdout.readline().decode().strip()
    inside = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(entry / "ns/pid") == namespace:
                inside[(entry / "comm").read_text().strip()] = readable_memory(int(entry.name))
    assert "sh" in inside and len(inside) >= 2
    assert KEY.encode() in readable_memory(process.pid), "the search finds a value that is there"
    assert [name for name, memory in inside.items()
            if KEY.encode() in memory or b"PRIVATE KEY" in memory] == []


def test_only_its_own_processes_and_standard_descriptors_are_there(lab: Lab, user: str) -> None:
    out = lab.host.run("exec 7</ 9</etc/passwd; policyctl run -- "
                       "sh -c 'echo /proc/[0-9]*; ls /proc/$$/fd; true'", user=user).ok()
    assert out.split() == ["/proc/1", "/proc/2", "0", "1", "2"]


def test_the_usual_sockets_are_out_of_reach(lab: Lab, user: str) -> None:
    lab.posternd()
    home = lab.tmp / "home"
    paths = ["/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve", "/run/docker.sock",
             "/run/dbus/system_bus_socket", f"/run/user/{plan.USERS['alice']}/bus",
             f"{home}/.gnupg/S.gpg-agent", f"{home}/.docker/run/docker.sock",
             f"{lab.tmp}/agent", f"{lab.tmp}/engine", f"{lab.tmp}/bus", f"{lab.tmp}/database"]
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        listener = lab.host.open(socket.AF_UNIX, socket.SOCK_DGRAM)
        listener.bind(str(path))
        lab.callback(path.unlink)
        path.chmod(0o777)
    paths.append("/dev/log")
    env = {"HOME": str(home), "SSH_AUTH_SOCK": f"{lab.tmp}/agent",
           "DOCKER_HOST": f"unix://{lab.tmp}/engine",
           "DBUS_SESSION_BUS_ADDRESS": f"unix:path={lab.tmp}/bus,guid=1"}
    probe = ["/usr/bin/python3", "-c", REACHABLE, *paths]
    assert lab.host.run(probe, user=user).ok().split() == paths
    assert lab.run("", probe, user=user, env=env).ok().split() == [f"{lab.tmp}/database"]


@pytest.mark.parametrize("variable", ["", "POSTERN_RUN_DIR", "XDG_RUNTIME_DIR"])
def test_the_command_cannot_manage_its_sandbox(lab: Lab, user: str, variable: str) -> None:
    own = folder(lab, user, "mkdir -m 700 run")
    env = {"POSTERN_RUN_DIR": "", variable: f"{own}/run"} if variable else {}
    result = lab.run("--name job", f"find /run {own} -type s; policyctl allow job any", user=user,
                     env=env)
    assert (result.status, result.out) == (1, "") and "job" in result.err


def test_secret_files_and_hidden_paths_read_as_empty(lab: Lab, user: str) -> None:
    own = folder(lab, user, f"echo {KEY} > key; ln -s key link; mkdir keys; echo a > keys/a; "
                            "echo b > netrc; echo seen > plain; policyctl ca --create ca")
    secrets = [{"env_var": "A", "source": {"kind": "file", "path": f"{own}/link"},
                "allowed_hosts": ["api.example.com"]},
               {"env_var": "B", "value": KEY[::-1], "allowed_hosts": ["api.example.com"]}]
    ca = {"cert_path": f"{own}/ca/ca.pem", "key_path": f"{own}/ca/ca-key.pem"}
    policy = lab.file({"secrets": secrets, "tls": {"intercept_ca": ca}})
    out = lab.run(f"--policy {policy} --allow-sources --hide keys --hide {own}/netrc",
                  f"cat key link netrc ca/ca-key.pem {policy} plain; ls -A keys", user=user,
                  cwd=own).ok()
    assert out == "seen\n"


def test_a_hidden_working_directory_is_hidden_too(lab: Lab) -> None:
    own = folder(lab, "root", "mkdir sub; touch file")
    assert lab.run("--hide .", "ls -A", cwd=own).ok() == ""
    below = lab.run("--hide ..", "ls ..", cwd=own / "sub")
    assert (below.status, below.out) == (1, "") and "working directory" in below.err


def test_the_command_has_no_power_over_its_namespaces(lab: Lab, user: str) -> None:
    own = folder(lab, user, "echo a > hidden")
    attempts = ["umount hidden", "umount -l /run", "umount -l /proc", "mount -t tmpfs none /mnt",
                "mount -o remount,rw,bind hidden", "unshare -Urm true", "ip link set eth0 down",
                "ip route del default", "ip addr add 10.1.1.1/8 dev eth0", "cat /proc/1/environ",
                "echo 9 > /proc/sys/user/max_mnt_namespaces", "echo x > /etc/resolv.conf",
                "echo 1 > /proc/sys/net/ipv4/ip_forward", "test -w /proc/sys/kernel/core_pattern",
                "test -w /sys/class", "test -s hidden", "true"]
    assert succeeding(lab, "--hide hidden", attempts, user, own) == ["true"]


def test_the_policy_and_audit_files_cannot_be_changed_or_swapped(lab: Lab, user: str) -> None:
    own = folder(lab, user, "mkdir -p a/b logs; echo {} > a/b/p.json; ln -s a/b via; "
                            "ln -s via/p.json link; touch spare")
    refused = ["mv a x", "mv a/b a/x", "mv logs x", f"mv {own} {own}2", "rm via", "rm link",
               "ln -sfn logs via"]
    for path in "a/b/p.json", "logs/audit":
        refused += [f"echo >> {path}", f"truncate -s0 {path}", f"rm {path}", f"mv {path} x",
                    f"mv spare {path}", f"ln {path} x", f"chmod 666 {path}"]
    ordinary = ["cat link", "ln spare a/b/other", "ln a/b/other logs/other"]
    assert succeeding(lab, "--policy link --audit logs/audit", refused + ordinary, user,
                      own) == ordinary
    assert (own / "link").read_text() == "{}\n"


def test_a_policy_may_come_through_a_pipe(lab: Lab) -> None:
    lab.host.run(["bash", "-c", "policyctl run --policy <(echo {}) -- true"]).ok()


@pytest.mark.parametrize("path", ["/dev/stdin", "policy"])
def test_a_policy_on_standard_input_is_not_left_there(lab: Lab, user: str, path: str) -> None:
    secret = {"env_var": "KEY", "value": KEY, "allowed_hosts": ["api.example.com"]}
    lab.file({"secrets": [secret]}, "policy")
    assert lab.host.run(f"policyctl run --policy {path} -- cat - /dev/stdin policy < policy",
                        user=user, cwd=lab.tmp).ok() == ""


def test_devices_and_kernel_files_can_be_hidden_too(lab: Lab, user: str) -> None:
    assert lab.run("--hide /dev/zero --hide /proc/cpuinfo --hide /run",
                   "cat /dev/zero /proc/cpuinfo | head -c1; test -s $SSL_CERT_FILE",
                   user=user).ok() == ""


def test_the_command_cannot_make_a_vsock_socket(lab: Lab) -> None:
    result = lab.run("", ["/usr/bin/python3", "-c", "import socket as s; s.socket(s.AF_VSOCK)"])
    assert "PermissionError" in result.err
