"""The pages in headless Chromium. `visit` fails a test on any console message or network request."""

import re

import pytest
from playwright.sync_api import expect

from gapscope.analysis.window import parse_moment
from gapscope.render import verdict
from gapscope.render.html import render_index, render_report
from gapscope.render.palette import COLOURS
from tests.render.samples import HOSTILE_IDS, SAMPLES, advised, fleet, sample

PHONE = 360
ROWS = "#partition-table tbody tr:visible"
PAINTED = """(canvas, rgb) => {
  const pen = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  pen.drawImage(canvas, 0, 0);
  const pixels = new Uint32Array(pen.getImageData(0, 0, canvas.width, canvas.height).data.buffer);
  const at = pixels.indexOf(new Uint32Array(new Uint8Array([...rgb, 255]).buffer)[0]);
  return at < 0 ? null : {x: at % canvas.width + 2, y: Math.floor(at / canvas.width) + 2};
}"""


def rgb(name, scheme="light"):
    return tuple(bytes.fromhex(getattr(COLOURS[name], scheme)[1:]))


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def painted(page, name, scheme="light"):
    """A point just inside the topmost patch of this colour on the timeline, or None."""
    settle(page)
    return page.locator("#lanes").evaluate(PAINTED, list(rgb(name, scheme)))


def view(page):
    """The start and length, in ms, of what the timeline says it shows."""
    settle(page)
    start, end = map(parse_moment, re.match(r"(\S+) to ([^,]+)", page.inner_text("#view")).groups())
    return start, end - start


def column(page, name):
    index = page.locator(f"th[data-name={name}]").evaluate("header => header.cellIndex")
    return [int(text) for text in page.locator(f"{ROWS} > :nth-child({index + 1})").all_inner_texts()]


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


@pytest.mark.parametrize("name", SAMPLES)
def test_every_shape_of_log_fits_a_phone_and_answers_a_click(visit, report, name):
    page, run = visit(report(name), PHONE), sample(name).main_run
    expect(page.locator("h1")).to_have_text(verdict.headline(run))
    has_timeline = run.analysis.run.setup.has_clock and run.analysis.window_ms > 0
    assert page.locator("#lanes").is_visible() == has_timeline
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    page.evaluate(
        "[...document.querySelectorAll('main .pick')].slice(0, 150).forEach((each) => each.click())"
    )
    assert page.locator("#details .lines tr").first.is_visible() == bool(len(run.analysis.calls))
    settle(page)
    assert not overflows(page)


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
    guessed, measured = visit(report("old")), visit(report("measured"))
    share = "[data-cause=compute] b"
    assert guessed.inner_text(share).startswith("~") and not measured.inner_text(share).startswith("~")
    expect(guessed.locator(f"{share} span")).to_have_css("font-style", "italic")
    for hatched in ("#over-time path[style*=hatch]", "header .bar .estimated", "#partition-table .estimated"):
        assert guessed.locator(hatched).count() > 0 == measured.locator(hatched).count()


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


def test_partitions_sort_and_filter(visit, report):
    page, calls = visit(report("mixed")), sample("mixed").main_run.analysis.calls
    page.click("th[data-name=gpu_ms] button")
    assert column(page, "gpu_ms") == sorted(calls["gpu_ms"], reverse=True)
    page.click("th[data-name=gpu_ms] button")
    assert column(page, "gpu_ms") == sorted(calls["gpu_ms"])
    for query, wanted in {
        "PAGEABLE": ~calls["pinned"],
        "1000-8 worker=1": (calls["job_id"] == "porep-1000-8") & (calls["worker"] == 1),
        "gpu_ms > 1000": calls["gpu_ms"] > 1000,
    }.items():
        page.fill("#partition-filter", query)
        assert column(page, "gpu_ms") == sorted(calls.filter(wanted)["gpu_ms"])
        expect(page.locator("#partition-count")).to_have_text(f"{wanted.sum()} of 30 calls")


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
    expect(page.locator("header .callout")).to_contain_text("Fix alpha first.")
    expect(page.locator(".finding").first).to_contain_text("alpha, for about 20% less time")
    expect(page.locator(".ranking tbody tr")).to_contain_text(["~20%", "This goes beyond the log."])
    expect(page.locator("#no-gain")).to_contain_text("beta")
    assert "The card is unknown." in page.text_content("#whatif")


def test_the_index_ranks_links_and_points_out_the_odd_host(visit):
    hosts = fleet()
    page = visit(render_index(hosts), PHONE)
    expect(page.locator("#hosts tbody th")).to_contain_text([host.name for host in hosts.hosts])
    expect(page.locator("#hosts tbody th")).to_contain_text([host.top_finding for host in hosts.hosts])
    assert page.locator("#gpus tbody tr").count() == 6
    expect(page.locator(".differs", has_text=HOSTILE_IDS[0])).to_contain_text("starved")
    expect(page.locator("#failures")).to_contain_text("<i>notes.txt")
    links = page.locator("#hosts a").evaluate_all(
        "links => links.map((a) => a.protocol + decodeURIComponent(a.pathname.split('/').at(-1)))"
    )
    assert links == [f"file:{host.report}" for host in hosts.hosts if host.report]
    assert not overflows(page)
