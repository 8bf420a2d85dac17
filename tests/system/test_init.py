"""The init script and sandboxes.d."""
import contextlib
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from lab import DAEMONS, Lab, Namespace, Result, alive, plan, wait_for

TEMPLATES = plan.SOURCE / "posternd/init"
SETTINGS = Path("/etc/postern")
PID_FILE = plan.RUN_DIR / "posternd.pid"


class Service:
    """The shipped scripts and sample configuration, set up for the lab's prefix."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        folders = {"bindir": plan.PREFIX / "bin", "sbindir": plan.PREFIX / "sbin",
                   "sysconfdir": SETTINGS.parent, "pkglibexecdir": lab.tmp}
        for name in "postern", "add-sandboxes":
            text = (TEMPLATES / f"{name}.in").read_text()
            for variable, folder in folders.items():
                text = text.replace(f"@{variable}@", str(folder))
            lab.file(text, name).chmod(0o755)
        (SETTINGS / "sandboxes.d").mkdir(parents=True)
        lab.callback(shutil.rmtree, SETTINGS)
        shutil.copy(TEMPLATES / "posternd.json", SETTINGS)
        lab.callback(self, "stop")

    def __call__(self, action: str) -> Result:
        return self.lab.host.run([self.lab.tmp / "postern", action])

    def describe(self, name: str, text: str) -> None:
        (SETTINGS / "sandboxes.d" / name).write_text(text)

    def guest(self, name: str) -> Namespace:
        place = self.lab.namespace()
        self.describe(f"{name}.conf", f"--netns {place.path}\n--net public\n")
        return place

    def names(self) -> list[str]:
        return sorted(row["name"] for row in self.lab.policyctl("list --json").json())


@pytest.fixture
def service(lab: Lab) -> Service:
    return Service(lab)


def posternd_pid() -> int:
    return int(PID_FILE.read_text())


def programs_running() -> list[str]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found.append(os.readlink(process / "exe"))
    return [path for path in found if path.startswith(str(plan.PREFIX))]


def echo(sock: socket.socket) -> None:
    while data := sock.recv(100):
        sock.sendall(data)


def test_status_follows_start_and_stop_and_each_may_be_repeated(service: Service) -> None:
    assert (service("status").status, service("reload").status) == (3, 7)
    service("start").ok()
    first = posternd_pid()
    service("start").ok()
    assert (service("status").status, posternd_pid()) == (0, first)
    service("stop").ok()
    service("stop").ok()
    assert (service("status").status, service("dance").status) == (3, 2)


def test_start_recovers_from_a_killed_posternd(service: Service) -> None:
    service.guest("one")
    service("start").ok()
    killed = posternd_pid()
    os.kill(killed, signal.SIGKILL)
    wait_for(lambda: not Path(f"/proc/{killed}").exists(), "posternd's end")
    assert service("status").status == 1
    service("start").ok()
    assert alive(posternd_pid()) and service.names() == ["one"]


def test_a_restart_cuts_no_guest(lab: Lab, service: Service) -> None:
    address = lab.address()
    guest = service.guest("kept")
    service("start").ok()
    sock = guest.connect(address, lab.world.serve(echo, address))
    before, pids = posternd_pid(), lab.sandbox("kept").pids()
    service("restart").ok()
    sock.sendall(b"still here")
    assert sock.recv(100) == b"still here"
    assert posternd_pid() != before and lab.sandbox("kept").pids() == pids


def test_stop_leaves_no_process_and_no_socket(lab: Lab, service: Service) -> None:
    service.describe("vm.conf", f"--stream {lab.tmp}/vm.sock\n")
    service("start").ok()
    lab.policyctl(f"add hers --dgram {lab.tmp}/hers.sock", user="alice").ok()
    service("restart").ok()
    guest = lab.guest("--net public --secret KEY@api.example.com", env={"KEY": "a-real-key"})
    guest.run('curl -sSf https://api.example.com/ -H "Authorization: Bearer $KEY"').ok()
    assert set(DAEMONS) <= {Path(path).name for path in programs_running()}
    service("stop").ok()
    assert list(plan.RUN_DIR.glob("*")) == []
    wait_for(lambda: not programs_running(), "the last monitor to exit after its answer")
    assert [path for path in lab.tmp.iterdir() if path.is_socket()] == []


def test_reload_applies_the_floor_and_adds_new_sandboxes(lab: Lab, service: Service) -> None:
    service.guest("old")
    service("start").ok()
    probe = f"check --sandbox old tcp://{plan.OTHER}:80"
    lab.policyctl(probe).ok()
    settings = SETTINGS / "posternd.json"
    settings.write_text(settings.read_text().replace("deny@meta", f"deny@{plan.OTHER}"))
    service.guest("new")
    service("reload").ok()
    assert service.names() == ["new", "old"]
    wait_for(lambda: lab.policyctl(probe).status == 1, "the new floor")


@pytest.mark.parametrize("action", ["reload", "restart"])
def test_a_bad_configuration_leaves_the_service_as_it_was(service: Service, action: str) -> None:
    service("start").ok()
    before = posternd_pid()
    (SETTINGS / "posternd.json").write_text('{"sockets_group": "postern"}')
    result = service(action)
    assert result.status != 0 and "socket_group" in result.err
    assert alive(before) and posternd_pid() == before


def test_a_description_is_read_as_text_and_a_bad_one_fails_alone(lab: Lab,
                                                                 service: Service) -> None:
    label = "$(id) 'a'  \\b # *"
    service.describe("rules.json", '{"allow_internet_access": false}')
    service.describe("a-bad.conf", f"--stream {lab.tmp}/a.sock\nnet public\n")
    service.describe("b-bad.conf", f"--stream {lab.tmp}/b.sock\n--net-rule alow@any\n")
    service.describe("old.conf.dpkg-old", f"--stream {lab.tmp}/old.sock\n")
    service.describe("good.conf", f"# A comment\r\n\r\n  --stream\t{lab.tmp}/a b.sock \r\n"
                                  f"--allow-sources\r\n--label note={label}\n--policy rules.json")
    result = service("start")
    assert result.status != 0 and "a-bad.conf:2:" in result.err and "b-bad.conf" in result.err
    assert service.names() == ["good"] and (lab.tmp / "a b.sock").is_socket()
    assert lab.sandbox("good").show()["labels"] == {"note": label}
    assert lab.policyctl("check --sandbox good dns:example.com").status == 1
