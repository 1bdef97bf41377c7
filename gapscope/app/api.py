"""The public Python interface, re-exported by the package."""

import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gapscope.util.errors import GapscopeError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from gapscope.app.examined import ExaminedLog
    from gapscope.app.reading import Request

PathLike = str | os.PathLike[str]


class Diagnosis:
    """One host's diagnosed log. Get one from `load`."""

    def __init__(self, log: "ExaminedLog", request: "Request") -> None:
        from gapscope.app.diagnosis import conclude

        self._log, self._request = log, request
        self._diagnosis = conclude(log, request)

    def to_polars(self, table: str) -> "pl.DataFrame":
        """One of the tables that `gapscope parse` writes, or the findings.

        `events`, `runs`, `calls`, `breakdown`, `spans`, `gaps`, `causes`, `jobs`, `incidents` or `findings`.
        """
        from gapscope.render.tables import build_table

        return build_table(table, self._diagnosis)

    def to_pandas(self, table: str) -> "pd.DataFrame":
        """The same table as `to_polars`, with Arrow types, so that whole numbers with gaps stay whole."""
        return self.to_polars(table).to_pandas(use_pyarrow_extension_array=True)

    def to_dict(self, *, partitions: bool = True) -> dict[str, Any]:
        """What `gapscope diagnose --json` prints: causes, findings and figures for each run."""
        from gapscope.render.json_report import diagnosis_data

        return diagnosis_data(self._diagnosis, partitions=partitions)

    def plot(
        self, kind: str | None = None, *, x: str | None = None, y: str | None = None, ax: "Axes | None" = None
    ) -> "Figure":
        """What `gapscope plot` draws: a `kind`, such as `causes`, `partitions` or `timeline`, or columns.

        `x` alone gives a column's distribution, and `y` draws one against `x` or against time. With `ax`, it
        draws there and returns that Axes' figure.
        """
        from gapscope.render.figures.chart import figure_of
        from gapscope.render.figures.kinds import chart_of

        return figure_of(chart_of(self._diagnosis, kind, x, y), ax)

    def whatif(self, **changes: Any) -> dict[str, Any]:
        """What `gapscope whatif --json` prints. With no change, it ranks them all.

        A change is named after its flag: `whatif(pinned=True, gpu_workers=2, faster={"prep": 2})`.
        """
        from gapscope.app.whatif import change_from, predict_log
        from gapscope.render.whatif import whatif_data

        return whatif_data(predict_log(self._log, change_from(**changes), self._request.cost_per_hour))

    def _repr_html_(self) -> str:
        from gapscope.render.html.notebook import render_summary

        return render_summary(self._diagnosis)

    def __repr__(self) -> str:
        from gapscope.render.verdict import headline

        last = "".join(f"{incident.sentence} " for incident in self._diagnosis.incidents[-1:])
        return f"<Diagnosis of {self._diagnosis.name!r}: {last}{headline(self._diagnosis.main_run)}>"


def load(
    path: PathLike | Iterable[PathLike],
    *,
    activity: PathLike | None = None,
    profile: PathLike | None = None,
    samples: PathLike | Iterable[PathLike] = (),
    config: PathLike | None = None,
    cost_per_hour: float | None = None,
    aliases: Mapping[str, str] | None = None,
    grammar: PathLike | Iterable[PathLike] = (),
    since: str | None = None,
    until: str | None = None,
    job: str | None = None,
    gpus: Iterable[int] = (),
    skip_warmup: bool = False,
    run: int | None = None,
    anonymize: bool = False,
) -> Diagnosis:
    """Diagnose one host's log: a file, a folder, or several files; or a trace alone.

    Raises `GapscopeError` on bad input.

    `aliases` goes from a field's name in the log to the known one. The other arguments are those of
    `gapscope diagnose`.
    """
    from gapscope.analysis.window import Selection
    from gapscope.app.anonymous import anonymizing
    from gapscope.app.inputs import examine_input
    from gapscope.app.reading import Request

    paths = _paths(path)
    if not paths:
        raise GapscopeError("no log was given. Pass the path of a prover's log.")
    request = Request(
        Selection.parse(since, until, job, gpus, skip_warmup),
        run,
        activity=None if activity is None else Path(activity),
        profile=None if profile is None else Path(profile),
        samples=_paths(samples or ()),
        config=None if config is None else Path(config),
        cost_per_hour=cost_per_hour,
        aliases=[f"{new}={old}" for new, old in (aliases or {}).items()],
        grammars=_paths(grammar or ()),
    )
    with anonymizing([*paths, *request.files]) if anonymize else nullcontext():
        return Diagnosis(examine_input(paths, request), request)


def load_fleet(
    path: PathLike | Iterable[PathLike],
    *,
    since: str | None = None,
    until: str | None = None,
    skip_warmup: bool = False,
    anonymize: bool = False,
) -> dict[str, Diagnosis]:
    """Diagnose the logs of several hosts, in folders or files. The result has each host by its name.

    A host whose log cannot be diagnosed is left out with a warning. If none can, `GapscopeError` is raised.
    """
    from gapscope.app import anonymous
    from gapscope.logs import group_by_host

    if anonymize:
        with anonymous.anonymizing(given := _paths(path)):
            return load_fleet(given, since=since, until=until, skip_warmup=skip_warmup)
    fleet, problems = dict[str, Diagnosis](), []
    for paths in group_by_host(_paths(path)):
        try:
            diagnosis = load(paths, since=since, until=until, skip_warmup=skip_warmup)
        except GapscopeError as problem:
            problems.append(anonymous.message(f"{paths[0]}: {problem}"))
            continue
        name = diagnosis._diagnosis.name
        names = chain([name], (f"{name} ({number})" for number in count(2)))
        fleet[next(each for each in names if each not in fleet)] = diagnosis
    if not fleet:
        raise GapscopeError(problems[0] if problems else "no log was given. Pass a folder of logs.")
    for left_out in problems:
        warnings.warn(f"left out of the fleet: {left_out}", stacklevel=2)
    return fleet


def _paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(each) for each in given]
