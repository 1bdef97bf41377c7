"""events -> calls: the anonymous C++ lines, stitched to their job, worker and GPU and placed on the clock."""

from gapscope.adapters.cuzk.stitch.assemble import Run, stitch_run

__all__ = ["Run", "stitch_run"]
