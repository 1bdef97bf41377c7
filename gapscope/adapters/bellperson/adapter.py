"""One run of bellperson or SupraSeal: its Run, its rules and its caveats."""

from collections.abc import Iterator
from functools import cached_property
from typing import NoReturn

from gapscope.adapters.adapter import Adapter
from gapscope.adapters.bellperson.context import BellpersonContext, more_lines, phase_ms, stages_in_words
from gapscope.adapters.bellperson.incidents import incidents_of
from gapscope.adapters.bellperson.lines import RunLog
from gapscope.adapters.bellperson.rules import RULES
from gapscope.adapters.bellperson.stages import StitchedRun, stitch_run
from gapscope.adapters.bellperson.to_run import run_of
from gapscope.adapters.bellperson.vocabulary import KINDS, PHASES, VOCABULARY
from gapscope.analysis import Analysis
from gapscope.analysis.incidents import Incident
from gapscope.analysis.summaries import CallTime
from gapscope.model.findings import Findings
from gapscope.model.run import Run
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted, duration


class BellpersonAdapter(Adapter):
    no_calls = (
        "a bellperson log, but no proof is in it. Capture stderr with RUST_LOG=info,bellperson=debug while a "
        "proof runs."
    )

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

    def call_time(self, analysis: Analysis) -> CallTime | None:
        """The stages of each kind's mean proof, or of what the log has of a cut one."""
        context, sentences = BellpersonContext(analysis, self.stitched), []
        whole = [
            calls for calls in context.by_proof if self.run.jobs["status"][calls[0].attempt] == "complete"
        ]
        for kind in dict.fromkeys(calls[0].proof.kind for calls in whole):
            own = [calls for calls in whole if calls[0].proof.kind == kind]
            calls, name = [call for calls in own for call in calls], KINDS.get(kind or "", "proof")
            took = duration(sum(call.until_ms - call.start_ms for call in calls) / len(own))
            subject = f"The {name} took" if len(own) == 1 else f"The mean of {counted(len(own), name)} took"
            sentences.append(f"{subject} {took}: {stages_in_words(calls, len(own))}.")
        shown = whole or context.by_proof[-1:]
        calls = [call for calls in shown for call in calls]
        if not any(call.pieces for call in calls):
            return None
        if not whole:
            sentences.append(f"Of {calls[0].proof.job_id}, the log shows {stages_in_words(calls)}.")
        means_ms = {f"{name}_ms": phase_ms(calls, name) / len(calls) for name in PHASES}
        return CallTime(means_ms, " ".join(sentences), is_notable=True)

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
    if unseen := sum(call.batch is None and call.has_ended and not call.proof.has_failed for call in calls):
        yield (
            f"bellperson's own lines are missing for {counted(unseen, 'proof')}. {more_lines(log)} adds them."
        )
    if guessed := sum(bool(call.batch and call.batch.is_guessed) for call in calls):
        yield (
            f"Proofs ran side by side, and no line names its proof: the stages of "
            f"{counted(guessed, 'batch', 'batches')} may be a neighbour's. They are marked."
        )
    if not log.has_one_lock or max(log.values("cards_selected", "cards"), default=1) > 1:
        yield "All cards count as one GPU, which is held while a proof has any of them."
    if log.is_local_time:
        yield "The log's times have no zone. They are the host's local time, even where they are marked UTC."
    yield "Only this log's proofs are seen. PC2 and other processes may use the GPU at any time."
