"""What a reader should know before trusting a diagnosis: doubts, missing lines, and how to capture more."""

from collections.abc import Iterator

import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.window import Selection
from gapscope.core.text import counted, percent
from gapscope.parse import Events

_STRAY_KERNEL_SHARE = 0.1  # of kernel time outside any lock, above which the two clocks disagree


def log_caveats(events: Events) -> list[str]:
    notes = events.notes
    caveats = list(notes.warnings)
    if notes.unreadable:
        example = "".join(
            f", such as {source}:{line}: {text[:80]}" for source, line, text in notes.examples[:1]
        )
        caveats.insert(0, f"{counted(notes.unreadable, 'timing line')} could not be read{example}")
    if notes.torn_repaired:
        caveats.append(
            f"Repaired {counted(notes.torn_repaired, 'TIMELINE line')} torn by another thread's output."
        )
    return caveats


def run_caveats(analysis: Analysis) -> list[str]:
    return [
        *_missing_families(analysis),
        *analysis.run.setup.notes,
        *_doubts(analysis),
        *_on_activity(analysis),
    ]


def _missing_families(analysis: Analysis) -> Iterator[str]:
    log, setup = analysis.run.log, analysis.run.setup
    if setup.proves_on_cpu:
        yield "No GPU was measured: the CPU did the GPU's work, so nothing here says how a card would fare."
    adds = []
    if not setup.has_clock:
        adds.append(
            "TIMELINE would add each call's job and GPU, the idle time between calls, and seconds per proof"
        )
    elif not setup.has_queue:
        adds.append("TIMELINE would add why the GPU is idle between calls")
    if not log.has("tail_msm"):
        adds.append("CUZK_TIMING would add the lock, the barrier, batch add and the tail MSM")
    if not log.has("ntt_h") and setup.is_at_least("ntt-detail"):
        adds.append("CUZK_NTT_H would separate the upload from the H MSM")
    if not log.has("engine_start", "hot_path", "synthesis_complete", "partition_done", "capacity_hint"):
        adds.append("stdout would add the circuit's size, the settings and any failures")
    if adds and len(analysis.run.calls):
        yield f"Lines are missing: {'; '.join(adds)}. Keep the whole log: `cuzk ... > cuzk.log 2>&1`."


def _doubts(analysis: Analysis) -> Iterator[str]:
    calls = analysis.calls
    if locked := (calls["doubt"] == "locked lines").sum():
        yield (
            f"The GPU phases of {counted(int(locked), 'call')} may belong to a neighbour, or do not "
            "add up. They are marked."
        )
    if unlocked := (calls["doubt"] == "prep or b_g2").sum():
        yield (
            f"The prep or b_g2 lines of {counted(int(unlocked), 'call')} may belong to a neighbour. "
            "They are marked."
        )
    if cut := (calls["status"] == "cut").sum():
        yield f"The log lacks the start or the end of {counted(int(cut), 'call')}."
    if analysis.selection.skip_warmup and not analysis.run.calls["cold"].any():
        yield "The log does not show the daemon's start, so there was no warm-up to skip."
    few = [group for group in analysis.phases.groups if len(group.rows) < 5]
    if few and len(few) == len(analysis.phases.groups) and analysis.causes["compute"].basis == "estimated":
        yield "Kernel time is read off the fastest calls, and there are under five: the estimate is rough."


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
