"""Swapped lines, damaged numbers, daemons side by side and crash loops."""

import itertools
import random
import re
from datetime import datetime
from functools import cache

import pytest

from gapscope.app.diagnosis import Request, diagnose_log
from tests.helpers import grep, load_text, recording, truth
from tests.logs.texts import PLAIN, drawn, moved, seeded, write
from tests.whatif.runs import analysed, cause_shares, recorded


def text_of(lines):
    return "".join(f"{line}\n" for line in lines)


@cache
def outline(text):
    analysis = analysed(text).analysis
    keys = ("job_id", "partition", "gpu", "worker", "gpu_total_ms", "synth_ms", "pickup_at_ms")
    rows = sorted(map(str, analysis.logged.select(keys).rows()))
    causes = [{name: round(each.ms) for name, each in gpu.causes.items()} for gpu in analysis.gpus]
    return rows, causes, analysis.proofs


def millisecond(line):
    if line.startswith("TIMELINE"):
        return int(line.split(",")[1])
    if line[0].isdigit():
        return (datetime.fromisoformat(line[:26]) - datetime(2026, 12, 25, 5, 30)).total_seconds() // 0.001
    return object()


@seeded(4)
def test_the_order_within_a_millisecond_does_not_matter(seed):
    rng, lines = drawn(seed)
    groups = [list(group) for _, group in itertools.groupby(lines, millisecond)]
    swapped = [
        line for group in groups for line in (rng.sample(group, len(group)) if seed % 2 else group[::-1])
    ]
    assert outline(text_of(swapped)) == outline(text_of(lines))


@pytest.mark.parametrize(
    ("keep", "field"),
    [
        ("", "GPU_START.*worker="),
        ("TIMELINE|CUZK_", "GPU_END.*worker="),
        ("", r"gpu_worker\{worker_id=\d gpu="),
        ("", "worker started.* gpu="),
        ("", r"gpus=\["),
    ],
)
def test_a_damaged_number_makes_no_worker_and_no_gpu(keep, field):
    text = grep(recording("release-pinned"), keep)
    assert outline(re.sub(f"({field})", r"\g<1>7", text, count=1)) == outline(text)


@pytest.mark.parametrize("name", ["release-starved", "narrow-2workers"])
def test_lines_cut_by_a_pager_make_no_gpu(name):
    lines = [f"Mar 13 10:00:01 rig cuzk[4100]: {line}" for line in recording(name).splitlines()]
    cut = analysed(text_of(line[:119] + ">" * (len(line) > 119) for line in lines)).analysis
    assert (len(cut.gpus), cut.setup.dialect) == (1, recorded(name).analysis.setup.dialect)


def test_daemons_side_by_side_are_runs_of_their_own_and_no_crash_loop():
    logs = [moved(PLAIN[first:], who) for who, first in enumerate((0, 0, 0, 0, 300))]
    logs = [[f"cuzk-{who} | {line}" for line in lines] for who, lines in enumerate(logs)]
    lines = [line for turn in itertools.zip_longest(*logs) for line in turn if line]
    runs = load_text(text_of(lines))._diagnosis.runs
    late_calls = len(analysed(text_of(PLAIN[300:])).analysis.calls)
    assert [len(run.analysis.calls) for run in runs] == [30] * 4 + [late_calls]
    assert [run.incidents for run in runs] == [[]] * 5


def test_a_verdict_leaves_out_most_runs_of_a_crash_loop(tmp_path):
    lines = [line for start in range(30) for line in moved(PLAIN[: 200 if start == 7 else 66], 60 * start)]
    diagnosis = diagnose_log([write(tmp_path / "loop.log", lines)], Request(every_run=False))
    assert [run.analysis.run.number for run in diagnosis.runs] == [8, 27, 28, 29, 30]
    assert diagnosis.main_run.analysis.run.number == 8
    assert "Left out 25 of the 30 runs" in diagnosis.caveats[0]
    assert [each.finding for each in diagnosis.incidents if each.finding != "killed"] == ["crash-loop"]


@pytest.mark.parametrize("name", ["release-pinned", "prestage-2workers", "two-gpus"])
@pytest.mark.parametrize("seed", [0, 1])
def test_lines_with_no_clock_may_swap_within_a_millisecond_too(name, seed):
    timed = zip(recording(name).splitlines(keepends=True), truth(name)["line_times_us"], strict=True)
    groups = [
        [line for line, _ in group] for _, group in itertools.groupby(timed, lambda each: each[1] // 1000)
    ]
    rng = random.Random(seed)
    swapped = "".join(
        line for group in groups for line in (rng.sample(group, len(group)) if seed else group[::-1])
    )
    assert cause_shares(analysed(swapped)) == pytest.approx(cause_shares(recorded(name)), abs=0.1)
