"""How far the analyser is from the reference prover's measurements. Needs no GPU.

python benchmarks/prover_accuracy.py [--write]

Prints three tables from fixtures/prover. --write puts them into docs/prover-accuracy.md.
"""

import argparse
import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures/prover"
PAGE = ROOT / "docs/prover-accuracy.md"

# Before, after, the cause that the fix is for, and the fix.
FIXES = [
    ("pageable", "pinned", "h2d_vectors", "--upload pinned"),
    ("barrier", "barrier-fixed", "barrier_wait", "--prep-threads 4"),
    ("cpu-msm", "cpu-msm-fixed", "cpu_msm", "--lock narrow --b-g2 split"),
    ("starved", "starved-fixed", "starved", "--synthesis-workers 6"),
    ("pinned", "resident", "h2d_points", "--srs resident"),
    ("resident-fast-prep", "overlapped", "h2d_vectors", "--upload overlapped"),
]
PREDICTIONS = [
    ("pageable", "pinned", ["--pinned"]),
    ("pinned", "resident", ["--resident-srs"]),
    ("pageable", "resident", ["--pinned", "--resident-srs"]),
    ("starved", "starved-fixed", ["--synthesis-workers", "6"]),
    ("cpu-msm", "cpu-msm-fixed", ["--narrow-lock", "--split-finalize"]),
]


@cache
def gapscope(command: str, name: str, *options: str) -> dict:
    arguments = [sys.executable, "-m", "gapscope", command, str(FIXTURES / f"{name}.log"), "--json", *options]
    return json.loads(subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout)


def estimated(name: str, *options: str) -> dict:
    return gapscope("diagnose", name, "--no-partitions", *options)["runs"][0]["gpus"][0]


def measured(name: str) -> dict:
    return estimated(name, "--activity", str(FIXTURES / f"{name}.gpu.csv.gz"))


def share(gpu: dict, cause: str, key: str = "ms") -> float:
    return gpu["causes"][cause][key] / gpu["window_ms"]


def table(header: str, rows: list[list[str]]) -> str:
    lines = [f"| {header} |", "|---" * len(rows[0]) + "|", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join(lines)


def fixes() -> str:
    rows = []
    for before, after, cause, fix in FIXES:
        pair = measured(before), measured(after)
        shares = " to ".join(f"{share(gpu, cause):.1%}" for gpu in pair)
        windows = " to ".join(f"{gpu['window_ms'] / 1000:.1f} s" for gpu in pair)
        rows.append([f"`{before}`", f"`{fix}`", f"`{cause}`", shares, windows])
    return table("Run | Fix | Cause | Its share of the window | Window", rows)


def estimates() -> str:
    rows = []
    for name in sorted(path.stem for path in FIXTURES.glob("*.log")):
        truth = measured(name)
        row = [f"`{name}`", f"{share(truth, 'compute'):.0%}"]
        for guess in (estimated(name), estimated(name, "--profile", str(FIXTURES / "profile.json"))):
            middle, low, high = (share(guess, "compute", key) for key in ("ms", "low_ms", "high_ms"))
            outside = "" if low <= share(truth, "compute") <= high else ", a miss"
            misplaced = sum(abs(share(guess, cause) - share(truth, cause)) for cause in truth["causes"]) / 2
            row += [f"{middle:.0%} ({low * 100:.0f}-{high:.0%}{outside})", f"{misplaced:.1%}"]
        rows.append(row)
    return table("Run | Computing, measured | From the log | Misplaced | With the profile | Misplaced", rows)


def predictions() -> str:
    rows = []
    for before, after, options in PREDICTIONS:
        predicted_ms, actual_ms = (
            gapscope("whatif", before, *options)["predicted_ms"],
            measured(after)["window_ms"],
        )
        windows = (measured(before)["window_ms"], predicted_ms, actual_ms)
        error = f"{predicted_ms / actual_ms - 1:+.1%}"
        rows.append(
            [f"`{before}`", f"`{' '.join(options)}`", *(f"{ms / 1000:.2f} s" for ms in windows), error]
        )
    return table("Log | `whatif` | Window before | Predicted | Measured after | Error", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    write = parser.parse_args().write
    for make in (fixes, estimates, predictions):
        print(text := make(), end="\n\n")
        if write:
            marked = rf"(?<=<!-- {make.__name__} -->\n).*?(?=<!-- end -->)"
            PAGE.write_text(re.sub(marked, f"\n{text}\n\n", PAGE.read_text(), flags=re.DOTALL))


if __name__ == "__main__":
    main()
