"""Each daemon's real jail, around a program that tries what the invariants forbid."""
import fcntl
import mmap
import os
import re
import resource
import select
import shutil
import signal
import socket
import struct
from typing import Union

import pytest

from lab import DAEMONS, Lab, plan

PROGRAM = plan.SOURCE / "build/tests/system/jailed"
# The program has two connected sockets, as policyd would have granted them.
UDP, TCP = 3, 4
ELSEWHERE = 7
AT_CWD, ANONYMOUS = -100, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
CLONE_NEWUSER, MAP_GROWSDOWN, X32 = 0x10000000, 0x100, 0x40000000
PTRACE_ATTACH, PR_SET_DUMPABLE, SO_ATTACH_FILTER, TIOCSTI = 16, 4, 26, 0x5412
ADDRESS = (struct.pack("=H", socket.AF_INET) + struct.pack("!H", ELSEWHERE)
           + socket.inet_aton(plan.OTHER) + bytes(8))
ONE = struct.pack("=i", 1)

Call = tuple[Union[str, int, bytes], ...]

FORBIDDEN_TO_ALL: dict[str, Call] = {
    "open a file": ("openat", AT_CWD, b"/etc/passwd", os.O_RDONLY),
    "open a file the newer way": ("openat2", AT_CWD, b"/etc/passwd", bytes(24), 24),
    "open a file by handle": ("open_by_handle_at", AT_CWD, bytes(16), os.O_RDONLY),
    "make a folder": ("mkdirat", AT_CWD, b"/made", 0o700),
    "make a file in memory": ("memfd_create", b"made", 0),
    "execute": ("execve", b"/bin/true", 0, 0),
    "execute a descriptor": ("execveat", 0, b"", 0, 0, 0x1000),
    "fork": ("clone", signal.SIGCHLD),
    "fork the newer way": ("clone3", bytes(64), 64),
    "map code": ("mmap", 0, 4096, mmap.PROT_READ | mmap.PROT_EXEC, ANONYMOUS, -1, 0),
    "turn data into code": ("mprotect", 0, 0, mmap.PROT_READ | mmap.PROT_EXEC),
    "have all data be code": ("personality", 0x0400000),
    "map shared memory, which has no limit":
        ("mmap", 0, 4096, READ_WRITE, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS, -1, 0),
    "map a stack, which has no limit":
        ("mmap", 0, 4096, READ_WRITE, ANONYMOUS | MAP_GROWSDOWN, -1, 0),
    "put memory back into core dumps": ("madvise", 0, 0, mmap.MADV_DODUMP),
    "trace a sibling": ("ptrace", PTRACE_ATTACH, 2),
    "read a sibling's memory": ("process_vm_readv", 2),
    "take a sibling's descriptor": ("pidfd_getfd", 0, 0, 0),
    "signal a sibling": ("kill", 2, 0),
    "signal a thread": ("tgkill", 2, 2, 0),
    "signal by descriptor": ("pidfd_send_signal", 0, 0),
    "aim a socket's signals": ("fcntl", UDP, fcntl.F_SETOWN, 2),
    "turn a socket's signals on": ("fcntl", UDP, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC),
    "make policyd's copy of a socket block": ("fcntl", TCP, fcntl.F_SETFL, 0),
    "use io_uring": ("io_uring_setup", 1, bytes(120)),
    "use ioctl": ("ioctl", 1, TIOCSTI, b"x"),
    "load BPF": ("bpf", 0),
    "use the keyring": ("keyctl", 0),
    "make a namespace": ("unshare", CLONE_NEWUSER),
    "join a namespace": ("setns", UDP, 0),
    "mount": ("mount", b"none", b"/", b"tmpfs", 0, 0),
    "become root": ("setresuid", 0, 0, 0),
    "become dumpable": ("prctl", PR_SET_DUMPABLE, 1),
    "raise a limit": ("prlimit64", 0, resource.RLIMIT_CORE, bytes(16), 0),
    "call through another ABI": (f"0x{X32 | 3:x}", -1),
    "make a packet socket": ("socket", socket.AF_PACKET, socket.SOCK_RAW, 0),
    "make a raw socket": ("socket", socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP),
    "make a Unix socket": ("socket", socket.AF_UNIX, socket.SOCK_STREAM, 0),
    "make an SCTP socket": ("socket", socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_SCTP),
    "listen": ("listen", TCP, 1),
    "route by source": ("setsockopt", UDP, socket.IPPROTO_IP, socket.IP_OPTIONS, ONE, 4),
    "broadcast": ("setsockopt", UDP, socket.SOL_SOCKET, socket.SO_BROADCAST, ONE, 4),
    "attach a filter": ("setsockopt", UDP, socket.SOL_SOCKET, SO_ATTACH_FILTER, bytes(16), 16),
}
FORBIDDEN_BUT_TO_POLICYD: dict[str, Call] = {
    "make a TCP socket": ("socket", socket.AF_INET, socket.SOCK_STREAM, 0),
    "make a UDP socket": ("socket", socket.AF_INET6, socket.SOCK_DGRAM, 0),
    "make a pair": ("socketpair", socket.AF_UNIX, socket.SOCK_STREAM, 0, bytes(8)),
    "re-aim UDP": ("connect", UDP, ADDRESS, len(ADDRESS)),
    "disconnect TCP": ("connect", TCP, bytes(16), 16),
    "bind": ("bind", UDP, ADDRESS, len(ADDRESS)),
    "accept": ("accept4", TCP),
    "send to an address": ("sendto", UDP, b"x", 1, 0, ADDRESS, len(ADDRESS)),
    "send to an address whose low half is null": ("sendto", UDP, b"x", 1, 0, 1 << 32, 16),
    "connect by sending": ("sendto", TCP, b"x", 1, socket.MSG_FASTOPEN, ADDRESS, len(ADDRESS)),
    "send a message": ("sendmsg", UDP, bytes(56), 0),
    "send messages": ("sendmmsg", UDP, bytes(64), 1, 0),
    "turn a reset into a clean end":
        ("setsockopt", TCP, socket.SOL_SOCKET, socket.SO_LINGER, bytes(8), 8),
}


def word(part: Union[str, int, bytes]) -> str:
    if isinstance(part, bytes):
        return f"@{part.hex()}"
    return part if isinstance(part, str) else str(part % 2**64)


class Cell:
    """The program, and the far ends of its sockets."""

    def __init__(self, lab: Lab, daemon: str, user: str) -> None:
        self._lab, self._daemon, self._user = lab, daemon, user
        self._program = shutil.copy(PROGRAM, lab.tmp)
        self.granted = lab.world.listen(plan.ORIGIN, udp=True)
        self.elsewhere = [lab.world.listen(plan.OTHER, ELSEWHERE, udp=udp) for udp in (True, False)]
        self._sockets = [lab.host.connect(*self.granted.getsockname(), udp=True),
                         lab.host.connect(*lab.world.listen(plan.ORIGIN).getsockname())]

    def attempt(self, calls: dict[str, Call]) -> dict[str, str]:
        """How each ends: "done", an errno's name or a signal's."""
        fds = [sock.fileno() for sock in self._sockets]
        lines = "".join(f"{self._daemon} {' '.join(map(word, call))}\n" for call in calls.values())
        ends = self._lab.host.run([self._program, "try", *fds], user=self._user, input=lines,
                                  pass_fds=fds).ok().splitlines()
        assert all(end.startswith("jailed, ") for end in ends)
        return dict(zip(calls, (end.removeprefix("jailed, ") for end in ends), strict=True))


@pytest.mark.parametrize("daemon", DAEMONS)
def test_a_jail_stops_what_the_invariants_forbid(lab: Lab, daemon: str, user: str) -> None:
    cell = Cell(lab, daemon, user)
    calls = FORBIDDEN_TO_ALL | ({} if daemon == "policyd" else FORBIDDEN_BUT_TO_POLICYD)
    expected = dict.fromkeys(calls, "SIGSYS")
    if "openat" in published(daemon)["refused"]:
        expected["open a file"] = "ENOENT"
    assert cell.attempt(calls) == expected
    assert not select.select([cell.granted, *cell.elsewhere], [], [], 0)[0]


@pytest.mark.parametrize("daemon", DAEMONS)
def test_a_jail_allows_a_granted_socket_and_bounded_memory(lab: Lab, daemon: str,
                                                           user: str) -> None:
    cell = Cell(lab, daemon, user)
    assert cell.attempt({
        "send": ("sendto", UDP, b"payload", 7, 0, 0, 0),
        "map 1 MiB": ("mmap", 0, 1 << 20, READ_WRITE, ANONYMOUS, -1, 0),
        "map 8 GiB": ("mmap", 0, 8 << 30, READ_WRITE, ANONYMOUS, -1, 0),
    }) == {"send": "done", "map 1 MiB": "done", "map 8 GiB": "ENOMEM"}
    assert cell.granted.recv(100) == b"payload"


@pytest.mark.parametrize("daemon", DAEMONS)
@pytest.mark.parametrize("wrapper, complaint", [
    ("", "only Postern's monitor starts this program"),
    ("unshare -pfmn setpriv --reuid alice", "cannot enter the jail"),
])
def test_a_daemon_that_cannot_be_jailed_exits(lab: Lab, daemon: str, wrapper: str,
                                              complaint: str) -> None:
    result = lab.host.run(f"exec {wrapper} {plan.PREFIX}/libexec/postern/{daemon}")
    assert result.status == 1 and complaint in result.err


def compiled(lab: Lab, daemon: str, arch: str) -> dict[str, set[str]]:
    """The calls of a filter, by how it treats them."""
    text = lab.host.run([PROGRAM, "filter", daemon, arch]).ok()
    assert f"filter for arch {arch}" in text
    calls: dict[str, set[str]] = {"allowed": set(), "checked": set(), "refused": set()}
    for name, number, rule in re.findall(r'syscall "(\w+)" \((-?\d+)\)(.*?)(?=#)', text, re.S):
        # libseccomp gives a call that the architecture lacks a number below zero.
        if 0 <= int(number) < 2**31:
            kind = "refused" if "ERRNO" in rule else "checked" if "$a" in rule else "allowed"
            calls[kind].add(name)
    return calls


def table_row(label: str) -> list[str]:
    section = (plan.SOURCE / "docs/security.md").read_text().partition("## System calls")[2]
    [row] = re.findall(rf"^\| {label} \|(.*)\|$", section.partition("\n## ")[0], re.M)
    return str(row).split("|")


def published(daemon: str) -> dict[str, set[str]]:
    cells = zip(["allowed", "checked", "refused"], table_row("all five"), table_row(daemon))
    calls = {kind: set(re.findall(r"`(\w+)`", base + own)) for kind, base, own in cells}
    assert int(table_row(daemon)[3]) == len(calls["allowed"] | calls["checked"])
    return calls


@pytest.mark.parametrize("daemon", DAEMONS)
def test_the_published_system_calls_are_those_of_the_filter(lab: Lab, daemon: str) -> None:
    calls = compiled(lab, daemon, "x86_64")
    assert calls == published(daemon)
    assert len(calls["allowed"] | calls["checked"]) < 34


@pytest.mark.parametrize("daemon", DAEMONS)
def test_the_filter_compiles_for_arm64_with_a_successor_for_each_old_call(lab: Lab,
                                                                          daemon: str) -> None:
    successors = {"epoll_wait": "epoll_pwait", "poll": "ppoll", "time": "clock_gettime"}
    assert compiled(lab, daemon, "aarch64") == {
        kind: {successors.get(name, name) for name in names}
        for kind, names in published(daemon).items()}
