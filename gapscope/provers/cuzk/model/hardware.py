"""What is known of the card, its link and its host, and how far that leaves the parameters open."""

from dataclasses import dataclass, field, replace

from gapscope.evidence.profile import DeviceProfile
from gapscope.evidence.sources import Evidence
from gapscope.provers.cuzk.model.parameters import Parameters, Ranges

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
    # No cuzk differs from these.
    is_cpu: bool = False
    srs_bytes: float | None = None  # where the prover says
    streamed_share: float = 1.0  # of the SRS
    prefetches: bool = False  # the batch additions run beside the NTTs and the H MSM
    uploads_under_lock: bool = True

    @property
    def is_reference_card(self) -> bool:
        return "PCIe" not in (card := self.card or "") and any(name in card for name in _REFERENCE_CARDS)

    def extreme_parameters(self) -> list[Parameters]:
        """The corners of what the hardware leaves open. An estimate's range spans their results."""
        ranges = Ranges()
        card_doubt = ranges.reference_card_doubt if self.is_reference_card else 1.0
        hidden_doubt = card_doubt * (ranges.profiled_kernels_doubt if self.profile else 1.0)
        link_doubt = (
            ranges.profiled_link_doubt if self.profile else ranges.known_link_doubt if self.link_gbps else 1.0
        )
        return [
            replace(
                self.parameters,
                h_msm_scale=h_msm**card_doubt,
                hidden_h_msm_scale=hidden**hidden_doubt,
                small_kernels_scale=small**card_doubt,
                host_scale=host**link_doubt,
            )
            for h_msm, hidden, small in zip(
                ranges.h_msm, ranges.hidden_h_msm, ranges.small_kernels, strict=True
            )
            for host in ranges.host
        ]


def hardware_of(gpu: int, evidence: Evidence) -> Hardware:
    facts, profile = evidence.facts, evidence.profile
    hardware = Hardware(cores=facts.cpu_count if facts else None)
    if profile:
        hardware = Hardware(
            profile.gpu_name, profile.gpu_memory_mib, profile.pinned_gbps, profile, hardware.cores
        )
    elif card := next((card for card in (facts.gpus if facts else ()) if card.index == gpu), None):
        lane_gbps, width = _LANE_GBPS.get(card.pcie_generation or 0), card.pcie_width_now or card.pcie_width
        link_gbps = lane_gbps * width * hardware.parameters.link_efficiency if lane_gbps and width else None
        hardware = Hardware(card.name, card.memory_mib, link_gbps, cores=hardware.cores)
    if hardware.is_reference_card:
        trusting = Parameters(
            card_rate_weight=Parameters.reference_card_rate_weight,
            card_rate_error=Parameters.reference_card_rate_error,
        )
        return replace(hardware, parameters=trusting)
    return hardware
