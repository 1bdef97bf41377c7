"""What a host says of its prover at one moment, which no log can say."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class HostStatus:
    is_running: bool | None  # whether the process that writes the log runs; None where that cannot be seen
    now: datetime  # the host's own clock when it was asked, in UTC without a zone, like a log's times
    log_age_s: float | None  # from the last write to the log, by any program, until `now`; None if unknown
    # In UTC, for a prover whose lines give no zone, and whose log another program has written to since
    prover_line_at: datetime | None = None
    lost_lines: str | None = None  # why lines of the recent past never reached us, as a note
