"""Narrowing a diagnosis to a stretch of time, a job or some GPUs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from gapscope.core.errors import GapscopeError
from gapscope.stitch import Run

Moment = float | datetime  # ms on the run's clock (negative: before its end), or UTC
_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|min|s|m|h|d)"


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


def parse_moment(text: str) -> Moment:
    """`90s` or `1h30m` after the daemon's start, `-10m` before the log's end, or a date and time."""
    bare = text.strip()
    if re.fullmatch(rf"[+-]?(?:{_PART}\s*)+", bare):
        total_ms = sum(float(size) * _UNIT_MS[unit] for size, unit in re.findall(_PART, bare))
        return -total_ms if bare.startswith("-") else total_ms
    try:
        if bare.isdigit():  # fromisoformat would take 20261225 for a date
            raise ValueError(bare)
        moment = datetime.fromisoformat(bare)
    except ValueError:
        raise GapscopeError(
            f"cannot read the time {text!r}. Give one after the daemon's start (90s, 1h30m), "
            "before the log's "
            "end (-10m), or a UTC date and time (2026-03-13T10:00:00)."
        ) from None
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def select(run: Run, selection: Selection) -> tuple[dict[int, tuple[float, float]], pl.Series]:
    """Each chosen GPU's window (empty where it has no calls), and which calls lie in them."""
    narrowed = selection.since is not None or selection.until is not None
    if (
        not run.setup.has_clock
        and len(run.calls)
        and (narrowed or selection.job is not None or selection.gpus)
    ):
        raise GapscopeError(
            "this log has no TIMELINE lines, so its calls have no time, job or GPU to select by. "
            "Drop --since, --until, --job and --gpu, or capture the daemon's whole stderr."
        )
    first, last = ("start_at_ms", "end_at_ms") if run.setup.has_clock else ("lock_at_ms", "unlock_at_ms")
    since_ms, until_ms = _on_clock(selection.since, run, -1e300), _on_clock(selection.until, run, 1e300)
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
    return windows, chosen.to_series()


def _on_clock(moment: Moment | None, run: Run, otherwise: float) -> float:
    if moment is None:
        return otherwise
    if not isinstance(moment, datetime):
        return moment if moment >= 0 else run.end_at_ms + moment
    if run.setup.epoch is None:
        raise GapscopeError(
            "this log has no timestamps (they are on the daemon's stdout), so a date cannot select from it. "
            "Give a time after the daemon's start instead, such as 90s."
        )
    return (moment - run.setup.epoch).total_seconds() * 1000
