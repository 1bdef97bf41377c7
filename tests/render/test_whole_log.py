"""The chart of a whole log, and the axis that gives the time of day."""

from datetime import datetime, timedelta

import pytest
from matplotlib.figure import Figure

from gapscope.model.run import Setup
from gapscope.render.figures.marks import clock_axis
from gapscope.render.figures.whole_log import whole_log
from tests.daemon import EPOCH, Job, simulate
from tests.helpers import grep
from tests.render.samples import diagnose_text, sample, sample_text


def test_the_hours_of_a_hang_hold_its_jobs_and_no_work():
    log, jobs = whole_log(sample("hung")), sample("hung").main_run.jobs
    assert (log.edges_ms[0], log.edges_ms[-1]) == (0, 3 * 3_600_000)
    assert log.stalled[-1] == pytest.approx((jobs["status"] == "stalled").sum())
    work_ms = log.shares["compute"] * (log.edges_ms[1] - log.edges_ms[0])
    assert work_ms[:4].sum() == pytest.approx(sample("hung").main_run.analysis.causes["compute"].ms)


def test_runs_lie_where_their_dates_put_them_or_else_end_to_end():
    assert whole_log(sample("restarted")).restarts_ms == [pytest.approx(3_600_000, abs=1000)]
    undated = diagnose_text(grep(sample_text("restarted"), "cuzk_", invert=True), replays=False)
    assert whole_log(undated).restarts_ms == [undated.runs[0].analysis.run.last_line_at_ms]


@pytest.mark.parametrize("last_line", ["enqueued", "GPU_END"])
def test_each_restart_of_a_crash_loop_is_drawn_once(last_line):
    starts = (simulate(jobs=[Job(f"job-{n}")], epoch=EPOCH + timedelta(minutes=n)).text for n in range(5))
    text = "".join(each[: each.index("\n", each.index(last_line)) + 1] for each in starts)
    log = whole_log(diagnose_text(text, replays=False))
    assert sorted(log.restarts_ms) == pytest.approx([60_000 * n for n in (1, 2, 3, 4)], abs=6000)


@pytest.mark.parametrize(
    ("end_ms", "setup", "first_labels", "title"),
    [
        (900, {}, ["23:10:07.40", "23:10:07.60"], "2026-03-13, UTC"),
        (60_000, {"is_local_time": True}, ["23:10:10", "23:10:20"], "2026-03-13, local time"),
        (9e6, {}, ["23:20\n13 Mar", "23:40", "00:00\n14 Mar"], "2026-03-13 to 2026-03-14, UTC"),
        (6e8, {}, ["14 Mar", "15 Mar"], "2026-03-13 to 2026-03-20, UTC"),
        (60_000, {"epoch": None}, ["0s", "10s"], "time on the run's clock"),
    ],
)
def test_ticks_fall_on_round_times_of_day(end_ms, setup, first_labels, title):
    axes = Figure().add_subplot()
    clock_axis(axes, (0, end_ms), Setup(**{"epoch": datetime(2026, 3, 13, 23, 10, 7, 250_000)} | setup), 720)
    assert [label.get_text() for label in axes.get_xticklabels()][: len(first_labels)] == first_labels
    assert axes.get_xlabel() == title
