"""./dev bench: measures rows, keeps their figures in build/, and writes docs/performance.md."""
import argparse
import dataclasses
import fnmatch
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from lab import Lab, Services, plan

from . import report
from .measure import ALL_CORES, SUBJECT, Figure, Options, Series, Target, set_mode
from .rows import ROWS
from .world import start_world

KEPT = plan.SOURCE / "build/bench.json"
PAGE = plan.SOURCE / "docs/performance.md"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", epilog=f"rows: {' '.join(ROWS)}")
    parser.add_argument("rows", nargs="*", metavar="ROW", help="names or patterns (all)")
    parser.add_argument("-r", "--runs", type=int, default=5, help="of each contender (5)")
    parser.add_argument("-s", "--seconds", type=int, default=2, help="of each run (2)")
    parser.add_argument("-m", "--mode", choices=["pinned", "unpinned"], help="only that one")
    parser.add_argument("-p", "--peers", type=lambda text: text.split(","), metavar="NAME,...",
                        help="only these, as the output names them; or none")
    parser.add_argument("-b", "--baseline", type=lambda text: Path(text).resolve(), metavar="DIR",
                        help="also race the daemons in this copy of build/inst/usr; keep nothing")
    parser.add_argument("--page", action="store_true",
                        help="measure nothing: write each row's latest figures to the docs")
    arguments = parser.parse_args()
    for pattern in arguments.rows:
        if not fnmatch.filter(ROWS, pattern):
            parser.error(f"no row is called {pattern}; --help lists them")
    if arguments.runs < 1 or arguments.seconds < 1:
        parser.error("--runs and --seconds must be at least 1")
    return arguments


def conditions(options: Options) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (f"{len(ALL_CORES)} cores of {model[1] if model else os.uname().machine}, Linux "
            f"{os.uname().release.split('-')[0]}: `./dev bench --runs {options.runs} "
            f"--seconds {options.seconds}`")


def kept() -> Any:
    return json.loads(KEPT.read_text()) if KEPT.exists() else {}


def revive(saved: Any) -> Figure:
    series = {name: Series(**fields) for name, fields in saved["series"].items()}
    return Figure(**saved | {"target": Target(**saved["target"]), "series": series})


def how_measured(saved: Any) -> str:
    """The commonest conditions, and then the rows that had others."""
    rows: dict[str, list[str]] = {}
    for name, row in saved.items():
        rows.setdefault(row["conditions"], []).append(f"`{name}`")
    usual, *others = sorted(rows, key=lambda way: -len(rows[way]))
    return "\n".join([f"Measured on {usual}.",
                      *(f"{', '.join(rows[way])}: on {way}." for way in others)])


def write_page() -> None:
    saved = {name: kept()[name] for name in ROWS if name in kept()}
    if not saved:
        sys.exit("no figures yet; run ./dev bench first")
    figures = [revive(figure) for row in saved.values() for figure in row["figures"]]
    absent = ", ".join(f"`{name}`" for name in ROWS if name not in saved)
    method = PAGE.read_text().partition("\n## Figures\n")[0]
    PAGE.write_text(f"{method}\n## Figures\n\n{how_measured(saved)}"
                    f"{f' Not measured: {absent}.' if absent else ''}\n\n"
                    f"![Ratios to the best peer](performance.svg)\n\n{report.markdown(figures)}")
    PAGE.with_suffix(".svg").write_text(report.chart(figures))


def measure(name: str, world: Lab, options: Options) -> bool:
    """Returns whether Postern did the work, however fast."""
    figures = []
    set_mode("unpinned")
    with world.nested() as lab:
        for figure in ROWS[name](name, lab, options):
            print(report.text(figure), flush=True)
            figures.append(figure)
    row = {"conditions": conditions(options), "figures": list(map(dataclasses.asdict, figures))}
    if not options.baseline:
        KEPT.write_text(json.dumps(kept() | {name: row}))
    return not any(figure.series[SUBJECT].error for figure in figures)


def main() -> int:
    arguments = parse_arguments()
    if arguments.page:
        write_page()
        return 0
    options = Options(arguments.runs, arguments.seconds,
                      [arguments.mode] if arguments.mode else ["pinned", "unpinned"],
                      arguments.peers, arguments.baseline)
    names = [name for name in ROWS
             if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.rows or ["*"])]
    with Services() as services, Lab(services) as lab:
        start_world(lab)
        worked = [measure(name, lab, options) for name in names]
    return 0 if all(worked) else 1


sys.exit(main())
