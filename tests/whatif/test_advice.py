"""One piece of advice, which obeys the log and the host, in every output."""

import html
import io
import lzma
import re

import pytest
from rich.console import Console

from gapscope.adapters.cuzk import remedies
from gapscope.adapters.cuzk.host import Host, Link
from gapscope.evidence.hostfacts import GpuFacts
from gapscope.model.actions import Setting
from gapscope.model.change import Change
from gapscope.render.diagnosis import print_verdict, render_markdown
from gapscope.render.html import render_report
from gapscope.render.json_report import diagnosis_data
from tests.helpers import ROOT
from tests.whatif.runs import analysed, ask, case, case_run, engine


def advised(run):
    """Every sentence that tells the operator what to do."""
    texts = [remedy.text for finding in run.findings.found for remedy in finding.remedies]
    return " ".join([run.advice.verdict, *texts, *(each.how for each in run.advice.fixes)])


def remedies_of(run, finding_id):
    return next(finding.remedies for finding in run.findings.found if finding.id == finding_id)


def hardware(run):
    return {each.id: each for each in run.advice.purchases}


def test_a_host_short_of_cores_is_told_to_get_cores():
    run = case_run("cpu-starved")
    assert run.advice.first_fix is None
    assert "get 32 cores" in run.advice.verdict
    assert [each.action for each in remedies_of(run, "starved-synthesis")] == ["cores"]
    assert "MaxPending" not in advised(run)
    assert hardware(run)["gpus"].is_ruled_out and hardware(run)["ram"].is_ruled_out
    more_workers = ask(run, Change(synthesis_workers=32)).prediction
    assert more_workers.gain_share < 0.1  # only the first syntheses, which precede the window
    assert "would run only 30" in more_workers.notes[0]


def test_a_card_with_pcie_4_is_promised_no_more_than_that_carries():
    run = case_run("r4090")
    assert "PCIe 4 x16" in run.advice.first_fix
    assert "PCIe 5" not in advised(run)
    assert float(run.advice.fixes[0].flags.removeprefix("--h2d-gbps ")) <= 25
    assert "PCIe 4 x16, carries about 25 GB/s" in ask(run, Change(h2d_gbps=50)).prediction.notes[0]


def test_one_upgrade_has_one_gain():
    run = case_run("whole-lock")
    upgrades = {r.text for finding in run.findings.found for r in finding.remedies if r.takes == "upgrade"}
    first = run.advice.fixes[0]
    assert upgrades == {f"{first.how} A replay predicts {first.gain}."}
    assert first.id == "upgrade" and first.gain_share == pytest.approx(0.5, abs=0.05)
    assert ask(run, Change(upgrade=True)).prediction.gain_share == first.gain_share


@pytest.mark.parametrize("name", ["cpu-starved", "whole-lock"])
def test_every_output_gives_the_same_advice_and_no_flag_as_a_setting(name):
    diagnosis, screen = case(name), io.StringIO()
    run = diagnosis.main_run
    print_verdict(Console(file=screen, width=900), diagnosis, verbose=True)
    (data,) = diagnosis_data(diagnosis, partitions=False)["runs"]
    remedy = run.findings.found[0].remedies[0].text
    page = html.unescape(render_report(diagnosis))
    for output in (screen.getvalue(), render_markdown(diagnosis).replace("\\", ""), page):
        assert run.advice.verdict in output and remedy in output
    assert (data["whatif"]["verdict"], data["findings"][0]["remedies"][0]["text"]) == (
        run.advice.verdict,
        remedy,
    )
    assert ask(case_run(name), Change()) == run.advice
    assert not re.search(r"--(?!skip-warmup)\w", advised(run))


def test_a_tight_budget_is_raised_only_as_far_as_the_ram_goes():
    unknown, roomy, full = (
        engine("budget-tight", **facts) for facts in ({}, {"ram_gib": 256}, {"ram_gib": 155})
    )
    assert "memory.total_budget" in unknown.advice.first_fix and "GiB of RAM" in unknown.advice.first_fix
    assert roomy.advice.settings == (Setting("memory", "total_budget", "251GiB"),)
    assert len(remedies_of(unknown, "starved-memory-budget")) == 1
    assert full.advice.first_fix is None
    assert "RAM from 155 GiB" in remedies_of(full, "starved-memory-budget")[0].text
    assert hardware(full)["ram"].further_gain_share > 0.3


def test_a_tight_budget_is_still_blamed_in_a_log_that_lacks_the_daemons_start():
    lines = lzma.decompress((ROOT / "fixtures/engine/budget-tight.log.xz").read_bytes()).decode().splitlines()
    run = analysed("\n".join(lines[len(lines) // 3 :]))
    assert run.advice.first_fix.startswith("Fix first: raise the memory budget by")


def test_more_synthesis_workers_than_the_budget_holds_gain_nothing():
    prediction = ask(engine("budget-tight"), Change(synthesis_workers=30)).prediction
    assert prediction.gains_nothing and "would run only 10" in prediction.notes[0]


@pytest.mark.parametrize(
    ("name", "finding", "setting"),
    [
        ("pacer-starved", "starved-pacer", "pipeline.max_gpu_queue_depth = 0"),
        ("synth-4", "starved-synthesis", "pipeline.max_parallel_synthesis = 1"),
        ("bursty", "no-work", "MaxPending"),
    ],
)
def test_the_first_fix_is_the_remedy_of_the_finding(name, finding, setting):
    run = engine(name)
    first = run.advice.fixes[0]
    assert setting in first.how
    assert remedies_of(run, finding)[0].text.startswith(first.how)


def test_the_search_comes_near_the_best_of_all_values():
    run = engine("synth-4")
    replay = run.adapter.predictor(run.analysis, 2000).replay
    best = min(replay.ratio(Change(synthesis_workers=count), "steady") for count in range(6, 19, 2))
    found = int(run.advice.fixes[0].flags.split()[-1])
    assert replay.ratio(Change(synthesis_workers=found), "steady") < best + 0.015


def test_a_card_that_the_daemon_was_not_given_is_a_setting_and_no_purchase():
    cards = (GpuFacts(0), GpuFacts(1))
    spare, hidden = (engine("slow-trim", gpus=cards, cuda_visible_devices=seen) for seen in (None, "0"))
    assert "gpus.devices = [0, 1]" in ask(spare, Change(gpus=2)).prediction.how
    assert "gpus" not in hardware(spare)
    assert ask(hidden, Change(gpus=2)).prediction.takes == "hardware"


@pytest.mark.parametrize(
    ("link", "card_generation", "better"),
    [
        (Link(4, 16), 4, None),
        (Link(3, 16), 4, Link(4, 16)),
        (Link(4, 16), 5, Link(5, 16)),
        (Link(5, 16), None, None),
    ],
)
def test_no_link_is_offered_that_the_card_cannot_use(link, card_generation, better):
    step = remedies.faster_link(Host(None, 0, None, None, None, link, None, card_generation, ()))
    assert (step and step[0]) == better
