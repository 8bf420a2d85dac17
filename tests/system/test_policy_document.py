"""What a document may say: errors, warnings, limits, the schema and the manual."""
import json
import re
from typing import Any, Callable, Iterator

import jsonschema
import pytest

from lab import Lab, plan
from policies import API, CLOSED, DATA, EXAMPLES, KEY, Policy, check, rule, secret, verdict

SCHEMA = json.loads((plan.SOURCE / "docs/policy.schema.json").read_text())
INJECT = [{"header": "X-Key", "secret": KEY}]

ERRORS: list[tuple[Policy, str]] = [
    ({"allow_internet_acess": False}, 'did you mean "allow_internet_access"'),
    ({"network": {"DenyOut": []}}, 'p.json: network.DenyOut: unknown key; did you mean "deny_out"'),
    ({"rules": [rule(paths="/")]}, 'rules[0].match.paths: unknown key; did you mean "path"'),
    ({"\x1b[2J": 1}, "p.json: ?[2J: unknown key"),
    ('{"deny_out": [], "deny_out": []}', "line 1, column 27: duplicate object key"),
    ({"deny_out": [], "network": {"denyOut": []}}, 'network.denyOut: "deny_out" is given twice'),
    ({"allow_internet_access": "false"}, "expected true or false, not a string"),
    ({"deny_out": "10.0.0.0/8"}, "deny_out: expected a list"),
    ({"deny_out": [None]}, "deny_out[0]: expected a string, not null"),
    ({"max_connections": 1.5}, "whole number"),
    ("", "line 1"),
    ("[]", "expected an object"),
    ("{} {}", "end of file expected"),
    ("{}".encode("utf-16"), "line 1"),
    (f'{{"secrets": [{{"value": {KEY}}}]}}', "column"),
    ({"deny_out": [f"{API}:443"]}, f"write the rule deny@{API}:tcp:443"),
    ({"deny_out": ["private"]}, "deny@private"),
    ({"deny_out": ["*"]}, "0.0.0.0/0"),
    ({"deny_out": ["010.0.0.1"]}, "is no address"),
    ({"deny_out": ["a.*.example.com"]}, "wildcard"),
    ({"deny_out": ["bücher.example"]}, "xn--"),
    ({"allow_out": [API]}, '"allow_internet_access": false'),
    ({**CLOSED, "policy": {"default_egress": "allow"}}, "remove one"),
    ({"net_rules": ["allow@*.example.com"], "deny_out": [API]}, "deny_out[0]: api.example.com"),
    ({"policy": {"rules": [{"action": "allow"}]}}, '"destination" is missing'),
    ({"rules": [rule(sni="203.0.113.9")]}, "rules[0].match.sni"),
    ({"rules": [rule(host=f"{API}:80", port=81)]}, "keep one"),
    ({"rules": [rule(method=["GET,POST"])]}, "not a method"),
    ({"rules": [rule(False, host=API, inject=INJECT)]}, "the rule denies"),
    ({"rules": [rule(scheme="http", host=API, inject=INJECT)]}, "HTTPS only"),
    ({"rules": [rule(inject=INJECT)]}, "no request rule names a host"),
    ({"rules": [rule(host=API, inject=INJECT)], "tls": {"bypass": ["*.example.com"]}}, "bypass"),
    ({"rules": {API: [{"transform": {"headers": {"Host": KEY}}}]}}, "cannot be set"),
    ({"rules": {API: [{"transform": {"headers": {"A": f"{KEY}\r\nB: c"}}}]}},
     f"rules.{API}: the value holds CR"),
    ({"secrets": [secret()], "tls": {"verify_upstream": False}}, "not verified"),
    ({"secrets": [secret(allowed_hosts=[])]}, "no host"),
    ({"secrets": [secret(value="")]}, "empty"),
    ({"secrets": [secret(injection={"headers": False, "basic_auth": False})]}, "every scope"),
    ({"secrets": [secret(placeholder="p"), secret(env_var="B", placeholder="p")]}, "of its own"),
    ({"secrets": [secret(value=None, source={"kind": "file", "path": "/etc/passwd"})]},
     "--allow-sources"),
    ({"tls": {"intercept_ca": {"cert_path": "/a"}}}, "together"),
    ({"interface": {"mac": "01:00:00:00:00:01"}}, "unicast"),
    ({"interface": {"ipv4_address": "127.0.0.2"}}, "ordinary IPv4"),
    ({"ports": [{"host_port": 80, "guest_port": 1}, {"host_port": 80, "guest_port": 2}]}, "twice"),
]


@pytest.mark.parametrize("policy, message", ERRORS, ids=[message for _, message in ERRORS])
def test_an_error_gives_the_file_the_place_and_the_fix(module_lab: Lab, policy: Policy,
                                                       message: str) -> None:
    result = check(module_lab, policy)
    assert verdict(result) == "error"
    assert "p.json" in result.err and message in result.err and KEY[:10] not in result.err


@pytest.mark.parametrize("policy, message", [
    ({"net_rules": ["allow@public", f"deny@{API}"]}, "net_rules[1]: deny@api.example.com never"),
    ({"net_rules": ["deny@10.0.0.0/8:tcp:1-99", "allow@10.1.0.0/16:tcp:80"]}, "comes first"),
    ({"net_rules": ["allow@any:icmpv4:80"]}, "ICMP has no ports"),
    ({"net_rules": [f"allow:ingress@{API}"]}, "has no name"),
    ({"allow_out": ["127.0.0.0/8"]}, "exact address"),
    ({"allow_out": ["10.0.0.0/8"], "deny_out": ["10.0.0.1"]}, "deny_out[0]"),
    ({"overrides": ["allow@10.0.0.1"], "deny_out": ["10.0.0.1"]}, "deny_out[0]"),
    ({"rules": [rule(host="*.example.com", path="/v*"), rule(False, host=API, path="/v1")]},
     "rules[1]"),
    ({"rules": [rule(sni=API, host="other.example.com")]}, "Host must equal the SNI"),
    ({"rules": [rule(host=API, path="v1/*")]}, "slash"),
    ({"rules": [rule(host=API, path="/v1/*/x")]}, "only at the end"),
    ({"rules": [rule(path="/")]}, "names a host"),
    ({**CLOSED, "secrets": [secret()]}, f"allow@{API}"),
    ({"template": "base"}, "no effect"),
])
def test_what_is_said_in_vain_earns_a_warning(module_lab: Lab, policy: Policy,
                                              message: str) -> None:
    result = check(module_lab, policy)
    assert verdict(result) != "error"
    assert "warning" in result.err and message in result.err


@pytest.mark.parametrize("policy", [
    {"net_rules": ["allow@any", "allow@meta"]},
    {"net_rules": ["allow@any"], "deny_out": ["169.254.169.254"]},
    {"net_rules": ["allow@public:tcp"], "deny_out": ["203.0.113.9"]},
    {"net_rules": ["allow@public"], "deny_out": ["8.0.0.0/6"]},
    {**CLOSED, "allow_out": ["*.example.com", "example.com", "EXAMPLE.com."]},
    {"rules": [rule(host=API, method=["GET"]), rule(host=API), rule(host=API, port=8443)]},
])
def test_a_rule_that_can_match_earns_none(module_lab: Lab, policy: Policy) -> None:
    assert check(module_lab, policy).err == ""


def test_byte_order_marks_crlf_blanks_and_case_are_fine(module_lab: Lab) -> None:
    text = '\ufeff{\r\n"allowInternetAccess": false,\r\n"allowOut": [" API.Example.Com.\\t"]}\r\n'
    assert verdict(check(module_lab, text, f"https://{API}/")) == "allow"
    assert verdict(check(module_lab, text, "https://other.example.com/")) == "deny"


def test_a_policy_cannot_send_its_templates_secret_elsewhere(module_lab: Lab) -> None:
    template = module_lab.file({"secrets": [secret()], "rules": [rule(host=API, inject=INJECT)]})

    def borrows(policy: Policy) -> bool:
        result = check(module_lab, policy, "--template", template, f"dns:{API}")
        assert result.status == 0 or "value from elsewhere" in result.err
        return result.status == 0

    def by_ref(host: str, name: str) -> Policy:
        return {"rules": [rule(host=host, inject=[{"header": "A", "secret": {"ref": name}}])]}

    assert borrows({"secrets": [secret(value=None)]}) and borrows(by_ref(API, "KEY"))
    assert not borrows({"secrets": [secret("*.example.com", value=None)]})
    assert not borrows({"secrets": [secret(value=None, require_tls_identity=False)]})
    assert not borrows(by_ref("other.example.com", "KEY"))
    assert not borrows(by_ref("other.example.com", "inject.1"))


def names(count: int) -> list[str]:
    return [f"h{n}.example.com" for n in range(count)]


def injections(count: int) -> Policy:
    return {"rules": {name: [{"transform": {"headers": {"A": name}}}] for name in names(count)}}


LIMITS: dict[str, tuple[int, Callable[[int], Policy]]] = {
    "allow_out": (100_000, lambda n: {**CLOSED, "allow_out": names(n) + names(9)}),
    "deny_out": (100_000, lambda n: {"deny_out": names(n)}),
    "policy.rules": (100_000, lambda n: {"policy": {"rules": ["deny@" + x for x in names(n)]}}),
    "rules": (10_000, lambda n: {"rules": [rule(host=API, path=f"/{x}") for x in names(n)]}),
    "secrets": (256, lambda n: {"secrets": [secret(env_var=f"K{i}") for i in range(n)]}),
    "values": (1024, injections),
    "value": (16384, lambda n: {"secrets": [secret(value="x" * n)]}),
    "placeholder": (1024, lambda n: {"secrets": [secret(placeholder="x" * n)]}),
    "allowed_hosts": (1024, lambda n: {"secrets": [secret(*names(n))]}),
    "name": (300, lambda n: {"rules": [rule(name="x" * n, host=API)]}),
    "path": (4096, lambda n: {"rules": [rule(host=API, path="/" * n)]}),
    "ports": (1024, lambda n: {"ports": [{"host_port": i + 1, "guest_port": 1} for i in range(n)]}),
    "nameservers": (16, lambda n: {"dns": {"nameservers": names(n)}}),
    "bytes": (32 << 20, lambda n: "{}".ljust(n)),
    "depth": (16, lambda n: '{"template":' + "[" * (n - 1) + "]" * (n - 1) + "}"),
    "objects": (700_000, lambda n: '{"template":[' + "[]," * (n - 2) + "0]}"),
    "maximum values": (3_000_000, lambda n: '{"template":[' + "true," * (n - 1) + "0]}"),
}


@pytest.mark.parametrize("what", LIMITS)
def test_a_limit_is_reached_and_then_refused_with_the_count(module_lab: Lab, what: str) -> None:
    limit, make = LIMITS[what]
    assert verdict(check(module_lab, make(limit))) != "error"
    result = check(module_lab, make(limit + 1))
    assert verdict(result) == "error"
    assert what in result.err and f"got {limit + 1}, max {limit}" in result.err


@pytest.mark.parametrize("piece", ["[", '{"network":', "{},", "0,", " "])
@pytest.mark.unsanitized
def test_a_huge_document_is_refused_in_bounded_memory(module_lab: Lab, piece: str) -> None:
    size = 40 << 20 if piece == " " else 30 << 20
    path = module_lab.file("[" + piece * (size // len(piece)), "huge.json")
    result = module_lab.host.run(["prlimit", f"--data={64 << 20}", "policyctl", "check", "--policy",
                                  path, f"dns:{API}"])
    assert verdict(result) == "error" and "exceeds maximum" in result.err


Wrap = Callable[[Any], Any]


def nodes(schema: dict[str, Any], wrap: Wrap) -> Iterator[tuple[dict[str, Any], Wrap]]:
    """Each part of the schema, with a function that puts a value in its place in a document."""
    def inside(outer: Wrap, key: Any) -> Wrap:
        return lambda value: outer([value] if key == 0 else {key: value})

    if "$ref" in schema:
        schema = SCHEMA["$defs"][schema["$ref"].split("/")[-1]]
    yield schema, wrap
    for choice in schema.get("anyOf", []):
        yield from nodes(choice, wrap)
    inner = dict(schema.get("properties", {}))
    inner.pop("network", None)
    if "items" in schema:
        inner[0] = schema["items"]
    if schema.get("additionalProperties"):
        inner[API] = schema["additionalProperties"]
    for key, part in inner.items():
        yield from nodes(part, inside(wrap, key))


def test_the_schema_has_the_parsers_keys_words_and_ranges(module_lab: Lab) -> None:
    def complaint(document: Any) -> str:
        return check(module_lab, document).err.strip()

    for node, wrap in nodes(SCHEMA, lambda value: value):
        kinds = node.get("type", [])
        if "properties" in node:
            keys = ", ".join(node["properties"])
            assert complaint(wrap({"?": 0})).endswith(f"The keys here are {keys}")
        if "minimum" in node:
            assert f"from {node['minimum']} to {node['maximum']}," in complaint(wrap(-1))
        if "maxItems" in node:
            assert complaint(wrap([0] * (node["maxItems"] + 1))).endswith(f"max {node['maxItems']}")
        samples = [value for kind, value in [("string", "x"), ("boolean", True), ("array", [])]
                   if kind in kinds]
        for value in samples + [word for word in node.get("enum", []) if word]:
            assert ": expected" not in complaint(wrap(value)), wrap(value)


def test_the_schema_takes_what_the_parser_takes() -> None:
    validator = jsonschema.Draft202012Validator(SCHEMA)
    validator.check_schema(SCHEMA)
    cases = map(json.loads, (DATA / "decisions.jsonl").read_text().splitlines())
    good = [case["policy"] for case in cases if "policy" in case and case["expect"] != "error"]
    good += [json.loads(path.read_text()) for path in [*EXAMPLES.glob("*.json"),
                                                       *DATA.glob("microsandbox.json"),
                                                       *DATA.glob("e2b.json")]]
    for policy in good:
        validator.validate(policy)
    for policy, message in ERRORS:
        if isinstance(policy, dict) and re.search("unknown key|did you mean|expected|missing",
                                                  message):
            assert not validator.is_valid(policy), message


def test_the_manual_has_every_key() -> None:
    words = set(re.findall(r"[\w$]+", (plan.SOURCE / "man/postern-policy.5").read_text()))
    assert {key for part in SCHEMA["$defs"].values() for key in part["properties"]} <= words
