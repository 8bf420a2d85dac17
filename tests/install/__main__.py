"""python3 -m install DIR: runs the main job with each installation that `roots` left in DIR."""
import sys
from pathlib import Path

from lab import Lab, Result, Services, plan

KEY = "real-key-of-the-installation-test"
FLAGS = "--net-rule allow@api.example.com --secret KEY@api.example.com"
JOB = """sh -ec 'curl -sSf https://api.example.com/v1/x -H "Authorization: Bearer $KEY" >/dev/null
                 echo $KEY; ! curl -s https://other.example.com/'"""
# A process in a mere chroot may not make user namespaces.
ENTER = f"""
    mount --bind "$0" "$0"; cd "$0"
    for shared in dev proc sys; do mount --rbind /$shared $shared; done
    mount -t tmpfs -o mode=755 run run
    cp /etc/resolv.conf etc; cp {plan.SYSTEM_ROOTS} .{plan.SYSTEM_ROOTS}
    pivot_root . mnt; umount -l /mnt; cd /; unset POSTERN_RUN_DIR; export HOME=/tmp
    exec sh -ec "$1"
"""
SERVICE = f"""
    printf -- '--stream /run/vm.sock\\n--net public\\n' >$etc/postern/sandboxes.d/vm.conf
    policyctl add early --stream /run/early.sock 2>&1 | grep -F " $etc/init.d/postern start"
    $etc/init.d/postern start
    echo "--misspelt" >$etc/postern/sandboxes.d/vm.conf  # Only the running one can be restarted.
    [ $etc != /etc ] || dpkg --install /tmp/postern_*.deb
    $etc/init.d/postern restart
    policyctl restart vm
    policyctl add other --stream /run/other.sock {FLAGS}
    $etc/init.d/postern stop
    test -z "$(ls -A /run/postern)"
"""


def within(lab: Lab, root: Path, prefix: str, script: str) -> Result:
    return lab.host.run(["unshare", "--mount", "sh", "-ec", ENTER, root, script],
                        env={"KEY": KEY, "PATH": f"{prefix}/bin:/usr/sbin:/usr/bin"})


def check(services: Services, root: Path, prefix: str) -> None:
    with Lab(services) as lab:
        for caller in "", "setpriv --reuid 1000 --regid 1000 --clear-groups":
            services.clear()
            placeholder = within(lab, root, prefix, f"{caller} policyctl run {FLAGS} -- {JOB}").ok()
            assert placeholder.strip() and KEY not in placeholder
            assert lab.origin.wait().header("authorization") == f"Bearer {KEY}"
            lab.syslog.wait(event="dns", verdict="deny", name="other.example.com")
        etc = "/etc" if prefix == "/usr" else f"{prefix}/etc"
        within(lab, root, prefix, f"etc={etc}; mkdir -p $etc/postern/sandboxes.d{SERVICE}").ok()
    print(f"{root.name}, {prefix}: the main job and the service work")


def main(folder: Path) -> None:
    with Services() as services:
        check(services, folder / "package", "/usr")
        check(services, folder / "source", "/usr/local")
        check(services, folder / "source", "/opt/postern")


main(Path(sys.argv[1]).resolve())
