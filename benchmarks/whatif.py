"""Print predictions against measured runs, and each recording's second half against its first.

usage: python benchmarks/whatif.py [LARGE_LOG]     with a log, also time its ranking
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from typer.testing import CliRunner

from gapscope.app.reading import Request, examine_log
from gapscope.cli import app
from gapscope.evidence.hostfacts import HostFacts, save_facts

RECORDINGS = Path(__file__).parent.parent / "fixtures" / "recordings"
ENGINE = RECORDINGS.with_name("engine")
# Recordings of the same work that pairs.tsv does not list: its pairs undone, and some that span a dialect.
FURTHER_PAIRS = [
    ("release-pinned", "--gpu-workers 1", "release-pinned-1worker"),
    ("narrow-2workers", "--gpu-workers 1", "narrow-1worker"),
    ("prestage-1worker", "--gpu-workers 2", "prestage-2workers"),
    ("prestage-2workers", "--gpu-workers 1", "prestage-1worker"),
    ("static-lock", "--narrow-lock --gpu-workers 2", "narrow-2workers"),
    ("ntth-pageable", "--upgrade", "release-pinned"),
]


def gapscope(command: str, log: Path, flags: str) -> Any:
    arguments = [command, str(log), *flags.split(), "--json"]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


def measured_windows_ms(before: Path, after: Path) -> tuple[float, float]:
    """The after's is scaled to as many partitions as the before has."""
    was, became = (examine_log([log], Request()).main_run.analysis for log in (before, after))
    return was.elapsed_ms, became.elapsed_ms * len(was.calls) / len(became.calls)


def print_predictions(pairs: list[tuple[Path, str, float, float]]) -> None:
    print("| Log | Change | Measured, s | Predicted, s (range) | Error |\n|---|---|---|---|---:|")
    for log, flags, was_ms, became_ms in pairs:
        answer = gapscope("whatif", log, flags)
        replayed_ms, predicted_ms = answer["baseline_ms"], answer["predicted_ms"]
        low_ms, high_ms = (
            (1 - answer["prediction"][f"{end}_gain_share"]) * replayed_ms for end in ("high", "low")
        )
        outside = "" if low_ms <= became_ms <= high_ms else ", missed"
        print(
            f"| {log.name.partition('.')[0]} | `{flags}` | {was_ms / 1000:.1f} to {became_ms / 1000:.1f} "
            f"| {predicted_ms / 1000:.1f} ({low_ms / 1000:.1f} to {high_ms / 1000:.1f}{outside}) "
            f"| {predicted_ms / became_ms - 1:+.1%} |"
        )
    print()


def listed_pairs(folder: Path) -> list[Any]:
    return [line.split("\t") for line in (folder / "pairs.tsv").read_text().splitlines()[1:]]


def recorded_pairs() -> list[tuple[Path, str, float, float]]:
    pairs = [
        (RECORDINGS / f"{before}.log", flags, RECORDINGS / f"{after}.log")
        for before, flags, after in [*listed_pairs(RECORDINGS), *FURTHER_PAIRS]
    ]
    return [(before, flags, *measured_windows_ms(before, after)) for before, flags, after in pairs]


def engine_pairs() -> list[tuple[Path, str, float, float]]:
    return [
        (ENGINE / f"{before}.log.xz", flags, float(was_s) * 1000, float(became_s) * 1000)
        for before, flags, was_s, became_s in listed_pairs(ENGINE)
    ]


def core_pairs(folder: Path) -> list[tuple[Path, str, float, float]]:
    """The logs are copied to `folder`, since each needs its host's facts beside it."""
    logs = {cores: folder / f"cores{cores}.log.xz" for cores in (4, 16)}
    for cores, log in logs.items():
        shutil.copy(RECORDINGS.with_name("cores") / log.name, log)
        save_facts(log, HostFacts("rig", cpu_count=cores))
    return [
        (logs[before], f"--cores {after}", *measured_windows_ms(logs[before], logs[after]))
        for before, after in ((4, 16), (16, 4))
    ]


def print_halves() -> None:
    print("| Recording | Second half against first | Verdict |\n|---|---|---|")
    for log in sorted(RECORDINGS.glob("*.log")):
        result = gapscope("compare", log, "--split half")
        change, low, high = (result[f"{end}change_share"] for end in ("", "low_", "high_"))
        print(f"| {log.stem} | {change:+.0%} ({low:+.0%} to {high:+.0%}) | {result['verdict']} |")


def time_ranking(log: Path) -> None:
    run = examine_log([log], Request()).main_run
    assert run.analysis.window_ms  # worked out before the clock starts
    began = time.process_time()
    run.adapter.advise(run.analysis)
    print(f"\nRanking {len(run.analysis.calls):,} calls: {time.process_time() - began:.2f} CPU s")


if __name__ == "__main__":
    print_predictions(recorded_pairs())
    print_predictions(engine_pairs())
    with tempfile.TemporaryDirectory() as scratch:
        print_predictions(core_pairs(Path(scratch)))
    print_halves()
    for path in sys.argv[1:]:
        time_ranking(Path(path))
