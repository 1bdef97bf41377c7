"""What is known of the card, its link and its host, and how far that leaves the parameters open."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from gapscope.adapters.cuzk.estimate.parameters import Parameters, Ranges
from gapscope.evidence.hostfacts import GpuFacts
from gapscope.evidence.numbering import card_of
from gapscope.evidence.profile import DeviceProfile
from gapscope.evidence.sources import Evidence

_LANE_GBPS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}  # by PCIe generation
_PINNED_SHARE = 0.8  # assumed: pinned copies reach 0.65 to 0.9 of a link's line rate
_REFERENCE_CARD = re.compile(r"\bH[12]00\b(?!.*(PCIe|NVL|MIG))")  # the chip that gave the parameters


@dataclass(frozen=True)
class Hardware:
    """None means unknown."""

    card: str | None = None
    memory_mib: float | None = None
    link_gbps: float | None = None  # pinned uploads
    profile: DeviceProfile | None = None
    cores: float | None = None
    parameters: Parameters = field(default_factory=Parameters)
    belies_name: bool = False  # its kernels do not take the time that they take on a card of its name
    fitted_corners: tuple[Parameters, ...] = ()  # what samples leave open
    # No cuzk differs from these.
    is_cpu: bool = False
    srs_bytes: float | None = None  # where the prover says
    streamed_share: float = 1.0  # of the SRS
    prefetches: bool = False  # the batch additions run beside the NTTs and the H MSM
    uploads_under_lock: bool = True

    @property
    def card_doubt(self) -> float:
        """What is left of the doubt about an unknown card."""
        if _REFERENCE_CARD.search(self.card or "") and not self.belies_name:
            return Ranges.reference_card_doubt
        return 1.0

    def open_factors(self) -> dict[str, tuple[float, float]]:
        """The least and the most of each parameter that a range varies."""
        low, high = Ranges.small_kernels
        return {
            "timed_kernels_scale": Ranges.timed_kernels,
            "hidden_h_msm_scale": Ranges.card_rate,
            "small_kernels_scale": (low**self.card_doubt, high**self.card_doubt),
            "tail_scale": Ranges.tail,
            "slowdown_scale": Ranges.slowdown,
            "host_scale": Ranges.host,
        }

    def extreme_parameters(self) -> list[Parameters]:
        """The corners of what is left open, from the least computing to the most. A range spans them."""
        if self.fitted_corners:
            return list(self.fitted_corners)
        factors: dict[str, Any] = self.open_factors()
        host_scales = factors.pop("host_scale")
        return [
            replace(self.parameters, host_scale=host, **{name: ends[end] for name, ends in factors.items()})
            for end in (0, 1)
            for host in host_scales
        ]


def line_rate_gbps(generation: float | None, width: float | None) -> float | None:
    """A generation newer than the table counts as its last."""
    lane_gbps = _LANE_GBPS.get(min(int(generation or 0), max(_LANE_GBPS)))
    return lane_gbps * width if lane_gbps and width else None


def pinned_rate_gbps(generation: float | None, width: float | None) -> float | None:
    line_gbps = line_rate_gbps(generation, width)
    return line_gbps * _PINNED_SHARE if line_gbps else None


def hardware_of(gpu: int, evidence: Evidence) -> Hardware:
    facts, profile, samples = evidence.facts, evidence.profile, evidence.samples.sure
    cores = facts.cpu_count if facts else None
    if profile:
        return Hardware(profile.gpu_name, profile.gpu_memory_mib, profile.pinned_gbps, profile, cores)
    card = card_of(facts, gpu).card or GpuFacts(gpu)
    # An idle card may lower its link, so only samples under load can show it below its most.
    link_gbps = pinned_rate_gbps(
        samples.median(gpu, "link_generation", under_load=True) or card.pcie_generation,
        samples.median(gpu, "link_width", under_load=True) or card.pcie_width,
    )
    return Hardware(samples.card_name(gpu) or card.name, card.memory_mib, link_gbps, cores=cores)
