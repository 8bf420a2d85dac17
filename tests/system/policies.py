"""What the tests of the policy language share."""
from pathlib import Path
from typing import Any, Mapping, Union

from lab import Lab, Result, plan

DATA = Path(__file__).with_name("data")
EXAMPLES = plan.SOURCE / "examples"
API = "api.example.com"
KEY = "not-a-real-key-5f0c2a"
CLOSED: dict[str, Any] = {"allow_internet_access": False}
STATUS = {"allow": 0, "inspect": 0, "deny": 1, "forbid": 1}

Policy = Union[str, bytes, Mapping[str, Any]]


def rule(allow: bool = True, name: str = "r", inject: Any = None, **match: Any) -> dict[str, Any]:
    return {"name": name, "match": match, "action": {"allow": allow, "inject": inject}}


def secret(*hosts: Any, **keys: Any) -> dict[str, Any]:
    return {"env_var": "KEY", "value": KEY, "allowed_hosts": list(hosts or [API]), **keys}


def check(lab: Lab, policy: Policy, *arguments: Union[str, Path], **options: Any) -> Result:
    path = lab.file(policy, "p.json")
    return lab.policyctl(["check", "--policy", path, *(arguments or ["dns:" + API])], **options)


def verdict(result: Result) -> str:
    """The first word, which the exit status must agree with."""
    if result.status == 2:
        assert result.err and not result.out
        return "error"
    word = result.out.split()[0]
    assert result.status == STATUS[word]
    return word
