"""Whether two runs did the same work, and what was set differently."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.pace import are_of_one_size
from gapscope.model.run import CircuitSize
from gapscope.util.text import counted, percent

LEAST_CALLS = 10
_MIX_TOLERANCE = 0.15
_NOTABLE_SHARE = 0.05


class Setting(NamedTuple):
    name: str
    before: str
    after: str


def different_work(before: Analysis, after: Analysis) -> Iterator[str]:
    """Reasons why a proof on one side is not a proof on the other."""
    if before.setup.prover != after.setup.prover:
        yield f"The provers are {before.setup.prover} and {after.setup.prover}, so the proofs are not alike."
    was, now = _kinds(before), _kinds(after)
    if was and now and any(abs(was.get(k, 0) - now.get(k, 0)) > _MIX_TOLERANCE for k in was | now):
        yield f"The runs prove different kinds of proof: {_mix(was)} before, {_mix(now)} after."
    else:
        yield from _different_sizes(before, after)


def doubts(side: str, analysis: Analysis) -> Iterator[str]:
    """Reasons to trust one side's pace less."""
    if len(analysis.calls) < LEAST_CALLS:
        yield (
            f"The {side} run has too few {analysis.vocabulary.row_noun[1]} to judge: {len(analysis.calls)}. "
            f"Capture at least {LEAST_CALLS}, and better 30."
        )
    idle, unknown = (analysis.share(analysis.causes[cause].ms) for cause in ("no_work", "unattributed"))
    if idle >= _NOTABLE_SHARE:
        yield (
            f"The {side} run had no work for {percent(idle)} of its time, so its pace follows the demand. "
            "Go by the other causes and the phases, or keep jobs queued."
        )
    if unknown >= _NOTABLE_SHARE:
        yield f"Lines are missing for {percent(unknown)} of the {side} run, so its causes are incomplete."
    if failed := int((analysis.calls["status"] == "failed").sum()):
        calls = counted(failed, *analysis.vocabulary.call_noun)
        yield f"{calls} failed in the {side} run. They took time and made no proof."


def changed_settings(before: Analysis, after: Analysis) -> list[Setting]:
    """Only those that both logs tell."""
    was, now = _settings(before), _settings(after)
    changed = [Setting(name, was[name], now[name]) for name in was if was[name] != now.get(name, was[name])]
    pinned = [analysis.calls.select(pl.col("pinned").mean()).item() for analysis in (before, after)]
    if None not in pinned and abs(pinned[1] - pinned[0]) > _MIX_TOLERANCE:
        changed.append(Setting("pinned uploads", *map(percent, pinned)))
    return changed


def _kinds(analysis: Analysis) -> dict[str, float]:
    kinds = analysis.calls["proof_kind"].drop_nulls().value_counts(normalize=True, sort=True)
    return dict(kinds.rows())


def _mix(kinds: dict[str, float]) -> str:
    return " and ".join(f"{percent(share)} " * (len(kinds) > 1) + kind for kind, share in kinds.items())


def _different_sizes(before: Analysis, after: Analysis) -> Iterator[str]:
    was, now = _sizes(before), _sizes(after)
    if len(was) == len(now) == 1:  # one of the logs may not name its kind
        now = dict(zip(was, now.values(), strict=True))
    for kind in sorted(was.keys() & now.keys(), key=str):
        (old, old_guess), (new, new_guess) = was[kind], now[kind]
        guess = old_guess or new_guess
        if not are_of_one_size(was[kind], now[kind]):
            sizes = f"{old:,.0f} constraints before, {new:,.0f} after"
            if not guess:
                yield f"The circuits differ in size: {sizes}."
            else:
                yield f"The circuits seem to differ in size, going by {guess}: about {sizes}."


def _sizes(analysis: Analysis) -> dict[str | None, CircuitSize]:
    present = set(analysis.calls["proof_kind"].unique())
    return {kind: size for kind, size in analysis.run.sizes.items() if kind in present}


def _settings(analysis: Analysis) -> dict[str, str]:
    in_use = {"GPUs in use": str(len(analysis.used_gpus))} if analysis.setup.has_clock else {}
    return {**in_use, **analysis.run.settings}
