"""What a replay has to say, as plain data for the renderers."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from gapscope.model.actions import Remedy, Setting, Takes, remedy, toml_block
from gapscope.model.findings import Finding, Findings, finding_types
from gapscope.model.health import Health, State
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
    needs: tuple[str, ...] = ()  # what the host must have, and is not known to: "365 GiB of RAM"
    # Hardware to buy is replayed on top of the fixes that cost nothing. This is what it saves beyond them.
    further_gain_share: float | None = None

    @property
    def settings(self) -> tuple[Setting, ...]:
        return tuple({each.name: each for step in self.steps for each in step.settings}.values())

    @property
    def is_trial(self) -> bool:
        """It is expected to gain, but its range includes a loss."""
        return not self.gains_nothing and round(100 * self.low_gain_share) < 0

    @property
    def is_step(self) -> bool:
        """An operator can do it as it stands, with no new code and nothing to find out first."""
        return self.takes not in ("code change", "investigation")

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
        trial = ", so it is a trial" if self.is_trial else ""
        return f"about {percent(self.gain_share)} less time ({low} to {high}%{trial})"

    @property
    def extrapolates(self) -> bool:
        return bool(self.extrapolations)

    def to_json(self) -> dict[str, Any]:
        return {
            **asdict(self),
            "settings": list(map(str, self.settings)),
            "toml": toml_block(self.settings),
            "extrapolates": self.extrapolates,
            "is_purchase": self.is_purchase,
            "is_trial": self.is_trial,
        }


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
    verdict: str = ""  # the one piece of advice that every output leads with
    first_fix: str | None = None  # the verdict, unless only hardware helps, or nothing does
    settings: tuple[Setting, ...] = ()  # those that the verdict names
    answers: tuple[str, ...] = ()  # ids of the findings behind the verdict
    notes: tuple[str, ...] = ()  # sentences on the replay itself: a sample, a poor match
    best_is_first: bool = False  # no single action comes near it
    host_is_sick: bool = False  # so no hardware is offered, but for the sickness itself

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
    def tuning(self) -> Prediction | None:
        """The most that settings gain, alone or beside other steps."""
        return next((each for each in (self.best, *self.fixes) if each and each.settings), None)

    def after_mending(self, health: Health) -> "Advice":
        """Where the host is critical for a reason that the verdict does not name, that reason comes first."""
        critical = [problem for problem in health.problems if problem.state is State.CRITICAL]
        if not critical or any(problem.id in self.answers for problem in critical):
            return self
        worst = max(critical, key=lambda problem: problem.gravity)
        title = finding_types()[worst.id].title
        verdict = f"Fix first: {title[0].lower()}{title[1:]}. Tuning can wait until the host is well."
        answers = tuple(problem.id for problem in health.problems)
        return replace(
            self,
            ranking=tuple(each for each in self.ranking if not each.is_purchase),
            unranked=tuple(each for each in self.unranked if not each.is_purchase),
            verdict=verdict,
            first_fix=verdict,
            settings=(),
            answers=answers,
            host_is_sick=True,
        )

    def gain_for(self, finding_id: str) -> Prediction | None:
        """The best action that answers a finding; None where the model has none."""
        answering = [*self._worthwhile_for(finding_id), *self.ranking]
        return next((each for each in answering if finding_id in each.answers), None)

    def applied_to(self, findings: Findings) -> Findings:
        """Each finding's remedies become the ranked actions that answer it, and then those never tried."""
        found = [replace(each, remedies=self._remedies(each)) for each in findings.found]
        return self.without_purchases(replace(findings, found=found))

    def without_purchases(self, findings: Findings) -> Findings:
        """On a sick host, a loss that is not the sickness itself is no reason to buy hardware."""

        def kept(finding: Finding) -> Finding:
            if not self.host_is_sick or finding.id in self.answers or finding.severity != "loss":
                return finding
            return replace(
                finding, remedies=tuple(each for each in finding.remedies if each.takes != "hardware")
            )

        return replace(findings, found=list(map(kept, findings.found)))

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

    def untried(self, finding: Finding) -> list[Remedy]:
        """Those of its rule's remedies on which the replay has nothing to say."""
        settled = {each.id for each in self.ranking}
        settled |= {each.id for each in self.unranked if each.is_ruled_out}
        said = {step for each in self._worthwhile_for(finding.id) for step in each.steps}
        return [each for each in finding.remedies if each.action not in settled and each not in said]

    def _remedies(self, finding: Finding) -> tuple[Remedy, ...]:
        remedies = [*map(_with_gain, self._worthwhile_for(finding.id)), *self.untried(finding)]
        remedies.sort(key=lambda each: each.takes == "code change")
        return (remedy("nothing-helps"),) if finding.remedies and not remedies else tuple(remedies)

    def to_json(self) -> dict[str, Any]:
        return {
            "baseline_ms": self.baseline.replayed_ms,
            "baseline": self.baseline.to_json(),
            "first_fix": self.first_fix,
            "verdict": self.verdict,
            "toml": toml_block(self.settings),
            "ranking": [each.to_json() for each in self.ranking],
            "best": self.best.to_json() if self.best else None,
            "unranked": [asdict(each) for each in self.unranked],
            "notes": list(self.notes),
        }


def _with_gain(prediction: Prediction) -> Remedy:
    subject = "For a cure, a replay" if prediction.takes == "investigation" else "A replay"
    text = f"{prediction.how} {subject} predicts {prediction.gain}."
    return Remedy(prediction.takes, text, prediction.id, settings=prediction.settings)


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
