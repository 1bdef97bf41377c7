"""Small helpers that turn figures and untrusted strings into display text."""

import json
import re

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out control characters, so that text from a log or a host cannot drive a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def json_text(data: object, indent: int | None = None) -> str:
    """JSON has no infinity or NaN, so they become null, which stands for unknown."""
    try:
        return json.dumps(data, indent=indent, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(data), parse_constant=lambda _: None), indent=indent)


def duration(ms: float) -> str:
    size = abs(ms)
    if size < 999.5:
        return f"{ms:.0f} ms"
    if size < 120_000:
        return f"{ms / 1000:.1f} s"
    if size < 7_200_000:
        return f"{ms / 60_000:.1f} min"
    return f"{ms / 3_600_000:.1f} h"


def clock(at_ms: float) -> str:
    """A moment on the run's clock, in the form that --since and --until take: 12.5s, 1h02m03s."""
    if round(at_ms) < 120_000:
        return f"{at_ms / 1000:.2f}".rstrip("0").rstrip(".") + "s"
    minutes, seconds = divmod(round(at_ms / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    rest = f"{seconds:02}s" if seconds else ""
    if not hours:
        return f"{minutes}m{rest}"
    return f"{hours}h{minutes:02}m{rest}" if minutes or seconds else f"{hours}h"


def percent(share: float) -> str:
    return f"{share:.0%}" if share == 0 or abs(share) >= 0.0995 else f"{share:.1%}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
