"""What to call a call and a moment, in every output that shows single ones."""

import shlex
from collections.abc import Mapping
from datetime import datetime, time, timedelta
from typing import Any, Protocol

from gapscope.analysis.window import Moment, Selection, Window
from gapscope.model.run import Setup
from gapscope.util.text import clock


def call_marks(call: Mapping[str, Any]) -> list[tuple[str, str]]:
    """What is unusual about a call: a word, and the sentence behind it."""
    marks = []
    if call["status"] == "failed":
        marks.append(("failed", "The call ended in an error."))
    if call["status"] == "cut":
        marks.append(("cut", "The log lacks this call's start or end."))
    if call["doubt"]:
        marks.append(("doubtful", f"Its {call['doubt']} may belong to another call."))
    if call["cold"]:
        marks.append(("cold", "It paid for a first allocation, or was among the first to be synthesised."))
    return marks


def utc(epoch: datetime | None, at_ms: float, form: str = "%Y-%m-%d %H:%M:%S UTC") -> str | None:
    try:
        return None if epoch is None else (epoch + timedelta(milliseconds=at_ms)).strftime(form)
    except OverflowError:  # a damaged offset
        return None


def moment(setup: Setup, at_ms: float, with_date: bool = False) -> str:
    """The time of day where the log has one, and else the run's clock. A bare trace's has milliseconds."""
    written = utc(setup.epoch, at_ms, "%d %b %H:%M:%S.%f" if with_date else "%H:%M:%S.%f")
    return written[: -7 if setup.has_log else -3] if written else clock(at_ms)


def narrowing(selection: Selection) -> str:
    """The flags that make this selection; empty for the whole log."""

    def written(limit: Moment) -> str:
        if isinstance(limit, datetime | time):
            return limit.isoformat()
        return ("-" if limit < 0 else "") + clock(abs(limit))

    limits = {"--since": selection.since, "--until": selection.until}
    flags = [f"{flag} {written(moment)}" for flag, moment in limits.items() if moment is not None]
    flags += [] if selection.job is None else [f"--job {shlex.quote(selection.job)}"]
    flags += [f"--gpu {gpu}" for gpu in selection.gpus]
    return " ".join(flags + (["--skip-warmup"] if selection.skip_warmup else []))


class Windowed(Protocol):
    @property
    def window(self) -> Window: ...

    @property
    def setup(self) -> Setup: ...


def resolved_window(run: Windowed) -> str | None:
    """How --since and --until were read; None without them."""
    selection, window, epoch = run.window.selection, run.window, run.setup.epoch
    form = f"%Y-%m-%d %H:%M:%S {run.setup.zone}"
    ends = [
        f"{word} {utc(epoch, at_ms, form) or clock(max(at_ms, 0)) + ' into the run'}"
        for word, moment, at_ms in (
            ("from", selection.since, window.since_ms),
            ("until", selection.until, window.until_ms),
        )
        if moment is not None
    ]
    return " ".join(ends) or None
