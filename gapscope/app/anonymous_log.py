"""Writing an anonymised log, and checking that it diagnoses as the real one does."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gapscope.app.diagnosis import diagnose_log
from gapscope.app.reading import Request
from gapscope.evidence.hostfacts import save_facts
from gapscope.logs.anonymize.events import AnonymousEvents
from gapscope.logs.anonymize.log_text import lines_by_stream, log_text
from gapscope.logs.anonymize.stand_ins import standing_in
from gapscope.model.result import Result
from gapscope.util.errors import GapscopeError
from gapscope.util.files import replacing
from gapscope.util.text import listed


class WrittenLog(NamedTuple):
    lines: dict[Path, int]  # by file
    notes: list[str]


def write_anonymous_log(path: Path, result: Result, request: Request) -> WrittenLog:
    """`result` must have been read with its text, inside `anonymizing`."""
    events = result.events
    if not isinstance(events, AnonymousEvents):
        raise GapscopeError("--write-log writes a prover's log, and this is a trace. Leave it out.")
    streams = lines_by_stream(events)
    paths = [path, path.with_name(f"{path.stem}-stderr{path.suffix}")][: len(streams)]
    if len(paths) > 1 and paths[1].exists():
        raise GapscopeError(f"stderr's lines would go to {paths[1]}, which exists. Choose another name.")
    counts = dict.fromkeys(paths, 0)
    with ExitStack() as stack:
        for own, lines in zip(paths, streams, strict=True):
            file = stack.enter_context(stack.enter_context(replacing(own)).open("w", encoding="utf-8"))
            for line in log_text(events, lines):
                file.write(line)
                counts[own] += 1
    notes = ["Read the log before you send it. Its times are real, and an error's text can hold anything."]
    if all(each.is_file() for each in paths):  # a pipe cannot be read again
        if result.facts:
            save_facts(path, result.facts)
            notes.append("Send the .host.json beside it too, which describes the host's hardware.")
        notes.insert(0, _compared(paths, result, request))
    return WrittenLog(counts, notes)


def _compared(paths: list[Path], result: Result, request: Request) -> str:
    with standing_in(None):
        try:
            copy = diagnose_log(paths, replace(request, keep_text=False))
        except GapscopeError as problem:
            return f"The log that was written cannot be diagnosed: {problem}"
    real, own = _conclusions(result), _conclusions(copy)
    if not (differing := [name for name in real if real[name] != own[name]]):
        return f"The log that was written gives the same {listed(list(real))}."
    evidence = result.main_run.analysis.evidence
    if evidence.config or evidence.samples.series:
        why = "the configuration and the samples that were fetched with the log are not in it"
    else:
        why = "it lacks the lines that could not be read, and the lines' prefixes"
    return f"The log that was written gives other {listed(differing)}. That may be because {why}."


def _conclusions(result: Result) -> dict[str, object]:
    return {
        "causes": [[(gpu.gpu, gpu.causes) for gpu in run.analysis.gpus] for run in result.runs],
        "jobs": [run.jobs.select("job_id", "status", "total_ms").rows() for run in result.runs],
        "findings": [[finding.id for finding in run.findings.found] for run in result.runs],
        "incidents": [[(each.kind, each.start_at_ms) for each in run.incidents] for run in result.runs],
        "health": result.health.state,
    }
