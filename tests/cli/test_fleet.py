import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gapscope.app.fleet import rank_fleet, summarise_host
from gapscope.render.fleet import fleet_document
from gapscope.render.markdown import to_markdown
from tests.daemon import Job, porep_jobs, simulate
from tests.helpers import ROOT, recording, run_main
from tests.render.samples import sample
from tests.whatif.command import gapscope

HOSTS = {"a": "release-pinned", "b": "release-pageable", "c": "release-pinned-1worker", "d": "release-pinned"}


@pytest.fixture
def fleet(tmp_path):
    for host, name in HOSTS.items():
        (tmp_path / "logs" / host).mkdir(parents=True)
        prefix = f"Dec 25 05:30:00 {host} cuzk[812]: "
        (tmp_path / "logs" / host / "cuzk.log").write_text(re.sub("(?m)^(?=.)", prefix, recording(name)))
    return tmp_path


def test_hosts_are_ranked_and_each_gets_a_report(fleet):
    done = run_main("diagnose", "logs", cwd=fleet)
    assert done.returncode == 0
    assert "b is the slowest" in done.stdout
    assert re.search(
        r"Differs: b: 3\d% uploading a/b/c, against a median of \d\.\d% on the others",
        " ".join(done.stdout.split()),
    )
    assert "Differs: a" not in done.stdout
    index = (fleet / "gapscope-fleet" / "index.html").read_text()
    for host in HOSTS:
        assert f'href="{host}.html"' in index
        assert 'href="index.html"' in (fleet / "gapscope-fleet" / f"{host}.html").read_text()


def test_one_bad_log_does_not_stop_the_rest(fleet):
    (fleet / "early.log").write_text("TIMELINE,0,SYNTH_START,porep-1-1,partition=1\n")
    done = run_main("diagnose", "logs", "early.log", "--json", "--no-partitions", cwd=fleet)
    data = json.loads(done.stdout)
    assert done.returncode == 1
    assert sorted(run["name"] for run in data["runs"]) == list(HOSTS)
    assert [failure["log"] for failure in data["fleet"]["failures"]] == ["early.log"]
    assert data["fleet"]["hosts"][0]["top_finding_id"] == "pageable-upload"


def test_sick_hosts_come_first_and_a_logs_length_plays_no_part(tmp_path):
    for name in ("hung", "oom", "healthy"):
        shutil.copy(ROOT / "fixtures" / "cases" / f"{name}.log.xz", tmp_path)
    (tmp_path / "empty.log").touch()
    (tmp_path / "short-slow.log").write_text(simulate(jobs=porep_jobs(1), msm=3000).text)
    fleet = json.loads(gapscope("diagnose", tmp_path, "--json", "--no-partitions").output)["fleet"]
    ranks = {
        each["rank"]: Path(each.get("name") or each["log"]).name
        for each in fleet["hosts"] + fleet["failures"]
    }
    assert [ranks[n].partition(".")[0] for n in range(1, 6)] == [
        "hung",
        "oom",
        "empty",
        "short-slow",
        "healthy",
    ]
    lost_ms = [host["lost_ms"] for host in fleet["hosts"]]
    assert lost_ms == sorted(lost_ms, reverse=True)
    assert "srs-streaming" in fleet["shared_findings"]


def test_what_all_share_is_said_once_and_two_against_two_is_no_majority():
    def fleet_of(*logs):
        return rank_fleet(
            [replace(summarise_host(sample(log), None), name=f"rig-{n}") for n, log in enumerate(logs)], []
        )

    assert not any(host.differs for host in fleet_of("mixed", "mixed", "starved", "starved").hosts)
    three = fleet_of("mixed", "mixed", "starved")
    assert [host.name for host in three.hosts if host.differs] == ["rig-2"]
    assert to_markdown(fleet_document(three)).count("Every call streams the whole SRS") == 1


@pytest.mark.parametrize("well", [["a"], ["a", "b"]])
def test_a_host_with_no_line_of_a_prover_is_listed(tmp_path, well):
    for name in well:
        (tmp_path / f"{name}.log").write_text(simulate(jobs=[Job(name, 2)]).text)
    (tmp_path / "crashed.log").write_text("Error: CUDA driver version is insufficient\n")
    (tmp_path / "quiet.log").write_text("-- No entries --\n")
    done = run_main("diagnose", ".", "--no-report", cwd=tmp_path)
    assert (done.returncode, f"2 of {len(well) + 2} hosts need attention" in done.stdout) == (1, True)
    lines = run_main("check", ".", "--now", "end", "--quiet", cwd=tmp_path).stdout.splitlines()
    assert [line.split(":")[0] for line in lines] == ["UNKNOWN crashed.log", "UNKNOWN quiet.log"]
    assert "CUDA driver version" in lines[0]
