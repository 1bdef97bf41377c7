import pytest

from gapscope.cli.outputs import stem_of
from gapscope.logs.anonymize.lines import anonymous_line
from gapscope.logs.anonymize.stand_ins import StandIns
from tests.anonymize.planted import cuzk_log, saved
from tests.helpers import run_main


def test_one_thing_has_one_stand_in_in_all_its_forms():
    names = StandIns()
    jobs = ["porep-4242-77", "porep-4242-78", "snap-99-77", "ps-porep-99-78-5", "porep-4242-77", "x"]
    own = ["porep-1-1", "porep-1-2", "snap-2-1", "ps-porep-2-2-1", "porep-1-1", "job-1"]
    assert list(map(names.job, jobs)) == own
    text = 'f099 s-t04242-78 SectorId(77) {"Miner":99,"Number":78} sectors: [78, 77] job porep-4242-78.'
    assert names.text(text) == 'f02 s-t01-2 SectorId(1) {"Miner":2,"Number":2} sectors: [2, 1] job porep-1-2.'


def test_a_stand_in_depends_on_nothing_but_its_order():
    assert StandIns().text("10.1.2.3 /srv/a f0123") == StandIns().text("192.168.0.9 /home/b/c f0456")


def test_two_ports_of_one_address_are_two_hosts():
    names = StandIns()
    hosts = ["root@10.0.0.7:2201", "root@10.0.0.7:2202", "ops@10.0.0.7:2201"]
    names.watch_for_hosts(hosts)
    assert list(map(names.host, hosts)) == ["host-1", "host-2", "host-1"]


@pytest.mark.parametrize(
    "line",
    [
        "TIMELINE,4242,GPU_END,porep-1-1,worker=1,partition=3,gpu_ms=4242",
        "CUZK_TIMING: d_a_cache allocated 4242 MiB on gpu 0",
        "2026-03-13T10:00:01.123456Z ERROR cuzk_core::engine: Phase 7: C1 parse/SRS load failed "
        "error=a/b/c took 4242 ms at 2.5 GB/s on gpu0, 4242 bytes",
        'cudaMalloc(&d_ptr, size)@sppark/util/gpu_t.cuh:4242 failed: "out of memory"',
        "2026-03-13T10:00:01.123 INFO filecoin_proofs::caches > no params in memory cache for STACKED[4242]",
    ],
)
def test_figures_and_the_provers_words_stay_though_a_name_looks_like_them(line):
    names = StandIns()
    names.watch_for_hosts(["gpu", "cuzk", "memory"])
    assert anonymous_line(names, line.replace("porep-1-1", "porep-4242-4242")) == line
    names.job("porep-4242-4242")
    assert anonymous_line(names, line.replace("porep-1-1", "porep-4242-4242")) == line


def test_one_logs_anonymous_report_does_not_replace_anothers(tmp_path):
    for name in ("a.log", "b.log"):
        run_main("diagnose", saved(tmp_path / name, cuzk_log()), "--anonymize", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*.html")) == ["file-1-2.html", "file-1.html"]


@pytest.mark.parametrize(
    ("name", "stem"),
    [("root@127.0.0.1", "root@127.0.0.1"), ("10.0.0.7.log.2.gz", "10.0.0.7"), ("cuzk.1", "cuzk")],
)
def test_a_default_name_keeps_an_address_and_drops_a_rotation(name, stem):
    assert stem_of(name) == stem
