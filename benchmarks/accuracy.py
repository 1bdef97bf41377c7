"""Print how far the diagnosis of each recording is from its hardware truth, in points of the window."""

import json
from pathlib import Path
from typing import Any

import gapscope

RECORDINGS = Path(__file__).parent.parent / "fixtures" / "recordings"
ESTIMATED = ("compute", "h2d_vectors", "h2d_points", "lock_overhead")
GROUPS = {  # by how a recording's name starts
    "PCIe 5, domain 2^24": ("release", "two-gpus", "ntth", "sampled"),
    "PCIe 5, domain 2^27": ("full-size", "whole-daemon"),
    "links of 21 and 11 GB/s": ("link",),
    "a card shared for 12 s": ("neighbour",),
    "no CUZK_NTT_H": ("prestage", "narrow", "static"),
}


def figures(name: str, **evidence: Any) -> list[tuple[float, float, float, bool]]:
    """For each GPU: the worst error of a cause under the lock and of another, the width of computing's
    range, and whether every estimate's range holds the truth."""
    log = next(RECORDINGS.glob(f"{name}.log*"))
    causes = gapscope.load(log, **evidence).to_polars("causes")
    found = []
    for true in json.loads((RECORDINGS / f"{name}.truth.json").read_text())["gpus"]:
        point_ms = true["window_ms"] / 100
        own = {row["cause"]: row for row in causes.filter(gpu=true["gpu"]).to_dicts()}
        errors = {cause: abs(own[cause]["ms"] - ms) / point_ms for cause, ms in true["causes"].items()}
        found.append(
            (
                max(errors[cause] for cause in ESTIMATED),
                max(error for cause, error in errors.items() if cause not in ESTIMATED),
                (own["compute"]["high_ms"] - own["compute"]["low_ms"]) / point_ms,
                all(own[c]["low_ms"] <= true["causes"][c] <= own[c]["high_ms"] for c in ESTIMATED),
            )
        )
    return found


def row(evidence: str, recordings: str, found: list[list[tuple[float, float, float, bool]]]) -> str:
    locked, derived, widths, held = zip(*(gpu for each in found for gpu in each), strict=True)
    ranges = f"{min(widths):.0f} to {max(widths):.0f}" if len(widths) > 1 else f"{widths[0]:.0f}"
    doubt = "| |" if evidence == "trace" else f"| {ranges} | {sum(held)} of {len(held)}"
    return f"| {evidence} | {recordings} ({len(found)}) | {max(locked):.1f} | {max(derived):.1f} {doubt} |"


def having(suffix: str) -> list[str]:
    return sorted(path.name.removesuffix(suffix) for path in RECORDINGS.glob(f"*{suffix}"))


def main() -> None:
    print(
        "| Evidence | Recordings | Worst of the four | Worst other | Range of computing | Ranges that hold |"
    )
    print("|---|---|---|---|---|---|")
    names = having(".truth.json")
    for title, starts in GROUPS.items():
        print(row("log", title, [figures(name) for name in names if name.startswith(starts)]))
    both = having(".dmon.txt.gz")
    for title, sampled, suffixes in (
        ("query", both, [".smi.csv.gz"]),
        ("dmon", both, [".dmon.txt.gz"]),
        ("query and dmon", both, [".smi.csv.gz", ".dmon.txt.gz"]),
        ("query, the shared card", ["neighbour"], [".smi.csv.gz"]),
    ):
        found = [figures(name, samples=[RECORDINGS / (name + end) for end in suffixes]) for name in sampled]
        print(row("samples", title, found))
    traced = [figures(name, activity=RECORDINGS / f"{name}.gpu.csv.gz") for name in having(".gpu.csv.gz")]
    print(row("trace", "those with activity", traced))


if __name__ == "__main__":
    main()
