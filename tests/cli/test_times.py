"""A time means the same in every command."""

from datetime import UTC, datetime

import pytest

from gapscope.remote.request import since_epoch_s
from gapscope.util.times import past_moment
from tests.helpers import ROOT
from tests.whatif.command import gapscope

HEALTHY = ROOT / "fixtures" / "cases" / "healthy.log.xz"  # 2026-03-13, 10:00 to 10:05 UTC
NOW = datetime(2026, 3, 14, 9, 30)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((age, datetime(2026, 3, 14, 7, 30)) for age in ("2h", "-2h", "2 hours ago", "1h60m")),
        ("9:00", datetime(2026, 3, 14, 9)),
        ("18:00", datetime(2026, 3, 13, 18)),
        ("yesterday", datetime(2026, 3, 13)),
        ("Yesterday 18:30", datetime(2026, 3, 13, 18, 30)),
        ("2026-03-01T10:00+02:00", datetime(2026, 3, 1, 8)),
    ],
)
def test_fetch_and_check_count_from_now(text, expected):
    assert past_moment(text, NOW) == expected
    now_s, expected_s = (moment.replace(tzinfo=UTC).timestamp() for moment in (NOW, expected))
    assert since_epoch_s(text, int(now_s)) == expected_s


@pytest.mark.parametrize("text", ["25:00", "yesterday noon", "2 fortnights", "", "-"])
def test_what_is_no_time(text):
    assert past_moment(text, NOW) is None


@pytest.mark.parametrize(
    ("command", "flags", "window"),
    [
        ("diagnose", ["--since", "2m", "--no-report"], "from 2026-03-13 10:02:00 UTC"),
        (
            "diagnose",
            ["--since", "10:02", "--until", "18:00", "--no-report"],
            "10:02:00 UTC until 2026-03-13 18:00:00",
        ),
        ("whatif", ["--until", "10:03", "--faster", "prep=2"], "The window is until 2026-03-13 10:03:00 UTC"),
        ("compare", ["--split", "10:03"], "from 2026-03-13 10:03:00 UTC"),
    ],
)
def test_the_window_is_printed_as_it_was_read(command, flags, window):
    assert window in gapscope(command, HEALTHY, *flags).words


def test_whatif_and_diagnose_take_the_flags_of_fetch():
    for command in ("whatif", "diagnose", "check"):
        assert all(
            flag in gapscope(command, "--help").words for flag in ("--hosts", "--jump", "--unit", "--sudo")
        )
    assert "there is no key file" in gapscope("whatif", "root@localhost", "-i", "no-such-key").error
