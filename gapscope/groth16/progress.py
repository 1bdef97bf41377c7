"""Telling the user what is going on, at next to no cost to the run that is being timed."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gapscope.util.text import duration

_QUIET_SECONDS = 10  # between updates, where each needs a line of its own


@contextmanager
def step(label: str) -> Iterator[Callable[[str], None]]:
    """Announce a step on stderr. Yields a function that shows how far it has come."""
    live = sys.stderr.isatty()
    started = shown_at = time.monotonic()
    shown = ""

    def write(text: str, last: bool = False) -> None:
        sys.stderr.write(f"\r\x1b[K{text}" + "\n" * last if live else f"{text}\n")
        sys.stderr.flush()

    def update(state: str) -> None:
        nonlocal shown, shown_at
        if state != shown and (live or time.monotonic() - shown_at > _QUIET_SECONDS):
            shown, shown_at = state, time.monotonic()
            write(f"{label}: {state}")

    write(f"{label}...")
    try:
        yield update
    except BaseException:
        sys.stderr.write("\n" * live)
        raise
    if live:
        write(f"{label}: {duration((time.monotonic() - started) * 1000)}", last=True)
