"""`diagnose`, `check`, `watch`, the fleet and `compare` give one log the same state, for the same reasons."""

import json
import lzma
import re
import shutil

import pytest

from tests.daemon import Job, porep_jobs, simulate
from tests.helpers import RECORDINGS, ROOT, recording, run_main
from tests.watch.following import update, watched


def case(name, folder="cases"):
    return lzma.decompress((ROOT / "fixtures" / folder / f"{name}.log.xz").read_bytes()).decode()


def one_of_two_gpus():
    """The daemon is given two GPUs, and every call goes to the first."""
    text = simulate(jobs=porep_jobs(2)).text
    text, changes = re.subn(r"gpus=\[0\]", "gpus=[0, 1]", text)
    assert changes
    return text


def second_gpu_only_helps():
    """As `one_of_two_gpus`, but calls span both cards, which only their `gpu_tid` lines show."""
    return re.sub(r"(?m)^(.*gpu_tid=)0(.*\n)", r"\g<0>\g<1>1\2", one_of_two_gpus())


@pytest.mark.parametrize(
    ("text", "state", "problems"),
    [
        pytest.param(lambda: case("healthy"), "ok", [], id="healthy"),
        pytest.param(lambda: case("hung"), "critical", ["stalled"], id="hung"),
        pytest.param(lambda: case("oom"), "critical", ["failed-proofs"], id="failing"),
        pytest.param(
            lambda: case("post-overwrite", "engine"), "critical", ["lost-jobs", "deadline"], id="lost jobs"
        ),
        pytest.param(one_of_two_gpus, "warning", ["unused-gpu"], id="unused GPU"),
        pytest.param(second_gpu_only_helps, "ok", [], id="second GPU only helps"),
    ],
)
def test_every_command_gives_the_same_health(tmp_path, text, state, problems):
    (tmp_path / "host.log").write_text(text := text())
    (tmp_path / "other.log").write_text(recording("release-pinned"))

    def printed(*arguments):
        return json.loads(run_main(*arguments, "--json", cwd=tmp_path).stdout)

    diagnosis = printed("diagnose", "host.log", "--no-partitions")
    fleet = printed("diagnose", "host.log", "other.log", "--no-partitions")["fleet"]
    (member,) = (host for host in fleet["hosts"] if host["name"] == "host.log")
    healths = [
        diagnosis["health"],
        printed("diagnose", "host.log", "--no-partitions", "--until", "60s")["health"],
        printed("check", "host.log", "--now", "end")["hosts"][0],
        member["health"],
        printed("compare", "other.log", "host.log")["after"]["health"],
    ]
    for health in healths:
        assert (health["state"], [each["id"] for each in health["problems"]]) == (state, problems)
    followed = update(watched(), text.encode())
    assert (followed.state.name.lower(), [each.id for each in followed.problems]) == (state, problems)
    assert member["trouble"] == next(iter(problems), None)
    sick = [
        each["id"] for each in diagnosis["runs"][0]["findings"] if each["severity"] in ("warning", "critical")
    ]
    assert sick == [name.replace("deadline", "late-winning-post") for name in problems]


def test_samples_beside_a_log_count_in_check_as_in_a_diagnosis(tmp_path):
    shutil.copy(RECORDINGS / "sampled-pageable.log.xz", tmp_path / "rig.log.xz")

    def computing():
        (host,) = json.loads(run_main("check", "rig.log.xz", "--now", "end", "--json", cwd=tmp_path).stdout)[
            "hosts"
        ]
        return host["computing_share"]

    unsampled = computing()
    (tmp_path / "rig.log.xz.samples").mkdir()
    shutil.copy(
        RECORDINGS / "sampled-pageable.smi.csv.gz",
        tmp_path / "rig.log.xz.samples" / "20261225T000000Z.smi.csv.gz",
    )
    diagnosis = json.loads(run_main("diagnose", "rig.log.xz", "--json", cwd=tmp_path).stdout)
    assert unsampled != computing() == diagnosis["health"]["computing_share"]


def test_a_missed_deadline_comes_before_any_tuning(tmp_path):
    late = Job("winning-1000-1", None, 5000, "winning-post")
    (tmp_path / "host.log").write_text(simulate(jobs=[*porep_jobs(3), late], slots=2, synth=40_000).text)
    diagnosis = json.loads(run_main("diagnose", "host.log", "--json", cwd=tmp_path).stdout)
    ranking = json.loads(run_main("whatif", "host.log", "--json", cwd=tmp_path).stdout)
    assert diagnosis["health"]["state"] == "critical" and ranking["ranking"]
    assert diagnosis["runs"][0]["whatif"]["verdict"] == ranking["verdict"]
    assert ranking["verdict"].startswith("Fix first: a job passed its deadline.")
