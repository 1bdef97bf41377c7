"""Every constant of the estimate."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Parameters:
    """cuzk's kernels and host work, as ratios that carry between cards. Pairs are at domains 2^24 and 2^27.

    All were measured on the recordings in fixtures/recordings, which are of one H100.
    """

    h_msm_kernel_share: float = 1.0  # of a phase's time that is neither a wait for points nor host work
    h_msm_host_ms: float = 7.0  # the host's final sum
    least_h_chunks: int = 4  # in which the H points cross
    most_chunk_points: float = 2**24
    digit_sort_share: float = 0.12  # of a chunk's kernels: they sort scalars, and so need no points
    ntt_to_h_msm: tuple[float, float] = (0.235, 0.31)  # kernel time to kernel time
    batch_add_to_h_msm: tuple[float, float] = (0.138, 0.096)
    last_ntts_share: float = 0.44  # three of the seven NTTs run after the last upload
    tail_kernel_share: float = 0.62  # of a tail MSM that had the CPU to itself
    least_tail_to_h_msm: tuple[float, float] = (0.15, 0.046)  # with 0.5% of the witness neither 0 nor 1
    tail_slowdown: float = 2.3  # while a b_g2 takes the cores that sum its buckets
    tail_upload_share: float = 0.1  # of the tail's time outside kernels
    batch_add_host_ms: float = 10.0  # four downloads and bucket sums
    batch_add_host_to_tail: float = 0.18  # and this much more for each ms of the tail outside kernels
    most_batch_add_host_ms: float = 22.0
    # Batch add's short kernels slow down with a throttled clock (1), but escape time slicing (0).
    batch_add_slowdown_power: float = 0.3
    pageable_host_share: float = 0.015  # of a pageable upload, spent between copies
    allocation_ms: float = 12.0  # device buffers, in dialects that allocate them on every call
    sm_activity_share: tuple[float, float] = (0.88, 0.92)  # dmon's SM activity, to kernel time
    sm_activity_error: float = 0.04  # the standard error of that, as a share

    # Rates, which carry less well. They are used only where the log's own figures leave no choice.
    h_msm_ns_per_point: tuple[float, float] = (9.0, 8.2)
    link_gbps: float = 43.0
    staging_gbps: float = 8.0  # the driver's copy of pageable memory into its pinned buffer
    card_rate_weight: float = 1 / 3  # trust in h_msm_ns_per_point against staging_gbps
    reference_card_rate_weight: float = 0.9  # the same, on the card that gave the rates
    link_efficiency: float = 0.8  # pinned copies reach 0.65 to 0.9 of a link's line rate
    rx_peak_share: float = 0.92  # the link's rate, to the peak of dmon's rxpci
    rx_peak_quantile: float = 0.95

    # The standard errors of three clues to kernels that a stream hides, as shares.
    stream_error: float = 0.03  # of the H points' time, at the rate that batch add gives
    card_rate_error: float = 0.35  # of h_msm_ns_per_point
    reference_card_rate_error: float = 0.05
    ntt_ratio_error: float = 0.25  # of ntt_to_h_msm

    # Reading the log.
    floor_quantile: float = 0.1  # of a phase's times: its fastest calls
    h_msm_floor_quantile: float = 0.03  # lower, since its kernels hardly vary and the host only adds to them
    rounding_ms: float = 0.5  # each logged time is rounded down
    undisturbed_overlap: float = 0.25  # of a tail MSM beside a b_g2, under which it is not slowed
    streaming_host_share: float = 0.65  # of batch_add_host_ms, which no copy overlaps
    link_bound_share: float = 0.85  # of the H MSM's kernels: a longer stream sets the phase's pace
    least_hiding_share: float = 0.6  # of the H MSM's phase: a shorter stream cannot be what ends it
    link_tolerance: float = 1.25  # the factor by which a/b/c may cross faster or slower than the points
    timed_ntt_tolerance: float = 2.0  # the factor within which the logged last NTTs are believed
    timed_ntt_doubt: float = 0.3  # the power of small_kernels_scale that is then left

    # The card has slowed down where this many calls in a row exceed the floor by more than the noise.
    slow_calls: int = 3
    h_msm_noise_ms: float = 25.0  # what a busy host adds to msm_invoke
    ntt_msm_h_noise_ms: float = 120.0  # the same where no CUZK_NTT_H sets allocation and pinning apart
    kernel_noise_share: float = 0.03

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
    slowdown_scale: float = 1.0  # on what slower kernels add
    host_scale: float = 1.0


@dataclass(frozen=True)
class Ranges:
    """The least and the most of each factor, on a card and a link that the log does not name."""

    h_msm: tuple[float, float] = (0.94, 1.015)
    hidden_h_msm: tuple[float, float] = (0.5, 1.4)
    small_kernels: tuple[float, float] = (0.7, 1.45)
    slowdown: tuple[float, float] = (0.8, 1.05)
    host: tuple[float, float] = (0.5, 1.8)
    # Powers of those factors, as more is known.
    reference_card_doubt: float = 0.35
    profiled_kernels_doubt: float = 0.7
    known_link_doubt: float = 0.75
    profiled_link_doubt: float = 0.5


@dataclass(frozen=True)
class Fitting:
    """How far samples are trusted. Errors are standard errors, as shares of the time unless said."""

    utilisation_error: float = 0.006  # against kernels plus time on the link
    power_error: float = 0.12  # of kernel time
    carry_error: float = 0.005  # more, where few of the calls were sampled
    range_errors: float = 2.0  # from the middle of a range to its end
    most_stretch: float = 1.5  # how far beyond its range samples may take a factor, as a power
    most_miss_errors: float = 4.0  # a figure further than this from the model is not of this prover alone
    most_error: float = 0.08  # a figure less sure than this says nothing new
    least_samples: int = 20
    most_calls: int = 2000  # of a circuit, spread over the run, that show which factors move each cause
    blocks: int = 10  # of samples, whose means give their scatter
    margin_ms: float = 1500.0  # a sample may speak of work this long before it
    most_slowdown: float = 1.15  # slower calls may share the card, and its utilisation
    power_level_share: float = 0.2  # of kernel time, or of its absence, that still counts as none
    least_power_rise: float = 1.5  # from no kernels to all
