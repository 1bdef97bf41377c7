"""The public Python interface to `gapscope compare`, re-exported by the package."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from gapscope.app.api import PathLike, _paths
from gapscope.util.errors import GapscopeError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from gapscope.app.compare import Sweep


class Comparison:
    """Two or more runs, each set against the first. Get one from `compare`."""

    def __init__(self, sweep: "Sweep") -> None:
        self._sweep = sweep

    def to_polars(self) -> "pl.DataFrame":
        """A row for each run: the settings that differ, its pace and change, its causes and its phases."""
        from gapscope.render.sweep_data import sweep_frame

        return sweep_frame(self._sweep)

    def to_pandas(self) -> "pd.DataFrame":
        """The same table as `to_polars`, with Arrow types, so that whole numbers with gaps stay whole."""
        return self.to_polars().to_pandas(use_pyarrow_extension_array=True)

    def to_dict(self) -> dict[str, Any]:
        """What `gapscope compare --json` prints."""
        from gapscope.render.sweep_data import sweep_data

        return sweep_data(self._sweep, None)

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """The figure of `gapscope compare -o FILE.png`: a bar for each run. It is drawn on `ax` if given."""
        from gapscope.render.figures.chart import figure_of
        from gapscope.render.sweep_figure import chart_of

        return figure_of(chart_of(self._sweep), ax)

    def __repr__(self) -> str:
        from gapscope.render.sweep import sweep_text

        return sweep_text(self._sweep)


def compare(
    logs: PathLike | Iterable[PathLike],
    *,
    since: str | None = None,
    until: str | None = None,
    gpus: Iterable[int] = (),
    skip_warmup: bool = False,
    all_runs: bool = False,
    aliases: Mapping[str, str] | None = None,
    grammar: PathLike | Iterable[PathLike] = (),
    anonymize: bool = False,
) -> Comparison:
    """Compare a list of logs, or a folder of them, with the first. Raises `GapscopeError` on bad input.

    The other arguments are those of `load` and `gapscope compare`.
    """
    from gapscope.analysis.window import Selection
    from gapscope.app.anonymous import anonymizing
    from gapscope.app.compare import Choice, compare_logs
    from gapscope.app.reading import Request

    paths = _paths(logs)
    if not paths:
        raise GapscopeError("no log was given. Pass a list of logs, or a folder of them.")
    request = Request(
        Selection.parse(since, until, None, gpus, skip_warmup),
        aliases=[f"{new}={old}" for new, old in (aliases or {}).items()],
        grammars=_paths(grammar or ()),
    )
    with anonymizing(paths) if anonymize else nullcontext():
        sweep, notes = compare_logs(paths, request, Choice(all_runs=all_runs))
    for note in [*notes, *(each.sentence for each in sweep.left_out)]:
        warnings.warn(note, stacklevel=2)
    return Comparison(sweep)
