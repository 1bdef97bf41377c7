"""What is known of the card, its link and its host, and how far that leaves the parameters open."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gapscope.adapters.cuzk.estimate.parameters import Fitting, Parameters, Ranges
from gapscope.evidence.hostfacts import GpuFacts
from gapscope.evidence.numbering import card_of
from gapscope.evidence.profile import DeviceProfile
from gapscope.evidence.sources import Evidence

_LANE_GBPS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}  # by PCIe generation
_REFERENCE_CARDS = ("H100", "H200")  # the chip on which the parameters were measured


@dataclass(frozen=True)
class Hardware:
    """None means unknown."""

    card: str | None = None
    memory_mib: float | None = None
    link_gbps: float | None = None  # pinned uploads
    profile: DeviceProfile | None = None
    cores: float | None = None
    parameters: Parameters = field(default_factory=Parameters)
    sampled_link_gbps: float | None = None  # too low if no sample caught a long pinned copy
    fitted_corners: tuple[Parameters, ...] = ()  # what samples leave open
    # No cuzk differs from these.
    is_cpu: bool = False
    srs_bytes: float | None = None  # where the prover says
    streamed_share: float = 1.0  # of the SRS
    prefetches: bool = False  # the batch additions run beside the NTTs and the H MSM
    uploads_under_lock: bool = True

    @property
    def is_reference_card(self) -> bool:
        return "PCIe" not in (card := self.card or "") and any(name in card for name in _REFERENCE_CARDS)

    def open_factors(self) -> dict[str, tuple[float, float]]:
        """The least and the most of each parameter that a range varies."""
        ranges = Ranges()
        card_doubt = ranges.reference_card_doubt if self.is_reference_card else 1.0
        hidden_doubt = card_doubt * (ranges.profiled_kernels_doubt if self.profile else 1.0)
        link_doubt = (
            ranges.profiled_link_doubt if self.profile else ranges.known_link_doubt if self.link_gbps else 1.0
        )
        doubts = {
            "h_msm_scale": (ranges.h_msm, card_doubt),
            "hidden_h_msm_scale": (ranges.hidden_h_msm, hidden_doubt),
            "small_kernels_scale": (ranges.small_kernels, card_doubt),
            "slowdown_scale": (ranges.slowdown, 1.0),
            "host_scale": (ranges.host, link_doubt),
        }
        return {name: (low**doubt, high**doubt) for name, ((low, high), doubt) in doubts.items()}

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
    return line_gbps * Parameters.link_efficiency if line_gbps else None


def hardware_of(gpu: int, evidence: Evidence) -> Hardware:
    facts, profile, samples = evidence.facts, evidence.profile, evidence.samples.sure
    cores, usual = facts.cpu_count if facts else None, Parameters()
    if profile:
        hardware = Hardware(profile.gpu_name, profile.gpu_memory_mib, profile.pinned_gbps, profile, cores)
    else:
        card = card_of(facts, gpu).card or GpuFacts(gpu)
        # An idle card may lower its link, so only samples under load can show it below its most.
        link_gbps = pinned_rate_gbps(
            samples.median(gpu, "link_generation", under_load=True) or card.pcie_generation,
            samples.median(gpu, "link_width", under_load=True) or card.pcie_width,
        )
        hardware = Hardware(samples.card_name(gpu) or card.name, card.memory_mib, link_gbps, cores=cores)
    received = samples.readings(gpu, "pcie_rx_bytes_per_s").values
    if len(received) >= Fitting.least_samples:
        peak_gbps = float(np.quantile(received, usual.rx_peak_quantile)) / 1e9
        hardware = replace(hardware, sampled_link_gbps=usual.rx_peak_share * peak_gbps)
    if hardware.is_reference_card:
        trusting = Parameters(
            card_rate_weight=usual.reference_card_rate_weight, card_rate_error=usual.reference_card_rate_error
        )
        return replace(hardware, parameters=trusting)
    return hardware
