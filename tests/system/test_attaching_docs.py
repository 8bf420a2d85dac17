"""The recipes that docs/attaching.md calls tested, run as they are written."""
import base64
import re
import shlex
import shutil

import pytest

from lab import Lab, plan, wait_for
from lab.vm import KERNEL, initramfs

KEY = "sk-real-4f1d9c27b6e8a053"
# In place of cloud-init, which the lab's guest lacks.
INSTALL_USER_DATA = """/usr/bin/python3 -c '
import json, os
data = json.loads(open("/work/user-data").read().partition("\\n")[2])
os.makedirs("/etc/ssl/certs"); os.makedirs("/etc/profile.d")
open("/etc/ssl/certs/ca-certificates.crt", "w").writelines(data["ca_certs"]["trusted"])
for file in data["write_files"]: open(file["path"], "a").write(file["content"])'
"""
JOB = f"""mkdir /work; mount -t 9p -o ro,trans=virtio work /work
{INSTALL_USER_DATA}
. /etc/profile.d/postern.sh
/usr/bin/curl -sS https://api.example.com/v1/x -H "Authorization: Bearer $KEY" >/dev/console 2>&1
poweroff -f
"""


def recipe(heading: str) -> str:
    page = (plan.SOURCE / "docs/attaching.md").read_text()
    match = re.search(rf"^## {heading}\n.*?^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert match
    return match[1]


def test_the_container_recipe_delivers_the_key(lab: Lab) -> None:
    lab.posternd()
    lab.callback(shutil.rmtree, "/etc/netns/job")
    out = lab.host.run(["sh", "-ec", recipe("A container")], env={"KEY": KEY}, cwd=lab.tmp).ok()
    assert out == "ok\n"
    assert lab.origin.wait().header("Authorization") == f"Bearer {KEY}"


@pytest.mark.slow
def test_the_qemu_recipe_delivers_the_key_and_ends_with_the_vm(lab: Lab) -> None:
    lab.posternd()
    lab.file(base64.b64encode(JOB.encode()) + b"\n", "job")
    lab.host.run("mkfifo port.in port.out", cwd=lab.tmp).ok()
    lab.host.start("read ready < port.out; cat job > port.in", cwd=lab.tmp)
    share = "local,security_model=none,readonly=on"
    guest = shlex.join([
        "-accel", "tcg", "-m", "256", "-nodefaults", "-display", "none", "-serial", "stdio",
        "-serial", "pipe:port", "-kernel", str(next(KERNEL.glob("boot/vmlinuz-*"))),
        "-initrd", str(initramfs()), "-append", "console=ttyS0",
        "-virtfs", f"{share},path=/usr,mount_tag=usr", "-virtfs", f"{share},path=.,mount_tag=work"])
    lab.host.run(["sh", "-ec", recipe("QEMU")], env={"KEY": KEY, "GUEST": guest}, cwd=lab.tmp,
                 timeout=240).ok()
    assert lab.origin.wait().header("Authorization") == f"Bearer {KEY}"
    wait_for(lambda: lab.sandbox("vm").ctl("show").status == 1, "the sandbox to go")
