"""What cuzk's rules may ask beyond the trace: the run's own lines, settings and phase model."""

from functools import cached_property

import numpy as np

from gapscope.adapters.cuzk.estimate.phases import Phases
from gapscope.adapters.cuzk.host import Host, read_host, synthesis_cores
from gapscope.adapters.cuzk.stitch import Run
from gapscope.analysis import Analysis
from gapscope.analysis.rules import RuleContext
from gapscope.util.arrays import Floats, floats


class CuzkContext(RuleContext):
    def __init__(self, analysis: Analysis, run: Run, phases: Phases) -> None:
        super().__init__(analysis)
        self.run, self.setup, self.log, self.phases = run, run.setup, run.log, phases
        self.cores = synthesis_cores(run, analysis.evidence.facts)

    @cached_property
    def host(self) -> Host:
        return read_host(self.run, self.phases, self.analysis.evidence)

    def column(self, name: str) -> Floats:
        return floats(self.run.calls, name)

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
