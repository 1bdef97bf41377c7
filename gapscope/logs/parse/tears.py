"""Put torn lines back together.

Where a grammar says `can_be_torn`, a line is several writes, and another thread's whole line can land
between any two:

    MARKER,511INTRUDER: took_ms=2
    ,START,job-7,worker=1

The intruder is read like any record with a prefix. This module collects the pieces around it.
"""

import re
from dataclasses import dataclass

from gapscope.logs.parse.lines import MAX_RECORD_CHARS, read_line, record_start, trimmed
from gapscope.logs.parse.records import Record

# How many lines the rest of a torn line may lie behind its start.
REACH_LINES = 64


@dataclass(eq=False)
class Tear:
    """A line that still lacks its end. `index` and `number` are those of the line where it began."""

    index: int
    number: int
    text: str
    prefix: re.Pattern[str]
    writer: int = 0
    is_whole_line: bool = False  # cut off by the end of its file, not by an intruder

    def completed_by(self, line: str) -> Record | None:
        """The whole record, if this line ends it. A piece that precedes another intruder is kept."""
        prefix = self.prefix.match(line)
        if not prefix or len(self.text) > MAX_RECORD_CHARS:
            return None
        if intruder := record_start().search(line):
            self.text += line[prefix.end() : intruder.start()]
            return None
        piece = trimmed(line[prefix.end() :])
        record = read_line(self.text + piece) if piece else None
        # Two damaged lines would also read as one, with most of both for a job id.
        if record is None or "," in str(record.row.get("job_id")):
            return None
        self.text += piece
        return record
