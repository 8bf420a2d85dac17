"""Taking figures: contenders run in turn, so that a slow minute of the machine is shared."""
import contextlib
import os
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Iterator, Optional, Sequence

from lab import Lab
from lab.kernel import cpu_seconds

from .loads import Load
from .stacks import Builder, Stack, with_daemons_of

SUBJECT = "postern"
LIMIT = "kernel"
ALL_CORES = os.sched_getaffinity(0)
STALL_FACTOR = 1.5
# Past this the best peer has stalled in every run, and is nothing to compare with.
RATIO_MAX = 20
FAULTS = (AssertionError, OSError, ValueError)


@dataclass
class Options:
    runs: int
    seconds: int
    modes: Sequence[str]
    peers: Optional[Sequence[str]]
    baseline: Optional[Path] = None

    def wants(self, contender: str) -> bool:
        return contender == SUBJECT or self.peers is None or contender in self.peers


@dataclass
class Series:
    """One contender's runs. `cpu` is in seconds for each unit of work."""
    values: list[float] = field(default_factory=list)
    cpu: list[float] = field(default_factory=list)
    error: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def stalled(self) -> bool:
        """Of a rate: whether most runs fell far short of the fastest."""
        return max(self.values) > STALL_FACTOR * self.median


@dataclass
class Target:
    """`ratio` and `cpu` say how many times better than the best peer; `most` is a plain limit."""
    ratio: Optional[float] = None
    cpu: Optional[float] = None
    most: Optional[float] = None


@dataclass
class Figure:
    """With a unit that ends in "/s", more is better. With any other, less is."""
    row: str
    title: str
    unit: str
    mode: str
    target: Target
    series: dict[str, Series]

    def peers(self) -> dict[str, Series]:
        return {name: series for name, series in self.series.items()
                if name not in (SUBJECT, LIMIT) and not series.error}

    def standing(self, peer: str) -> float:
        """A peer that stalled is judged by its fastest run, so that a stall is no win."""
        series = self.series[peer]
        return max(series.values) if self.unit.endswith("/s") and series.stalled else series.median

    def best(self) -> Optional[str]:
        sign = 1 if self.unit.endswith("/s") else -1
        ranked = sorted(self.peers(), key=lambda name: sign * self.standing(name))
        return ranked[-1] if ranked else None

    def ratio(self) -> Optional[float]:
        if self.series[SUBJECT].error or not (best := self.best()):
            return None
        ours, theirs = self.series[SUBJECT].median, self.standing(best)
        above, below = (ours, theirs) if self.unit.endswith("/s") else (theirs, ours)
        return above / below if above < RATIO_MAX * below else None

    def cpu_ratio(self) -> Optional[float]:
        """Against the peer that takes the least CPU, which need not be the fastest."""
        costs = [statistics.median(peer.cpu) for peer in self.peers().values() if peer.cpu]
        ours = self.series[SUBJECT]
        return min(costs) / statistics.median(ours.cpu) if costs and not ours.error else None

    def met(self) -> Optional[bool]:
        """None if there is no target, or no peer to judge it by."""
        ours, target = self.series[SUBJECT], self.target
        if ours.error:
            return False
        verdicts = [got >= wanted for got, wanted in [(self.ratio(), target.ratio),
                                                      (self.cpu_ratio(), target.cpu)]
                    if got is not None and wanted is not None]
        if target.most is not None:
            verdicts.append(ours.median <= target.most)
        return all(verdicts) if verdicts else None


Row = Callable[[str, Lab, Options], Iterator[Figure]]


def set_mode(mode: str) -> None:
    """Moves every thread of the lab, clients and origins too, to one core or to all."""
    cores = {max(ALL_CORES)} if mode == "pinned" else ALL_CORES
    for thread in Path("/proc").glob("[0-9]*/task/*"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


@contextlib.contextmanager
def attempt(name: str, series: Series) -> Iterator[None]:
    """A contender that fails drops out of the row, and the report says so."""
    try:
        yield
    except FAULTS as fault:
        series.error = str(fault) or repr(fault)
        print(f"{name} failed: {series.error[-1000:]}", file=sys.stderr)


def run_once(stack: Stack, load: Load, seconds: int, series: Series) -> None:
    pids = stack.pids()
    before = cpu_seconds(pids)
    work = load.run(stack, seconds)
    spent = cpu_seconds(pids) - before if work.cpu is None else work.cpu
    assert work.amount > 0, "no work was done"
    assert stack.pids() == pids, "a process started or ended during the run"
    series.values.append(work.amount / work.seconds)
    if pids:
        series.cpu.append(spent / work.amount)


def race(title: str, load: Load, contenders: dict[str, Builder], target: Target) -> Row:
    def row(name: str, lab: Lab, options: Options) -> Iterator[Figure]:
        builders = {who: build for who, build in contenders.items() if options.wants(who)}
        if options.baseline:
            builders["baseline"] = with_daemons_of(options.baseline, contenders[SUBJECT])
        setup = {contender: Series() for contender in builders}
        stacks = {}
        for contender, series in setup.items():
            with attempt(contender, series):
                stacks[contender] = builders[contender](lab)
                load.prove(stacks[contender])
        for mode in options.modes:
            set_mode(mode)
            results = {contender: Series(error=setup[contender].error) for contender in setup}
            for contender in list(results) * options.runs:
                if not results[contender].error:
                    with attempt(contender, results[contender]):
                        run_once(stacks[contender], load, options.seconds, results[contender])
            yield Figure(name, title, f"{load.unit}/s", mode, target, results)
    return row
