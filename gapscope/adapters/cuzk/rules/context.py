"""What cuzk's rules may ask beyond the Run: its own lines, settings and phase model."""

from functools import cached_property

import numpy as np

from gapscope.adapters.cuzk.estimate.phases import Phases
from gapscope.adapters.cuzk.host import Host, read_host, synthesis_cores
from gapscope.adapters.cuzk.remedies import fewer_syntheses
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.analysis import Analysis
from gapscope.analysis.rules import RuleContext
from gapscope.model.actions import Remedy
from gapscope.util.arrays import Floats, floats, quantile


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

    def median_ms(self, start: str, end: str) -> float:
        return quantile((self.column(f"{end}_at_ms") - self.column(f"{start}_at_ms"))[self.chosen], 0.5)

    @cached_property
    def needed_syntheses(self) -> float:
        """How many at once keep the GPUs fed; NaN where it is unknown."""
        held_ms, gpus = self.median_ms("lock", "unlock"), len(self.analysis.used_gpus)
        return self.median_ms("synth_start", "queued") / held_ms * gpus if held_ms > 0 else np.nan

    def fewer_syntheses(self, why: str) -> list[Remedy]:
        return fewer_syntheses(self.stitched, self.host, self.needed_syntheses, why)

    @cached_property
    def pinned(self) -> Floats:
        """As logged, or as the model assumed."""
        pinned = self.column("pinned").copy()
        for group in self.phases.groups:
            pinned[group.rows] = group.inputs["pinned"]
        return np.where(np.isnan(self.column("lock_at_ms")), np.nan, pinned)
