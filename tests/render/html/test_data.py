"""The plain data behind the report's charts, tables and timeline."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from gapscope.adapters.cuzk.vocabulary import PHASES
from gapscope.app.diagnosis import Request, diagnose_log
from gapscope.render.figures import series
from gapscope.render.html.excerpt import MOST_CALLS, choose_excerpt
from gapscope.render.html.explorer import explorer_data
from gapscope.render.html.quotes import quote_lines
from gapscope.render.html.tables import gap_lists, partition_table
from gapscope.render.slices import slice_causes
from tests.daemon import Config, Daemon, Job
from tests.helpers import grep
from tests.render.samples import SLOW_JOBS, diagnose_text, sample, sample_text


def analysis_of(name):
    return sample(name).main_run.analysis


def excerpt_of(diagnosis):
    run = diagnosis.main_run
    return choose_excerpt(run, slice_causes(run.analysis))


def explorer_of(name):
    analysis, excerpt = analysis_of(name), excerpt_of(sample(name))
    tables = partition_table(sample(name).main_run, excerpt), gap_lists(analysis)
    return explorer_data(analysis, excerpt, slice_causes(analysis), *tables)


@pytest.mark.parametrize("name", ["two-gpus", "starved", "measured", "narrowed", "eight-gpus", "long"])
def test_slices_hold_each_cause_whole(name):
    fine = slice_causes(analysis_of(name))
    for slices in (fine, fine.merged(5)):
        for gpu in (gpu for gpu in analysis_of(name).gpus if gpu.window_ms):
            causes_ms = slices.causes_ms[gpu.gpu]
            totals = {cause: ms.sum() for cause, ms in causes_ms.items()}
            assert totals == pytest.approx({cause: figure.ms for cause, figure in gpu.causes.items()})
            assert np.sum(list(causes_ms.values()), axis=0).max() <= slices.width_ms * 1.001


def test_a_bad_spell_stands_out_where_it_happened():
    analysis = analysis_of("long")
    slices = slice_causes(analysis).merged(120)
    slow = analysis.calls.filter(pl.col("job_id").is_in([f"porep-1000-{n}" for n in SLOW_JOBS]))
    middles_ms = slices.edges_ms[1:] - slices.width_ms / 2
    inside = (middles_ms > slow["start_at_ms"].min()) & (middles_ms < slow["end_at_ms"].max())
    uploads_ms = slices.causes_ms[0]["h2d_vectors"]
    assert np.median(uploads_ms[inside]) > 3 * np.median(uploads_ms[~inside])


def test_a_short_run_is_held_whole():
    excerpt = excerpt_of(sample("two-gpus"))
    assert (len(excerpt.calls), excerpt.windows) == (60, None)


def test_a_long_run_keeps_its_worst_moments_in_full():
    run, excerpt = sample("long").main_run, excerpt_of(sample("long"))
    held = set(excerpt.calls["call"])
    assert MOST_CALLS / 2 < len(held) <= MOST_CALLS
    pause = run.analysis.gaps.sort("duration_ms").row(-1, named=True)
    slowest = run.analysis.logged["gpu_total_ms"].arg_max()
    cited = {case.call for finding in run.findings.found for case in finding.instances} - {None}
    assert {0, pause["call_before"], pause["call_after"], slowest, *cited} <= held
    for start_ms, end_ms in zip(excerpt.windows.start, excerpt.windows.end, strict=True):
        inside = run.analysis.calls.filter(pl.col("end_at_ms") > start_ms, pl.col("start_at_ms") < end_ms)
        assert set(inside["call"]) <= held


def test_the_worst_stretch_is_one_with_work_to_do():
    jobs = [Job(f"job-{n}", arrive_ms=0 if n < 100 else 9e6) for n in range(130)]
    config = Config(jobs=jobs, tail=lambda _, call: 30_000 if call.order == 50 else 85)
    diagnosis = diagnose_text(Daemon(config).text)
    worst = diagnosis.main_run.analysis.calls.row(excerpt_of(diagnosis).worst_call, named=True)
    assert worst["job_id"] in {"job-50", "job-51"}


def test_a_long_log_without_a_clock_is_bounded_too():
    diagnosis = diagnose_text(grep(sample_text("long"), "CUZK_TIMING"))
    assert 0 < len(excerpt_of(diagnosis).calls) <= MOST_CALLS < len(diagnosis.main_run.analysis.calls)


@pytest.mark.parametrize("name", ["mixed", "old", "failed", "damaged", "timeline-only"])
def test_the_columns_shown_sum_to_gpu_ms(name):
    table = partition_table(sample(name).main_run, excerpt_of(sample(name)))
    timed = [row for row in table.rows if row["gpu_ms"] is not None]
    assert timed
    for row in timed:
        assert sum(row[f"{phase}_ms"] or 0 for phase in table.phases) == row["gpu_ms"]


def test_without_a_clock_the_table_claims_no_time_or_gpu():
    table = partition_table(sample("timing-only").main_run, excerpt_of(sample("timing-only")))
    assert not table.known & {"start_at_ms", "gpu", "worker", "gpu_ms"}
    assert table.rows[0]["label"] == "call 1"


@pytest.mark.parametrize(("name", "mark"), [("failed", "failed"), ("damaged", "cut"), ("mixed", "doubtful")])
def test_unusual_calls_are_marked(name, mark):
    assert mark in partition_table(sample(name).main_run, excerpt_of(sample(name))).marks


def test_a_phase_that_no_line_gives_is_not_shown_as_zero():
    table = partition_table(sample("ntt-only").main_run, excerpt_of(sample("ntt-only")))
    assert "h_msm" in table.phases
    assert not {"barrier", "batch_add", "tail_msm"} & set(table.phases)


def test_gap_lists():
    gaps, lists = analysis_of("starved").gaps, gap_lists(analysis_of("starved"))
    worst_ms = [row["duration_ms"] for row in lists["worst"].rows]
    assert worst_ms == sorted(gaps["duration_ms"], reverse=True)[:10]
    assert lists["all"].count == len(lists["all"].rows) == len(gaps)
    assert lists["between_jobs"].count == gaps["job_ends"].sum() > 0
    bars = series.gap_bars(analysis_of("starved"))
    assert sum(bars.counts) == len(gaps)
    assert sum(ms.sum() for ms in bars.causes_ms.values()) == pytest.approx(lists["all"].total_ms)


def test_a_stacked_bar_is_gpu_ms_or_the_mean_of_several():
    for name, size in (("mixed", 1), ("long", 10)):
        stack = series.phase_stack(analysis_of(name))
        means_ms = analysis_of(name).calls["gpu_ms"].to_numpy().reshape(-1, size).mean(axis=1)
        assert np.sum(list(stack.phases_ms.values()), axis=0) == pytest.approx(means_ms)
        assert (stack.calls_a_bar, list(stack.beside_ms)) == (size, ["prep", "b_g2"])


def test_the_waterfall_has_every_worker():
    fall = series.waterfall(analysis_of("eight-gpus"), None)
    assert len(fall.workers) == 14
    assert set(fall.spans["row"]) == set(range(len(fall.labels)))


def test_distributions_count_every_value():
    shapes = series.distributions(analysis_of("mixed"))
    assert {counts.sum() for counts in shapes.counts.values()} == {30}


def test_the_scatter_is_sampled_but_keeps_the_slowest_upload():
    scatter = series.upload_scatter(analysis_of("long"))
    assert (scatter.calls, len(scatter.points)) == (1500, series.MOST_POINTS)
    assert scatter.points["upload_ms"].max() > 2000
    assert series.upload_scatter(analysis_of("timing-only")) is None


@pytest.mark.parametrize("name", ["mixed", "restarts", "long"])
def test_quoted_lines_are_the_logs_own(name):
    explorer, lines = explorer_of(name), sample_text(name).splitlines()
    assert all(len(call["lines"]) >= 10 for call in explorer["calls"])
    for place, text in explorer["lines"].values():
        assert lines[int(place) - 1].strip() == text


def test_lines_of_several_files_name_their_file(tmp_path):
    lines = sample_text("mixed").splitlines(keepends=True)
    (tmp_path / "a.log.1").write_text("".join(lines[:300]))
    (tmp_path / "a.log").write_text("".join(lines[300:]))
    diagnosis = diagnose_log([tmp_path], Request())
    quotes = quote_lines(diagnosis.events, diagnosis.main_run.analysis.calls["start_seq"])
    assert {quote.place.split(":")[0] for quote in quotes.values()} == {"a.log.1", "a.log"}


@pytest.mark.parametrize("name", ["starved", "old", "eight-gpus", "long"])
def test_a_gap_is_the_sum_of_its_parts(name):
    gaps = explorer_of(name)["gaps"]
    assert gaps
    for gap in gaps:
        assert sum(ms for _, _, ms in gap["parts"]) == pytest.approx(gap["end"] - gap["start"], abs=0.3)
        assert gap["lines"]


def test_a_gpus_lane_has_no_holes():
    explorer = explorer_of("two-gpus")
    for lane in explorer["timeline"]["gpus"]:
        for (_, end, _, phase, shares), (start, *_) in pairwise(lane["stretches"]):
            assert end == pytest.approx(start, abs=0.11)
            assert sum(shares) == pytest.approx(1000, abs=3)
            assert phase is None or phase in PHASES
