import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gapscope
from tests.daemon import Job, simulate
from tests.helpers import RECORDINGS, load_text, recording, run_main

LOG = RECORDINGS / "two-gpus.log"
TABLES = ("events", "calls", "breakdown", "spans", "gaps", "causes", "jobs")


def test_parquet_files_are_the_tables_that_load_gives(tmp_path):
    assert run_main("parse", LOG, cwd=tmp_path).returncode == 0
    diagnosis = gapscope.load(LOG)
    for name in TABLES:
        stored = pl.read_parquet(tmp_path / "two-gpus-tables" / f"{name}.parquet")
        assert len(stored)
        assert_frame_equal(stored, diagnosis.to_polars(name))
        assert diagnosis.to_pandas(name).shape == stored.shape
    assert isinstance(diagnosis.to_pandas("calls"), pd.DataFrame)


def test_csv_holds_no_formula(tmp_path):
    (tmp_path / "run.log").write_text(simulate(jobs=[Job("=cmd|calc", 2)]).text)
    assert run_main("parse", "run.log", "--format", "csv", "-o", "out", cwd=tmp_path).returncode == 0
    for name in ("calls", "events"):
        assert set(pd.read_csv(tmp_path / "out" / f"{name}.csv")["job_id"].dropna()) == {"'=cmd|calc"}


def test_a_strangers_table_is_kept_and_ours_is_replaced(tmp_path):
    (tmp_path / "calls.csv").write_text("mine")
    for _ in range(2):
        assert run_main("parse", LOG, "-o", tmp_path).returncode == 0
    done = run_main("parse", LOG, "-o", tmp_path, "--format", "csv")
    assert (done.returncode, (tmp_path / "calls.csv").read_text()) == (1, "mine")
    assert "did not write it" in done.stderr
    assert not (tmp_path / "events.csv").exists()


def test_a_field_from_a_later_cuzk_is_kept():
    text = recording("release-pinned").replace("batch_add_ms=", "streams=4 batch_add_ms=")
    diagnosis = load_text(text)
    assert diagnosis.to_polars("events").filter(kind="batch_add")["extra"].to_list() == ["streams=4"] * 30
    assert diagnosis.to_polars("calls")["batch_add_ms"].count() == 30


def test_a_calls_spans_tile_it():
    diagnosis = gapscope.load(LOG)
    own = diagnosis.to_polars("spans").filter(~pl.col("phase").is_in(["synthesis", "queue", "prep", "b_g2"]))
    lengths = own.group_by("call").agg(ms=(pl.col("end_at_ms") - pl.col("start_at_ms")).sum()).sort("call")
    calls = diagnosis.to_polars("calls")
    assert lengths["ms"].to_list() == pytest.approx((calls["end_at_ms"] - calls["start_at_ms"]).to_list())


def test_an_unknown_table_is_named():
    with pytest.raises(gapscope.GapscopeError, match="The tables are events, calls"):
        gapscope.load(LOG).to_polars("partitions")
