from datetime import datetime

import polars as pl
import pytest

from gapscope.logs import read_events, read_texts
from gapscope.logs.parse.grammar import kinds
from gapscope.logs.parse.lines import read_line
from tests.logs.texts import DAEMON_LINES, RECORDINGS

HEADER = "2026-03-13T10:00:01.123456Z  INFO cuzk_core::engine: "
RARE = ("new_event", "new_tracing", "unknown_timing")
WINDOW_POST = "wdpost-1000-3-[12 0 255 7 1 2 3 4]"


@pytest.fixture(scope="module")
def events():
    return read_events([DAEMON_LINES])


def test_every_kind_is_read_with_its_declared_schema(events):
    assert events.notes.unreadable == 0
    for name in events.kinds:
        assert events.table(name).height or kinds()[name].grammar.runs_apart or name in RARE, name
        assert dict(events.table(name).schema) == kinds()[name].schema


def test_only_undeclared_fields_go_to_extra(events):
    assert events.frame()["extra"].drop_nulls().to_list() == [
        "proof_len=1920 sector=9 miner=1000",
        "future_phase_ms=7",
    ]


@pytest.mark.parametrize(
    ("kind", "column", "values"),
    [
        ("gpu_workers", "gpus", [[0, 1]]),
        ("synth_start", "partition", [2, 15, None]),
        ("synth_start", "proof_kind", [None, None, "window-post"]),
        ("gpu_queue", "event", ["GPU_QUEUE", "CHAN_SEND", "GPU_QUEUE"]),
        ("gpu_queue", "job_id", ["porep-1000-7", WINDOW_POST, "3f2b8c1e-77aa-4d0e-9c55-0b1d2e3f4a5b"]),
        ("hot_path", "job_id", [WINDOW_POST]),
        ("hot_path", "partition", [None]),
        ("ntt_h", "ntt_kernels_ms", [2410]),
        ("d_a_cache", "size_mib", [4096]),
        ("prestage_setup", "status", ["skip_vram", "ok"]),
        ("prestage_setup", "total_ps_ms", [None, 10]),
        ("synthesis_complete", "job_id", ["porep-1000-7"]),
        ("synthesis_complete", "is_pinned", [False]),
        ("pacer_status", "integral", [-0.25]),
        ("pool_alloc_failed", "cuda_err", [2]),
        ("job_done", "job_id", ["porep-1000-7", None]),
        ("failure", "job_id", ["porep-1000-8", WINDOW_POST, "porep-1000-9"]),
        (
            "failure",
            "error",
            ["cudaMalloc: size=4096 failed", 'task 12 panicked with message "out of memory"', None],
        ),
        ("prover_settings", "settings", ["lock=narrow upload=pinned device=NVIDIA_H100"]),
        ("dropped", "count", [1204]),
        ("daemon_start", "time", [datetime(2026, 3, 13, 10, 0, 1, 1000)]),
        ("daemon_start", "line", [2]),
    ],
)
def test_values(events, kind, column, values):
    assert events.table(kind)[column].to_list() == values


@pytest.mark.parametrize("log", sorted(RECORDINGS.glob("*.log")), ids=lambda log: log.stem)
def test_every_line_of_a_recording_is_an_event(log):
    events = read_events([log])
    frame = pl.concat(events.table(kind, "line", "extra") for kind in events.kinds if events.count(kind))
    assert sorted(frame["line"]) == list(range(1, len(log.read_text().splitlines()) + 1))
    assert frame["extra"].null_count() == frame.height


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("CUZK_TIMING: device=3 gpu_tid=0 batch_add_ms=5 mode=fast", "device=3 mode=fast"),
        ("TIMELINE,5,GPU_END,job,worker=1,gpu=0,partition=2,gpu_ms=3,numa=1", "gpu=0 numa=1"),
        (HEADER + "FIN_TIMING finalizer partition worker_id=1 total_ms=2 note=two words", "note=two words"),
        (HEADER + "memory budget initialized total_budget_gib=auto", "total_budget_gib=auto"),
    ],
)
def test_a_field_from_a_later_cuzk_is_kept(line, extra):
    assert read_texts({"log": [f"{line}\n".encode()]}).frame()["extra"].to_list() == [extra]


@pytest.mark.parametrize("job_id", ["a,b", "with space", "", "naïve-{1}", "<script>", "x=1"])
def test_any_string_is_a_job_id(job_id):
    row = read_line(f"TIMELINE,5,GPU_START,{job_id},worker=1,partition=2").row
    assert row == {"offset_ms": 5, "job_id": job_id, "worker": 1, "partition": 2}


@pytest.mark.parametrize(
    "line",
    [
        "CUZK_TIMING: prep_msm_ms=99999999999999999999999",
        "CUZK_TIMING: prep_msm_ms=-4",
        "CUZK_TIMING: prep_msm_ms=4\ufffd7",
        "CUZK_TIMING: prep_msm_ms=\u0664",
        "CUZK_TIMING: prep_msm_ms=",
        "CUZK_TIMING: gpu_tid=0",
        "CUZK_TIMING: gpu_tid=0 tail_msm_ms=12",
        "CUZK_NTT_H: d_b_alloc=0ms ntt_kernels=24",
        "TIMELINE,5,GPU_END,job,worker=1,partition=2",
        "TIMELINE,5,GPU_START,job,worker=99999999999",
        "TIMELINE,5,SYNTH_START,porep-10",
        "TIMELINE," + "9" * 5000 + ",SYNTH_START,job,partition=1",
        HEADER + "GPU_TIMING hot_path pre-prove overhead worker_id=1",
        HEADER.replace("03-13", "02-30") + "FIN_TIMING finalizer partition worker_id=1 total_ms=2",
    ],
)
def test_a_cut_or_absurd_line_is_not_guessed_at(line):
    assert read_line(line) is None


def test_a_time_with_an_offset_becomes_utc():
    line = "2026-03-13T12:00:01.5+02:00  INFO cuzk_daemon: cuzk-daemon starting"
    assert read_line(line).row["time"] == datetime(2026, 3, 13, 10, 0, 1, 500_000)


def test_a_column_has_one_type_in_all_kinds():
    types = {}
    for kind in kinds().values():
        for column, dtype in kind.schema.items():
            assert types.setdefault(column, dtype) == dtype, column
