"""The Run: all that the later stages know of one run, whichever prover or simulator made it.

`*_at_ms` is a moment on the run's clock and `*_ms` a duration. `*_seq` is a line's place in the log, from
which `Lines` gives its file, number and text.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from gapscope.model.estimate import PhaseModel
from gapscope.model.vocabulary import Vocabulary
from gapscope.util.arrays import Floats, Indices, floats, known
from gapscope.util.intervals import Intervals

STATUS = pl.Enum(["complete", "failed", "cut"])  # cut: the log lacks the start or the end
# A call is one trip through the prover: a partition, a batch or a whole proof.
CALL_KEYS = {
    "call": pl.UInt32(),  # the row number, in order of starting
    "job_id": pl.String(),
    "attempt": pl.UInt32(),  # numbers the run's jobs; a retried id gets a new number
    "partition": pl.Int32(),  # null for a whole-job proof
    "proof_kind": pl.String(),
    "circuits": pl.Int32(),
    "gpu": pl.Int32(),
    "worker": pl.Int32(),
    "status": STATUS,
}
CALL_MOMENTS = ("queued", "pickup", "start", "lock", "unlock", "free", "end")  # free: its worker moves on
CALLS = pl.Schema(
    {
        **CALL_KEYS,
        "doubt": pl.String(),  # which of its lines may belong to another call
        "pinned": pl.Boolean(),
        "cold": pl.Boolean(),  # among the daemon's first
        "is_timed": pl.Boolean(),  # the log gives its whole time under the lock
        **{f"{name}_at_ms": pl.Float64() for name in CALL_MOMENTS},
        "cpu_wait_at_ms": pl.Float64(),  # from when, and to when, its worker waits for an MSM on the CPU
        "cpu_done_at_ms": pl.Float64(),
        "lock_doubt_ms": pl.Float32(),  # how far off lock_at_ms may be
        "gpu_ms": pl.Int32(),  # from start to end, as logged
        "proof_share": pl.Float64(),  # of a proof, if it finished: a tenth for a PoRep partition
        "upload_bytes": pl.Float64(),  # of a/b/c
        "upload_ms": pl.Float64(),
        "start_seq": pl.UInt32(),
        "end_seq": pl.UInt32(),
    }
)
SYNTHESES = pl.Schema(
    {
        "job_id": pl.String(),
        "attempt": pl.UInt32(),
        "partition": pl.Int32(),
        "call": pl.UInt32(),  # null if it never reached a GPU
        "start_at_ms": pl.Float64(),
        "end_at_ms": pl.Float64(),  # null if it failed or the log ends first
        "failed_at_ms": pl.Float64(),
        "pickup_at_ms": pl.Float64(),
        "stopped_at_ms": pl.Float64(),  # any of those three, or else as assumed
        "start_seq": pl.UInt32(),
    }
)
# complete  it has its outermost closing line
# failed    it has an error or a panic, lacks its closing line though it ended, or its process ended first
# lost      the prover dropped it from its queue without a word
# cut       it is open and young, began before the log did, or spans lines that are known to be missing
# stalled   it is open, and has made no progress for far longer than its stage needs
# An adapter gives what the job's own lines show, and `cut` for the rest. analysis/ledger.py decides those.
JOB_STATUS = pl.Enum(["complete", "failed", "lost", "cut", "stalled"])
DEADLINES_MS = {"winning-post": 30_000.0, "window-post": 1_800_000.0}  # the chain's, with any prover
# A row for each attempt at a proof. A prover leaves null what it does not have or log.
JOBS = pl.Schema(
    {
        "attempt": pl.UInt32(),
        "leader": pl.UInt32(),  # the attempt whose calls prove it: the first of its batch. Null is its own.
        "job_id": pl.String(),
        "proof_kind": pl.String(),
        "status": JOB_STATUS,
        "failed": pl.Boolean(),
        "error": pl.String(),
        "accepted_at_ms": pl.Float64(),  # its arrival, or else its first line
        "synthesised_at_ms": pl.Float64(),  # when it had nothing left to synthesise
        "last_at_ms": pl.Float64(),  # its last sign of work
        "finished_at_ms": pl.Float64(),  # when it was delivered, failed or was lost
        # These three are of a job that is in hand at the run's last line. If `stage` is null, the log cannot
        # tell that it is, and the job stays cut.
        "stage": pl.String(),  # completes "it is ...", such as "in synthesis" or "waiting for the GPU's lock"
        "is_queued": pl.Boolean(),  # it only waits its turn, which is sound while earlier jobs move on
        "stall_after_ms": pl.Float64(),  # no sound job is silent this long in that stage; null for the run's
        "total_ms": pl.Float64(),  # null unless both ends are logged
        # These four do not overlap: an instant goes to the last of them that holds for any part of the job.
        "start_wait_ms": pl.Float64(),
        "synthesis_ms": pl.Float64(),
        "gpu_queue_ms": pl.Float64(),
        "prover_ms": pl.Float64(),
        "lock_wait_ms": pl.Float64(),  # this and the next are parts of prover_ms
        "lock_held_ms": pl.Float64(),
        "start_seq": pl.UInt32(),
    }
)
COULD_NOT_START = "the prover could not start"  # the message of a failure that ends its run
FAILURES = pl.Schema(
    {
        "at_ms": pl.Float64(),
        "job_id": pl.String(),
        "message": pl.String(),
        "error": pl.String(),
        "seq": pl.UInt32(),
    }
)


class Lines(Protocol):
    sources: list[str]

    def locate(self, seqs: Iterable[int | None]) -> pl.DataFrame:
        """`seq`, `source` (an index of `sources`) and `line`."""

    def text(self, seqs: Iterable[int | None]) -> dict[int, str]: ...


@dataclass(frozen=True, kw_only=True)
class Setup:
    """None means that the log does not say."""

    prover: str | None = None
    title: str | None = None  # the prover and its build, in a few words
    dialect: str | None = None  # a label, for reports
    dialect_is_certain: bool = False
    has_log: bool = True  # if not, all that is known is a trace of kernels and copies
    has_clock: bool = True  # if not, calls are laid end to end and nothing outside them is known
    epoch: datetime | None = None  # UTC at 0 ms
    is_local_time: bool = False  # no line gives a zone, so `epoch` is the host's local time
    gpus: tuple[int, ...] = ()
    workers_per_gpu: int | None = None
    proves_on_cpu: bool = False

    @property
    def zone(self) -> str:
        """The words that follow a time of day."""
        return "local time" if self.is_local_time else "UTC"


class Span(NamedTuple):
    """When each call was in a phase; NaN where it never was. A phase may come as several, in order."""

    phase: str
    start_ms: Floats
    end_ms: Floats
    cause: str | None = None  # under the lock: what takes the time that no kernel or upload does


@dataclass(frozen=True)
class QueueState:
    """The pipeline in front of the GPUs."""

    queued: Intervals = field(default_factory=Intervals.none)  # some partition waits for a worker
    is_shared: bool = True  # any GPU may take any partition
    # For each GPU, while a job that it might serve has partitions to synthesise. None if the log cannot say.
    accepted: Mapping[int, Intervals] | None = None
    starved_by: Sequence[tuple[str, Intervals]] = ()  # when each reason holds; the first that applies counts


@dataclass(frozen=True)
class CallRecords:
    """The prover's own account of its calls, to show and to export. Each frame has a row for each call."""

    logged: pl.DataFrame = field(default_factory=pl.DataFrame)  # the exported table of calls
    breakdown: pl.DataFrame = field(
        default_factory=CALLS.to_frame().select("call").clear
    )  # `call`, and PHASE_ms in whole ms
    # Columns of seqs: `all` its lines, and those of `leaving` the GPU, `arriving` and `waiting` for prep.
    lines: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    loose_timings: Mapping[str, Floats] = field(default_factory=dict)  # those that belong to no known call
    job_stages: pl.DataFrame = field(default_factory=pl.DataFrame)  # more columns for the run's jobs
    notes: Sequence[str] = ()  # on the fields that are new, renamed or null
    minor_fields: Callable[[], list[pl.Series]] = list  # more columns of `logged`, made only for an export


class CircuitSize(NamedTuple):
    constraints: float
    guessed_from: str | None  # the logged duration, where no line gives the size


@dataclass(frozen=True, kw_only=True)
class Run:
    number: int = 1  # which start of the prover
    setup: Setup = field(default_factory=Setup)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    end_at_ms: float = 0.0  # the prover's last line with a clock
    other_line_at_ms: float = 0.0  # the last line that is not the prover's, such as one of Lotus's own
    # The prover stopped or started again, so the jobs in hand have failed. A run that is divided from the
    # next for another reason, such as a step of the clock, also has a hole from its end on.
    is_over: bool = False
    least_stall_ms: float = 300_000  # no sound step of this prover takes as long
    holes: Intervals = field(default_factory=Intervals.none)  # where the log says that lines were dropped
    window_edges: tuple[str, str] = (
        "start_at_ms",
        "end_at_ms",
    )  # the columns of `calls` that bound the window
    unexplained: Intervals = field(default_factory=Intervals.none)  # an unseen holder may have the lock
    jobs: pl.DataFrame = field(default_factory=JOBS.to_frame)
    syntheses: pl.DataFrame = field(default_factory=SYNTHESES.to_frame)
    calls: pl.DataFrame = field(default_factory=CALLS.to_frame)
    failures: pl.DataFrame = field(default_factory=FAILURES.to_frame)
    spans: Sequence[Span] = ()
    queue: QueueState = field(default_factory=QueueState)
    model: PhaseModel | None = None
    # For each GPU that has them, when uploads probably ran that no lock covers and no line times.
    early_uploads: Mapping[int, Intervals] = field(default_factory=dict)
    logged_causes: tuple[str, ...] = ()  # those that a line measures directly
    settings: Mapping[str, str] = field(default_factory=dict)
    sizes: Mapping[str | None, CircuitSize] = field(default_factory=dict)  # by proof kind
    records: CallRecords = field(default_factory=CallRecords)
    lines: Lines | None = None

    def __post_init__(self) -> None:
        for name, schema in (
            ("jobs", JOBS),
            ("syntheses", SYNTHESES),
            ("calls", CALLS),
            ("failures", FAILURES),
        ):
            if wrong := getattr(self, name).schema.items() ^ schema.items():
                raise TypeError(f"a run's {name} differ from their schema in {sorted(map(str, wrong))}")

    @property
    def last_line_at_ms(self) -> float:
        """The log is complete up to here, so a job with no line since has been silent."""
        return max(self.end_at_ms, self.other_line_at_ms)

    @property
    def locked_spans(self) -> list[Span]:
        """Together they are all the time for which a call has the lock."""
        return [span for span in self.spans if span.cause]

    def lock_holders(self, gpu: int) -> Indices:
        """The calls that are known to have taken that GPU's lock."""
        return np.flatnonzero((floats(self.calls, "gpu") == gpu) & known(floats(self.calls, "lock_at_ms")))

    def held(self, gpu: int) -> Intervals:
        """While some call has that GPU's lock."""
        rows, held = self.lock_holders(gpu), Intervals.none()
        for span in self.locked_spans:
            held |= Intervals.covering(span.start_ms[rows], span.end_ms[rows])
        return held

    def extent(self, phase: str) -> tuple[Floats, Floats]:
        """When each call began and ended a phase."""
        own = [span for span in self.spans if span.phase == phase]
        return own[0].start_ms, own[-1].end_ms


def zero_ms(runs: Sequence[Run]) -> float:
    """When the first of these successive runs started, on the clock of the last."""
    first, last = runs[0].setup.epoch, runs[-1].setup.epoch
    if first and last:
        return (first - last) / timedelta(milliseconds=1)
    return -sum(run.end_at_ms for run in runs[:-1])  # as if each began when the last ended
