"""A peer's role comes from its socket: a mock of each daemon sends what that role may not."""
import contextlib
import os
from typing import Iterator

import pytest

from lab import Lab
from mocks import FRAME, Channel, Mock, Takeover, frame, message_types, wake

FLAGS = "--net-rule allow@api.example.com --secret KEY@api.example.com"
ENV = {"KEY": "sk-real-5be0c1d27a"}
WORKERS = ["netd", "dnsd", "tlsd", "secretd"]

ANY_WORKER = "Applied Counts Notice Release Sync"
# Who may send what to whom. Nothing else may pass, and only policyd may speak to the monitor.
TO_POLICYD = {
    "netd": f"{ANY_WORKER} Detached NeedLink OpenFlow",
    "dnsd": f"{ANY_WORKER} CachedLookup CheckLookup ReportAnswer",
    "tlsd": f"{ANY_WORKER} Dial Identify NeedLink Relayed RequestRecord SignLeaf Violation",
    "secretd": f"{ANY_WORKER} Dial Leaf RequestRecord Violation",
}
FROM_POLICYD = {
    "monitor": "Accepted Detached NeedResolvers NeedSyslog Settled StartDaemon StopDaemon "
               "Terminate",
    "netd": "Grant Handover InboundFlow Link NetdConfig Revoke Sync",
    "dnsd": "AnswerVerdict DnsdConfig GuestStream Link LookupVerdict Revoke Sync",
    "tlsd": "Grant GuestStream Identified Leaf Link OriginSpoke Revoke Sync",
    "secretd": "Grant Link Revoke SignLeaf Sync",
}
# Each refusal costs a daemon's life. The quick run sends those that would gain the most.
WORST = ("AddVault Attach CaKey Configure Dial Leaf OpenFlow PutPort ReportAnswer Resolvers "
         "SetFloor SignLeaf StartDaemon Update")
every_message = pytest.mark.parametrize("whole", [
    pytest.param(False, id="worst"), pytest.param(True, id="all", marks=pytest.mark.slow)])


def forbidden(allowed: str, whole: bool) -> list[str]:
    return sorted(set(message_types() if whole else WORST.split()) - set(allowed.split()))


def lives(lab: Lab, daemon: str) -> Iterator[Mock]:
    """One mock after another. A restart keeps the monitor's back-off short."""
    takeover = Takeover(lab, daemon)
    guest = lab.guest(FLAGS, env=ENV)
    while True:
        wake(guest, daemon)
        mock = takeover.next()
        yield mock
        mock.exit()
        guest.ctl("restart").ok()


def is_refused(lab: Lab, channel: Channel, data: bytes, reason: str,
               fds: tuple[int, ...] = ()) -> None:
    lab.syslog.clear()
    with contextlib.suppress(BrokenPipeError):
        channel.write(data, fds)
    channel.wait_closed()
    lab.syslog.wait(lambda record: reason in record["reason"], event="process")


@every_message
@pytest.mark.parametrize("daemon", WORKERS)
def test_policyd_drops_a_daemon_for_another_roles_message(lab: Lab, daemon: str,
                                                          whole: bool) -> None:
    for kind, mock in zip(forbidden(TO_POLICYD[daemon], whole), lives(lab, daemon)):
        is_refused(lab, mock.policyd, frame(kind, b""), f'{daemon} may not send "{kind}"')


@every_message
@pytest.mark.parametrize("daemon", WORKERS)
def test_the_monitor_hears_nothing_from_a_daemon_but_policyd(lab: Lab, daemon: str,
                                                             whole: bool) -> None:
    for kind, mock in zip(forbidden("", True) if whole else ["StartDaemon", "Update"],
                          lives(lab, daemon)):
        is_refused(lab, mock.monitor, frame(kind, b""), f'{daemon} may not send "{kind}"')


def test_a_broken_frame_closes_the_channel(lab: Lab) -> None:
    null = os.open("/dev/null", os.O_RDONLY)
    lab.callback(os.close, null)
    rows = [
        (FRAME.pack(2**32 - 1, 2**32 - 1, 0, 0), (), "got 8589934590, max 262144"),
        (FRAME.pack(262145, 0, 0, 0), (), "got 262145, max 262144"),
        (frame("Open\nFlow", b""), (), r'may not send "Open\u000aFlow"'),
        (frame("OpenFlow", b"\xff\xff"), (), "bad OpenFlow"),
        (frame("OpenFlow", b""), (), "bad OpenFlow"),
        (frame("Applied", b"\x08\x7f"), (), "bad Applied"),
        (frame("Notice", b"", n_fds=1), (), "lacks its descriptors"),
        (frame("Notice", b""), (null,) * 100, "too many descriptors"),
    ]
    for (data, fds, reason), mock in zip(rows, lives(lab, "netd")):
        is_refused(lab, mock.policyd, data, reason, fds)


@every_message
def test_the_monitor_drops_a_policyd_for_another_roles_message(lab: Lab, whole: bool) -> None:
    takeover = Takeover(lab, "policyd")
    guest = lab.guest(FLAGS, env=ENV)
    for kind in forbidden(FROM_POLICYD["monitor"], whole):
        mock = takeover.next()
        mock.monitor.write(frame(kind, b""))
        mock.monitor.wait_closed()
        mock.exit()
        words = takeover.next().monitor.expect("Happened", admin=False).body.text.decode()
        assert f'policyd may not send "{kind}"' in words
        guest.ctl("restart").ok()


@every_message
def test_a_daemon_exits_when_policyd_sends_another_roles_message(lab: Lab, whole: bool) -> None:
    """Above all, policyd can bring secretd no policy, roots or key."""
    for kind, mock in zip(forbidden("", whole), lives(lab, "policyd")):
        daemons = [name for name in WORKERS if kind not in FROM_POLICYD[name].split()]
        for daemon in daemons:
            mock.start_daemon(daemon).write(frame(kind, b""))
        for _ in daemons:
            words = mock.monitor.expect("Happened", admin=False).body.text.decode()
            assert "exited with status 1" in words and rf'policyd may not send \"{kind}\"' in words
