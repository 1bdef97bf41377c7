"""Every constant of the estimate."""

from dataclasses import dataclass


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
    reference_card_rate_weight: float = 0.9  # the same, on the card that gave the rates
    link_efficiency: float = 0.8  # pinned copies reach 0.65 to 0.9 of a link's line rate

    # Reading the log.
    floor_quantile: float = 0.1  # of a phase's times: its fastest calls
    rounding_ms: float = 0.5  # each logged time is rounded down
    undisturbed_overlap: float = 0.25  # of a tail MSM beside a b_g2, under which it is not slowed
    streaming_host_share: float = 0.5  # of batch_add_host_ms, which no copy overlaps
    link_bound_share: float = 0.85  # of a phase, above which its stream hides its kernels
    timed_ntt_tolerance: float = 2.0  # the factor within which the logged last NTTs are believed
    timed_ntt_doubt: float = 0.3  # the power of small_kernels_scale that is then left

    # Bounds for logs that fit the model badly, as shares of the phase or of the card's rate.
    least_device_share: float = 0.5  # of a phase, once the host's fixed time is taken off
    least_pinned_share: float = 0.3  # the same, once a pinned upload is taken off too
    most_hidden_kernel_share: float = 0.75  # of a phase whose upload hides its kernels
    most_first_chunk_share: float = 0.5
    most_batch_add_host_share: float = 0.4  # of its time outside kernels
    fastest_card_share: float = 0.3  # of the H MSM's time at h_msm_ns_per_point
    card_rate_bounds: tuple[float, float] = (1 / 3, 2.0)  # the same, for a time that a pageable upload hides
    unhidden_stream_share: float = 0.1  # of a stream, the most that must arrive before any kernel starts

    # What a range varies: factors on the estimates above.
    h_msm_scale: float = 1.0
    hidden_h_msm_scale: float = 1.0  # where an upload hides how long the kernels take
    small_kernels_scale: float = 1.0
    host_scale: float = 1.0


@dataclass(frozen=True)
class Ranges:
    """The least and the most of each factor, on a card and a link that the log does not name."""

    h_msm: tuple[float, float] = (0.85, 1.02)
    hidden_h_msm: tuple[float, float] = (0.5, 1.4)
    small_kernels: tuple[float, float] = (0.6, 1.7)
    host: tuple[float, float] = (0.3, 2.5)
    # Powers of those factors, as more is known.
    reference_card_doubt: float = 0.35
    profiled_kernels_doubt: float = 0.7
    known_link_doubt: float = 0.75
    profiled_link_doubt: float = 0.5
