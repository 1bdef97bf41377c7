"""One run of bellperson or SupraSeal: its Run, its rules and its caveats."""

from collections.abc import Iterator
from functools import cached_property
from typing import NoReturn

from gapscope.adapters.adapter import Adapter
from gapscope.adapters.bellperson.context import RUST_LOG, BellpersonContext, more_lines
from gapscope.adapters.bellperson.incidents import incidents_of, process_starts
from gapscope.adapters.bellperson.lines import RunLog
from gapscope.adapters.bellperson.rules import RULES
from gapscope.adapters.bellperson.stage_times import stage_times
from gapscope.adapters.bellperson.stages import StitchedRun, stitch_run
from gapscope.adapters.bellperson.to_run import run_of
from gapscope.adapters.bellperson.vocabulary import VOCABULARY
from gapscope.analysis import Analysis
from gapscope.analysis.incidents import Incident
from gapscope.analysis.incidents.restarts import CrashLoop, crash_loops
from gapscope.analysis.summaries import CallTime
from gapscope.model.findings import Findings
from gapscope.model.run import Run
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted


class BellpersonAdapter(Adapter):
    no_calls = f"a bellperson log, but no proof is in it. Capture stderr with {RUST_LOG} while a proof runs."

    def __init__(self, log: RunLog, number: int) -> None:
        self.log, self.number = log, number

    @cached_property
    def stitched(self) -> StitchedRun:
        return stitch_run(self.log)

    @cached_property
    def run(self) -> Run:
        if not self.stitched.calls:
            return Run(number=self.number, vocabulary=VOCABULARY)
        return run_of(self.stitched, self.number)

    def findings(self, analysis: Analysis) -> Findings:
        context = BellpersonContext(analysis, self.stitched)
        return context.conclude(outcome for rule in RULES for outcome in rule(context))

    def own_incidents(self, analysis: Analysis) -> list[Incident]:
        return list(incidents_of(analysis, self.stitched))

    def caveats(self, analysis: Analysis) -> list[str]:
        return list(_caveats(BellpersonContext(analysis, self.stitched)))

    def crash_loops(self) -> list[CrashLoop]:
        return list(crash_loops(process_starts(self.stitched)))

    def call_time(self, analysis: Analysis) -> CallTime | None:
        return stage_times(BellpersonContext(analysis, self.stitched))

    def predict(self, analysis: Analysis, change: object, cost_per_hour: float | None = None) -> NoReturn:
        raise GapscopeError(
            f"whatif has no model of {analysis.setup.title}: its log does not time the work under the GPU's "
            "lock. `gapscope diagnose` gives the remedies, and `gapscope compare` measures one once it is "
            "made."
        )


def _caveats(context: BellpersonContext) -> Iterator[str]:
    log, calls = context.log, context.calls
    if log.is_supraseal:
        yield "SupraSeal logs its proving as one block, CPU parts included. No RUST_LOG setting divides it."
    elif log.of("stage_start") and not log.of("lock_edge"):
        yield (
            "The lock's lines are missing, so each GPU stage runs to the next line and may be overstated. "
            f"{more_lines(log)} would add the time under the lock, and each wait for it."
        )
    if not log.of("proof_edge"):
        yield "No line gives a proof's kind, start or end. The whole log, with `RUST_LOG=info`, has them."
    if unseen := sum(call.batch is None and call.has_ended and not call.proof.failure for call in calls):
        yield (
            f"bellperson's own lines are missing for {counted(unseen, 'proof')}. {more_lines(log)} adds them."
        )
    if mixed := sum(call.is_mixed for call in calls):
        yield (
            f"No line names its proof, so the GPU stages of {counted(mixed, 'batch', 'batches')} that ran "
            "side by side are unknown. The GPU's own time does not depend on them."
        )
    is_stalled = (context.run.jobs["status"] == "stalled").any()
    if is_stalled and not any(" " in edge for edge in log.values("proof_edge", "edge")):
        yield f"A proof that returns an error just stops printing. {more_lines(log)} tells that from a hang."
    if log.is_curio:
        yield "Curio's lines do not say which card a proof has, so all cards count as one GPU."
    elif not log.has_one_lock or max(log.values("cards_selected", "cards"), default=1) > 1:
        yield "All cards count as one GPU, which is held while a proof has any of them."
    if log.is_local_time:
        yield "The log's times have no zone. They are the host's local time, even where they are marked UTC."
    yield "Only this log's proofs are seen. PC2 and other processes may use the GPU at any time."
