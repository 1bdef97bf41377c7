"""When bellperson last wrote. Its lines give no zone, and Lotus's, which do, stay on the host."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from gapscope.remote.pull import lines
from gapscope.remote.pull.files import Files
from gapscope.remote.pull.listing import list_files
from gapscope.remote.pull.source import Copy, Source
from gapscope.remote.pull.streams import last_line_s
from gapscope.remote.ssh.shell import Shell

_STAMP = rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d"
_GO_STAMP = re.compile(rb"(%s\.\d{3}(?:Z|[+-]\d{4})).{0,200}?\.go:\d" % _STAMP)
_DISORDER = timedelta(minutes=1)  # the two loggers write to one file, a little out of order


def last_line_at(shell: Shell, source: Source, copy: Copy) -> datetime | None:
    """In UTC. None if no line of Lotus's follows it in a file, whose own age then tells."""
    if not isinstance(source, Files):
        time_s = last_line_s(copy)
        return None if time_s is None else datetime.fromtimestamp(time_s, UTC).replace(tzinfo=None)
    next_at = None
    for file in reversed(list_files(shell, (*source.open_as, *source.patterns)).files):
        for line in shell.ask("back_to_last", file.path, lines.DAEMON).split(b"\n"):
            with suppress(ValueError, OverflowError):  # a stamp that is no date
                if lines.matches(lines.DAEMON, line):
                    return next_at and _in_utc(re.findall(_STAMP, line)[:1], next_at)
                if go := _GO_STAMP.search(line):
                    next_at = datetime.fromisoformat(go[1].decode())
    return None


def _in_utc(stamps: list[bytes], next_at: datetime) -> datetime:
    """Most versions of bellperson's logger print local time, and some UTC. Neither says which."""
    latest = next_at.astimezone(UTC).replace(tzinfo=None)
    zones = next_at.utcoffset() or timedelta(), timedelta()
    meant = [datetime.fromisoformat(stamp.decode()) - zone for stamp in stamps for zone in zones]
    return max((each for each in meant if each <= latest + _DISORDER), default=latest)
