"""posternd: its configuration, its floor, its restarts, and the life of a sandbox."""
import os
import shutil
import signal
import socket
from typing import Mapping

import pytest

from lab import Guest, Lab, Namespace, alive, plan, stop, wait_for

OPEN: dict[str, object] = {"default_egress": "allow", "default_ingress": "allow"}


def floor(*rules: str) -> dict[str, object]:
    return {"floor": {"policy": OPEN | {"rules": list(rules)}}}


def echo(sock: socket.socket) -> None:
    while data := sock.recv(4096):
        sock.sendall(data)


def open_echo(lab: Lab, guest: Namespace) -> socket.socket:
    address = lab.address()
    return guest.connect(address, lab.world.serve(echo, address))


def echoes(sock: socket.socket) -> bool:
    try:
        sock.sendall(b"ping")
        return sock.recv(4) == b"ping"
    except ConnectionResetError:
        return False


def call_api(lab: Lab, guest: Guest) -> str:
    """What the origin gets for the placeholder."""
    guest.run('curl -fsS https://api.example.com/ -H "X-Key: $KEY"').ok()
    return lab.origin.requests[-1].header("X-Key") or ""


@pytest.mark.parametrize("text, message", [
    ('{"flor": {}}', 'unknown key "flor"; the keys here are floor, defaults'),
    ('{"syslog": {"facility": "kern"}}', "syslog: facility: must be daemon"),
    ('{"syslog": {"max_bytes": 10}}', "max_bytes: must be a whole number from 1024"),
    ('{"socket_group": "nosuch"}', "addgroup --system nosuch"),
    ('{"netns_dir": "netns"}', "netns_dir: must be an absolute path"),
    ('{"max_sandboxes_per_user": "8"}', "max_sandboxes_per_user: must be a whole number"),
    ('{"floor": {"policy": {"rules": ["deny@meta"]}}}', "default_egress"),
    ('{"defaults": {"allow_ot": []}}', "allow_out"),
    ('{"floor": null,\n"floor": null}', "line 2"),
    ("[]", "must be an object"),
])
def test_a_bad_configuration_fails_the_check_with_its_place(lab: Lab, text: str,
                                                            message: str) -> None:
    path = lab.file(text)
    result = lab.host.run(["posternd", "-n", "-c", path])
    assert result.status == 2 and str(path) in result.err and message in result.err


def test_a_configuration_saved_on_windows_passes(lab: Lab) -> None:
    path = lab.file(b'\xef\xbb\xbf{\r\n "max_sandboxes_per_user": 3\r\n}\r\n')
    assert lab.host.run(["posternd", "-n", "-c", path]).ok() == ""
    assert not (plan.RUN_DIR / "posternd").exists()


def test_a_reload_applies_the_floor_to_open_flows_and_a_bad_one_changes_nothing(lab: Lab) -> None:
    posternd = lab.posternd()
    guest = lab.guest("--net all")
    kept, cut = open_echo(lab, guest), open_echo(lab, guest)
    closed = cut.getpeername()

    lab.file(floor(f"deny@{closed[0]}"), "posternd.json")
    posternd.send_signal(signal.SIGHUP)
    lab.syslog.wait(event="flow", verdict="deny", revoked=True, address=closed[0])
    assert echoes(kept) and not echoes(cut)

    lab.file('{"floor": {"nonsense": 1}}', "posternd.json")
    posternd.send_signal(signal.SIGHUP)
    wait_for(lambda: any(b"still in force" in line and b"nonsense" in line
                         for line in lab.syslog.messages), "the refusal")
    for each in guest, lab.guest("--net all"):
        with pytest.raises(ConnectionRefusedError):
            each.connect(*closed)
    assert echoes(kept)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_new_posternd_finds_the_running_sandboxes(lab: Lab, ending: signal.Signals) -> None:
    first = lab.posternd()
    guest = lab.guest("--net all")
    kept, cut = open_echo(lab, guest), open_echo(lab, guest)
    pids = guest.pids()
    first.send_signal(ending)
    first.wait()
    assert echoes(kept) and guest.show()["state"] == "running"

    lab.posternd(floor(f"deny@{cut.getpeername()[0]}"))
    lab.syslog.wait(event="flow", revoked=True)
    assert echoes(kept) and not echoes(cut) and guest.pids() == pids
    assert lab.guest().show()["slot"] == guest.show()["slot"] + 1


def test_a_second_posternd_is_refused(lab: Lab) -> None:
    lab.posternd()
    result = lab.host.run("posternd -f")
    assert result.status == 1 and "another posternd is running" in result.err
    assert lab.guest().show()["state"] == "running"


def test_add_without_posternd_says_what_to_do(lab: Lab) -> None:
    result = lab.policyctl(["add", "box", "--stream", lab.tmp / "vm"])
    assert result.status == 1 and "posternd is not running" in result.err


def test_the_defaults_lie_beneath_every_policy_and_every_update(lab: Lab) -> None:
    lab.posternd({"defaults": {"allow_internet_access": False, "allow_out": [plan.ORIGIN]}})
    guest = lab.guest(policy={"allow_out": [plan.OTHER]})
    guest.connect(plan.ORIGIN, 80)
    guest.connect(plan.OTHER, 80)
    guest.ctl("update", ["--policy", lab.file({"allow_out": [plan.NGINX]})]).ok()
    guest.connect(plan.ORIGIN, 80)
    with pytest.raises(ConnectionRefusedError):
        guest.connect(plan.OTHER, 80)


def test_the_operators_ca_signs_for_a_user_who_cannot_read_its_key(lab: Lab) -> None:
    folder = lab.tmp / "ca"
    lab.policyctl(["ca", "--create", folder]).ok()
    place = lab.namespace()
    pair = {"cert_path": str(folder / "ca.pem"), "key_path": str(folder / "ca-key.pem")}
    lab.posternd({"defaults": {"tls": {"enabled": True, "intercept_ca": pair}},
                  "netns_dir": "/run/netns"})
    assert lab.host.run(["cat", pair["key_path"]], user="alice").status != 0
    sandbox = lab.add(["--netns", place.path], user="alice")
    guest = Guest(place, sandbox, lab.tmp / "bundle")
    assert guest.run(["curl", "-fsS", "--cacert", pair["cert_path"], "--capath", "/nonexistent",
                      "https://api.example.com/"]).ok() == "ok\n"


def test_slots_and_names_are_unique_and_come_free_again(lab: Lab) -> None:
    first = lab.add(["--stream", lab.tmp / "a", "--slot", 7], name="first")
    assert first.show()["address"] == "172.16.0.30" and first.show()["state"] == "waiting"
    other = ["--stream", str(lab.tmp / "b")]
    assert "slot 7 is taken" in lab.policyctl(["add", "second", *other, "--slot", "7"]).err
    assert "exists already" in lab.policyctl(["add", "first", *other]).err
    pids = first.pids()
    first.ctl("remove").ok()
    assert not any(map(alive, set(pids.values()) - {pids["monitor"]}))
    assert not (lab.tmp / "a").exists()
    assert lab.add([*other, "--slot", 7], name="first").show()["slot"] == 7


def test_the_exit_of_its_owner_removes_a_sandbox(lab: Lab) -> None:
    sandbox = lab.add(["--stream", lab.tmp / "vm"])
    vmm = lab.host.start(["sleep", "600"])
    sandbox.ctl("own", [vmm.pid]).ok()
    sandbox.ctl("restart").ok()
    pids = sandbox.pids()
    stop(vmm)
    wait_for(lambda: not any(map(alive, pids.values())), "the sandbox to end")
    assert lab.policyctl("list --json").json() == []
    lab.syslog.wait(event="process", reason="the owner exited")


def test_a_dead_monitor_takes_its_sandbox_down_and_list_says_so(lab: Lab) -> None:
    sandbox = lab.add(["--stream", lab.tmp / "vm"], user="alice")
    pids = sandbox.pids()
    os.kill(pids["monitor"], signal.SIGKILL)
    wait_for(lambda: not any(map(alive, pids.values())), "the daemons to end")
    dead = [{"name": sandbox.name, "state": "dead"}]
    assert lab.policyctl("list --json", user="alice").json() == dead
    assert lab.policyctl("list --json", user="bob").json() == []
    assert lab.policyctl(["remove", sandbox.name], user="bob").status == 1
    sandbox.ctl("remove").ok()
    assert lab.policyctl("list --json").json() == []


def executables(pids: Mapping[str, int]) -> dict[str, int]:
    return {name: os.stat(f"/proc/{pid}/exe").st_ino for name, pid in pids.items()}


def test_restart_moves_to_the_installed_programs_and_keeps_the_rest(lab: Lab) -> None:
    copy = lab.tmp / "usr"
    shutil.copytree(plan.PREFIX, copy, ignore=shutil.ignore_patterns("share"))
    lab.host.start([copy / "sbin/posternd", "-f", "-c", lab.file({})])
    wait_for((plan.RUN_DIR / "posternd.pid").exists, "posternd")
    guest = lab.guest("--net-rule allow@api.example.com --secret KEY@api.example.com "
                      "--publish 18080:80", env={"KEY": "first-value-1234"})
    lab.policyctl(["secret", "set", guest.name, "KEY"], input="second-value-5678\n").ok()
    guest.serve(echo, "0.0.0.0", 80)
    assert call_api(lab, guest) == "second-value-5678"
    before, variables, ca = executables(guest.pids()), guest.variables(), guest.ctl("ca").ok()

    for program in (copy / "libexec/postern").iterdir():
        os.replace(shutil.copy(program, lab.tmp / "new"), program)
    os.kill(guest.pids()["tlsd"], signal.SIGKILL)
    lab.syslog.wait(event="process", reason="tlsd was killed by SIGKILL")
    assert call_api(lab, guest) == "second-value-5678" and executables(guest.pids()) == before

    guest.ctl("restart").ok()
    assert call_api(lab, guest) == "second-value-5678"
    after = executables(guest.pids())
    assert after.keys() == before.keys() and not set(after.values()) & set(before.values())
    assert (guest.variables(), guest.ctl("ca").ok()) == (variables, ca)
    assert echoes(lab.host.connect("127.0.0.1", 18080))


@pytest.mark.parametrize("target", ["posternd", "box.sock"])
def test_garbage_or_a_stalled_client_affects_that_client_only(lab: Lab, target: str) -> None:
    guest = lab.guest("--net all", name="box")
    flow = open_echo(lab, guest)
    clients = [lab.host.open(socket.AF_UNIX) for _ in range(4)]
    for client, data in zip(clients, [b"", b"\0\0\0", b"GET / HTTP/1.1\r\n\r\n",
                                      b"\0\0\0\0\0\0\0\0\0\5Adopt"]):
        client.connect(str(plan.RUN_DIR / target))
        client.sendall(data)
    assert [client.recv(1) for client in clients[2:]] == [b"", b""]
    assert guest.show()["state"] == "running" and echoes(flow)
    assert lab.guest().show()["state"] == "running"


def test_an_update_outlives_the_death_of_policyd(lab: Lab) -> None:
    guest = lab.guest("--net none")
    policyd = guest.pids()["policyd"]
    os.kill(policyd, signal.SIGSTOP)
    update = lab.host.start(["policyctl", "allow", guest.name, plan.ORIGIN])
    wait_for(lambda: f"pid={policyd}," in lab.host.run("ss -Hxp | awk '$3 > 0'").ok(),
             "the proposal to reach policyd")
    os.kill(policyd, signal.SIGKILL)
    assert update.wait(30) == 0
    guest.connect(plan.ORIGIN, 80)
