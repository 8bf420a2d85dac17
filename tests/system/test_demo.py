"""The demo, in a lab of its own inside this one."""
import re

from lab import Lab, plan


def test_the_demo_shows_the_key_at_the_origin_and_nowhere_in_the_guest(lab: Lab) -> None:
    shown = lab.host.run("python3 -m lab --bare python3 -m lab.demo", cwd=plan.SOURCE / "tests",
                         env={"POSTERN_PREFIX": str(plan.PREFIX)}).ok()
    key = re.findall(r"export KEY=(\S+)", shown)[0]
    steps = re.split(r"^\d\. ", shown, flags=re.MULTILINE)[1:]
    assert [step for step in steps if key in step] == [steps[6]]
    assert "\n    ok\n" in steps[1]
    assert f'"authorization": "Bearer {steps[0].split()[-1]}"' in steps[2]
    assert "Could not resolve host" in steps[3]
    assert "Couldn't connect" in steps[4]
    assert "allow@other.example.com" in steps[5]
    assert '"verdict": "deny", "name": "other.example.com"' in steps[7]
    assert '"path": "/v1/x", "status": 200, "secrets": ["KEY"]' in steps[7]
