"""The report as a file, before any browser reads it."""

import html
import re
from dataclasses import replace
from datetime import date

import pytest

from gapscope import __version__
from gapscope.app.fleet import rank_fleet
from gapscope.render.html import render_index, render_report
from gapscope.render.html.report import MOST_RUNS
from tests.daemon import Config, Daemon, Job
from tests.render.samples import SAMPLES, diagnose_text, fleet, sample, sample_text

GENERATOR = f'<meta name="generator" content="gapscope {__version__}">'.encode()


def words(page):
    """What a reader sees, closed sections included."""
    page = re.sub(r"<(script|style)\b.*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())


@pytest.mark.parametrize("name", SAMPLES)
def test_it_holds_the_whole_diagnosis(report, name):
    diagnosis, text = sample(name), words(report(name))
    run = diagnosis.main_run
    assert GENERATOR in report(name).encode()[:512]
    wanted = [
        *diagnosis.caveats,
        *run.caveats,
        *run.doubts,
        *(check.why[1:] for check in run.findings.ruled_out),
    ]
    for finding in run.findings.found:
        wanted += [finding.title, *(remedy.text for remedy in finding.remedies)]
        wanted += [f"line {case.line}" for case in finding.instances if case.line]
        wanted += finding.evidence if name != "hostile" else []
    assert [sentence for sentence in wanted if sentence.replace("`", "") not in text.replace("`", "")] == []
    assert not re.search(r"\b(None(?! falls)|nan|inf)\b", text)


def test_ids_are_unique_and_links_lead_somewhere(report):
    page = report("restarts")
    ids = re.findall(r' id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([^")]+)', page)) <= set(ids)


def test_charts_take_every_colour_from_the_page(report):
    drawings = re.findall(r"<svg viewBox.*?</svg>", report("starved"), flags=re.DOTALL)
    assert len(drawings) == 10
    assert not re.search(r"(fill|stroke)(: |=)(?!var\(--|url\(#h|none)", "".join(drawings))


def test_several_days_get_a_table_and_a_figure(report):
    diagnosis = sample("mixed")
    days = [replace(diagnosis.days[0], date=date(2026, 3, day), cost_per_proof=0.5) for day in (1, 2, 4)]
    page = render_report(replace(diagnosis, days=days))
    assert all(each in words(page) for each in ("2026-03-04", "04 Mar", "Cost a proof"))
    assert 'id="by-day"' in page and 'id="days"' not in report("mixed")
    hosts = [replace(host, days=days) for host in fleet().hosts[:2]]
    assert f"{hosts[1].name}2026-03-02" in words(render_index(rank_fleet(hosts, [])))
    assert "Day by day" not in render_index(fleet())


def test_a_long_run_says_what_it_left_out(report):
    assert re.search(r"600 bins.*kept in full: [\d,]+ of 1,500 calls", words(report("long")))
    assert "kept in full" not in words(report("mixed"))
    assert len(report("long").encode()) < 6e6


def test_many_runs_are_listed_up_to_a_limit():
    short = Daemon(Config(jobs=[Job("a", partitions=1)])).text
    diagnosis = diagnose_text(short + sample_text("mixed"))
    page = render_report(replace(diagnosis, runs=[diagnosis.runs[0]] * 300 + [diagnosis.runs[1]]))
    assert "301 runs; this is run 2, the latest with enough calls" in words(page)
    assert page[page.index('id="run-table"') :].count("<tr") == 1 + MOST_RUNS


def test_it_says_how_it_was_narrowed_and_what_it_could_not_read(report):
    assert "Narrowed by --since 4s --until -6s --gpu 1" in words(report("narrowed"))
    assert "run.log:101CUZK_TIMING: gpu_tid=0 batch_add_ms=<b>" in words(report("damaged"))


def test_a_file_name_with_a_stray_byte_can_be_written():
    assert b"caf\\udce9.log" in render_report(replace(sample("no-calls"), name="caf\udce9.log")).encode()


def test_the_index_is_marked_as_ours():
    assert GENERATOR in render_index(fleet()).encode()[:512]
