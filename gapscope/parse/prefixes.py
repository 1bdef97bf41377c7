"""What journald, syslog, Docker and the like put before a line."""

import re
from functools import lru_cache

_SYSLOG_HOST = re.compile(
    r"(?:\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d| [A-Z]{3,5})?|\d\.\d{6}(?: <[^>]{0,20}>)?\]?) "
    r"(?!(?:INFO|WARN|WARNING|ERROR|DEBUG) )(?P<host>[A-Za-z0-9][\w.-]{0,252}) [^\s:]{1,64}: $"
)
_JOURNAL_HOST = re.compile(rb'_HOSTNAME(?:"\s*:\s*"|=)([\w.-]{1,253})')
_VARYING = re.compile(r"(\d+)|([A-Za-z]+)|( +)|(.)", re.DOTALL)
_MAX_PREFIX_CHARS = 512


def host_span(prefix: str) -> tuple[int, int] | None:
    """Where a prefix in syslog's or journalctl's style names the host."""
    found = (
        _SYSLOG_HOST.search(prefix, max(len(prefix) - _MAX_PREFIX_CHARS, 0))
        if prefix.endswith(": ")
        else None
    )
    return found.span("host") if found else None


def journal_host(head: bytes) -> str | None:
    """The host in journald's JSON, export or verbose form."""
    found = _JOURNAL_HOST.search(head)
    return found[1].decode() if found else None


def like(prefix: str) -> re.Pattern[str]:
    """Matches the same prefix on a nearby line, whose time, line number or stream may differ."""
    return _compiled(
        "".join(
            (r"\d+", "[A-Za-z]+", " +", re.escape(piece[0]))[(piece.lastindex or 1) - 1]
            for piece in _VARYING.finditer(prefix[:_MAX_PREFIX_CHARS].lstrip())
        )
    )


@lru_cache(maxsize=16)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(" *" + pattern if pattern else "")
