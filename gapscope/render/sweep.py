"""A sweep in words and tables, which the terminal, Markdown, the page and a notebook share."""

from collections.abc import Iterator, Mapping, Sequence
from io import StringIO

from rich.console import Console

from gapscope.app.compare import Entry, Gate, Sweep
from gapscope.app.compare.likeness import Workload
from gapscope.app.compare.statistics import CONFIDENCE
from gapscope.app.compare.sweep import Cell, Moved
from gapscope.render import compare
from gapscope.render.advice import decimal_places
from gapscope.render.compare import UNITS, Alert, signed
from gapscope.render.document import Block, Emphasis, Row, Span, Table, note, paragraph
from gapscope.render.labels import narrowing
from gapscope.render.terminal import print_document
from gapscope.util.text import counted, listed, shown

_PAGE_WIDTH = 140  # characters that a table can take in Markdown or on a page
_GUTTER = 2
_LONGEST_SETTING = 40  # characters
_MOST_TIES_TOLD = 3
_UNKNOWN, _UNMOVED = "?", "."
_STANDING_EMPHASIS: dict[str, Emphasis] = {"best": "success", "tied": "good", "sick": "alarm"}


def sweep_alerts(sweep: Sweep) -> list[Alert]:
    found = [alert for entry in sweep.entries for alert in compare.alerts(entry.side, entry.label)]
    return sorted(found, key=lambda alert: not alert.is_critical)


def headline(sweep: Sweep) -> str:
    if sweep.pair:
        return compare.headline(sweep.pair)
    bests = [entry for entry in sweep.entries if entry.standing == "best"]
    if not bests:
        return "No run is ranked: that takes two sound runs of the same work, with enough calls."
    sentences = []
    for best in bests:
        among = f" of group {group_name(best)}" if len(sweep.groups) > 1 else ""
        pace = f"{best.side.total.value:.{decimal_places(best.side.total.value)}f} {UNITS[sweep.measure]}"
        if any(entry.standing == "slower" for entry in sweep.groups[best.group]):
            sentences.append(f"Best{among}: {best.label}, at {pace}.")
        else:
            sentences.append(f"No run{among} is clearly best. {best.label} has the lowest figure, {pace}.")
    return " ".join(sentences)


def summary(sweep: Sweep) -> list[str]:
    """Which runs cannot be told from the best, and what would tell."""
    sentences = []
    for group in sweep.groups:
        best = next((entry for entry in group if entry.standing == "best"), None)
        tied = [entry for entry in group if entry.standing == "tied"]
        if best and tied:
            sentences.append(f"{listed([entry.label for entry in tied])} cannot be told from {best.label}.")
            sentences.append(_what_would_tell(tied))
        elif best:
            slower = [entry.label for entry in group if entry.standing == "slower"]
            sentences.append(f"{listed(slower)} {_are(slower)} clearly slower.")
    return sentences


def _what_would_tell(tied: list[Entry]) -> str:
    """Of the slowest few, which are the soonest told."""
    labels: dict[str, list[str]] = {}
    for entry in sorted(tied, key=lambda entry: -entry.side.total.value):
        if entry.against_best:
            labels.setdefault(compare.what_would_tell(entry.against_best), []).append(entry.label)
    lengths = (
        list(labels) if len(labels) == 1 else [f"{text} ({listed(own)})" for text, own in labels.items()]
    )
    return f"Longer runs would tell: {listed(lengths[:_MOST_TIES_TOLD])}."


def _are(labels: list[str]) -> str:
    return "is" if len(labels) == 1 else "are"


def warnings(sweep: Sweep) -> list[str]:
    if len(sweep.groups) == 1:
        return sweep.warnings
    groups = "; ".join(
        f"{group_name(group[0])} is {_describe_workload(group[0].side.workload)}" for group in sweep.groups
    )
    return [
        f"The runs did different work, so each is compared only within its group: {groups}.",
        *sweep.warnings,
    ]


def tables(sweep: Sweep, width: int = _PAGE_WIDTH) -> list[Table]:
    """The table with a row for each run, then those with a column for each.

    For lack of room the first gives up the changes' intervals, or else its settings move to the others.
    """
    for settings, intervals in ((sweep.varied, True), (sweep.varied, False), ([], True), ([], False)):
        runs = _runs_table(sweep, settings, intervals)
        if sum(_widths([runs])) - _GUTTER <= width:
            break
    return [runs, *_divided(_moved_tables(sweep, [] if settings else sweep.varied), width)]


def _runs_table(sweep: Sweep, settings: list[str], intervals: bool) -> Table:
    groups = ["group"] if len(sweep.groups) > 1 else []
    places = decimal_places(min(entry.side.total.value for entry in sweep.entries))
    rows: list[Row] = []
    for number, entry in enumerate(sweep.entries, 1):
        total = entry.side.total
        margin = _UNKNOWN if total.margin is None else f"{total.margin:.{places}f}"
        rows.append(
            [
                str(number),
                entry.label,
                *(group_name(entry) for _ in groups),
                *(_setting(entry, name) for name in settings),
                f"{total.value:.{places}f} ± {margin}",
                _change(entry, intervals),
                Span(
                    entry.trouble.word if entry.trouble else entry.standing,
                    _STANDING_EMPHASIS.get(entry.standing, "plain"),
                ),
            ]
        )
    headings = ["", "run", *groups, *settings, UNITS[sweep.measure], "change", "vs best"]
    return Table(headings, "rl" + "l" * len(groups + settings) + "rrl", rows)


def _moved_tables(sweep: Sweep, settings: list[str]) -> list[Table]:
    entries = sweep.entries
    call = entries[0].side.vocabulary.call_noun[0]
    unit = "GPU-s a proof" if any(entry.side.gpus > 1 for entry in entries) else "s a proof"
    places = decimal_places(min(entry.side.total.value * entry.side.gpus for entry in entries))
    rows_by_title: Mapping[str, list[Row]] = {
        "Settings": [[name, *(_setting(entry, name) for entry in entries)] for name in settings],
        "Side effects": [
            [name, *(value or _UNKNOWN for value in values)] for name, values in sweep.side_effects.items()
        ],
        f"Causes, {unit}": [
            _moved_row(each, each.side.vocabulary.causes[each.name].label, places) for each in sweep.causes
        ],
        f"Phases, ms a {call}": [
            _moved_row(each, each.side.vocabulary.phases[each.name].label, 0) for each in sweep.phases
        ],
        f"Your fields, mean for a {call}": [_field_row(each) for each in sweep.fields],
    }
    numbers = [str(number) for number in range(1, len(entries) + 1)]
    return [
        Table([title, *numbers], "l" + "r" * len(numbers), rows)
        for title, rows in rows_by_title.items()
        if rows
    ]


def legend(sweep: Sweep) -> list[str]:
    first = "the first run of the group" if len(sweep.groups) > 1 else "run 1"
    sentences = [
        f"± is a run's own {CONFIDENCE:.0%} interval. Changes are from {first}, and allow for comparing "
        f"{counted(len(sweep.entries), 'run')}; a dot is within noise."
    ]
    moved = [*sweep.causes, *sweep.phases, *sweep.fields]
    if moved:
        sentences.append("The causes and phases that moved are listed by the runs' numbers.")
    elif any(entry.against_first for entry in sweep.entries):
        sentences.append("No cause or phase moved beyond noise.")
    if any(each.is_estimated for each in moved):
        sentences.append("~ marks an estimate.")
    if not sweep.varied:
        sentences.append("No logged setting differs.")
    if flags := narrowing(sweep.entries[0].side.selection):
        sentences.append(f"Every run is narrowed by {flags}.")
    return sentences


def sweep_document(sweep: Sweep, gate: Gate | None, width: int = _PAGE_WIDTH) -> Iterator[Block]:
    if sweep.pair:
        yield from compare.comparison_document(sweep.pair, gate)
        return
    yield from map(compare.alert_note, sweep_alerts(sweep))
    yield paragraph(headline(sweep), "strong")
    if sentences := summary(sweep):
        yield paragraph(" ".join(sentences))
    yield from (note("Warning", text, "warning") for text in warnings(sweep))
    yield from tables(sweep, width)
    yield paragraph(" ".join(legend(sweep)), "faint")
    if gate:
        yield note("Gate", compare.describe_gate(gate))


def sweep_text(sweep: Sweep, width: int = 100) -> str:
    """What the terminal shows, without colour."""
    screen = Console(file=(text := StringIO()), width=width, color_system=None, force_jupyter=False)
    print_document(screen, sweep_document(sweep, None, width))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _widths(alike: list[Table]) -> list[int]:
    rows = [row for table in alike for row in (table.headings, *table.rows)]
    return [
        _GUTTER + max(len(cell.text if isinstance(cell, Span) else str(cell)) for cell in column)
        for column in zip(*rows, strict=True)
    ]


def _divided(alike: list[Table], width: int) -> Iterator[Table]:
    """Into as many runs at a time as fit."""
    if not alike:
        return
    label_width, *widths = _widths(alike)
    step = max((width + _GUTTER - label_width) // max(widths), 1)
    for start in range(1, len(widths) + 1, step):
        part = slice(start, start + step)
        for table in alike:
            yield Table(
                [table.headings[0], *table.headings[part]],
                table.align[0] + table.align[part],
                [[row[0], *row[part]] for row in table.rows],
            )


def _change(entry: Entry, has_interval: bool) -> Span:
    comparison = entry.against_first
    if comparison is None:
        return Span("")
    if comparison.share_bounds is None:
        return Span(_UNKNOWN)
    low, high = comparison.share_bounds
    places = 1 if high - low < 0.1 else 0
    change, least, most = (signed(100 * share, places) for share in (comparison.change_share, low, high))
    is_clear = comparison.pace_verdict != "within noise"
    emphasis: Emphasis = "strong" if is_clear and not entry.trouble else "plain"
    if has_interval:
        return Span(f"{change}% ({least} to {most})", emphasis)
    return Span(f"{change}%" if is_clear else _UNMOVED, emphasis)


def _moved_row(moved: Moved, label: str, places: int) -> Sequence[str]:
    return [
        f"{label} ~" if moved.is_estimated else label,
        *(_moved_cell(cell, places) for cell in moved.cells),
    ]


def _field_row(moved: Moved) -> Sequence[str]:
    places = compare.field_places(*(cell.value for cell in moved.cells if cell))
    return _moved_row(moved, compare.field_term(moved.side, moved.name).label, places)


def _moved_cell(cell: Cell | None, places: int) -> str:
    if cell is None:
        return _UNKNOWN
    if cell.row is None:
        return f"{cell.value:,.{places}f}"
    return signed(cell.row.difference.change, places) if cell.row.is_clear else _UNMOVED


def _setting(entry: Entry, name: str) -> str:
    return shown(entry.side.settings.get(name, _UNKNOWN), _LONGEST_SETTING)


def group_name(entry: Entry) -> str:
    return chr(ord("A") + entry.group) if entry.group < 26 else str(entry.group + 1)


def _describe_workload(workload: Workload) -> str:
    words = [workload.mix or "proofs"]
    if size := workload.size:
        words.append(f"of {'about ' if size.guessed_from else ''}{size.constraints:,.0f} constraints")
    return " ".join([*words, f"by {workload.prover}"])
