"""A real virtual machine with Debian's kernel, behind posternd, on each link that QEMU has."""
import ipaddress
import random

from lab import Lab, Reply, Sandbox, plan, vm, wait_for

KEY = "sk-real-c05e8a3f61b7"
POLICY = "--net-rule allow@api.example.com,allow@api6.example.com --secret KEY@api.example.com"


def add(lab: Lab, attachment: str, user: str = "root") -> Sandbox:
    return lab.add(f"{POLICY} {attachment}", user=user, env={"KEY": KEY})


def does_the_main_job(lab: Lab, sandbox: Sandbox, guest: vm.Vm) -> None:
    guest.provision(sandbox.ctl("env").ok(), sandbox.ctl("ca").ok())
    placeholder = guest.run('echo -n "$KEY"').ok()
    echoed = guest.run('curl -sS https://api.example.com/echo -H "Authorization: Bearer $KEY"')
    assert lab.origin.requests.pop().header("Authorization") == f"Bearer {KEY}", echoed
    assert placeholder != KEY and echoed.json()["headers"]["authorization"].endswith(placeholder)


def moves_data_intact(lab: Lab, guest: vm.Vm) -> None:
    data = random.Random(1).randbytes(1 << 20)
    lab.origin.routes["/data"] = lambda _: Reply(data)
    guest.run("curl -fsS api.example.com/data -o /tmp/data && "
              "curl -fsS -T /tmp/data https://api.example.com/").ok()
    assert lab.origin.requests.pop().body == data


def test_a_vm_on_a_stream_socket_calls_the_api_and_reaches_nothing_else(lab: Lab) -> None:
    sandbox = add(lab, f"--stream {lab.tmp}/link", "alice")
    guest = vm.Vm(lab, vm.stream(lab.tmp / "link"))
    does_the_main_job(lab, sandbox, guest)
    moves_data_intact(lab, guest)

    assert "NXDOMAIN" in guest.run("nslookup other.example.com").out
    assert "Connection refused" in guest.run(f"nc {plan.OTHER} 443").err
    lab.syslog.wait(sandbox=sandbox.name, event="request", secrets=["KEY"])
    lab.syslog.wait(sandbox=sandbox.name, event="dns", verdict="deny", name="other.example.com")
    lab.syslog.wait(sandbox=sandbox.name, event="flow", verdict="deny", address=plan.OTHER)


def test_a_vm_configures_itself_by_dhcp_and_router_advertisement(lab: Lab) -> None:
    add(lab, f"--stream {lab.tmp}/link --slot 7 --mtu 1400")
    guest = vm.Vm(lab, vm.stream(lab.tmp / "link"))
    network = ipaddress.ip_interface(guest.ipv6_address()).network
    assert network == ipaddress.ip_network("fd42:6d73:62:7::/64")
    assert "proto ra" in guest.run("/usr/bin/ip -6 route show default").ok()
    interface = guest.run("ip -4 address show eth0").ok()
    assert "172.16.0.30/30" in interface and "mtu 1400" in interface
    assert guest.run("wget -qO- http://api6.example.com/").ok() == "ok\n"


def test_a_vm_works_on_a_datagram_socket(lab: Lab) -> None:
    sandbox = add(lab, f"--dgram {lab.tmp}/link")
    guest = vm.Vm(lab, vm.dgram(lab.tmp / "link"))
    does_the_main_job(lab, sandbox, guest)
    moves_data_intact(lab, guest)


def test_a_vm_works_on_a_tap_that_its_vmm_opens(lab: Lab) -> None:
    place = lab.namespace()
    sandbox = add(lab, f"--netns {place.path} --vmm-tap tap0")
    guest = vm.Vm(lab, vm.tap("tap0"), place)
    does_the_main_job(lab, sandbox, guest)
    moves_data_intact(lab, guest)


def test_a_vmm_that_comes_back_has_the_same_sandbox(lab: Lab) -> None:
    sandbox = add(lab, f"--stream {lab.tmp}/link")
    identity = sandbox.variables(), sandbox.ctl("ca").ok()
    for _ in range(2):
        wait_for(lambda: sandbox.show()["state"] == "waiting", "the link to be free")
        guest = vm.Vm(lab, vm.stream(lab.tmp / "link"))
        does_the_main_job(lab, sandbox, guest)
        guest.power_off()
    assert (sandbox.variables(), sandbox.ctl("ca").ok()) == identity
