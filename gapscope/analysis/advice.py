"""What a replay has to say, as plain data for the renderers."""

from dataclasses import asdict, dataclass
from typing import Any

from gapscope.analysis.findings import Takes


@dataclass(frozen=True)
class Baseline:
    """The log's partitions replayed with nothing changed."""

    logged_ms: float  # the window in the log, from the first call's start to the last one's end
    replayed_ms: float  # the same window in the replay
    error_share: float  # replayed / logged - 1
    free_error_share: float  # the same for a replay that does not repeat the logged order at the lock
    seconds_per_proof: float  # as replayed
    calls: int  # in the selection
    replayed_calls: int  # fewer where only a sample was replayed
    bottleneck: str | None  # a key of the causes
    causes: dict[str, float]  # each cause's share of the replayed window
    cost_per_proof: float | None = None

    @property
    def is_sample(self) -> bool:
        return self.replayed_calls < self.calls

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "is_sample": self.is_sample}


@dataclass(frozen=True)
class Prediction:
    """One change, or several together. Gains are shares of the baseline's time: 0.3 is 30% less time."""

    id: str  # "pinned", "gpu-workers", ...; several are joined by "+"
    label: str  # "Pin the a/b/c buffers"
    flags: str  # what asks `gapscope whatif` for it: "--gpu-workers 2"
    takes: Takes  # of several changes, the most demanding
    how: str  # a sentence on how to make the change
    window_ms: float
    seconds_per_proof: float
    low_seconds_per_proof: float
    high_seconds_per_proof: float
    gain_share: float  # negative for a loss
    low_gain_share: float
    high_gain_share: float
    gains_nothing: bool
    next_bottleneck: str | None  # a cause: the largest loss left, or "compute" if none matters
    causes: dict[str, float]  # each cause's share of the predicted window
    extrapolations: tuple[str, ...] = ()  # sentences on where it goes beyond what the log shows
    notes: tuple[str, ...] = ()  # sentences on what it needs, such as GPU memory
    answers: tuple[str, ...] = ()  # ids of the findings that it would put right
    cost_per_proof: float | None = None

    @property
    def extrapolates(self) -> bool:
        return bool(self.extrapolations)

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "extrapolates": self.extrapolates}


@dataclass(frozen=True)
class Unranked:
    """A change that was left out of the ranking."""

    id: str
    label: str
    reason: str  # a sentence
    is_already_so: bool = False


@dataclass(frozen=True)
class Advice:
    baseline: Baseline
    ranking: tuple[Prediction, ...]  # the single changes, largest gain first
    best: Prediction | None  # the best combination; None where none beats the best single change
    unranked: tuple[Unranked, ...]
    first_fix: str | None  # one short sentence; None where no change is worth making
    notes: tuple[str, ...] = ()  # sentences on the replay itself: a sample, a poor match

    @property
    def is_sample(self) -> bool:
        return self.baseline.is_sample

    def gain_for(self, finding_id: str) -> Prediction | None:
        """The best change that answers a finding; None where the model has none."""
        return next((each for each in self.ranking if finding_id in each.answers), None)

    def to_json(self) -> dict[str, Any]:
        return {
            "baseline_ms": self.baseline.replayed_ms,
            "baseline": self.baseline.to_json(),
            "first_fix": self.first_fix,
            "ranking": [each.to_json() for each in self.ranking],
            "best": self.best.to_json() if self.best else None,
            "unranked": [asdict(each) for each in self.unranked],
            "notes": list(self.notes),
        }


@dataclass(frozen=True)
class Answer:
    """The reply to one question: what would this change do?"""

    baseline: Baseline
    prediction: Prediction
    notes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "baseline_ms": self.baseline.replayed_ms,
            "predicted_ms": self.prediction.window_ms,
            "baseline": self.baseline.to_json(),
            "prediction": self.prediction.to_json(),
            "notes": list(self.notes),
        }
