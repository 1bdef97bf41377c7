"""What a reader should know before trusting a diagnosis, whichever prover wrote the log."""

from collections.abc import Iterator

from gapscope.analysis import Analysis
from gapscope.util.text import clock, counted, listed


def run_caveats(analysis: Analysis) -> Iterator[str]:
    yield from analysis.run.records.notes
    new_phases = [name for name, column in analysis.vocabulary.new_columns.items() if column.is_phase]
    if new_phases and analysis.causes["compute"].basis == "estimated":
        yield (
            f"The estimates assume that each known phase does all its usual work. If {listed(new_phases)} "
            "was split off one, they may be off: measure with --activity."
        )
    yield from _on_activity(analysis)
    if cut := (analysis.calls["status"] == "cut").sum():
        yield f"The log lacks the start or the end of {counted(int(cut), *analysis.vocabulary.call_noun)}."
    if analysis.selection.skip_warmup and not analysis.run.calls["cold"].any():
        yield "The log does not show the daemon's start, so there was no warm-up to skip."


def _on_activity(analysis: Analysis) -> Iterator[str]:
    if (activity := analysis.evidence.activity) is None:
        return
    yield from activity.notes
    traced = [gpu for gpu in analysis.used_gpus if gpu.is_recorded]
    if lacking := [str(gpu.gpu) for gpu in traced if not gpu.traced_causes]:
        yield (
            f"The trace holds no kernels of GPU {', '.join(lacking)}, so it measures the copies' rates but "
            "no cause: a copy costs only the time that no kernel hides. Trace kernels too."
        )
    if lacking := [str(gpu.gpu) for gpu in traced if gpu.traced_causes == ("compute",)]:
        yield (
            f"The trace holds no uploads to GPU {', '.join(lacking)}, so it measures computing, but not "
            "uploading or host work. Trace memory copies too."
        )
    if not activity.alignment or not activity.covered_ms:
        return
    first_ms, last_ms = activity.covered_ms
    since, until = clock(max(first_ms, 0)), clock(last_ms)
    guessed = [gpu.gpu for gpu in analysis.used_gpus if gpu.causes["compute"].basis == "estimated"]
    if missing := [str(gpu) for gpu in guessed if gpu not in activity.alignment.gpus]:
        yield f"Nothing in the trace fits the calls of GPU {', '.join(missing)}, so its time is estimated."
    if any(gpu.traced_causes and gpu.gpu in guessed for gpu in analysis.used_gpus):
        yield (
            f"The trace covers only part of the window, from {since} to {until}; the rest is estimated. "
            f"--since {since} --until {until} gives the measured part alone."
        )
    elif analysis.selection.since == first_ms or analysis.selection.until == last_ms:
        yield (
            f"The trace covers {len(analysis.calls):,} of {counted(len(analysis.run.calls), 'call')}, "
            f"so this verdict is of {since} to {until} alone. --since 0s gives the whole run, with the rest "
            "estimated."
        )
