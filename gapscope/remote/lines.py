"""Which lines are worth moving. The patterns are read by `grep -E` on the host and by `re` here.

grep runs three times as fast while it can skip bytes that start no match, so no pattern has a `.*`.
"""

import re

# A tracing line's target starts with `cuzk_`, or is a bare `cuzk` before a colon or a colour code.
DAEMON = rb"CUZK_|TIMELINE|cuzk_|_TIMING|GAPSCOPE_PROVER"
_BARE_TARGET = b"cuzk[:\x1b]"

# Another line can land at any seam of a TIMELINE line. The rest then follows without a marker, and is
# known by its end. No pattern needs the line before, so a log can be cut anywhere between lines.
_TORN_REST = (
    rb"(partition|worker|synth_ms)=[0-9]|kind=[a-z]|monolithic",  # the detail
    b",\r?$",  # the comma before an empty detail
    rb',(\\n)?"[,}]',  # the same inside a JSON record
    b"^\r?$|Z \r?$",  # only the newline, perhaps behind Docker's timestamp
)
_FROM_THE_LOGGER = (
    rb"(Suppressed|lost|Missed) [0-9]+ messages|rate-limiting|blob data]",  # it dropped or hid lines
    b"[^\x01-\xff]",  # NULs: a crash left a hole
    rb'"MESSAGE"',  # a JSON export of the journal spells coloured lines as numbers
    rb"^-- cursor: ",  # journalctl's last line, which says where to go on from
)

USEFUL = b"|".join((DAEMON, _BARE_TARGET, *_TORN_REST, *_FROM_THE_LOGGER))
EVERYTHING = b"^"


def matches(pattern: bytes, text: bytes) -> bool:
    return re.search(pattern, text) is not None
