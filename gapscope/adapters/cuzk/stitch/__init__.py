"""events -> calls: the anonymous C++ lines, stitched to their job, worker and GPU and placed on the clock."""

from gapscope.adapters.cuzk.stitch.assemble import StitchedRun, stitch_run

__all__ = ["StitchedRun", "stitch_run"]
