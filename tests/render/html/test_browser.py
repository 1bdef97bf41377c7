"""The pages in headless Chromium. `visit` fails a test on any console message or network request."""

import re

import pytest
from playwright.sync_api import expect

from gapscope.render import verdict
from gapscope.render.html import render_index, render_report
from tests.render.html.browsing import PHONE, ROWS, overflows, painted, rgb, settle, view
from tests.render.samples import HOSTILE_IDS, SAMPLES, advised, fleet, sample

# Hidden, the page is not laid out again after every click.
CLICK_ROWS = """() => {
  document.body.hidden = true;
  [...document.querySelectorAll("main .pick")].slice(0, 150).forEach((each) => each.click());
  document.querySelector("#partition-table .pick")?.click();
  document.body.hidden = false;
}"""
# Of all the text and tooltips but the log's own lines.
TEXTS_WITH = """(wanted) => [...document.querySelectorAll("body :not(script, .lines *, .instances *)")]
  .flatMap((each) => [each.title, ...[...each.childNodes].map((node) => node.nodeValue)])
  .filter((text) => text?.includes(wanted))"""
UNCOVERED = """(target, share) => {
  const {x, y, width, height} = target.getBoundingClientRect();
  return document.elementFromPoint(x + width / 2, y + share * height) === target;
}"""


def column(page, name):
    index = page.locator(f"th[data-name={name}]").evaluate("header => header.cellIndex")
    return [int(text) for text in page.locator(f"{ROWS} > :nth-child({index + 1})").all_inner_texts()]


@pytest.mark.parametrize("name", SAMPLES)
def test_every_shape_of_log_fits_a_phone_and_answers_a_click(visit, report, name):
    page, run = visit(report(name), PHONE), sample(name).main_run
    expect(page.locator("h1")).to_have_text(verdict.headline(run))
    has_timeline = run.analysis.setup.has_clock and run.analysis.window_ms > 0
    assert page.locator("#lanes").is_visible() == has_timeline
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    page.evaluate(CLICK_ROWS)
    assert page.locator("#details .lines tr").first.is_visible() == bool(len(run.analysis.calls))
    settle(page)
    assert not overflows(page)
    if name != "hostile":  # whose job ids hold them
        assert page.evaluate(TEXTS_WITH, "`") == []
    assert not re.search(r"--pinned", re.sub(r"gapscope whatif.*", "", page.inner_text("body")))


def test_it_reads_without_javascript(visit, report):
    page = visit(report("starved"), java_script_enabled=False)
    assert page.locator("figure svg:visible").count() == 6
    assert page.locator(ROWS).count() == 20
    assert page.locator("button:visible, input:visible, canvas:visible").count() == 0
    page.click("#all-gaps summary")
    expect(page.locator("#all-gaps tbody tr").first).to_be_visible()


def test_charts_and_timeline_follow_the_colour_scheme(visit, report):
    page = visit(report("starved"))
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", f"rgb{rgb('paper', scheme)}")
        expect(page.locator("#over-time text").first).to_have_css("fill", f"rgb{rgb('muted', scheme)}")
        for figure in ("#over-time", "#gap-histogram"):
            shape = page.locator(f"{figure} path[style*=starved]").first
            expect(shape).to_have_css("fill", f"rgb{rgb('starved', scheme)}")
        assert painted(page, "starved", scheme)


def test_estimates_look_different_from_measurements(visit, report):
    hatched = ("#over-time pattern", "header .bar .estimated", "#partition-table .estimated")
    share, page = "[data-cause=compute] b", visit(report("old"))
    assert page.inner_text(share).startswith("~") and all(page.locator(each).count() for each in hatched)
    expect(page.locator(f"{share} span")).to_have_css("font-style", "italic")
    page = visit(report("measured"))
    assert not page.inner_text(share).startswith("~") and not page.locator(", ".join(hatched)).count()


def test_the_keyboard_zooms_pans_and_selects(visit, report):
    page = visit(report("starved"))
    start_ms, whole_ms = view(page)
    page.focus("#lanes")
    page.keyboard.press("+")
    assert view(page) == pytest.approx((start_ms + whole_ms / 4, whole_ms / 2), abs=20)
    page.keyboard.press("ArrowRight")
    assert view(page) == pytest.approx((start_ms + whole_ms * 0.35, whole_ms / 2), abs=20)
    page.keyboard.press("0")
    assert view(page) == (start_ms, whole_ms)
    labels = page.locator("#partition-table .pick").all_inner_texts()
    for key, label in (("p", labels[0]), ("p", labels[1]), ("Shift+P", labels[0])):
        page.keyboard.press(key)
        expect(page.locator("#details h3")).to_have_text(label)
    page.keyboard.press("g")
    expect(page.locator("#details h3")).to_contain_text("A gap of")
    page.keyboard.press("Escape")
    expect(page.locator("#details")).to_be_hidden()


def test_the_pointer_zooms_and_pans(visit, report):
    page = visit(report("mixed"))
    _, whole_ms = view(page)
    page.hover("#lanes")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(page.locator("#view")).not_to_contain_text("1.29s to")
    start_ms, span_ms = view(page)
    assert span_ms < 0.8 * whole_ms
    box = page.locator("#lanes").bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2 - 100, box["y"] + 50)
    page.mouse.up()
    assert view(page) == pytest.approx((start_ms + span_ms / 10, span_ms), rel=0.03)
    expect(page.locator("#details")).to_be_hidden()
    page.click("#minimap", position={"x": 90, "y": 10})
    assert view(page)[0] < start_ms


def test_two_fingers_zoom(visit, report):
    page = visit(report("mixed"), PHONE, has_touch=True)
    page.locator("#lanes").scroll_into_view_if_needed()
    _, whole_ms = view(page)
    y, session = page.locator("#lanes").bounding_box()["y"] + 100, page.context.new_cdp_session(page)
    for kind, reach in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90)):
        points = [{"x": 200 - reach, "y": y}, {"x": 200 + reach, "y": y}]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert view(page)[1] == pytest.approx(whole_ms / 3, rel=0.1)


def test_a_gap_on_the_timeline_shows_its_cause_and_lines(visit, report):
    page = visit(report("mixed"))
    point = painted(page, "barrier_wait")
    page.hover("#lanes", position=point)
    expect(page.locator("#tip")).to_contain_text("The lock holder waits for its CPU scan")
    page.click("#lanes", position=point)
    expect(page.locator("#details h3")).to_have_text("A gap of 212 ms")
    expect(page.locator("#details .lines")).to_contain_text("barrier_wait_ms=212")
    page.click("#details .pick")
    expect(page.locator("#details h3")).to_have_text("porep-1000-7 p0")
    expect(page.locator("#details .parts")).to_contain_text("barrier212 ms")
    expect(page.locator("#details .lines")).to_contain_text("GPU_END,porep-1000-7,worker=1,partition=0")


def test_a_row_leads_to_the_timeline_by_keyboard(visit, report):
    page = visit(report("mixed"))
    last = sample("mixed").main_run.analysis.calls.row(-1, named=True)
    button = page.locator("#partition-table .pick").last
    button.press("Enter")
    page.keyboard.press("Escape")
    expect(button).to_be_focused()
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#lanes")).to_be_in_viewport()
    start_ms, span_ms = view(page)
    assert start_ms <= last["start_at_ms"] and span_ms < 5 * last["gpu_ms"]


def test_partitions_sort(visit, report):
    page, calls = visit(report("mixed")), sample("mixed").main_run.analysis.calls
    for descending in (True, False):
        page.click("th[data-name=gpu_ms] button")
        assert column(page, "gpu_ms") == sorted(calls["gpu_ms"], reverse=descending)


def test_the_filter_matches_whole_job_ids_and_partitions(visit, report):
    page = visit(report("similar-ids"))
    for query, wanted in {
        "porep-1 p1": ["porep-1 p1"],
        "job=porep-1, partition >= 10": ["porep-1 p10"],
        "porep-10": ["porep-10 p0", "porep-10 p1"],
        "1-2 partition=1": ["porep-1-2 p1"],
        "job!=porep-1 P0": ["porep-1-2 p0", "porep-10 p0"],
    }.items():
        page.fill("#partition-filter", query)
        assert sorted(page.locator(f"{ROWS} .pick").all_inner_texts()) == wanted


def test_the_filter_compares_columns_by_their_shown_names(visit, report):
    page, calls = visit(report("mixed")), sample("mixed").main_run.analysis.logged
    gpu_ms, middle = calls["gpu_ms"], calls["gpu_ms"].sort()[15]
    for query, wanted in {
        "PAGEABLE": ~calls["pinned"],
        "a/b/c = pinned": calls["pinned"],
        "1000-8 worker=1": (calls["job_id"] == "porep-1000-8") & (calls["worker"] == 1),
        "gpu_ms > 1,000": gpu_ms > 1000,
        f"gpu_ms>={middle}": gpu_ms >= middle,
        f"gpu_ms<{middle} worker!=0": (gpu_ms < middle) & (calls["worker"] != 0),
        "gpu_ms <= 1.2 s": gpu_ms <= 1200,
        "Lock wait >= 500ms": calls["mutex_wait_ms"] >= 500,
        "at>0m10s": calls["start_at_ms"] > 10_000,
    }.items():
        page.fill("#partition-filter", query)
        assert sorted(column(page, "gpu_ms")) == sorted(gpu_ms.filter(wanted)) != []
        assert page.inner_text("#partition-count") == f"{wanted.sum()} of 30 calls"
    for heading in page.locator("#partition-table thead .number").all_inner_texts():
        page.fill("#partition-filter", f"{heading} >= 0")
        assert page.inner_text("#partition-count") == "30 of 30 calls"


def test_the_filter_says_what_it_does_not_understand(visit, report):
    page = visit(report("mixed"))
    for query, complaint in {
        "lock wiat > 5": "“wiat > 5” compares no column. The columns are: Partition, ",
        "gpu_ms=>5": "“=>” is no comparison.",
        "gpu_ms>slow": "“gpu_ms>” needs a number",
        "a/b/c>3": "“a/b/c” holds words",
        "porep-100": "No row has “porep-100”.",
    }.items():
        page.fill("#partition-filter", query)
        assert page.inner_text("#filter-problem").startswith(complaint)
    page.fill("#partition-filter", "")
    assert (page.inner_text("#filter-problem"), page.locator(ROWS).count()) == ("", 30)


def test_the_details_are_next_in_tab_order_scroll_by_key_and_give_the_focus_back(visit, report):
    page = visit(report("mixed"), height=600)
    panel, lanes = page.locator("#details"), page.locator("#lanes")
    lanes.press("p")
    for key, focused in (("Tab", panel), ("Shift+Tab", lanes), ("Tab", panel)):
        page.keyboard.press(key)
        expect(focused).to_be_focused()
    page.keyboard.press("PageDown")
    expect(panel).not_to_have_js_property("scrollTop", 0)
    page.keyboard.press("Escape")
    expect(lanes).to_be_focused()
    rows = page.locator("#partition-table .pick")
    rows.first.press("Enter")
    for _ in range(panel.locator("button").count() + 1):
        page.keyboard.press("Tab")
    expect(rows.nth(1)).to_be_focused()


@pytest.mark.parametrize("width", [1200, PHONE])
def test_the_details_leave_the_selection_visible(visit, report, width):
    page = visit(report("two-gpus"), width, height=700)
    row = page.locator("#partition-table .pick").nth(9)
    row.evaluate("row => row.scrollIntoView({block: 'end'})")
    row.click()
    assert row.evaluate(UNCOVERED, 0.5)
    # The last lane is that of the last GPU's last worker.
    calls = sample("two-gpus").main_run.analysis.calls
    page.locator("#partition-table .pick").nth(calls["worker"].arg_max() - 1).click()
    page.locator("#lanes").evaluate("lanes => lanes.scrollIntoView({block: 'end'})")
    page.locator("#lanes").press("p")
    assert page.locator("#lanes").evaluate(UNCOVERED, 0.97)


def test_the_details_set_overlapping_phases_apart_from_those_that_sum(visit, report):
    page, call = visit(report("mixed")), sample("mixed").main_run.analysis.logged.row(1, named=True)
    page.locator("#partition-table .pick").nth(1).click()
    *parts_ms, total_ms = (
        int(re.sub(r"\D", "", text)) for text in page.locator("#details .summed .number").all_inner_texts()
    )
    assert sum(parts_ms) == total_ms == call["gpu_ms"]
    overlapping = page.locator("#details .parts > div", has_text="not in the total")
    expect(overlapping.locator("tr")).to_contain_text([f"prep{call['prep_msm_ms']} ms", "b_g2"])


def test_a_gap_has_one_length_everywhere(visit, report):
    page = visit(report("starved"))
    row = page.locator("#worst-gaps .pick").first
    length = row.inner_text()
    assert length == "1.3 s" and length in page.locator("#all-gaps .pick").all_text_contents()
    row.click()
    expect(page.locator("#details h3")).to_have_text(f"A gap of {length}")
    expect(page.locator("#details .parts .number").last).to_have_text(length)
    page.get_by_text("Show on the timeline").click()
    settle(page)
    middle, tips = page.locator("#lanes").bounding_box()["width"] / 2 + 41, set()
    for y in range(80, 170, 15):  # down through the GPU's lane and the lock's
        page.hover("#lanes", position={"x": middle, "y": y})
        tips |= set(page.locator("#tip:visible b", has_text="gap").all_inner_texts())
    assert tips == {f"No lock holder, in a gap of {length}", f"A gap of {length}"}


@pytest.mark.parametrize("name", ["mixed", "hostile"])
def test_a_phone_shows_a_partitions_name_and_total_together(visit, report, name):
    page = visit(report(name), PHONE)
    row = page.locator(ROWS).nth(2)
    label, total = row.locator("th"), row.locator(".sum")
    label.scroll_into_view_if_needed()
    assert total.inner_text() == str(sample(name).main_run.analysis.logged["gpu_ms"][2])
    for cell in (label, total):
        expect(cell).to_be_in_viewport(ratio=0.99)
    row.locator("td").last.scroll_into_view_if_needed()
    expect(label).to_be_in_viewport(ratio=0.99)


def test_one_place_explains_the_bases_names_the_evidence_and_says_how_to_measure(visit, report):
    page = visit(report("mixed"))
    expect(page.locator("#basis dt")).to_have_text(["Measured", "Derived", "Estimated"])
    expect(page.locator("[data-basis=estimated] .here")).to_contain_text("computing")
    expect(page.locator("#evidence")).to_contain_text("the log alone.")
    expect(page.locator("#measuring code")).to_contain_text(["--sample", "--samples", "record", "--activity"])
    page = visit(report("measured"))
    expect(page.locator("[data-basis=measured] .here")).to_contain_text("computing")
    expect(page.locator("#evidence")).to_contain_text("a recording of the GPU's kernels and copies.")
    assert page.locator("#measuring").count() == 0


def test_a_long_run_leads_to_its_full_stretches_and_names_the_flags_for_others(visit, report):
    page = visit(report("long"))
    _, whole_ms = view(page)
    page.click("[data-action=in]")
    expect(page.locator("#binned")).to_contain_text(re.compile(r"--since \S+ --until \S+"))
    page.click("[data-action=all]")
    page.click("[data-action=nextWindow]")
    assert view(page)[1] < whole_ms / 2
    expect(page.locator("#binned")).to_be_hidden()


def test_job_ids_stay_text_everywhere(visit, report):
    page = visit(report("hostile"))
    labels = page.locator("#partition-table .pick").all_inner_texts()
    assert {f"{job_id} p0" for job_id in HOSTILE_IDS[:4]} <= set(labels)
    assert f"{HOSTILE_IDS[2]} p1" in page.locator("#waterfall text").all_text_contents()
    page.locator("#partition-table .pick", has_text=HOSTILE_IDS[0]).first.click()
    expect(page.locator("#details .lines")).to_contain_text(HOSTILE_IDS[0])
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert page.evaluate("window.hacked") is None


def test_advice_opens_the_report_and_is_ranked(visit):
    page = visit(render_report(advised()))
    expect(page.locator("#first-step")).to_contain_text("Fix alpha first.")
    expect(page.locator(".finding").first).to_contain_text("Do alpha. A replay predicts about 20% less time")
    expect(page.locator(".ranking tbody tr")).to_contain_text(["~20%", "This goes beyond the log."])
    expect(page.locator("#no-gain")).to_contain_text("beta")
    assert "The card is unknown." in page.text_content("#whatif")


def test_the_index_ranks_links_and_points_out_the_odd_host(visit):
    hosts = fleet()
    page = visit(render_index(hosts), PHONE)
    expect(page.locator("#hosts tbody th")).to_contain_text([host.name for host in hosts.ranked])
    expect(page.locator("#hosts tbody th")).to_contain_text(
        [hosts.own_finding(host) for host in hosts.ranked]
    )
    assert page.locator("#gpus tbody tr").count() == 6
    expect(page.locator(".differs", has_text=HOSTILE_IDS[0])).to_contain_text("starved")
    expect(page.locator(".sick")).to_contain_text("<i>notes.txt")
    links = page.locator("#hosts a").evaluate_all(
        "links => links.map((a) => a.protocol + decodeURIComponent(a.pathname.split('/').at(-1)))"
    )
    assert links == [f"file:{host.report}" for host in hosts.ranked if host.report]
    assert not overflows(page)
    page.locator("#hosts thead button", has_text="Lost").click()
    by_share = sorted(hosts.hosts, key=lambda host: -host.lost_share)
    expect(page.locator("#hosts tbody th").first).to_contain_text(by_share[0].name)
    expect(page.locator("#hosts tbody th").last).to_contain_text("<i>notes.txt")
