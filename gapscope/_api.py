"""The public Python interface, re-exported by the package."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gapscope.core.errors import GapscopeError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from gapscope.diagnosis import LogDiagnosis

PathLike = str | os.PathLike[str]


class Diagnosis:
    """One host's diagnosed log. Get one from `load`."""

    def __init__(self, diagnosis: "LogDiagnosis") -> None:
        self._diagnosis = diagnosis

    def to_polars(self, table: str) -> "pl.DataFrame":
        """One of `events`, `calls`, `breakdown`, `spans`, `gaps`, `causes`, `jobs` and `incidents`."""
        from gapscope.render.tables import build_table

        return build_table(table, self._diagnosis)

    def to_pandas(self, table: str) -> "pd.DataFrame":
        """The same table as `to_polars`, with Arrow types, so that whole numbers with gaps stay whole."""
        return self.to_polars(table).to_pandas(use_pyarrow_extension_array=True)

    def to_dict(self, *, partitions: bool = True) -> dict[str, Any]:
        """What `gapscope diagnose --json` prints: causes, findings and figures for each run."""
        from gapscope.render.json_report import diagnosis_data

        return diagnosis_data(self._diagnosis, partitions=partitions)

    def __repr__(self) -> str:
        from gapscope.render.verdict import headline

        return f"<Diagnosis of {self._diagnosis.name!r}: {headline(self._diagnosis.main_run)}>"


def load(
    path: PathLike | Iterable[PathLike],
    *,
    activity: PathLike | None = None,
    profile: PathLike | None = None,
    samples: PathLike | Iterable[PathLike] = (),
    since: str | None = None,
    until: str | None = None,
    job: str | None = None,
    gpus: Iterable[int] = (),
    skip_warmup: bool = False,
    run: int | None = None,
) -> Diagnosis:
    """Diagnose one host's log: a file, a folder, or several files; or a trace alone.

    Raises `GapscopeError` on bad input.

    The other arguments are those of `gapscope diagnose`.
    """
    from gapscope.analysis.window import Selection
    from gapscope.diagnosis import Request
    from gapscope.inputs import diagnose_input

    paths = _paths(path)
    if not paths:
        raise GapscopeError("no log was given. Pass the path of a cuzk log.")
    request = Request(
        Selection.parse(since, until, job, gpus, skip_warmup),
        run,
        activity=None if activity is None else Path(activity),
        profile=None if profile is None else Path(profile),
        samples=tuple(_paths(samples or ())),
    )
    return Diagnosis(diagnose_input(paths, request))


def _paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(each) for each in given]
