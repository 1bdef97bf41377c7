"""One start of the cuzk daemon: its Run, and its rules and simulator at work on an analysis of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from gapscope.adapters.adapter import Adapter
from gapscope.adapters.cuzk.caveats import cuzk_caveats, stitching_doubts
from gapscope.adapters.cuzk.config import check_settings, config_problems
from gapscope.adapters.cuzk.estimate.fitting import fit_to_samples
from gapscope.adapters.cuzk.estimate.hardware import Hardware, hardware_of
from gapscope.adapters.cuzk.estimate.phases import Phases, cut_phases
from gapscope.adapters.cuzk.host import Host, read_host
from gapscope.adapters.cuzk.records import call_time
from gapscope.adapters.cuzk.rules import RULES, health
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.adapters.cuzk.rules.post import why_late
from gapscope.adapters.cuzk.settings import change_between
from gapscope.adapters.cuzk.simulator.action import Action
from gapscope.adapters.cuzk.simulator.actions import action_for
from gapscope.adapters.cuzk.simulator.predict import Predictor
from gapscope.adapters.cuzk.simulator.ranking import rank_changes
from gapscope.adapters.cuzk.simulator.replay import Replay
from gapscope.adapters.cuzk.starts import crash_loops_in
from gapscope.adapters.cuzk.stitch import StitchedRun, stitch_run
from gapscope.adapters.cuzk.stitch.runs import RunLog
from gapscope.adapters.cuzk.stitch.setup import DaemonSetup
from gapscope.adapters.cuzk.to_run import run_of
from gapscope.analysis import Analysis
from gapscope.analysis.incidents.restarts import CrashLoop
from gapscope.analysis.ledger import accounted
from gapscope.analysis.summaries import CallTime
from gapscope.evidence.samples.sampling import Sampling
from gapscope.evidence.sources import Evidence
from gapscope.model.actions import Remedy, Setting
from gapscope.model.advice import Advice, Answer, Prediction
from gapscope.model.change import Change
from gapscope.model.findings import Finding, Findings
from gapscope.model.incident import Incident
from gapscope.model.run import Run
from gapscope.util.errors import GapscopeError

# The most calls to replay. A ranking replays them some thirty times, and is the same in every command.
_CALLS_IN_A_RANKING = 180
_CALLS_ON_REQUEST = 2000


class CuzkAdapter(Adapter):
    """Another program that writes cuzk's lines overrides what it does differently."""

    rules = RULES
    no_calls = (
        "a cuzk log, but no call through the prover is in it. Expected TIMELINE GPU_START and GPU_END, "
        "CUZK_TIMING gpu_total_ms, CUZK_NTT_H or GPU_TIMING lines: keep both stdout and stderr (2>&1) while "
        "a proof runs."
    )

    def __init__(self, log: RunLog, number: int, evidence: Evidence) -> None:
        self.log, self.number, self.evidence = log, number, evidence
        self._last_found: tuple[Analysis, Findings] | None = None  # the ranking asks for them again

    def setup(self, by_dialect: DaemonSetup) -> DaemonSetup:
        return by_dialect

    def hardware(self, gpu: int) -> Hardware:
        return hardware_of(gpu, self.evidence)

    def action(self, replay: Replay, change: Change) -> Action:
        return action_for(replay, change)

    @cached_property
    def stitched(self) -> StitchedRun:
        return stitch_run(self.log, self.number, self.setup)

    @cached_property
    def phases(self) -> Phases:
        return cut_phases(self.stitched, self.hardware)

    @cached_property
    def run(self) -> Run:
        return accounted(run_of(self.stitched, self.phases, self.evidence.facts))

    @property
    def host(self) -> Host:
        return read_host(self.stitched, self.phases, self.evidence)

    def with_samples(self, samples: Sampling) -> tuple[Adapter, list[str]]:
        fitted = type(self)(self.log, self.number, replace(self.evidence, samples=samples))
        fitted.stitched = self.stitched
        fitted.phases, notes = fit_to_samples(cut_phases(self.stitched, fitted.hardware), samples)
        return fitted, notes

    def findings(self, analysis: Analysis) -> Findings:
        if self._last_found is None or self._last_found[0] is not analysis:
            context = CuzkContext(analysis, self.stitched, self.phases)
            rules = self.rules if analysis.window_ms else [health.failed_proofs, health.lost_jobs]
            self._last_found = analysis, context.conclude(each for rule in rules for each in rule(context))
        return self._last_found[1]

    def alarms(self, analysis: Analysis) -> list[Finding]:
        context = CuzkContext(analysis, self.stitched, self.phases)
        return context.conclude(health.unused_gpu(context)).found

    def caveats(self, analysis: Analysis) -> list[str]:
        return list(cuzk_caveats(analysis, self.stitched, self.phases))

    def doubts(self, analysis: Analysis) -> list[str]:
        return list(stitching_doubts(analysis))

    def logged_calls(self) -> int:
        return max(self.log.rows(kind)[1] for kind in ("gpu_start", "hot_path", "tail_msm", "ntt_h"))

    def is_superseded(self) -> bool:
        return not self.log.is_last

    def crash_loops(self) -> list[CrashLoop]:
        return [loop for loop in crash_loops_in(self.log.events) if loop.starts[-1].seq in self.log.seqs]

    def call_time(self, analysis: Analysis) -> CallTime | None:
        return call_time(analysis.logged)

    def advise(self, analysis: Analysis, incidents: Sequence[Incident] = ()) -> Advice | None:
        try:
            return self.rank(analysis, incidents)
        except GapscopeError:
            return None

    def predict(
        self, analysis: Analysis, change: Change, cost_per_hour: float | None = None
    ) -> Answer | Advice:
        if change:
            return self.predictor(analysis, _CALLS_ON_REQUEST, cost_per_hour).answer(change)
        return self.rank(analysis, (), cost_per_hour)

    def rank(
        self, analysis: Analysis, incidents: Sequence[Incident], cost_per_hour: float | None = None
    ) -> Advice:
        predictor = self.predictor(analysis, _CALLS_IN_A_RANKING, cost_per_hour)
        return rank_changes(predictor, self.findings(analysis), incidents)

    def predict_settings(self, analysis: Analysis, later: Mapping[str, str]) -> Prediction | None:
        try:
            change = change_between(self.run.settings, later)
            return self.predictor(analysis, _CALLS_IN_A_RANKING).answer(change).prediction if change else None
        except GapscopeError:
            return None

    def why_late(self, job_id: str) -> tuple[str, Remedy] | None:
        return why_late(self.stitched, job_id)

    def config_problems(self) -> list[tuple[str, Setting | None]]:
        return list(config_problems(self.stitched, self.host, self.evidence.config))

    def check_settings(self, change: Change, settings: Sequence[Setting]) -> list[str]:
        return list(check_settings(self.host, self.evidence.config, change, settings))

    def predictor(self, analysis: Analysis, most_calls: int, cost_per_hour: float | None = None) -> Predictor:
        return Predictor(Replay(analysis, self.stitched, self.phases, most_calls), self.action, cost_per_hour)
