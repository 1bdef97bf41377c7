"""The health of one host's saved log, at any moment."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from gapscope.analysis.health import judge
from gapscope.app.reading import Request, examine_log
from gapscope.model.health import Health, Limits
from gapscope.util.errors import GapscopeError
from gapscope.util.times import utc_now


def check_log(paths: Sequence[Path], now: datetime | timedelta | None, limits: Limits) -> Health:
    """`now` is a moment in UTC, how long after the log's last line, or None for the present."""
    try:
        log = examine_log(paths, Request(keeps_idle_runs=True))
    except GapscopeError as problem:
        return Health.unknown(str(paths[0]), str(problem))
    setup = log.whole_runs[-1].run.setup
    if now is None and (setup.epoch is None or setup.is_local_time):
        # With no timestamps, only the file's age tells for how long the daemon has been silent.
        written_s = max((path.stat().st_mtime for path in paths if path.is_file()), default=math.inf)
        now = timedelta(seconds=max(datetime.now().timestamp() - written_s, 0))
    return judge(log.name, log.whole_runs, utc_now() if now is None else now, limits)
