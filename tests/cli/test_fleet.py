import json
import re

import pytest

from tests.helpers import recording, run_cli

HOSTS = {"a": "release-pinned", "b": "release-pageable", "c": "release-pinned-1worker", "d": "release-pinned"}


@pytest.fixture
def fleet(tmp_path):
    for host, name in HOSTS.items():
        (tmp_path / "logs" / host).mkdir(parents=True)
        prefix = f"Dec 25 05:30:00 {host} cuzk[812]: "
        (tmp_path / "logs" / host / "cuzk.log").write_text(re.sub("(?m)^(?=.)", prefix, recording(name)))
    return tmp_path


def test_hosts_are_ranked_and_each_gets_a_report(fleet):
    done = run_cli("diagnose", "logs", cwd=fleet)
    assert done.returncode == 0
    assert "b lost the most" in done.stdout
    assert re.search(r"Differs: b: 39% uploading a/b/c, against 3\.\d% on the others", done.stdout)
    assert "Differs: a" not in done.stdout
    index = (fleet / "gapscope-fleet" / "index.html").read_text()
    for host in HOSTS:
        assert f'href="{host}.html"' in index
        assert (fleet / "gapscope-fleet" / f"{host}.html").is_file()


def test_one_bad_log_does_not_stop_the_rest(fleet):
    (fleet / "early.log").write_text("TIMELINE,0,SYNTH_START,porep-1-1,partition=1\n")
    done = run_cli("diagnose", "logs", "early.log", "--json", "--no-partitions", cwd=fleet)
    data = json.loads(done.stdout)
    assert done.returncode == 1
    assert sorted(run["name"] for run in data["runs"]) == list(HOSTS)
    assert [failure["log"] for failure in data["fleet"]["failures"]] == ["early.log"]
    assert data["fleet"]["hosts"][0]["top_finding_id"] == "pageable-upload"
