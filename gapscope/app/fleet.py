"""Several hosts side by side. Only a summary of each is kept, so memory does not grow with the fleet."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import log
from statistics import median

from gapscope.adapters import all_causes
from gapscope.analysis.pace import are_of_one_size
from gapscope.model.findings import finding_types
from gapscope.model.health import Health
from gapscope.model.history import Day
from gapscope.model.result import Result
from gapscope.model.run import CircuitSize
from gapscope.model.vocabulary import Term, is_lost
from gapscope.util.text import percent

_UNUSUAL_SHARE = 0.1  # of the window: a cause this far from the other hosts' sets a host apart
_UNUSUAL_PACE = 1.25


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
    window_ms: float  # summed over its GPUs, as are the next two
    lost_ms: float
    causes_ms: dict[str, float]
    gpu_seconds_per_proof: float | None  # seconds per proof, times the number of GPUs
    top_finding_id: str | None
    top_finding: str | None
    gpus: list[GpuSummary]  # most time lost first
    build: str | None  # the prover and its build, in a few words
    findings: dict[str, str]  # of its main run, in order: each id and its title
    trouble: str | None  # the id of the worst thing that makes it sick
    trouble_text: str | None
    health: Health
    rank: int = 0  # from 1, for the host to look at first
    differs: tuple[str, ...] = ()  # sentences on what sets it apart from the other hosts
    prover: str | None = None
    is_diagnosed: bool = True
    proof_kind: str | None = None  # of which its pace is
    circuit_size: CircuitSize | None = None
    days: Sequence[Day] = ()

    def proves_the_same(self, other: "HostSummary") -> bool:
        """Only then can their paces be set against each other."""
        if self.prover != other.prover or len({self.proof_kind, other.proof_kind} - {None}) > 1:
            return False
        return not (self.circuit_size and other.circuit_size) or are_of_one_size(
            self.circuit_size, other.circuit_size
        )

    def share(self, cause: str) -> float:
        return self.causes_ms[cause] / self.window_ms if self.window_ms else 0.0

    @property
    def lost_share(self) -> float:
        return self.lost_ms / self.window_ms if self.window_ms else 0.0

    @property
    def state(self) -> str:
        if not self.is_diagnosed:
            return "not diagnosed"
        return self.health.worst.word if self.health.worst else ""


@dataclass(frozen=True)
class Fleet:
    hosts: list[HostSummary]  # most time lost first
    failures: list[tuple[str, str]]  # (log, why it could not be diagnosed)
    ranked: list[HostSummary]  # the hosts and the failures, by rank
    shared: dict[str, str]  # the findings that every host has: each id and its title
    causes: Mapping[str, Term] = field(default_factory=all_causes)

    @property
    def proves_one_thing(self) -> bool:
        """Whether the hosts' paces can all be compared."""
        return all(host.proves_the_same(other) for host in self.hosts for other in self.hosts)

    def own_finding(self, host: HostSummary) -> str | None:
        """What to say of a host, beside what is said once of all."""
        return host.trouble_text or next(
            (title for name, title in host.findings.items() if name not in self.shared), None
        )


def summarise_host(result: Result, report: str | None) -> HostSummary:
    """The figures are of the run that its own report leads with."""
    analysis, found = result.main_run.analysis, result.main_run.findings.found
    gpus = []
    for gpu in analysis.gpus:
        causes_ms = {cause: gpu.causes[cause].ms if cause in gpu.causes else 0.0 for cause in all_causes()}
        window_ms = sum(causes_ms.values())
        fitting = [f for f in found if (f.cause in causes_ms if window_ms else f.id == "unused-gpu")]
        top = max(fitting, key=lambda finding: causes_ms.get(finding.cause or "", 0), default=None)
        gpus.append(
            GpuSummary(gpu.gpu, window_ms, _lost_ms(causes_ms), causes_ms, top.title if top else None)
        )
    total_ms = {cause: sum(gpu.causes_ms[cause] for gpu in gpus) for cause in all_causes()}
    window_ms, proofs = sum(total_ms.values()), analysis.work.equivalent_proofs
    worst = result.health.worst
    return HostSummary(
        name=result.name,
        report=report,
        dialect=analysis.setup.dialect,
        calls=len(analysis.calls),
        window_ms=window_ms,
        lost_ms=_lost_ms(total_ms),
        causes_ms=total_ms,
        gpu_seconds_per_proof=window_ms / 1000 / proofs if proofs else None,
        top_finding_id=found[0].id if found else None,
        top_finding=found[0].title if found else None,
        gpus=sorted(gpus, key=lambda gpu: -gpu.lost_ms),
        build=analysis.setup.title,
        findings={finding.id: finding.title for finding in found},
        trouble=worst.id if worst else None,
        prover=analysis.setup.prover,
        trouble_text=worst.sentence if worst else None,
        health=result.health,
        proof_kind=analysis.work.main_kind,
        circuit_size=analysis.run.sizes.get(analysis.work.main_kind),
        days=result.days,
    )


def rank_fleet(hosts: list[HostSummary], failures: list[tuple[str, str]]) -> Fleet:
    """Sick hosts first, then by pace among those that prove the same, then by the share lost."""

    def order(host: HostSummary) -> tuple[float, ...]:
        urgency, place = host.health.worst.gravity if host.health.worst else (0, 0)
        return -urgency, -place, -round(_slowness(host, hosts), 1), -host.lost_share

    timed = [host for host in hosts if host.window_ms]
    compared = [
        replace(
            host, differs=_differences(host, [h for h in timed if h is not host]) if host.window_ms else ()
        )
        for host in hosts
    ]
    unread = [_not_diagnosed(log, why) for log, why in failures]
    ranked = [
        replace(host, rank=rank) for rank, host in enumerate(sorted(compared + unread, key=order), start=1)
    ]
    sick = {name for name, kind in finding_types().items() if kind.severity in ("critical", "warning")}
    shared = {
        name: title
        for name, title in (timed[0].findings if len(timed) > 1 else {}).items()
        if name not in sick and all(host.findings.get(name) == title for host in timed)
    }
    diagnosed = [host for host in ranked if host.is_diagnosed]
    return Fleet(sorted(diagnosed, key=lambda host: -host.lost_ms), failures, ranked, shared)


def _slowness(host: HostSummary, hosts: list[HostSummary]) -> float:
    """Its time for a proof, as a multiple of the least among the hosts that prove the same."""
    paces = [pace for other in hosts if (pace := other.gpu_seconds_per_proof) and host.proves_the_same(other)]
    return host.gpu_seconds_per_proof / min(paces) if host.gpu_seconds_per_proof else 0.0


def _not_diagnosed(log: str, why: str) -> HostSummary:
    return HostSummary(
        name=log,
        report=None,
        dialect=None,
        calls=0,
        window_ms=0,
        lost_ms=0,
        causes_ms=dict.fromkeys(all_causes(), 0.0),
        gpu_seconds_per_proof=None,
        top_finding_id=None,
        top_finding=None,
        gpus=[],
        build=None,
        findings={},
        trouble="unreadable",
        trouble_text=why,
        health=Health.unknown(log, why),
        is_diagnosed=False,
    )


def _lost_ms(causes_ms: dict[str, float]) -> float:
    return sum(ms for cause, ms in causes_ms.items() if is_lost(cause))


def _differences(host: HostSummary, others: list[HostSummary]) -> tuple[str, ...]:
    others = [other for other in others if other.prover == host.prover]  # the rest have other causes
    shares = []
    for cause, term in all_causes().items():
        share, usual = host.share(cause), [other.share(cause) for other in others]
        if _stands_out(share, usual, _UNUSUAL_SHARE):
            sentence = (
                f"{percent(share)} {term.label}, against a median of {percent(median(usual))} on the others."
            )
            shares.append((median(usual) - share, sentence))
    differences = [sentence for _, sentence in sorted(shares)]
    pace = host.gpu_seconds_per_proof
    paces = [p for other in others if (p := other.gpu_seconds_per_proof) and host.proves_the_same(other)]
    if pace and _stands_out(log(pace), [log(each) for each in paces], log(_UNUSUAL_PACE)):
        differences.append(f"{pace:.1f} GPU-seconds a proof, against a median of {median(paces):.1f}.")
    builds = Counter(other.build for other in others if other.dialect)
    for build, count in builds.most_common(1):
        if host.dialect and not builds[host.build] and _is_a_majority(count, len(others)):
            differences.append(f"It runs {host.build}; most of the others run {build}.")
    return tuple(differences)


def _stands_out(value: float, others: list[float], distance: float) -> bool:
    """Most of the hosts agree with one another, and hardly any agrees with this value."""
    if not others:
        return False
    usual = median(others)
    agreeing, alike = (sum(abs(other - near) <= distance / 2 for other in others) for near in (usual, value))
    return abs(value - usual) > distance and _is_a_majority(agreeing, len(others)) and alike < len(others) / 4


def _is_a_majority(count: int, others: int) -> bool:
    """Of the whole fleet, so that of two hosts neither is the odd one."""
    return 2 * count > others + 1
