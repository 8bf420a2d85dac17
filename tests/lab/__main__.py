"""python3 -m lab [--bare] COMMAND...: makes a lab, runs the command on its host, and ends it.

The lab is a set of network, mount and PID namespaces with no link to the machine's network. When
the command ends, so does the lab's init, and the kernel kills whatever is left. With --bare the
world's servers are not started: the command does that itself, through lab.Services.
"""
import os
import resource
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

from . import kernel, plan
from .services import Services

DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9),
           "tty": (5, 0), "ptmx": (5, 2), "net/tun": (10, 200)}


def sh(script: str) -> None:
    subprocess.run(["/bin/sh", "-ec", script], check=True, env=plan.environment())


def make_devices() -> None:
    """A /dev as on a stock Debian, where anyone may open the tun device."""
    sh("mkdir /run/dev; mount -t tmpfs -o mode=755 dev /run/dev; cd /run/dev;"
       "mkdir net pts; mkdir -m 1777 shm; mount --bind /dev/pts pts; ln -s /proc/self/fd fd;"
       "ln -s fd/0 stdin; ln -s fd/1 stdout; ln -s fd/2 stderr")
    for name, number in DEVICES.items():
        os.mknod(f"/run/dev/{name}", stat.S_IFCHR, os.makedev(*number))
        os.chmod(f"/run/dev/{name}", 0o666)
    sh("mount --move /run/dev /dev; rmdir /run/dev")


def make_files(prefix: Path) -> None:
    """Private /run, /var/tmp and /etc, and a copy of the programs that every user can reach."""
    sh("mount --make-rprivate /; mount -t proc proc /proc; mount -t sysfs sysfs /sys")
    installed = os.open(prefix, os.O_PATH) if prefix.is_dir() else None
    sh(f"mount -t tmpfs -o mode=755 run /run; mount -t tmpfs tmp /var/tmp; mkdir -p {plan.PREFIX};"
       f"cp -a /etc {plan.HOME}/etc; mount --bind {plan.HOME}/etc /etc;"
       "rm -rf /etc/resolv.conf /etc/hosts /etc/netns /etc/postern")
    for folder in ("bin", "sbin", "libexec", "share") if installed else ():
        if Path(f"/proc/self/fd/{installed}/{folder}").is_dir():
            shutil.copytree(f"/proc/self/fd/{installed}/{folder}", plan.PREFIX / folder)
    sh(f"chmod -R a+rX {plan.PREFIX}; mkdir -m 777 {plan.SANITIZER_REPORTS};"
       f"install -m 666 /dev/null {plan.SANITIZER_REPORTS}/jailed")
    Path("/etc/resolv.conf").write_text(f"nameserver {plan.RESOLVER}\n")
    Path("/etc/hosts").write_text("127.0.0.1 localhost lab\n::1 localhost\n")
    Path("/etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
    Path("/proc/sys/kernel/hostname").write_text("lab")


def make_users() -> None:
    sh(f"mkdir -p {plan.HOME}/home/root /run/user;"
       f"sed -Ei '/^({'|'.join([plan.GROUP, *plan.USERS])}):/d' /etc/passwd /etc/group")
    with open("/etc/passwd", "a") as passwd, open("/etc/group", "a") as group:
        print(f"{plan.GROUP}:x:{plan.GROUP_ID}:{','.join(plan.GROUP_MEMBERS)}", file=group)
        for name, uid in plan.USERS.items():
            home = plan.HOME / "home" / name
            print(f"{name}:x:{uid}:{uid}::{home}:/bin/sh", file=passwd)
            print(f"{name}:x:{uid}:", file=group)
            for folder in home, Path(f"/run/user/{uid}"):
                folder.mkdir(0o700)
                os.chown(folder, uid, uid)


def make_network() -> None:
    settings = ("sysctl -qw net.ipv4.ping_group_range='0 2147483647' net.unix.max_dgram_qlen=512"
                " net.ipv6.conf.default.accept_dad=0")
    owned = "\n".join(f"ip route add local {network} dev lo" for network in plan.WORLD_NETWORKS)
    sh(f"""
        ip netns add world
        {settings}
        ip netns exec world {settings} net.ipv6.ip_nonlocal_bind=1 net.ipv4.ip_forward=0
        ip link add uplink type veth peer name downlink netns world
        ip netns exec world sh -ec '
            ip link set lo up
            ip link set downlink up
            ip address add {plan.ROUTER}/25 dev downlink
            ip address add {plan.ROUTER6}/64 dev downlink
            {owned}'
        ip link set lo up
        ip link set uplink up
        ip address add {plan.HOST}/25 dev uplink
        ip address add {plan.HOST6}/64 dev uplink
        ip route add default via {plan.ROUTER}
        ip route add default via {plan.ROUTER6}
        ip route add unreachable {plan.UNREACHABLE}
        ip route add unreachable {plan.UNREACHABLE6}
    """)
    plan.MARK.write_text(plan.network_id())


def exit_status(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def reap_until(child: int) -> int:
    while True:
        pid, status = os.wait()
        if pid == child:
            return exit_status(status)


def init(command: list[str]) -> int:
    """The lab's first process."""
    kernel.die_with_parent()
    os.umask(0o022)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    make_files(Path(os.environ.get("POSTERN_PREFIX") or plan.SOURCE / "build/inst/usr"))
    make_devices()
    make_users()
    make_network()
    if child := os.fork():
        return reap_until(child)

    kept = {name: value for name, value in os.environ.items()
            if name in ("TERM", "COLUMNS") or name.startswith("POSTERN_")}
    env = kept | plan.environment() | {"PYTHONPATH": str(plan.SOURCE / "tests")}
    if command[0] == "--bare":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvpe(command[1], command[1:], env)
    with Services():
        status = subprocess.call(command, env=env)
    return status


def main(command: list[str]) -> int:
    if command in ([], ["--bare"]) or os.geteuid() != 0:
        sys.exit("usage, as root: python3 -m lab [--bare] COMMAND...")
    # Ctrl-C is the command's to act on.
    signal.signal(signal.SIGINT, lambda *_: None)
    kernel.unshare_all()
    child = os.fork()
    return reap_until(child) if child else init(command)


sys.exit(main(sys.argv[1:]))
