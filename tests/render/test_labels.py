from dataclasses import replace
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapscope.analysis.window import Selection, parse_moment
from gapscope.render.labels import narrowing, utc
from gapscope.util.text import clock, shown
from tests.render.samples import advised


@pytest.mark.parametrize(
    ("at_ms", "text"),
    [
        (0, "0s"),
        (10_000, "10s"),
        (1290, "1.29s"),
        (125_000, "2m05s"),
        (3_599_900, "1h"),
        (3_723_000, "1h02m03s"),
    ],
)
def test_clock(at_ms, text):
    assert clock(at_ms) == text


@settings(derandomize=True)
@given(st.floats(0, 1e10))
def test_since_takes_what_the_clock_shows(at_ms):
    assert parse_moment(clock(at_ms)) == pytest.approx(at_ms, abs=501)


def test_shown_text_is_short_printable_and_encodable():
    assert shown("a\x1b[2J\udcff") == "a\\x1b[2J\\udcff"
    assert shown("x" * 100, 5) == "xxxx…"


def test_narrowing_gives_the_flags_back():
    selection = Selection(datetime(2026, 3, 13, 10), -600_000.0, "a [1]", (0, 2), True)
    flags = "--since 2026-03-13T10:00:00 --until -10m --job 'a [1]' --gpu 0 --gpu 2 --skip-warmup"
    assert (narrowing(selection), narrowing(Selection())) == (flags, "")


def test_a_moment_beyond_the_calendar_has_no_date():
    assert utc(datetime(2026, 3, 13), 1e18) is None


def test_gain_tells_a_gain_from_none_and_from_a_loss():
    some, nothing = advised().main_run.advice.ranking
    assert some.gain == "about 20% less time (15 to 25%)"
    assert nothing.gain == "no gain by itself"
    assert replace(nothing, gain_share=-0.2, high_gain_share=-0.1).gain == "about 20% more time"
