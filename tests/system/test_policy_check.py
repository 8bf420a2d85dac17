"""policyctl check: verdicts, their explanations, and the shipped policies. No packet is sent."""
import json
import shlex
from pathlib import Path
from typing import Any

import pytest

from lab import Lab, plan
from policies import API, CLOSED, DATA, EXAMPLES, KEY, check, rule, verdict

CASES = [json.loads(line) for line in (DATA / "decisions.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=[case["why"] for case in CASES])
def test_worked_example(module_lab: Lab, case: dict[str, Any]) -> None:
    files = [str(word) for kind in ("template", "policy") if kind in case
             for word in (f"--{kind}", module_lab.file(case[kind]))]
    # Without the lab's own addresses, which are in the group `host`.
    result = module_lab.host.run(["unshare", "--net", "policyctl", "check", *files, *case["args"]])
    assert verdict(result) == case["expect"]


SHIPPED = {
    EXAMPLES / "offline.json": {
        "deny": [f"dns:{API}", "tcp://203.0.113.9:443", "--ingress tcp://127.0.0.1:80"]},
    EXAMPLES / "fixed-addresses.json": {
        "allow": ["tcp://10.99.0.10:5432", "https://203.0.113.15/", "https://[2001:db8:1::9]/"],
        "deny": ["tcp://10.99.0.10:22", "https://203.0.113.16/", f"dns:{API}"]},
    EXAMPLES / "package-registries.json": {
        "inspect": ["https://packages.example.org/@a%2fb", "https://eu.files.example.org/a.tgz"],
        "forbid": ["--method PUT https://packages.example.org/a"],
        "deny": ["http://packages.example.org/", f"dns:{API}"]},
    EXAMPLES / "one-api-path.json": {
        "inspect": [f"--method POST https://{API}/v1/chat"],
        "forbid": [f"https://{API}/v1/chat", f"--method POST https://{API}/v1/chat/x"],
        "deny": [f"udp://{API}:443"]},
    EXAMPLES / "coding-agent.json": {
        "inspect": [f"--method POST https://{API}/v1/messages",
                    "https://git.example.com/team/project.git/info/refs?service=git-upload-pack"],
        "forbid": ["https://git.example.com/team/project.git/../other.git/info/refs"],
        "deny": ["tcp://git.example.com:22", "https://other.example.com/"]},
    DATA / "microsandbox.json": {
        "allow": ["dns:example.net", "https://a.pinned.example.com/", "tcp://10.0.0.1:8999"],
        "inspect": ["https://example.com/"],
        "deny": ["dns:x.example.net --resolved x.example.net=127.0.0.1", "tcp://10.0.0.1:81",
                 "https://bad.example.com/", "https://example.net/", "tcp://172.16.0.1:80"]},
    DATA / "e2b.json": {
        "allow": [f"https://{API}/", "https://a.cdn.example.com/", "udp://203.0.113.9:123"],
        "inspect": ["https://a.example.org/", "https://b.example.org/"],
        "deny": ["https://cdn.example.com/", "http://a.example.org/",
                 "--ingress tcp://203.0.113.9:80"]},
}


def test_every_example_is_tested() -> None:
    assert set(EXAMPLES.glob("*.json")) <= set(SHIPPED)


@pytest.mark.parametrize("path", SHIPPED, ids=[path.name for path in SHIPPED])
def test_a_shipped_or_foreign_policy_does_its_job(module_lab: Lab, path: Path) -> None:
    env = dict.fromkeys(["API_KEY", "MODEL_KEY", "GIT_TOKEN"], KEY)
    for expected, probes in SHIPPED[path].items():
        for probe in probes:
            result = check(module_lab, path.read_text(), "--allow-sources", *shlex.split(probe),
                           env=env)
            assert verdict(result) == expected, probe
            assert not result.err or path.parent == DATA


def test_an_exact_host_of_a_map_comes_before_a_wildcard(module_lab: Lab) -> None:
    result = check(module_lab, (DATA / "e2b.json").read_text(), "--json", "https://a.example.org/")
    assert result.json()["rule"] == "e2b-transform-a.example.org"
    assert "maskRequestHost has no effect" in result.err


def test_the_deciding_rule_is_named_with_its_file_and_place(module_lab: Lab) -> None:
    template = module_lab.file({"deny_out": ["10.0.0.0/8", "203.0.113.0/24"]}, "t.json")
    result = check(module_lab, {}, "--template", template, "tcp://203.0.113.9:80")
    assert result.out == (f"deny 203.0.113.0/24 ({template}: deny_out[1]): flow: a rule denies it\n"
                          "to allow it: allow@203.0.113.9:tcp:80\n")


@pytest.mark.parametrize("probe", [
    "tcp://203.0.113.9:22", "udp://[2001:db8::9]:123", "icmp://10.0.0.1", "dns:intranet",
    f"https://{API}/", "tcp://172.16.0.1:8080", f"tcp://{plan.HOST}:22", "tcp://169.254.169.254:80",
    "--ingress udp://203.0.113.9:5000", "http://host.postern.internal:3000/",
    f"--sni {API} tcp://203.0.113.9:443", "icmp://[64:ff9b::a00:1]",
])
def test_the_offered_rule_lifts_the_denial(module_lab: Lab, probe: str) -> None:
    closed: dict[str, Any] = {"policy": {}}
    denied = json.loads(check(module_lab, closed, "--json", *probe.split()).out)
    assert denied["verdict"] == "deny"
    lifted = check(module_lab, closed, "--net-rule", denied["fix"], *probe.split())
    assert verdict(lifted) == "allow"


def test_the_offered_key_or_request_rule_lifts_the_denial(module_lab: Lab) -> None:
    probe = ["--resolved", f"{API}=10.0.0.5", f"https://{API}/"]
    policy = {**CLOSED, "allow_out": [API]}
    fix = json.loads(check(module_lab, policy, "--json", *probe).out)["fix"]
    assert verdict(check(module_lab, policy | json.loads(f"{{{fix}}}"), *probe)) == "allow"

    probe = ["--method", "PUT", f'https://{API}/a"b?token=1']
    rules = [rule(host=API, path="/v1/*")]
    fix = json.loads(check(module_lab, {"rules": rules}, "--json", *probe).out)["fix"]
    assert "token" not in fix
    assert verdict(check(module_lab, {"rules": [json.loads(fix), *rules]}, *probe)) == "inspect"


@pytest.mark.parametrize("template, flags, probe, expected", [
    ({"policy": {"default_egress": "allow"}}, CLOSED, "tcp://203.0.113.9:80", "deny"),
    ({"net_profiles": ["all"]}, CLOSED, "tcp://203.0.113.9:80", "deny"),
    (CLOSED, {"policy": {"default_egress": "allow"}}, "tcp://10.0.0.1:80", "allow"),
    (CLOSED, {"allow_internet_access": True}, "tcp://203.0.113.9:80", "allow"),
    ({"policy": {"rules": ["deny@10.0.0.1"]}}, {"policy": {"rules": ["allow@private"]}},
     "tcp://10.0.0.1:80", "allow"),
    ({"enabled": False}, {"allow_out": ["10.0.0.1"]}, "tcp://10.0.0.1:80", "deny"),
    ({"mode": "learn"}, CLOSED, f"https://{API}/", "allow"),
    ({"mode": "learn"}, CLOSED, "tcp://10.0.0.1:80", "deny"),
    ({"mode": "learn"}, {"deny_out": [API]}, f"https://{API}/", "deny"),
])
def test_a_policy_lies_over_its_template(module_lab: Lab, template: dict[str, Any],
                                         flags: dict[str, Any], probe: str, expected: str) -> None:
    result = check(module_lab, flags, "--template", module_lab.file(template), probe)
    assert verdict(result) == expected


@pytest.mark.parametrize("arguments, message", [
    ("", "too few"),
    (API, "is not a target"),
    (f"tcp://{API}", "HOST:PORT"),
    ("tcp://2001:db8::1:80", "brackets"),
    ("icmp://203.0.113.9:80", "no port"),
    ("dns:203.0.113.9", "not a name"),
    (f"--ingress tcp://{API}:80", "ADDRESS"),
    (f"--resolved {API} dns:{API}", "NAME=ADDR"),
    (f"--sni {API} udp://203.0.113.9:443", "--sni"),
    (f"--method POST tcp://{API}:80", "--method"),
    (f"--sandbox box --net all dns:{API}", "--sandbox"),
    (f"--net pubic dns:{API}", "public, private"),
    (f"--net all,host dns:{API}", "alone"),
    (f"--net , dns:{API}", "empty"),
    (f"--net-rule alow@any dns:{API}", 'did you mean "allow"'),
    (f"--net-rule allow@{API}:443 dns:{API}", ":tcp:443"),
    (f"--net-rule allow@https://{API} dns:{API}", "URL"),
    (f"--publish 80 dns:{API}", "HOSTPORT:GUESTPORT"),
    (f"--mtu 70000 dns:{API}", "65520"),
    (f"--dns 1.2.3 dns:{API}", "--dns"),
    (f"--upstream-ca /etc/passwd dns:{API}", "PEM"),
    (f"--policy /nowhere.json dns:{API}", "No such file"),
    (f"--secret KEY={KEY}@{API} dns:{API}", "VAR@HOST"),
    (f"--secret {KEY} dns:{API}", "VAR@HOST"),
    (f"--secret {KEY}@{API} dns:{API}", "letters, digits"),
])
def test_a_bad_command_shows_the_fix(module_lab: Lab, arguments: str, message: str) -> None:
    result = module_lab.policyctl(f"check {arguments}")
    assert verdict(result) == "error"
    assert message in result.err and KEY not in result.err
