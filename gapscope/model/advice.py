"""What a replay has to say, as plain data for the renderers."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from gapscope.model.actions import Remedy, Takes, remedy
from gapscope.model.findings import Finding, Findings
from gapscope.util.text import percent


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
    how: str  # sentences on how to make the change
    steps: tuple[Remedy, ...]  # the same, one by one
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
    settings: tuple[str, ...] = ()  # as the daemon's configuration file has them: "gpus.devices = [0, 1]"
    # Hardware to buy is replayed on top of the fixes that cost nothing. This is what it saves beyond them.
    further_gain_share: float | None = None

    @property
    def is_purchase(self) -> bool:
        return self.further_gain_share is not None

    @property
    def builds_on_fixes(self) -> bool:
        return self.further_gain_share is not None and abs(self.gain_share - self.further_gain_share) > 1e-9

    @property
    def gain(self) -> str:
        """In words, with the range."""
        if self.gains_nothing and self.high_gain_share >= 0:
            return "no gain by itself"
        if self.builds_on_fixes:
            return f"about {percent(self.further_gain_share or 0)} less time than settings and upgrades alone"
        if self.gain_share < 0:
            return f"about {percent(-self.gain_share)} more time"
        low, high = (round(100 * share) for share in (self.low_gain_share, self.high_gain_share))
        return f"about {percent(self.gain_share)} less time ({low} to {high}%)"

    @property
    def extrapolates(self) -> bool:
        return bool(self.extrapolations)

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "extrapolates": self.extrapolates, "is_purchase": self.is_purchase}


@dataclass(frozen=True)
class Unranked:
    """A change that was left out of the ranking."""

    id: str
    label: str
    reason: str  # a sentence
    is_already_so: bool = False
    is_ruled_out: bool = False  # it cannot be done or cannot help; otherwise the log does not say
    is_purchase: bool = False


@dataclass(frozen=True)
class Advice:
    baseline: Baseline
    ranking: tuple[Prediction, ...]  # the single actions, largest gain first
    best: Prediction | None  # the best combination; None where none beats the best single change
    unranked: tuple[Unranked, ...]
    first_fix: str | None  # one short sentence; None where no change is worth making
    notes: tuple[str, ...] = ()  # sentences on the replay itself: a sample, a poor match
    best_is_first: bool = False  # no single action comes near it

    @property
    def fixes(self) -> list[Prediction]:
        """What is worth doing to this host, those that need no new code first."""
        worthwhile = [each for each in self.ranking if not each.gains_nothing and not each.is_purchase]
        return sorted(worthwhile, key=lambda each: each.takes == "code change")

    @property
    def purchases(self) -> list[Prediction | Unranked]:
        """The answer to "RAM, cores or another GPU?", the best first."""
        entries: list[Prediction | Unranked] = [*self.ranking, *self.unranked]
        return [each for each in entries if each.is_purchase]

    @property
    def verdict(self) -> str:
        """The one piece of advice that every output leads with."""
        if self.first_fix:
            return self.first_fix
        nothing = "In a replay of this log, no setting or upgrade gains much."
        bought = [each for each in self.ranking if each.is_purchase]
        if not bought:
            return nothing
        first = min(bought, key=lambda each: "+" in each.id)  # one thing, if one is enough to help
        label = first.label[0].lower() + first.label[1:]
        return f"{nothing} Hardware would: {label}, for about {percent(first.gain_share)} less time a proof."

    def gain_for(self, finding_id: str) -> Prediction | None:
        """The best action that answers a finding; None where the model has none."""
        answering = [*self._worthwhile_for(finding_id), *self.ranking]
        return next((each for each in answering if finding_id in each.answers), None)

    def applied_to(self, findings: Findings) -> Findings:
        """Each finding's remedies become the ranked actions that answer it, and then those never tried."""
        return replace(findings, found=[replace(f, remedies=self._remedies(f)) for f in findings.found])

    def _worthwhile_for(self, finding_id: str) -> list[Prediction]:
        """In the order in which to try them. Changes that pay only together count as one."""
        bought = [each for each in self.ranking if each.is_purchase]
        own = [each for each in (*self.fixes, *bought) if finding_id in each.answers and "+" not in each.id]
        if (
            self.best
            and finding_id in self.best.answers
            and (self.best_is_first or not own or own[0].is_purchase)
        ):
            own = [self.best, *(each for each in own if each.id not in self.best.id.split("+"))]
        return sorted(own, key=lambda each: each.takes == "code change")

    def _remedies(self, finding: Finding) -> tuple[Remedy, ...]:
        ranked = self._worthwhile_for(finding.id)
        settled = {each.id for each in self.ranking} | {
            each.id for each in self.unranked if each.is_ruled_out
        }
        remedies = [
            Remedy(each.takes, f"{each.how} A replay predicts {each.gain}.", each.id) for each in ranked
        ]
        said = {step for each in ranked for step in each.steps}
        remedies += [each for each in finding.remedies if each.action not in settled and each not in said]
        remedies.sort(key=lambda each: each.takes == "code change")
        return (remedy("nothing-helps"),) if finding.remedies and not remedies else tuple(remedies)

    def to_json(self) -> dict[str, Any]:
        return {
            "baseline_ms": self.baseline.replayed_ms,
            "baseline": self.baseline.to_json(),
            "first_fix": self.first_fix,
            "verdict": self.verdict,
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
