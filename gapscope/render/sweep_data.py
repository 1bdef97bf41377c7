"""A sweep as JSON and as a table. docs/output.md lists the keys."""

from dataclasses import asdict
from typing import Any

import polars as pl

from gapscope.app.compare import Entry, Gate, Sweep
from gapscope.app.compare.statistics import CONFIDENCE
from gapscope.app.compare.sweep import Moved
from gapscope.render.compare import SCHEMA, comparison_data, side_data
from gapscope.render.settings import settings_columns
from gapscope.render.sweep import warnings

_TEXT, _NUMBER, _COUNT = pl.String(), pl.Float64(), pl.Int64()
_CHANGE_COLUMNS = dict.fromkeys(("change_share", "low_change_share", "high_change_share"), _NUMBER)


def sweep_data(sweep: Sweep, gate: Gate | None) -> dict[str, Any]:
    data = {
        "schema": SCHEMA,
        "warnings": warnings(sweep),
        "confidence": CONFIDENCE,
        "runs": [_run_data(entry) for entry in sweep.entries],
        "varied": sweep.varied,
        "moved": {
            "causes": _moved_data(sweep.causes),
            "phases": _moved_data(sweep.phases),
            "fields": _moved_data(sweep.fields),
        },
        "left_out": [each._asdict() for each in sweep.left_out],
        "gate": asdict(gate) if gate else None,
    }
    return data | comparison_data(sweep.pair, gate) if sweep.pair else data


def sweep_frame(sweep: Sweep) -> pl.DataFrame:
    """A row for each run: the settings that differ, then its pace, and every cause, phase and field."""
    runs = [_run_data(entry) for entry in sweep.entries]
    schema = {
        "name": _TEXT,
        **{f"{end}{sweep.measure}": _NUMBER for end in ("", "low_", "high_")},
        **_CHANGE_COLUMNS,
        **{"standing": _TEXT, "minutes_to_tell": _COUNT, "group": _COUNT, "calls": _COUNT, "gpus": _COUNT},
        **{"elapsed_ms": _NUMBER, "pinned_share": _NUMBER},
    }
    columns = [pl.Series(name, [run[name] for run in runs], dtype) for name, dtype in schema.items()]
    taken = list(schema)
    for key, suffix in (("causes", "_gpu_s"), ("phases", "_ms"), ("fields", "")):
        for name in dict.fromkeys(name for run in runs for name in run[key]):
            taken.append(f"field {name}" if name + suffix in taken else name + suffix)
            columns.append(pl.Series(taken[-1], [run[key].get(name) for run in runs], _NUMBER))
    settings = settings_columns([entry.side.settings for entry in sweep.entries], sweep.varied, taken)
    return pl.DataFrame([columns[0], *settings, *columns[1:]])


def _run_data(entry: Entry) -> dict[str, Any]:
    side, against_first = entry.side, entry.against_first
    value, margin = side.total.value, side.total.margin
    low_share, high_share = (against_first and against_first.share_bounds) or (None, None)
    is_tied = entry.standing == "tied"
    return side_data(side) | {
        "prover": side.setup.prover,
        "proof_kind": side.workload.main_kind,
        "settings": side.settings,
        "gpus": side.gpus,
        "pinned_share": side.pinned_share,
        **{
            f"{end}{measure}": None
            for measure in ("seconds_per_proof", "lock_seconds_per_call")
            for end in ("", "low_", "high_")
        },
        side.measure: value,
        f"low_{side.measure}": None if margin is None else max(value - margin, 0),
        f"high_{side.measure}": None if margin is None else value + margin,
        "group": entry.group,
        "change_share": against_first.change_share if against_first else 0.0,
        "low_change_share": low_share,
        "high_change_share": high_share,
        "verdict": against_first and against_first.verdict,
        "standing": entry.standing,
        "minutes_to_tell": entry.against_best.minutes_to_tell if entry.against_best and is_tied else None,
        "causes": {name: each.value for name, each in side.pace.causes.items()} if side.pace else {},
        "phases": {name: each.value for name, each in side.phases.items()},
        "fields": {name: each.value for name, each in side.fields.items()},
    }


def _moved_data(moved: list[Moved]) -> dict[str, list[float | None]]:
    """For each run, its change where that is clear."""
    return {
        each.name: [
            cell.row.difference.change if cell and cell.row and cell.row.is_clear else None
            for cell in each.cells
        ]
        for each in moved
    }
