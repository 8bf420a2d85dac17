"""Figures as text, as a Markdown table and as a chart."""
import html
import math
import statistics
from typing import Optional, Sequence

from .measure import SUBJECT, Figure, Series

VERDICTS = {True: "met", False: "missed", None: ""}


def number(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def times(ratio: Optional[float]) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def value(series: Series) -> str:
    """The median, and half the range of the runs."""
    if series.error:
        return "failed"
    if len(series.values) < 2 or not series.median:
        return number(series.median)
    spread = (max(series.values) - min(series.values)) / 2 / series.median
    return f"{number(series.median)} ±{spread:.0%}"


def cost(series: Series) -> str:
    if series.error or not series.cpu:
        return ""
    seconds = statistics.median(series.cpu)
    return f"{number(seconds * 1e6)} µs" if seconds < 1e-3 else f"{number(seconds * 1e3)} ms"


def goal(figure: Figure) -> str:
    target = figure.target
    parts = [f"{target.ratio:g}x" if target.ratio else "",
             f"CPU {target.cpu:g}x" if target.cpu else "",
             f"≤ {target.most:g}" if target.most is not None else ""]
    wanted = ", ".join(filter(None, parts))
    return f"{wanted}: {VERDICTS[figure.met()]}".strip(": ")


def text(figure: Figure) -> str:
    lines = [f"{figure.row}: {figure.title} ({figure.unit}, {figure.mode})"]
    lines += [f"  {name:22}{value(series):>18}{cost(series):>12}".rstrip()
              for name, series in figure.series.items()]
    summary = [f"{times(figure.ratio())} {figure.best()}" if figure.ratio() else "",
               f"CPU {times(figure.cpu_ratio())}" if figure.cpu_ratio() else "",
               f"target {goal(figure)}" if goal(figure) else ""]
    return "\n".join([*lines, "  " + "; ".join(filter(None, summary))]).rstrip()


def best_peer(figure: Figure, best: str) -> str:
    series, standing = figure.series[best], figure.standing(best)
    note = "" if standing == series.median else f", at best {number(standing)}"
    return f"{best} {value(series)}{note}"


def table_line(figure: Figure) -> str:
    ours, best = figure.series[SUBJECT], figure.best()
    others = [f"{name} {value(series)}" for name, series in figure.series.items()
              if name not in (SUBJECT, best)]
    cells = [f"`{figure.row}`", figure.title, figure.unit, value(ours), cost(ours),
             best_peer(figure, best) if best else "",
             cost(figure.series[best]) if best else "", times(figure.ratio()),
             times(figure.cpu_ratio()), goal(figure).replace("missed", "**missed**"),
             "; ".join(others)]
    return f"| {' | '.join(cells)} |"


def markdown(figures: Sequence[Figure]) -> str:
    head = ("| Row | Work | Unit | Postern | CPU | Best peer | CPU | Ratio | CPU ratio | Target "
            "| Others |\n|---|---|---|--:|--:|---|--:|--:|--:|---|---|")
    sections = []
    for mode, heading in ("pinned", "Pinned to one core"), ("unpinned", "Unpinned"):
        if lines := [table_line(figure) for figure in figures if figure.mode == mode]:
            sections.append("\n".join([f"### {heading}\n", head, *lines]))
    return "\n\n".join(sections) + "\n"


def chart(figures: Sequence[Figure]) -> str:
    """A bar for each row that has a target and a peer, on a scale of powers of two."""
    rows = [(figure, ratio) for figure in figures
            if figure.target.ratio and (ratio := figure.ratio())]
    pinned = {figure.row for figure, _ in rows if figure.mode == "pinned"}
    rows = [row for row in rows if row[0].mode == "pinned" or row[0].row not in pinned]
    step, top, height = 20, 50, 20 * len(rows) + 75

    def x(ratio: float) -> int:
        return round(600 + 70 * min(max(math.log2(ratio), -2.5), 3.5))

    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="920" height="{height}" '
             'font-family="sans-serif" font-size="12">',
             '<rect width="100%" height="100%" fill="white"/>',
             '<text x="10" y="20" font-size="14">Postern against the best peer, pinned where '
             'measured so. Right of 1x is better; the black mark is the target.</text>']
    for tick in 0.25, 0.5, 1, 2, 4, 8:
        parts += [f'<path d="M{x(tick)} {top - 6}V{height - 24}" stroke="#ccc"/>',
                  f'<text x="{x(tick)}" y="{height - 8}" text-anchor="middle">{tick:g}x</text>']
    for index, (figure, ratio) in enumerate(rows):
        y, left, right = top + index * step, min(x(1), x(ratio)), max(x(1), x(ratio))
        parts += [f'<text x="10" y="{y + 11}">{html.escape(figure.title)}</text>',
                  f'<rect x="{left}" y="{y}" width="{right - left}" height="14" '
                  f'fill="{"#2b7bba" if ratio >= 1 else "#d9631e"}"/>',
                  f'<path d="M{x(figure.target.ratio or 1)} {y - 1}v16" stroke="black" '
                  'stroke-width="2"/>',
                  f'<text x="910" y="{y + 11}" text-anchor="end">{times(ratio)}</text>']
    return "\n".join([*parts, "</svg>\n"])
