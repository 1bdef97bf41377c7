"""Every output leads with the incidents."""

import io
import re
from functools import cache
from math import inf

from rich.console import Console

from gapscope.render.diagnosis import print_verdict, render_markdown
from gapscope.render.html import render_report
from tests.daemon import Job, simulate
from tests.helpers import load_text

HOSTILE = "<img src=x>[bold]\x07"


@cache
def sick(**options):
    """Six failures hours apart, and then a hang."""
    jobs = []
    for hour in range(6):
        jobs += [
            Job(f"bad-{hour}", 1, hour * 3.6e6, fails_at=0),
            Job(f"good-{hour}", 2, hour * 3.6e6 + 60_000),
        ]
    jobs += [Job(HOSTILE, 1, 2.2e7), Job("last", 1, 2.4e7)]
    daemon = simulate(jobs=jobs, msm=lambda _, call: inf if call.job.id == HOSTILE else 1125)
    return load_text(daemon.text, **options)._diagnosis


def printed(diagnosis, **options):
    screen = Console(file=io.StringIO(), width=110)
    print_verdict(screen, diagnosis, **options)
    return screen.file.getvalue()


def test_the_terminal_keeps_the_open_stall_and_one_screen():
    text = printed(sick())
    assert (
        text.index("Stall. Since 2026-03-13 16:06 UTC")
        < text.index("more incidents")
        < text.index("The GPU computed")
    )
    assert len(text.splitlines()) <= 24
    assert "[bold]\\x07" in text
    assert printed(sick(), verbose=True).count("Failure. At ") == 6


def test_markdown():
    blocks = render_markdown(sick()).split("\n\n")
    assert blocks[2].startswith("- **Failure. At 2026-03-13 10:00:")
    assert blocks[8].startswith("- **Stall. Since 2026-03-13 16:06 UTC")
    assert "| porep-c2 | 6 | 6 | 0 |" in "".join(blocks)


def test_the_report_leads_with_them_and_marks_them():
    page = render_report(sick())
    assert page.index("<b>Stall.</b>") < page.index("<h1>")
    assert re.findall(r'<section id="(\w+)"', page)[0] == "incidents"
    assert len(re.findall(r"<button data-incident", page)) == 7
    assert re.search(r"<text[^>]*>Stall, [^<]+</text>", page)
    assert page.count('<span class="tag failed">failed</span></td>') == 6
    assert "<img" not in page


def test_every_output_tells_the_story_of_a_named_job():
    diagnosis = sick(job="good-3")
    for text in (printed(diagnosis), render_markdown(diagnosis), render_report(diagnosis)):
        assert text.index("arrived at 2026-03-13 13:01:00 UTC") < text.index("The GPU computed")
        assert "Failure" not in text
