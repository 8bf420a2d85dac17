"""A real guest: Debian's kernel under QEMU, configured by DHCP and router advertisements alone.

Its root is a busybox initramfs. The host's /usr is shared read-only, so it has the host's curl.
Commands go in on a second serial port.
"""
import base64
import functools
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Optional

from . import plan
from .lab import Lab
from .namespace import Namespace, Result, stop
from .waiting import wait_for

# ./dev unpacks Debian's kernel package here.
KERNEL = Path("/var/cache/postern-lab/kernel")
MODULES = ["virtio_ring", "virtio", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci",
           "failover", "net_failover", "virtio_net", "netfs", "fscache", "9pnet", "9pnet_virtio",
           "9p"]
TIMEOUT = 180

INIT = f"""#!/boot/busybox sh
export PATH=/boot:/usr/bin
/boot/busybox --install -s /boot
mkdir /usr /proc /tmp /etc
ln -s usr/lib usr/lib64 usr/bin /
mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in {" ".join(MODULES)}; do insmod /boot/$module.ko; done
mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 usr /usr
ip link set lo up
ip link set eth0 up
udhcpc -nq -t 30 -T 1 -s /boot/lease
exec </dev/ttyS1 >/dev/ttyS1
stty raw -echo
echo ready
while read -r script; do
    echo $script | base64 -d >/tmp/script
    sh /tmp/script </dev/null >/tmp/out 2>/tmp/err
    echo $?,$(base64 -w0 /tmp/out),$(base64 -w0 /tmp/err)
done
"""
LEASE = """#!/boot/busybox sh
[ $1 = bound ] || exit 0
ip link set eth0 mtu ${mtu:-1500}
ip address add $ip/$mask dev eth0
ip route add default via $router
printf 'nameserver %s\\n' $dns >/etc/resolv.conf
"""


@functools.cache
def initramfs() -> Path:
    root = plan.HOME / "initramfs"
    (root / "boot").mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "boot")
    for module in MODULES:
        shutil.copy(next(KERNEL.rglob(f"{module}.ko")), root / "boot")
    for name, text in ("init", INIT), ("boot/lease", LEASE):
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    subprocess.run("find . | cpio --quiet -o -H newc >../initramfs.cpio", shell=True, cwd=root,
                   check=True)
    return plan.HOME / "initramfs.cpio"


def stream(path: Path) -> str:
    return f"stream,addr.type=unix,addr.path={path},server=off"


def dgram(path: Path) -> str:
    return f"dgram,local.type=unix,local.path={path}.vm,remote.type=unix,remote.path={path}"


def tap(name: str) -> str:
    return f"tap,ifname={name},script=no,downscript=no"


class Vm:
    """Boots with QEMU's `netdev`, and returns when DHCP is over. QEMU runs in `where`."""

    def __init__(self, lab: Lab, netdev: str, where: Optional[Namespace] = None) -> None:
        assert KERNEL.is_dir(), "there is no kernel for the guest; run ./dev deps"
        self.profile = ""
        self._console = lab.file("")
        ours, theirs = socket.socketpair()
        ours.settimeout(TIMEOUT)
        self._port = lab.enter_context(ours.makefile("rw"))
        with ours, theirs:
            self.process = (where or lab.host).start([
                "qemu-system-x86_64", "-accel", "tcg", "-m", "256", "-nodefaults", "-no-reboot",
                "-display", "none", "-kernel", next(KERNEL.glob("boot/vmlinuz-*")),
                "-initrd", initramfs(),
                "-append", "console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests",
                "-serial", f"file:{self._console}", "-serial", "chardev:port",
                "-chardev", f"socket,id=port,fd={theirs.fileno()}",
                "-virtfs", "local,path=/usr,mount_tag=usr,security_model=none,readonly=on",
                "-netdev", f"{netdev},id=net", "-device", "virtio-net-pci,netdev=net,romfile="],
                pass_fds=[theirs.fileno()])
        assert self._line() == "ready"

    def _line(self) -> str:
        try:
            if line := self._port.readline():
                return line.strip()
        except OSError:
            pass
        raise AssertionError(f"the guest is gone or stuck:\n{self._console.read_text()}")

    def run(self, script: str) -> Result:
        """Runs a shell script, after `profile`."""
        encoded = base64.b64encode(f"{self.profile}\n{script}\n".encode()).decode()
        print(encoded, file=self._port, flush=True)
        status, out, err = self._line().split(",")
        return Result([script], int(status), base64.b64decode(out), base64.b64decode(err).decode())

    def provision(self, variables: str, roots: str) -> None:
        """Takes the output of policyctl env and of policyctl ca."""
        self.run(f"cat >/etc/roots.pem <<END\n{roots}END").ok()
        self.profile = f"set -a\n{variables}\nCURL_CA_BUNDLE=/etc/roots.pem"

    def ipv6_address(self) -> str:
        """Waits until a router advertisement has given one."""
        listing = "/usr/bin/ip -6 -o address show dev eth0 scope global -tentative"
        return wait_for(lambda: self.run(listing).ok(), "an IPv6 address").split()[3]

    def power_off(self) -> None:
        stop(self.process)
