"""Which lines are worth moving. The patterns are read by `grep -E` on the host and by `re` here.

grep runs three times as fast while it can skip bytes that start no match, so no pattern has a `.*`.
"""

import re

from gapscope.logs.read.markers import identifying_pattern, listed

# Not re.escape, since grep warns of a backslash before a space or a hyphen.
DAEMON = "|".join(re.sub(r"[][\\.*+?(){}|^$]", r"\\\g<0>", sign) for sign in listed("signs")).encode()
CUZK, BELLPERSON = (identifying_pattern(prover).encode() for prover in ("cuzk", "bellperson"))

# No pattern needs the line before, so a log can be cut anywhere between lines.
_FROM_THE_LOGGER = (
    rb"blob data]",  # journalctl hid the line
    b"[^\x01-\xff]",  # NULs: a crash left a hole
    rb'"MESSAGE"',  # a JSON export of the journal spells coloured lines as numbers
    rb"^-- cursor: ",  # journalctl's last line, which says where to go on from
)

USEFUL = b"|".join((DAEMON, *(pattern.encode() for pattern in listed("also_fetch")), *_FROM_THE_LOGGER))
EVERYTHING = b"^"


def matches(pattern: bytes, text: bytes) -> bool:
    return re.search(pattern, text) is not None
