"""A log's runs, summed by UTC day."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from gapscope.analysis import Analysis
from gapscope.analysis.pace import Work
from gapscope.model.history import Day
from gapscope.model.incident import Incident
from gapscope.model.vocabulary import is_lost

_DAY_MS = 86_400_000
_HOUR_MS = 3_600_000


class _Part(NamedTuple):
    """Of one run on one day."""

    date: date
    start: datetime
    end: datetime
    window_ms: float  # summed over the GPUs, as is the next
    lost_ms: float
    work: Work


def days_of(
    analyses: Sequence[Analysis], incidents: Sequence[Incident], cost_per_hour: float | None
) -> list[Day]:
    """A row for each day with work. None for a run whose log has no dates."""
    parts = defaultdict(list)
    for part in (part for analysis in analyses for part in _parts(analysis)):
        parts[part.date].append(part)
    began = Counter(moment.date() for each in incidents if (moment := each.utc(each.start_at_ms)))
    days = (_day(day, parts[day], began[day], cost_per_hour) for day in sorted(parts))
    return [day for day in days if day.proofs]


def _parts(analysis: Analysis) -> Iterator[_Part]:
    epoch, gpus = analysis.setup.epoch, analysis.used_gpus
    if epoch is None or not gpus or not analysis.setup.has_clock:
        return
    first_ms, last_ms = min(gpu.start_at_ms for gpu in gpus), max(gpu.end_at_ms for gpu in gpus)
    first_day = (epoch + timedelta(milliseconds=first_ms)).date()
    midnight_ms = (datetime.combine(first_day, time()) - epoch) / timedelta(milliseconds=1)
    edges_ms = np.array([first_ms, *np.arange(midnight_ms + _DAY_MS, last_ms, _DAY_MS), last_ms])
    causes_ms = analysis.causes_between(edges_ms)
    ended_on = ((pl.coalesce("end_at_ms", "free_at_ms") - midnight_ms) // _DAY_MS).clip(0, len(edges_ms) - 2)
    for number in range(len(edges_ms) - 1):
        start, end = (epoch + timedelta(milliseconds=ms) for ms in edges_ms[number : number + 2])
        yield _Part(
            first_day + timedelta(days=number),
            start,
            end,
            window_ms=float(sum(ms[number] for ms in causes_ms.values())),
            lost_ms=float(sum(ms[number] for cause, ms in causes_ms.items() if is_lost(cause))),
            work=Work.of(analysis.calls.lazy().filter(ended_on == number)),
        )


def _day(day: date, parts: list[_Part], incidents: int, cost_per_hour: float | None) -> Day:
    elapsed, until = timedelta(), datetime.min
    for part in sorted(parts, key=lambda part: part.start):  # daemons may run side by side
        elapsed += max(part.end - max(part.start, until), timedelta())
        until = max(until, part.end)
    work, hours = Work.total(part.work for part in parts), elapsed / timedelta(milliseconds=_HOUR_MS)
    seconds = elapsed.total_seconds() / work.equivalent_proofs if work.equivalent_proofs else None
    lost_share = sum(part.lost_ms for part in parts) / (sum(part.window_ms for part in parts) or 1)
    return Day(
        date=day,
        hours=hours,
        proofs={kind or "unknown": each.proofs for kind, each in work.by_kind.items()},
        proof_kind=work.main_kind,
        seconds_per_proof=seconds,
        lost_share=lost_share,
        incidents=incidents,
        cost_per_proof=cost_per_hour * seconds / 3600 if cost_per_hour and seconds else None,
        cost_of_lost_time=cost_per_hour * hours * lost_share if cost_per_hour else None,
    )
