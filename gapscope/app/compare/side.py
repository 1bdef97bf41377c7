"""One run as a comparison needs it. It holds no table of calls, so that any number of them fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.window import Selection, Window
from gapscope.app.compare.likeness import Workload, different_work
from gapscope.app.compare.measure import Pace, measure_fields, measure_lock_time, measure_pace, measure_phases
from gapscope.app.compare.statistics import Estimate
from gapscope.model.health import Health, Problem, State
from gapscope.model.incident import Incident
from gapscope.model.run import Setup
from gapscope.model.vocabulary import Vocabulary
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted, listed, percent

Measure = Literal["seconds_per_proof", "lock_seconds_per_call"]  # the second where a log has no clock
LEAST_CALLS = 10
_NOTABLE_SHARE = 0.05
_NOTABLE_PINNED_SHIFT = 0.15


@dataclass(frozen=True, kw_only=True)
class Side:
    name: str
    number: int  # which start of the prover
    setup: Setup
    vocabulary: Vocabulary
    window: Window
    settings: dict[str, str]
    workload: Workload
    calls: int
    proofs: float
    elapsed_ms: float
    gpus: int  # that worked
    pinned_share: float | None  # of the calls
    total: Estimate  # the pace, or else the lock time
    pace: Pace | None  # None without a clock
    lock_time: Estimate | None
    phases: dict[str, Estimate]
    fields: dict[str, Estimate]  # the user's own, by column
    estimated_causes: frozenset[str]
    estimated_phases: frozenset[str]
    doubts: list[str]  # reasons to trust its pace less; each completes "The run ..."
    incidents: Sequence[Incident]
    excused: Sequence[Incident]  # those of them that were probably meant: a stop or restart with work in hand
    health: Health | None  # of its host, at the log's end
    problems: Sequence[
        Problem
    ]  # the critical ones of that health that count against it, and have no incident

    @property
    def selection(self) -> Selection:
        return self.window.selection

    @property
    def measure(self) -> Measure:
        return "seconds_per_proof" if self.pace else "lock_seconds_per_call"

    @property
    def critical_incidents(self) -> list[Incident]:
        return [
            each for each in self.incidents if each.type.severity == "critical" and each not in self.excused
        ]

    @property
    def is_thin(self) -> bool:
        return self.calls < LEAST_CALLS


def measure_side(
    name: str,
    analysis: Analysis,
    incidents: Sequence[Incident] = (),
    health: Health | None = None,
    ends_log: bool = True,
) -> Side:
    """The health at the log's end counts only against a side that ends the log."""
    pace = measure_pace(analysis) if analysis.setup.has_clock else None
    lock_time = measure_lock_time(analysis)
    total = pace.total if pace else None if analysis.setup.has_clock else lock_time
    if total is None:
        raise _nothing_timed(name, incidents, analysis.run.records.notes)
    told = {incident.finding or incident.kind for incident in incidents}
    problems = health.problems if health and ends_log else ()
    phases = analysis.vocabulary.phases
    return Side(
        name=name,
        number=analysis.run.number,
        setup=analysis.setup,
        vocabulary=analysis.vocabulary,
        window=analysis.window,
        settings=dict(analysis.run.settings),
        workload=Workload.of(analysis),
        calls=len(analysis.calls),
        proofs=analysis.proofs,
        elapsed_ms=analysis.elapsed_ms,
        gpus=len(analysis.used_gpus),
        pinned_share=analysis.calls.select(pl.col("pinned").mean()).item(),
        total=total,
        pace=pace,
        lock_time=lock_time,
        phases=measure_phases(analysis),
        fields=measure_fields(analysis),
        estimated_causes=frozenset(key for key, time in analysis.causes.items() if time.basis == "estimated"),
        estimated_phases=frozenset(
            key
            for key, each in phases.items()
            if each.estimated_if and analysis.breakdown[each.estimated_if].any()
        ),
        doubts=list(_doubts(analysis)),
        incidents=incidents,
        excused=(),
        health=health,
        problems=[each for each in problems if each.state is State.CRITICAL and each.id not in told],
    )


def in_one_measure(sides: Sequence[Side]) -> list[Side]:
    """By the lock time if any has no clock. Otherwise with as many partitions to a proof as any shows."""
    return [_like(side, sides) for side in sides]


def side_effects(sides: Sequence[Side]) -> dict[str, list[str | None]]:
    """What differs without being a setting, by its name, with each run's value."""
    effects: dict[str, list[str | None]] = {}
    gpus = [side.gpus if side.setup.has_clock else None for side in sides]
    if len(set(gpus) - {None}) > 1:
        effects["GPUs in use"] = [None if count is None else str(count) for count in gpus]
    pinned = [side.pinned_share for side in sides]
    told = [share for share in pinned if share is not None]
    if told and max(told) - min(told) > _NOTABLE_PINNED_SHIFT:
        effects["pinned uploads"] = [None if share is None else percent(share) for share in pinned]
    return effects


def split_phases(vocabulary: Vocabulary) -> list[str]:
    """The user's fields that lie under the lock, outside every known phase."""
    return sorted(name for name, new in vocabulary.new_columns.items() if new.is_phase)


def _like(side: Side, sides: Sequence[Side]) -> Side:
    if not all(each.pace for each in sides):
        if side.lock_time is None:
            raise _nothing_timed(side.name, side.incidents)
        return replace(side, pace=None, total=side.lock_time)
    if not side.pace or not side.pace.partition_share:
        return side
    alike = [each for each in sides if not any(different_work(side.workload, each.workload))]
    least = min(each.pace.partition_share for each in alike if each.pace and each.pace.partition_share)
    pace = side.pace.with_partition_share(least)
    return replace(side, pace=pace, total=pace.total)


def _nothing_timed(name: str, incidents: Sequence[Incident], notes: Sequence[str] = ()) -> GapscopeError:
    """The first of the notes names any field that looks renamed."""
    why = incidents[-1].sentence if incidents else "Capture a longer run, with the daemon's whole stderr."
    why = " ".join([why, *notes[:1]])
    return GapscopeError(
        f"{name} has no call that was timed to its end, so there is nothing to compare. {why}"
    )


def _doubts(analysis: Analysis) -> Iterator[str]:
    if len(analysis.calls) < LEAST_CALLS:
        yield (
            f"has too few {analysis.vocabulary.row_noun[1]} to judge: {len(analysis.calls)}. "
            f"Capture at least {LEAST_CALLS}, and better 30."
        )
    idle, unknown = (analysis.share(analysis.causes[cause].ms) for cause in ("no_work", "unattributed"))
    if idle >= _NOTABLE_SHARE:
        yield (
            f"had no work for {percent(idle)} of its time, so its pace follows the demand. "
            "Go by the other causes and the phases, or keep jobs queued."
        )
    if unknown >= _NOTABLE_SHARE:
        yield f"has {percent(unknown)} of its time that no known line explains, so its causes are incomplete."
    if split := split_phases(analysis.vocabulary):
        yield (
            f"times {listed(split, 3)} apart from the known phases, which misleads the estimated causes. "
            "Go by its pace and its phases."
        )
    if failed := int((analysis.calls["status"] == "failed").sum()):
        calls = counted(failed, *analysis.vocabulary.call_noun)
        yield f"had {calls} fail, which took time and made no proof."
