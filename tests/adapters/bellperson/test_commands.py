"""The commands and outputs on bellperson's logs, alone and beside cuzk's."""

import json
import re
from datetime import timedelta
from functools import cache

import pytest

from gapscope.app.diagnosis import Request, diagnose_log
from gapscope.app.fleet import rank_fleet, summarise_host
from gapscope.model.health import State
from gapscope.remote.pull import lines
from gapscope.render import verdict
from gapscope.render.html.report import render_report
from gapscope.render.tables import TABLE_NAMES, build_table
from gapscope.util.errors import GapscopeError
from tests.adapters.bellperson.host import FORMS, START, Host, Proof, window, winning
from tests.helpers import examined, load_text, only_run, recording, run_main
from tests.watch.following import assert_as_diagnosed, update, watched

STEADY = Host([Proof(n * 330) for n in range(3)])
LATE = Host([Proof(0), Proof(31), winning(200), window(700)], "0.22.0")


@pytest.fixture
def diagnose(tmp_path):
    def diagnose(text, name="run.log", **request):
        (path := tmp_path / name).write_text(text)
        return diagnose_log([path], Request(keep_text=True, **request))

    return diagnose


def test_the_report_uses_none_of_cuzks_words(diagnose):
    page = re.sub(r"<(script|style).*?</\1>", "", render_report(diagnose(LATE.log())), flags=re.S)
    text = re.sub(r"<[^>]*>", " ", page)
    assert "No proof held the GPU for at least" in text
    assert re.findall(r"(?i)partition|gpu_ms|a/b/c|CPU prep|TIMELINE,|upload", text) == []


def test_the_verdict_says_nothing_of_workers_or_partitions(tmp_path):
    (log := tmp_path / "run.log").write_text(Host([Proof(0), Proof(31), window(700, batches=2)]).log())
    text = run_main("diagnose", log, "--verbose", "--no-report").stdout
    assert "window-post-1 batch 0" in text
    assert re.findall(r"(?i)worker|partition", text.replace(str(tmp_path), "")) == []


def test_a_file_with_both_provers_gives_both(diagnose):
    theirs, ours = recording("release-pinned").splitlines(True), LATE.log().splitlines(True)
    mixed = diagnose("".join(line + (ours.pop(0) if ours else "") for line in theirs) + "".join(ours))
    assert [(run.analysis.setup.prover, len(run.analysis.calls)) for run in mixed.runs] == [
        ("cuzk", 30),
        ("bellperson", 4),
    ]
    assert len(mixed.caveats) == 1
    for name in set(TABLE_NAMES) - {"events", "incidents"}:
        assert set(build_table(name, mixed)["run"]) == {1, 2}


@cache
def jobs_in(text):
    (run,) = load_text(text)._diagnosis.runs
    return run.jobs.drop("start_seq").to_dicts()


@pytest.mark.parametrize("form", ["text", "broken-json", "curio"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda line: f"Mar 13 10:00:00 rig lotus-worker[7]: {line}",
        lambda line: json.dumps({"log": line + "\n", "stream": "stderr", "time": "2026-03-13T10:00:00.1Z"}),
        lambda line: json.dumps({"_PID": "7", "MESSAGE": line}),
        lambda line: f"2026-03-13T10:00:00.123456789Z stderr F {line}",
    ],
    ids=["syslog", "docker", "journal-json", "cri"],
)
def test_wrapped_lines_read_alike(form, wrap):
    text = STEADY.log(form)
    assert jobs_in("".join(wrap(line) + "\n" for line in text.splitlines())) == jobs_in(text)


def test_two_processes_in_a_journal_are_two_runs():
    both = [
        (line, pid)
        for pid, host in ((7, STEADY), (8, Host([window(50), window(400)])))
        for line in host.log().splitlines()
    ]
    text = "".join(
        f"Mar 13 10:00:00 rig lotus[{pid}]: {line}\n" for line, pid in sorted(both, key=lambda b: b[0][:23])
    )
    assert [len(run["jobs"]) for run in load_text(text).to_dict()["runs"]] == [3, 2]


@pytest.mark.parametrize("form", FORMS)
def test_fetch_keeps_every_line(form):
    assert all(lines.matches(lines.USEFUL, line.encode()) for line in LATE.log(form).splitlines())


def test_fetch_leaves_the_bellperson_lines_of_a_cuzk_log():
    line = b"2026-03-13T10:00:00.000001Z  INFO bellperson::groth16::prover::supraseal: starting proof timer"
    assert not lines.matches(lines.USEFUL, line)


@pytest.mark.parametrize(
    ("host", "problems"),
    [(STEADY, []), (LATE, ["deadline"]), (Host([Proof(fault="no-card")]), ["no-gpu"])],
)
def test_check_warns_of_a_late_post_and_a_missing_card(diagnose, host, problems):
    assert [each.id for each in diagnose(host.log()).health.problems] == problems


def test_a_fleet_compares_a_host_only_with_its_provers_others(diagnose):
    logs = [STEADY.log(), STEADY.log("json"), LATE.log(), recording("release-pinned")]
    fleet = rank_fleet([summarise_host(diagnose(log, f"{n}.log"), None) for n, log in enumerate(logs)], [])
    hosts = {host.name[-5]: host for host in fleet.hosts}
    assert (hosts["2"].rank, hosts["3"].differs) == (1, ())
    assert hosts["0"].lost_ms == pytest.approx(hosts["0"].window_ms - STEADY.held_s * 1000, abs=10)


def test_samples_bound_the_kernels_and_a_trace_measures_them(diagnose, tmp_path):
    (samples := tmp_path / "smi.csv").write_text(
        "timestamp, index, utilization.gpu [%]\n"
        + "".join(
            f"{START + timedelta(seconds=at):%Y/%m/%d %H:%M:%S}.000, 0, "
            f"{40 * any(start <= at < end for start, end in STEADY.held)} %\n"
            for at in range(int(STEADY.now))
        )
    )
    assert "26% busy, counting copies too, so the card computed no more" in verdict.losses(
        diagnose(STEADY.log(), samples=(samples,)).main_run
    )
    (activity := tmp_path / "gpu.csv").write_text(
        "start_us,end_us,gpu,kind,name,bytes,host_memory\n"
        + "".join(f"{start * 1e6:.0f},{(start + end) * 5e5:.0f},0,kernel,k,,\n" for start, end in STEADY.held)
    )
    causes = diagnose(STEADY.log(), activity=activity).main_run.analysis.causes
    assert (causes["compute"].ms, causes["locked_work"].ms) == pytest.approx(
        [STEADY.held_s * 500] * 2, rel=0.01
    )


@pytest.mark.parametrize("debug", [True, False])
def test_a_watch_of_several_hours_adds_up_to_the_diagnosis(debug, tmp_path):
    host = Host([*(Proof(n * 290) for n in range(36)), winning(200), window(5000)])
    text, log = host.log(debug=debug).encode(), watched()
    size = len(text) // 9 + 1
    for start in range(0, len(text), size):
        assert update(log, text[start : start + size], after_s=host.now / 9).state != State.UNKNOWN
    assert update(log, after_s=60).state == State.OK
    assert_as_diagnosed(log.snapshot.totals, text, tmp_path)


def test_time_in_which_lines_were_dropped_is_unknown():
    text = STEADY.log()
    first, last = text.index("2026-03-13T10:05:30"), text.index("2026-03-13T10:11:00")
    run = only_run(text[:first] + "systemd-journald[1]: Suppressed 40 messages from lotus\n" + text[last:])
    assert run["gpus"][0]["causes"]["unattributed"]["ms"] > 330_000
    assert run["gpus"][0]["causes"]["no_work"]["ms"] == 0


def test_whatif_says_that_it_has_no_model(diagnose):
    assert diagnose(STEADY.log()).main_run.advice is None
    run = examined(STEADY.log()).main_run
    with pytest.raises(GapscopeError, match="no model of bellperson"):
        run.adapter.predict(run.analysis, None)
