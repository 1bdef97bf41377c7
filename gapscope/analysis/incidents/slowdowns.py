"""Slowdowns: rises that overlap are one incident, which is diagnosed against the run's normal."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gapscope.analysis import Analysis, analyse
from gapscope.analysis.incidents.kernels import slower_kernels, why_kernels_slowed
from gapscope.analysis.incidents.shifts import LEAST_VALUES
from gapscope.analysis.incidents.signals import PACE, Rise, find_rises, held_ms, paces_ms, phase_ms
from gapscope.analysis.rules import RuleContext
from gapscope.analysis.window import Window
from gapscope.model.findings import Finding, Findings
from gapscope.model.incident import Incident
from gapscope.util.arrays import Floats, Indices, floats, known, quantile
from gapscope.util.intervals import Intervals
from gapscope.util.text import duration, listed

_MOST_DIAGNOSED = 6  # the latest and the longest; a diagnosis goes through the whole run's columns
_APART_MS = 60_000
_NOTABLE_FACTOR = 1.1
_MAIN_SHARE = 0.4  # of the added time, for a finding to explain it
_SETTLED_CALLS = 4  # a slowdown that fewer calls follow has not been seen to end
_Costs = tuple[dict[str, float], dict[str, tuple[float, Finding]]]


@dataclass(frozen=True)
class _Stretch:
    rises: list[Rise]
    start_ms: float
    end_ms: float

    @cached_property
    def lead(self) -> Rise:
        """The phase that added most time, or else the pace."""
        return max(self.rises, key=lambda r: (r.signal != PACE, (r.slow_ms - r.normal_ms) * len(r.calls)))


def find_slowdowns(
    context: RuleContext, diagnose: Callable[[Analysis], Findings], others: Sequence[Incident]
) -> Iterator[Incident]:
    """A stall or a spell of failures among `others` explains the pace during it."""
    rises = find_rises(context.analysis)
    if not rises:
        return
    disturbed = Intervals.covering(
        np.array([each.start_at_ms for each in others]), np.array([each.last_at_ms for each in others])
    )
    rises = [rise for rise in rises if rise.signal != PACE or _share_in(disturbed, rise) < 0.5]
    stretches = list(_gathered(rises))
    longest = sorted(stretches, key=lambda each: (each is stretches[-1], each.end_ms - each.start_ms))
    explainer = _Explainer(context, diagnose, _covered(rises) | disturbed)
    for stretch in stretches:
        yield explainer.incident(stretch, any(stretch is each for each in longest[-_MOST_DIAGNOSED:]))


def _covered(rises: list[Rise], margin_ms: float = 0) -> Intervals:
    start_ms, end_ms = (np.array([getattr(r, name) for r in rises]) for name in ("start_at_ms", "end_at_ms"))
    return Intervals.covering(start_ms, end_ms + margin_ms)


def _share_in(times: Intervals, rise: Rise) -> float:
    return (times & _covered([rise])).total / (rise.end_at_ms - rise.start_at_ms)


def _gathered(rises: list[Rise]) -> Iterator[_Stretch]:
    shortest_ms = min((rise.end_at_ms - rise.start_at_ms for rise in rises), default=0)
    spells = _covered(rises, min(_APART_MS, shortest_ms / 3))
    for first_ms, last_ms in zip(spells.start, spells.end, strict=True):
        own = [rise for rise in rises if first_ms <= rise.start_at_ms <= last_ms]
        # A phase dates a slowdown to the call, and the pace only roughly.
        phases = _covered([rise for rise in own if rise.signal != PACE])
        dated = phases if phases.total > (last_ms - first_ms) / 2 else _covered(own)
        yield _Stretch(own, float(dated.start[0]), float(dated.end[-1]))


class _Explainer:
    def __init__(self, context: RuleContext, diagnose: Callable[[Analysis], Findings], abnormal: Intervals):
        self.context, self.run, self.diagnose, self.abnormal = context, context.run, diagnose, abnormal
        self.end_ms, self.pace_ms = floats(self.run.calls, "end_at_ms"), paces_ms(self.run)
        start_ms = floats(self.run.calls, "start_at_ms")
        self.is_normal = (abnormal.overlap(start_ms, self.end_ms) == 0) & known(self.end_ms)
        self.is_normal &= ~self.run.calls["cold"].fill_null(False).to_numpy()

    def incident(self, stretch: _Stretch, is_diagnosed: bool) -> Incident:
        run, lead = self.run, stretch.lead
        slow, normal = lead.calls, lead.peers[self.is_normal[lead.peers]]
        normal = normal if len(normal) else np.setdiff1d(lead.peers, slow)
        gpus = tuple(sorted({rise.gpu for rise in stretch.rises if rise.gpu is not None}))
        what, factor = self._effect(stretch, slow, normal)
        later = self.end_ms > max(stretch.end_ms, *(self.end_ms[rise.calls].max() for rise in stretch.rises))
        later &= np.isin(floats(run.calls, "gpu"), gpus or run.setup.gpus)
        extra_ms = np.zeros(len(run.calls))
        extra_ms[slow] = self.pace_ms[slow] if lead.signal == PACE else phase_ms(run, lead.signal, slow)
        incident = Incident(
            kind="slowdown",
            finding=None,
            run=run.number,
            epoch=run.setup.epoch,
            start_at_ms=stretch.start_ms,
            last_at_ms=stretch.end_ms,
            is_open=bool(later.sum() < _SETTLED_CALLS) and not run.is_over,
            what=what,
            details=tuple(self._phase_sentences(stretch)),
            instances=self.context.worst_calls(extra_ms - lead.normal_ms),
            counts={"calls": len(np.unique(np.concatenate([rise.calls for rise in stretch.rises])))},
            gpus=gpus,
            slower_by=factor,
        )
        kernels = slower_kernels(run, slow, normal) if lead.gpu is not None else None
        # Kernels a little slower do not explain an upload that takes five times as long.
        kernel = run.vocabulary.kernel_phase or ""
        kernel_ms = _added_ms(phase_ms(run, kernel, normal), phase_ms(run, kernel, slow))
        if kernels and kernel_ms >= _MAIN_SHARE * _added_ms(held_ms(run, normal), held_ms(run, slow)):
            return self._by_kernels(incident, kernels)
        return self._by_rules(incident) if is_diagnosed else incident

    def _effect(self, stretch: _Stretch, slow: Indices, normal: Indices) -> tuple[str, float]:
        """In seconds a proof where work was waiting both then and at normal times. Else by the call."""
        run, lead = self.run, stretch.lead
        kind, share = run.calls["proof_kind"][int(slow[0])], run.calls["proof_share"][int(slow[0])]
        alike = run.calls["proof_kind"].eq_missing(kind).to_numpy() & known(self.pace_ms)
        during = alike & (self.end_ms > stretch.start_ms) & (self.end_ms <= stretch.end_ms)
        paces_ms = self.pace_ms[alike & self.is_normal], self.pace_ms[during]
        if share and min(map(len, paces_ms)) >= LEAST_VALUES // 2:
            was_ms, is_ms = (float(each.mean()) / share for each in paces_ms)
            if is_ms > _NOTABLE_FACTOR * was_ms:
                return f"{duration(is_ms)} a proof instead of {duration(was_ms)}", is_ms / was_ms
        if lead.gpu is not None:
            was_ms, is_ms = (float(np.nanmean(held_ms(run, calls))) for calls in (normal, slow))
            gpu = "the GPU" if len(run.setup.gpus) == 1 else f"GPU {lead.gpu}"
            if is_ms > _NOTABLE_FACTOR * was_ms:
                return (
                    f"a call held {gpu} for {duration(is_ms)} instead of {duration(was_ms)}",
                    is_ms / was_ms,
                )
        return self._rise_clause(lead), lead.slow_ms / lead.normal_ms if lead.normal_ms else 1.0

    def _rise_clause(self, rise: Rise) -> str:
        slow, normal = duration(rise.slow_ms), duration(rise.normal_ms)
        if rise.signal == PACE:
            return f"a call finished every {slow} instead of every {normal}"
        return f"the phase '{self.run.vocabulary.phases[rise.signal].label}' took {slow} instead of {normal}"

    def _phase_sentences(self, stretch: _Stretch) -> Iterator[str]:
        by_cost = sorted(stretch.rises, key=lambda rise: (rise.slow_ms - rise.normal_ms) * len(rise.calls))
        worst = {rise.signal: rise for rise in by_cost if rise.signal != PACE}
        for rise in sorted(worst.values(), key=lambda rise: rise.normal_ms - rise.slow_ms):
            yield f"T{self._rise_clause(rise)[1:]}."

    def _by_kernels(self, incident: Incident, evidence: str) -> Incident:
        gpus, edges_ms = incident.gpus, (incident.start_at_ms, incident.last_at_ms)
        reason, remedy = why_kernels_slowed(self.context.analysis, gpus, *edges_ms)
        whose = "the GPU's kernels"
        if len(self.run.setup.gpus) > 1 and gpus:
            whose = f"the kernels of GPU {listed([str(gpu) for gpu in gpus], 8)}"
        return replace(
            incident,
            finding="slow-kernels",
            what=f"{incident.what}, because {whose} ran slower",
            details=(evidence, reason),
            remedies=(remedy,),
        )

    def _by_rules(self, incident: Incident) -> Incident:
        """The finding whose cost a call grew most."""
        if self._normal is None:
            return incident
        was_ms, was_found = self._normal
        is_ms, found = self._costs(incident.start_at_ms, incident.last_at_ms)
        grown_ms = {cause: is_ms[cause] - was_ms[cause] for cause in is_ms if cause != "no_work"}
        added_ms = sum(ms for ms in grown_ms.values() if ms > 0)
        if added_ms < (_NOTABLE_FACTOR - 1) * sum(was_ms[cause] for cause in grown_ms):
            return incident
        if grown_ms.get("compute", 0) > added_ms / 2:
            evidence = (
                f"Kernels took about {duration(is_ms['compute'])} a call instead of "
                f"{duration(was_ms['compute'])}."
            )
            return self._by_kernels(incident, evidence)
        costs = [
            (min(ms - was_found.get(name, (0, finding))[0], grown_ms.get(finding.cause or "", 0)), finding)
            for name, (ms, finding) in found.items()
        ]
        ms, finding = max(costs, key=lambda cost: cost[0], default=(0, None))
        if finding is None or ms < _MAIN_SHARE * added_ms:
            cause = max(grown_ms, key=grown_ms.__getitem__)
            label = self.run.vocabulary.causes[cause].label
            grew = f"The cause that grew most is '{label}', by {duration(grown_ms[cause])} a call."
            return replace(incident, details=(*incident.details, grew))
        return replace(
            incident,
            finding=finding.id,
            what=f"{incident.what}, because {_as_clause(finding.title)}",
            details=(*incident.details[:1], *finding.evidence[:2]),
            remedies=finding.remedies,
            instances=finding.instances or incident.instances,
        )

    @cached_property
    def _normal(self) -> _Costs | None:
        """Of the stretch between incidents that has the most calls."""
        ends_ms = np.sort(self.end_ms[self.is_normal])
        spell = np.searchsorted(self.abnormal.start, ends_ms)
        ends_ms = ends_ms[spell == np.bincount(spell, minlength=1).argmax()]
        return self._costs(ends_ms[0], ends_ms[-1]) if len(ends_ms) > _SETTLED_CALLS else None

    def _costs(self, start_ms: float, end_ms: float) -> _Costs:
        """What each cause and each finding cost a call in that stretch."""
        own = analyse(self.run, self.context.analysis.evidence, Window.between(self.run, start_ms, end_ms))
        calls = max(len(own.calls), 1)
        return (
            {cause: time.ms / calls for cause, time in own.causes.items()},
            {each.id: ((each.lost_ms or 0) / calls, each) for each in self.diagnose(own).found},
        )


def _added_ms(was_ms: Floats, is_ms: Floats) -> float:
    return quantile(is_ms, 0.5) - quantile(was_ms, 0.5)


def _as_clause(title: str) -> str:
    """Without its capital, unless its first word is a name such as GPU."""
    return title if title[1:2].isupper() else title[:1].lower() + title[1:]
