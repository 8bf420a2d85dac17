"""No answer means no: whatever fails, nothing denied passes and no cut transfer ends cleanly."""
import calendar
import collections
import contextlib
import json
import mmap
import os
import random
import re
import resource
import signal
import socket
import struct
import time
from datetime import datetime
from pathlib import Path
from typing import Iterator

import pytest
from cryptography import x509

from frames import GUEST, Port, sealed, udp
from lab import DAEMONS, Guest, Lab, alive, plan, proc_fields, pss, wait_for
from lab.waiting import PATIENCE
from proxied import read_all
from workload import (API, CLOSED, DOWNLOAD, PIECE, PLAIN, UPLOAD, Client, Traffic, World,
                      descriptors, own_processes)

# A guest hears nothing of a dead netd until it sends, so a victim's clients give up soon.
IMPATIENT = 1.0
JAIL_USER = "setpriv --reuid 65534 --regid 65534 --clear-groups"
MIB = 1 << 20
DAY = 86400


@pytest.fixture
def world(lab: Lab) -> Iterator[World]:
    made = World(lab)
    yield made
    made.check()


def working(world: World, flags: str = "") -> Client:
    """In a new sandbox, with all five daemons up."""
    client = Client(world, world.lab.guest(flags, policy=world.policy()))
    client.do_all()
    return client


def hasty(client: Client, timeout: float = IMPATIENT) -> Client:
    return Client(client.world, client.guest, timeout)


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not alive(pid), "the end of a killed process")


@contextlib.contextmanager
def stopped(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: proc_fields(pid)["State"][0] == "T")
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def add_again(world: World, guest: Guest, pids: dict[str, int]) -> None:
    """A dead monitor takes its sandbox down whole, and list says so."""
    lab = world.lab
    wait_for(lambda: not any(map(alive, pids.values())), "the daemons to follow their monitor")
    states = {row["name"]: row["state"] for row in lab.policyctl("list --json").json()}
    assert states[guest.name] == "dead"
    wait_for(lambda: len(guest.run("ip -j link").json()) == 1, "the interface to go")
    guest.ctl("remove").ok()
    guest.ctl("add", ["--netns", guest.path, "--policy", lab.file(world.policy())]).ok()


def recovery(client: Client) -> float:
    """How long it takes until a call that needs all five daemons succeeds."""
    start = time.monotonic()

    def attempt() -> bool:
        # A packet that the fault swallowed is sent again sooner than the guest's kernel would.
        client.timeout = 0.05 + (time.monotonic() - start) / 4
        return client.works("secret")

    wait_for(attempt, "service to come back")
    return time.monotonic() - start


def kill_at_random(world: World, seed: int, victims: list[str]) -> list[float]:
    """Returns the time that service took to come back after each death of a daemon."""
    lab, dice, times = world.lab, random.Random(seed), []
    service = lab.posternd()
    client, neighbour = working(world), working(world)
    guest, untouched, probe = client.guest, neighbour.guest.pids(), hasty(client)
    kept = descriptors(guest.pids()["monitor"]), descriptors(service.pid)

    with Traffic(hasty(client), 0.03) as load, Traffic(neighbour, 0.15) as beside:
        for victim in dice.sample(victims, len(victims)):
            time.sleep(dice.uniform(0, 0.05))
            pids = guest.pids() | {"posternd": service.pid}
            kill(pids[victim])
            if victim == "posternd":
                service.wait()
                service = lab.posternd()
                assert guest.pids().items() <= pids.items()
            elif victim == "monitor":
                del pids["posternd"]
                add_again(world, guest, pids)
            took = recovery(probe)
            times += [took] if victim in DAEMONS else []

    print(f"\n{len(victims)} kills: {load.done.total()} jobs done, {len(load.failures)} cut, "
          f"{beside.done.total()} next door; back after {sorted(round(t, 3) for t in times)}")
    assert load.failures and set(load.done) == set(beside.done) == set(client.jobs)
    assert beside.failures == [] and neighbour.guest.pids() == untouched
    client.do_all()
    wait_for(lambda: (descriptors(guest.pids()["monitor"]), descriptors(service.pid)) == kept)
    assert collections.Counter(own_processes().values()) == dict.fromkeys([*DAEMONS, "monitor"],
                                                                          2) | {"posternd": 1}
    for each in guest, neighbour.guest:
        each.ctl("remove").ok()
    wait_for(lambda: not lab.host.run("ss -Htu state established").ok(), "every socket to close")
    return times


def test_each_process_can_be_killed_under_load(world: World) -> None:
    kill_at_random(world, 0, [*DAEMONS * 3, "monitor", "posternd"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 11))
def test_a_hundred_kills_each_cost_less_than_a_second(world: World, seed: int) -> None:
    assert max(kill_at_random(world, seed, [*DAEMONS * 18, *["monitor", "posternd"] * 5])) < 1


def test_a_netd_that_lags_behind_policyds_death_passes_on_no_clean_end(world: World) -> None:
    """tlsd's exit closes its end of each flow, and netd may see that before it sees the cause."""
    client = working(world)
    pids, world.gap = client.guest.pids(), PATIENCE
    with client.request(PLAIN, 80, "/stream", "none") as sock, sock.makefile("rb") as reply:
        while reply.readline() != b"\r\n":
            continue
        assert reply.read(len(PIECE)) == PIECE
        with stopped(pids["netd"]):
            # This leaves a message in netd's channel, ahead of its end.
            client.guest.ctl("flows").ok()
            with stopped(pids["monitor"]):
                kill(pids["policyd"])
                wait_for(lambda: not alive(pids["tlsd"]))
                os.kill(pids["netd"], signal.SIGCONT)
                wait_for(lambda: not alive(pids["netd"]))
        with pytest.raises(ConnectionResetError):
            read_all(sock)


@pytest.mark.parametrize("daemon", DAEMONS)
def test_a_stopped_daemon_lets_nothing_by_and_goes_on_where_it_was(world: World,
                                                                   daemon: str) -> None:
    client, neighbour = working(world), working(world)
    pids = client.guest.pids()
    with stopped(pids[daemon]):
        assert not hasty(client, 0.2).works("secret")
        hasty(client, 0.05).denied()
        neighbour.do_all()
    client.do_all()
    assert client.guest.pids() == pids


@pytest.mark.parametrize("daemon", [
    name if name == "netd" else pytest.param(name, marks=pytest.mark.slow) for name in DAEMONS])
def test_an_update_does_not_need_a_stopped_daemons_consent(world: World, daemon: str) -> None:
    """Only policyd's death can refuse it, and then its flows are gone all the same."""
    client, lab = working(world), world.lab
    listener = lab.world.listen(world.by_name, CLOSED)
    wider = lab.file(world.policy(f"allow@{world.by_name}:tcp:{CLOSED}"))
    client.guest.ctl("update", ["--policy", wider]).ok()
    pid = client.guest.pids()[daemon]
    with client.connect(world.by_name, CLOSED), listener.accept()[0] as server, stopped(pid):
        update = client.guest.ctl("update", ["--policy", lab.file(world.policy())])
        assert update.status == (1 if daemon == "policyd" else 0)
        with pytest.raises(ConnectionResetError):
            server.recv(1)
        wait_for(lambda: not alive(pid))
    recovery(client)


def test_without_descriptors_new_flows_are_refused_and_old_ones_go_on(world: World) -> None:
    resource.prlimit(world.lab.posternd().pid, resource.RLIMIT_NOFILE, (400, 400))
    client = working(world)
    pids = client.guest.pids()
    with contextlib.ExitStack() as held:
        flows = []
        with pytest.raises(OSError) as refusal:
            for _ in range(400):
                flows.append(held.enter_context(client.connect(world.by_name, DOWNLOAD)))
        assert len(flows) > 40 and not isinstance(refusal.value, TimeoutError)
        world.lab.syslog.wait(event="flow", error="Too many open files")
        client.denied()
        client.guest.ctl("update", ["--policy", world.lab.file(world.policy())]).ok()
        flows[0].sendall(b"\0")
        assert read_all(flows[0])
    wait_for(client.works)
    assert client.guest.pids() == pids


@pytest.mark.parametrize("daemon", DAEMONS)
@pytest.mark.unsanitized
def test_a_daemon_whose_allocations_fail_is_replaced(world: World, daemon: str) -> None:
    client, lab = working(world), world.lab
    guest, pid = client.guest, client.guest.pids()[daemon]
    large = lab.file(world.policy(*(f"allow@h{n}.example.net" for n in range(20000))))
    with Traffic(hasty(client), 0.01), contextlib.ExitStack() as held:
        lab.host.run(f"{JAIL_USER} prlimit --pid {pid} --data=4096").ok()

        def strain() -> bool:
            if daemon not in ("netd", "dnsd"):
                guest.ctl("update", ["--policy", large])
            for _ in range(20):
                with contextlib.suppress(OSError):
                    sock = held.enter_context(hasty(client).connect(guest.gateway, 53))
                    sock.sendall(b"\x0f\xff" + bytes(4000))
            return not alive(pid)

        wait_for(strain, f"{daemon} to run out of memory")
    recovery(client)
    # GLib's way to abort is a call that netd's jail forbids.
    lab.syslog.wait(lambda record: re.match(f"{daemon} exited.*out of memory|netd .* SIGSYS",
                                            record["reason"]), event="process")


def make_records(client: Client, count: int) -> None:
    """Each is a denial of its own, so that none folds."""
    for number in range(count):
        with pytest.raises(socket.gaierror):
            client.resolve(f"{number}.{'.'.join(['x' * 50] * 4)}.example.org")


def test_a_full_disk_costs_only_records_and_their_number_is_told(world: World) -> None:
    lab, disk = world.lab, world.lab.tmp / "disk"
    lab.host.run(f"mkdir {disk} && mount -t tmpfs -o size=16k disk {disk}").ok()
    lab.callback(lambda: lab.host.run(f"umount -l {disk}").ok())
    client = working(world, f"--audit {disk}/audit")
    make_records(client, 2000)
    client.do_all()
    lab.host.run(f"mount -o remount,size=8m {disk}").ok()
    client.do_all()
    client.guest.ctl("remove").ok()
    records = [json.loads(line) for line in (disk / "audit").read_text().splitlines()]
    [lost] = [record["lost"] for record in records if "lost" in record]
    wait_for(lambda: len(lab.syslog.records()) == len(records) + lost)


def test_a_syslog_that_stops_reading_slows_a_guest_only_for_a_while(world: World) -> None:
    lab = world.lab
    lab.syslog.stop()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as deaf:
        deaf.bind("/dev/log")
        client = working(world)
        make_records(client, 1500)
        client.do_all()
    lab.syslog.start()
    client.do_all()
    assert lab.syslog.wait(lambda record: "lost" in record)["lost"] > 500


@pytest.fixture
def clock_step(lab: Lab) -> Iterator[mmap.mmap]:
    """Seconds that daemons started from now on add to the wall clock. /etc is the lab's own."""
    library, step = lab.tmp / "step.so", Path("/run/clock-step")
    preload = Path("/etc/ld.so.preload")
    lab.host.run(["gcc", "-shared", "-fPIC", "-o", library,
                  Path(__file__).with_name("stepped_clock.c")]).ok()
    step.write_bytes(bytes(8))
    preload.write_text(f"{library}\n")
    with step.open("r+b") as file, mmap.mmap(file.fileno(), 8) as seconds:
        yield seconds
    preload.unlink()


def test_a_stepped_clock_renews_leaves_and_leaves_flows_and_pins_alone(
        world: World, clock_step: mmap.mmap) -> None:
    client, lab = working(world), world.lab
    with client.connect(world.by_address, UPLOAD) as flow:
        for step in 3 * DAY, -3 * DAY, 0:
            clock_step[:] = struct.pack("q", step)
            lab.syslog.clear()
            # By the pin from before the step.
            client.download(world.by_name)
            lab.syslog.wait(lambda record: abs(datetime.fromisoformat(record["time"]).timestamp()
                                               - time.time() - step) < DAY)
            shown = client.guest.run(f"openssl s_client -connect {API}:443").data
            leaf = x509.load_pem_x509_certificate(shown)
            assert (calendar.timegm(leaf.not_valid_before.timetuple()) < time.time() + step
                    < calendar.timegm(leaf.not_valid_after.timetuple()))
        flow.shutdown(socket.SHUT_WR)
        assert read_all(flow) == b"0"
    client.do_all()


@pytest.mark.parametrize("kind", ["stream", "dgram"])
@pytest.mark.unsanitized
def test_a_vmm_that_stops_reading_costs_bounded_memory(lab: Lab, kind: str) -> None:
    port = Port(lab, kind)
    server = lab.world.listen(plan.OTHER, 9000, udp=True)
    port.send(sealed(GUEST, plan.OTHER, socket.IPPROTO_UDP, udp(9000, b"hello")))
    peer, pids = server.recvfrom(100)[1], port.sandbox.pids()
    before = pss(pids["netd"])
    for _ in range(64 * MIB // 1400):
        server.sendto(bytes(1400), peer)
    assert pss(pids["netd"]) - before < 8 * MIB
    port.sandbox.ctl("update", ["--net", "none"]).ok()
    assert port.sandbox.pids() == pids
    assert port.receive().endswith(bytes(1400))
    port.sock.settimeout(0.3)
    with contextlib.suppress(TimeoutError):
        while True:
            port.receive()
    port.sock.settimeout(30)
    port.ping()
