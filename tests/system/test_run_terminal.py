"""policyctl run: signals, job control and the exit status are as if the command ran directly."""
import os
import re
import select
import signal
import subprocess

import pytest

from lab import Lab, proc_fields, wait_for

# Names each signal that arrives, as often as it does: two of these could merge, but not across
# the round trips that the tests make.
LISTENER = """
import signal
watched = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGRTMIN,
           signal.SIGRTMAX}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print("listening", flush=True)
while (number := signal.sigwait(watched)) != signal.SIGRTMAX:
    print("got", int(number), flush=True)
"""


class Terminal:
    """An interactive bash on a pseudo-terminal."""

    def __init__(self, lab: Lab, user: str = "root") -> None:
        self.master, slave = os.openpty()
        lab.callback(os.close, self.master)
        lab.host.start(["setsid", "-w", "-c", "bash", "--norc", "--noediting", "-i"], user=user,
                       env={"PS1": "outer> ", "TERM": "dumb", "HISTFILE": ""},
                       stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)
        self.unread = ""
        self.expect("outer> ")
        self.say("stty -echo; set -b\n", "outer> ")

    def expect(self, pattern: str) -> str:
        """All up to the end of the next match."""
        while not (match := re.search(pattern, self.unread)):
            assert select.select([self.master], [], [], 20)[0], f"no {pattern} in {self.unread!r}"
            self.unread += os.read(self.master, 4096).decode()
        seen, self.unread = self.unread[:match.end()], self.unread[match.end():]
        return seen

    def say(self, keys: str, pattern: str) -> str:
        os.write(self.master, keys.encode())
        return self.expect(pattern)

    def status(self) -> int:
        return int(self.say("echo status=$?\n", r"status=\d+\s+outer> ").split("=")[-1].split()[0])


@pytest.mark.parametrize("command, status", [
    (["true"], 0), (["sh", "-c", "exit 42"], 42), (["no-such-program"], 127), (["/etc"], 126),
    (["sh", "-c", "kill -TERM $$"], -signal.SIGTERM), (["sh", "-c", "kill -KILL $$"], -9),
    (["sh", "-c", "(exit 3 &); sleep 600 & exit 4"], 4),
])
def test_run_ends_as_its_command_did(lab: Lab, command: list[str], status: int) -> None:
    assert lab.run("", command).status == status


def test_pipes_carry_data_and_break_as_usual(lab: Lab) -> None:
    result = lab.host.run(["bash", "-c", "echo in | policyctl run -- sh -c 'cat; exec yes' | "
                                         "head -2; echo ${PIPESTATUS[1]}"])
    assert (result.out, result.err) == ("in\ny\n141\n", "")


def test_closed_streams_stay_closed(lab: Lab) -> None:
    check = "for n in 0 1 2; do test -e /proc/self/fd/$n && exit 1; done; "
    lab.host.run(f"policyctl run --net public -- sh -c '{check} curl -so /dev/null "
                 "http://api.example.com/' <&- >&- 2>&-").ok()


def test_a_reader_sees_the_command_close_its_output(lab: Lab) -> None:
    process = lab.host.start(["policyctl", "run", "sh", "-c", "exec >&-; read x"],
                             stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout and select.select([process.stdout], [], [], 20)[0]
    assert process.stdout.read() == b"" and process.poll() is None


@pytest.mark.parametrize("whole_group", [False, True])
def test_a_signal_reaches_the_command_once(lab: Lab, user: str, whole_group: bool) -> None:
    process = lab.host.start(["policyctl", "run", "/usr/bin/python3", "-c", LISTENER], user=user,
                             stdout=subprocess.PIPE)
    assert process.stdout and process.stdout.readline() == b"listening\n"
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGRTMIN:
        (os.killpg if whole_group else os.kill)(process.pid, number)
        assert process.stdout.readline() == b"got %d\n" % number
    process.send_signal(signal.SIGRTMAX)
    assert process.stdout.read() == b"" and process.wait(20) == 0


def test_run_stops_and_continues_with_its_command(lab: Lab) -> None:
    process = lab.host.start(["policyctl", "run", "sh", "-c", "kill -STOP $$; exit 5"])
    wait_for(lambda: proc_fields(process.pid, "status")["State"].startswith("T"), "the stop")
    process.send_signal(signal.SIGCONT)
    assert process.wait(20) == 5


def test_suspend_resume_and_interrupt_work_from_the_keyboard(lab: Lab, user: str) -> None:
    terminal = Terminal(lab, user)
    terminal.say("policyctl run --net public -- sh -c 'echo up; "
                 "while read -r url; do curl -s $url; done'\n", "up")
    terminal.say("\x1a", r"Stopped[\s\S]*outer> ")
    assert terminal.status() == 128 + signal.SIGTSTP
    terminal.say("bg\n", "Stopped")
    terminal.say("fg\n", "done'\r\n")
    terminal.say("http://api.example.com/\n", "ok\r\n")
    terminal.say("\x03", "outer> ")
    assert terminal.status() == 128 + signal.SIGINT


def test_an_interrupt_that_the_command_survives_leaves_its_network_alone(lab: Lab) -> None:
    terminal = Terminal(lab)
    terminal.say("policyctl run --net public -- sh -c "
                 "'trap \"\" INT; echo up; read -r url; curl -s $url'\n", "up")
    terminal.say("\x03", "")
    terminal.say("http://api.example.com/\n", "ok\r\nouter> ")


@pytest.mark.parametrize("shell", ["bash --norc --noediting", "dash"])
def test_a_shell_inside_has_job_control_and_gives_the_terminal_back(lab: Lab, shell: str) -> None:
    terminal = Terminal(lab, "alice")
    seen = terminal.say(f"sh -c 'PS1=inner: policyctl run -- {shell} -i; "
                        "echo left=$?; read x; echo read=$x'\n", "inner:")
    terminal.say("sh -c 'echo up; exec sleep 600'\n", "up")
    terminal.say("\x1a", r"Stopped[\s\S]*inner:")
    terminal.say("kill -9 %1; while kill -0 %1; do sleep 0.01; done 2>&-; echo gone\n", "gone")
    seen += terminal.say("exit 6\n", r"left=\d+")
    assert seen.endswith("left=6") and "job control" not in seen and "process group" not in seen
    terminal.say("line\n", "read=line")


def test_the_command_cannot_type_into_the_terminal(lab: Lab, user: str) -> None:
    script = lab.file("import ctypes, termios\n"
                      "libc = ctypes.CDLL(None, use_errno=True)\n"
                      "for request in termios.TIOCSTI, termios.TIOCSTI | 1 << 32:\n"
                      "    print(libc.ioctl(0, ctypes.c_ulong(request), b'#'), ctypes.get_errno())")
    seen = Terminal(lab, user).say(f"policyctl run -- /usr/bin/python3 {script}\n", "outer> ")
    assert seen.split() == ["-1", "1", "-1", "1", "outer>"]
