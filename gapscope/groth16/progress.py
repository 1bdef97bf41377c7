"""Telling the user what is going on, at next to no cost to the run that is being timed."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gapscope.util.text import duration

_QUIET_SECONDS = 10  # between updates, where each needs a line of its own
_ERASE_LINE = "\r\x1b[K"


@contextmanager
def step(label: str) -> Iterator[Callable[[str], None]]:
    """Announce a step on stderr. Yields a function that shows how far it has come."""
    is_terminal = sys.stderr.isatty()
    started = shown_at = time.monotonic()
    shown = ""

    def write(text: str, last: bool = False) -> None:
        if is_terminal:
            print(f"{_ERASE_LINE}{text}", end="\n" if last else "", file=sys.stderr, flush=True)
        else:
            print(text, file=sys.stderr, flush=True)

    def update(state: str) -> None:
        nonlocal shown, shown_at
        if state != shown and (is_terminal or time.monotonic() - shown_at > _QUIET_SECONDS):
            shown, shown_at = state, time.monotonic()
            write(f"{label}: {state}")

    write(f"{label}...")
    try:
        yield update
    except BaseException:
        if is_terminal:
            print(file=sys.stderr)
        raise
    if is_terminal:
        write(f"{label}: {duration((time.monotonic() - started) * 1000)}", last=True)
