"""Stand-ins change no figure, and the log that is written diagnoses as the real one."""

import pytest

import gapscope
from tests.anonymize.planted import WRAPPERS, bellperson_log, cuzk_log, saved
from tests.helpers import ROOT, grep, run_main

# The first three are about the file, and the others hold a sector's number.
_MAY_DIFFER = ("input", "line", "caveats", "sector", "miner_no", "new_fields")
LOGS = {
    "torn": lambda: cuzk_log(torn=0.05),
    "whole-lock": lambda: WRAPPERS["docker"](cuzk_log(dialect="whole-lock", workers=1)),
    "restarted": lambda: WRAPPERS["journal"](cuzk_log(killed_at_ms=20_000) + cuzk_log(gpus=2)),
    "lines lost": lambda: cuzk_log().replace("CUZK_TIMING: b_g2", "\0" * 99 + "CUZK_TIMING: b_g2", 1),
    "lotus": lambda: bellperson_log(unit="lotus-worker", lotus_until=30_000, zone=8),
    "curio": lambda: bellperson_log("curio-json"),
    "curio's unit": lambda: bellperson_log("json", unit="curio"),
}
FIXTURES = ["engine/batch.log.xz", "cases/hung.log.xz", "cases/r4090.log.xz", "prover/h100/tuned.log"]


def figures(data, place=()):
    """Every number and flag, and the words that are no sentences and no names."""
    if isinstance(data, dict | list):
        members = data.items() if isinstance(data, dict) else enumerate(data)
        return {
            where: value
            for key, member in members
            if key not in _MAY_DIFFER
            for where, value in figures(member, (*place, key)).items()
        }
    is_kept = not isinstance(data, str) or place[-1] in ("id", "status", "state", "kind", "proof_kind")
    return {place: data} if is_kept else {}


def assert_same(logs, folder):
    done = run_main("parse", *logs, "--anonymize", "--write-log", folder / "sent" / "a.log", cwd=folder)
    assert "gives the same causes" in done.stderr and "Read the log before you send it" in done.stderr
    real = figures(gapscope.load(logs).to_dict())
    assert len(real) > 100
    assert figures(gapscope.load(logs, anonymize=True).to_dict()) == real
    assert figures(gapscope.load(sorted(folder.glob("sent/*.log"), reverse=True)).to_dict()) == real


@pytest.mark.parametrize("name", LOGS)
def test_a_simulated_log(tmp_path, name):
    assert_same([saved(tmp_path / "real.log", LOGS[name]())], tmp_path)


@pytest.mark.parametrize("name", FIXTURES)
def test_a_fixture(tmp_path, name):
    assert_same([ROOT / "fixtures" / name], tmp_path)


def test_stdout_and_stderr_stay_apart(tmp_path):
    logs = [
        saved(tmp_path / name, grep(cuzk_log(), r"^20\d\d-", invert=name == "err.log"))
        for name in ("out.log", "err.log")
    ]
    assert_same(logs, tmp_path)
    assert "TIMELINE" in (tmp_path / "sent" / "a-stderr.log").read_text()


def test_the_user_is_told_where_the_written_log_differs(tmp_path):
    log = saved(tmp_path / "real.log", cuzk_log())
    saved(tmp_path / "real.log.cuzk.toml", '[memory]\ntotal_budget = "312.5GiB"\n')
    done = run_main("parse", log, "--anonymize", "--write-log", "a.log", cwd=tmp_path)
    assert "gives other findings" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("parse real.log --write-log a.log", "Add --anonymize"),
        ("parse real.log --anonymize --write-log real.log", "gapscope: "),
        ("whatif real.log --anonymize --write-config new.toml", "Leave out --anonymize"),
    ],
)
def test_refusals_leave_the_log_as_it_is(tmp_path, arguments, complaint):
    log = saved(tmp_path / "real.log", cuzk_log())
    done = run_main(*arguments.split(), cwd=tmp_path)
    assert done.returncode == 1 and complaint in done.stderr
    assert log.read_text() == cuzk_log()
