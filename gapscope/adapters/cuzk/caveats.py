"""Which of cuzk's lines are missing or doubtful in a run, and how to capture more."""

from collections.abc import Iterator

from gapscope.adapters.cuzk.estimate.phases import Phases
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.analysis import Analysis
from gapscope.util.text import counted


def cuzk_caveats(analysis: Analysis, stitched: StitchedRun, phases: Phases) -> Iterator[str]:
    yield from _missing_families(stitched)
    yield from stitched.setup.notes
    few = [group for group in phases.groups if len(group.rows) < 5]
    if few and len(few) == len(phases.groups) and analysis.causes["compute"].basis == "estimated":
        yield "Kernel time is read off the fastest calls, and there are under five: the estimate is rough."


def stitching_doubts(analysis: Analysis) -> Iterator[str]:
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


def _missing_families(stitched: StitchedRun) -> Iterator[str]:
    log, setup = stitched.log, stitched.setup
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
    if adds and len(stitched.calls):
        yield f"Lines are missing: {'; '.join(adds)}. Keep the whole log: `cuzk ... > cuzk.log 2>&1`."
