"""Looking into a live process of the lab, as a debugger would."""
import contextlib
import ctypes
import os
import signal
from pathlib import Path
from typing import Iterator, Mapping

from .kernel import check, libc
from .waiting import wait_for

SINGLESTEP, GETREGS, SETREGS, DETACH, SEIZE, INTERRUPT = 9, 12, 13, 17, 0x4206, 0x4207
ALL_CHILDREN = 0x40000000
# x86-64: system calls, and places in struct user_regs_struct.
CALLS = {"close": 3, "socket": 41, "execve": 59}
RAX, RDX, RSI, RDI, ORIG_RAX, RIP = 10, 12, 13, 14, 15, 16
SYSCALL_INSTRUCTION_BYTES = 2
Registers = ctypes.c_long * 27


def regions(pid: int) -> Iterator[bytes]:
    """Everything mapped, whether or not the process may read it or a core dump would hold it."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
            if not line.split()[-1].startswith("[v"):
                yield os.pread(memory.fileno(), end - start, start)


def search(pid: int, needles: Mapping[str, bytes]) -> set[str]:
    """The names of the needles that are in the process's memory."""
    return {name for region in regions(pid) for name, needle in needles.items() if needle in region}


def sealed_files(pid: int) -> Iterator[bytes]:
    for path in Path(f"/proc/{pid}/fd").iterdir():
        # It may close a descriptor meanwhile.
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(path).startswith("/memfd:"):
                yield path.read_bytes()


def ptrace(request: int, pid: int, data: object = None) -> None:
    check(libc.ptrace(request, pid, None, data), "ptrace")


def stop_in_a_call(pid: int) -> "ctypes.Array[ctypes.c_long] | None":
    registers = Registers()
    ptrace(SEIZE, pid)
    ptrace(INTERRUPT, pid)
    os.waitpid(pid, ALL_CHILDREN)
    ptrace(GETREGS, pid, registers)
    if registers[ORIG_RAX] >= 0:
        return registers
    ptrace(DETACH, pid)
    return None


def make_call(pid: int, call: str, first: int = 0, second: int = 0) -> "int | signal.Signals":
    """Has the process make one system call. Returns the result, or the signal that killed it."""
    assert os.uname().machine == "x86_64", "this knows the registers of x86-64 only"
    saved = wait_for(lambda: stop_in_a_call(pid), "the process to wait")
    registers = Registers(*saved)
    registers[RIP] -= SYSCALL_INSTRUCTION_BYTES
    registers[ORIG_RAX], registers[RAX] = -1, CALLS[call]
    registers[RDI], registers[RSI], registers[RDX] = first, second, 0
    ptrace(SETREGS, pid, registers)
    ptrace(SINGLESTEP, pid)
    status = os.waitpid(pid, ALL_CHILDREN)[1]
    if os.WIFSIGNALED(status):
        return signal.Signals(os.WTERMSIG(status))
    ptrace(GETREGS, pid, registers)
    ptrace(SETREGS, pid, saved)
    ptrace(DETACH, pid)
    return int(registers[RAX])
