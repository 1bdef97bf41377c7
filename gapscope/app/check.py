"""The health of one host's saved log, at any moment."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gapscope.analysis.health import judge, unjudged
from gapscope.analysis.recent import log_end_ms, recent_runs
from gapscope.app.bookmark import Bookmark
from gapscope.app.carry import plan_cut
from gapscope.app.examined import ExaminedRun
from gapscope.app.reading import examine_events
from gapscope.app.rotations import rotations_of
from gapscope.app.sampled import apply_samples, read_sample_files
from gapscope.evidence.hostfacts import facts_beside
from gapscope.evidence.sources import Evidence
from gapscope.logs import read_events
from gapscope.model.health import Health, Limits
from gapscope.model.host_status import HostStatus
from gapscope.util.errors import GapscopeError
from gapscope.util.times import utc_now


def check_log(
    paths: Sequence[Path], now: datetime | timedelta | None, limits: Limits, status: HostStatus | None = None
) -> Health:
    """`now` is a moment in UTC, how long after the log's last line, or None for the present.

    `status` is what the host said when the log was fetched.
    """
    first = str(paths[0])
    if now is None:
        named = {path.resolve() for path in paths}
        live = [path for path in paths if path.is_file()]
        paths = [*(old for path in live for old in rotations_of(path) if old.resolve() not in named), *paths]
    present = _present(paths, status)  # before reading, since lines may come meanwhile
    try:
        facts = next(filter(None, map(facts_beside, paths)), None)
        bookmark = None if isinstance(now, datetime) else Bookmark.of(paths, limits.last_ms)
        events = bookmark.read(paths) if bookmark else read_events(paths)
        evidence = Evidence(facts=facts)
        runs = _with_samples(examine_events(events, evidence), paths, limits)
        name = facts.host if facts else events.notes.host or first
        health = judge(name, runs, present if now is None else now, limits)
    except GapscopeError as problem:
        return unjudged(first, str(problem), present.is_running if now is None else None)
    if bookmark and (cut := plan_cut(events, runs, limits.last_ms)):
        bookmark.save(paths, events, cut)
    return health


def _present(paths: Sequence[Path], status: HostStatus | None) -> HostStatus:
    """A saved copy was written no sooner than the log, so its age stands in where the host gives none."""
    now = utc_now()
    files = [path.stat() for path in paths if path.is_file()]
    written_s = max((file.st_mtime for file in files if file.st_size), default=None)
    age_s = None if written_s is None else now.replace(tzinfo=UTC).timestamp() - written_s
    if status is None:
        return HostStatus(None, now, age_s)
    return replace(status, log_age_s=age_s) if status.log_age_s is None else status


def _with_samples(runs: list[ExaminedRun], paths: Sequence[Path], limits: Limits) -> list[ExaminedRun]:
    """Samples beside the log sharpen the share of computing, as they do in a diagnosis."""
    files = read_sample_files((), paths)
    if not files.read:
        return runs
    recent = [each for each, _ in recent_runs(runs, log_end_ms(runs), limits.last_ms).runs]
    rows = [row for row, run in enumerate(runs) if run in recent and len(run.run.calls)]
    fitted, samples, _ = apply_samples(files, [runs[row].adapter for row in rows], runs[0].evidence.facts)
    for row, adapter, own in zip(rows, fitted, samples, strict=True):
        runs[row] = ExaminedRun(adapter, replace(runs[row].evidence, samples=own))
    return runs
