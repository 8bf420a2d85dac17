"""The main job: a guest calls an API with a key that it never holds, and can reach nothing else."""
from lab import Lab, Result, plan

KEY = "sk-real-4f9c1e7ab2d8"
POLICY = "--net-rule allow@api.example.com --secret KEY@api.example.com"
CALL = 'curl -sS https://api.example.com/v1/x -H "Authorization: Bearer $KEY"'


def guest(lab: Lab, user: str, script: str) -> Result:
    return lab.run(POLICY, script, user=user, env={"KEY": KEY})


def test_the_origin_gets_the_real_key(lab: Lab, user: str) -> None:
    assert guest(lab, user, CALL).ok() == "ok\n"
    [request] = lab.origin.requests
    assert (request.sni, request.target) == ("api.example.com", "/v1/x")
    assert request.header("Authorization") == f"Bearer {KEY}"


def test_the_guest_only_ever_has_a_placeholder(lab: Lab, user: str) -> None:
    seen = guest(lab, user, f"""
        echo $KEY
        {CALL.replace("/v1/x", "/echo")}
        cat /proc/*/environ /proc/*/cmdline 2>/dev/null; true""")
    placeholder, echoed = seen.ok().splitlines()[:2]
    assert placeholder and f'"authorization": "Bearer {placeholder}"' in echoed
    assert KEY not in seen.out + seen.err


def test_every_other_name_is_nxdomain_and_never_asked_upstream(lab: Lab, user: str) -> None:
    names = ["other.example.com", "x.api.example.com", "example.com", "api.example.com.example.net"]
    answers = guest(lab, user, f"dig {' '.join(names)}").ok()
    assert answers.count("status: NXDOMAIN") == len(names)
    assert lab.resolver.names() == []
    for name in names:
        lab.syslog.wait(event="dns", verdict="deny", name=name)


def test_every_other_address_is_reset(lab: Lab, user: str) -> None:
    # The first is the allowed name's own address, which the guest has not looked up.
    addresses = [plan.ORIGIN, plan.OTHER, plan.ORIGIN6, plan.PRIVATE, plan.SILENT]
    knock = "import socket, sys; socket.create_connection((sys.argv[1], 443), 20)"
    result = guest(lab, user, f"for a in {' '.join(addresses)}; do python3 -c '{knock}' $a; done")
    assert result.err.count("ConnectionRefusedError: ") == len(addresses), result.err
    for address in addresses:
        assert lab.syslog.wait(event="flow", verdict="deny", address=address)["port"] == 443


def test_each_decision_is_in_syslog_and_the_key_is_not(lab: Lab, user: str) -> None:
    guest(lab, user, CALL).ok()
    request = lab.syslog.wait(event="request", name="api.example.com")
    assert [request[field] for field in ("method", "path", "status", "secrets")] == [
        "GET", "/v1/x", 200, ["KEY"]]
    lab.syslog.wait(event="dns", verdict="allow", name="api.example.com", addresses=[plan.ORIGIN])
    lab.syslog.wait(event="flow", verdict="inspect", address=plan.ORIGIN, port=443)
    assert len({record["sandbox"] for record in lab.syslog.records()}) == 1
    assert not any(KEY.encode() in message for message in lab.syslog.messages)
