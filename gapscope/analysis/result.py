"""One run's analysis: the attribution, and the tables and figures that follow from it on demand."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from gapscope.analysis import summaries
from gapscope.analysis.attribution import STRETCHES, Figure, GpuTime, attribute_gpu
from gapscope.analysis.gaps import gap_table
from gapscope.analysis.hardware import hardware_of
from gapscope.analysis.idle import Supply, has_a_queue_per_gpu
from gapscope.analysis.phases import Phases, breakdown_table, cut_phases, span_table
from gapscope.analysis.vocabulary import CAUSES
from gapscope.analysis.window import Selection, select
from gapscope.core.arrays import Floats, Indices
from gapscope.core.intervals import concurrency
from gapscope.evidence.activity import Activity
from gapscope.evidence.hostfacts import HostFacts
from gapscope.evidence.profile import DeviceProfile
from gapscope.stitch import Run


@dataclass(frozen=True)
class Evidence:
    """What is known of a run besides its log."""

    activity: Activity | None = None
    profile: DeviceProfile | None = None
    facts: HostFacts | None = None


@dataclass(frozen=True)
class Analysis:
    run: Run
    evidence: Evidence
    selection: Selection
    chosen: pl.Series  # for each of the run's calls, whether the selection holds it
    phases: Phases
    supply: Supply
    gpus: list[GpuTime]
    stretches: pl.DataFrame  # attribution.STRETCHES, in no particular order

    @cached_property
    def calls(self) -> pl.DataFrame:
        """The selected calls. Their `call` numbers still index `run.calls`."""
        return self.run.calls if self.chosen.all() else self.run.calls.filter(self.chosen)

    @cached_property
    def breakdown(self) -> pl.DataFrame:
        """phases.BREAKDOWN, a row for each of `calls`."""
        return breakdown_table(self.run, self.phases).filter(self.chosen)

    def spans(self, calls: Indices | None = None) -> pl.DataFrame:
        """phases.SPANS for these call numbers, or for all that are selected."""
        return span_table(self.run, self.phases, np.flatnonzero(self.chosen) if calls is None else calls)

    @cached_property
    def gaps(self) -> pl.DataFrame:
        return gap_table(self.run, self.stretches)

    @property
    def used_gpus(self) -> list[GpuTime]:
        return [gpu for gpu in self.gpus if gpu.window_ms]

    @property
    def window_ms(self) -> float:
        """Summed over the GPUs."""
        return sum(gpu.window_ms for gpu in self.gpus)

    @property
    def elapsed_ms(self) -> float:
        """From the first GPU's start to the last one's end."""
        used = self.used_gpus
        return max(gpu.end_at_ms for gpu in used) - min(gpu.start_at_ms for gpu in used) if used else 0.0

    @cached_property
    def causes(self) -> dict[str, Figure]:
        """Summed over the GPUs, with the weakest basis among those that worked."""
        totals = {}
        for cause in CAUSES:
            figures = [gpu.causes[cause] for gpu in self.used_gpus]
            bases = {figure.basis for figure in figures}
            basis = next((name for name in ("estimated", "derived", "measured") if name in bases), "derived")
            ms, low_ms, high_ms = (float(sum(figure[n] for figure in figures)) for n in range(3))  # type: ignore[misc]
            totals[cause] = Figure(ms, low_ms, high_ms, basis)
        return totals

    def share(self, ms: float) -> float:
        return ms / self.window_ms if self.window_ms else 0.0

    @property
    def timeline_busy_ms(self) -> float | None:
        return sum(gpu.timeline_busy_ms or 0 for gpu in self.gpus) if self.run.setup.has_clock else None

    @cached_property
    def proofs(self) -> float:
        """Finished partitions count as their share of a proof."""
        return float(summaries.proof_shares(self.run).filter(self.chosen).sum())

    @property
    def seconds_per_proof(self) -> float | None:
        return self.elapsed_ms / 1000 / self.proofs if self.proofs and self.elapsed_ms else None

    @cached_property
    def spreads(self) -> dict[str, summaries.Spread]:
        return summaries.phase_spreads(self.run, self.calls)

    @cached_property
    def call_time(self) -> summaries.CallTime | None:
        return summaries.call_time(self.calls)

    @cached_property
    def uploads(self) -> list[summaries.Upload]:
        return summaries.upload_inventory(self.run, self.phases, self.chosen, self.evidence.activity)

    def syntheses_beside(self, start_ms: Floats, end_ms: Floats) -> Floats:
        """The mean number of syntheses running during each interval."""
        return concurrency(*self.supply.synthesising, start_ms, end_ms)


def analyse(run: Run, evidence: Evidence | None = None, selection: Selection | None = None) -> Analysis:
    evidence, selection = evidence or Evidence(), selection or Selection()
    windows, chosen = select(run, selection)
    phases = cut_phases(
        run, partial(hardware_of, facts=evidence.facts, profile=evidence.profile, setup=run.setup)
    )
    supply = Supply(run, has_a_queue_per_gpu(run))
    attributed = [
        attribute_gpu(supply, phases, gpu, window, evidence.activity) for gpu, window in windows.items()
    ]
    stretches = pl.concat([pl.DataFrame(schema=STRETCHES), *(frame for _, frame in attributed)])
    return Analysis(
        run, evidence, selection, chosen, phases, supply, [gpu for gpu, _ in attributed], stretches
    )
