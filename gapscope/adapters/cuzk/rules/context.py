"""What cuzk's rules may ask beyond the Run: its own lines, settings and phase model."""

from functools import cached_property

import numpy as np

from gapscope.adapters.cuzk.estimate.phases import Phases
from gapscope.adapters.cuzk.host import Host, read_host, synthesis_cores
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.analysis import Analysis
from gapscope.analysis.rules import RuleContext
from gapscope.util.arrays import Floats, floats


class CuzkContext(RuleContext):
    def __init__(self, analysis: Analysis, stitched: StitchedRun, phases: Phases) -> None:
        super().__init__(analysis)
        self.stitched, self.setup, self.log, self.phases = stitched, stitched.setup, stitched.log, phases
        self.cores = synthesis_cores(stitched, analysis.evidence.facts)

    @cached_property
    def host(self) -> Host:
        return read_host(self.stitched, self.phases, self.analysis.evidence)

    def column(self, name: str) -> Floats:
        return floats(self.stitched.calls, name)

    def logs(self, name: str) -> bool:
        """Whether any selected call has this field."""
        return self.analysis.logged[name].count() > 0

    @cached_property
    def pinned(self) -> Floats:
        """As logged, or as the model assumed."""
        pinned = self.column("pinned").copy()
        for group in self.phases.groups:
            pinned[group.rows] = group.inputs["pinned"]
        return np.where(np.isnan(self.column("lock_at_ms")), np.nan, pinned)
