"""What policyctl tells an operator: tables, JSON, Prometheus text, help, and learned policies."""
import json
import re
import subprocess

import pytest

from lab import Lab, plan, wait_for

ALLOW = "--net-rule allow@api.example.com"


def columns(table: str) -> list[dict[str, str]]:
    """Cuts each row where the heading's words start, which only an aligned table survives."""
    heading, *rows = table.splitlines()
    starts = [match.start() for match in re.finditer(r"\S+", heading)]
    cuts = list(zip(starts, [*starts[1:], None]))
    return [{heading[a:b].strip(): row[a:b].strip() for a, b in cuts} for row in rows]


def test_tables_are_aligned_and_agree_with_json(lab: Lab) -> None:
    guest = lab.guest(f"{ALLOW} --label team=red", name="a-rather-long-name")
    lab.add(["--stream", lab.tmp / "vm"], name="b")
    flow = guest.connect_tls("api.example.com")

    assert [(row["NAME"], row["STATE"], row["OWNER"], row["ADDRESS"])
            for row in columns(lab.policyctl("list").ok())] == [
        (guest.name, "running", "root", "172.16.0.2"), ("b", "waiting", "root", "172.16.0.6")]
    assert lab.policyctl("list --json").json()[0]["labels"] == {"team": "red"}
    [shown], [row] = columns(guest.ctl("flows").ok()), guest.ctl("flows", ["--json"]).json()
    assert (shown["NAME"], shown["ADDRESS"], shown["PORT"], shown["STATE"]) == (
        "api.example.com", plan.ORIGIN, "443", "allow")
    assert row["guest_port"] == flow.getsockname()[1] == int(shown["GUEST_PORT"])
    [pin] = columns(guest.ctl("pins").ok())
    assert (pin["NAME"], pin["ADDRESS"]) == ("api.example.com", plan.ORIGIN)
    assert int(pin["EXPIRES_IN"]) > 300
    assert "allow@api.example.com" in guest.ctl("show").ok()
    flow.close()
    wait_for(lambda: guest.ctl("flows", ["--json"]).json() == [], "the flow to end")


def test_prometheus_text_passes_promtool(lab: Lab) -> None:
    guests = [lab.guest(ALLOW, name=name) for name in ["one", "two"]]
    for guest in guests:
        guest.run("curl -fsS http://api.example.com/").ok()
    for _ in range(3):
        guests[1].query("other.example.com")
    text = lab.policyctl("stats --format prometheus").ok()
    lab.host.run("promtool check metrics", input=text).ok()
    assert 'postern_dns_deny_total{sandbox="two"} 3\n' in text
    assert 'postern_pins{sandbox="one"} 1\n' in text and 'postern_pins{sandbox="two"} 1\n' in text
    assert {"SANDBOX": "two", "NAME": "dns_deny", "VALUE": "3"} in columns(
        guests[1].ctl("stats").ok())


def test_log_shows_recent_records_and_follows_new_denials(lab: Lab) -> None:
    first, second = lab.guest(ALLOW), lab.guest(ALLOW)
    first.query("early.example.com")
    second.resolve("api.example.com")
    records = [json.loads(line) for line in lab.policyctl("log --json").ok().splitlines()]
    assert [(record["sandbox"], record["name"]) for record in records if "name" in record] == [
        (first.name, "early.example.com"), (second.name, "api.example.com")]

    follower = lab.host.start("exec policyctl log -f --denied", stdout=subprocess.PIPE)
    assert follower.stdout and b"name=early.example.com" in follower.stdout.readline()
    first.resolve("api.example.com")
    second.query("late.example.com")
    assert b"fix=allow@late.example.com" in follower.stdout.readline()
    lab.policyctl("remove --all").ok()
    newcomer = lab.guest(ALLOW, name=first.name)
    newcomer.query("new.example.com")
    assert b"name=new.example.com" in follower.stdout.readline()

    follower = lab.host.start(f"exec policyctl log -f {newcomer.name}", stdout=subprocess.PIPE)
    assert follower.stdout and b"reason=added" in follower.stdout.readline()
    newcomer.ctl("remove").ok()
    assert follower.wait(30) == 0


def test_every_command_has_help_and_refuses_an_unknown_flag(lab: Lab) -> None:
    commands = re.findall(r"^  ([a-z]+) +[a-z]", lab.policyctl("--help").ok().partition("For")[0],
                          re.MULTILINE)
    assert len(commands) == 19
    for command in commands:
        assert lab.policyctl([command, "--help"]).ok().startswith(f"usage: policyctl {command} ")
        result = lab.policyctl([command, "--nonsense"])
        assert result.status == 2 and "--nonsense" in result.err and not result.out


@pytest.mark.parametrize("arguments, status, message", [
    ("lst", 2, "unknown command"),
    ("show", 2, "too few arguments"),
    ("show ../x", 2, "cannot name a sandbox"),
    ("show nosuch", 1, "no sandbox is named nosuch"),
    ("stats --format xml", 2, "use table, json or prometheus"),
    ("own box abc", 2, "no process id"),
])
def test_a_mistake_is_named(lab: Lab, arguments: str, status: int, message: str) -> None:
    result = lab.policyctl(arguments)
    assert result.status == status and message in result.err


def test_output_that_cannot_be_written_is_a_failure(lab: Lab) -> None:
    assert lab.host.run("policyctl list --json >/dev/full").status == 1


def test_concurrent_allows_are_all_kept(lab: Lab) -> None:
    sandbox = lab.add(["--stream", lab.tmp / "vm", "--net", "none"])
    names = {f"n{number}.example.com" for number in range(8)}
    racers = [lab.host.start(["policyctl", "allow", sandbox.name, name]) for name in names]
    assert [racer.wait(30) for racer in racers] == [0] * 8
    assert set(re.findall(r"n\d\.example\.com", sandbox.ctl("show", ["--policy"]).ok())) == names


JOB = f"""set -e
curl -fsS https://api.example.com/ && curl -fsS http://other.example.com/
curl -fsS http://{plan.NGINX}/protocol && dig +short dual.example.com | grep -q {plan.NGINX}"""
LEARNED = [f"allow@{plan.NGINX}:tcp:80", "allow@api.example.com:tcp:443",
           "allow@dual.example.com:udp:53", "allow@other.example.com:tcp:80"]


def test_a_learned_policy_lets_the_job_pass_and_nothing_else(lab: Lab) -> None:
    guest = lab.guest("--net-rule deny@h1.example.com",
                      policy={"mode": "learn", "allow_internet_access": False})
    guest.run(JOB).ok()
    assert guest.run("curl -fsS http://h1.example.com/").status == 6
    assert guest.run(f"curl -fsS http://{plan.PRIVATE}/").status == 7
    learned = guest.ctl("learn").json()
    assert learned["policy"]["rules"] == LEARNED

    lab.run("", JOB, policy=learned).ok()
    for url in ["http://api.example.com", "https://other.example.com", "https://dual.example.com",
                "http://h1.example.com", f"http://{plan.NGINX_HTTP1}"]:
        assert lab.run("", ["curl", "-sS", url], policy=learned).status in (6, 7), url


def test_a_finished_run_is_learned_from_its_audit_file(lab: Lab) -> None:
    audit = lab.tmp / "audit"
    lab.run(["--audit", audit], JOB, policy={"mode": "learn"}).ok()
    assert lab.policyctl(["learn", "--audit", audit]).json()["policy"]["rules"] == LEARNED


def test_learn_says_so_when_the_mode_is_off(lab: Lab) -> None:
    result = lab.guest().ctl("learn")
    assert result.status == 1 and "not in learn mode" in result.err
