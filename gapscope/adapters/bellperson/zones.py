"""What Lotus's own lines add to bellperson's: the host's time zone, and how long the log went on."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gapscope.logs import Events
from gapscope.util.arrays import Floats

_DISORDER_MS = 60_000  # the two loggers write to one file, a little out of order


def read_go_lines(
    events: Events, own_seqs: range, seqs: NDArray[np.uint32], printed_ms: Floats, is_local: bool
) -> tuple[float | None, float | None]:
    """How far bellperson's lines are ahead of UTC, and the time of Lotus's last line, in ms from 1970.

    `seqs` and `printed_ms` are of bellperson's lines. A line whose time does not fit its place among them is
    on another clock, and tells nothing.
    """
    if events.count("go_line"):
        rows = events.rows("go_line", own_seqs.start, own_seqs.stop)
        lines = events.table("go_line", "seq", "stamp", "zone", rows=rows).drop_nulls()
        edges_ms = np.concatenate([[-np.inf], printed_ms, [np.inf]])
        for seq, utc_ms, zone in lines.with_columns(pl.col("stamp").dt.epoch("ms")).reverse().iter_rows():
            place = int(np.searchsorted(seqs, seq))
            before_ms, after_ms = edges_ms[place : place + 2]
            # Some versions of bellperson's logger print UTC, and do not say so.
            for zone_ms in (_offset_ms(zone), 0.0) if is_local else (0.0,):
                if before_ms - _DISORDER_MS <= utc_ms + zone_ms <= after_ms + _DISORDER_MS:
                    return zone_ms, utc_ms
    return None if is_local else 0.0, None


def _offset_ms(zone: str) -> float:
    return (datetime.strptime(zone, "%z").utcoffset() or timedelta()) / timedelta(milliseconds=1)
