"""What a reader should know before trusting a diagnosis, whichever prover wrote the log."""

from collections.abc import Iterator

import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.window import Selection
from gapscope.core.text import counted, percent

_STRAY_KERNEL_SHARE = 0.1  # of kernel time outside any lock, above which the two clocks disagree


def trace_caveats(analysis: Analysis) -> list[str]:
    return [*_doubts(analysis), *_on_activity(analysis)]


def _doubts(analysis: Analysis) -> Iterator[str]:
    if cut := (analysis.calls["status"] == "cut").sum():
        yield f"The log lacks the start or the end of {counted(int(cut), 'call')}."
    if analysis.selection.skip_warmup and not analysis.trace.calls["cold"].any():
        yield "The log does not show the daemon's start, so there was no warm-up to skip."


def _on_activity(analysis: Analysis) -> Iterator[str]:
    if analysis.evidence.activity is None:
        return
    if guessed := [str(gpu.gpu) for gpu in analysis.used_gpus if gpu.causes["compute"].basis == "estimated"]:
        yield (
            f"The activity file covers only part of the window of GPU {', '.join(guessed)}; the rest "
            "is estimated."
        )
    idle = pl.col("cause").is_in(["starved", "no_work", "cpu_msm", "barrier_wait"])
    stray_ms = analysis.stretches.filter(idle)["compute_ms"].sum()
    if analysis.selection == Selection() and stray_ms > _STRAY_KERNEL_SHARE * analysis.causes["compute"].ms:
        share = percent(float(stray_ms) / analysis.causes["compute"].ms)
        yield (
            f"{share} of the recorded kernel time falls where the log has the GPU idle. Is the "
            "activity file from this run?"
        )
