"""The system calls that Python 3.11 lacks, and what /proc says about a process."""
import ctypes
import os
import signal
import time
from pathlib import Path
from typing import Iterable

CLONE_NEWNS = 0x00020000
CLONE_NEWUTS = 0x04000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000
PR_SET_PDEATHSIG = 1

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int, call: str) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{call}: {os.strerror(ctypes.get_errno())}")


def unshare_all() -> None:
    flags = CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWPID | CLONE_NEWNET
    check(libc.unshare(flags), "unshare")


def join_network(fd: int) -> None:
    """Moves the calling thread alone."""
    check(libc.setns(fd, CLONE_NEWNET), "setns")


def die_with_parent() -> None:
    check(libc.prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL)), "prctl")


def proc_fields(pid: int, file: str = "status") -> dict[str, str]:
    """A file of "Name: value" lines under /proc/PID, such as status or smaps_rollup."""
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def alive(pid: int) -> bool:
    try:
        return proc_fields(pid)["State"][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def pss(pid: int) -> int:
    """The process's share of memory, in bytes."""
    return int(proc_fields(pid, "smaps_rollup")["Pss"].split()[0]) * 1024


def cpu_seconds(pids: Iterable[int]) -> float:
    # The clock of a process, as clock_getcpuclockid(3) numbers it.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)
