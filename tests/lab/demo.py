"""./dev demo: an ordinary user's command calls an API with a key that it never holds."""
import json
import secrets
import textwrap

from . import plan
from .lab import Lab
from .services import Services

POLICY = "--net-rule allow@api.example.com --secret KEY@api.example.com"
COLUMNS = ["event", "verdict", "name", "address", "port", "method", "path", "status", "secrets"]


def show(heading: str, text: str) -> None:
    print(f"\n{heading}\n{textwrap.indent(text.rstrip(), '    ')}", flush=True)


def demo(lab: Lab) -> None:
    key = f"sk-real-{secrets.token_hex(8)}"

    def guest(heading: str, script: str) -> None:
        result = lab.run(POLICY, f"exec 2>&1; {script}", user="alice", env={"KEY": key})
        show(heading, f"$ {script}\n{result.out}{result.err}")

    show("This is a network of its own, with a resolver, an API and syslog. On its host:",
         f"$ export KEY={key}\n$ policyctl run {POLICY} -- sh")
    guest("1. The guest has a placeholder, not the key.", "echo $KEY")
    guest("2. It calls the API.",
          'curl -sS https://api.example.com/v1/x -H "Authorization: Bearer $KEY"')
    show("3. The API received the real key.",
         f"Authorization: {lab.origin.wait().header('Authorization')}")
    guest("4. When the API echoes the key, the guest gets the placeholder back.",
          'curl -sS https://api.example.com/echo -H "Authorization: Bearer $KEY"')
    guest("5. Any other name does not exist.", "curl -sS https://other.example.com/")
    guest("6. Any other address refuses.", f"curl -sS https://{plan.OTHER}/")

    lab.syslog.wait(event="flow", verdict="deny")
    decisions = lab.syslog.records(lambda record: record["verdict"] not in ("info", "closed"))
    show(f"7. Each decision is in syslog, as JSON. These are some fields of {len(decisions)}.",
         "\n".join(json.dumps({name: record[name] for name in COLUMNS if name in record})
                   for record in decisions))


with Services() as services, Lab(services) as whole:
    demo(whole)
