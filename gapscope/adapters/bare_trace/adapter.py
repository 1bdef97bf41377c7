"""A trace as a run with no calls, in words that fit any program."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NoReturn

import polars as pl

from gapscope.adapters.adapter import Adapter
from gapscope.adapters.bare_trace.rules import outcomes
from gapscope.analysis import Analysis
from gapscope.analysis.gaps import SHORTEST_GAP_MS
from gapscope.analysis.program import ACTIVE, IDLE, MOST_GAPS
from gapscope.analysis.rules import RuleContext
from gapscope.evidence.recognise import Form
from gapscope.evidence.traces.records import Activity
from gapscope.model.findings import Findings
from gapscope.model.run import Run, Setup
from gapscope.model.vocabulary import CAUSES, COPY_CAUSES, Phase, Term, Vocabulary
from gapscope.util.errors import GapscopeError
from gapscope.util.text import clock, duration

VOCABULARY = Vocabulary(
    causes={
        "compute": CAUSES["compute"],
        "upload": Term("uploading", "Data crosses from the host to the GPU, and no kernel runs."),
        "download": Term(
            "downloading", "Data crosses from the GPU to the host, and no kernel or upload runs."
        ),
        "device_copy": Term("copying on the GPU", "Only a copy within a GPU, or between two, runs."),
        IDLE: Term("idle", "The program has no kernel and no copy running on the GPU."),
    },
    phases={ACTIVE: Phase("At work", "Kernels and copies, with the short pauses between them.", "compute")},
    device_causes=("compute", *COPY_CAUSES),
    busy_source="The trace",
    gap_meaning=f"the GPU runs no kernel and no copy for {SHORTEST_GAP_MS} ms or more",
)
_LATEST_START_MS = 1e11  # a later one is a date, as `nsys export --ts-normalize` gives
_LEAST_SILENCE_MS, _LEAST_SILENT_SHARE = 5000, 0.1  # a program takes a moment to exit
_MOST_GPUS = 64


class ProgramAdapter(Adapter):
    def __init__(self, activity: Activity) -> None:
        first_ms = activity.records.select(pl.min("start_at_ms")).item()
        is_on_own_zero = 0 <= first_ms < _LATEST_START_MS
        self.activity = replace(activity, clock="log") if is_on_own_zero else activity.on_log_clock(-first_ms)

    @cached_property
    def extents_ms(self) -> dict[int, tuple[float, float]]:
        """Of each GPU, from its first record's start to its last one's end."""
        ends = self.activity.records.lazy().group_by("gpu").agg(pl.min("start_at_ms"), pl.max("end_at_ms"))
        rows = sorted(ends.collect(engine="streaming").rows())
        if len(rows) > _MOST_GPUS:
            raise GapscopeError(
                f"{self.activity.path} names {len(rows):,} GPUs, so it is damaged. Copy it again."
            )
        return {gpu: (first, last) for gpu, first, last in rows}

    @cached_property
    def run(self) -> Run:
        cards = sorted({card.name for card in self.activity.gpus.values() if card.name})
        origin_ns = self.activity.origin_unix_ns
        setup = Setup(
            title="a trace with no log" + (f", on {' and '.join(cards)}" if cards else ""),
            has_log=False,
            epoch=None
            if origin_ns is None
            else datetime(1970, 1, 1) + timedelta(microseconds=origin_ns // 1000),
            gpus=tuple(self.extents_ms),
        )
        end_at_ms = max(last for _, last in self.extents_ms.values())
        return Run(setup=setup, vocabulary=VOCABULARY, end_at_ms=end_at_ms, is_over=True)

    def findings(self, analysis: Analysis) -> Findings:
        context = RuleContext(analysis)
        return context.conclude(outcomes(context))

    def caveats(self, analysis: Analysis) -> Iterator[str]:
        last_ms, covered_ms = self.run.end_at_ms, self.activity.covered_ms
        silent_ms = covered_ms[1] - last_ms if covered_ms else 0
        if silent_ms > max(_LEAST_SILENCE_MS, _LEAST_SILENT_SHARE * analysis.elapsed_ms):
            yield (
                f"The trace stops at {clock(last_ms)}, although the recorder ran {duration(silent_ms)} "
                "longer. That time is left out. The program left the GPU idle then"
                + (
                    ", or a profiler of its own took CUPTI and ended the recording."
                    if self.activity.form is Form.RECORDING
                    else "."
                )
            )
        if (analysis.gaps["gpu"].value_counts()["count"] >= MOST_GAPS).any():
            yield f"Only a GPU's {MOST_GAPS:,} longest gaps count as gaps; the shorter ones count as pauses."
        yield (
            "A trace shows when the GPU was idle, and not why. If this is a prover, its log says why: "
            "`gapscope diagnose LOG --activity TRACE`."
        )

    def predict(self, analysis: Analysis, change: object, cost_per_hour: float | None = None) -> NoReturn:
        raise GapscopeError("a trace alone cannot be replayed. Give the prover's log.")
