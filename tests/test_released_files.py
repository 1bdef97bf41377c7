"""Files that releases wrote open whole. fixtures/released/README.md says where each format is tested."""

import gzip
import json
from dataclasses import asdict

import polars as pl
import pytest

import gapscope
from gapscope.evidence.cards import Card
from gapscope.evidence.hostfacts import facts_beside
from gapscope.evidence.samples.reading import read_samples, samples_beside
from gapscope.evidence.traces.activity import read_activity
from gapscope.logs import read_events
from tests.helpers import PROVER_RUNS, RECORDINGS, ROOT

RELEASED = ROOT / "fixtures" / "released"
LOGGED = ("job_id", "partition", "gpu", "gpu_ms", "ntt_msm_h_ms", "batch_add_ms", "b_g2_msm_ms")
SAMPLED = RELEASED / "sampled" / "rig.log.gz"


def test_the_activity_of_record():
    activity = read_activity(RELEASED / "run.activity")
    assert activity.records.select("gpu", "kind", "name", "bytes", "host_memory").rows() == [
        (1, "kernel", "spin", None, None),
        (0, "h2d", None, 10, "pageable"),
        (0, "h2d", None, 20, "pinned"),
        (0, "d2h", None, 30, "pinned"),
        (0, "d2d", None, 40, None),
        (0, "memset", None, 60, None),
    ]
    assert activity.records.row(0)[:2] == pytest.approx((52.911396, 103.0802))
    assert activity.covered_ms == pytest.approx((52.685473, 106.139757))
    assert activity.gpus[1] == Card.spelt("Stand-in GPU", "a1" * 16, "0000:4B:00.0")
    assert (activity.origin_unix_ns, activity.dropped, activity.notes) == (1798565750244913018, 0, ())


def test_the_samples_folder_of_fetch():
    dmon, query = samples_beside(SAMPLED)
    for path, header_lines in ((dmon, 2), (query, 1)):
        samples = read_samples(path)
        assert len(samples.table) == len(path.read_text().splitlines()) - header_lines
        assert (samples.is_utc, samples.dating, samples.notes) == (True, "date", ())
    (with_folder,) = gapscope.load(SAMPLED).to_dict()["runs"]
    assert with_folder["samples"]


def test_host_facts_that_name_each_card():
    stored = json.loads(SAMPLED.with_name("rig.log.gz.host.json").read_text())
    read = json.loads(json.dumps(asdict(facts_beside(SAMPLED))))
    assert stored.pop("gpus")[0].items() <= read["gpus"][0].items()
    assert {key for key in stored if stored[key] != read.get(key)} == {"format", "version"}


def test_the_provers_log_and_activity():
    log, activity = (PROVER_RUNS / "h100" / f"barrier.{end}" for end in ("log", "gpu.csv.gz"))
    notes = read_events([log]).notes
    assert (notes.lines_read, notes.unreadable, notes.warnings) == (log.read_text().count("\n"), 0, [])
    stored = pl.read_csv(activity)
    records = read_activity(activity).records
    assert records["kind"].to_list() == stored["kind"].to_list()
    assert records["end_at_ms"].to_list() == pytest.approx((stored["end_us"] / 1000).to_list())
    (run,) = gapscope.load(log, activity=activity).to_dict()["runs"]
    assert (run["prover"], run["gpus"][0]["causes"]["compute"]["basis"]) == ("reference", "measured")


def lost_keys(stored, today):
    """A value may be null, and a list may have other rows, so only members of objects are compared."""
    if isinstance(stored, list) and stored and today:
        yield from lost_keys(stored[0], today[0])
    elif isinstance(stored, dict) and today is not None:
        for key, value in stored.items():
            yield from lost_keys(value, today[key]) if key in today else [key]


def test_the_json_keeps_its_version_its_keys_and_its_logged_values():
    stored = json.loads(gzip.decompress((RELEASED / "diagnosis.json.gz").read_bytes()))
    today = gapscope.load(RECORDINGS / "static-lock.log").to_dict()
    assert today["schema"] == stored["schema"]
    assert list(lost_keys(stored, today)) == []
    (old,), (new,) = stored["runs"], today["runs"]
    for was, now in zip(old["partitions"], new["partitions"], strict=True):
        assert {key: now[key] for key in LOGGED} == {key: was[key] for key in LOGGED}
