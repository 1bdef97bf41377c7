"""What is known of the card and its link, and the model's parameters for what is not."""

import math
from dataclasses import dataclass, replace

from gapscope.evidence.hostfacts import HostFacts
from gapscope.evidence.profile import DeviceProfile
from gapscope.stitch.setup import Setup

_LANE_GBPS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}  # by PCIe generation
_LINK_EFFICIENCY = 0.8  # pinned copies reach 0.65 to 0.9 of a link's line rate
_REFERENCE_CARDS = ("H100", "H200")  # the chip on which the parameters were measured


@dataclass(frozen=True)
class Hardware:
    """None means unknown."""

    card: str | None = None
    memory_mib: int | None = None
    link_gbps: float | None = None  # pinned uploads
    profile: DeviceProfile | None = None
    # The reference prover can use the link in ways that no cuzk does.
    runs_reference_prover: bool = False
    is_cpu: bool = False
    streamed_share: float = 1.0  # of the SRS
    uploads_under_lock: bool = True

    @property
    def uploads_ahead(self) -> bool:
        return not (self.uploads_under_lock or self.is_cpu)

    @property
    def is_reference_card(self) -> bool:
        return (
            self.card is not None
            and "PCIe" not in self.card
            and any(n in self.card for n in _REFERENCE_CARDS)
        )


def hardware_of(gpu: int, facts: HostFacts | None, profile: DeviceProfile | None, setup: Setup) -> Hardware:
    hardware = _card_and_link(gpu, facts, profile)
    prover, on_cpu = setup.prover, setup.proves_on_cpu
    if prover is None:
        return hardware
    try:
        resident_share = min(max(float(prover.get("resident_share", "")), 0), 1)
    except ValueError:
        resident_share = float(prover.get("srs") == "resident")
    return replace(
        hardware,
        runs_reference_prover=True,
        is_cpu=on_cpu,
        streamed_share=0.0 if on_cpu or math.isnan(resident_share) else 1 - resident_share,
        uploads_under_lock=not on_cpu and not setup.overlaps_upload,
    )


def _card_and_link(gpu: int, facts: HostFacts | None, profile: DeviceProfile | None) -> Hardware:
    if profile:
        return Hardware(profile.gpu_name, profile.gpu_memory_mib, profile.pinned_gbps, profile)
    card = next((card for card in facts.gpus if card.index == gpu), None) if facts else None
    if card is None:
        return Hardware()
    lane_gbps, width = _LANE_GBPS.get(card.pcie_generation or 0), card.pcie_width_now or card.pcie_width
    return Hardware(
        card.name, card.memory_mib, lane_gbps * width * _LINK_EFFICIENCY if lane_gbps and width else None
    )


@dataclass(frozen=True)
class Parameters:
    """cuzk's kernels and host work, as ratios that carry between cards. Pairs are at domains 2^24 and 2^27.

    docs/method.md says where each comes from.
    """

    h_msm_kernel_share: float = 0.98  # of the fastest msm_invoke, once the host's final sum is taken off
    h_msm_host_ms: float = 7.0  # that sum
    first_points_share: float = 0.025  # of the H MSM's kernels: its wait for the first points
    first_chunk_share: float = 0.0  # of its points, where a whole chunk must arrive before any kernel starts
    ntt_to_h_msm: tuple[float, float] = (0.235, 0.31)  # kernel time to kernel time
    batch_add_to_h_msm: tuple[float, float] = (0.138, 0.096)
    last_ntts_share: float = 0.44  # three of the seven NTTs run after the last upload
    tail_kernel_share: float = 0.62  # of a tail MSM that had the CPU to itself
    tail_slowdown: float = 2.0  # while a b_g2 takes the cores that sum its buckets
    tail_upload_share: float = 0.1  # of the tail's time outside kernels
    batch_add_host_ms: float = 13.0  # four downloads and bucket sums
    pageable_host_share: float = 0.015  # of a pageable upload, spent between copies
    allocation_ms: float = 12.0  # device buffers, in dialects that allocate them on every call

    # Rates, which carry less well. They are used only where the log's own figures leave no choice.
    h_msm_ns_per_point: tuple[float, float] = (9.0, 8.2)
    link_gbps: float = 43.0
    staging_gbps: float = 8.0  # the driver's copy of pageable memory into its pinned buffer
    card_rate_weight: float = 1 / 3  # trust in h_msm_ns_per_point against staging_gbps

    # What a range varies: factors on the estimates above.
    h_msm_scale: float = 1.0
    hidden_h_msm_scale: float = 1.0  # where an upload hides how long the kernels take
    small_kernels_scale: float = 1.0
    host_scale: float = 1.0


def central_parameters(hardware: Hardware) -> Parameters:
    if not hardware.runs_reference_prover:
        return Parameters(card_rate_weight=0.9) if hardware.is_reference_card else Parameters()
    # It sums its buckets on the GPU, so its phases hold hardly any host work. H comes in four chunks.
    own = Parameters(
        h_msm_kernel_share=0.995,
        h_msm_host_ms=0.5,
        last_ntts_share=2 / 6,
        batch_add_host_ms=1,
        tail_kernel_share=0.95,
        tail_slowdown=1,
        first_points_share=0.01,
        first_chunk_share=0.25,
    )
    if profile := hardware.profile:
        ntt, batch_add = (
            rate / profile.h_msm_ns_per_point
            for rate in (profile.ntt_ns_per_element, profile.batch_add_ns_per_point)
        )
        return replace(own, ntt_to_h_msm=(ntt, ntt), batch_add_to_h_msm=(batch_add, batch_add))
    return own


def extreme_parameters(hardware: Hardware) -> list[Parameters]:
    """The corners of what the hardware leaves open. An estimate's range spans their results."""
    card_doubt = 0.35 if hardware.is_reference_card else 1.0
    hidden_doubt = card_doubt * (0.7 if hardware.profile else 1.0)
    link_doubt = 0.5 if hardware.profile else 0.75 if hardware.link_gbps else 1.0
    return [
        replace(
            central_parameters(hardware),
            h_msm_scale=h_msm**card_doubt,
            hidden_h_msm_scale=hidden**hidden_doubt,
            small_kernels_scale=small**card_doubt,
            host_scale=host**link_doubt,
        )
        for h_msm, hidden, small in ((0.85, 0.5, 0.6), (1.02, 1.4, 1.7))
        for host in (0.3, 2.5)
    ]
