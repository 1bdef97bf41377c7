"""What bellperson's rules may ask of a run."""

from collections.abc import Iterable
from functools import cached_property

from gapscope.adapters.bellperson.lines import Line, RunLog, Version
from gapscope.adapters.bellperson.stages import Call, Piece, StitchedRun
from gapscope.adapters.bellperson.vocabulary import PHASES
from gapscope.analysis import Analysis
from gapscope.analysis.rules import RuleContext
from gapscope.model.actions import Remedy, remedy
from gapscope.model.findings import Instance
from gapscope.util.text import counted, duration, listed

_NAMED_SHARE = 0.03  # of a proof's time
BUSY_HOST = [remedy("keep-pc1-off"), remedy("watch-for-swapping")]


def more_lines(log: RunLog) -> str:
    if log.is_curio:
        return "Curio's logger `ffiselect` at debug"
    return "`RUST_LOG=info,bellperson=debug`"


def phase_ms(calls: list[Call], phase: str) -> float:
    return sum(call.phases_ms.get(phase, 0) for call in calls)


def stages_in_words(calls: list[Call], proofs: int = 1) -> str:
    """Such as `multiexp 13.0 min, FFT 3.6 min and synthesis 2.5 min`, for the mean proof."""
    means_ms = {name: phase_ms(calls, name) / proofs for name in PHASES}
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
        return [line for line in self.log.of(kind) if start_ms <= line.at_ms <= end_ms]

    @cached_property
    def has_a_whole_batch(self) -> bool:
        """Without one that ran on the GPU, the absence of a line rules nothing out."""
        return any(
            call.batch and call.batch.start and call.batch.end and call.batch.holds for call in self.calls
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

    def cases(self, costs: Iterable[tuple[Call, float | None]], *kinds: str) -> tuple[Instance, ...]:
        """The costliest calls, each with its first line of one of these kinds."""
        rows = []
        for call, ms in sorted(costs, key=lambda cost: -(cost[1] or 0))[:5]:
            lines = [line for line in call.lines if line.kind in kinds] or call.lines
            number = self._numbers[call]
            rows.append((self.label(number), ms, number, lines[0].seq if lines else None))
        return self.instances(list(rows))

    def quoted(self, label: str, lines: list[Line]) -> tuple[Instance, ...]:
        return self.instances([(label, None, None, line.seq) for line in lines[:1]])

    def own_card(self) -> list[Remedy]:
        """For a PoSt that shares a card with other proofs."""
        remedies = [remedy("card-for-posts")]
        if self.log.version in ((0, 19), (0, 20), (0, 22), (0, 23), (0, 24)):
            remedies.append(remedy("build-with-priority", version=self.log.version_text))
        return remedies
