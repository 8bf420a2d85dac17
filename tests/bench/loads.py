"""The work. A load first proves that a stack carries its traffic intact; then it can be timed."""
import functools
import re
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Callable, Optional

from lab import Namespace, plan, stop, wait_for
from lab.kernel import cpu_seconds
from lab.namespace import Command, Words

from .stacks import Stack
from .world import (BULK_PORT, H1, NAME_COUNT, SAMPLE, SAMPLE_BYTES, SMALL_BYTES, UDP_PORT, Site)

GRACE = 15
GIGABIT = 1e9 / 8


@dataclass
class Work:
    amount: float
    seconds: float
    # The broker's CPU, if only a part of the run counts.
    cpu: Optional[float] = None


@dataclass
class Load:
    unit: str
    prove: Callable[[Stack], object]
    run: Callable[[Stack, int], Work]


def found(pattern: str, text: str) -> list[float]:
    match = re.search(pattern, text)
    assert match, f"no {pattern!r} in: {text}"
    return [float(group) for group in match.groups()]


def timed(where: Namespace, command: Command, user: str = "root") -> float:
    start = time.monotonic()
    where.run(command, user=user).ok()
    return time.monotonic() - start


def prove_url(stack: Stack, base: str, up: bool = False, options: Words = ()) -> None:
    """A short reply is right, and 8 MiB come down unchanged, or go up and come back so."""
    def fetch(path: str, *more: str) -> bytes:
        result = stack.guest.run(["curl", "-fsS", "-m", GRACE, "-H", stack.authorization,
                                  *options, *more, base + path])
        assert result.status == 0, f"{path}: {result.err}"
        return result.data

    wait_for(lambda: stack.guest.run(["curl", "-m1", base + "/small"]).status not in (7, 28),
             "the link", GRACE)
    assert fetch("/small") == b"x" * SMALL_BYTES, "a short reply is wrong"
    sample = fetch("/mirror", "--data-binary", f"@{SAMPLE}") if up else fetch("/sample")
    assert sample == SAMPLE.read_bytes(), "a transfer is corrupt"


def plain(host: str) -> str:
    return f"http://[{host}]" if ":" in host else f"http://{host}"


def iperf3(server: Namespace, client: Namespace, host: str, port: int, reverse: bool,
           seconds: int) -> Work:
    """A fresh server each time, since a stalled peer can leave one busy for good."""
    process = server.server(["iperf3", "-s", "-p", BULK_PORT], BULK_PORT,
                            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        report = client.run(["iperf3", "-J", "-c", host, "-p", port, "-t", seconds,
                             *(["-R"] if reverse else [])], timeout=seconds + GRACE).json()
    finally:
        stop(process)
    assert "error" not in report, report["error"]
    received = report["end"]["sum_received"]
    return Work(received["bytes"] / GIGABIT, received["seconds"])


def tcp_bulk(host: str, down: bool) -> Load:
    return Load("Gbit", lambda stack: prove_url(stack, plain(host), not down),
                lambda stack, seconds: iperf3(stack.lab.world, stack.guest, host, BULK_PORT, down,
                                              seconds))


def published_bulk(local: bool) -> Load:
    def run(stack: Stack, seconds: int) -> Work:
        client, host = (stack.lab.host, "127.0.0.1") if local else (stack.lab.world, plan.HOST)
        return iperf3(stack.guest, client, host, stack.published_port, True, seconds)
    return Load("Gbit", lambda stack: prove_url(stack, plain(H1.address)), run)


WRK_REPORT = """
function done(s)
    local e = s.errors
    print(string.format("RESULT %d %d %d %d", s.requests, s.duration, s.bytes,
                        e.connect + e.read + e.write + e.status))
end
"""


def wrk(stack: Stack, url: str, connections: int, close: bool, seconds: int) -> Work:
    output = stack.guest.run(["wrk", "-t1", "-c", connections, "-d", seconds, "--timeout", GRACE,
                              "-s", stack.lab.file(WRK_REPORT, "report.lua"),
                              "-H", stack.authorization,
                              *(["-H", "Connection: close"] if close else []), url]).ok()
    requests, microseconds, size, errors = found(r"RESULT (\d+) (\d+) (\d+) (\d+)", output)
    assert not errors and size > requests * SMALL_BYTES > 0, output
    return Work(requests, microseconds / 1e6)


def tcp_requests(connections: int, close: bool = False, host: str = H1.address) -> Load:
    return Load("connection" if close else "request", lambda stack: prove_url(stack, plain(host)),
                lambda stack, seconds: wrk(stack, plain(host) + "/small", connections, close,
                                           seconds))


def h2load(stack: Stack, url: str, h2: bool, options: Words, seconds: int) -> tuple[float, float]:
    """Returns the number of replies and the bytes of their bodies."""
    output = stack.guest.run(["h2load", "-D", seconds, "-H", stack.authorization, *options,
                              *([] if h2 else ["--h1"]), url], timeout=seconds + GRACE).ok()
    done, failed = found(r"(\d+) succeeded, (\d+) failed", output)
    assert not failed and " 0 3xx, 0 4xx, 0 5xx" in output, output
    assert f"protocol: {'h2' if h2 else 'http/1.1'}" in output, output
    return done, found(r"\((\d+)\) data", output)[0]


def requests_served() -> float:
    with urllib.request.urlopen(f"{plain(H1.address)}/status") as status:
        return found(r"requests\s+\d+ \d+ (\d+)", status.read().decode())[0]


def once_connected(stack: Stack, connections: int, seconds: int,
                   client: Callable[[int], object]) -> Work:
    """Leaves out the handshakes, which would weigh on a short run. The origin does the counting."""
    warm_up, pids = 1 + connections // 100, stack.pids()
    readings = []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client, warm_up + seconds)
        for pause in warm_up - 0.1, seconds:
            time.sleep(pause)
            readings.append((requests_served(), time.monotonic(), cpu_seconds(pids)))
        running.result()
    return Work(*(last - first for first, last in zip(*readings)))


@dataclass
class Https:
    """Loads over TLS. With `key`, the origin refuses any request that lacks the real key."""
    site: Site
    h2: bool = False
    key: bool = True

    def url(self, stack: Stack, path: str = "") -> str:
        return stack.url(self.site, f"/key{path}" if self.key else path)

    def prove(self, stack: Stack, up: bool = False) -> None:
        prove_url(stack, self.url(stack), up, ["--http2" if self.h2 else "--http1.1"])

    def requests(self, connections: int) -> Load:
        def client(stack: Stack, seconds: int) -> None:
            url = self.url(stack, "/small")
            if self.h2:
                done, size = h2load(stack, url, True, ["-c", connections], seconds)
                assert size >= done * SMALL_BYTES > 0, "replies are short"
            else:
                wrk(stack, url, connections, False, seconds)
        return Load("request", self.prove, lambda stack, seconds: once_connected(
            stack, connections, seconds, functools.partial(client, stack)))

    def connections(self) -> Load:
        return Load("connection", self.prove,
                    lambda stack, seconds: wrk(stack, self.url(stack, "/small"), 8, True, seconds))

    def download(self) -> Load:
        def run(stack: Stack, seconds: int) -> Work:
            return Work(h2load(stack, self.url(stack, "/big"), self.h2, [], seconds)[1] / GIGABIT,
                        seconds)
        return Load("Gbit", self.prove, run)

    def upload(self) -> Load:
        def run(stack: Stack, seconds: int) -> Work:
            done = h2load(stack, self.url(stack, "/sink"), self.h2, ["-d", SAMPLE], seconds)[0]
            return Work(done * SAMPLE_BYTES / GIGABIT, seconds)
        return Load("Gbit", lambda stack: self.prove(stack, True), run)

    def many_names(self) -> Load:
        def run(stack: Stack, _: int) -> Work:
            urls = self.url(stack, "/small").replace("//n0.", f"//n[0-{NAME_COUNT - 1}].")
            command = ["curl", "-fsS", "--cacert", stack.root(), "-H", stack.authorization, urls]
            start = time.monotonic()
            assert stack.guest.run(command).ok() == "x" * SMALL_BYTES * NAME_COUNT
            return Work(NAME_COUNT, time.monotonic() - start)
        return Load("request", self.prove, run)


def datagrams(unit: str, server: Callable[[Stack], tuple[str, int]]) -> Load:
    """dnsperf, with 32 queries in flight."""
    def prove(stack: Stack) -> None:
        address, port = server(stack)
        answer = stack.guest.run(["dig", "+short", f"@{address}", "-p", port, H1.name]).ok()
        assert answer.strip() == H1.address, answer

    def run(stack: Stack, seconds: int) -> Work:
        address, port = server(stack)
        output = stack.guest.run(["dnsperf", "-s", address, "-p", port, "-l", seconds, "-q32",
                                  "-t1", "-d", stack.lab.file(f"{H1.name} A\n", "queries")]).ok()
        return Work(found(r"Response codes: +NOERROR (\d+) \(100.00%\)", output)[0], seconds)
    return Load(unit, prove, run)


def udp_exchanges() -> Load:
    return datagrams("exchange", lambda _: (H1.address, UDP_PORT))


def cached_lookups() -> Load:
    return datagrams("lookup", lambda stack: (stack.gateway, stack.dns_port))
