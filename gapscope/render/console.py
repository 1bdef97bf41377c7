"""The terminal. Text from a log is only ever printed as plain text, never as markup or escape codes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from gapscope.util.text import printable

_WIDEST = 110  # longer lines are hard to read
_SLOW_BYTES = 20_000_000  # anything less is read before a progress bar could be seen


def console(*, stderr: bool = False) -> Console:
    terminal = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    terminal.width = min(terminal.width, _WIDEST) if terminal.is_terminal else _WIDEST
    return terminal


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def labelled(label: str, text: str, style: str = "bold") -> Text:
    """The style is the label's alone. Adding two texts would give the first one's to both."""
    return Text.assemble(plain(f"{label}: ", style), plain(text))


@contextmanager
def reading_progress(name: str) -> Iterator[Callable[[int, int | None], None] | None]:
    """Yields a callback for bytes read and their total, which draws on stderr if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.progress import BarColumn, DownloadColumn, Progress, SpinnerColumn, TextColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn())
    with Progress(*columns, console=console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", visible=False)

        def show(done_bytes: int, total_bytes: int | None) -> None:
            step = "Analysing" if done_bytes == total_bytes else "Reading"
            progress.update(
                task,
                description=f"{step} {printable(name)}",
                completed=done_bytes,
                total=total_bytes and total_bytes + 1,  # keeps the spinner turning through the analysis
                visible=(total_bytes or done_bytes) > _SLOW_BYTES,
            )

        yield show
