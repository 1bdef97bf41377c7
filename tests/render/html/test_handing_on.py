"""In a browser: last night's incident, a job's story, and the report as pictures, on paper and on a phone."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread
from playwright.sync_api import expect

from gapscope.analysis.window import Selection
from gapscope.app.fleet import rank_fleet, summarise_host
from gapscope.app.inputs import diagnose_input
from gapscope.app.reading import Request
from gapscope.model.actions import RESTART_REMINDER, toml_block
from gapscope.model.findings import finding_types
from gapscope.render.history import restart_sentence
from gapscope.render.html import render_index, render_report
from tests.daemon import EPOCH, Config, Daemon, Job, porep_jobs
from tests.helpers import run_main
from tests.render.html.browsing import PHONE, ROWS, overflows, painted, rgb, view
from tests.render.samples import diagnose_text, sample, sample_text

HOUR_MS = 3_600_000
# How much of a chart's width the widest shape of this colour takes.
WIDEST = """(svg, colour) => Math.max(...[...svg.querySelectorAll(`path[style*="fill: var(--${colour})"]`)]
  .map((each) => each.getBBox().width)) / svg.viewBox.baseVal.width"""
BROKEN_FLAGS = """() => {
  const [walker, found] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), {}];
  while (walker.nextNode()) for (const flag of walker.currentNode.data.matchAll(/--[a-z][a-z-]+/g)) {
    const range = new Range();
    range.setStart(walker.currentNode, flag.index);
    range.setEnd(walker.currentNode, flag.index + flag[0].length);
    found[flag[0]] = Math.max(found[flag[0]] ?? 0, range.getClientRects().length);
  }
  return found;
}"""


def labels(page, figure):
    return page.locator(f"{figure} svg").first.locator("text").all_text_contents()


def job_row(page, job_id):
    return page.locator("#job-table tbody tr", has=page.get_by_text(job_id, exact=True))


def saved_picture(page, chart):
    """Its pixels, as rows of (red, green, blue)."""
    with page.expect_download() as download:
        page.locator(chart).get_by_text("Save picture").click()
    with download.value.path().open("rb") as file:
        return np.rint(255 * imread(file, "png")[:, :, :3])


def share_of(pixels, colour):
    return (pixels == rgb(colour)).all(axis=2).mean()


def printed_pages(page, paper):
    if not shutil.which("pdftotext"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs pdftotext, from poppler-utils")
    done = subprocess.run(
        ["pdftotext", "-layout", "-", "-"], input=page.pdf(format=paper), capture_output=True, check=True
    )
    return done.stdout.decode().split("\f")


def test_a_hang_fills_the_chart_of_the_whole_log(visit, report):
    page = visit(report("hung"))
    assert {"Stall, 3.0 h", "porep-1000-4 p7, 3.0 h", "11:00", "2026-03-13, UTC"} <= set(
        labels(page, "#all-runs")
    )
    for colour in ("ink", "muted"):  # the stall and its call; the jobs that wait
        assert page.locator("#all-runs svg").first.evaluate(WIDEST, colour) > 0.85
    assert "Stall, 3.0 h →" in labels(page, "#over-time")
    expect(page.locator("#gaps")).to_contain_text("The longest wait is the stall of 3.0 h")
    assert "This run has none" not in page.inner_text("#gaps")


def test_the_timeline_runs_to_the_logs_end_with_the_stuck_call_and_the_waiting_jobs(visit, report):
    page = visit(report("hung"))
    assert view(page) == (0, 3 * HOUR_MS)
    expect(page.locator("#view")).to_contain_text("2026-03-13 10:00:00 to 13:00:00 UTC")
    box = page.locator("#lanes").bounding_box()
    page.click("#lanes", position={"x": box["width"] - 30, "y": box["height"] - 24})
    expect(page.locator("#details")).to_contain_text(re.compile("porep-1000-4 p7.*stuck for 3.0 h"))
    page.click("#lanes", position={"x": box["width"] - 30, "y": 31})
    expect(page.locator("#details .story")).to_contain_text("has stalled")
    page.click("[data-action=worked]")
    assert view(page)[1] == pytest.approx(sample("hung").main_run.analysis.elapsed_ms, abs=1000)
    expect(job_row(page, "porep-1000-7")).to_contain_text(re.compile("stalled.*3.0 h so far.*3.0 h", re.S))
    expect(page.locator(ROWS, has_text="porep-1000-4 p7")).to_contain_text("stuck 3.0 h")


def test_a_banner_and_its_table_count_the_same_jobs_and_late_failures_are_in_view(visit, report):
    page, jobs = visit(report("out-of-memory")), sample("out-of-memory").main_run.jobs
    expect(page.locator("header .callout.alarm")).to_contain_text(
        re.compile("2026-03-13.*7 of 10 jobs failed")
    )
    assert page.locator("#job-table tbody tr").count() == 10
    assert page.locator("#job-table .tag", has_text="failed").count() == 7
    assert "7 failed or lost" in labels(page, "#all-runs")
    assert sum(view(page)) >= jobs["finished_at_ms"].max() - 1000


def test_an_srs_load_is_not_synthesis(visit, report):
    page = visit(report("srs-reload"))
    job_row(page, "snap-1000-201").locator(".pick").click()
    expect(page.locator("#details .story")).to_contain_text("2026-12-25")
    expect(page.locator("#details .parts tr", has_text="synthesis")).to_contain_text("21.0 s")
    page.locator("#worst-gaps .pick").first.click()
    expect(page.locator("#details .parts")).to_contain_text("starved by an SRS load")


def test_a_gap_with_two_causes_shows_both(visit, report):
    page, analysis = visit(report("srs-reload")), sample("srs-reload").main_run.analysis
    expect(page.locator("#worst-gaps tbody tr").first).to_contain_text(re.compile(r"starved \d.*no work \d"))
    assert "no_work" not in analysis.gaps.filter(pl.col("duration_ms") > 100)["cause"].to_list()
    assert page.locator("#gap-histogram svg").evaluate(WIDEST, "no_work") > 0.04
    page.locator("#worst-gaps .pick").first.click()
    page.get_by_text("Show on the timeline").click()
    assert painted(page, "no_work")


def test_a_jobs_row_opens_its_story_and_its_calls(visit, report):
    page = visit(report("mixed"))
    told = diagnose_text(sample_text("mixed"), selection=Selection(job="porep-1000-8"), replays=False)
    (story,) = told.main_run.job_stories
    job_row(page, "porep-1000-8").locator(".pick").click()
    expect(page.locator("#details .story p")).to_contain_text([story.outcome, *story.reasons])
    calls = page.locator("#details .calls .pick")
    assert sorted(calls.all_inner_texts()) == [f"porep-1000-8 p{n}" for n in range(10)]
    calls.get_by_text("p3").click()
    expect(page.locator("#details .lines")).to_contain_text("GPU_END,porep-1000-8")
    page.click("#details .calls .pick")
    expect(page.locator("#details h3")).to_have_text("porep-1000-8")


def test_the_filter_finds_a_job_as_the_page_names_it(visit, report):
    page = visit(report("hung"))
    for named in ("porep-1000-4 partition 7", "porep-1000-4 partition 7.", "porep-1000-4 stuck worker=1"):
        page.fill("#partition-filter", named)
        assert page.locator(f"{ROWS} .pick").all_inner_texts() == ["porep-1000-4 p7"]
    page.fill("#partition-filter", "at >= 10:02:50")
    assert {text[:7] for text in page.locator(f"{ROWS} [data-value]").all_inner_texts()} == {"10:02:5"}
    page.fill("#partition-filter", "porep-1000-7")
    expect(page.locator("#filter-problem")).to_contain_text("porep-1000-7 has no call.")
    page.click("#filter-problem button")
    expect(page.locator("#details .story")).to_contain_text("has stalled")


def test_the_filter_says_which_run_has_a_job_that_an_incident_names(visit):
    killed = Daemon(Config(jobs=[Job("early")], epoch=EPOCH - timedelta(hours=1))).text.partition("GPU_END")[
        0
    ]
    text = killed.rpartition("\n")[0] + "\n" + Daemon(Config(jobs=porep_jobs(2))).text
    page = visit(render_report(diagnose_text(text, replays=False)))
    expect(page.locator("#incidents")).to_contain_text("early")
    page.fill("#partition-filter", "early")
    expect(page.locator("#filter-problem code")).to_have_text("gapscope diagnose LOG --run 1 --job early")


def test_a_job_inside_a_batch_has_its_batchs_call(visit, report):
    page = visit(report("batches"))
    page.fill("#partition-filter", "porep-1000-104")
    assert page.locator(f"{ROWS} .pick").all_inner_texts() == ["porep-1000-103"]
    job_row(page, "porep-1000-104").locator(".pick").click()
    expect(page.locator("#details .calls .pick")).to_have_text(["porep-1000-103"])


def test_a_long_log_keeps_the_slowest_jobs_calls_and_gives_the_command_for_the_rest(visit, report):
    page, jobs = visit(report("long")), sample("long").main_run.jobs
    held = [label.split()[0] for label in page.locator("#partition-table .pick").all_text_contents()]
    assert {held.count(job_id) for job_id in jobs.top_k(10, by="total_ms")["job_id"]} == {10}
    left_out = next(job_id for job_id in jobs["job_id"] if job_id not in held)
    page.fill("#partition-filter", left_out)
    expect(page.locator("#filter-problem code")).to_have_text(f"gapscope diagnose LOG --job {left_out}")
    page.click("#filter-problem button")
    expect(page.locator("#details .story")).to_contain_text("This page leaves out 10 of them.")


def test_every_chart_is_saved_as_a_light_picture_with_its_legend(visit, report):
    page = visit(report("starved"))
    page.emulate_media(color_scheme="dark")
    assert page.locator("figure .saving").count() == page.locator("figure").count() == 7
    for chart in ("#causes", "#gap-histogram"):
        pixels = saved_picture(page, chart)
        assert share_of(pixels, "paper") > 0.5 and share_of(pixels, "starved") > 0.01
        assert share_of(pixels[:90], "ink") > 0.005  # its title
    whole = saved_picture(page, "#explorer")
    page.locator("#worst-gaps .pick").first.click()
    page.get_by_text("Show on the timeline").click()
    page.keyboard.press("Escape")
    for _ in range(5):
        page.keyboard.press("+")
    zoomed = saved_picture(page, "#explorer")
    lanes, legend = slice(130, -260), slice(-240, None)
    assert share_of(zoomed[lanes], "compute") == 0 < share_of(whole[lanes], "compute")
    assert share_of(zoomed[legend], "compute") > 0
    assert painted(page, "starved", "dark")


def test_a_chart_is_copied(visit, report):
    page = visit(report("starved"), permissions=("clipboard-read", "clipboard-write"))
    page.locator("#over-time").get_by_text("Copy picture").click()
    expect(page.locator("#over-time output")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.read().then(([item]) => item.types)") == ["image/png"]


@pytest.mark.parametrize(("paper", "scheme"), [("A4", "dark"), ("Letter", "light")])
def test_it_prints_whole(visit, report, paper, scheme):
    page, run = visit(report("two-gpus")), sample("two-gpus").main_run
    page.emulate_media(color_scheme=scheme)
    rows = [row.split() for row in page.locator(ROWS).all_inner_texts()]
    closed = page.locator("details:not([open])").count()
    pages = printed_pages(page, paper)
    lines = {" ".join(line.split()) for line in "\n".join(pages).splitlines()}
    for cells in rows:
        figures = " ".join(cells[next(n for n, cell in enumerate(cells) if cell.isdigit()) :])
        assert any(line.endswith(figures) for line in lines)
    with_rows = [each for each in pages if re.search(r"p\d .*(pinned|pageable)( +~?\d+){8}", each)]
    assert len(with_rows) > 1 and all(re.search(r"Partition +gpu_ms", each) for each in with_rows)
    assert "".join(pages).count("EVIDENCE") == len(run.findings.found) > 2
    assert "Save picture" not in "".join(pages)
    assert page.locator("details:not([open])").count() == closed > 0


def test_paper_gets_the_light_timeline_and_says_what_was_filtered(visit, report):
    page = visit(report("starved"))
    page.fill("#partition-filter", "p3")
    assert re.search(r"Filtered by “p3”: +2 of 20 calls", "".join(printed_pages(page, "A4")))
    page.emulate_media(color_scheme="dark", media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator("body")).to_have_css("color", f"rgb{rgb('ink')}")
    expect(page.locator("canvas:visible")).to_have_class("printed")
    assert painted(page, "starved", "light", "canvas.printed")


def test_the_page_names_no_folder_no_docs_file_and_no_findings_id(visit, tmp_path):
    log = tmp_path / "private-folder" / "root@127.0.0.1.log"
    log.parent.mkdir()
    log.write_text(sample_text("hung"))
    run_main("diagnose", log, cwd=tmp_path)
    (written,) = tmp_path.glob("*.html")
    assert "127.0.0.1" in written.name
    html = written.read_text()
    assert "private-folder" not in html and not re.search(r"docs/|\.md\b", html)
    page = visit(html)
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    words = set(re.findall(r"(?<![\w-])\w[\w-]+", page.inner_text("body")))
    assert words & {name for name in finding_types() if "-" in name} == set()


def test_the_first_screen_has_what_the_terminals_has(visit, report):
    result = sample("restarted")
    page, run = visit(report("restarted")), result.main_run
    assert page.locator("header > :nth-child(2)").get_attribute("id") == "health"
    expect(page.locator("#health")).to_contain_text(result.health.state.name)
    expect(page.locator("#restart")).to_have_text(restart_sentence(result.restart, run.spans_days))
    expect(page.locator("#glossary")).to_have_text(run.analysis.vocabulary.glossary)
    assert "1 restart" in labels(page, "#all-runs")
    advice = run.advice
    assert page.inner_text("#first-step pre") == toml_block(advice.settings) != ""
    expect(page.locator("#first-step")).to_contain_text(RESTART_REMINDER)
    assert advice.settings[0].line in page.locator(".finding pre").all_text_contents()[0]


def test_the_index_agrees_with_a_restarted_hosts_report_and_calls_out_each_sick_host(visit, report):
    sick = [replace(summarise_host(sample("hung"), None), name=f"sick-{n}") for n in range(7)]
    host = summarise_host(replace(sample("restarted"), name="restarted"), "restarted.html")
    page = visit(render_index(rank_fleet([*sick, host], [])), PHONE)
    expect(page.locator(".sick")).to_contain_text([each.name for each in sick])
    pace, lost = page.locator("#hosts tr", has_text="restarted").locator("td:visible").all_inner_texts()[1:]
    assert not overflows(page)
    page = visit(report("restarted"))
    expect(page.locator("#standing")).to_contain_text(
        f"{lost.split()[0]}, and a proof takes {pace} GPU-seconds"
    )


def test_a_traces_gap_names_the_kernel_or_copy_on_either_side(visit, tmp_path):
    path = tmp_path / "trace.csv"
    records = ["0,1000,0,kernel,fill,,", "1000,2000,0,kernel,fold,,", "52000,53000,0,h2d,,64000000,pageable"]
    path.write_text("\n".join(["start_us,end_us,gpu,kind,name,bytes,host_memory", *records, ""]))
    page = visit(render_report(diagnose_input([path], Request(), None)))
    sides = re.compile("kernel fold.*pageable upload of 64 MB", re.S)
    for place in (page.locator("#worst-gaps tbody tr"), page.locator("#finding-long-gaps .instances")):
        expect(place).to_contain_text(sides)
    page.click("#worst-gaps .pick")
    expect(page.locator("#details")).to_contain_text(sides)


def test_a_phone_keeps_the_ranges_big_buttons_close_and_whole_flags(visit, report):
    page = visit(report("mixed"), PHONE, height=640)
    expect(page.locator("[data-cause=compute] small:visible").last).to_have_text(re.compile(r"\d+-\d+%"))
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    page.locator("#partition-table .pick").first.click()
    page.locator("#details").evaluate("panel => panel.scrollTo(0, panel.scrollHeight)")
    assert page.locator("#details").evaluate("panel => panel.scrollTop") > 0
    expect(page.get_by_text("Close", exact=True)).to_be_in_viewport(ratio=1)
    sizes = page.locator("button:visible").evaluate_all(
        "all => all.map((b) => [b.offsetWidth, b.offsetHeight])"
    )
    assert (np.array(sizes) >= [32, 36]).all()
    for width in (PHONE, 330, 390, 414):
        page.set_viewport_size({"width": width, "height": 640})
        lines = page.evaluate(BROKEN_FLAGS)
        assert lines["--samples"] == max(lines.values()) == 1
