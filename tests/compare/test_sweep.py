"""Three runs or more: the table, the ranking, the gate, and the same from Python."""

import json
import lzma
import re
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from functools import cache

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

import gapscope as package
from gapscope.app.compare import compare, judge_gate, measure_side, sweep_of
from gapscope.app.compare.statistics import (
    block_edges,
    confidence_among,
    estimate_rate,
    minutes_to_tell,
    share_bounds,
)
from gapscope.render.sweep import sweep_text
from tests.daemon import EPOCH, Job, porep_jobs, simulate
from tests.helpers import ROOT, grep, recording, run_main, shared_logs  # noqa: F401
from tests.render.html.conftest import browser, tabs, visit  # noqa: F401
from tests.whatif import runs
from tests.whatif.command import gapscope
from tests.whatif.runs import log

SWEEP = ROOT / "fixtures" / "sweep"
NAMES = ["g1-s4", "g2-s2", "g2-s4", "g2-s12"]
HUNG = ROOT / "fixtures" / "cases" / "hung.log.xz"
ONE_WORKER = ROOT / "fixtures" / "engine" / "one-worker.log.xz"


def data(*arguments):
    return json.loads(gapscope("compare", *arguments, "--json").output)


def text_of(path):
    return lzma.decompress(path.read_bytes()).decode()


@cache
def swept():
    return package.compare(SWEEP)


def side(name, run):
    return measure_side(name, run.analysis, run.incidents)


def test_a_folder_gives_a_row_for_each_run_with_only_the_settings_that_differ():
    result = swept().to_dict()
    assert [run["name"] for run in result["runs"]] == [str(SWEEP / f"{name}.log.xz") for name in NAMES]
    assert result["varied"] == ["workers a GPU", "synthesis workers"]
    assert [run["settings"]["synthesis workers"] for run in result["runs"]] == ["4", "2", "4", "12"]
    assert [run["standing"] for run in result["runs"]] == ["slower", "slower", "tied", "best"]
    assert [run["minutes_to_tell"] is not None for run in result["runs"]] == [False, False, True, False]
    for run in result["runs"]:
        assert run["seconds_per_proof"] == pytest.approx(run["elapsed_ms"] / 3000, rel=0.05)
        assert run["low_seconds_per_proof"] < run["seconds_per_proof"] < run["high_seconds_per_proof"]
    assert "compute" not in result["moved"]["causes"]
    assert all(change < -2 for change in result["moved"]["causes"]["barrier_wait"][1:])


def test_the_terminal_and_markdown_keep_the_order_given():
    logs = [SWEEP / f"{name}.log.xz" for name in reversed(NAMES)]
    done = gapscope("compare", *logs)
    assert done.output.startswith("Best: g2-s12, at 5.32 s a proof.")
    assert "g2-s4 cannot be told from g2-s12" in done.words
    assert re.search(r"^4 +g1-s4 +1 +4 +10\.04 ± 0\.63 +\+89% \(.*\) +slower", done.output, re.MULTILINE)
    html = MarkdownIt("commonmark").enable("table").render(gapscope("compare", *logs, "--markdown").output)
    assert html.partition("</table>")[0].count("<tr>") == 5


@pytest.mark.parametrize("width", [60, 80, 110])
def test_a_narrow_terminal_breaks_no_row_and_loses_no_setting(width):
    lines = sweep_text(swept()._sweep, width).splitlines()
    assert any(re.fullmatch(r"4 +g2-s12 .*5\.32 ± 0\.63 +-47%.* best", line) for line in lines)
    assert any(re.search(r"synthesis workers +(s a proof|4 +2 +4 +12)", line) for line in lines)


def test_two_logs_have_runs_too_and_a_side_effect_is_no_setting():
    result = data(log("release-pageable"), log("release-pinned"))
    assert [run["seconds_per_proof"] for run in result["runs"]] == [
        result["seconds_per_proof"][key] for key in ("before", "after")
    ]
    assert (result["varied"], result["settings"]) == ([], [])
    assert result["side_effects"] == [{"name": "pinned uploads", "before": "0%", "after": "100%"}]


def test_a_folder_of_one_hosts_rotations_is_one_log(tmp_path):
    (tmp_path / "cuzk.log.1").write_text(simulate(jobs=porep_jobs(3), pinned=lambda call: False).text)
    (tmp_path / "cuzk.log").write_text(simulate(jobs=porep_jobs(3), epoch=EPOCH + timedelta(hours=1)).text)
    result = data(tmp_path)
    assert [result[key]["name"] for key in ("before", "after")] == [f"{tmp_path}, run {n}" for n in (1, 2)]


def test_runs_saved_from_one_hosts_journal_are_a_sweep_in_files_or_in_folders(tmp_path):
    for name in NAMES[1:]:
        lines = text_of(SWEEP / f"{name}.log.xz").splitlines(keepends=True)
        journal = "".join(f"Dec 29 16:30:00 gpu1 cuzk-daemon[7]: {line}" for line in lines)
        for path in (tmp_path / "files" / f"{name}.log", tmp_path / "folders" / name / "cuzk.log"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(journal)
    for folder in ("files", "folders"):
        assert repr(package.compare(tmp_path / folder)).startswith("Best: g2-s12, at 5.32 s")


def restarts(*jobs):
    return "".join(
        simulate(jobs=porep_jobs(count), epoch=EPOCH + timedelta(hours=hour)).text
        for hour, count in enumerate(jobs)
    )


def test_the_latest_run_with_enough_calls_is_compared_and_all_runs_takes_each(tmp_path):
    (path := tmp_path / "host.log").write_text(restarts(5, 1, 3, 1))
    assert [run["run"] for run in data(path)["runs"]] == [1, 3]
    assert data(ONE_WORKER, path)["after"]["run"] == 3
    assert [run["calls"] for run in data(path, "--all-runs")["runs"]] == [50, 10, 30, 10]
    assert re.search(r"^3 +run 3 ", repr(package.compare(path, all_runs=True)), re.MULTILINE)


def test_a_run_that_then_hung_leads_the_output_and_is_never_better_or_best():
    assert gapscope("compare", ONE_WORKER, HUNG).output.startswith("Stall in the after run: ")
    result = data(ONE_WORKER, HUNG)
    assert result["high_change_share"] < 0 and result["verdict"] == "worse"
    assert data(ONE_WORKER, HUNG, "--until", "110s")["verdict"] != "better"

    hung, slow = side("hung", runs.case_run("hung")), side("slow", runs.engine("one-worker"))
    slower = side("slower", runs.engine("budget-tight"))
    sweep = sweep_of([hung, slow, slower])
    assert [entry.standing for entry in sweep.entries][:2] == ["sick", "best"]
    assert sweep_text(sweep).startswith("Stall in hung: ")
    assert compare(replace(slow, incidents=hung.incidents), hung).verdict == "not comparable"


def test_a_hang_before_a_restart_counts_unless_the_settings_changed(tmp_path):
    later = EPOCH + timedelta(hours=5)
    for workers, verdict in ((18, "worse"), (16, "better")):
        restarted = simulate(jobs=porep_jobs(6), epoch=later, slots=workers).text
        (path := tmp_path / f"{workers}.log").write_text(text_of(HUNG) + restarted)
        assert data(ONE_WORKER, path)["verdict"] == verdict


@pytest.mark.parametrize(("slots", "is_sick"), [((12, 14, 16), False), ((16, 16, 16), True)])
def test_a_trial_that_is_ended_with_work_in_hand_is_not_sick_but_a_repeated_kill_is(tmp_path, slots, is_sick):
    texts = (
        simulate(jobs=porep_jobs(6), epoch=EPOCH + timedelta(hours=hour), slots=count).text.splitlines(True)
        for hour, count in enumerate(slots)
    )
    (path := tmp_path / "host.log").write_text(
        "".join(line for text in texts for line in text[: len(text) // 2])
    )
    first, *_ = data(path, "--all-runs")["runs"]
    assert [incident["finding"] for incident in first["incidents"]] == ["killed"]
    assert (first["standing"] == "sick") is is_sick
    assert (data(ONE_WORKER, path)["verdict"] == "worse") is is_sick


def test_different_work_is_ranked_only_within_its_group():
    names = ("release-pageable", "full-size-pageable", "release-pinned", "full-size-pinned")
    sweep = sweep_of([side(name, runs.recorded(name)) for name in names])
    assert [entry.group for entry in sweep.entries] == [0, 1, 0, 1]
    assert [entry.against_first and entry.against_first.before.name for entry in sweep.entries] == [
        None,
        None,
        *names[:2],
    ]
    assert compare(sweep.entries[1].side, sweep.entries[0].side).verdict == "not comparable"
    assert judge_gate(sweep, 1000).outcome == "failed"


def test_many_small_proofs_among_large_ones_are_the_same_work_and_move_no_phase():
    posts = [Job(f"wpost-1000-{n}", None, 9000 * n, "winning-post", scale=0.02) for n in range(1, 13)]
    plain, mixed = (side("log", runs.simulated(jobs=porep_jobs(4) + more)) for more in ([], posts))
    comparison = compare(plain, mixed)
    assert comparison.verdict == "within noise"
    assert not next(row for row in comparison.phases if row.name == "h_msm").is_clear


def test_more_gpus_do_not_seem_to_compute_less():
    one, two = (side(name, runs.engine(name)) for name in ("cold-default", "two-gpus-default"))
    comparison = compare(one, two)
    computing = next(row for row in comparison.causes if row.name == "compute")
    assert comparison.verdict == "better" and not computing.is_clear
    assert sum(row.difference.after for row in comparison.causes) == pytest.approx(2 * comparison.total.after)
    assert "compute" not in [each.name for each in sweep_of([one, two, one]).causes]
    alike = compare(two, two)
    assert sum(row.difference.after for row in alike.causes) == pytest.approx(alike.total.after)


def noisy_run(rng, mean, calls):
    """Calls of a second each, on a host that drifts as much as is assumed."""
    edges, drift = block_edges(calls), max(0.03 * (60 / calls) ** 0.5, 0.005)
    values = rng.normal(mean * rng.normal(1, drift), 0.3, calls)
    return estimate_rate(np.add.reduceat(values, edges[:-1]), np.diff(edges) * 1.0, 1000 * calls)


def test_among_eight_equal_runs_the_best_is_seldom_told_from_any():
    rng, alarms = np.random.default_rng(1), {0.95: 0, confidence_among([8]): 0}
    for _ in range(200):
        best, *others = sorted(noisy_run(rng, 1, 60) for _ in range(8))
        for confidence in alarms:
            alarms[confidence] += any(share_bounds(best, other, confidence)[0] > 0 for other in others)
    plain, allowing = alarms.values()
    assert allowing <= 14 < 50 < plain


def test_runs_as_long_as_advised_mostly_tell():
    rng = np.random.default_rng(2)
    short = noisy_run(rng, 1, 60)
    minutes = minutes_to_tell([(short, 60_000), (short, 60_000)], 0.06, 0.95)
    told = [
        share_bounds(*(noisy_run(rng, mean, 60 * minutes) for mean in (1, 1.06)))[0] > 0 for _ in range(200)
    ]
    assert 0.7 < np.mean(told) < 0.97
    assert minutes_to_tell([(short, 60_000), (short, 60_000)], 0.01, 0.95) is None


def test_the_gate_holds_every_run_against_the_first():
    slowest, *_, fastest = sides = [entry.side for entry in swept()._sweep.entries]
    assert judge_gate(sweep_of(sides), 5).outcome == "passed"
    gate = judge_gate(sweep_of([fastest, slowest, sides[2]]), 5)
    assert not gate.passed and gate.reason.startswith("g1-s4 against g2-s12: 88.7% slower")


def test_a_run_with_nothing_to_measure_is_named_and_fails_the_gate(tmp_path):
    (dead := tmp_path / "dead.log").write_text(recording("release-pinned").partition("TIMELINE")[0])
    done = gapscope("compare", log("release-pinned"), dead, log("release-pinned"), "--fail-if-slower", 50)
    assert done.status == 1 and "Warning: Left out" in done.words and "release-pinned.log (2)" in done.words

    for name in ("a.log", "b.log"):
        (tmp_path / name).write_text(recording("release-pinned"))
    dead.write_text("")
    assert [each["name"] for each in data(tmp_path)["left_out"]] == [str(dead)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--split", "half"], "one run of one log"),
        (["--after-run", 1], "there are 4 logs"),
        (["--gpu", 5], "no call ran on GPU 5"),
        (["-o", "sweep.jpg"], ".png, .svg or .pdf"),
        ([ROOT / "README.md"], "README.md"),
    ],
)
def test_bad_input(flags, message):
    done = gapscope("compare", SWEEP, *flags)
    assert (done.status, done.output) == (1, "") and message in done.error


def test_one_log_with_no_clock_makes_all_go_by_the_lock():
    clockless = runs.analysed(grep(recording("release-pageable"), "CUZK_TIMING"))
    names = ("release-pinned", "release-pageable")
    sweep = sweep_of([side("grep", clockless), *(side(name, runs.recorded(name)) for name in names)])
    assert [entry.side.total.value for entry in sweep.entries] == pytest.approx(
        [0.587, 0.40, 0.587], abs=0.02
    )
    assert "s a call under the lock" in sweep_text(sweep)


def with_fields(folder, name, bucket_ms, chunks):
    fields = rf"\g<0> chunks={chunks}\nCUZK_TIMING: gpu_tid=0 bucket_sum_ms={bucket_ms}"
    (path := folder / name).write_text(re.sub(r" batch_add_ms=\d+", fields, recording("release-pinned")))
    return path


def test_a_users_fields_are_compared_even_if_the_first_run_lacks_them(tmp_path):
    old, new = with_fields(tmp_path, "old.log", 40, 64), with_fields(tmp_path, "new.log", 27.5, 65)
    fields = data(old, new)["fields"]
    assert {name: (each["change"], each["is_clear"]) for name, each in fields.items()} == {
        "bucket_sum_ms": (-12.5, True),
        "chunks": (1, True),
    }
    assert gapscope("compare", old, new, "-o", tmp_path / "pair.html").status == 0
    assert "bucket_sum_ms" in (tmp_path / "pair.html").read_text()
    assert re.search(
        "Only the after run has .*bucket_sum_ms 27.5", gapscope("compare", log("release-pinned"), new).words
    )
    sweep = package.compare([log("release-pinned"), old, new])
    assert re.search(r"^bucket_sum_ms +\? +40\.0 +-12\.5$", repr(sweep), re.MULTILINE)
    assert sweep.to_polars()["bucket_sum_ms"].to_list() == [None, 40, 27.5]


def test_a_field_renamed_by_the_change_is_read_with_an_alias(tmp_path):
    (renamed := tmp_path / "new.log").write_text(
        recording("release-pinned").replace("batch_add_ms", "adds_ms")
    )
    logs = log("release-pinned"), renamed
    assert "--alias adds_ms=batch_add_ms" in " ".join(run_main("compare", *logs).stderr.split())
    assert data(*logs, "--alias", "adds_ms=batch_add_ms")["phases"]["batch_add"]["change"] == 0


def test_the_figure_and_the_page(visit, tmp_path):  # noqa: F811
    (marked := tmp_path / "<img src=x>$a$.log").write_text(text_of(SWEEP / "g2-s12.log.xz"))
    logs = [SWEEP / "g1-s4.log.xz", SWEEP / "g2-s2.log.xz", marked]
    for name in ("sweep.svg", "sweep.html"):
        assert gapscope("compare", *logs, "-o", tmp_path / name).status == 0
    figure = (tmp_path / "sweep.svg").read_text()
    assert "&lt;img src=x&gt;$a$" in figure and "5.3 s, the best" in figure
    page = visit((tmp_path / "sweep.html").read_text(), width=360)
    assert page.locator("img").count() == 0 and "<img src=x>$a$" in page.inner_text("h1")
    assert page.locator("table").first.locator("tbody tr").count() == 3
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_notebook_gets_a_row_for_each_run_a_figure_and_the_text():
    table = swept().to_pandas()
    assert table["synthesis workers"].tolist() == [4, 2, 4, 12]
    assert table.filter(like="_gpu_s").sum(axis=1).tolist() == pytest.approx(
        table["seconds_per_proof"].tolist()
    )
    assert repr(swept()).startswith("Best: g2-s12")
    assert swept().plot().axes[0].get_title() == "Best: g2-s12, at 5.32 s a proof"
    own = Figure()
    assert swept().plot(ax=own.subplots()) is own


def test_importing_gapscope_loads_no_heavy_library():
    program = "import sys, gapscope; print(*{'polars', 'numpy', 'matplotlib', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_a_diagnosis_has_each_runs_name_and_settings(tmp_path):
    (path := tmp_path / "host.log").write_text(
        text_of(SWEEP / "g1-s4.log.xz") + text_of(SWEEP / "g2-s12.log.xz")
    )
    diagnosis = package.load(path)
    table = diagnosis.to_polars("runs")
    assert table["run", "name", "workers a GPU"].rows() == [(1, str(path), 1), (2, str(path), 2)]
    described = diagnosis.to_dict(partitions=False)["runs"]
    assert [run["settings"]["synthesis workers"] for run in described] == ["4", "12"]
