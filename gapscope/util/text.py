"""Small helpers that turn figures and untrusted strings into display text."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LONGEST_TEXT = 2000  # characters; a log's line may be far longer than a page can bear
_LONGEST_JOB_ID = 80


def printable(text: str) -> str:
    """Spell out control characters, so that text from a log or a host cannot drive a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def json_text(data: object, indent: int | None = None) -> str:
    """JSON has no infinity or NaN, so they become null, which stands for unknown."""
    try:
        return json.dumps(data, indent=indent, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(data), parse_constant=lambda _: None), indent=indent)


def shown(text: str, longest: int = _LONGEST_TEXT) -> str:
    """Text from a log, made fit to display: no control characters or stray bytes, and of bounded length."""
    if not text.isprintable():
        text = printable(text[: longest + 1]).encode(errors="backslashreplace").decode()
    return text if len(text) <= longest else text[: longest - 1] + "…"


def call_label(call: Mapping[str, Any]) -> str:
    if call["job_id"] is None:
        return f"call {call['call'] + 1}"
    return job_label(call["job_id"], call["partition"])


def job_label(job_id: str, partition: int | None) -> str:
    return shown(job_id, _LONGEST_JOB_ID) + ("" if partition is None else f" p{partition}")


def duration(ms: float) -> str:
    size = abs(ms)
    if size < 999.5:
        return f"{ms:.0f} ms"
    if size < 120_000:
        return f"{ms / 1000:.1f} s"
    if size < 7_200_000:
        return f"{ms / 60_000:.1f} min"
    return f"{ms / 3_600_000:.1f} h"


def fine_duration(ms: float) -> str:
    """For a trace, whose times are finer than a log's."""
    if ms >= 10 or not ms:
        return duration(ms)
    return f"{ms:.1f} ms" if ms >= 0.9995 else f"{1000 * ms:.3g} µs"


def size(count: float) -> str:
    """Of bytes."""
    unit, scale = next(
        (each for each in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)) if count >= 0.9995 * each[1]),
        ("B", 1),
    )
    return f"{count / scale:.3g} {unit}"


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


def figure(value: float | None) -> str:
    """A number of any size and unit, with four digits at least. Empty for None."""
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """Such as `a, b and c`, or `a, b and 7 more`."""
    names = [*names[: most - 1], f"{len(names) - most + 1:,} more"] if len(names) > most else names
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def nearest(name: str, valid: Iterable[str], least_likeness: float = 0.6) -> str | None:
    """The valid name that was most likely meant."""
    by_lower = {each.lower(): each for each in valid}
    return next(
        (by_lower[near] for near in get_close_matches(name.lower(), by_lower, 1, least_likeness)), None
    )


def with_nearest(complaint: str, name: str, valid: Iterable[str]) -> str:
    """Such as `there is no column 'gpums'. Try 'gpu_ms'.` Where none is near, some are listed."""
    names = list(dict.fromkeys(valid))
    near = nearest(name, names)
    return f"{complaint} {shown(name, 80)!r}. " + (
        f"Try {near!r}." if near else f"Choose from {listed(names, 8)}."
    )
