"""What the first release offered and wrote still works."""

import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gapscope
from tests.helpers import RECORDINGS, ROOT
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
