"""What the first release offered and wrote still works."""

import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gapscope
from tests.helpers import RECORDINGS, ROOT, grep, only_run, recording, truth
from tests.interface import interface
from tests.whatif.command import gapscope as command

RELEASED = ROOT / "fixtures" / "released"


def test_every_flag_key_column_and_argument_is_still_there():
    assert set((RELEASED / "interface.txt").read_text().splitlines()) - set(interface()) == set()


@pytest.mark.parametrize("table", ["calls", "gaps"])
def test_tables_that_hold_no_estimate_are_as_they_were(table):
    stored = pl.read_parquet(RELEASED / "tables" / f"{table}.parquet")
    assert_frame_equal(gapscope.load(RECORDINGS / "static-lock.log").to_polars(table)[stored.columns], stored)


def test_its_folder_of_tables_is_known_as_ours(tmp_path):
    folder = shutil.copytree(RELEASED / "tables", tmp_path / "tables")
    assert command("parse", RECORDINGS / "two-gpus.log", "-o", folder).error is None
    assert pl.read_parquet(folder / "calls.parquet")["gpu"].n_unique() == 2


def test_activity_still_measures_a_log_of_timeline_lines_alone():
    text, activity = grep(recording("release-bursty"), "TIMELINE"), RECORDINGS / "release-bursty.gpu.csv.gz"
    run = only_run(text, activity=activity)
    true_ms = truth("release-bursty")["gpus"][0]["causes"]["compute"]
    assert run["gpus"][0]["causes"]["compute"]["ms"] == pytest.approx(true_ms, rel=0.01)
    assert "checked only against" in " ".join(run["caveats"])
    with pytest.raises(gapscope.GapscopeError, match="outside the calls"):
        only_run(text, activity=RECORDINGS / "release-pageable.gpu.csv.gz")
