"""policyctl run: the command's environment, what it is denied, and how run itself fails."""
import json
import socket
import subprocess

import pytest

from lab import Authority, Lab, alive, plan, wait_for

KEY = "sk-real-4f1d9c27b6e8a053"
SECRET = "--net-rule allow@api.example.com --secret KEY@api.example.com"
CALL = 'curl -sS https://api.example.com/v1/x -H "Authorization: Bearer $KEY"'


def variables(lab: Lab, flags: str, env: dict[str, str]) -> dict[str, str]:
    listed = lab.run(flags, ["env", "-0"], env=env).ok().split("\0")[:-1]
    return {name: value for name, _, value in (entry.partition("=") for entry in listed)}


def test_the_origin_gets_a_key_that_the_command_never_holds(lab: Lab, user: str) -> None:
    result = lab.run(SECRET, f'{CALL} && echo "$KEY"', user=user, env={"KEY": KEY})
    reply, placeholder = result.ok().split()
    assert (reply, result.err) == ("ok", "")
    assert KEY not in placeholder
    assert lab.origin.wait().header("Authorization") == f"Bearer {KEY}"


def test_the_caller_keeps_their_ids_folder_umask_and_limits(lab: Lab, user: str) -> None:
    show = "id -u; id -g; pwd; umask; ulimit -n; grep -E 'Sig(Blk|Ign)' /proc/self/status"
    setup = "umask 027; ulimit -Sn 777; exec env --ignore-signal=HUP,CHLD --block-signal=USR1"
    direct = lab.host.run(["sh", "-c", f'{setup} "$@"', "-", "bash", "-c", show], user=user)
    inside = lab.host.run(["sh", "-c", f'{setup} "$@"', "-", "policyctl", "run", "bash", "-c",
                           show], user=user)
    assert inside.ok() == direct.ok()


def test_root_can_use_everyones_files_and_change_user(lab: Lab) -> None:
    private = lab.tmp / "private"
    lab.host.run(f"umask 077; echo mine > {private}", user="alice").ok()
    out = lab.run("", f"cat {private}; chown bob {private}; "
                      "setpriv --reuid bob --regid bob --init-groups "
                      "sh -c 'id -un; test -r $SSL_CERT_FILE'").ok()
    assert out.split() == ["mine", "bob"]
    assert private.owner() == "bob"


def test_proxy_variables_go_and_others_stay(lab: Lab) -> None:
    proxies = dict.fromkeys(["http_proxy", "HTTPS_PROXY", "no_proxy", "npm_config_proxy"], "x")
    seen = variables(lab, "", proxies | {"PROXY_MODE": "a=b c", "EMPTY": ""})
    assert not proxies.keys() & seen.keys()
    assert (seen["PROXY_MODE"], seen["EMPTY"]) == ("a=b c", "")


def test_other_variables_that_hold_a_value_get_the_placeholder(lab: Lab) -> None:
    seen = variables(lab, f"{SECRET} --secret LONGER@api.example.com",
                     {"KEY": KEY, "LONGER": KEY + "-more", "COPY": KEY,
                      "URL": f"https://me:{KEY}@x/{KEY}-more"})
    assert seen["COPY"] == seen["KEY"]
    assert seen["URL"] == f"https://me:{seen['KEY']}@x/{seen['LONGER']}"
    assert KEY not in json.dumps(seen)


def test_a_value_in_the_arguments_becomes_the_placeholder(lab: Lab) -> None:
    result = lab.run(SECRET, ["sh", "-c", 'test "$0" = "Bearer $KEY"', f"Bearer {KEY}"],
                     env={"KEY": KEY})
    assert result.status == 0
    assert "argument 3" in result.err and KEY not in result.err


def test_a_variable_that_holds_an_injected_value_is_removed(lab: Lab) -> None:
    inject = {"header": "X-Key", "secret": {"kind": "env", "var": "SOURCE"}, "format": "${SECRET}"}
    policy = lab.file({"rules": [{"name": "r", "match": {"sni": "api.example.com"},
                                  "action": {"allow": True, "inject": [inject]}}]})
    seen = variables(lab, f"--policy {policy} --allow-sources", {"SOURCE": KEY, "COPY": f"<{KEY}>"})
    assert "SOURCE" not in seen and "COPY" not in seen


def test_the_trust_variables_also_verify_hosts_that_are_not_decrypted(lab: Lab) -> None:
    policy = {"tls": {"bypass": ["other.example.com"]}}
    lab.run("--net public --secret KEY@api.example.com",
            "curl -sSf https://other.example.com/ https://api.example.com/",
            policy=policy, env={"KEY": KEY}).ok()
    assert len(lab.origin.requests) == 2


def test_an_upstream_ca_is_trusted_by_the_command_too(lab: Lab) -> None:
    private = Authority()
    address = lab.name("inside.example.net")
    lab.origin.listen(lab.world, address, certificate=private.issue("inside.example.net"))
    fetch = "curl -sSf https://inside.example.net/"
    assert "certificate" in lab.run("--net public", fetch).err
    assert lab.run(f"--net public --upstream-ca {private.cert}", fetch).ok() == "ok\n"


@pytest.mark.parametrize("change", [
    "echo nameserver 127.0.0.53 > /run/stub.conf; ln -sf ../run/stub.conf /etc/resolv.conf",
    "ln -sf /run/nowhere/resolv.conf /etc/resolv.conf",
    "sed -i 's/^hosts:.*/hosts: files resolve/' /etc/nsswitch.conf",
], ids=["a symlinked resolv.conf", "a dangling one", "lookups left to resolved"])
def test_names_resolve_whatever_the_host_does(lab: Lab, user: str, change: str) -> None:
    files = "resolv.conf nsswitch.conf"
    lab.host.run(f"cd /etc && cp {files} {lab.tmp}").ok()
    lab.callback(lab.host.run, f"cd {lab.tmp} && cp --remove-destination {files} /etc")
    lab.host.run(change).ok()
    out = lab.run(f"--net public --dns {plan.RESOLVER}", "getent ahostsv4 api.example.com",
                  user=user).ok()
    assert out.split()[0] == plan.ORIGIN


def test_both_families_and_loopback_work_from_the_first_moment(lab: Lab, user: str) -> None:
    lab.run("--net public", f"curl -sSf 'http://[{plan.ORIGIN6}]/' http://{plan.ORIGIN}/ && "
                            "ping -c1 -W10 172.16.0.1 && ping -c1 127.0.0.1", user=user).ok()


def test_the_interface_has_the_mtu_that_was_asked_for(lab: Lab) -> None:
    links = lab.run("--mtu 9000", "ip -j link").json()
    assert [(link["ifname"], link["mtu"], link["address"]) for link in links[1:]] == [
        ("eth0", 9000, "02:6d:73:00:00:02")]


def test_the_summary_gives_rules_that_lift_the_denials(lab: Lab) -> None:
    job = f"curl -sf http://other.example.com/; a=$?; curl -sf http://{plan.ORIGIN}/ && exit $a"
    result = lab.run("--net-rule allow@www.example.com", job)
    fixes = [line.split(": ")[1] for line in result.err.splitlines() if "to allow it" in line]
    assert result.status == 7 and result.out == ""
    assert "other.example.com" in result.err and plan.ORIGIN in result.err
    again = lab.run(["--net-rule", ",".join(fixes)], job)
    assert (again.status, again.err) == (0, "")


def test_the_summary_has_the_last_request_and_is_inert_on_a_terminal(lab: Lab) -> None:
    policy = {"rules": [{"name": "one", "match": {"host": "api.example.com", "path": "/v1"},
                         "action": {"allow": True}}]}
    result = lab.run("", "curl -s http://api.example.com --request-target "
                         "\"$(printf '/last\\302\\233''2J')\"", policy=policy)
    assert "/last" in result.err
    assert all(" " <= letter <= "~" for letter in result.err.replace("\n", ""))


def test_a_long_summary_is_cut_short(lab: Lab) -> None:
    result = lab.run("--net none", "for n in $(seq 40); do getent hosts n$n.example.org; done")
    assert len(result.err.splitlines()) < 45 and " more" in result.err


def start(lab: Lab, flags: list[str], user: str = "root") -> "subprocess.Popen[bytes]":
    process = lab.host.start(["policyctl", "run", *flags, "--", "sh", "-c", "echo up; exec cat"],
                             user=user, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                             stderr=subprocess.PIPE)
    assert process.stdout and process.stdout.readline() == b"up\n"
    return process


def test_other_commands_reach_it_by_name_and_nothing_is_left(lab: Lab, user: str) -> None:
    process = start(lab, ["--name", "job"], user)
    pids = lab.sandbox("job", user).pids()
    taken = lab.run("--name job", "true", user=user)
    assert taken.status == 1 and "job" in taken.err
    process.communicate()
    assert process.returncode == 0
    assert lab.sandbox("job", user).ctl("show").status == 1
    wait_for(lambda: not any(alive(pid) for pid in pids.values()), "the broker's end")


def test_default_names_do_not_collide(lab: Lab) -> None:
    for _ in range(3):
        start(lab, [])
    assert lab.policyctl("list").ok().count("run-") == 3


def test_removing_the_sandbox_ends_the_command(lab: Lab) -> None:
    process = start(lab, ["--name", "job"])
    lab.sandbox("job").ctl("remove").ok()
    assert process.wait(10) == -9


def test_killing_policyctl_ends_the_command_and_the_broker(lab: Lab) -> None:
    process = start(lab, ["--name", "job"])
    pids = lab.sandbox("job").pids()
    process.kill()
    assert process.stdout and process.stdout.read() == b""
    wait_for(lambda: not any(alive(pid) for pid in pids.values()), "the broker's end")


def test_block_and_terminate_kills_the_command(lab: Lab, user: str) -> None:
    secret = {"env_var": "KEY", "value": KEY, "allowed_hosts": ["api.example.com"],
              "on_violation": "block-and-terminate"}
    result = lab.run("--net public", 'curl -s https://other.example.com/ -H "X: $KEY"; sleep 9',
                     policy={"secrets": [secret]}, user=user)
    assert result.status == -9 and not lab.origin.requests
    assert "other.example.com" in result.err


def test_what_the_command_sent_just_before_it_exited_arrives(lab: Lab) -> None:
    listener = lab.world.listen(lab.address())
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    sender = (f"import socket; s = socket.create_connection({listener.getsockname()}); "
              "s.setblocking(False); sent = 0\n"
              "try:\n    while True: sent += s.send(bytes(65536))\n"
              "except BlockingIOError: print(sent)")
    process = lab.host.start(["policyctl", "run", "--net", "public", "/usr/bin/python3", "-c",
                              sender], stdout=subprocess.PIPE)
    assert process.stdout
    sent = int(process.stdout.read())
    with listener.accept()[0] as peer, peer.makefile("rb") as stream:
        assert len(stream.read()) == sent
    assert process.wait(20) == 0


def test_the_audit_file_is_complete_when_run_returns(lab: Lab, user: str) -> None:
    audit = lab.tmp / "audit"
    lab.run(f"{SECRET} --audit {audit}", CALL, user=user, env={"KEY": KEY}).ok()
    records = [json.loads(line) for line in audit.read_text().splitlines()]
    assert [record["path"] for record in records if record["event"] == "request"] == ["/v1/x"]


@pytest.mark.parametrize("arguments, fix", [
    ("run", "-- COMMAND"),
    ("run --net public --", "-- COMMAND"),
    ("run --nme x -- true", "--nme"),
    ("run --name", "--name"),
    ("run --name ../x -- true", "letters, digits"),
    ("run --hide /no/such/file -- true", "/no/such/file"),
    ("run --audit /dev/null -- true", "log -f"),
    ("run --net-rule alow@example.com -- true", "allow"),
])
def test_a_bad_flag_exits_2_and_shows_the_fix(lab: Lab, arguments: str, fix: str) -> None:
    result = lab.policyctl(arguments)
    assert (result.status, result.out) == (2, "") and fix in result.err
    wait_for(lambda: not list(plan.RUN_DIR.glob("*.sock")), "the socket to go")


def test_restricted_user_namespaces_get_a_clear_message(lab: Lab) -> None:
    result = lab.host.run(["unshare", "-Ur", "sh", "-c", "echo 0 > /proc/sys/user/"
                           "max_user_namespaces; exec policyctl run -- true"], user="alice")
    assert result.status == 1 and "user.max_user_namespaces" in result.err


def test_a_root_in_name_only_is_told_what_works_and_leaves_no_sandbox(lab: Lab) -> None:
    result = lab.host.run("unshare --map-root-user policyctl run -- echo ran", user="alice")
    assert (result.status, result.out) == (1, "")
    assert "--map-current-user" in result.err
    assert lab.policyctl("list --json", user="alice").json() == []
    result = lab.host.run("unshare --map-current-user policyctl run -- echo ran", user="alice")
    assert result.ok() == "ran\n"


def test_a_closed_tun_device_gets_a_clear_message(lab: Lab) -> None:
    result = lab.host.run(["unshare", "-m", "sh", "-c", "mount -t tmpfs none /dev/net && "
                           "mknod -m 600 /dev/net/tun c 10 200 && exec setpriv --reuid alice "
                           "--regid alice --init-groups policyctl run -- echo ran"],
                          env=plan.environment("alice") | {"POSTERN_RUN_DIR": ""})
    assert (result.status, result.out) == (1, "")
    assert "/dev/net/tun" in result.err and "0666" in result.err
