"""A trace is believed only where it shows the log's own calls, on whatever clock and GPU numbers."""

import gzip
import re
from dataclasses import replace
from datetime import timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest

import gapscope
from gapscope.evidence.traces.activity import read_activity
from gapscope.evidence.traces.alignment import MisfitError, align_to_runs
from gapscope.model.run import Span
from gapscope.model.vocabulary import Phase, Vocabulary
from tests.helpers import PROVER_RUNS, RECORDINGS, ROOT, grep, load_text, only_run, recording, shares, truth

EVIDENCE = ROOT / "fixtures" / "evidence"
NSYS_LOG = (EVIDENCE / "nsys-pageable.log").read_text()
PROVER_LOG = (EVIDENCE / "prover.log").read_text()
RECORDED = gzip.decompress((EVIDENCE / "prover.activity.gz").read_bytes()).decode()
TIMES = pl.col("start_at_ms", "end_at_ms")


def align(activity, run):
    return align_to_runs(activity, [run])[0]


def stem_of(name):
    return (PROVER_RUNS if "/" in name else RECORDINGS) / name


@cache
def logged_run(name):
    return gapscope.load(f"{stem_of(name)}.log")._diagnosis.main_run.analysis.run


@cache
def activity_of(name):
    return read_activity(stem_of(name).with_suffix(".gpu.csv.gz"))


def run_of(name):
    return logged_run(name), activity_of(name)


def foreign(activity, *changes):
    """As another tool would have it: its own zero, and no `vector` label."""
    unnamed = pl.when(pl.col("kind") == "kernel").then("name")
    records = activity.records.with_columns(*changes).with_columns(TIMES + 4321.5, name=unnamed)
    return replace(activity, clock="own", records=records)


def vector_bytes(activity):
    return activity.records.filter(pl.col("name") == "vector")["bytes"].sum()


@cache
def shares_with_our_csv(text):
    return shares(only_run(text, activity=EVIDENCE / "nsys-pageable.gpu.csv.gz"))


@pytest.mark.parametrize(
    ("suffix", "stdout", "method"),
    [("sqlite", True, "wall clock"), ("sqlite", False, "phases"), ("cuda_gpu_trace.csv", True, "phases")],
)
def test_nsight_exports_give_the_figures_of_the_same_activity_on_the_logs_clock(suffix, stdout, method):
    text = NSYS_LOG if stdout else grep(NSYS_LOG, "^(TIMELINE|CUZK_)")
    run = only_run(text, activity=EVIDENCE / f"nsys-pageable.{suffix}.gz")
    assert run["activity"]["alignment"]["method"] == method
    assert run["gpus"][0]["causes"]["compute"]["basis"] == "measured"
    assert shares(run) == pytest.approx(shares_with_our_csv(text), abs=0.2)


@pytest.mark.parametrize(
    "name",
    ["release-mixed", "narrow-2workers", "ntth-pageable", "static-lock", "two-gpus", "h100/overlapped"],
)
def test_the_offset_and_the_vectors_are_found_without_a_clock_or_a_label(name):
    run, activity = run_of(name)
    aligned = align(foreign(activity), run)
    assert aligned.alignment.zero_at_ms == pytest.approx(-4321.5, abs=4)
    assert vector_bytes(aligned) == vector_bytes(activity)


def test_vectors_are_told_by_phase_where_the_log_has_no_size():
    run, activity = run_of("release-mixed")
    unsized = replace(run, calls=run.calls.with_columns(upload_bytes=pl.lit(None, pl.Float64)))
    assert vector_bytes(align(foreign(activity), unsized)) == vector_bytes(activity)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("release-pinned", "release-pinned-1worker"),
        ("release-starved", "release-starved-less"),
        ("narrow-2workers", "release-pageable"),
        ("ntth-pageable", "release-pageable"),
        ("full-size-pageable", "narrow-2workers"),
        ("h100/pinned", "h200/pinned"),
        ("h200/overlapped", "h200/tuned"),
    ],
)
def test_another_runs_trace_is_refused_on_any_clock(name, other):
    run, activity = logged_run(name), activity_of(other)
    for each in (activity, foreign(activity)):
        with pytest.raises(MisfitError):
            align(each, run)


def test_another_run_with_the_same_settings_is_refused():
    with pytest.raises(MisfitError, match="Is it from this run"):
        load_text(PROVER_LOG, activity=EVIDENCE / "prover-own.gpu.csv.gz")
    with pytest.raises(MisfitError, match=r"it runs from 2026-12-25 \S+ to \S+ UTC, and the log's calls"):
        gapscope.load(EVIDENCE / "prover-own.log", activity=EVIDENCE / "prover.activity.gz")


def test_a_runs_own_trace_is_taken_though_its_undated_locks_drift():
    log = EVIDENCE / "narrow-drift.log.xz"
    (run,) = gapscope.load(log, activity=EVIDENCE / "narrow-drift.gpu.csv.gz").to_dict()["runs"]
    assert run["gpus"][0]["causes"]["compute"]["basis"] == "measured"
    with pytest.raises(MisfitError):
        gapscope.load(log, activity=RECORDINGS / "narrow-2workers.gpu.csv.gz")


def with_records(tmp_path, name, pattern, other=None):
    text = gzip.decompress((RECORDINGS / f"{other or name}.gpu.csv.gz").read_bytes()).decode()
    (path := tmp_path / "gpu.csv").write_text(grep(text, f"^start_us|{pattern}"))
    return only_run(recording(name), activity=path)


def test_kernels_alone_leave_the_uploads_estimated(tmp_path):
    run = with_records(tmp_path, "ntth-pageable", ",kernel,")
    causes, true_ms = run["gpus"][0]["causes"], truth("ntth-pageable")["gpus"][0]["causes"]
    assert causes["compute"]["basis"] == "measured"
    for cause in ("h2d_vectors", "h2d_points", "lock_overhead"):
        assert causes[cause]["basis"] == "estimated"
        assert causes[cause]["low_ms"] < true_ms[cause] < causes[cause]["high_ms"]
    assert sum(shares(run).values()) == pytest.approx(100)
    assert ["no uploads" in caveat for caveat in run["caveats"] if "trace" in caveat] == [True]


def test_copies_alone_measure_rates_but_no_cause(tmp_path):
    run = with_records(tmp_path, "release-pageable", ",(h2d|d2h),")
    assert run["gpus"][0]["causes"] == only_run(recording("release-pageable"))["gpus"][0]["causes"]
    assert any(each["is_vector"] and 4 < each["gbps"] < 8 for each in run["activity"]["transfers"])
    assert ["no kernels" in caveat for caveat in run["caveats"] if "trace" in caveat] == [True]
    with pytest.raises(MisfitError, match="its copies keep to"):
        with_records(tmp_path, "release-pageable", ",(h2d|d2h),", other="release-pinned")


def test_a_log_with_no_clock_takes_no_trace():
    with pytest.raises(MisfitError, match="no TIMELINE lines"):
        load_text(grep(NSYS_LOG, "CUZK_"), activity=EVIDENCE / "nsys-pageable.gpu.csv.gz")


def test_gpus_are_matched_by_their_calls():
    run, activity = run_of("two-gpus")
    aligned = align(foreign(activity, pl.col("gpu") * -2 + 5), run)
    assert (aligned.alignment.gpus, aligned.alignment.trace_gpus) == ([0, 1], [5, 3])
    assert aligned.records["gpu"].equals(activity.records["gpu"])
    assert "its GPU 3 is the log's GPU 1" in aligned.notes[0]


def test_a_gpu_that_the_trace_lacks_stays_estimated(tmp_path):
    text = gzip.decompress((RECORDINGS / "two-gpus.gpu.csv.gz").read_bytes()).decode()
    (path := tmp_path / "gpu.csv").write_text(grep(text, r"^[\d.]+,[\d.]+,0,", invert=True))
    run = only_run(recording("two-gpus"), activity=path)
    assert [gpu["causes"]["compute"]["basis"] for gpu in run["gpus"]] == ["estimated", "measured"]
    assert any("fits the calls of GPU 0" in caveat for caveat in run["caveats"])


def test_a_log_in_local_time_is_placed_and_the_zone_named():
    run = gapscope.load(EVIDENCE / "prover.log")._diagnosis.main_run.analysis.run
    local = replace(run, setup=replace(run.setup, epoch=run.setup.epoch + timedelta(hours=5.5)))
    assert "UTC+05:30" in align(read_activity(EVIDENCE / "prover.activity.gz"), local).notes[0]


def test_a_log_that_times_only_the_lock_takes_a_trace():
    run, activity = run_of("release-starved")
    held = Span("held", *(run.calls[f"{edge}_at_ms"].to_numpy() for edge in ("lock", "unlock")), "handoff")
    words = Vocabulary(phases={"held": Phase("held", "", "compute", has_kernels=True)})
    bare = replace(run, spans=[held], vocabulary=words, model=None)
    assert align(foreign(activity), bare).alignment.zero_at_ms == pytest.approx(-4321.5, abs=10)
    with pytest.raises(MisfitError):
        align(foreign(activity_of("release-starved-less")), bare)


def test_two_clocks_that_drift_apart_are_followed():
    run, activity = run_of("release-pinned")
    shifts_ms = np.cumsum(np.random.default_rng(1).uniform(15_000, 16_000, 40))
    moments = pl.col("^.*_at_ms$")
    calls = pl.concat(run.calls.with_columns(moments + ms) for ms in shifts_ms)
    spans = [
        span._replace(start_ms=starts.ravel(), end_ms=ends.ravel())
        for span in run.spans
        for starts, ends in [(span.start_ms + shifts_ms[:, None], span.end_ms + shifts_ms[:, None])]
    ]
    breakdown = pl.concat([run.records.breakdown] * len(shifts_ms))
    long = replace(run, calls=calls, spans=spans, records=replace(run.records, breakdown=breakdown))
    records = pl.concat(activity.records.with_columns(TIMES + ms) for ms in shifts_ms)
    aligned = align(foreign(replace(activity, records=records), TIMES * (1 + 80e-6)), long)  # 50 ms in all
    assert (aligned.records["start_at_ms"] - records["start_at_ms"]).abs().max() < 4


def recorded(tmp_path, keep, stop_ns=None):
    """The recording, with only the records whose start `keep` accepts."""
    lines = [line for line in RECORDED.splitlines() if line[:1] in "#" or keep(int(line.split()[0]))]
    text = "\n".join(lines) + "\n"
    (path := tmp_path / "run.activity").write_text(
        re.sub(r"(#stop\t\d+\t)\d+", rf"\g<1>{stop_ns}", text) if stop_ns else text
    )
    return path


def test_a_recording_leaves_out_the_warm_up_before_the_logs_start():
    run = only_run(PROVER_LOG, activity=EVIDENCE / "prover.activity.gz")
    assert run["gpus"][0]["causes"]["compute"]["ms"] == pytest.approx(1466, rel=0.005)
    assert run["calls"] == 20 and not any("trace" in caveat for caveat in run["caveats"])
    launches = {each["name"]: each["launches"] for each in run["activity"]["kernels"]}
    assert launches["ntt_forward"] == 20 * 6


def test_the_window_is_narrowed_to_a_recording_that_ends_early(tmp_path):
    path = recorded(tmp_path, lambda ns: ns < 4.3e9, stop_ns=4_300_000_000)
    run = only_run(PROVER_LOG, activity=path)
    assert run["gpus"][0]["causes"]["compute"]["basis"] == "measured" and 8 <= run["calls"] <= 12
    assert ["--since 0s" in caveat for caveat in run["caveats"] if "trace" in caveat] == [True]
    whole = only_run(PROVER_LOG, activity=path, since="0s")
    assert whole["gpus"][0]["causes"]["compute"]["basis"] == "estimated" and whole["calls"] == 20


def test_a_recording_that_stops_silently_says_so(tmp_path):
    run = only_run(PROVER_LOG, activity=recorded(tmp_path, lambda ns: ns < 4.3e9))
    assert "may have taken CUPTI" in run["caveats"][0]
    assert run["gpus"][0]["causes"]["compute"]["basis"] == "measured" and run["calls"] <= 12


def test_dropped_records_are_told(tmp_path):
    (path := tmp_path / "run.activity").write_text(RECORDED + "#dropped\t2288\t7\n")
    run = only_run(PROVER_LOG, activity=path)
    assert run["activity"]["dropped_records"] == 7 and "lost 7 records" in run["caveats"][0]


def test_the_traced_start_of_the_daemon_is_chosen():
    text = recording("release-starved") + recording("release-pinned")
    data = load_text(text, activity=RECORDINGS / "release-starved.gpu.csv.gz").to_dict()
    assert [run["run"] for run in data["runs"]] == [1] and "only what was traced" in data["caveats"][0]


def test_transfers_by_phase_and_top_kernels():
    run = only_run(recording("release-mixed"), activity=RECORDINGS / "release-mixed.gpu.csv.gz")
    vectors = {each["pinned"]: each for each in run["activity"]["transfers"] if each["is_vector"]}
    assert {each["phase"] for each in vectors.values()} == {"upload_ntt"}
    assert sum(each["bytes"] for each in vectors.values()) == 90 * 520_763_392
    assert vectors[False]["gbps"] < 8 and vectors[True]["gbps"] > 35
    kernels = run["activity"]["kernels"]
    assert (kernels[0]["name"], kernels[0]["phase"]) == ("accumulate", "h_msm")
    assert sum(each["ms"] for each in kernels) >= truth("release-mixed")["gpus"][0]["causes"]["compute"]
