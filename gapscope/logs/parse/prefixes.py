"""What journald, syslog, Docker and the like put before a line."""

import re
from functools import lru_cache

_SYSLOG_HOST = re.compile(
    r"(?:\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d| [A-Z]{3,5})?|\d\.\d{6}(?: <[^>]{0,20}>)?\]?) "
    r"(?!(?:INFO|WARN|WARNING|ERROR|DEBUG) )(?P<host>[A-Za-z0-9][\w.-]{0,252}) [^\s:]{1,64}: $"
)
_JOURNAL_HOST = re.compile(rb'_HOSTNAME(?:"\s*:\s*"|=)([\w.-]{1,253})')
# What differs among the lines of one process: times, line numbers, streams and levels.
_PASSING = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\dT?|\b\d\d?/\d\d?/\d{2,4}"
    r"|\d\d:\d\d:\d\d(?:[.,:]\d+)?(?:Z| ?[+-]\d\d:?\d\d| (?:[AP]M|UTC|[A-Z]{2,3}T)\b)?"
    r"|(?<![\w.])\+?\d+\.\d{3,}s?(?![\w.])|\b\d{10,}\b"
    r"|\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +\d\d?\b|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b"
    r"|(?:^ *|(?<=:))\d+(?::(?! )|\t)|<\d{1,3}>\d?|\b[FP] $|MESSAGE="
    r"|[-_.]?(?<![A-Za-z0-9])(?i:(?:std)?(?:out|err)|error|info|warn|warning|notice|debug)(?![A-Za-z0-9])",
    re.ASCII,
)
_WORD = re.compile(r'[^\s|:,;"\0]+')
_VARYING = re.compile(r"(\d+)|([A-Za-z]+)|( +)|(.)", re.DOTALL)
_MAX_PREFIX_CHARS = 512


def host_span(prefix: str) -> tuple[int, int] | None:
    """Where a prefix in syslog's or journalctl's style names the host."""
    if not prefix.endswith(": "):
        return None
    found = _SYSLOG_HOST.search(prefix, max(len(prefix) - _MAX_PREFIX_CHARS, 0))
    return found.span("host") if found else None


def writer_spans(prefix: str) -> list[tuple[int, int]]:
    """The words that may tell which process wrote the line: a host, a PID, a container or any label."""
    rest = _PASSING.sub(lambda found: " " * len(found[0]), prefix[:_MAX_PREFIX_CHARS])
    return [word.span() for word in _WORD.finditer(rest) if any(map(str.isalnum, word[0]))]


@lru_cache(maxsize=256)
def writer_of(prefix: str) -> str:
    return " ".join(prefix[start:end] for start, end in writer_spans(prefix)) if prefix else ""


def journal_host(head: bytes) -> str | None:
    """The host in journald's JSON, export or verbose form."""
    found = _JOURNAL_HOST.search(head)
    return found[1].decode() if found else None


def like(prefix: str) -> re.Pattern[str]:
    """Matches the same prefix on a nearby line, whose time, line number or stream may differ."""
    pattern = "".join(
        (r"\d+", "[A-Za-z]+", " +", re.escape(piece[0]))[(piece.lastindex or 1) - 1]
        for piece in _VARYING.finditer(prefix[:_MAX_PREFIX_CHARS].lstrip())
    )
    return re.compile(" *" + pattern if pattern else "")
