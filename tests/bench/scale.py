"""Rows that are no rate: the time that commands take, and what a sandbox costs to keep."""
import functools
import os
import socket
import subprocess
import time
from dataclasses import dataclass
from typing import Callable, Iterator, Optional, Sequence

from lab import DAEMONS, Lab, Namespace, Reply, plan, proc_fields, pss, stop
from lab.kernel import cpu_seconds
from lab.origin import read_headers, send_reply

from .loads import Https, timed, wrk
from .measure import SUBJECT, Figure, Options, Row, Series, Target, attempt
from .proxies import nginx, proxied
from .stacks import (BY_ADDRESS, JUMBO, WITH_SECRET, Stack, allow_list, beside_idle, pasta,
                     pasta_command, postern, slirp4netns)
from .world import H1

MEGABYTE = 1e6
# Longer than it takes to give memory back.
SETTLE_SECONDS = 12
# A connection to an origin is kept so long, and closing it is not idleness.
KEPT_SECONDS = 60
IDLE_SECONDS = 5
UPLOAD_BYTES = 10 * 10**9
Timing = Callable[[], float]


def timings(name: str, title: str, options: Options, target: Target,
            contenders: dict[str, Timing]) -> Figure:
    results = {contender: Series() for contender in contenders if options.wants(contender)}
    for contender in list(results) * options.runs * 3:
        with attempt(contender, results[contender]):
            results[contender].values.append(contenders[contender]() * 1000)
    return Figure(name, title, "ms", "unpinned", target, results)


def fact(name: str, title: str, unit: str, value: float, most: Optional[float] = None) -> Figure:
    return Figure(name, title, unit, "unpinned", Target(most=most), {SUBJECT: Series([value])})


def first_packet(lab: Lab, attach: Callable[[Namespace], object]) -> float:
    guest = lab.namespace()
    start = time.monotonic()
    attach(guest)
    guest.connect(H1.address, 80).close()
    return time.monotonic() - start


def start(name: str, lab: Lab, options: Options) -> Iterator[Figure]:
    yield timings(name, "policyctl run -- true", options, Target(ratio=1), {
        SUBJECT: lambda: timed(lab.host, ["policyctl", "run", "--", "true"], "alice"),
        "pasta": lambda: timed(lab.host, ["pasta", "-q", "--config-net", "true"], "alice")})
    lab.posternd()
    yield timings(name, "add, until the first connection is made", options, Target(ratio=1), {
        SUBJECT: lambda: first_packet(lab, lambda guest: lab.add(
            f"{BY_ADDRESS} --netns {guest.path}")),
        "pasta": lambda: first_packet(lab, lambda guest: lab.host.run(
            pasta_command(guest, JUMBO)).ok())})


def commands(name: str, lab: Lab, options: Options) -> Iterator[Figure]:
    stack = beside_idle(postern(policy=allow_list(8192)), 1000)(lab)
    assert stack.sandbox
    box = stack.sandbox.name
    for title, arguments, most in [
            ("update with 8,192 entries and 1,000 open flows",
             f"update {box} --policy {lab.file(allow_list(8192))}", 50),
            ("check, loading 100,000 entries",
             f"check --policy {lab.file(allow_list(100000))} tcp://{H1.address}:80", 1000),
            ("flows, with 1,000 open", f"flows {box}", None),
            ("show, with 8,192 entries", f"show {box}", None),
            ("stats", f"stats {box}", None)]:
        command = ["policyctl", *arguments.split()]
        yield timings(name, title, options, Target(most=most),
                      {SUBJECT: functools.partial(timed, lab.host, command)})


def decisions(name: str, lab: Lab, options: Options) -> Iterator[Figure]:
    """The policy engine alone: decisions.c."""
    program = plan.SOURCE / "build/tests/bench/decisions"
    runs = [{contender: lab.host.run([program, entries]).json()
             for contender, entries in [(SUBJECT, 100000), ("without", 10)]}
            for _ in range(options.runs)]
    for kind in "address", "name", "lookup", "request":
        series = {contender: Series([run[contender][f"{kind}_ns"] for run in runs])
                  for contender in runs[0]}
        yield Figure(name, f"One {kind} decision under 100,000 entries, against 10", "ns",
                     "unpinned", Target(), series)


def churn(name: str, lab: Lab, _: Options) -> Iterator[Figure]:
    stack = postern(BY_ADDRESS)(lab)
    assert stack.sandbox
    netd = stack.sandbox.pids()["netd"]
    before, made = pss(netd), 0.0
    while made < 20000:
        made += wrk(stack, f"http://{H1.address}/small", 16, True, 1).amount
    time.sleep(SETTLE_SECONDS)
    yield fact(name, "netd's growth after 20,000 short connections", "MB",
               (pss(netd) - before) / MEGABYTE)


def count_upload(sock: socket.socket) -> None:
    with sock.makefile("rb") as stream:
        size = int({name.lower(): value for name, value in read_headers(stream)}["content-length"])
        left, buffer = size, memoryview(bytearray(1 << 20))
        while left and (got := stream.readinto(buffer[:left])):
            left -= got
    send_reply(sock, Reply(b"%d" % (size - left)), True)


def long_upload(name: str, lab: Lab, _: Options) -> Iterator[Figure]:
    sink = f"sink.{H1.domain}"
    lab.world.serve(count_upload, lab.name(sink), 443, tls=lab.ca.issue(sink).context())
    stack = postern(WITH_SECRET)(lab)
    request(stack)
    os.truncate(body := lab.file(""), UPLOAD_BYTES)
    ours = Fleet([stack])
    before = most = ours.megabytes_each()
    curl = stack.guest.start(["curl", "-fsS", "-T", body, "-H", "Expect:", "-H",
                              stack.authorization, f"https://{sink}/"], stdout=subprocess.PIPE)
    while curl.poll() is None:
        most = max(most, ours.megabytes_each())
        time.sleep(0.5)
    assert int(curl.communicate()[0]) == UPLOAD_BYTES, "the upload was cut short"
    yield fact(name, "A sandbox's greatest growth during a 10 GB upload", "MB", most - before)


def wake_ups(pids: Sequence[int]) -> int:
    return sum(int(proc_fields(pid)["voluntary_ctxt_switches"]) for pid in pids)


def request(stack: Stack) -> None:
    assert stack.guest.run(["curl", "-fsS", "--cacert", stack.root(), "-H", stack.authorization,
                            Https(H1).url(stack, "/small")]).ok()


@dataclass
class Fleet:
    stacks: list[Stack]

    def pids(self) -> list[int]:
        return [pid for stack in self.stacks for pid in stack.pids()]

    def megabytes_each(self) -> float:
        return sum(map(pss, self.pids())) / len(self.stacks) / MEGABYTE

    def megabytes_busy(self) -> float:
        """Of one of them, while the rest share its code."""
        stack = self.stacks[0]
        load = stack.guest.start(["wrk", "-t1", "-c16", "-d60", "-H", stack.authorization,
                                  Https(H1).url(stack, "/small")], stdout=subprocess.DEVNULL)
        time.sleep(2)
        assert load.poll() is None, "wrk ended"
        size = Fleet([stack]).megabytes_each()
        stop(load)
        return size


def add_seconds(lab: Lab) -> float:
    with lab.nested() as brief:
        flags = ["--netns", str(brief.namespace().path)]
        start = time.monotonic()
        brief.add(flags)
        seconds = time.monotonic() - start
    return seconds


def fleet(count: int) -> Row:
    def row(name: str, lab: Lab, options: Options) -> Iterator[Figure]:
        def memory(title: str, most: float, value: float) -> Figure:
            return fact(name, f"Memory of one of {count:,} sandboxes, {title}", "MB", value, most)

        ours = Fleet([postern(WITH_SECRET)(lab) for _ in range(count)])
        yield memory("before any traffic", 1, ours.megabytes_each())
        for stack in ours.stacks:
            request(stack)
        pids = ours.pids()
        assert len(pids) == count * (1 + len(DAEMONS)), "not all daemons are up"
        time.sleep(SETTLE_SECONDS)
        yield memory("at rest after a request", 6, ours.megabytes_each())

        time.sleep(KEPT_SECONDS)
        woken, spent = wake_ups(pids), cpu_seconds(pids)
        time.sleep(IDLE_SECONDS)
        yield fact(name, f"Wake-ups of {count:,} idle sandboxes in {IDLE_SECONDS} s", "count",
                   wake_ups(pids) - woken, 0)
        yield fact(name, f"CPU of {count:,} idle sandboxes in {IDLE_SECONDS} s", "ms",
                   (cpu_seconds(pids) - spent) * 1000)
        yield memory("with 16 busy connections", 10, ours.megabytes_busy())
        yield timings(name, f"add, beside {count:,} sandboxes", options, Target(),
                      {SUBJECT: lambda: add_seconds(lab)})
        yield timings(name, f"list of {count:,} sandboxes", options, Target(),
                      {SUBJECT: lambda: timed(lab.host, ["policyctl", "list"])})
    return row


def footprint(name: str, lab: Lab, options: Options) -> Iterator[Figure]:
    builders = {SUBJECT: postern(WITH_SECRET), "pasta+nginx": proxied(pasta(JUMBO), nginx, H1),
                "slirp4netns+nginx": proxied(slirp4netns(JUMBO), nginx, H1)}
    results = {contender: Series() for contender in builders if options.wants(contender)}
    for contender, series in results.items():
        with attempt(contender, series):
            stacks = [builders[contender](lab) for _ in range(20)]
            for stack in stacks:
                request(stack)
            series.values.append(Fleet(stacks).megabytes_each())
    yield Figure(name, "Memory of one of 20 sandboxes, after a request", "MB", "unpinned", Target(),
                 results)


ROWS: dict[str, Row] = {"start": start, "commands": commands, "decisions": decisions,
                        "churn": churn, "long-upload": long_upload, "memory": footprint,
                        "fleet-200": fleet(200), "fleet-1000": fleet(1000)}
