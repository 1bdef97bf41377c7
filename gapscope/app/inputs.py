"""What `diagnose`, `parse` and `load` take: one host's log, or a trace with no log."""

from collections.abc import Sequence
from pathlib import Path

from gapscope.adapters.bare_trace.adapter import ProgramAdapter
from gapscope.analysis.window import select_traced
from gapscope.app import anonymous
from gapscope.app.diagnosis import conclude
from gapscope.app.examined import ExaminedLog, ExaminedRun
from gapscope.app.reading import Progress, Request, examine_log
from gapscope.evidence.recognise import recognise
from gapscope.evidence.sources import Evidence
from gapscope.evidence.traces.activity import read_activity
from gapscope.logs import Events, read_events
from gapscope.logs.parse.events import Notes
from gapscope.logs.read.source import NotALogError
from gapscope.model.result import Result
from gapscope.util.errors import GapscopeError
from gapscope.util.text import clock


def diagnose_input(paths: Sequence[Path], request: Request, on_progress: Progress | None = None) -> Result:
    return conclude(examine_input(paths, request, on_progress), request)


def examine_input(
    paths: Sequence[Path], request: Request, on_progress: Progress | None = None
) -> ExaminedLog:
    form = recognise(paths[0]) if len(paths) == 1 else None
    if form and not form.is_samples and (form.is_certain or not _is_log(paths[0])):
        return _examine_trace(paths[0], request)
    refuse_evidence_among(paths)
    log = examine_log(paths, request, on_progress)
    beside = (found for path in paths if path.is_dir() for found in sorted(path.glob("*.activity")))
    if not request.activity and (found := next(beside, None)):  # a folder is read for its logs alone
        name = anonymous.file_name(found)
        log.caveats.append(f"{name} is a recording of the GPU. To use it, give it with --activity.")
    return log


def refuse_evidence_among(paths: Sequence[Path]) -> None:
    """`diagnose run.log trace.sqlite` must not go on without the trace."""
    for path in paths if len(paths) > 1 else ():
        if (form := recognise(path)) and (form.is_certain or not _is_log(path)):
            raise GapscopeError(f"{path} is {form.refusal}")


def _is_log(path: Path) -> bool:
    """A log may open with what another tool printed."""
    try:
        read_events([path])
    except NotALogError:
        return False
    return True


def _examine_trace(path: Path, request: Request) -> ExaminedLog:
    if request.activity:
        raise GapscopeError(
            f"{path} is a trace, and so is --activity. Give the log first, or one trace alone."
        )
    if request.run not in (None, 1):
        raise GapscopeError(f"there is no run {request.run}: a trace is one run. Leave out --run.")
    adapter = ProgramAdapter(anonymous.activity(read_activity(path)))
    window = select_traced(adapter.run, request.selection, adapter.extents_ms)
    run = ExaminedRun(adapter, Evidence(activity=adapter.activity), window=window)
    if not run.analysis.window_ms:
        extents = [f"GPU {gpu} from {clock(a)} to {clock(b)}" for gpu, (a, b) in adapter.extents_ms.items()]
        raise GapscopeError(
            f"no GPU time is left to diagnose. {path} has work on {', '.join(extents[:8])}. "
            "Widen the selection, or record for longer."
        )
    events = Events({}, [], Notes())
    events.sources = [anonymous.file_name(path)]
    given = [*request.samples, *filter(None, [request.profile])]
    unused = [f"{each} is not used: a trace leaves nothing to estimate." for each in given]
    return anonymous.log(
        ExaminedLog(name=str(path), events=events, facts=None, runs=[run], whole_runs=[run], caveats=unused)
    )
