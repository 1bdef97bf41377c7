"""What a prover's rules may ask of an analysis, and how their outcomes are put in order."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.stretches import ROWS_AT_ONCE, cause_ms
from gapscope.analysis.summaries import Spread
from gapscope.model.actions import Remedy
from gapscope.model.findings import (
    Finding,
    Findings,
    Instance,
    NotChecked,
    Outcome,
    RuledOut,
    finding_types,
)
from gapscope.util.arrays import Columns, Floats, Mask, floats, or_zero
from gapscope.util.intervals import Intervals
from gapscope.util.text import clock, duration, percent

LEAST_SHARE = 0.01  # of a GPU's window; a smaller cause is no finding
_INSTANCES = 5


class RuleContext:
    """Arrays here have an entry for each of the run's calls, selected or not."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.run = analysis, analysis.run
        self.chosen: Mask = analysis.window.chosen.to_numpy()
        self._per_call_ms: Columns = {}

    def conclude(self, outcomes: Iterable[Outcome]) -> Findings:
        outcomes = list(outcomes)
        self._per_call_ms.clear()
        found = [outcome for outcome in outcomes if isinstance(outcome, Finding)]
        # The sort is stable, so findings about no cause keep the order of the rules.
        found.sort(key=lambda f: (-self.total_ms(f.cause), -(f.lost_ms or 0)) if f.cause else (0, 0))
        return Findings(
            found,
            [outcome for outcome in outcomes if isinstance(outcome, RuledOut)],
            [outcome for outcome in outcomes if isinstance(outcome, NotChecked)],
        )

    def total_ms(self, cause: str) -> float:
        return self.analysis.causes[cause].ms

    def matters(self, cause: str) -> bool:
        return any(gpu.share(cause) >= LEAST_SHARE for gpu in self.analysis.gpus)

    def is_costly(self, cause: str, own_ms: float) -> bool:
        """Whether one part of a cause deserves a finding: it is large, or a main part of a cause that is."""
        enough_ms = min(LEAST_SHARE * self.analysis.window_ms, self.total_ms(cause) / 4)
        return self.matters(cause) and own_ms >= enough_ms

    def amount(self, ms: float) -> str:
        return f"{duration(ms)} ({percent(self.analysis.share(ms))})"

    def per_call_ms(self, cause: str) -> Floats:
        """A cause's time under each call's lock, inside the window."""
        if cause not in self._per_call_ms:
            lost_ms = self._per_call_ms[cause] = np.zeros(len(self.chosen))
            for chunk in self.analysis.stretches.iter_slices(ROWS_AT_ONCE):
                held = chunk.select("call", ms=cause_ms(cause)).drop_nulls("call")
                np.add.at(lost_ms, held["call"].to_numpy(), held["ms"].to_numpy())
        return self._per_call_ms[cause]

    def free_time_during(self, cause: str, start_ms: Floats, end_ms: Floats) -> Floats:
        """For each call, how much of [start, end) its own GPU lost to this cause. An instant counts once."""
        lost_ms, gpus = np.zeros(len(start_ms)), floats(self.run.calls, "gpu")
        stretches = self.analysis.stretches["gpu", "cause", "start_at_ms", "end_at_ms"].filter(
            pl.col("cause") == cause
        )
        for (gpu,), own in stretches.group_by("gpu"):
            lost = Intervals.covering(floats(own, "start_at_ms"), floats(own, "end_at_ms"))
            rows = np.flatnonzero((gpus == gpu) & (end_ms > start_ms))
            rows = rows[np.argsort(start_ms[rows], kind="stable")]
            counted_until_ms = np.maximum.accumulate(np.append(-np.inf, end_ms[rows]))[:-1]
            lost_ms[rows] = lost.overlap(np.maximum(start_ms[rows], counted_until_ms), end_ms[rows])
        return lost_ms

    def typical(self, name: str, among: Mask | None = None) -> str:
        """Such as `prep_msm_ms 402 (345-500)`: the median, then the least and the most."""
        some = None if among is None else Spread.of(floats(self.analysis.logged, name)[among[self.chosen]])
        spread = some or self.analysis.spreads[name]
        extent = f" ({spread.min_ms:.0f}-{spread.max_ms:.0f})" if spread.max_ms > spread.min_ms else ""
        return f"{name} {spread.median_ms:.0f}{extent}"

    def finding(
        self,
        name: str,
        cause: str | None,
        lost_ms: float | None,
        evidence: list[str],
        remedies: list[Remedy],
        instances: tuple[Instance, ...] = (),
        variant: str | None = None,
    ) -> Finding:
        """`name` is an id of the catalogue, and `variant` chooses among its titles."""
        basis = self.analysis.causes[cause].basis if cause else "estimated"
        lost_ms = None if lost_ms is None else float(min(lost_ms, self.total_ms(cause)) if cause else lost_ms)
        kind = finding_types()[name]
        title = kind.titles.get(variant or "", kind.title)
        return Finding(
            name,
            title,
            cause,
            lost_ms,
            tuple(evidence),
            tuple(remedies),
            instances,
            basis,
            severity=kind.severity,
        )

    def label(self, call: int) -> str:
        job_id, partition = self.run.calls["job_id"][call], self.run.calls["partition"][call]
        if job_id is None:
            return f"call {call + 1}"
        return job_id if partition is None else f"{job_id} {self.run.vocabulary.row_noun[0]} {partition}"

    def worst_calls(self, lost_ms: Floats, *line_kinds: str) -> tuple[Instance, ...]:
        """The calls that lost most, each with the first of these lines that it has."""
        lost_ms = or_zero(lost_ms)
        worst = [int(call) for call in np.argsort(-lost_ms, kind="stable")[:_INSTANCES] if lost_ms[call] > 0]
        lines = pl.coalesce(
            *(f"{kind}_seq" for kind in (*line_kinds, "start", "end")), pl.max_horizontal(pl.all())
        )
        seqs = self.run.records.lines["all"][worst].select(lines).to_series()
        return self.instances(
            [
                (self.label(call), float(lost_ms[call]), call, seq)
                for call, seq in zip(worst, seqs, strict=True)
            ]
        )

    def worst_gaps(self, where: pl.Expr) -> tuple[Instance, ...]:
        """The longest such stretches, each with the GPU_START that ended it."""
        length_ms = pl.col("end_at_ms") - pl.col("start_at_ms")
        worst = (
            self.analysis.stretches.filter(where, length_ms >= 1)
            .top_k(_INSTANCES, by=length_ms)
            .sort(-length_ms)
        )
        calls = self.run.calls.select(
            "call", "gpu", "start_seq", "end_seq", at_ms=pl.coalesce("lock_at_ms", "start_at_ms")
        )
        rows = []
        for gpu, start_ms, end_ms in worst.select("gpu", "start_at_ms", "end_at_ms").rows():
            own = calls.filter(pl.col("gpu") == gpu)
            after = own.filter(pl.col("at_ms") >= end_ms - 1).bottom_k(1, by="at_ms")
            call, seq = (
                after.select("call", "start_seq").row(0)
                if len(after)
                else own.select("call", "end_seq").row(-1)
            )
            place = f"{'before' if len(after) else 'after'} {self.label(call)}"
            rows.append((f"GPU {gpu} at {clock(start_ms)}, {place}", end_ms - start_ms, call, seq))
        return self.instances(rows)

    def instances(self, rows: list[tuple[str, float | None, int | None, int | None]]) -> tuple[Instance, ...]:
        """From (label, ms, call, seq)."""
        lines, rows = self.run.lines, rows[:_INSTANCES]
        located = lines.locate(row[3] for row in rows).rows() if lines else []
        places = {seq: (lines.sources[source], line) for seq, source, line in located if lines}
        return tuple(Instance(*row, *places.get(row[3], (None, None))) for row in rows)
