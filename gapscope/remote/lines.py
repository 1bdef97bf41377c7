"""Which lines are worth moving. The patterns are read by `grep -E` on the host and by `re` here."""

import re

# `cuzk_` is in the target of every tracing line, and no colour code falls inside it.
DAEMON = r"CUZK_|TIMELINE|cuzk_|GPU_TIMING|FIN_TIMING|GAPSCOPE_PROVER"

# Another line can land at any seam of a TIMELINE line. The rest then follows without a marker, and is
# known by its end. No pattern needs the line before, so a log can be cut anywhere between lines.
_TORN_REST = (
    r"(partition|worker|synth_ms)=[0-9]|kind=[a-z]|monolithic",  # the detail
    r"^([^ ].*)?,\s?$",  # the comma before an empty detail
    r"^\s?$|[0-9]Z \s?$|\]: \s?$",  # only the newline, perhaps behind a Docker or journal prefix
)
_AROUND_THE_DAEMON = (
    r"(INFO|WARN|ERROR|DEBUG|TRACE).*cuzk|panicked at",
    r"(Suppressed|lost|Missed) [0-9]+ messages|due to rate-limiting",  # the logger dropped lines here
    r"^-- cursor: ",  # journalctl's last line, which says where to go on from
)

USEFUL = "|".join((DAEMON, *_TORN_REST, *_AROUND_THE_DAEMON)).replace(r"\s", "\r")
EVERYTHING = "^"


def matches(pattern: str, text: bytes) -> bool:
    return re.search(pattern.encode(), text) is not None
