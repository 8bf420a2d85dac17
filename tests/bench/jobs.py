"""Two whole jobs, with real clients, for which nothing was tuned."""
import collections
import fcntl
import functools
import os
import random
import select
import shutil
import struct
import tempfile
import threading
import time
import zipfile
from pathlib import Path
from typing import Callable, Iterator

from lab import Lab, Namespace, plan

from .loads import Https, Load, Work, timed
from .measure import Figure, Options, Row
from .stacks import Stack
from .world import H2, ROOT

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454ca, 0x0001, 0x1000
DELAY_MS = 20
FILES = 2000
PACKAGES = [f"package{number}" for number in range(50)]


@functools.cache
def publish_packages() -> None:
    for name in PACKAGES:
        folder, wheel_name = ROOT / "simple" / name, f"{name}-1-py3-none-any.whl"
        folder.mkdir(parents=True)
        (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{wheel_name}">1</a>')
        with zipfile.ZipFile(folder / wheel_name, "w") as wheel:
            wheel.writestr(f"{name}.py", f"# {random.Random(name).randbytes(10000).hex()}")
            for file, text in [("METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"),
                               ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"),
                               ("RECORD", "")]:
                wheel.writestr(f"{name}-1.dist-info/{file}", text)


def publish_repository(lab: Lab) -> None:
    if (tree := ROOT / "repository").exists():
        return
    tree.mkdir()
    for number in range(FILES):
        (tree / f"{number}.py").write_text(random.Random(number).randbytes(10000).hex())
    lab.host.run("git init -q && git add . && git -c user.name=a -c user.email=a@example.com "
                 "commit -qm all && git repack -qad && git update-server-info", cwd=tree).ok()


def job(publish: Callable[[Lab], None], command: Callable[[Stack], list[str]], files: int) -> Load:
    """The command's last argument, added here, is the folder that it fills."""
    def prove(stack: Stack) -> None:
        publish(stack.lab)
        Https(H2).prove(stack)

    def run(stack: Stack, _: int) -> Work:
        folder = Path(tempfile.mkdtemp(dir=stack.lab.tmp))
        seconds = timed(stack.guest, [*command(stack), folder])
        assert len(list(folder.glob("*.py"))) == files, "files are missing"
        shutil.rmtree(folder)
        return Work(1, seconds)
    return Load("job", prove, run)


def git_clone() -> Load:
    return job(publish_repository, lambda stack: [
        "env", f"GIT_SSL_CAINFO={stack.root()}", "git", "-c",
        f"http.extraHeader={stack.authorization}", "clone", "-q",
        stack.url(H2, "/key/repository/.git")], FILES)


def pip_install() -> Load:
    return job(lambda _: publish_packages(), lambda stack: [
        "/usr/bin/python3", "-m", "pip", "--isolated", "--disable-pip-version-check", "install",
        "--no-cache-dir", "--no-compile", "--cert", stack.root(), "--index-url",
        stack.url(H2, "/simple"), *PACKAGES, "--target"], len(PACKAGES))


def open_tun(where: Namespace) -> int:
    with where.enter():
        tun = os.open("/dev/net/tun", os.O_RDWR)
    where.cleanup.callback(os.close, tun)
    fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", b"far", IFF_TUN | IFF_NO_PI))
    where.run("ip link set far up && "
              "sysctl -w net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.far.rp_filter=0").ok()
    return tun


def delay_line(source: int, sink: int, done: threading.Event) -> None:
    waiting: collections.deque[tuple[float, bytes]] = collections.deque()
    while not done.is_set():
        pause = waiting[0][0] - time.monotonic() if waiting else 0.1
        if pause <= 0:
            os.write(sink, waiting.popleft()[1])
        elif select.select([source], [], [], pause)[0]:
            waiting.append((time.monotonic() + DELAY_MS / 1000, os.read(source, 65536)))


def delayed(row: Row) -> Row:
    """Holds up each packet to the origin. Not every kernel has netem, so a thread does it."""
    def far(name: str, lab: Lab, options: Options) -> Iterator[Figure]:
        done = threading.Event()
        line = threading.Thread(target=delay_line,
                                args=[open_tun(lab.host), open_tun(lab.world), done])
        line.start()
        lab.callback(line.join)
        lab.callback(done.set)
        lab.host.run(f"ip route add {H2.address} dev far src {plan.HOST}").ok()
        yield from row(name, lab, options)
    return far
