"""Advice that is followed to the letter: it has its values, fits the host, and is not given twice."""

import gzip
import json
import lzma
import re

import pytest

from gapscope.adapters import adapt
from gapscope.adapters.cuzk import remedies
from gapscope.evidence.config import read_config
from gapscope.evidence.hostfacts import HostFacts
from gapscope.evidence.sources import Evidence
from gapscope.model.actions import action_types
from gapscope.model.change import Change
from tests.helpers import ROOT, recording
from tests.whatif.command import gapscope
from tests.whatif.runs import analysed, ask, case, case_run, diagnosed, engine, unranked

ENGINE, TUTORIAL = ROOT / "fixtures/engine", ROOT / "fixtures/tutorial"


def values(step):
    return {each.name: each.value for each in step.settings}


def problems(tmp_path, text, **facts):
    (tmp_path / "cuzk.toml").write_text(text)
    evidence = Evidence(config=read_config(tmp_path / "cuzk.toml"), facts=HostFacts("rig", **facts))
    (adapter,) = adapt(engine("budget-tight").adapter.log.events, evidence)
    return adapter.config_problems()


def test_no_remedy_takes_a_key_without_its_value():
    assert [name for name, each in action_types().items() if "{key}" in each.text] == []


def test_a_budget_is_advised_with_the_ram_that_it_needs():
    finding = next(f for f in unranked(engine("budget-tight")).found if f.id == "starved-memory-budget")
    gib = int(values(finding.remedies[0])["memory.total_budget"].removesuffix("GiB"))
    assert gib > 150 and f"{gib + 5} GiB of RAM" in finding.remedies[0].text


def test_synthesis_workers_get_a_value_even_where_the_pace_is_unknown():
    few, many = engine("synth-4").adapter, engine("cold-default").adapter
    key, unknown = "pipeline.max_parallel_synthesis", float("nan")
    assert values(*remedies.more_syntheses(few.stitched, few.host, unknown)) == {key: 6}
    assert values(*remedies.fewer_syntheses(many.stitched, many.host, unknown, "helps")) == {key: 12}
    assert values(*remedies.fewer_syntheses(many.stitched, many.host, 14.2, "helps")) == {key: 15}
    assert remedies.fewer_syntheses(few.stitched, few.host, 14.2, "helps") == []


def test_a_build_whose_budget_is_its_only_limit_gets_a_size():
    line = "2026-03-13T10:00:00.000000Z  INFO cuzk_core::engine: memory budget initialized"
    text = re.sub(r".*(synth_worker_count|partition_workers).*\n", "", recording("ntth-pageable"))
    first, _, rest = text.partition("\n")
    run = analysed(f"{first}\n{line} total_budget_gib=300\n{rest}")
    was = remedies.syntheses_at_once(run.adapter.stitched)
    prediction = ask(run, Change(synthesis_workers=was - 2)).prediction
    assert values(prediction) == {"memory.total_budget": "272GiB"}


def test_under_a_containers_limit_more_workers_come_with_a_budget_that_fits():
    advice = engine("synth-4", ram_gib=400.0).advice  # its budget is 500 GiB
    assert values(advice) == {"pipeline.max_parallel_synthesis": 14, "memory.total_budget": "395GiB"}


def test_workers_that_the_limit_cannot_hold_are_not_advised():
    run = engine("synth-4", ram_gib=128.0)
    assert values(run.advice) == {"memory.total_budget": "123GiB"}
    assert "GiB of RAM" in run.advice.verdict
    assert "expect less" in " ".join(ask(run, Change(synthesis_workers=18)).prediction.notes)


def test_where_the_log_gives_no_budget_the_ram_bounds_the_workers():
    lines = lzma.decompress((ENGINE / "synth-4.log.xz").read_bytes()).decode().splitlines(keepends=True)
    advice = analysed("".join(lines[60:]), Evidence(facts=HostFacts("rig", ram_gib=128.0))).advice
    assert advice.first_fix is None and re.search(r"Hardware would: have \d+ GiB of RAM", advice.verdict)


def test_turning_the_pacer_off_comes_with_a_budget_that_fits():
    advice = engine("pacer-starved", ram_gib=400.0).advice
    assert values(advice) == {"pipeline.max_gpu_queue_depth": 0, "memory.total_budget": "395GiB"}
    assert "may lessen that gain" in advice.verdict


def test_an_upgrade_comes_with_a_fixed_budget_where_the_ram_is_known():
    events = case_run("whole-lock").adapter.log.events
    (adapter,) = adapt(events, Evidence(facts=HostFacts("rig", ram_gib=400.0)))
    prediction = ask(diagnosed(adapter), Change(upgrade=True)).prediction
    assert values(prediction)["memory.total_budget"] == "395GiB"


def test_a_budget_near_the_ram_is_automatic_only_if_the_file_says_so(tmp_path):
    (tmp_path / "cuzk.toml").write_text("")
    evidence = Evidence(config=read_config(tmp_path / "cuzk.toml"), facts=HostFacts("rig", ram_gib=155.0))
    (adapter,) = adapt(engine("budget-tight").adapter.log.events, evidence)
    assert "is automatic" in ask(diagnosed(adapter), Change(memory_budget_gib=360)).prediction.how
    prediction = ask(engine("budget-tight", ram_gib=155.0), Change(memory_budget_gib=360)).prediction
    assert values(prediction) == {"memory.total_budget": "360GiB"}


def test_a_file_that_the_run_did_not_start_with_is_pointed_out(tmp_path):
    ((sentence, _),) = problems(tmp_path, 'memory.total_budget = "400GiB"')
    assert "the daemon ran with 150 GiB" in sentence
    # Ten workers ran, since the budget holds no more.
    assert problems(tmp_path, 'memory.total_budget = "150GiB"\npipeline.max_parallel_synthesis = 18') == []
    corrections = [each for _, each in problems(tmp_path, 'memory.total_budget = "400GiB"', ram_gib=200.0)]
    assert [each.value for each in corrections if each] == ["195GiB"]


def test_no_finding_sells_hardware_to_a_failing_host():
    found = case("oom").main_run.findings.found
    assert found and [each for f in found for each in f.remedies if each.takes == "hardware"] == []
    ranking = json.loads(gapscope("whatif", ENGINE / "post-overwrite.log.xz", "--json").output)
    assert not any(each["is_purchase"] for each in (*ranking["ranking"], *ranking["unranked"]))


@pytest.mark.parametrize("lines", [40, 700])
def test_a_restart_that_is_too_young_to_judge_is_told(tmp_path, lines):
    slow, restarted = (
        gzip.decompress((TUTORIAL / f"{n}.log.gz").read_bytes()) for n in ("slow", "restarted")
    )
    (log := tmp_path / "rig.log").write_bytes(slow + b"".join(restarted.splitlines(True)[:lines]))
    words = gapscope("diagnose", log, "--no-report").words
    assert "Too few calls to judge the restart at 16:33 UTC (synthesis workers 4 to 18)" in words
    assert "restarted since" in gapscope("whatif", log, "--gpu-workers", 3).words


def test_each_kind_has_its_pace_and_together_they_fill_the_run():
    log = ENGINE / "post-overwrite.log.xz"
    (run,) = json.loads(gapscope("diagnose", log, "--json", "--no-partitions").output)["runs"]
    paces = run["pace_by_kind"]
    assert [each["proof_kind"] for each in paces] == ["porep-c2", "winning-post"]
    total_ms = 1000 * sum(each["proofs"] * each["seconds_per_proof"] for each in paces)
    assert total_ms == pytest.approx(run["gpus"][0]["window_ms"], rel=1e-3)
    assert re.search(r"winning-post 3 \d+ ms \d+ ms", gapscope("diagnose", log, "-v", "--no-report").words)


def test_a_price_is_not_ignored_for_a_log_of_one_day():
    words = gapscope("diagnose", ENGINE / "synth-4.log.xz", "--no-report", "--cost-per-hour", 3.6).words
    assert "Cost a proof" in words and "0.0850" in words
    assert not re.search(r"\b(\d+)-\1%", words)
