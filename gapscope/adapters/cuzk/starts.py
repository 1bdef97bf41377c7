"""Every start of the daemon in a log, whichever run it belongs to."""

from datetime import datetime, timedelta
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from gapscope.adapters.cuzk.stitch.runs import TIMELINE_KINDS, RunLog, runs_of
from gapscope.analysis.incidents.restarts import CrashLoop, Start, crash_loops
from gapscope.logs import Daemon, Events

_LOOPS = WeakKeyDictionary[Events, list[CrashLoop]]()  # each of a log's runs asks
_ANY_TIME = datetime(2000, 1, 1)


def crash_loops_in(events: Events) -> list[CrashLoop]:
    if events not in _LOOPS:
        _LOOPS[events] = [loop for daemon in events.daemons for loop in crash_loops(_starts(events, daemon))]
    return _LOOPS[events]


def _starts(events: Events, daemon: Daemon) -> list[Start]:
    # A start that dies early never reaches the engine; a filtered log may lack the daemon's own lines.
    lines = events.table(max("daemon_start", "engine_start", key=events.count), "seq", "time").drop_nulls()
    lines = lines.filter(pl.col("seq").is_between(daemon.first_seq, daemon.end_seq, "left"))
    if lines.is_empty():
        lines = _unannounced(runs_of(RunLog(events, daemon.first_seq, daemon.end_seq)))
    if len(lines) < 2:
        return []
    edges = np.append(lines["seq"].to_numpy(), daemon.end_seq)

    def count(kind: str) -> np.ndarray:
        return np.diff(np.searchsorted(events.column(kind, "seq").to_numpy(), edges))

    ended = np.maximum(count("gpu_end"), count("partition_done"))
    busy = (count("synth_start") > count("gpu_pickup")) | (count("gpu_start") > count("gpu_end"))
    busy |= count("job_enqueued") > count("job_done") + count("failure")
    facts = pl.DataFrame({"stopped": count("daemon_stop") > 0, "calls": ended, "busy": busy})
    return [Start(*row) for row in lines["time", "seq"].hstack(facts).rows()]


def _unannounced(runs: list[RunLog]) -> pl.DataFrame:
    """With stderr alone, each start is taken to follow the last line of the one before."""
    rows, time = [], _ANY_TIME
    for run in runs:
        rows.append((run.seqs.start, time))
        time += timedelta(milliseconds=max(run.last(kind, "offset_ms") or 0 for kind in TIMELINE_KINDS))
    return pl.DataFrame(rows, ["seq", "time"], orient="row")
