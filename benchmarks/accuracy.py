"""Print how far the diagnosis of each recording is from its hardware truth, in points of the window."""

import json
from pathlib import Path
from typing import Any

import gapscope

RECORDINGS = Path(__file__).parent.parent / "fixtures" / "recordings"
ESTIMATED = {"compute", "h2d_vectors", "h2d_points", "lock_overhead"}


def worst_error_points(gpu: dict[str, Any], true: dict[str, Any], causes: set[str]) -> float:
    return max(abs(gpu["causes"][c]["ms"] - true["causes"][c]) for c in causes) * 100 / true["window_ms"]


def main() -> None:
    print(
        "| Recording | Computing: true | Estimate (range) | Worst estimated | Worst derived | With activity |"
    )
    print("|---|---|---|---|---|---|")
    for log in sorted(RECORDINGS.glob("*.log")):
        truths = json.loads(log.with_suffix(".truth.json").read_text())["gpus"]
        alone, measured = (
            gapscope.load(log, activity=activity).to_dict()["runs"][0]["gpus"]
            for activity in (None, log.with_suffix(".gpu.csv.gz"))
        )
        for true, guess, fact in zip(truths, alone, measured, strict=True):
            point, causes = true["window_ms"] / 100, set(true["causes"])
            ms, low_ms, high_ms = (
                guess["causes"]["compute"][key] / point for key in ("ms", "low_ms", "high_ms")
            )
            name = log.stem + (f", GPU {true['gpu']}" if len(truths) > 1 else "")
            print(
                f"| {name} "
                f"| {true['causes']['compute'] / point:.1f}% | {ms:.1f}% ({low_ms:.0f}-{high_ms:.0f}) "
                f"| {worst_error_points(guess, true, ESTIMATED):.1f} "
                f"| {worst_error_points(guess, true, causes - ESTIMATED):.1f} "
                f"| {worst_error_points(fact, true, causes):.1f} |"
            )


if __name__ == "__main__":
    main()
