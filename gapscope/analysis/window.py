"""The window: the time that an analysis covers, and how flags narrow it to a time, a job or some GPUs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time, timedelta
from math import inf

import polars as pl

from gapscope.model.run import Run
from gapscope.util.errors import GapscopeError
from gapscope.util.times import latest, read_time, utc_now

Moment = float | datetime | time  # ms on the run's clock (negative: before the log's end), or UTC
_DAY_MS = 86_400_000


@dataclass(frozen=True)
class Selection:
    since: Moment | None = None
    until: Moment | None = None
    job: str | None = None
    gpus: tuple[int, ...] = ()
    skip_warmup: bool = False

    @classmethod
    def parse(
        cls, since: str | None, until: str | None, job: str | None, gpus: Iterable[int], skip_warmup: bool
    ) -> "Selection":
        first, last = (None if text is None else parse_moment(text) for text in (since, until))
        return cls(first, last, job, tuple(gpus), skip_warmup)


@dataclass(frozen=True)
class Window:
    gpus: Mapping[int, tuple[float, float]]  # from and to; empty for a GPU with no calls
    chosen: pl.Series  # for each of the run's calls, whether it counts in the window
    selection: Selection = field(default_factory=Selection)  # the flags that asked for it
    since_ms: float = -inf  # what they ask for on the run's clock, whether or not a GPU worked then
    until_ms: float = inf

    @classmethod
    def between(cls, run: Run, start_ms: float, end_ms: float) -> "Window":
        """Any slice of time, on every GPU. A call counts where it leaves the GPU."""
        left_ms = pl.coalesce("unlock_at_ms", "end_at_ms", "start_at_ms")
        chosen = run.calls.select(left_ms.is_between(start_ms, end_ms, closed="right").fill_null(False))
        return cls(
            dict.fromkeys(run.setup.gpus, (start_ms, end_ms)),
            chosen.to_series(),
            Selection(start_ms, end_ms),
            start_ms,
            end_ms,
        )


def parse_moment(text: str) -> Moment:
    """`90s` or `1h30m` after the daemon's start, `-10m` before the log's end, or a time in UTC."""
    # fromisoformat would take 20261225 for a date.
    moment = None if text.strip().isdigit() else read_time(text, utc_now())
    if moment is None:
        raise GapscopeError(
            f"cannot read the time {text!r}. Give one after the daemon's start (90s, 1h30m), before the "
            "log's end (-10m), or in UTC (18:00, yesterday, 2026-03-13T10:00:00)."
        )
    return moment


def select(run: Run, selection: Selection, later: Sequence[Run] = ()) -> Window:
    """On each chosen GPU, from its first call's start to its last one's end, within the selection.

    `later` are the runs that follow in the log, from whose end a time such as -1h counts.
    """
    narrowed = selection.since is not None or selection.until is not None
    if (
        not run.setup.has_clock
        and len(run.calls)
        and (narrowed or selection.job is not None or selection.gpus)
    ):
        raise GapscopeError(
            f"this log has no {run.vocabulary.busy_source} lines, so its calls have no time, job or GPU to "
            "select by. Drop --since, --until, --job and --gpu, or capture the daemon's whole stderr."
        )
    first, last = run.window_edges
    since_ms = _on_clock(selection.since, run, later, -1e300)
    until_ms = _on_clock(selection.until, run, later, 1e300, None if selection.since is None else since_ms)
    calls = run.calls.select("gpu", "job_id", "cold", "start_seq", "unlock_at_ms", first=first, last=last)
    of_job = pl.lit(True) if selection.job is None else pl.col("job_id") == selection.job
    logged_first = pl.col("first").filter(pl.col("start_seq").is_not_null()).min()
    # Only the opening stretch is warm-up: a kind first seen hours later must not skip those hours.
    opening = pl.col("cold") & ((~pl.col("cold")).cum_sum() <= pl.col("cold").cum_sum())
    warm_ms = pl.coalesce("unlock_at_ms", "last").filter(opening).max() if selection.skip_warmup else None
    bounds = (
        calls.filter(of_job)
        .group_by("gpu")
        .agg(
            start=pl.max_horizontal(pl.coalesce(logged_first, pl.min("first")), since_ms, warm_ms),
            end=pl.min_horizontal(pl.max("last").fill_null(-1e300), until_ms),
        )
        .filter(pl.col("end") >= pl.col("start"))
    )
    gpus = run.setup.gpus if run.setup.has_clock else (0,) if len(calls) else run.setup.gpus
    windows = {gpu: (0.0, 0.0) for gpu in gpus if gpu in selection.gpus or not selection.gpus}
    windows |= {gpu: (start, end) for gpu, start, end in bounds.rows() if gpu in windows}

    inside = of_job & pl.col("gpu").is_in(list(windows))
    if narrowed or selection.skip_warmup:
        done_ms = pl.coalesce("unlock_at_ms", "last", "first")
        inside &= (done_ms > pl.col("start")) & (done_ms <= pl.col("end"))
    chosen = calls.join(bounds, on="gpu", how="left", maintain_order="left").select(inside.fill_null(False))
    return Window(windows, chosen.to_series(), selection, since_ms, until_ms)


def select_traced(run: Run, selection: Selection, extents_ms: Mapping[int, tuple[float, float]]) -> Window:
    """With no log: on each chosen GPU, from its first record to its last, within the selection."""
    if selection.job is not None or selection.skip_warmup:
        raise GapscopeError(
            "a trace alone has no jobs and no known warm-up. Select with --since and --until."
        )
    if run.setup.epoch is None and any(
        isinstance(each, datetime | time) for each in (selection.since, selection.until)
    ):
        raise GapscopeError("this trace has no wall clock. Give a time after its start instead, such as 90s.")
    since_ms, until_ms = (
        _on_clock(selection.since, run, (), -inf),
        _on_clock(selection.until, run, (), inf),
    )
    windows = {
        gpu: (max(first_ms, since_ms), min(last_ms, until_ms))
        for gpu, (first_ms, last_ms) in extents_ms.items()
        if gpu in selection.gpus or not selection.gpus
    }
    windows = {gpu: edges for gpu, edges in windows.items() if edges[1] > edges[0]}
    return Window(windows, pl.Series(dtype=pl.Boolean), selection, since_ms, until_ms)


def within(selection: Selection, run: Run, covered_ms: tuple[float, float]) -> Selection:
    """Narrowed to a stretch that holds only some of the calls, unless it names a time or a job already."""
    if selection.since is not None or selection.until is not None or selection.job is not None:
        return selection
    first_ms, last_ms = run.calls.select(pl.min("unlock_at_ms"), pl.max("lock_at_ms")).row(0)
    since, until = covered_ms
    return replace(
        selection, since=since if since > first_ms else None, until=until if until < last_ms else None
    )


def _on_clock(
    moment: Moment | None,
    run: Run,
    later: Sequence[Run],
    otherwise: float,
    after_ms: float | None = None,
) -> float:
    """A time of day is the first after `after_ms`, or without it the last in the log."""
    if moment is None:
        return otherwise
    if not isinstance(moment, datetime | time):
        return moment if moment >= 0 else _log_end_ms(run, later) + moment
    if run.setup.epoch is None:
        raise GapscopeError(
            "this log has no timestamps (they are on the daemon's stdout), so a date cannot select from it. "
            "Give a time after the daemon's start instead, such as 90s."
        )
    if isinstance(moment, time):
        before_ms = _log_end_ms(run, later) if after_ms is None else after_ms + _DAY_MS
        moment = latest(moment, run.setup.epoch + timedelta(milliseconds=before_ms))
    return (moment - run.setup.epoch).total_seconds() * 1000


def _log_end_ms(run: Run, later: Sequence[Run]) -> float:
    if later and run.setup.epoch and later[-1].setup.epoch:
        after_ms = (later[-1].setup.epoch - run.setup.epoch).total_seconds() * 1000
        return max(after_ms + later[-1].end_at_ms, run.end_at_ms)
    return run.end_at_ms + sum(each.end_at_ms for each in later)  # as if each began when the last ended
