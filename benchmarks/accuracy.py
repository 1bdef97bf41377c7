"""Print how far each recording's diagnosis is from its hardware truth, in points of the window.

A family of recordings is judged with constants that were measured on the other families alone.
"""

import lzma
import statistics
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from constants import FAMILIES, RECORDINGS, log_of, measure, names_of, truth_of

import gapscope
from gapscope.adapters.cuzk.adapter import CuzkAdapter
from gapscope.adapters.cuzk.estimate.hardware import Hardware
from gapscope.adapters.cuzk.estimate.parameters import Parameters
from gapscope.model.vocabulary import ESTIMATED_CAUSES

FAMILY_OF = {name: family for family in FAMILIES for name in names_of(family)}


class Figures(NamedTuple):
    """Of one GPU."""

    estimated_error: float  # the worst of the four causes that a log leaves to the estimate
    other_error: float
    computing_range: float
    ranges_held: int


@cache
def without(family: str) -> Parameters:
    return Parameters(**measure(other for other in FAMILIES if other != family))


def figures(name: str, log: Path | None = None, **evidence: Any) -> list[Figures]:
    parameters, usual = without(FAMILY_OF[name]), CuzkAdapter.hardware

    def hardware(adapter: CuzkAdapter, gpu: int) -> Hardware:
        return replace(usual(adapter, gpu), parameters=parameters)

    with mock.patch.object(CuzkAdapter, "hardware", hardware):
        causes = gapscope.load(log or log_of(name), **evidence).to_polars("causes")
    found = []
    for true in truth_of(name)["gpus"]:
        point_ms = true["window_ms"] / 100
        own = {row["cause"]: row for row in causes.filter(gpu=true["gpu"]).to_dicts()}
        errors = {cause: abs(own[cause]["ms"] - ms) / point_ms for cause, ms in true["causes"].items()}
        found.append(
            Figures(
                max(errors[cause] for cause in ESTIMATED_CAUSES),
                max(error for cause, error in errors.items() if cause not in ESTIMATED_CAUSES),
                (own["compute"]["high_ms"] - own["compute"]["low_ms"]) / point_ms,
                sum(own[c]["low_ms"] <= true["causes"][c] <= own[c]["high_ms"] for c in ESTIMATED_CAUSES),
            )
        )
    return found


def without_ntt_lines(name: str) -> list[Figures]:
    """As an older cuzk would have logged the same run."""
    with tempfile.TemporaryDirectory() as folder:
        lines = text_of(name).splitlines(keepends=True)
        (log := Path(folder, "run.log")).write_text("".join(x for x in lines if "CUZK_NTT_H" not in x))
        return figures(name, log)


def text_of(name: str) -> str:
    data = log_of(name).read_bytes()
    return (lzma.decompress(data) if log_of(name).suffix == ".xz" else data).decode()


def print_row(evidence: str, recordings: str, found: list[list[Figures]]) -> None:
    estimated, other, widths, held = zip(*(gpu for each in found for gpu in each), strict=True)
    cells = [evidence, f"{recordings} ({len(found)})"]
    cells += [f"{points:.1f}" for points in (statistics.median(estimated), max(estimated), max(other))]
    if evidence == "trace":
        cells += ["", ""]
    else:
        cells.append(" to ".join(dict.fromkeys(f"{points:.0f}" for points in (min(widths), max(widths)))))
        cells.append(f"{sum(held)} of {len(ESTIMATED_CAUSES) * len(held)}")
    print(f"| {' | '.join(cells)} |")


def having(suffix: str) -> list[str]:
    return [name for name in FAMILY_OF if (RECORDINGS / (name + suffix)).exists()]


def main() -> None:
    print("| Evidence | Recordings | Median | Worst | Other causes | Computing's range | Ranges held |")
    print("|---|---|---|---|---|---|---|")
    alone = {name: figures(name) for name in FAMILY_OF}
    for family in FAMILIES:
        print_row("log", family, [alone[name] for name in names_of(family)])
    print_row("log", "all", list(alone.values()))
    pageable = [name for name in FAMILY_OF if name.endswith("pageable")]
    print_row("log less its CUZK_NTT_H lines", "pageable", [without_ntt_lines(name) for name in pageable])
    query, dmon = ".smi.csv.gz", ".dmon.txt.gz"
    print_row("log", "those with samples", [alone[name] for name in having(query)])
    for title, suffixes in (("query", [query]), ("dmon", [dmon]), ("query and dmon", [query, dmon])):
        names = having(suffixes[-1])
        found = [figures(name, samples=[RECORDINGS / (name + end) for end in suffixes]) for name in names]
        print_row("samples", title, found)
    traced = [figures(name, activity=RECORDINGS / f"{name}.gpu.csv.gz") for name in having(".gpu.csv.gz")]
    print_row("trace", "those with activity", traced)


if __name__ == "__main__":
    main()
