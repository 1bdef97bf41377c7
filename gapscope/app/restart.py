"""Did it work? What came of the settings that changed at the last restart."""

from gapscope.app.examined import ExaminedLog
from gapscope.model.history import ChangedSetting, Restart


def last_restart(log: ExaminedLog, replays: bool) -> Restart | None:
    """From the run before the one that leads. None unless both did like work, and a setting differs."""
    if len(log.telling_runs) < 2:
        return None
    before, after = log.telling_runs[-2:]
    was, now = before.analysis, after.analysis
    is_alike = was.setup.prover == now.setup.prover and was.work.main_kind == now.work.main_kind
    changed = tuple(
        ChangedSetting(name, value, after.run.settings[name])
        for name, value in before.run.settings.items()
        if after.run.settings.get(name, value) != value
    )
    # A run that is not over is another daemon's, beside this one.
    if not (before.run.is_over and is_alike and changed and was.seconds_per_proof and now.seconds_per_proof):
        return None
    prediction = before.adapter.predict_settings(was, after.run.settings) if replays else None
    return Restart(
        before_run=before.run.number,
        after_run=after.run.number,
        at=now.setup.epoch,
        settings=changed,
        before_seconds_per_proof=was.seconds_per_proof,
        after_seconds_per_proof=now.seconds_per_proof,
        predicted_seconds_per_proof=prediction.seconds_per_proof if prediction else None,
    )
