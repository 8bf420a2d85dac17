"""./dev fuzz: runs libFuzzer targets one after another, and prints what each reached.

A corpus is one file, with an input on each line. What the fuzzer adds stays in build-sanitized/.
"""
import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CORPORA = Path(__file__).parent / "corpus"
BUILD = Path(__file__).parents[2] / "build-sanitized"
GROWN = "# Grown by ./dev fuzz --keep."
GROWN_BYTES_MAX = 12000
WORD_MAX = 64
# Each target, and the sources in which its coverage is counted.
SUBJECTS = {
    "dnsd": "dnsd/",
    "document": "common/document/|common/policy/",
    "monitor": "posternd/monitor/",
    "netd": "netd/",
    "policyd": "policyd/",
    "secretd": "secretd/",
    "secrets": "common/secret/|secretd/(?:coding|messages|scrub|substitute)",
    "tlsd": "tlsd/|common/http/|common/ipc/",
}


def written(target: str) -> list[str]:
    return (CORPORA / target).read_text().partition(GROWN)[0].splitlines()


def decode(lines: list[str]) -> list[bytes]:
    return [line.encode().decode("unicode_escape").encode("latin-1")
            for line in lines if not line.startswith("#")]


def encode(data: bytes) -> str:
    return re.sub("^#| $", lambda found: f"\\x{ord(found[0]):x}",
                  data.decode("latin-1").encode("unicode_escape").decode())


def unpack(inputs: list[bytes], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(inputs):
        (folder / f"line-{number}").write_bytes(data)


def dictionary(inputs: list[bytes]) -> str:
    """The written inputs' steps, lines and words, for the fuzzer to put in new orders."""
    words = {word for data in inputs
             for pattern in (rb"(?s)~~.*?(?=~~|\Z)", rb"[^~\n]+\r\n", rb'[\w"@*./-]{3,}')
             for word in re.findall(pattern, data) if len(word) <= WORD_MAX}
    return "".join('"\\x' + word.hex(" ").replace(" ", "\\x") + '"\n' for word in sorted(words))


def coverage(target: str, log: str) -> str:
    functions = [(int(reached), int(edges)) for reached, edges in re.findall(
        rf"COVERED_FUNC: .* edges: (\d+)/(\d+) \S+ \S*\.\./(?:{SUBJECTS[target]})", log)]
    return (f"{sum(reached > 0 for reached, _ in functions)} of {len(functions)} functions and "
            f"{sum(reached for reached, _ in functions):,} of "
            f"{sum(edges for _, edges in functions):,} edges")


def fuzz(target: str, work: Path, seconds: int) -> bool:
    unpack(decode((CORPORA / target).read_text().splitlines()), work / "corpus")
    (work / "words").write_text(dictionary(decode(written(target))))
    # Its symbols are read at the end, by when the build may have moved on.
    program = shutil.copy(BUILD / "tests/fuzz" / target, work)
    with open(work / "log", "w") as log:
        status = subprocess.call(
            [program, f"-max_total_time={seconds}", "-max_len=2048",
             "-timeout=10", "-rss_limit_mb=4096", "-dict=words", "-print_coverage=1",
             "-print_funcs=0", "-len_control=20", "-entropic_scale_per_exec_time=1", "corpus"],
            cwd=work, stderr=log, stdout=log)
    text = (work / "log").read_text(errors="replace")
    if done := re.search(r"^Done (\d+) runs in (\d+)", text, re.M):
        print(f"{target}: {done[2]} s, {int(done[1]):,} inputs, {coverage(target, text)}")
    if status:
        print(f"{target}: FAILED; see {work / 'log'}")
        for name in re.findall(r"Test unit written to (\S+)", text):
            print(f"Once it is mended, add this line to {CORPORA / target}:")
            print(encode((work / name).read_bytes()))
    return not status


def keep(target: str, work: Path) -> None:
    """Replaces the grown lines with the shortest inputs that reach what no written one does."""
    lines = written(target)
    with tempfile.TemporaryDirectory() as folder:
        unpack(decode(lines), Path(folder))
        subprocess.run([work / target, "-merge=1", "-use_counters=0", folder,
                        "corpus"], cwd=work, check=True, stderr=subprocess.DEVNULL)
        grown = [encode(file.read_bytes()) for file in sorted(Path(folder).iterdir())
                 if not file.name.startswith("line-")]
    lines.append(GROWN)
    room = GROWN_BYTES_MAX
    for line in sorted(grown, key=len):
        room -= len(line) + 1
        if room >= 0:
            lines.append(line)
    (CORPORA / target).write_text("\n".join(lines) + "\n")


def main() -> int:
    targets = list(SUBJECTS)
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", default=targets, help=" ".join(targets))
    parser.add_argument("--seconds", type=int, default=300, help="for each target (300)")
    parser.add_argument("--keep", action="store_true", help="renew the corpus that CI replays")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(targets):
        parser.error(f"no such target: {' '.join(unknown)}")
    failed = False
    for target in options.targets:
        work = BUILD / "fuzzed" / target
        if not fuzz(target, work, options.seconds):
            failed = True
        elif options.keep:
            keep(target, work)
        sys.stdout.flush()
    return failed


sys.exit(main())
