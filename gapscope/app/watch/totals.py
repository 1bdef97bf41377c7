"""Totals that never fall. Each pass sees the same recent lines again, and adds only what has since settled.

calls    ====  ====  ====  ==??          time is settled up to the start of the oldest unfinished call
         counted before | added now |
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf

import numpy as np

from gapscope.analysis import analyse
from gapscope.analysis.incidents import stall_after_ms
from gapscope.analysis.window import Window
from gapscope.app.watch.recent import PlacedRun
from gapscope.model.run import Run
from gapscope.util.arrays import Floats, floats, known
from gapscope.util.text import shown

PROOF_BOUNDS_S = (1, 5, 15, 30, 60, 120, 180, 300, 600, 900, 1500, 1800, 3600, 7200, 14_400)
PHASE_BOUNDS_S = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 1.5, 2.5, 5, 10, 30, 120)
SETTLE_MS = 5000  # a job's verdict may follow its last call
_LATE_MS = 300_000  # a job's loss may show this much later
_IDLE_GPU_MS = 300_000  # a GPU's time is counted without a call of its own once the others are so far ahead
# The split of a phase into kernels and uploads rests on the run's fastest calls, and its first are cold.
_WARM_CALLS = 20
_WARM_MS = 600_000
_MOST_KINDS = 12  # a kind is text from the log, and each makes new series


@dataclass
class Histogram:
    bounds_s: Sequence[float]
    counts: list[int]  # up to each bound, then in all
    sum_s: float = 0.0

    @classmethod
    def empty(cls, bounds_s: Sequence[float]) -> "Histogram":
        return cls(bounds_s, [0] * (len(bounds_s) + 1))

    def add(self, values_ms: Floats) -> None:
        values_s = np.sort(values_ms[values_ms >= 0]) / 1000
        added = np.searchsorted(values_s, [*self.bounds_s, inf], side="right")
        self.counts, self.sum_s = (added + self.counts).tolist(), self.sum_s + float(values_s.sum())


@dataclass
class Totals:
    gpu_seconds: dict[tuple[int, str], float] = field(default_factory=lambda: defaultdict(float))  # by cause
    calls: Counter[int] = field(default_factory=Counter)  # by GPU
    jobs: Counter[tuple[str, str]] = field(default_factory=Counter)  # by kind and status
    latency: dict[str, Histogram] = field(default_factory=dict)  # by kind
    phases: dict[str, Histogram] = field(default_factory=dict)

    def kind(self, logged: str | None) -> str:
        """Its label. A kind's series all begin at 0, so that Prometheus sees the first failure as a rise."""
        name = shown(logged or "unknown", 40)
        name = name if name in self.latency or len(self.latency) < _MOST_KINDS else "other"
        self.latency.setdefault(name, Histogram.empty(PROOF_BOUNDS_S))
        return name


@dataclass
class _Progress:
    """How far one run has been counted, on its own clock."""

    starts_ms: dict[int, float] = field(default_factory=dict)  # by line id: what the run is known by
    gpus_ms: dict[int, float] = field(default_factory=dict)
    calls_ms: float = -inf
    jobs_ms: float = -inf
    counted_jobs: set[int] = field(default_factory=set)
    open_jobs: set[int] = field(default_factory=set)  # whose end, once it shows, may be dated far back

    def shift(self, by_ms: float) -> None:
        self.gpus_ms = {gpu: at_ms + by_ms for gpu, at_ms in self.gpus_ms.items()}
        self.calls_ms, self.jobs_ms = self.calls_ms + by_ms, self.jobs_ms + by_ms


class Tally:
    def __init__(self) -> None:
        self.totals = Totals()
        self.since_ms = -inf  # for the next pass alone: before it, the log has only carried lines
        self._runs: list[_Progress] = []

    def add(self, placed_runs: Sequence[PlacedRun], now_ms: float, settles_all: bool = False) -> float:
        """Returns the moment from which a later pass will count. Both are on the last run's clock."""
        known_runs, self._runs, needed_ms = self._runs, [], inf
        for placed in (each for each in placed_runs if each.run.setup.has_clock):
            run, progress = placed.run, _progress_of(placed, known_runs)
            progress.calls_ms = max(progress.calls_ms, self.since_ms - placed.zero_ms)
            if self.since_ms > placed.zero_ms:
                progress.gpus_ms = dict.fromkeys(run.setup.gpus, progress.calls_ms)
            own_now_ms = inf if settles_all or run.is_over else now_ms - placed.zero_ms
            for gpu in run.setup.gpus:  # a series that begins above 0 loses its first rise
                self.totals.calls[gpu] += 0
                for cause in run.vocabulary.causes:
                    self.totals.gpu_seconds[gpu, cause] += 0
            self._add_jobs(placed, progress, min(own_now_ms - SETTLE_MS, run.end_at_ms + 1))
            first_ms = np.nanmin(floats(run.calls, "start_at_ms"), initial=inf)
            settled_ms, is_busy = _settled_ms(run, own_now_ms), run.jobs["finished_at_ms"].has_nulls()
            is_warm = run.calls["end_at_ms"].count() >= _WARM_CALLS or own_now_ms - first_ms > _WARM_MS
            if progress.gpus_ms or is_warm or (settled_ms > run.end_at_ms and not is_busy):
                self._add_calls(placed, progress, settled_ms)
                self._add_time(placed, progress, settled_ms)
            if not run.is_over:
                needed_ms = min(needed_ms, placed.zero_ms + min(progress.gpus_ms.values(), default=first_ms))
            self._runs.append(progress)
        self.since_ms = -inf
        return needed_ms

    def start_from_zero(self) -> None:
        """Forget the amounts, and keep the labels."""
        old, self.totals = self.totals, Totals()
        self.totals.gpu_seconds.update(dict.fromkeys(old.gpu_seconds, 0.0))
        self.totals.calls.update(dict.fromkeys(old.calls, 0))
        for kind in old.latency:
            self.totals.kind(kind)

    def _add_jobs(self, run: PlacedRun, progress: _Progress, until_ms: float) -> None:
        jobs, totals = run.run.jobs, self.totals
        finished_ms = floats(jobs, "finished_at_ms")
        is_new = (finished_ms > progress.jobs_ms - _LATE_MS) | np.isin(run.job_ids, list(progress.open_jobs))
        is_new &= finished_ms <= until_ms
        progress.open_jobs = set(run.job_ids[~(finished_ms <= until_ms)].tolist()) - {-1}
        is_new &= ~np.isin(run.job_ids, list(progress.counted_jobs)) & (jobs["status"] != "cut").to_numpy()
        is_new &= (run.job_ids >= 0) | (finished_ms > progress.jobs_ms)
        for kind in jobs["proof_kind"].unique():
            totals.kind(kind)
        for (kind, status), own in jobs.filter(is_new).group_by("proof_kind", "status"):
            totals.jobs[totals.kind(kind), status] += len(own)
            if status == "complete":
                totals.latency[totals.kind(kind)].add(floats(own, "total_ms"))
        counted = progress.counted_jobs | set(run.job_ids[is_new].tolist())
        progress.counted_jobs = counted & set(run.job_ids.tolist()) - {-1}
        progress.jobs_ms = max(progress.jobs_ms, until_ms)

    def _add_calls(self, placed: PlacedRun, progress: _Progress, until_ms: float) -> None:
        run, totals = placed.run, self.totals
        end_ms, breakdown = floats(run.calls, "end_at_ms"), run.records.breakdown
        is_new = (end_ms >= progress.calls_ms) & (end_ms < until_ms)
        totals.calls.update(run.calls["gpu"].filter(is_new).drop_nulls())
        for phase in run.vocabulary.placed("call"):
            if f"{phase}_ms" in breakdown:
                took_ms = floats(breakdown, f"{phase}_ms")[is_new]
                totals.phases.setdefault(phase, Histogram.empty(PHASE_BOUNDS_S)).add(took_ms)
        progress.calls_ms = max(progress.calls_ms, until_ms)

    def _add_time(self, run: PlacedRun, progress: _Progress, until_ms: float) -> None:
        """Over the same window as a diagnosis: from a GPU's first call to its last."""
        windows = {gpu.gpu: (gpu.start_at_ms, gpu.end_at_ms) for gpu in run.examined.analysis.used_gpus}
        others_ms = (
            min(max((end_ms for _, end_ms in windows.values()), default=-inf), until_ms) - _IDLE_GPU_MS
        )
        spans = {}
        for gpu in {*windows, *progress.gpus_ms} & set(run.run.setup.gpus):
            start_ms, end_ms = windows.get(gpu, (-inf, -inf))
            since_ms = progress.gpus_ms.setdefault(gpu, start_ms)
            if (end_ms := min(max(end_ms, others_ms), until_ms)) > since_ms:
                spans[gpu], progress.gpus_ms[gpu] = (since_ms, end_ms), end_ms
        if spans:
            edges_ms = np.array(list(spans.values()))
            window = Window.between(run.run, edges_ms.min(), edges_ms.max())
            analysis = analyse(run.run, run.examined.analysis.evidence, window)
            for gpu, span in spans.items():
                for cause, ms in analysis.causes_between(np.array(span), gpu).items():
                    self.totals.gpu_seconds[gpu, cause] += max(float(ms[0]), 0) / 1000


def _progress_of(run: PlacedRun, known_runs: list[_Progress]) -> _Progress:
    """A run's number changes as older ones are dropped, and its zero may too. Its lines' ids do not."""
    found = _Progress()
    for progress in known_runs:
        if shared := progress.starts_ms.keys() & run.starts_ms.keys():
            found = progress
            found.shift(_median(run.starts_ms[line] - progress.starts_ms[line] for line in shared))
            known_runs.remove(progress)
            break
    found.starts_ms = run.starts_ms
    return found


def _median(values: Iterable[float]) -> float:
    return float(np.median(list(values)))


def _settled_ms(run: Run, now_ms: float) -> float:
    """A call that is overdue holds nothing back: it is stuck, or its last lines are lost."""
    start_ms = floats(run.calls, "start_at_ms")
    is_open = ~known(floats(run.calls, "end_at_ms")) & (run.calls["status"] != "failed").to_numpy()
    is_open &= start_ms > now_ms - stall_after_ms(run)
    return float(np.min(start_ms[is_open], initial=min(now_ms - SETTLE_MS, run.end_at_ms + 1)))
