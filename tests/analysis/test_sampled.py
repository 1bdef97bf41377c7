"""nvidia-smi's samples: placed on the run's clock, checked, and used to narrow the estimate."""

import gzip
import lzma
import re
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest

import gapscope
from gapscope.adapters.cuzk.estimate.fitting import _clock_effect
from gapscope.app.diagnosis import Request, diagnose_log
from gapscope.evidence.hostfacts import GpuFacts, HostFacts, save_facts
from gapscope.render.verdict import headline, losses
from gapscope.util.intervals import Intervals
from tests.adapters.bellperson.host import START, Host, Proof
from tests.analysis.accuracy import check_estimates
from tests.helpers import RECORDINGS, by_id, grep, recording, run_main

NAME = "sampled-bursty"
UUIDS = [f"GPU-{n}1111111-2222-3333-4444-555555555555" for n in range(2)]
UTILISATION, CLOCK, REASONS, GENERATION, WIDTH = 2, 8, 10, 11, 12


@cache
def text(name, suffix):
    module, ending = (lzma, "xz") if suffix == "log" else (gzip, "gz")
    return module.decompress((RECORDINGS / f"{name}.{suffix}.{ending}").read_bytes()).decode()


def edited(change, name=NAME):
    """The query's samples, after `change` has had each row's time and cells and returned new rows."""
    header, *lines = text(name, "smi.csv").splitlines()
    rows = []
    for line in lines:
        cells = line.split(", ")
        for at, row in change(datetime.strptime(cells[0], "%Y/%m/%d %H:%M:%S.%f"), cells):
            rows.append(", ".join([f"{at:%Y/%m/%d %H:%M:%S.%f}"[:-3], *row[1:]]))
    return "\n".join([header, *rows]) + "\n"


def shifted(name=NAME, **by):
    return edited(lambda at, cells: [(at + timedelta(**by), cells)], name)


def with_cells(cells, changes):
    return [changes.get(column, cell) for column, cell in enumerate(cells)]


@pytest.fixture
def diagnose(tmp_path):
    def diagnose(*samples, log=None, facts=None):
        path = RECORDINGS / f"{NAME}.log.xz"
        if log or facts:
            (path := tmp_path / "run.log").write_text(log or text(NAME, "log"))
        if facts:
            save_facts(path, facts)
        files = [tmp_path / f"samples{number}.txt" for number in range(len(samples))]
        for file, content in zip(files, samples, strict=True):
            file.write_text(content)
        return diagnose_log([path], Request(samples=tuple(files)))

    return diagnose


@cache
def compute(*suffixes):
    files = tuple(RECORDINGS / f"{NAME}.{suffix}.gz" for suffix in suffixes)
    return compute_of(diagnose_log([RECORDINGS / f"{NAME}.log.xz"], Request(samples=files)))


def compute_of(diagnosis):
    return diagnosis.main_run.analysis.causes["compute"]


def width_ms(figure):
    return figure.high_ms - figure.low_ms


@pytest.mark.parametrize("name", ["sampled-pinned", "sampled-pageable", "sampled-bursty", "whole-daemon"])
@pytest.mark.parametrize("suffixes", [["smi.csv"], ["smi.csv", "dmon.txt"]])
def test_accuracy(name, suffixes):
    samples = [RECORDINGS / f"{name}.{suffix}.gz" for suffix in suffixes]
    diagnosis = gapscope.load(RECORDINGS / f"{name}.log.xz", samples=samples)
    check_estimates(diagnosis, name, error_points=1.5, range_points=9)


@pytest.mark.parametrize("name", ["small-card-pinned", "small-card-pageable"])
def test_samples_of_a_small_card_narrow_the_estimate_whatever_name_they_give(diagnose, name):
    samples, log = text(name, "smi.csv"), text(name, "log")
    check_estimates(
        gapscope.load(RECORDINGS / f"{name}.log.xz", samples=RECORDINGS / f"{name}.smi.csv.gz"),
        name,
        error_points=1.5,
        range_points=9,
    )
    unnamed = diagnose(samples.replace("H100", "X"), log=log)
    assert compute_of(diagnose(samples, log=log)) == compute_of(unnamed)


def test_a_lower_clock_that_the_calls_do_not_show_slows_no_kernel(diagnose):
    def dips(at, cells):
        return [(at, with_cells(cells, {CLOCK: "1500 MHz"} if at.second % 4 == 0 else {}))]

    assert compute_of(diagnose(edited(dips))) == compute("smi.csv")


def test_a_lower_clock_that_the_calls_follow_is_slower_kernels():
    by_clock = np.repeat([1, 1.05], 20)
    noise = np.random.default_rng(0).normal(0, 0.005, len(by_clock))
    assert 0.8 < _clock_effect(by_clock, by_clock - 1 + noise) <= 1


def test_utilisation_stands_beside_computing_and_the_next_step_moves_up(diagnose):
    alone, sampled = diagnose().main_run, diagnose(text(NAME, "smi.csv")).main_run
    assert re.search(
        r"computed about 2[78]%.*TIMELINE shows \d+% busy, and nvidia-smi 41%", headline(sampled)
    )
    assert "--sample" in alone.analysis.next_step
    assert "gapscope record" in sampled.analysis.next_step
    assert width_ms(compute("smi.csv")) < 0.7 * width_ms(compute())


@pytest.mark.parametrize(("hours", "zone"), [(5.5, "UTC+05:30"), (-8, "UTC-08:00")])
def test_local_time_in_any_zone(diagnose, hours, zone):
    diagnosis = diagnose(shifted(hours=hours))
    assert compute_of(diagnosis) == compute("smi.csv")
    assert f"taken as {zone}." in diagnosis.main_run.caveats[0]


def test_a_sample_given_twice_counts_once(diagnose):
    assert compute_of(diagnose(text(NAME, "smi.csv") * 2)) == compute("smi.csv")


def test_times_with_no_date(diagnose):
    undated = re.sub(r"(?m)^(#?)(Date|YYYYMMDD| \d{8}) +", r"\1", text(NAME, "dmon.txt"))
    diagnosis = diagnose(re.sub(r"(?m)^11:", "14:", undated))
    assert compute_of(diagnosis).ms == pytest.approx(compute("dmon.txt").ms)
    assert "UTC+03:00 on the log's day" in diagnosis.main_run.caveats[0]


def test_a_log_with_no_dates_is_matched_by_its_calls(diagnose):
    log = grep(text(NAME, "log"), "^(TIMELINE|CUZK_)")
    (series,) = diagnose(text(NAME, "smi.csv"), log=log).main_run.analysis.evidence.samples.series
    (dated,) = diagnose(text(NAME, "smi.csv")).main_run.analysis.evidence.samples.series
    at_ms = [each.table.filter(line=300)["at_ms"].item() - each.lag_ms for each in (series, dated)]
    assert at_ms[0] == pytest.approx(at_ms[1], abs=150)
    assert "no single time" in diagnose(text("sampled-pageable", "smi.csv"), log=log).caveats[0]


def test_a_few_sampled_seconds_teach_the_whole_run(diagnose):
    lines = text(NAME, "smi.csv").splitlines(keepends=True)
    run = diagnose("".join(lines[:1] + lines[100:220])).main_run
    assert re.search(r"in the 1[12]\.\d s sampled", headline(run))
    assert width_ms(run.analysis.causes["compute"]) < 0.85 * width_ms(compute())


def test_a_lower_utilisation_means_more_host_work(diagnose):
    def lower(at, cells):
        return [(at, with_cells(cells, {UTILISATION: f"{int(cells[UTILISATION][:-2]) * 0.95:.0f} %"}))]

    was, became = (diagnose(s).main_run.analysis for s in (text(NAME, "smi.csv"), edited(lower)))
    assert became.share(became.causes["lock_overhead"].ms - was.causes["lock_overhead"].ms) > 0.005


def others_at_this_time(name):
    first, theirs = (
        datetime.strptime(text(n, "smi.csv").splitlines()[1][:19], "%Y/%m/%d %H:%M:%S") for n in (NAME, name)
    )
    return shifted(name, seconds=(first - theirs).total_seconds())


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        (lambda: shifted(days=2), "when no GPU worked in the log, in any time zone"),
        (lambda: shifted(seconds=4), "does not follow the log's calls"),
        (lambda: others_at_this_time("sampled-pinned"), "does not follow the log's calls"),
        (lambda: edited(lambda at, c: [(at, with_cells(c, {UTILISATION: "0 %"}))]), "is 0% busy"),
        (lambda: re.sub(r"(?m)^[^,]*, ", "", text(NAME, "smi.csv")), "no times to place it by"),
    ],
)
def test_samples_that_do_not_fit_are_set_aside(diagnose, samples, reason):
    diagnosis = diagnose(samples())
    assert compute_of(diagnosis) == compute()
    assert diagnosis.caveats[0].startswith("Set aside samples0.txt")
    assert reason in diagnosis.caveats[0]
    assert "nvidia-smi" not in headline(diagnosis.main_run)


def test_a_card_that_is_always_busy_changes_no_figure(diagnose):
    diagnosis = diagnose(edited(lambda at, cells: [(at, with_cells(cells, {UTILISATION: "100 %"}))]))
    assert compute_of(diagnosis).ms == compute().ms
    assert "another process may share the card" in diagnosis.main_run.caveats[0]


def two_cards(first, second=None):
    """The prover's is nvidia-smi's second. The first is as busy as `first` says."""

    def rows(at, cells):
        own = {1: "1"} | ({UTILISATION: second} if second else {})
        return [
            (at, [*with_cells(cells, {UTILISATION: first}), UUIDS[0]]),
            (at, [*with_cells(cells, own), UUIDS[1]]),
        ]

    return edited(rows).replace("width.current", "width.current, uuid")


def test_a_renumbered_card_is_found_by_its_work(diagnose):
    diagnosis = diagnose(two_cards("45 %"))
    assert compute_of(diagnosis) == compute("smi.csv")
    assert "GPU 0 is nvidia-smi's GPU 1, by its pattern of work" in diagnosis.main_run.caveats[1]


@pytest.mark.parametrize("visible", ["1", UUIDS[1][:12]])
def test_cards_that_look_alike_need_the_hosts_facts(diagnose, visible):
    samples = two_cards("41 %", "42 %")
    unsure = diagnose(samples)
    assert compute_of(unsure) == compute()
    assert any("unsure which card" in caveat for caveat in unsure.main_run.caveats)
    cards = tuple(GpuFacts(index, "RTX", uuid=uuid) for index, uuid in enumerate(UUIDS))
    facts = HostFacts("h", cards, cuda_visible_devices=visible, has_daemon_environment=True)
    assert diagnose(samples, facts=facts).main_run.analysis.utilisation.share == pytest.approx(0.42)


def test_two_gpus_whose_numbers_are_swapped(diagnose):
    """The samples are what nvidia-smi would have read of the recorded kernels and pinned copies."""
    activity = pl.read_csv(RECORDINGS / "two-gpus.gpu.csv.gz").filter(
        pl.col("host_memory").ne_missing("pageable")
    )
    log = recording("two-gpus")
    epoch = datetime.fromisoformat(re.search(r"(2026\S+)Z.*starting cuzk engine", log)[1])
    at_ms, rows = np.arange(0.0, 19_000, 200), []
    for gpu in (1, 0):
        own = activity.filter(gpu=gpu)
        busy = Intervals.covering(own["start_us"].to_numpy() / 1000, own["end_us"].to_numpy() / 1000)
        rows += zip(at_ms, [1 - gpu] * len(at_ms), busy.overlap(at_ms - 300, at_ms - 100) / 2, strict=True)
    lines = (
        f"{epoch + timedelta(milliseconds=ms)}, {index}, {percent:.0f}\n"
        for ms, index, percent in sorted(rows)
    )
    run = diagnose("timestamp, index, utilization.gpu\n" + "".join(lines), log=log).main_run
    placed = [(s.gpu, s.table["index"][0], s.matched_by) for s in run.analysis.evidence.samples.series]
    assert placed == [(0, 1, "work"), (1, 0, "work")]


def test_what_fetch_saved_is_picked_up_and_a_damaged_file_only_noted(diagnose, tmp_path):
    (folder := tmp_path / "run.log.samples").mkdir()
    (folder / "20261225T114000Z-2.smi.csv").write_text(text(NAME, "smi.csv"))
    (folder / "20261225T114000Z.dmon.txt").write_text("garbage\n")
    diagnosis = diagnose(log=text(NAME, "log"))
    assert compute_of(diagnosis) == compute("smi.csv")
    assert "Set aside the samples in 20261225T114000Z.dmon.txt" in diagnosis.caveats[0]


def test_each_run_of_a_log_gets_its_own_samples(diagnose):
    names = ("sampled-pinned", NAME)
    log = "".join(
        sorted((text(name, "log") for name in names), key=lambda each: re.search("2026.{15}", each)[0])
    )
    runs = diagnose(*(text(name, "smi.csv") for name in names), log=log).runs
    assert sorted(round(run.analysis.utilisation.share, 1) for run in runs) == [0.4, 0.6]


@pytest.mark.parametrize(
    ("idle", "loaded", "said"),
    [
        (("1", "4"), ("5", "16"), None),
        (("1", "4"), ("5", "8"), "PCIe 5 x8; the card can do x16"),
        (("1", "16"), ("3", "16"), "it can do PCIe 5 x16"),
    ],
)
def test_the_link_is_judged_under_load(diagnose, idle, loaded, said):
    def link(at, cells):
        state = loaded if int(cells[UTILISATION][:-2]) > 10 else idle
        return [(at, with_cells(cells, dict(zip((GENERATION, WIDTH), state, strict=True))))]

    findings = diagnose(
        edited(link), facts=HostFacts("h", (GpuFacts(0, "RTX", 1, 5, 1, 16, 4),))
    ).main_run.findings
    found = {finding.id: finding for finding in findings.found}
    if said:
        assert said in found["narrow-link"].evidence[0]
    else:
        assert "narrow-link" in {check.id for check in findings.ruled_out} - found.keys()


def test_a_link_that_was_narrow_only_when_fetched_is_no_finding(diagnose):
    findings = diagnose(facts=HostFacts("h", (GpuFacts(0, "RTX", 1, 5, 1, 16, 4),))).main_run.findings
    assert "faster than that allows" in {check.id: check.why for check in findings.ruled_out}["narrow-link"]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, "Another process probably shared the card"),
        ({REASONS: "0x0000000000000004"}, "Another process probably shared the card"),
        ({REASONS: "0x0000000000000020", CLOCK: "1100 MHz"}, "throttled for heat"),
        ({REASONS: "0x0000000000000004", CLOCK: "1100 MHz"}, "ran at its power limit"),
        ({CLOCK: "1100 MHz"}, "1100 MHz, against"),
    ],
)
def test_the_reason_for_slow_kernels(diagnose, changes, said):
    start = datetime(2026, 12, 25, 11, 55, 46, 800_000)  # of the neighbour's 12 seconds

    def throttle(at, cells):
        return [(at, with_cells(cells, changes if start < at < start + timedelta(seconds=12) else {}))]

    run = diagnose(edited(throttle, "neighbour"), log=text("neighbour", "log")).main_run
    assert said in " ".join({finding.id: finding for finding in run.findings.found}["slow-kernels"].evidence)


def test_the_json_and_the_report_hold_the_samples():
    from gapscope.render.html.report import report_data

    log, samples = RECORDINGS / f"{NAME}.log.xz", RECORDINGS / f"{NAME}.smi.csv.gz"
    (run,) = gapscope.load(log, samples=samples).to_dict(partitions=False)["runs"]
    (gpu,) = run["samples"]
    assert (gpu["utilisation_share"], gpu["link_width"]) == (pytest.approx(0.406, abs=0.005), 16)
    assert (gpu["files"][0]["utc_offset_ms"], gpu["files"][0]["is_sure"]) == (0, True)
    assert "narrow-link" in by_id(run["ruled_out"])
    (lanes,) = report_data(diagnose_log([log], Request(samples=(samples,))))["explorer"]["timeline"]["gpus"]
    busy_ms = sum(
        (end - start) * value / 100 for start, end, value in lanes["samples"]["utilisation_percent"]
    )
    assert busy_ms / run["gpus"][0]["window_ms"] == pytest.approx(0.406, abs=0.01)


def test_compare_gives_each_log_the_samples_that_fit_it():
    names = ("sampled-pageable", "sampled-pinned")
    flags = [word for name in (*names, NAME) for word in ("--samples", RECORDINGS / f"{name}.smi.csv.gz")]
    done = run_main("compare", *(RECORDINGS / f"{name}.log.xz" for name in names), *flags, "--json")
    notes = " ".join(done.stderr.split())
    assert done.returncode == 0
    assert notes.count("were taken as UTC") == 2
    assert set(re.findall(r"Set aside ([\w-]+)", notes)) == {NAME}


def test_samples_bound_a_prover_that_has_no_model(diagnose):
    """Its lock is held for 210 s after 100 s of synthesis, and the card is half busy meanwhile."""
    rows = (f"{START + timedelta(seconds=s)}, 0, {50 * (100 < s <= 310)}\n" for s in range(320))
    samples = "timestamp, index, utilization.gpu\n" + "".join(rows)
    run = diagnose(samples, log=Host([Proof()]).log()).main_run
    assert run.analysis.sampled[0].locked_utilisation_share == pytest.approx(0.5, abs=0.01)
    assert "33% busy, counting copies too, so the card computed no more than that" in losses(run)
