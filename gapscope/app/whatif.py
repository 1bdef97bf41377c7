"""The work behind `whatif`: a prediction or a ranking for a log, and the configuration that makes it so."""

import difflib
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from gapscope.analysis import Analysis
from gapscope.app.diagnosis import health_at_end
from gapscope.app.examined import ExaminedLog
from gapscope.app.restart import pending_restart
from gapscope.evidence.config import edited_text
from gapscope.model.advice import Advice, Answer
from gapscope.model.change import Change, parse_speedups
from gapscope.util.errors import GapscopeError
from gapscope.util.files import replacing
from gapscope.util.guard import protect
from gapscope.util.text import listed


@dataclass(frozen=True)
class WrittenConfig:
    path: Path
    difference: list[str]  # the lines of a unified diff
    warnings: list[str]  # what to check before the daemon gets it
    other_steps: list[str]  # the parts of the predicted change that are no settings


@dataclass(frozen=True)
class Forecast:
    """All that `whatif` says, finished."""

    analysis: Analysis
    change: Change  # as asked; empty for a ranking
    result: Answer | Advice
    notes: list[str]  # on what was replayed
    config_problems: list[str]
    written: WrittenConfig | None = None


def change_from(**changes: Any) -> Change:
    """From keywords named after the flags, such as `gpu_workers=2, faster={"prep": 2}`."""
    names = [each.name for each in fields(Change)]
    if unknown := sorted(changes.keys() - set(names)):
        raise GapscopeError(f"there is no change called {unknown[0]}. Name any of {', '.join(names)}.")
    faster: Mapping[str, float] | Iterable[tuple[str, float]] = changes.pop("faster", None) or {}
    speedups = parse_speedups(f"{phase}={factor}" for phase, factor in dict(faster).items())
    return Change(**changes, faster=speedups)


def predict_log(log: ExaminedLog, change: Change, cost_per_hour: float | None = None) -> Forecast:
    """Of the run that a diagnosis leads with. An empty change asks for the ranking."""
    run = log.main_run
    analysis, notes = run.analysis, []
    if len(log.runs) > 1:
        notes.append(
            f"This is run {analysis.run.number}, the latest with enough calls. Choose another with --run."
        )
    if restart := pending_restart(log, replays=False):
        changed = listed(list(map(str, restart.settings)), 4)
        notes.append(
            f"The daemon has restarted since with other settings ({changed}). Let it prove more first."
        )
    notes += [*log.unused_samples.values(), *analysis.evidence.samples.notes]
    if change:
        notes += [each.sentence for each in run.incidents if each.is_open]
        result = run.adapter.predict(analysis, change, cost_per_hour)
    else:
        result = run.adapter.rank(analysis, run.incidents, cost_per_hour)
        if isinstance(result, Advice) and run in log.whole_runs:
            result = result.after_mending(health_at_end(log))
    return Forecast(analysis, change, result, notes, [text for text, _ in run.adapter.config_problems()])


def with_config_written(forecast: Forecast, log: ExaminedLog, path: Path) -> Forecast:
    """Copy the daemon's file, with its misread values corrected and the predicted settings put in."""
    adapter, config, result = log.main_run.adapter, forecast.analysis.evidence.config, forecast.result
    if config is None:
        raise GapscopeError(
            "--write-config changes a copy of the daemon's cuzk.toml, and no valid one lies beside this log. "
            "Name it with --config, or an empty file if the daemon has none."
        )
    prediction = result.prediction if isinstance(result, Answer) else result.tuning
    advised = prediction.settings if prediction else result.settings if isinstance(result, Advice) else ()
    corrections = [setting for _, setting in adapter.config_problems() if setting]
    settings = list({each.name: each for each in (*corrections, *advised)}.values())
    warnings = adapter.check_settings(forecast.change, settings)
    if prediction and prediction.is_trial:
        warnings.append(f"Keep the old file: a replay predicts {prediction.gain}.")

    text = edited_text(config, {each.name: each.value for each in settings})
    protect([config.path])
    with replacing(path) as scratch:
        # The file may hold secrets, so nobody may read the copy who may not read the original.
        scratch.touch(mode=stat.S_IMODE(config.path.stat().st_mode) | stat.S_IWUSR)
        scratch.write_bytes(text.encode())
    lines = config.text.splitlines(), text.splitlines()
    difference = list(difflib.unified_diff(*lines, str(config.path), str(path), n=1, lineterm=""))
    other_steps = [step.text for step in prediction.steps if not step.settings] if prediction else []
    return replace(forecast, written=WrittenConfig(path, difference, warnings, other_steps))
