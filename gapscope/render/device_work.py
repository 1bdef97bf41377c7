"""A trace's transfers and top kernels as tables of text, for the terminal, Markdown and the report."""

from collections.abc import Iterator
from typing import NamedTuple

from gapscope.analysis import Analysis
from gapscope.analysis.device_work import Transfer
from gapscope.render.document import Block, Heading, Table, note, paragraph
from gapscope.util.text import counted, fine_duration, percent, shown, size

_LONGEST_NAME = 60
_LEAST_SHARE = 0.002  # of all copies' time; the JSON has the smaller rows too
_METHODS = {
    "log's clock": "is on the log's clock",
    "wall clock": "was placed by its wall clock",
    "phases": "was placed by fitting its kernels to the logged phases",
}


class WorkTable(NamedTuple):
    title: str
    table: Table
    note: str


def how_aligned(analysis: Analysis) -> str | None:
    activity = analysis.evidence.activity
    if not (alignment := activity and activity.alignment):
        return None
    return (
        f"The trace {_METHODS[alignment.method]}, and agrees with the log in {alignment.agreeing_calls:,} of "
        f"the {counted(alignment.calls, 'call')} that it covers."
    )


def work_blocks(analysis: Analysis) -> Iterator[Block]:
    if aligned := how_aligned(analysis):
        yield note("Trace", aligned)
    for each in work_tables(analysis):
        yield from (Heading(each.title), paragraph(each.note), each.table)


def work_tables(analysis: Analysis) -> list[WorkTable]:
    """Empty without a trace. Where there are no calls there are no phases, so that column is left out."""
    if not (work := analysis.device_work):
        return []
    phases, by_phase = analysis.vocabulary.phases, not analysis.calls.is_empty()

    def table(headings: list[str], align: str, rows: list[list[str]], phase_column: int) -> Table:
        kept = [column for column in range(len(align)) if by_phase or column != phase_column]
        headings, sides, *rows = ([row[column] for column in kept] for row in (headings, list(align), *rows))
        return Table(headings, "".join(sides), rows)

    def phase(name: str | None) -> str:
        return phases[name].label if name else "lock free"

    least_ms = _LEAST_SHARE * sum(each.ms for each in work.transfers) if by_phase else 0
    rest = sum(each.copies for each in work.transfers if each.ms < least_ms)
    transfers = [
        [phase(each.phase), *_transfer_cells(each)] for each in work.transfers if each.ms >= least_ms
    ]
    kernels = [
        [
            shown(each.name or "unnamed", _LONGEST_NAME),
            phase(each.phase),
            f"{each.launches:,}",
            fine_duration(each.mean_ms),
            fine_duration(each.ms),
            percent(each.share),
        ]
        for each in work.kernels
    ]
    tables = (
        WorkTable(
            "Transfers by phase" if by_phase else "Transfers",
            table(
                ["Phase", "Direction", "Host memory", "Copies", "Bytes", "Time", "GB/s"],
                "lllrrrr",
                transfers,
                0,
            ),
            "A copy's time counts here even while a kernel hides it."
            + (f" Left out for their small share: {counted(rest, 'copy', 'copies')}." if rest else ""),
        ),
        WorkTable(
            "Top kernels",
            table(["Kernel", "Mostly in", "Launches", "Mean", "Time", "Share"], "llrrrr", kernels, 1),
            f"Shares are of the summed time of {counted(work.kernel_names, 'distinct kernel')}.",
        ),
    )
    return [each for each in tables if each.table.rows]


def _transfer_cells(transfer: Transfer) -> list[str]:
    return [
        "a/b/c upload" if transfer.is_vector else transfer.direction,
        {True: "pinned", False: "pageable", None: "-"}[transfer.pinned],
        f"{transfer.copies:,}",
        size(transfer.bytes) if transfer.bytes else "-",
        fine_duration(transfer.ms),
        f"{transfer.gbps:.1f}" if transfer.gbps else "-",
    ]
