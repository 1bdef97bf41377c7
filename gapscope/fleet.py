"""Several hosts side by side. Only a summary of each is kept, so memory does not grow with the fleet."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import log
from statistics import median

from gapscope.core.text import percent
from gapscope.core.vocabulary import Term, is_lost
from gapscope.diagnosis import LogDiagnosis
from gapscope.provers import CAUSES

_UNUSUAL_SHARE = 0.1  # of the window: a cause this far from the other hosts' sets a host apart
_UNUSUAL_PACE = 1.25
_LEAST_OTHERS = 2  # of two hosts, neither is the odd one


@dataclass(frozen=True)
class GpuSummary:
    gpu: int
    window_ms: float
    lost_ms: float
    causes_ms: dict[str, float]
    top_finding: str | None  # its title


@dataclass(frozen=True)
class HostSummary:
    name: str
    report: str | None  # path of its own report, from the index page
    dialect: str | None
    calls: int
    window_ms: float  # summed over its runs and GPUs, as are the next two
    lost_ms: float
    causes_ms: dict[str, float]
    gpu_seconds_per_proof: float | None  # seconds per proof, times the number of GPUs
    top_finding_id: str | None
    top_finding: str | None
    gpus: list[GpuSummary]  # most time lost first
    differs: tuple[str, ...] = ()  # sentences on what sets it apart from the other hosts

    def share(self, cause: str) -> float:
        return self.causes_ms[cause] / self.window_ms if self.window_ms else 0.0


@dataclass(frozen=True)
class Fleet:
    hosts: list[HostSummary]  # most time lost first
    failures: list[tuple[str, str]]  # (log, why it could not be diagnosed)
    causes: Mapping[str, Term] = field(default_factory=lambda: CAUSES)


def summarise_host(diagnosis: LogDiagnosis, report: str | None) -> HostSummary:
    analyses = [run.analysis for run in diagnosis.runs]
    found = diagnosis.main_run.findings.found
    by_gpu: dict[int, dict[str, float]] = {}
    for gpu in (gpu for analysis in analyses for gpu in analysis.gpus):
        causes_ms = by_gpu.setdefault(gpu.gpu, dict.fromkeys(CAUSES, 0.0))
        for cause, figure in gpu.causes.items():
            causes_ms[cause] += figure.ms
    gpus = []
    for number, causes_ms in by_gpu.items():
        window_ms = sum(causes_ms.values())
        fitting = [f for f in found if (f.cause in causes_ms if window_ms else f.id == "unused-gpu")]
        top = max(fitting, key=lambda finding: causes_ms.get(finding.cause or "", 0), default=None)
        gpus.append(GpuSummary(number, window_ms, _lost_ms(causes_ms), causes_ms, top.title if top else None))
    total_ms = {cause: sum(gpu.causes_ms[cause] for gpu in gpus) for cause in CAUSES}
    window_ms, proofs = sum(total_ms.values()), sum(analysis.proofs for analysis in analyses)
    return HostSummary(
        name=diagnosis.name,
        report=report,
        dialect=diagnosis.main_run.analysis.setup.dialect,
        calls=sum(len(analysis.calls) for analysis in analyses),
        window_ms=window_ms,
        lost_ms=_lost_ms(total_ms),
        causes_ms=total_ms,
        gpu_seconds_per_proof=window_ms / 1000 / proofs if proofs else None,
        top_finding_id=found[0].id if found else None,
        top_finding=found[0].title if found else None,
        gpus=sorted(gpus, key=lambda gpu: -gpu.lost_ms),
    )


def rank_fleet(hosts: list[HostSummary], failures: list[tuple[str, str]]) -> Fleet:
    compared = [
        replace(host, differs=_differences(host, [h for h in hosts if h is not host])) for host in hosts
    ]
    return Fleet(sorted(compared, key=lambda host: -host.lost_ms), failures)


def _lost_ms(causes_ms: dict[str, float]) -> float:
    return sum(ms for cause, ms in causes_ms.items() if is_lost(cause))


def _differences(host: HostSummary, others: list[HostSummary]) -> tuple[str, ...]:
    shares = []
    for cause, term in CAUSES.items():
        share, usual = host.share(cause), [other.share(cause) for other in others]
        if _stands_out(share, usual, _UNUSUAL_SHARE):
            sentence = f"{percent(share)} {term.label}, against {percent(median(usual))} on the others."
            shares.append((median(usual) - share, sentence))
    differences = [sentence for _, sentence in sorted(shares)]
    pace, paces = host.gpu_seconds_per_proof, [p for other in others if (p := other.gpu_seconds_per_proof)]
    if pace and _stands_out(log(pace), [log(each) for each in paces], log(_UNUSUAL_PACE)):
        differences.append(f"{pace:.1f} GPU-seconds a proof, against {median(paces):.1f}.")
    dialects = {other.dialect for other in others}
    if len(others) >= _LEAST_OTHERS and len(dialects) == 1 and len({host.dialect, *dialects} - {None}) == 2:
        differences.append(f"It runs the {host.dialect} dialect; the others run {dialects.pop()}.")
    return tuple(differences)


def _stands_out(value: float, others: list[float], distance: float) -> bool:
    """Most of the others agree with one another, and hardly any agrees with this value."""
    if len(others) < _LEAST_OTHERS:
        return False
    usual = median(others)
    agreeing, alike = (sum(abs(other - near) <= distance / 2 for other in others) for near in (usual, value))
    return abs(value - usual) > distance and agreeing > len(others) / 2 and alike < len(others) / 4
