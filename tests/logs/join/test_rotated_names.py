"""One table of names, for the reader of local files and for the search on a host."""

import subprocess
from importlib.resources import files
from pathlib import Path

import pytest

from gapscope.logs.read.paths import rotation_family
from gapscope.logs.read.rotated import oldest_first, rotated_name

ROTATIONS = [
    "cuzk.log.1",
    "cuzk.log.12.zst",
    "cuzk.log.2.zstd",
    "cuzk.log.gz",
    "cuzk.log.zstd",
    "cuzk.log.old",
    "cuzk.log-old.xz",
    "cuzk.log-20260313",
    "cuzk.log-13032026.bz2",
    "cuzk.log.1773396000",
    "cuzk.log.2026-03-13_10-00",
    "cuzk.log__2026-03-13",
    "cuzk.12.log",
    "cuzk-old.log.gz",
    "cuzk-20260313.log.zst",
    "cuzk-2026-03-13T10-00-00.000Z.log",
    "cuzk__2026-03-13_10-00-00.log",
]
OTHER_LOGS = [
    "cuzk.log",
    "cuzk-1.log",
    "cuzk-9820.log",
    "cuzk.9820.log",
    "10.0.0.7.log",
    "rig-1001",
    "bold.log",
]


@pytest.mark.parametrize("name", ROTATIONS + OTHER_LOGS)
def test_the_name_that_a_file_had_while_it_was_written(name):
    live = "cuzk.log" if name in ROTATIONS else name
    assert rotated_name(f"/a.1/{name}").live == f"/a.1/{live}"
    assert rotation_family(Path(name)) == Path(live)


def test_the_search_on_a_host_misses_no_rotation(tmp_path):
    for name in ROTATIONS:
        (tmp_path / name).touch()
    script = (
        files("gapscope.remote") / "host.sh"
    ).read_text() + 'describe() { echo "$2"; }; rotations cuzk.log'
    assert set(ROTATIONS) <= set(
        subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True).split()
    )


def test_names_decide_within_a_scheme_and_times_between_schemes():
    times = {"cuzk.log.10": 6, "cuzk.log.2": 5, "cuzk-old.log.gz": 7, "cuzk.log.1": 9, "cuzk.log": 1}
    assert oldest_first(sorted(times), str, times.get) == list(times)
