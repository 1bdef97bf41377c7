"""A trace's transfers and top kernels as tables of text, for the terminal, Markdown and the report."""

from typing import NamedTuple

from gapscope.analysis import Analysis
from gapscope.analysis.device_work import Transfer
from gapscope.util.text import counted, fine_duration, percent, shown, size

_LONGEST_NAME = 60
_LEAST_SHARE = 0.002  # of all copies' time; the JSON has the smaller rows too
_METHODS = {
    "log's clock": "is on the log's clock",
    "wall clock": "was placed by its wall clock",
    "phases": "was placed by fitting its kernels to the logged phases",
}


class TextTable(NamedTuple):
    title: str
    headings: list[str]
    align: str  # l or r for each column
    rows: list[list[str]]
    note: str


def how_aligned(analysis: Analysis) -> str | None:
    activity = analysis.evidence.activity
    if not (alignment := activity and activity.alignment):
        return None
    return (
        f"The trace {_METHODS[alignment.method]}, and agrees with the log in {alignment.agreeing_calls:,} of "
        f"the {counted(alignment.calls, 'call')} that it covers."
    )


def work_tables(analysis: Analysis) -> list[TextTable]:
    """Empty without a trace."""
    if not (work := analysis.device_work):
        return []
    phases, by_phase = analysis.vocabulary.phases, analysis.setup.has_log

    def phase(name: str | None) -> list[str]:
        return [phases[name].label if name else "lock free"] * by_phase

    least_ms = _LEAST_SHARE * sum(each.ms for each in work.transfers) * by_phase
    listed = [each for each in work.transfers if each.ms >= least_ms]
    rest = sum(each.copies for each in work.transfers if each.ms < least_ms)
    transfers = TextTable(
        "Transfers by phase" if by_phase else "Transfers",
        [*["Phase"] * by_phase, "Direction", "Host memory", "Copies", "Bytes", "Time", "GB/s"],
        "l" * by_phase + "llrrrr",
        [[*phase(each.phase), *_transfer_cells(each)] for each in listed],
        "A copy's time counts here even while a kernel hides it."
        + (f" Left out for their small share: {counted(rest, 'copy', 'copies')}." if rest else ""),
    )
    kernels = TextTable(
        "Top kernels",
        ["Kernel", *["Mostly in"] * by_phase, "Launches", "Mean", "Time", "Share"],
        "l" * by_phase + "lrrrr",
        [
            [
                shown(each.name or "unnamed", _LONGEST_NAME),
                *phase(each.phase),
                f"{each.launches:,}",
                fine_duration(each.mean_ms),
                fine_duration(each.ms),
                percent(each.share),
            ]
            for each in work.kernels
        ],
        f"Shares are of the summed time of {counted(work.kernel_names, 'distinct kernel')}.",
    )
    return [table for table in (transfers, kernels) if table.rows]


def _transfer_cells(transfer: Transfer) -> list[str]:
    return [
        "a/b/c upload" if transfer.is_vector else transfer.direction,
        {True: "pinned", False: "pageable", None: "-"}[transfer.pinned],
        f"{transfer.copies:,}",
        size(transfer.bytes) if transfer.bytes else "-",
        fine_duration(transfer.ms),
        f"{transfer.gbps:.1f}" if transfer.gbps else "-",
    ]
