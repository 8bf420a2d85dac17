"""./dev demo: an ordinary user's command calls an API with a key that it never holds."""
import json
import secrets
import textwrap

from . import plan
from .lab import Lab
from .services import Services

POLICY = "--net-rule allow@api.example.com --secret KEY@api.example.com"
STEPS = {
    "1. The guest has a placeholder, not the key.": "echo $KEY",
    "2. It calls the API.":
        'curl -sS https://api.example.com/v1/x -H "Authorization: Bearer $KEY"',
    "3. When the API echoes the key, the guest gets the placeholder back.":
        'curl -sS https://api.example.com/echo -H "Authorization: Bearer $KEY"',
    "4. Any other name does not exist.": "curl -sS https://other.example.com/",
    "5. Any other address refuses.": f"curl -sS https://{plan.OTHER}/",
}
COLUMNS = ["event", "verdict", "name", "addresses", "address", "port", "path", "status", "secrets"]


def show(heading: str, text: str) -> None:
    print(f"\n{heading}\n{textwrap.indent(text.rstrip(), '    ')}", flush=True)


def demo(lab: Lab) -> None:
    key = f"sk-real-{secrets.token_hex(8)}"
    show("This is a network of its own, with a resolver, an API and syslog. On its host:",
         f"$ export KEY={key}\n$ policyctl run {POLICY} -- sh")
    script = "".join(f"{command} 2>&1; printf '\\0'\n" for command in STEPS.values())
    shell = lab.run(POLICY, script, user="alice", env={"KEY": key})
    for (heading, command), output in zip(STEPS.items(), shell.ok().split("\0")):
        show(heading, f"$ {command}\n{output}")
    show("6. When the shell ends, policyctl says what was denied.", shell.err)
    show("7. The API had received the real key.",
         f"Authorization: {lab.origin.wait().header('Authorization')}")

    lab.syslog.wait(event="flow", verdict="deny")
    decisions = lab.syslog.records(lambda record: record["verdict"] not in ("info", "closed"))
    show(f"8. Each decision is in syslog, as JSON. These are some fields of {len(decisions)}.",
         "\n".join(json.dumps({name: record[name] for name in COLUMNS if name in record})
                   for record in decisions))


with Services() as services, Lab(services) as whole:
    demo(whole)
