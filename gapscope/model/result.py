"""The Result: all that is concluded of one host's log. Outputs read it, and never judge again."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from gapscope.model.advice import Advice
from gapscope.model.findings import Findings
from gapscope.model.health import Health
from gapscope.model.history import Day, Restart
from gapscope.model.incident import Incident
from gapscope.model.variation import Variation

if TYPE_CHECKING:
    from gapscope.analysis import Analysis
    from gapscope.analysis.job_story import JobStory
    from gapscope.analysis.summaries import CallTime
    from gapscope.evidence.hostfacts import HostFacts
    from gapscope.logs.parse.events import Events


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """Of one start of the prover, inside the selected window."""

    analysis: "Analysis"
    findings: Findings
    incidents: list[Incident]  # in time order
    jobs: pl.DataFrame
    job_stories: list["JobStory"]  # empty unless the selection names a job
    caveats: list[str]  # what is doubtful or missing, and how to capture it
    doubts: list[str]  # which lines may belong to another call; too fine for a first screen
    advice: Advice | None  # None where the run is too thin to replay, or one of many
    call_time: "CallTime | None"
    variation: Variation | None  # None where the time under the lock is steady, or nothing explains it
    spans_days: bool  # the log does, so a time needs its date


@dataclass(frozen=True, kw_only=True)
class Result:
    name: str  # the host, or else the first file
    events: "Events"
    facts: "HostFacts | None"
    runs: list[RunResult]  # in log order; never empty
    main_run: RunResult  # the one to lead with
    health: Health  # at the log's end, whatever is selected
    days: list[Day]  # empty where the log has no dates
    restart: Restart | None  # the one that began the main run, or one after it, if settings changed at it
    caveats: list[str]  # about reading the log
    unused_samples: dict[str, str]  # by path, why; among the caveats too

    @property
    def incidents(self) -> list[Incident]:
        """Of all the runs, in the log's order."""
        return [incident for run in self.runs for incident in run.incidents]
