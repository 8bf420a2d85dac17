"""The manuals and the completion, against the programs and their source."""
import json
import math
import re
import shlex

import pytest

from lab import DAEMONS, Lab, plan

MANUALS = plan.PREFIX / "share/man"
UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "s": 1000}


def source(*patterns: str) -> str:
    return "".join(path.read_text() for pattern in patterns for path in plan.SOURCE.glob(pattern))


def page(name: str) -> str:
    """As it is installed."""
    return (MANUALS / f"man{name[-1]}" / name).read_text()


def found(pattern: str, text: str) -> set[str]:
    matches = set(re.findall(pattern, text, re.MULTILINE))
    assert matches, f"nothing matches {pattern}"
    return matches


def marked(name: str) -> set[str]:
    """The words of a page's lines that name keys."""
    return {word for line in found(r"^\.(?:It )?Sy (.*)", page(name)) for word in line.split()}


def commands(lab: Lab) -> set[str]:
    return found(r"^  ([a-z]+)  ", lab.policyctl("--help").ok())


def test_every_command_is_in_the_manual_and_no_other(lab: Lab) -> None:
    assert found(r"^\.It Cm (\w+)", page("policyctl.8")) == commands(lab)


def test_every_flag_of_policyctl_is_in_the_manual_and_no_other() -> None:
    taken = found(r'\{ "([a-z-]+)", \w+_argument', source("policyctl/**/*.[ch]"))
    assert found(r"(?:Fl|\|) -([a-z][a-z-]+)", page("policyctl.8")) == taken | {"help", "version"}


def test_every_flag_of_posternd_is_in_the_manual() -> None:
    letters, = found(r'getopt\(argc, argv, "(.*?)"', source("posternd/main.c"))
    assert found(r"^\.It Fl (\w)", page("posternd.8")) == set(letters) - {":"}


def test_every_key_of_the_configuration_is_in_the_manual() -> None:
    assert found(r'\{ "(\w+)", take_', source("posternd/*.c")) <= marked("posternd.json.5")


def test_every_key_of_a_record_is_in_the_manual() -> None:
    keys = found(r'fields_\w+\((?!row|&row|begin_row)(?:.*?, )?"(\w+)", ', source("policyd/*.c"))
    written_whole = found(r'[{,]\\"(\w+)\\":', source("policyd/audit.c"))
    assert (keys | written_whole) - marked("postern-audit.7") == set()


@pytest.mark.parametrize("daemon", ["netd", "dnsd"])
def test_every_counter_is_in_its_daemon_s_manual(daemon: str) -> None:
    names = found(r'\[(?:COUNT|TALLY)_\w+\] = "(\w+)"', source(f"{daemon}/*.c"))
    assert {f"{daemon}_{name}" for name in names} <= marked(f"postern-{daemon}.8")


def test_each_daemon_s_manual_has_a_security_section() -> None:
    assert all("\n.Sh SECURITY\n" in page(f"postern-{daemon}.8") for daemon in DAEMONS)


def test_each_reference_leads_to_an_installed_page() -> None:
    pages = {path.name for path in MANUALS.glob("*/*")}
    for name in pages:
        references = found(r"Xr ((?:postern|policyctl)\S* \d)", page(name))
        assert {reference.replace(" ", ".") for reference in references} <= pages


def test_each_page_of_the_docs_is_installed() -> None:
    installed = {path.name for path in (plan.PREFIX / "share/doc/postern").iterdir()}
    assert installed == {path.name for path in (plan.SOURCE / "docs").iterdir()} | {"examples"}


def test_each_limit_has_the_value_that_the_source_gives_it() -> None:
    def value(expression: str) -> int:
        factors, _, shift = expression.strip("()").partition("<<")
        return math.prod(map(int, factors.split("*"))) << int(shift or 0)

    headers = source(*(f"{folder}/**/*.[ch]" for folder in ["common", "posternd", *DAEMONS]))
    for row in found(r"^\.It .* Ta (\d.*)", page("postern.7")):
        most, name = row.split(" Ta Dv ")
        number, _, unit = most.replace(",", "").partition(" ")
        defined, = found(rf"^#define {name} ([\d(][\d *<]*\)?)", headers)
        assert value(defined) == int(number) * UNITS[unit], name


def test_the_sample_configurations_load(lab: Lab) -> None:
    example = page("posternd.json.5").split(".Bd -literal -offset indent")[1].split(".Ed")[0]
    for path in lab.file(json.loads(example)), plan.PREFIX / "share/postern/posternd.json":
        lab.host.run(["posternd", "-n", "-c", path]).ok()


def complete(lab: Lab, line: str) -> set[str]:
    """What bash offers for the last word of `policyctl LINE`."""
    words = ["policyctl", *line.split(" ")]
    return set(lab.host.run(["bash", "-c", f"""
        . {plan.PREFIX}/share/bash-completion/completions/policyctl
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        _policyctl policyctl {shlex.join([words[-1], words[-2]])}
        echo "${{COMPREPLY[@]}}" """]).ok().split())


def test_bash_completes_commands_flags_values_and_sandboxes(lab: Lab) -> None:
    lab.add(f"--stream {lab.tmp}/vm.sock", name="builder")
    assert complete(lab, "") == commands(lab)
    assert complete(lab, "re") == {"remove", "restart"}
    assert complete(lab, "add vm --net") == {"--net", "--net-rule", "--netns"}
    assert complete(lab, "run --net p") == {"public", "private"}
    assert complete(lab, "env builder --format c") == {"cloud-init"}
    assert complete(lab, "show b") == complete(lab, "check --sandbox ") == {"builder"}
    assert complete(lab, "update builder --policy ") == set()
