"""A log's runs while they are being worked on. Each step is done once, and only if a command needs it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from gapscope.adapters import Adapter
from gapscope.analysis import Analysis, analyse
from gapscope.analysis.incidents import Incident, find_incidents
from gapscope.analysis.window import Selection, Window, select, within
from gapscope.evidence.hostfacts import HostFacts
from gapscope.evidence.recognise import Form
from gapscope.evidence.sources import Evidence
from gapscope.logs import Events
from gapscope.model.actions import Remedy
from gapscope.model.findings import Finding
from gapscope.model.run import Run

ENOUGH_CALLS = 20  # with fewer, a run is mostly its cold start


@dataclass(frozen=True, eq=False)
class ExaminedRun:
    adapter: Adapter
    evidence: Evidence
    selection: Selection = field(default_factory=Selection)
    later: Sequence[Run] = ()  # the log's later runs, which a time counted from its end passes over
    spans_days: bool = False  # the log does, so a time needs its date
    window: Window | None = None  # where the selection is already resolved

    @property
    def run(self) -> Run:
        return self.adapter.run

    @cached_property
    def analysis(self) -> Analysis:
        """A recorder may have run for only part of the log. With our CSV, the rest is estimated instead."""
        activity, selection = self.evidence.activity, self.selection
        if self.window:
            return analyse(self.run, self.evidence, self.window)
        if activity and activity.covered_ms and activity.form is not Form.ACTIVITY:
            selection = within(selection, self.run, activity.covered_ms)
        return analyse(self.run, self.evidence, select(self.run, selection, self.later))

    @cached_property
    def incidents(self) -> list[Incident]:
        """In time order, as of the log's end."""
        return self._find_incidents(None)

    def incidents_at(self, now_ms: float) -> list[Incident]:
        """As of a moment on the run's clock. If it is after the log's end, the log has stayed silent."""
        if (self.run.is_over and self.is_superseded()) or now_ms <= self.run.last_line_at_ms:
            return self.incidents
        return self._find_incidents(now_ms)

    def alarms(self, analysis: Analysis) -> list[Finding]:
        """The findings in a window of this run that make its host sick, and have no incident."""
        return self.adapter.alarms(analysis)

    def is_superseded(self) -> bool:
        return self.adapter.is_superseded()

    def why_late(self, job_id: str) -> tuple[str, Remedy] | None:
        return self.adapter.why_late(job_id)

    def loop_starts(self) -> int:
        return max((len(loop.starts) for loop in self.adapter.crash_loops()), default=0)

    def _find_incidents(self, now_ms: float | None) -> list[Incident]:
        adapter = self.adapter
        own = adapter.own_incidents(self.analysis)
        found = find_incidents(self.analysis, adapter.findings, adapter.crash_loops(), now_ms, own)
        return [replace(incident, zone=self.run.setup.zone) for incident in found]


@dataclass(frozen=True, kw_only=True)
class ExaminedLog:
    name: str  # the host, or else the first file
    events: Events
    facts: HostFacts | None
    runs: list[ExaminedRun]  # those selected, in log order; never empty
    whole_runs: list[ExaminedRun]  # with no selection, and idle ones too; health is judged on these
    caveats: list[str]  # about reading the log
    unused_samples: dict[str, str] = field(default_factory=dict)  # by path, why; among the caveats too

    @property
    def main_run(self) -> ExaminedRun:
        """The run to lead with: the latest that has enough calls, since a restart may have brought a fix."""
        return self.telling_runs[-1]

    @property
    def telling_runs(self) -> list[ExaminedRun]:
        """Those with enough calls to judge. Where calls are few and long, time counts instead."""
        enough_ms = max(run.analysis.window_ms for run in self.runs) / 2
        return [
            run
            for run in self.runs
            if len(run.analysis.calls) >= ENOUGH_CALLS or run.analysis.window_ms >= enough_ms
        ]
