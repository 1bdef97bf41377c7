"""One run's analysis: the attribution, and the tables and figures that follow from it on demand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gapscope.analysis import sample_figures, summaries
from gapscope.analysis.attribution import GpuTime, attribute_gpu
from gapscope.analysis.device_work import DeviceWork, device_work
from gapscope.analysis.gaps import gap_pieces, gap_table
from gapscope.analysis.pace import Work
from gapscope.analysis.program import attribute_program
from gapscope.analysis.stretches import causes_between, stretch_schema
from gapscope.analysis.window import Selection, Window
from gapscope.evidence.sources import Evidence
from gapscope.model.estimate import TimeEstimate
from gapscope.model.run import Run, Setup
from gapscope.model.vocabulary import Vocabulary
from gapscope.util.arrays import Columns, Floats, Indices, floats
from gapscope.util.intervals import concurrency


@dataclass(frozen=True)
class Analysis:
    run: Run
    evidence: Evidence
    window: Window
    gpus: list[GpuTime]
    stretches: pl.DataFrame  # of stretch_schema, in no particular order

    @property
    def setup(self) -> Setup:
        return self.run.setup

    @property
    def vocabulary(self) -> Vocabulary:
        return self.run.vocabulary

    @property
    def selection(self) -> Selection:
        return self.window.selection

    def of_chosen(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Of a frame with a row for each of the run's calls, the rows of those in the window."""
        return frame if self.window.chosen.all() else frame.filter(self.window.chosen)

    @cached_property
    def calls(self) -> pl.DataFrame:
        """Their `call` numbers still index `run.calls`."""
        return self.of_chosen(self.run.calls)

    @cached_property
    def logged(self) -> pl.DataFrame:
        return self.of_chosen(self.run.records.logged)

    @cached_property
    def breakdown(self) -> pl.DataFrame:
        return self.of_chosen(self.run.records.breakdown)

    def timing_ms(self, name: str) -> Floats:
        """Every value of a logged duration. One that belongs to no known call still tells its spread."""
        loose = self.run.records.loose_timings
        return loose[name] if name in loose else floats(self.logged, name)

    def new_values(self, name: str) -> Floats:
        """Of a column that gapscope does not know. An event's moment counts from its call's start."""
        values = floats(self.logged, name)
        is_moment = self.vocabulary.new_columns[name].is_moment
        return values - floats(self.calls, "start_at_ms") if is_moment else values

    def spans(self, calls: Indices | None = None) -> pl.DataFrame:
        """For these call numbers, or for all in the window."""
        return summaries.span_table(self.run, np.flatnonzero(self.window.chosen) if calls is None else calls)

    @cached_property
    def gaps(self) -> pl.DataFrame:
        return gap_table(self.run, self.stretches)

    @cached_property
    def gap_pieces(self) -> pl.DataFrame:
        return gap_pieces(self.stretches, self.gaps)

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
    def causes(self) -> dict[str, TimeEstimate]:
        """Summed over the GPUs, with the weakest basis among those that worked."""
        totals = {}
        for cause in self.vocabulary.causes:
            times = [gpu.causes[cause] for gpu in self.used_gpus]
            bases = {time.basis for time in times}
            basis = next((name for name in ("estimated", "derived", "measured") if name in bases), "derived")
            ms, low_ms, high_ms = (float(sum(time[n] for time in times)) for n in range(3))  # type: ignore[misc]
            totals[cause] = TimeEstimate(ms, low_ms, high_ms, basis)
        return totals

    def causes_between(self, edges_ms: Floats, gpu: int | None = None) -> Columns:
        """Each cause's time between consecutive edges, on one GPU or summed over all."""
        return causes_between(self.stretches, self.vocabulary.cause_order, edges_ms, gpu)

    @cached_property
    def work_cause(self) -> str:
        """The nearest to work that this run can show: kernels, or else the time under the lock."""
        return "locked_work" if "locked_work" in self.causes and not self.causes["compute"].ms else "compute"

    def share(self, ms: float) -> float:
        return ms / self.window_ms if self.window_ms else 0.0

    @property
    def timeline_busy_ms(self) -> float | None:
        return sum(gpu.timeline_busy_ms or 0 for gpu in self.gpus) if self.setup.has_clock else None

    @cached_property
    def proofs(self) -> float:
        """Finished partitions count as their share of a proof."""
        return float(self.calls["proof_share"].sum())

    @cached_property
    def work(self) -> Work:
        return Work.of(self.calls)

    @property
    def seconds_per_proof(self) -> float | None:
        """Of the kind that took most GPU time, in whose proofs the others are counted."""
        proofs = self.work.equivalent_proofs
        return self.elapsed_ms / 1000 / proofs if proofs and self.elapsed_ms else None

    @cached_property
    def spreads(self) -> dict[str, summaries.Spread]:
        spreads = {name: summaries.Spread.of(self.timing_ms(name)) for name in self.vocabulary.timings}
        return {name: spread for name, spread in spreads.items() if spread}

    @cached_property
    def new_fields(self) -> list[summaries.FieldSummary]:
        columns = self.vocabulary.new_columns
        return [summaries.FieldSummary.of(name, columns[name], self.new_values(name)) for name in columns]

    @cached_property
    def uploads(self) -> list[summaries.Upload]:
        if self.vocabulary.upload_phase is None:
            return []
        return summaries.upload_inventory(self.calls, self.evidence.activity)

    @cached_property
    def device_work(self) -> DeviceWork | None:
        activity = self.evidence.activity
        return device_work(activity, self.window, self.stretches) if activity else None

    @cached_property
    def sampled(self) -> list[sample_figures.SampledGpu]:
        return sample_figures.sampled_gpus(self)

    @property
    def utilisation(self) -> sample_figures.Utilisation | None:
        """By nvidia-smi, which counts copies too."""
        return sample_figures.utilisation(self)

    @property
    def next_step(self) -> str | None:
        return sample_figures.next_step(self)

    def syntheses_beside(self, start_ms: Floats, end_ms: Floats) -> Floats:
        """The mean number of syntheses running during each interval."""
        began_ms, stopped_ms = (floats(self.run.syntheses, name) for name in ("start_at_ms", "stopped_at_ms"))
        return concurrency(began_ms, stopped_ms, start_ms, end_ms)


def analyse(run: Run, evidence: Evidence, window: Window) -> Analysis:
    attribute = attribute_gpu if run.setup.has_log else attribute_program
    attributed = [attribute(run, evidence.activity, gpu, edges) for gpu, edges in window.gpus.items()]
    frames = [frame for _, frame in attributed] or [stretch_schema(run.vocabulary).to_frame()]
    return Analysis(run, evidence, window, [gpu for gpu, _ in attributed], pl.concat(frames))
