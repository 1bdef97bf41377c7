"""What a watch shows: a live table on a terminal, and elsewhere a line for each change."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from rich.console import Group
from rich.text import Text

from gapscope.app.watch.log import LAST_MINUTES, Share, WatchedLog
from gapscope.model.health import Health, State
from gapscope.model.vocabulary import is_lost
from gapscope.render.console import plain
from gapscope.render.palette import CAUSE_COLOURS
from gapscope.util.text import counted, json_text, percent, shown

_STYLES = {State.OK: "green", State.WARNING: "yellow", State.CRITICAL: "bold red", State.UNKNOWN: "magenta"}
_BAR_CELLS = 12
_ROOM_FOR_BAR = 56  # columns; with fewer, words come first
_MOST_SENTENCE_LINES = 2


def live_table(logs: Sequence[WatchedLog], width: int, height: int, footer: str) -> Group:
    """The worst hosts first, and as many as fit."""
    rows = sorted(
        ((log, log.health) for log in logs), key=lambda row: -(row[1].state.urgency if row[1] else 0)
    )
    states = Counter(health.state.name.lower() if health else "starting" for _, health in rows)
    summary = ", ".join(f"{count} {state}" for state, count in states.items())
    name_width = min(max(len(shown(log.inbox.name)) for log in logs), max(width // 5, 8))
    widths = (max(name_width, 4), 8, 7, 9)
    lines = [
        plain(f"{datetime.now(UTC):%H:%M:%S} UTC  {counted(len(logs), 'log')}: {summary}", "bold"),
        _row(widths, *(Text(each, "dim") for each in _HEADINGS)),
    ]
    room = height - len(lines) - 2
    for number, (log, health) in enumerate(rows):
        own = list(_host_lines(log, health, widths, width))
        if number and len(own) > room - (number < len(rows) - 1):
            lines.append(plain(f"and {len(rows) - number} more, none of them worse", "dim"))
            break
        lines, room = lines + own, room - len(own)
    for line in (lines := [*lines, plain(footer, "dim")]):
        line.truncate(width, overflow="ellipsis")
    return Group(*lines)


_HEADINGS = ("host", "state", "s/proof", "last line", f"last {LAST_MINUTES} minutes")


def _row(widths: Sequence[int], *cells: Text) -> Text:
    for number, (cell, width) in enumerate(zip(cells, widths, strict=False)):
        cell.truncate(width, overflow="ellipsis")
        cell.align("right" if number > 1 else "left", width)
    return Text("  ").join(cells)


def _host_lines(log: WatchedLog, health: Health | None, widths: Sequence[int], width: int) -> Iterator[Text]:
    name, half = shown(log.inbox.name), widths[0] // 2
    room = width - sum(widths) - 2 * len(widths)
    is_known = health is not None and health.state is not State.UNKNOWN
    yield _row(
        widths,
        Text(name if len(name) <= widths[0] else f"{name[:half]}…{name[half + 1 - widths[0] :]}"),
        Text(health.state.name.lower(), _STYLES[health.state]) if health else Text("starting", "dim"),
        Text(f"{health.seconds_per_proof:.1f}" if health and health.seconds_per_proof else "-"),
        Text(_age(log.last_line_age_s())),
        _causes(log.snapshot.shares, room) if log.snapshot and is_known else Text(),
    )
    if health and health.problems:
        text = shown(health.sentence)
        for line in textwrap.wrap(text, max(width - 2, 20), max_lines=_MOST_SENTENCE_LINES, placeholder=" …"):
            yield Text(f"  {line}", _STYLES[health.state].removeprefix("bold "))


def _age(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for size_s, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size_s:
            return f"{seconds // size_s:.0f} {unit}"
    return f"{seconds:.0f} s"


def _causes(shares: Sequence[Share], room: int) -> Text:
    """Computing, then the largest losses that fit."""
    if not shares:
        return Text("no call finished", "dim")
    bar, reached = Text(), 0.0
    for each in shares if room >= _ROOM_FOR_BAR else ():
        cells = round((reached + each.share) * _BAR_CELLS) - round(reached * _BAR_CELLS)
        colour = CAUSE_COLOURS.get(each.cause, CAUSE_COLOURS["unattributed"]).dark
        bar.append(("▒" if is_lost(each.cause) else "█") * cells, colour)
        reached += each.share
    ranked = sorted(shares, key=lambda each: (each.cause not in ("compute", "locked_work"), -each.share))
    words = [f"{percent(each.share)} {each.label}" for each in ranked if each.share >= 0.01]
    while len(words) > 2 and len(", ".join(words)) >= room - len(bar):
        words.pop()
    return bar + (" " if bar else "") + ", ".join(words)


class Changes:
    """A host's line comes again only when its state or its set of problems has changed."""

    def __init__(self, logs: Sequence[WatchedLog], as_json: bool) -> None:
        self._logs, self._as_json = logs, as_json
        self._said: dict[WatchedLog, object] = {}

    def lines(self) -> Iterator[str]:
        for log in self._logs:
            said = self._said.get(log)
            if health := log.health:
                problems = sorted({problem.id for problem in health.problems})
                self._said[log] = health.state, problems, log.inbox.problem is None
                if self._said[log] != said:
                    yield self._line(log, health, problems)

    def _line(self, log: WatchedLog, health: Health, problems: list[str]) -> str:
        time, name = f"{datetime.fromtimestamp(log.inbox.clock(), UTC):%Y-%m-%dT%H:%M:%SZ}", log.inbox.name
        if self._as_json:
            state, sentence = health.state.name.lower(), health.sentence
            return json_text(
                {"time": time, "name": name, "state": state, "problems": problems, "sentence": sentence}
            )
        return shown(f"{time} {health.state.name} {name}: {health.sentence}")
