"""Times as people type them. Every command reads them here; a time of day and a date are UTC."""

import re
from datetime import UTC, datetime, time, timedelta

_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_UNIT_MS |= {
    word + s: _UNIT_MS[word[0]] for word in ("second", "minute", "hour", "day", "week") for s in ("", "s")
}
_UNIT_MS["mins"] = _UNIT_MS["min"]
_PART = rf"([0-9]{{1,12}}(?:\.[0-9]+)?) *({'|'.join(sorted(_UNIT_MS, key=len, reverse=True))})"
_DAYS_AGO = {"today": 0, "yesterday": 1}


def utc_now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def length_ms(text: str, bare_unit: str = "") -> float | None:
    """Such as `90s`, `1h30m`, `2 hours`, or a bare number if it has a `bare_unit`. Else None."""
    if re.fullmatch(r"[0-9.]+", text.strip()):
        text += bare_unit
    if not re.fullmatch(rf"(?:{_PART} *)+", text.strip()):
        return None
    return sum(float(size) * _UNIT_MS[unit] for size, unit in re.findall(_PART, text))


def read_time(text: str, now: datetime) -> float | datetime | time | None:
    """A length in ms with its sign, a moment, or a time of day. None if `text` is none of them."""
    bare = text.strip()
    try:
        if (
            ms := length_ms(bare.removeprefix("-") if bare[:1] == "-" else bare.removeprefix("+"))
        ) is not None:
            return -ms if bare[0] == "-" else ms
        if bare.endswith(" ago") and (ms := length_ms(bare.removesuffix(" ago"))) is not None:
            return now - min(timedelta(milliseconds=ms), now - datetime(1970, 1, 1))
        if re.fullmatch(r"[0-9]{1,2}(:[0-9]{2}){1,2}", bare):
            return time(*map(int, bare.split(":")))  # type: ignore[arg-type]
        day, _, rest = bare.lower().partition(" ")
        if day in _DAYS_AGO:
            at = read_time(rest, now) if rest else time()
            return (
                datetime.combine(now.date() - timedelta(days=_DAYS_AGO[day]), at)
                if isinstance(at, time)
                else None
            )
        moment = datetime.fromisoformat(bare)
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None


def latest(at: time, before: datetime) -> datetime:
    """The last time that the clock read `at`."""
    moment = datetime.combine(before.date(), at)
    return moment if moment <= before else moment - timedelta(days=1)


def past_moment(text: str, now: datetime) -> datetime | None:
    """For a command with no run's clock to count on: a length, with either sign, counts back from now."""
    read = read_time(text, now)
    if isinstance(read, float):
        return now - timedelta(
            milliseconds=min(abs(read), (now - datetime(1970, 1, 1)).total_seconds() * 1000)
        )
    return latest(read, now) if isinstance(read, time) else read
