"""What a prover's package gives for one run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from gapscope.analysis import Analysis
from gapscope.analysis.incidents import Incident
from gapscope.analysis.incidents.restarts import CrashLoop
from gapscope.analysis.summaries import CallTime
from gapscope.evidence.samples.sampling import Sampling
from gapscope.model.actions import Remedy, Setting
from gapscope.model.advice import Advice, Answer, Prediction
from gapscope.model.change import Change
from gapscope.model.findings import Finding, Findings
from gapscope.model.run import Run


class Adapter(ABC):
    """Each `analysis` is one of this adapter's run, in any window."""

    no_calls: str  # completes "LOG is ...", for a log in which no run did any work

    @property
    @abstractmethod
    def run(self) -> Run: ...

    @abstractmethod
    def findings(self, analysis: Analysis) -> Findings: ...

    @abstractmethod
    def caveats(self, analysis: Analysis) -> Iterable[str]:
        """Which of the prover's lines are doubtful or missing, and how to capture them."""

    def doubts(self, analysis: Analysis) -> list[str]:
        """Sentences on the calls whose lines may be another's."""
        return []

    def with_samples(self, samples: Sampling) -> tuple["Adapter", list[str]]:
        """This run with its estimate fitted to the samples, and a sentence on each GPU where that failed."""
        return self, []

    def logged_calls(self) -> int | None:
        """Roughly how many calls the run has, if that is known without building the Run."""
        return None

    def is_superseded(self) -> bool:
        """Whether the same process started again later, if that is known without building the Run."""
        return False

    def own_incidents(self, analysis: Analysis) -> list[Incident]:
        """Of the whole run: those that only this prover's lines show."""
        return []

    def alarms(self, analysis: Analysis) -> list[Finding]:
        """The findings of only those rules that can make a host sick without an incident."""
        return []

    def crash_loops(self) -> list[CrashLoop]:
        """Those that end with a start of this run's."""
        return []

    def call_time(self, analysis: Analysis) -> CallTime | None:
        return None

    def advise(self, analysis: Analysis, incidents: Sequence[Incident] = ()) -> Advice | None:
        """The ranked changes, quickly enough for every diagnosis. None where the run cannot be replayed."""
        return None

    @abstractmethod
    def predict(
        self, analysis: Analysis, change: Change, cost_per_hour: float | None = None
    ) -> Answer | Advice:
        """What a change would do, or the ranking for an empty one. Raises GapscopeError if it cannot say."""

    def rank(
        self, analysis: Analysis, incidents: Sequence[Incident], cost_per_hour: float | None = None
    ) -> Answer | Advice:
        """As `advise`, but it raises GapscopeError to say why there is no ranking."""
        return self.predict(analysis, Change(), cost_per_hour)

    def predict_settings(self, analysis: Analysis, later: Mapping[str, str]) -> Prediction | None:
        """This run with a later Run's `settings`. None unless a replay models all that changed."""
        return None

    def why_late(self, job_id: str) -> tuple[str, Remedy] | None:
        """A sentence on the setting that made this PoSt wait, and the remedy. None if no setting did."""
        return None

    def config_problems(self) -> list[tuple[str, Setting | None]]:
        """A sentence on each setting that does not do what it seems to, and any correction."""
        return []

    def check_settings(self, change: Change, settings: Sequence[Setting]) -> list[str]:
        """Warnings for a file that makes this change. Raises GapscopeError if it would harm the host."""
        return []


class Start(NamedTuple):
    """One start of a prover, as its package finds it in a log."""

    seqs: range  # of its lines
    adapter: Callable[[int], Adapter]  # from the run's number
