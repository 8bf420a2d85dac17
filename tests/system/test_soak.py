"""Light mixed traffic, updates and rotations for twenty minutes: nothing grows."""
import itertools
import os
import statistics
import time

import pytest

from lab import Lab, proc_fields
from workload import KEY, Client, Traffic, World, descriptors

SECONDS = int(os.environ.get("POSTERN_SOAK_SECONDS", 20 * 60))
CHANGE_EVERY, REST = 2, 1
# UDP flows and idle connections to origins last up to two minutes, and their number wavers.
MEMORY_SLACK, DESCRIPTOR_SLACK = 256 * 1024, 8


def heap(pid: int) -> int:
    return int(proc_fields(pid)["RssAnon"].split()[0]) * 1024


def medians(samples: list[tuple[int, int]]) -> list[int]:
    return [int(statistics.median(column)) for column in zip(*samples)]


@pytest.mark.slow
def test_memory_and_descriptors_stay_flat(lab: Lab) -> None:
    service, world = lab.posternd(), World(lab)
    guest = lab.guest(policy=world.policy())
    client = Client(world, guest)
    client.do_all()
    pids = guest.pids() | {"posternd": service.pid}
    samples: dict[str, list[tuple[int, int]]] = {name: [] for name in pids}
    end = time.monotonic() + SECONDS

    with Traffic(client, REST) as traffic:
        for turn in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            if turn % 2:
                world.keys.append(f"{KEY}-{turn:06}")
                lab.policyctl(["secret", "set", guest.name, "KEY"], input=world.keys[-1]).ok()
            else:
                document = lab.file(world.policy(f"allow@u{turn}.example.net"), "policy.json")
                guest.ctl("update", ["--policy", document]).ok()
            guest.ctl(["flows", "pins", "stats", "log", "show"][turn % 5]).ok()
            time.sleep(CHANGE_EVERY)
            lab.syslog.clear()
            for name, pid in pids.items():
                samples[name].append((heap(pid), descriptors(pid)))

    world.check()
    assert traffic.failures == [] and guest.pids().items() <= pids.items()
    print(f"\n{traffic.done.total()} jobs and {turn + 1} changes in {SECONDS} s")
    grown = []
    for name, series in samples.items():
        quarter = len(series) // 4
        heap0, fds0 = medians(series[quarter:2 * quarter])
        heap1, fds1 = medians(series[-quarter:])
        print(f"{name}: second quarter to fourth: {heap0 // 1024} to {heap1 // 1024} KiB, "
              f"{fds0} to {fds1} descriptors")
        if heap1 > heap0 + MEMORY_SLACK or fds1 > fds0 + DESCRIPTOR_SLACK:
            grown.append(name)
    assert grown == []
