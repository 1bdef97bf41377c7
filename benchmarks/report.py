"""Measure the HTML report of a log: its size, the time and memory it adds, and how soon Chromium shows it.

It also times each figure of `gapscope plot`, without reading the log again.

    python benchmarks/report.py LOG

It needs chromium on PATH and Linux, and exits 1 if a target is missed.
"""

import argparse
import re
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from gapscope.app.diagnosis import Request, diagnose_log
from gapscope.model.result import Result
from gapscope.render.figures import KINDS
from gapscope.util.errors import GapscopeError

MOST_MEGABYTES = 10
MOST_RENDER_SECONDS = 5
MOST_OPEN_SECONDS = 3
MOST_FIGURE_SECONDS = 2
_NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def peak_mb() -> float:
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def seconds_to_open(html: str) -> float:
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder, "report.html")
        path.write_text(html, encoding="utf-8")
        program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=program).new_page(offline=True)
        started = time.perf_counter()
        page.goto(path.as_uri())
        page.evaluate(_NEXT_FRAME)
        return time.perf_counter() - started


def slowest_figure(diagnosis: Result) -> tuple[float, str]:
    from gapscope.render.figures.kinds import chart_of
    from gapscope.render.figures.output import save_chart

    choices = {kind: (kind,) for kind in KINDS} | {"--x": (None, "gpu_ms"), "--y": (None, None, "gpu_ms")}
    times = [(0.0, "none")]
    with tempfile.TemporaryDirectory() as folder:
        for name, choice in choices.items():
            started = time.process_time()
            with suppress(GapscopeError):  # the log has nothing for it
                save_chart(chart_of(diagnosis, *choice), Path(folder, f"{name}.png"))
                times.append((time.process_time() - started, name))
    return max(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", type=Path)
    diagnosis = diagnose_log([parser.parse_args().log], Request(keep_text=True))
    before_mb, started = peak_mb(), time.process_time()
    from gapscope.render.html import render_report  # loading Jinja and matplotlib is part of the cost

    html = render_report(diagnosis)
    render_seconds, after_mb = time.process_time() - started, peak_mb()
    megabytes, open_seconds = len(html.encode()) / 1e6, seconds_to_open(html)
    print(f"calls        {sum(len(run.analysis.calls) for run in diagnosis.runs):,}")
    print(f"size         {megabytes:.1f} MB (at most {MOST_MEGABYTES})")
    print(f"rendering    {render_seconds:.1f} s of CPU (at most {MOST_RENDER_SECONDS})")
    print(f"peak memory  {before_mb:.0f} MB before rendering, {after_mb:.0f} MB after")
    print(f"opening      {open_seconds:.1f} s (at most {MOST_OPEN_SECONDS})")
    figure_seconds, figure = slowest_figure(diagnosis)
    print(f"plot         {figure_seconds:.1f} s of CPU, for {figure} (at most {MOST_FIGURE_SECONDS})")
    return (
        megabytes > MOST_MEGABYTES
        or render_seconds > MOST_RENDER_SECONDS
        or open_seconds > MOST_OPEN_SECONDS
        or figure_seconds > MOST_FIGURE_SECONDS
    )


if __name__ == "__main__":
    sys.exit(main())
