"""What bellperson's rules may ask of a run."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from gapscope.adapters.bellperson.gpu_errors import Fault, fault_in
from gapscope.adapters.bellperson.lines import Line, RunLog, Version, by_time
from gapscope.adapters.bellperson.stages import Call, Piece, StitchedRun
from gapscope.adapters.bellperson.timeline import Turn
from gapscope.adapters.bellperson.vocabulary import PHASES
from gapscope.analysis import Analysis
from gapscope.analysis.ledger import ENDED_IN_HAND
from gapscope.analysis.rules import RuleContext
from gapscope.model.actions import Remedy, remedy
from gapscope.model.findings import Instance
from gapscope.util.text import counted, duration, listed, shown

LONGEST_ERROR = 120  # characters quoted
_NAMED_SHARE = 0.03  # of a proof's time
_GPU_ERRORS = ("opencl_error", "cpu_fallback", "card_failed", "kernel_failed")
BUSY_HOST = [remedy("keep-pc1-off"), remedy("watch-for-swapping")]
RUST_LOG = "RUST_LOG=info,bellperson=debug,filcrypto=debug"


def more_lines(log: RunLog) -> str:
    """Under its systemd unit, Curio passes its children's lines on as they are, whatever its loggers show."""
    if log.has_task_keys:
        return "Curio's logger `ffiselect` at debug"
    return "Curio's whole journal, unfiltered," if log.is_curio else f"`{RUST_LOG}`"


def phase_ms(calls: list[Call], phase: str) -> float:
    return sum(call.phases_ms.get(phase, 0) for call in calls)


def phase_totals_ms(calls: list[Call]) -> dict[str, float]:
    totals_ms = dict.fromkeys(PHASES, 0.0)
    for call in calls:
        for phase, ms in call.phases_ms.items():
            totals_ms[phase] += ms
    return totals_ms


def stages_in_words(calls: list[Call], proofs: int = 1) -> str:
    """Such as `multiexp 13.0 min, FFT 3.6 min and synthesis 2.5 min`, for the mean proof."""
    means_ms = {name: ms / proofs for name, ms in phase_totals_ms(calls).items()}
    least_ms = _NAMED_SHARE * sum(means_ms.values())
    longest = sorted((name for name in PHASES if means_ms[name] > least_ms), key=lambda n: -means_ms[n])
    return listed([f"{PHASES[name].label} {duration(means_ms[name])}" for name in longest], most=len(PHASES))


class BellpersonContext(RuleContext):
    def __init__(self, analysis: Analysis, stitched: StitchedRun, calls: list[Call] | None = None) -> None:
        """`calls` takes the place of those in the window."""
        super().__init__(analysis)
        self.stitched, self.log = stitched, stitched.log
        self.calls = calls or [
            call for call, is_chosen in zip(stitched.calls, self.chosen, strict=True) if is_chosen
        ]

    @cached_property
    def _numbers(self) -> dict[Call, int]:
        return {call: number for number, call in enumerate(self.stitched.calls)}

    @cached_property
    def by_proof(self) -> list[list[Call]]:
        found = dict[int, list[Call]]()
        for call in self.calls:
            found.setdefault(call.attempt, []).append(call)
        return list(found.values())

    def lines(self, kind: str) -> list[Line]:
        """Those in the window, whichever proof printed them."""
        start_ms, end_ms = self.analysis.window.gpus.get(0, (0, -1))
        lines = self.log.of(kind)
        return lines[bisect_left(lines, start_ms, key=by_time) : bisect_right(lines, end_ms, key=by_time)]

    def with_lines(self, kind: str) -> list[Call]:
        return [call for call in self.calls if self.stitched.seen(call, kind)] if self.log.of(kind) else []

    def lines_of(self, calls: Iterable[Call], kind: str) -> list[Line]:
        """Once each, though mixed batches share them."""
        return list({line.seq: line for call in calls for line in self.stitched.seen(call, kind)}.values())

    def mixed_turns(self, stage: str) -> list[Turn]:
        """Those that begin in the window."""
        start_ms, end_ms = self.analysis.window.gpus.get(0, (0, -1))
        return [
            turn
            for turn in self.stitched.mixed_turns
            if turn.ready.fields["stage"] == stage and start_ms <= turn.ready.at_ms <= end_ms
        ]

    def gpu_errors(self, calls: list[Call]) -> list[str]:
        """Those logged while these calls ran. OpenCL's codes say most, so they come first."""
        first_ms, last_ms = min(call.start_ms for call in calls), max(call.until_ms for call in calls)
        errors = []
        for kind in _GPU_ERRORS:
            logged = Counter(e.fields["error"] for e in self.log.of(kind) if first_ms <= e.at_ms <= last_ms)
            errors += [shown(error.strip(" :."), LONGEST_ERROR) for error, _ in logged.most_common() if error]
        return errors

    @cached_property
    def may_lack_memory(self) -> bool:
        """The card ran out of it, or the process died with work in hand, as it does for lack of RAM."""
        failures = [proof.failure for proof in self.stitched.proofs if proof.failure]
        errors = [error for kind in _GPU_ERRORS for error in self.log.values(kind, "error")]
        errors += [failure.error for failure in failures if failure.error]
        return fault_in(errors)[0] == "memory" or any(each.message == ENDED_IN_HAND for each in failures)

    @cached_property
    def is_failing(self) -> bool:
        return 2 * sum(calls[0].proof.failure is not None for calls in self.by_proof) > len(self.by_proof)

    def remedies_for(self, fault: Fault | None) -> list[Remedy]:
        if fault == "memory":
            fewer = [remedy("fewer-proofs-a-card")] if self.log.is_curio else []
            return [*fewer, remedy("free-card-memory"), remedy("larger-card")]
        if fault == "unlisted card":
            # Only versions that refuse such a card read the older variable.
            cards = self.log.values("card_failed", "card") + self.log.values("card_named", "card")
            return [remedy("name-the-card-in-old-build", card=shown(next(iter(cards), "NAME"), 60))]
        if fault == "no code":
            return [remedy("build-for-the-card")]
        if fault == "switched off":
            return self.switch_the_gpu_on()
        return [remedy("check-card-is-visible" if fault == "no card" else "examine-gpu-error")]

    def switch_the_gpu_on(self) -> list[Remedy]:
        even_zero = {
            True: ": in this version even 0 switches the GPU off",
            None: ": before 0.25 even 0 counts",
        }
        return [
            remedy("unset-no-gpu", even_zero=even_zero.get(self.is_before((0, 25)), "")),
            remedy("build-with-gpu"),
        ]

    @cached_property
    def has_a_whole_batch(self) -> bool:
        """Without one that ran on the GPU, the absence of a line rules nothing out."""
        return any(
            call.batch and call.batch.start and call.batch.end and (call.batch.holds or call.is_mixed)
            for call in self.calls
        )

    def is_before(self, version: Version) -> bool | None:
        return None if self.log.version is None else self.log.version < version

    def holders(self, during: Piece, but: Call) -> list[str]:
        """The other proofs that worked on the GPU in that time."""
        return list(
            dict.fromkeys(
                call.proof.job_id
                for call in self.stitched.calls
                if call.proof is not but.proof
                and call.start_ms < during.end_ms
                and call.until_ms > during.start_ms
                for piece in call.locked
                if min(piece.end_ms, during.end_ms) - max(piece.start_ms, during.start_ms)
                > (during.end_ms - during.start_ms) / 10
            )
        )

    def some_of(self, calls: Iterable[Call]) -> str:
        """Such as `sector-7`, or `3 of 20 proofs`."""
        proofs = {call.proof for call in calls}
        if len(proofs) == 1:
            return proofs.pop().job_id
        return f"{len(proofs):,} of {counted(len(self.by_proof), 'proof')}"

    def some_or_beside(self, calls: list[Call]) -> str:
        """For a line that may be of any mixed batch."""
        return f"{'at most ' if any(call.is_mixed for call in calls) else ''}{self.some_of(calls)}"

    def cases(self, costs: Iterable[tuple[Call, float | None]], *kinds: str) -> tuple[Instance, ...]:
        """The costliest calls, each with its first line of one of these kinds."""
        rows = []
        for call, ms in sorted(costs, key=lambda cost: -(cost[1] or 0))[:5]:
            lines = [line for line in call.lines if line.kind in kinds]
            lines = lines or [line for kind in kinds for line in self.stitched.seen(call, kind)] or call.lines
            number = self._numbers[call]
            rows.append((self.label(number), ms, number, lines[0].seq if lines else None))
        return self.instances(list(rows))

    def quoted(self, label: str, lines: list[Line]) -> tuple[Instance, ...]:
        return self.instances([(label, None, None, line.seq) for line in lines[:1]])

    def own_card(self) -> list[Remedy]:
        """For a PoSt that shares a card with other proofs."""
        remedies = [remedy("curio-node-for-posts" if self.log.is_curio else "card-for-posts")]
        if self.log.version in ((0, 19), (0, 20), (0, 22), (0, 23), (0, 24)):
            remedies.append(remedy("build-with-priority", version=self.log.version_text))
        return remedies
