"""Several real users of one posternd: each has their own sandboxes, and none has root's rights."""
import os
import socket
from typing import Optional

import pytest

from lab import Guest, Lab, Resolver, alive, plan
from lab.lab import Document

FLOOR = {"policy": {"default_egress": "allow", "default_ingress": "allow", "rules": [
    f"deny@{plan.OTHER}", "deny@www.example.com", "deny@host", "deny@private",
    "deny:ingress@any:tcp:81"]}}


def alices_guest(lab: Lab, flags: str = "", policy: Optional[Document] = None) -> Guest:
    place = lab.namespace()
    sandbox = lab.add(f"{flags} --netns {place.path}", policy=policy, user="alice",
                      env={"KEY": "alices-own-key"})
    return Guest(place, sandbox, lab.tmp / f"{place.netns}.pem")


def test_only_root_and_the_group_may_add(lab: Lab) -> None:
    lab.posternd()
    result = lab.policyctl(["add", "box", "--stream", lab.tmp / "vm"], user="carol")
    assert result.status == 1 and "socket_group" in result.err


def test_a_sandbox_is_its_owners_and_roots_alone(lab: Lab) -> None:
    sandbox = lab.add(["--stream", lab.tmp / "vm"], user="alice", name="hers")
    for arguments in ["show hers", "flows hers", "pins hers", "log hers", "stats hers", "env hers",
                      "ca hers", "allow hers any", "update hers --net all", "restart hers",
                      "own hers 1", "remove hers", "check --sandbox hers dns:example.com"]:
        result = lab.policyctl(arguments, user="bob")
        assert result.status == 1 and "belongs to another user" in result.err, arguments
    assert lab.policyctl("list --json", user="bob").json() == []
    lab.policyctl("remove --all", user="bob").ok()
    assert [row["owner"] for row in lab.policyctl("list --json").json()] == ["alice"]
    assert sandbox.show()["generation"] == 1


def test_opening_up_the_socket_file_lets_nobody_else_in(lab: Lab) -> None:
    lab.add(["--stream", lab.tmp / "vm"], user="alice", name="hers")
    lab.host.run(["chmod", "666", plan.RUN_DIR / "hers.sock"], user="alice").ok()
    assert lab.policyctl("show hers", user="bob").status == 1


def test_each_user_has_a_cap_and_root_has_none(lab: Lab) -> None:
    lab.posternd({"max_sandboxes_per_user": 1})
    for user in "alice", "bob", "root", "root":
        lab.add(["--stream", lab.tmp / f"{user}{len(os.listdir(lab.tmp))}"], user=user)
    result = lab.policyctl(["add", "more", "--stream", lab.tmp / "more"], user="alice")
    assert result.status == 1 and "got 2, max 1" in result.err
    lab.policyctl("remove --all", user="alice").ok()
    lab.add(["--stream", lab.tmp / "more"], user="alice")


@pytest.mark.parametrize("policy", [
    {"policy": {"default_egress": "allow", "rules": ["allow@any", "allow@host", "allow@private"]}},
    {"allow_out": [plan.OTHER, plan.PRIVATE], "dns": {"rebind_protection": False}},
    {"mode": "learn", "allow_internet_access": False},
    {"rules": [{"name": "r", "match": {"host": host}, "action": {"allow": True}}
               for host in ["www.example.com", plan.OTHER, plan.PRIVATE]]},
    {"interface": {"ipv4_address": "203.0.113.202"}, "allow_out": ["203.0.113.201"]},
])
def test_no_key_gets_under_the_floor(lab: Lab, policy: Document) -> None:
    lab.posternd({"floor": FLOOR, "netns_dir": "/run/netns"})
    guest = alices_guest(lab, policy=policy)
    local = lab.host.listen("127.0.0.1").getsockname()[1]
    for address, port in (plan.OTHER, 80), (plan.PRIVATE, 80), (guest.gateway, local):
        with pytest.raises(ConnectionRefusedError):
            guest.connect(address, port)
    with pytest.raises(socket.gaierror):
        guest.resolve("www.example.com")
    assert guest.run("curl -fsS http://api.example.com/").ok() == "ok\n"


def test_the_floor_covers_a_sandboxs_own_resolver_and_ports(lab: Lab) -> None:
    lab.posternd({"floor": FLOOR, "netns_dir": "/run/netns"})
    resolver = Resolver(lab.world, [plan.OTHER])
    guest = alices_guest(lab, "--publish 18081:81",
                         {"dns": {"nameservers": [plan.OTHER], "query_timeout_ms": 300}})
    guest.listen("0.0.0.0", 81)
    with pytest.raises(socket.gaierror):
        guest.resolve("api.example.com")
    assert resolver.queries() == []
    with pytest.raises(ConnectionResetError):
        lab.host.connect("127.0.0.1", 18081).recv(1)
    lab.syslog.wait(event="flow", verdict="deny", direction="ingress", guest_port=81)


def test_a_member_borrows_none_of_roots_rights(lab: Lab) -> None:
    lab.posternd()
    private = lab.tmp / "private"
    private.mkdir(0o700)
    (private / "key").write_text("roots-own-key")
    secret = lab.file({"secrets": [{"env_var": "KEY", "allowed_hosts": ["api.example.com"],
                                    "source": {"kind": "file", "path": str(private / "key")}}]})
    vm = f"--stream {lab.tmp}/vm"
    for flags in [f"--stream {private}/vm", f"{vm} --audit {private}/log", f"{vm} --publish 81:80",
                  f"{vm} --policy {secret} --allow-sources", f"--netns {lab.namespace().path}"]:
        assert lab.policyctl(f"add box {flags}", user="alice").status != 0, flags
    assert os.listdir(private) == ["key"]


def test_terminating_a_sandbox_kills_no_process_of_another_user(lab: Lab) -> None:
    lab.posternd({"netns_dir": "/run/netns"})
    guest = alices_guest(lab, "--allow-sources", {"secrets": [{
        "env_var": "KEY", "source": {"kind": "env", "var": "KEY"},
        "allowed_hosts": ["api.example.com"], "on_violation": "block-and-terminate"}]})
    roots = lab.host.start(["sleep", "600"])
    guest.ctl("own", [roots.pid]).ok()
    guest.start('curl -m 5 https://other.example.com/ -H "X-Key: $KEY"')
    lab.syslog.wait(event="process", reason="the owner could not be killed")
    assert alive(roots.pid) and guest.show()["state"] == "terminated"


def test_rotating_everywhere_gives_the_value_to_no_other_user(lab: Lab) -> None:
    lab.posternd({"netns_dir": "/run/netns"})
    flags = "--net public --secret KEY@api.example.com"
    guests = [alices_guest(lab, flags), lab.guest(flags, env={"KEY": "roots-first-key"})]
    lab.guest()
    lab.policyctl("secret set --all KEY", input="roots-second-key\n").ok()
    for guest in guests:
        guest.run('curl -fsS https://api.example.com/ -H "X-Key: $KEY"').ok()
    assert [request.header("X-Key") for request in lab.origin.requests] == [
        "alices-own-key", "roots-second-key"]
