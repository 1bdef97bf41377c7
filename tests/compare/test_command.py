import json

import pytest
from markdown_it import MarkdownIt

from tests.daemon import Job, simulate
from tests.helpers import ROOT, grep, recording, run_main, shared_logs  # noqa: F401
from tests.render.html.conftest import browser, tabs, visit  # noqa: F401
from tests.whatif.command import gapscope
from tests.whatif.runs import log

PAGEABLE, PINNED = log("release-pageable"), log("release-pinned")
MARKUP = "<img src=x onerror=alert(1)>[red]*a*`b`\x1b[2J"


def data(*arguments):
    return json.loads(gapscope("compare", *arguments, "--json").output)


def test_the_terminal_opens_with_the_verdict_and_writes_no_file(tmp_path):
    done = run_main("compare", PAGEABLE, PINNED, cwd=tmp_path)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])
    assert done.stdout.startswith("Better: 5.84 to 4.01 s a proof.")
    assert "The largest part is uploading a/b/c" in " ".join(done.stdout.split())


def test_json_has_an_interval_for_the_total_each_cause_and_each_phase():
    result = data(PAGEABLE, PINNED)
    assert (result["verdict"], result["comparable"], result["gate"]) == ("better", True, None)
    assert result["low_change_share"] < result["change_share"] < result["high_change_share"] < 0
    for each in (
        result["seconds_per_proof"],
        result["causes"]["h2d_vectors"],
        result["phases"]["upload_ntt"],
    ):
        assert each["low"] < each["change"] == each["after"] - each["before"] < each["high"] < 0


@pytest.mark.parametrize("form", [[], ["--json"], ["--markdown"]])
def test_the_gate_sets_the_exit_status_and_still_prints(form):
    slower, faster = (
        gapscope("compare", *logs, "--fail-if-slower", 5, *form)
        for logs in [(PINNED, PAGEABLE), (PAGEABLE, PINNED)]
    )
    assert (slower.status, slower.error, faster.status) == (1, None, 0)
    assert "against a limit of 5%" in slower.words


def test_one_log_is_divided_at_a_time_or_at_its_restart(tmp_path):
    changed = tmp_path / "changed.log"
    jobs = [Job(f"porep-1-{n}") for n in range(8)]
    changed.write_text(simulate(jobs=jobs, pinned=lambda call: call.order >= 4).text)
    assert data(changed, "--split", "175s")["verdict"] == "better"
    assert data(PINNED, "--split", "half")["verdict"] == "within noise"

    restarted = tmp_path / "restarted.log"
    restarted.write_text("".join(map(recording, ["release-pinned", "release-pageable", "release-pinned"])))
    assert data(restarted)["verdict"] == "better"
    assert data(restarted, "--after-run", 2)["verdict"] == "worse"
    assert data(restarted, PINNED, "--before-run", 1)["change_share"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([PINNED], "holds one run"),
        ([PINNED, "--split", "1h"], "no calls on one side"),
        ([PINNED, "--split", "3s", "--since", "6s"], "no calls on one side"),
        ([PINNED, "--split", "noon"], "cannot read the time"),
        ([PINNED, PINNED, "--split", "half"], "Leave out the second log"),
        ([PINNED, PINNED, "--after-run", 2], "there is no run 2"),
        ([PINNED, PINNED, "--json", "--markdown"], "Choose one"),
        ([PINNED, PINNED, "--fail-if-slower", -1], "0 or more"),
        ([PINNED, "missing.log"], "does not exist"),
        (["-", "-"], "only once"),
    ],
)
def test_bad_input(arguments, message):
    done = gapscope("compare", *arguments)
    assert (done.status, done.output) == (1, "")
    assert message in done.error


def test_an_input_is_never_overwritten_and_a_log_with_no_clock_is_not_split(tmp_path):
    path, text = tmp_path / "run.log", grep(recording("release-pinned"), "CUZK_TIMING")
    path.write_text(text)
    assert "one of the inputs" in gapscope("compare", path, PINNED, "-o", path).error
    assert path.read_text() == text
    assert "no clock to split by" in gapscope("compare", path, "--split", "half").error


@pytest.fixture
def marked_up(tmp_path):
    path = tmp_path / f"{MARKUP}.log"
    path.write_text(recording("release-pinned"))
    return path


def test_a_logs_name_stays_text_on_the_terminal_and_in_markdown(marked_up):
    terminal = gapscope("compare", PAGEABLE, marked_up).output
    assert "\x1b" not in terminal and "[red]*a*" in terminal
    html = (
        MarkdownIt("commonmark")
        .enable("table")
        .render(gapscope("compare", PAGEABLE, marked_up, "--markdown", "--no-anonymize").output)
    )
    assert "&lt;img src=x onerror=alert(1)&gt;[red]*a*`b`" in html
    assert html.count("<table>") == 3


@pytest.mark.parametrize("width", [360, 1200])
def test_the_page_in_a_browser(visit, marked_up, tmp_path, width):  # noqa: F811
    gapscope("compare", PAGEABLE, marked_up, "-o", tmp_path / "change.html")
    page = visit((tmp_path / "change.html").read_text(), width=width)
    assert page.inner_text("h1") == "Better: 5.84 to 4.01 s a proof."
    assert page.locator("img").count() == 0 and "<img src=x" in page.inner_text("main")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    chart = page.locator(".sides svg:visible").text_content()
    assert "5.84 s" in chart and "4.01 s" in chart
    assert "uploading a/b/c" in page.locator("tr.clear").first.inner_text()


@pytest.mark.parametrize(("after", "reason"), [("oom", "jobs failed"), ("hung", "nothing has finished")])
def test_new_failures_and_a_stall_fail_the_gate_at_any_limit(after, reason):
    healthy, sick = (ROOT / "fixtures" / "cases" / f"{name}.log.xz" for name in ("healthy", after))
    done = gapscope("compare", healthy, sick, "--fail-if-slower", 1000)
    assert done.status == 1 and reason in done.words.partition("Gate: Failed")[2]


def test_failures_that_were_there_before_do_not_fail_the_gate():
    oom = ROOT / "fixtures" / "cases" / "oom.log.xz"
    assert gapscope("compare", oom, oom, "--fail-if-slower", 1000).status == 0


def test_every_changed_setting_is_listed():
    before, after = (
        ROOT / "fixtures" / "engine" / f"{name}.log.xz" for name in ("budget-tight", "pacer-starved")
    )
    changed = gapscope("compare", before, after).words
    assert (
        "memory.total_budget in GiB 150 to 500" in changed
        and "pipeline.max_gpu_queue_depth 0 to 2" in changed
    )
