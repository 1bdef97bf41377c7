"""Every kernel and copy of a trace, whichever tool recorded it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import polars as pl

from gapscope.evidence.cards import Card, number_cards
from gapscope.evidence.recognise import Form
from gapscope.util.arrays import floats
from gapscope.util.errors import GapscopeError
from gapscope.util.intervals import Intervals

KINDS = ("kernel", "memset", "h2d", "d2h", "d2d")
MANAGED = "managed"  # pages of managed memory, which the driver moved and the program did not copy
# Text is kept once, as categories, so a record takes about 40 bytes.
RECORDS = pl.Schema(
    {
        "start_at_ms": pl.Float64(),
        "end_at_ms": pl.Float64(),
        "gpu": pl.Int32(),
        "kind": pl.Enum(KINDS),
        "name": pl.Categorical(),  # a kernel's bare name; in our CSV also `vector`, on an a/b/c upload
        "bytes": pl.Int64(),
        "host_memory": pl.Categorical(),  # pinned or pageable, on a copy to or from the host; or MANAGED
    }
)
_CHUNK_RECORDS = 500_000
_MAX_RECORDS = 100_000_000


@dataclass(frozen=True)
class Alignment:
    """How a trace was matched to a log."""

    method: str  # log's clock, wall clock or phases
    zero_at_ms: float  # where on the log's clock the trace's zero lies
    gpus: list[int]  # those of the log's that it shows
    trace_gpus: list[int]  # its own numbers for them
    calls: int  # that it covers
    agreeing_calls: int


@dataclass(frozen=True)
class Activity:
    path: Path
    records: pl.DataFrame  # RECORDS, in no particular order; never empty as read
    form: Form = Form.ACTIVITY
    clock: Literal["log", "own"] = "log"  # whose zero the times count from
    origin_unix_ns: int | None = None  # that zero in UTC, where the trace has it
    gpus: Mapping[int, Card] = field(default_factory=dict)  # by the `gpu` column; empty for our CSV
    is_renumbered: bool = False  # `gpu` is no program's own numbering, because its processes disagreed
    covered_ms: tuple[float, float] | None = None  # when the recorder was on, where it says
    dropped: int = 0  # records that the recorder is known to have lost
    notes: tuple[str, ...] = ()  # whole sentences on what the trace lacks
    alignment: Alignment | None = None

    def on_log_clock(self, zero_at_ms: float, rate: float = 1.0) -> "Activity":
        """The same activity, given where on the log's clock its zero lies, and how long its ms is there."""
        origin_ns, covered = self.origin_unix_ns, self.covered_ms
        return replace(
            self,
            records=self.records.with_columns(pl.col("start_at_ms", "end_at_ms") * rate + zero_at_ms),
            clock="log",
            origin_unix_ns=None if origin_ns is None else origin_ns - round(zero_at_ms * 1e6),
            covered_ms=covered and (covered[0] * rate + zero_at_ms, covered[1] * rate + zero_at_ms),
        )

    def during(self, gpu: int, wanted: pl.Expr) -> Intervals:
        """The instants at which a wanted record runs, on whichever clock the activity is."""
        chosen = self.records.lazy().filter(pl.col("gpu") == gpu, wanted)
        times = chosen.select("start_at_ms", "end_at_ms").collect()
        return Intervals.covering(floats(times, "start_at_ms"), floats(times, "end_at_ms"))

    def busy(self, gpu: int) -> dict[str, Intervals]:
        """The instants of each measured cause. A copy that a kernel hides costs nothing."""
        if self.clock != "log":
            raise GapscopeError(f"{self.path} has its own clock, and is not aligned to the log.")
        upload, vector = pl.col("kind") == "h2d", pl.col("name").eq_missing("vector")
        compute = self.during(gpu, pl.col("kind").is_in(["kernel", "memset"]))
        vectors, points = self.during(gpu, upload & vector), self.during(gpu, upload & ~vector)
        return {
            "compute": compute,
            "h2d_vectors": vectors - compute,
            "h2d_points": points - vectors - compute,
        }


def gather(path: Path, batches: Iterable[pl.DataFrame], if_none: str) -> pl.DataFrame:
    """One table of RECORDS, and of `pid` where the batches have it. Each is made small as it comes."""
    kept: list[pl.DataFrame] = []
    merged = count = 0
    for batch in batches:
        columns = [pl.col(name).cast(kind) for name, kind in RECORDS.items()]
        kept.append(batch.select(*columns, *(["pid"] if "pid" in batch.columns else [])))
        if sum(map(len, kept[merged:])) >= _CHUNK_RECORDS:  # small pieces would fragment the heap
            kept[merged:], merged = [pl.concat(kept[merged:], rechunk=True)], merged + 1
        if (count := count + len(batch)) > _MAX_RECORDS:
            raise GapscopeError(f"{path} holds over {_MAX_RECORDS:,} records. Record a shorter run.")
    if not count:
        raise GapscopeError(f"{path} holds no records. {if_none}")
    return pl.concat(kept, rechunk=False)


def with_cards(activity: Activity, cards: Mapping[tuple[int, int], Card]) -> Activity:
    """Replace each record's `pid` and that process's device number by one number for each card."""
    records = activity.records
    used = records.lazy().select("pid", "gpu").unique().collect(engine="streaming").rows()
    numbers, gpus = number_cards({key: cards.get(key, Card()) for key in used})
    is_renumbered = any(device != number for (_, device), number in numbers.items())
    if is_renumbered:
        by_key = {(pid << 32) + device: number for (pid, device), number in numbers.items()}
        key = pl.col("pid").cast(pl.Int64) * 2**32 + pl.col("gpu")
        records = records.with_columns(gpu=key.replace_strict(by_key, return_dtype=pl.Int32))
    return replace(activity, records=records.drop("pid"), gpus=gpus, is_renumbered=is_renumbered)


def bare_name(signature: str) -> str:
    """`void ntt::forward<fr_t>(fr_t *, int)` is `forward`, as Nsight Systems shortens it."""
    kept, depth = [], 0
    for piece in re.split(r"([<(\[{}\])>])", signature):
        if piece in ("<", "(", "[", "{"):
            depth += 1
        elif piece in (">", ")", "]", "}"):
            depth -= 1
        elif depth == 0:
            kept.append(piece)
    words = "".join(kept).replace("::", " ").split()
    return words[-1] if words else signature
