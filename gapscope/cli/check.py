import io
import math
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gapscope.cli import options
from gapscope.cli.command import Command
from gapscope.cli.hosts import HostTargets
from gapscope.util.errors import GapscopeError
from gapscope.util.text import json_text, printable
from gapscope.util.times import length_ms, past_moment, utc_now

if TYPE_CHECKING:
    from gapscope.model.health import Health, Limits

_UNKNOWN = 3
_FETCH_SHARE = 0.6  # of --timeout, so that a host that hangs leaves time to judge the others


def _limit(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Thresholds", show_default=False)


Last = Annotated[str, typer.Option(metavar="TIME", help="How far back to look, such as 30m.")]
MaxSecondsPerProof = Annotated[float | None, _limit("S", "Warn above this, while there is work.")]
MinComputing = Annotated[float | None, _limit("PERCENT", "Warn below this, while there is work.")]
Deadline = Annotated[
    list[str] | None,
    _limit(
        "KIND=TIME",
        "Critical if a job takes longer. May be repeated. Default: winning-post=30s, window-post=30m.",
    ),
]
MaxSilence = Annotated[
    str, _limit("TIME", "Unknown after this long with no line, unless the process is seen. Default: 6h.")
]


def check(
    reach: HostTargets,
    logs: Annotated[
        list[str] | None,
        typer.Argument(metavar="LOG", hidden=True),
    ] = None,
    last: Last = "1h",
    now: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Judge as of this time (-2h, 18:00, a date; UTC), or `end`."),
    ] = None,
    max_seconds_per_proof: MaxSecondsPerProof = None,
    min_computing: MinComputing = None,
    deadline: Deadline = None,
    max_silence: MaxSilence = "6h",
    timeout: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Give up after this long, such as 50s, with exit code 3."),
    ] = None,
    quiet: Annotated[
        bool, typer.Option("-q", "--quiet", metavar="", help="Print only the hosts that are not OK.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Say whether each host is well, and exit with 0 (OK), 1 (warning), 2 (critical) or 3 (unknown).

    LOG: Files, folders, - for stdin, or user@host[:path].
    """
    from gapscope.render.check import check_data, check_lines

    limits = limits_of(last, max_seconds_per_proof, min_computing, deadline, max_silence)
    moment = (
        None if now is None else timedelta() if now.strip().lower() == "end" else past_moment(now, utc_now())
    )
    if now is not None and moment is None:
        raise GapscopeError(
            f"--now {now!r} is not a time. Give end, -2h, 18:00, yesterday or 2026-03-13T10:00."
        )

    timeout_s = None
    if timeout is not None:  # plugins take plain seconds
        timeout_s = _length_ms("--timeout", f"{timeout}s" if timeout.isdigit() else timeout) / 1000
    with _time_limit(timeout_s):
        results = _checked(reach, logs or [], moment, limits, timeout_s, quiet)
    results.sort(key=lambda health: (-health.state.urgency, health.name))
    if not as_json:
        for line in check_lines(results, limits, quiet):
            print(line)
    elif results[0].state.value or not quiet:
        print(json_text(check_data(results)))
    raise typer.Exit(results[0].state.value)


class _OutOfTimeError(BaseException):
    """Not an Exception, which the code that it interrupts might take for its own."""


@contextmanager
def _time_limit(seconds: float | None) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise _OutOfTimeError

    if seconds is None:
        yield
        return
    if not hasattr(signal, "SIGALRM"):
        raise GapscopeError("--timeout needs Unix signals, which this system lacks. Leave it out.")
    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except _OutOfTimeError:
        raise GapscopeError(f"timed out after {seconds:g} s. Raise --timeout, or name fewer hosts.") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _checked(
    reach: HostTargets,
    logs: list[str],
    now: datetime | timedelta | None,
    limits: "Limits",
    timeout_s: float | None,
    is_quiet: bool,
) -> list["Health"]:
    """If time runs out, the hosts that were judged keep their states."""
    from gapscope.app.check import check_log
    from gapscope.model.health import Health

    # A failed fetch gets a line of its own. At a terminal, stderr may have a question to show.
    is_muted = is_quiet and not (sys.stdin and sys.stdin.isatty())
    with redirect_stderr(io.StringIO()) if is_muted else nullcontext():
        found = reach.host_logs(logs, goes_on=True, timeout_s=timeout_s and timeout_s * _FETCH_SHARE)
    results = list[Health]()
    with suppress(_OutOfTimeError):
        for paths in found.files:
            results.append(check_log(paths, now, limits, found.statuses.get(paths[0])))
    why = "Time ran out before this log was read. Raise --timeout."
    results += [Health.unknown(str(paths[0]), why) for paths in found.files[len(results) :]]
    return results + [Health.unknown(*each) for each in found.failures]


def limits_of(
    last: str,
    max_seconds_per_proof: float | None,
    min_computing: float | None,
    deadline: list[str] | None,
    max_silence: str,
) -> "Limits":
    from gapscope.model.health import Limits

    if max_seconds_per_proof is not None and not 0 < max_seconds_per_proof < math.inf:
        raise GapscopeError("--max-seconds-per-proof takes seconds above 0, such as 40.")
    if min_computing is not None and not 0 < min_computing <= 100:
        raise GapscopeError("--min-computing takes a percentage from 0 to 100, such as 35.")
    return Limits(
        _length_ms("--last", last.removeprefix("-")),
        max_seconds_per_proof,
        min_computing and min_computing / 100,
        dict(map(_deadline, deadline or ())),
        _length_ms("--max-silence", max_silence),
    )


def _length_ms(flag: str, text: str) -> float:
    if not (ms := length_ms(text)) or ms > 1e12:
        raise GapscopeError(f"{flag}: {text!r} is not a length of time. Give one such as 90s, 30m or 2h.")
    return ms


def _deadline(text: str) -> tuple[str, float]:
    from gapscope.adapters import all_proof_kinds

    kind, _, length = text.partition("=")
    if kind not in (kinds := all_proof_kinds()):
        raise GapscopeError(f"--deadline {text}: name one of {', '.join(kinds)}, as in window-post=25m.")
    return kind, _length_ms("--deadline", length)


class CheckCommand(Command):
    """A monitor reads 1 and 2 as the host's state, so every fault of the check itself must exit with 3."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _faults_as_unknown():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _faults_as_unknown():
            return super().invoke(ctx)


@contextmanager
def _faults_as_unknown() -> Iterator[None]:
    try:
        yield
    except (typer.Exit, BrokenPipeError):
        raise
    except Exception as problem:
        why = problem.format_message() if hasattr(problem, "format_message") else str(problem)
        if not isinstance(problem, GapscopeError | OSError) and not hasattr(problem, "format_message"):
            why = f"unexpected {type(problem).__name__}: {why}. Please report this."
        print(f"UNKNOWN gapscope check: {printable(why)}")
        sys.stdout.flush()
        raise typer.Exit(_UNKNOWN) from None
