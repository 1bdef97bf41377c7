import json
from pathlib import Path

import pytest

from gapscope.evidence.hostfacts import GpuFacts, HostFacts, facts_beside, facts_path, save_facts
from gapscope.util.errors import GapscopeError


def test_saved_facts_are_read_back(tmp_path):
    facts = HostFacts("rig", (GpuFacts(0, "NVIDIA H100", 81559, 5, 1, 16, 8), GpuFacts(1)), 96, 503.5)
    save_facts(tmp_path / "rig.log.gz", facts)
    assert facts_beside(tmp_path / "rig.log.gz") == facts


@pytest.mark.parametrize("log", ["other.log", "/", "."])
def test_a_log_without_a_side_file_has_no_facts(tmp_path, monkeypatch, log):
    monkeypatch.chdir(tmp_path)
    assert facts_beside(Path(log)) is None


def store(log, **keys):
    facts_path(log).write_text(json.dumps({"format": "gapscope-host", "version": 1, "host": "rig", **keys}))


def test_missing_keys_are_unknown_and_extra_keys_are_ignored(tmp_path):
    store(tmp_path / "a.log", gpus=[{"index": 0, "pcie_width": 16, "colour": "green"}])
    assert facts_beside(tmp_path / "a.log") == HostFacts("rig", (GpuFacts(0, pcie_width=16),))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"host": 3}, "host is not text"),
        ({"gpus": "H100"}, "gpus is not a list"),
        ({"gpus": [{}]}, "no index"),
        ({"gpus": [{"index": 0, "name": 100}]}, "name is not text"),
        ({"gpus": [{"index": 0, "pcie_width": "x16"}]}, "pcie_width"),
        ({"cpu_count": 0}, "cpu_count"),
        ({"ram_gib": float("nan")}, "ram_gib"),
        ({"version": 2}, "later gapscope"),
    ],
)
def test_a_damaged_file_names_its_fault(tmp_path, keys, cause):
    store(tmp_path / "a.log", **keys)
    with pytest.raises(GapscopeError, match=cause):
        facts_beside(tmp_path / "a.log")
