"""Print the figures in docs/method.md: the analyser against the reference prover's measurements.

usage: python benchmarks/prover_accuracy.py     needs no GPU
"""

import json
import statistics
from functools import cache
from pathlib import Path

import polars as pl
from typer.testing import CliRunner

from gapscope.cli import app

H100, H200, STREAMING = (
    Path(__file__).parent.parent / "fixtures/prover" / name for name in ("h100", "h200", "h100-streaming")
)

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
    ("pageable", "pinned", "--pinned"),
    ("pinned", "resident", "--resident-srs"),
    ("starved", "starved-fixed", "--synthesis-workers 6"),
    ("cpu-msm", "cpu-msm-fixed", "--narrow-lock --split-finalize"),
]
STREAMING_PREDICTIONS = [
    ("pinned-27", "prefetched-27", "--prefetch-srs"),
    ("pinned-24", "prefetched-24", "--prefetch-srs"),
    ("pageable-24", "pageable-prefetched-24", "--prefetch-srs"),
    ("one-worker-24", "one-worker-prefetched-24", "--prefetch-srs"),
    ("pageable-prefetched-24", "prefetched-24", "--pinned"),
]


@cache
def gapscope(command: str, run: Path, *options: str) -> dict:
    arguments = [command, f"{run}.log", "--json", *options]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


def estimated(run: Path, *options: str) -> dict:
    return gapscope("diagnose", run, "--no-partitions", *options)["runs"][0]["gpus"][0]


def measured(run: Path) -> dict:
    return estimated(run, "--activity", f"{run}.gpu.csv.gz")


def share(gpu: dict, cause: str, key: str = "ms") -> float:
    return gpu["causes"][cause][key] / gpu["window_ms"]


def link_gbps(run: Path) -> float:
    """The rate of the large pinned copies, which shows whether the host was the same in two runs."""
    copies = pl.read_csv(f"{run}.gpu.csv.gz").filter(pl.col("bytes") > 1e8, host_memory="pinned")
    return copies["bytes"].sum() / (copies["end_us"] - copies["start_us"]).sum() / 1000


def print_table(header: str, rows: list[list[str]]) -> None:
    print(
        f"| {header} |",
        "|---" * len(rows[0]) + "|",
        *(f"| {' | '.join(row)} |" for row in rows),
        "",
        sep="\n",
    )


def print_fixes() -> None:
    rows = []
    for before, after, cause, fix in FIXES:
        pair = measured(H100 / before), measured(H100 / after)
        shares = " to ".join(f"{share(gpu, cause):.1%}" for gpu in pair)
        windows = " to ".join(f"{gpu['window_ms'] / 1000:.1f}" for gpu in pair)
        rows.append([f"`{before}`", f"`{fix}`", f"`{cause}`", shares, windows])
    print_table("Run | Fix | Cause | Its share of the window | Window, s", rows)


def estimate_row(folder: Path, *options: str) -> list[str]:
    misplaced, within_range = [], 0
    runs = sorted(folder / path.name.partition(".")[0] for path in folder.glob("*.gpu.csv.gz"))
    for run in runs:
        truth, guess = measured(run), estimated(run, *options)
        misplaced.append(sum(abs(share(guess, cause) - share(truth, cause)) for cause in truth["causes"]) / 2)
        within_range += (
            share(guess, "compute", "low_ms") <= share(truth, "compute") <= share(guess, "compute", "high_ms")
        )
    name = f"`{folder.name}` with its profile" if options else f"`{folder.name}`"
    return [
        name,
        f"{statistics.median(misplaced):.1%}",
        f"{max(misplaced):.1%}",
        f"{within_range} of {len(runs)}",
    ]


def print_estimates() -> None:
    profiled = estimate_row(H100, "--profile", str(H100 / "profile.json"))
    rows = [estimate_row(H100), profiled, estimate_row(H200), estimate_row(STREAMING)]
    print_table("Runs | Misplaced, median | Worst | Computing within its range", rows)


def prediction_row(before: Path, after: Path, flags: str) -> list[str]:
    answer = gapscope("whatif", before, *flags.split())
    was_s, became_s = (measured(run)["window_ms"] / 1000 for run in (before, after))
    predicted_s = answer["predicted_ms"] / 1000
    low_s, high_s = (
        (1 - answer["prediction"][f"{end}_gain_share"]) * answer["baseline_ms"] / 1000
        for end in ("high", "low")
    )
    outside = "" if low_s <= became_s <= high_s else ", missed"
    return [
        f"`{before.parent.name}/{before.name}`",
        f"`{flags}`",
        f"{was_s:.2f} to {became_s:.2f}",
        f"{predicted_s:.2f} ({low_s:.2f} to {high_s:.2f}{outside})",
        f"{predicted_s / became_s - 1:+.1%}",
        f"{link_gbps(before):.0f} to {link_gbps(after):.0f}",
    ]


def print_predictions() -> None:
    rows = [
        prediction_row(STREAMING / before, STREAMING / after, flags)
        for before, after, flags in STREAMING_PREDICTIONS
    ]
    rows += [
        prediction_row(card / before, card / after, flags)
        for card in (H100, H200)
        for before, after, flags in PREDICTIONS
    ]
    print_table("Log | `whatif` | Measured, s | Predicted, s (range) | Error | Link, GB/s", rows)


if __name__ == "__main__":
    print_fixes()
    print_estimates()
    print_predictions()
