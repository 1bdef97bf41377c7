"""Why a card's kernels were slow for a while, where the samples tell."""

from typing import NamedTuple

import numpy as np

from gapscope.analysis import Analysis
from gapscope.evidence.samples.busy import expected_busy
from gapscope.model.actions import Remedy, remedy
from gapscope.util.intervals import Intervals
from gapscope.util.text import percent

_LEAST_SAMPLES = 3
_THROTTLED_SHARE = 0.25  # of the samples under load
_LOWER_CLOCK_SHARE = 0.95  # of the clock at other times
_FOREIGN_SHARE = 0.04  # of utilisation that the prover's own work leaves unexplained
# For each flag, what the card did and the remedy. Heat goes first: a hot card may be at its limit too.
_THROTTLES = {
    "throttled_by_heat": ("throttled for heat", "cool-card"),
    "throttled_by_power_brake": ("was held back by its power supply", "check-power-supply"),
    "throttled_by_hardware": ("throttled for heat or for its power supply", "cool-card"),
    "throttled_by_power_cap": ("ran at its power limit", "raise-power-limit"),
    "throttled_by_setting": ("was held to its application clocks", "reset-clocks"),
}


class Reason(NamedTuple):
    sentence: str
    remedy: Remedy | None  # None where the samples only rule something out


def why_slow(analysis: Analysis, gpu: int, slow: Intervals) -> Reason | None:
    samples = analysis.evidence.samples.sure
    if not samples.of(gpu):
        return None
    others = Intervals.between(0, analysis.run.end_at_ms) - slow

    def under_load(column: str, times: Intervals) -> float | None:
        """The median clock, or the share of samples that have a flag."""
        values = samples.readings(gpu, column, under_load=True).during(times).values
        if len(values) < _LEAST_SAMPLES:
            return None
        return float(values.mean() if column in _THROTTLES else np.median(values))

    clock_hz = under_load("sm_clock_hz", slow)
    usual_hz = under_load("sm_clock_hz", others)
    is_lower = bool(clock_hz and usual_hz and clock_hz < _LOWER_CLOCK_SHARE * usual_hz)
    kept_clock = bool(clock_hz and usual_hz and not is_lower)
    clock = f"its SM clock was {clock_hz / 1e6:.0f} MHz" if clock_hz else ""
    clock += f", against {usual_hz / 1e6:.0f} at other times" if usual_hz and is_lower else ""
    # A flag that leaves the clock where it was, as a power limit often does, explains nothing.
    for column, (did, action) in {} if kept_clock else _THROTTLES.items():
        if (share := under_load(column, slow) or 0) >= _THROTTLED_SHARE:
            sentence = f"The card {did} in {percent(share)} of the samples from that time"
            return Reason(f"{sentence}, and {clock}." if clock else f"{sentence}.", remedy(action))
    if is_lower:
        return Reason(f"The samples give no reason, but {clock}.", remedy("reset-clocks"))
    steady = f"The card did not throttle: {clock}, as at other times." if kept_clock else ""
    utilisation = samples.readings(gpu, "utilisation_share").during(slow)
    if len(utilisation) >= _LEAST_SAMPLES:
        own = float(expected_busy(analysis.run, gpu).share(utilisation.start_ms, utilisation.end_ms).mean())
        measured = float(utilisation.values.mean())
        noise = 2 * float(utilisation.values.std()) / np.sqrt(len(utilisation))
        if measured - own > _FOREIGN_SHARE + noise:
            sentence = (
                f"Another process probably shared the card: nvidia-smi read {percent(measured)} busy, and "
                f"the prover's work explains {percent(own)}. {steady}"
            )
            return Reason(sentence.strip(), remedy("move-other-process"))
    return Reason(steady, None) if steady else None
