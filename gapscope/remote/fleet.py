"""Several hosts side by side. Only the main thread touches the terminal, so Ctrl-C leaves it in order."""

import getpass
import queue
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import groupby
from typing import TextIO

from rich.console import Console
from rich.filesize import decimal
from rich.live import Live
from rich.text import Text

from gapscope.evidence.hostfacts import HostFacts
from gapscope.remote.host import Progress, fetch_host
from gapscope.remote.request import Fetched, FetchResult, HostFailure, Request, Samples
from gapscope.remote.target import parse_target
from gapscope.remote.user import User
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted, percent, printable

_MOST_AT_ONCE = 8  # sshd starts to turn logins away at 10, and a jump host sees them all
_REDRAW_S = 0.1
_CLOSING_S = 1  # for a fetch that is given up to release its files


@dataclass
class _Job:
    target: str
    name: str
    progress: Progress = field(default_factory=Progress)
    outcome: Fetched | str | None = None  # the text of a failure


@dataclass
class _Question:
    text: str
    is_secret: bool
    answer: Future[str] = field(default_factory=Future)


def fetch_all(targets: Sequence[str], request: Request, report_to: TextIO) -> FetchResult:
    """Successes are reported to `report_to`; progress, notes and failures go to stderr."""
    jobs = [_Job(target, _name_of(target, number)) for number, target in enumerate(targets, start=1)]
    events: queue.SimpleQueue[_Job | _Question] = queue.SimpleQueue()
    turns = threading.Semaphore(_MOST_AT_ONCE)

    def ask(text: str, is_secret: bool) -> str:
        events.put(question := _Question(text, is_secret))
        return question.answer.result()

    user = User(ask if sys.stdin and sys.stdin.isatty() else None)

    def work(job: _Job) -> None:
        with turns:
            job.outcome = _in_time(job, request, user)
        events.put(job)

    for job in jobs:
        threading.Thread(target=work, args=(job,), daemon=True).start()
    for _ in jobs:
        while isinstance(event := _next_event(events, jobs), _Question):
            event.answer.set_result(_put_to_user(event))
        _report(event, report_to)
    return FetchResult(
        statuses={job.outcome.path: job.outcome.status for job in jobs if isinstance(job.outcome, Fetched)},
        failures=tuple(HostFailure(job.name, job.outcome) for job in jobs if isinstance(job.outcome, str)),
    )


def _name_of(target: str, number: int) -> str:
    try:
        return parse_target(target).address
    except GapscopeError:
        return f"host {number}"  # the text may hold a password


def _in_time(job: _Job, request: Request, user: User) -> Fetched | str:
    """In a thread of its own, since a name lookup or a login cannot be interrupted."""
    outcome = Future[Fetched | str]()
    thread = threading.Thread(target=lambda: outcome.set_result(_attempt(job, request, user)), daemon=True)
    thread.start()
    try:
        return outcome.result(request.timeout_s)
    except TimeoutError:
        step = job.progress.step
        job.progress.abandon()
        thread.join(_CLOSING_S)
        return f"timed out after {request.timeout_s:g} s while {step}. Check the host, or allow longer."


def _attempt(job: _Job, request: Request, user: User) -> Fetched | str:
    try:
        return fetch_host(parse_target(job.target), request, user, job.progress)
    except GapscopeError as problem:
        return str(problem)
    except Exception as problem:  # an odd answer from one host must not stop the others
        return (
            f"unexpected {type(problem).__name__} while {job.progress.step}: {problem}. Please report this."
        )


def _next_event(events: "queue.SimpleQueue[_Job | _Question]", jobs: list[_Job]) -> _Job | _Question:
    console = Console(stderr=True)
    if not console.is_terminal:
        return events.get()
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        while True:
            try:
                return events.get(timeout=_REDRAW_S)
            except queue.Empty:
                live.update(_progress(jobs), refresh=True)


def _progress(jobs: list[_Job]) -> Text:
    rows = []
    for job in jobs:
        progress = job.progress
        if job.outcome is None and progress.step != "waiting":
            share = f"{percent(progress.share)}, " if progress.share else ""
            moved = f" ({share}{decimal(progress.shell.received_bytes)})" if progress.shell else ""
            rows.append(printable(f"{job.name}: {progress.step}{moved}"))
    if len(jobs) > 1:
        rows.append(f"{sum(job.outcome is not None for job in jobs)} of {len(jobs)} hosts done")
    return Text("\n".join(rows), no_wrap=True, overflow="ellipsis")


def _put_to_user(question: _Question) -> str:
    try:
        if question.is_secret:
            return getpass.getpass(question.text, stream=sys.stderr)
        print(question.text, end="", file=sys.stderr, flush=True)
        return sys.stdin.readline()
    except EOFError:
        return ""


def _report(job: _Job, report_to: TextIO) -> None:
    for note in dict.fromkeys(job.progress.notes):
        print(printable(f"{job.name}: note: {note}"), file=sys.stderr)
    if not isinstance(fetched := job.outcome, Fetched):
        print(printable(f"gapscope: {job.name}: {job.outcome}"), file=sys.stderr)
        return
    news = counted(fetched.new_lines, "new line") if fetched.new_lines else "nothing new"
    count = counted(fetched.total_lines, "line")
    if fetched.new_lines != fetched.total_lines:
        count = f"{news}, {count} in all"
    rows = [
        f"{job.name}: took {fetched.source}",
        f"  saved {fetched.path}: {count} ({decimal(fetched.moved_bytes)} moved)",
        *([f"  {_describe_samples(fetched.samples)}"] if fetched.samples else []),
        *([f"  saved {fetched.config}: the daemon's settings"] if fetched.config else []),
        *([f"  {_describe(fetched.facts)}"] if fetched.facts else []),
    ]
    if fetched.status.is_running is False:
        rows.append("  the prover is not running")
    print("\n".join(map(printable, rows)), file=report_to, flush=True)


def _describe_samples(samples: Samples) -> str:
    first, *others = samples.paths
    names = " and ".join([str(first), *(path.name for path in others)])
    return f"saved {names}: {counted(samples.rows, 'GPU sample')}"


def _describe(facts: HostFacts) -> str:
    cards = (
        (gpu.name or "unnamed GPU")
        + (
            f" (PCIe {gpu.pcie_generation} x{gpu.pcie_width_now})"
            if gpu.pcie_generation and gpu.pcie_width_now
            else ""
        )
        for gpu in facts.gpus
    )
    parts = [f"{len(list(alike))} x {card}" for card, alike in groupby(cards)] or [
        "no GPU seen by nvidia-smi"
    ]
    parts += [counted(facts.cpu_count, "CPU")] if facts.cpu_count else []
    parts += [f"{facts.ram_gib:g} GiB RAM"] if facts.ram_gib else []
    return ", ".join(parts)
