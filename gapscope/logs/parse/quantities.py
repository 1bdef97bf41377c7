"""Numbers as a log spells them: a sign, digits, a fraction, and a unit in the value or the field's name."""

import re
from fractions import Fraction
from typing import NamedTuple

# A float holds so many digits exactly. A fraction is cut to fit, so that arrays give the same value.
EXACT_DIGITS = 15


class Unit(NamedTuple):
    base: str  # the unit that a column has, and the end of its name
    size: Fraction = Fraction(1)  # in the base


_MICROSECOND = Unit("ms", Fraction(1, 1000))
_BYTES = {"B": 1, "bytes": 1, "kB": 10**3, "KB": 10**3, "MB": 10**6, "GB": 10**9}
_BYTES |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
UNITS = {
    "ns": Unit("ms", Fraction(1, 10**6)),
    **dict.fromkeys(("us", "usec", "\u00b5s", "\u03bcs"), _MICROSECOND),
    **dict.fromkeys(("ms", "msec"), Unit("ms")),
    **dict.fromkeys(("s", "sec", "secs"), Unit("ms", Fraction(1000))),
    **{name: Unit("bytes", Fraction(size)) for name, size in _BYTES.items()},
    **{f"{name}/s": Unit("gbps", Fraction(size, 10**9)) for name, size in _BYTES.items()},
    "%": Unit("percent"),
    "x": Unit("times"),
}
_NAME_ENDINGS = {name.lower(): name for name in UNITS if name.isalpha() and name not in ("B", "x")}
_NAME_ENDINGS |= {"sec": "s", "secs": "s", "gbps": "GB/s", "percent": "%", "pct": "%"}
ANY_UNIT = "|".join(map(re.escape, sorted(UNITS, key=len, reverse=True)))
QUANTITY = re.compile(
    r"(?:Some\()?(?P<sign>[-+])?(?P<whole>\d{1,30})(?:\.(?P<fraction>\d{1,30}))?(?P<exponent>[eE][-+]?\d\d?)?"
    rf"(?: ?(?P<unit>{ANY_UNIT}))?[)\]]?[,;]?",
    re.ASCII,
)


def unit_in_name(name: str) -> str | None:
    """Such as `us` for `upload_us`."""
    return _NAME_ENDINGS.get(name.rpartition("_")[2].lower())


def ratio(unit: str | None, wanted: str | None) -> Fraction:
    """What turns one unit into another. Raises ValueError if they measure different things."""
    if unit is None or unit == wanted:
        return Fraction(1)
    if wanted not in UNITS or UNITS[unit].base != UNITS[wanted].base:
        raise ValueError(unit)
    return UNITS[unit].size / UNITS[wanted].size


class Number(NamedTuple):
    """A match of QUANTITY in a line, and what to multiply it by."""

    spelling: re.Match[str]
    scale: Fraction
    max_digits: int  # of its whole part, for it to stay whole

    @property
    def is_whole(self) -> bool:
        whole, fraction, exponent = self.spelling.group("whole", "fraction", "exponent")
        return not fraction and not exponent and len(whole) <= self.max_digits and self.scale.denominator == 1

    @property
    def factor(self) -> Fraction:
        return -self.scale if self.spelling["sign"] == "-" else self.scale

    @property
    def value(self) -> int | float:
        whole, fraction, exponent = self.spelling.groupdict("")["whole"], *self.spelling.group(3, 4)
        if self.is_whole:
            return int(whole) * self.factor.numerator
        digits = f"{whole}.{(fraction or '')[: max(EXACT_DIGITS - len(whole), 0)]}0{exponent or ''}"
        return float(digits) * self.factor.numerator / self.factor.denominator
