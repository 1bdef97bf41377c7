"""events -> calls: the anonymous C++ lines, stitched to their job, worker and GPU and placed on the clock."""

from gapscope.parse import Events
from gapscope.stitch.assemble import Run, stitch_run
from gapscope.stitch.runs import split_runs

__all__ = ["Run", "stitch"]


def stitch(events: Events) -> list[Run]:
    return [stitch_run(log, number) for number, log in enumerate(split_runs(events), start=1)]
