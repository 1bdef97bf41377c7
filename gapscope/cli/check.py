import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gapscope.cli import options
from gapscope.cli.command import Command
from gapscope.cli.hosts import HostTargets
from gapscope.util.errors import GapscopeError
from gapscope.util.text import json_text, printable
from gapscope.util.times import length_ms, past_moment, utc_now

if TYPE_CHECKING:
    from gapscope.model.health import Limits

_UNKNOWN = 3


def _limit(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Thresholds", show_default=False)


Last = Annotated[str, typer.Option(metavar="TIME", help="How far back to look, such as 30m.")]
MaxSecondsPerProof = Annotated[float | None, _limit("S", "Warn above this, while there is work.")]
MinComputing = Annotated[float | None, _limit("PERCENT", "Warn below this, while there is work.")]
Deadline = Annotated[
    list[str] | None, _limit("KIND=TIME", "Critical if a job takes longer: window-post=25m. May be repeated.")
]


def check(
    reach: HostTargets,
    logs: Annotated[
        list[str] | None,
        typer.Argument(metavar="LOG...", help="Files, folders, - for stdin, or user@host[:path]."),
    ] = None,
    last: Last = "1h",
    now: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Judge as of this time (-2h, 18:00, a date; UTC), or `end`."),
    ] = None,
    max_seconds_per_proof: MaxSecondsPerProof = None,
    min_computing: MinComputing = None,
    deadline: Deadline = None,
    as_json: options.Json = False,
) -> None:
    """Say whether each host is well, and exit with 0 (OK), 1 (warning), 2 (critical) or 3 (unknown)."""
    from gapscope.app.check import check_log
    from gapscope.model.health import Health
    from gapscope.render.check import check_data, check_line

    limits = limits_of(last, max_seconds_per_proof, min_computing, deadline)
    moment = (
        None if now is None else timedelta() if now.strip().lower() == "end" else past_moment(now, utc_now())
    )
    if now is not None and moment is None:
        raise GapscopeError(
            f"--now {now!r} is not a time. Give end, -2h, 18:00, yesterday or 2026-03-13T10:00."
        )

    hosts, failures = reach.logs_by_host(logs or [], goes_on=True)
    results = [check_log(paths, moment, limits) for paths in hosts] + [
        Health.unknown(*each) for each in failures
    ]
    results.sort(key=lambda health: (-health.state.urgency, health.name))
    if as_json:
        print(json_text(check_data(results)))
    else:
        print(
            *(
                check_line(each, limits, f"{Path(each.name).name}_" if len(results) > 1 else "")
                for each in results
            ),
            sep="\n",
        )
    raise typer.Exit(results[0].state.value)


def limits_of(
    last: str, max_seconds_per_proof: float | None, min_computing: float | None, deadline: list[str] | None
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
