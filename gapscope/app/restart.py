"""Did it work? What came of the settings that changed at the last restart."""

from gapscope.app.examined import ExaminedLog, ExaminedRun
from gapscope.model.history import ChangedSetting, Restart, varied_settings


def last_restart(log: ExaminedLog, replays: bool) -> Restart | None:
    """From the run before the one that leads. None unless both did like work, and a setting differs."""
    if pending := pending_restart(log, replays):
        return pending
    if len(log.telling_runs) < 2:
        return None
    before, after = log.telling_runs[-2:]
    was, now = before.analysis, after.analysis
    if was.work.main_kind != now.work.main_kind or not now.seconds_per_proof:
        return None
    return _restart(before, after, now.seconds_per_proof, replays)


def pending_restart(log: ExaminedLog, replays: bool) -> Restart | None:
    """One after the run that leads, whose advice may therefore have been taken already."""
    if log.main_run not in log.whole_runs[:-1] or log.whole_runs[-1] in log.telling_runs:
        return None
    # With --run, the user has passed over the later runs, however long they are.
    if any(len(each.run.calls) and each not in log.runs for each in log.whole_runs):
        return None
    return _restart(log.main_run, log.whole_runs[-1], None, replays)


def _restart(
    before: ExaminedRun, after: ExaminedRun, after_seconds: float | None, replays: bool
) -> Restart | None:
    was = before.analysis
    old, new = before.run.settings, after.run.settings
    changed = tuple(ChangedSetting(name, old[name], new[name]) for name in varied_settings([old, new]))
    # A run that is not over is another daemon's, beside this one.
    is_successor = before.run.is_over and was.setup.prover == after.run.setup.prover
    if not (is_successor and changed and was.seconds_per_proof):
        return None
    prediction = before.adapter.predict_settings(was, after.run.settings) if replays else None
    return Restart(
        before_run=before.run.number,
        after_run=after.run.number,
        at=after.run.setup.epoch,
        settings=changed,
        before_seconds_per_proof=was.seconds_per_proof,
        after_seconds_per_proof=after_seconds,
        predicted_seconds_per_proof=prediction.seconds_per_proof if prediction else None,
    )
