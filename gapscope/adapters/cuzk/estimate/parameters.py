"""Every constant of the estimate, and how each is known."""

import math
from dataclasses import dataclass
from typing import Annotated

# Read off the GPU activity in fixtures/recordings, all of one H100. benchmarks/constants.py does it again.
Measured = Annotated[float, "measured"]
MeasuredBySize = Annotated[tuple[float, float], "measured"]  # at domains 2^24 and 2^27
Assumed = Annotated[float, "assumed"]  # a judgement
AssumedRange = Annotated[tuple[float, float], "assumed"]


@dataclass(frozen=True)
class Parameters:
    """cuzk's kernels and host work. An error is a standard error, as a share."""

    # Kernels, as ratios that carry between cards.
    ntt_to_h_msm: MeasuredBySize = (0.232, 0.305)
    batch_add_to_h_msm: MeasuredBySize = (0.138, 0.095)
    last_ntts_share: Measured = 0.44  # three of the seven NTTs run after the last upload
    tail_kernel_share: Measured = 0.64  # of the fastest tail MSM, if it had the CPU to itself
    sm_activity_share: Measured = 0.9  # dmon's SM activity, to kernel time
    least_h_chunks: Measured = 4  # in which the H points cross
    most_chunk_points: Measured = 2**24

    # Kernels that a smaller card hardly slows.
    digit_sort_ns_per_point: Measured = 1.06  # they sort scalars, and so need no points
    usual_tail_kernels_ms: MeasuredBySize = (27.0, 50.0)

    # Host work.
    h_msm_host_ms: Measured = 6.2  # the final sum, in the fastest call
    pageable_host_ms: Measured = 4.2  # between a pageable upload's copies
    batch_add_host_ms: Measured = 14.0  # four downloads and bucket sums
    batch_add_host_to_tail: Measured = 0.079  # and this much more for each ms of the tail outside kernels
    tail_slowdown: Measured = 1.85  # while a b_g2 takes the cores that sum its buckets
    tail_upload_share: Measured = 0.15  # of the geometric mean of the tail's kernels and its other time
    allocation_ms: Assumed = 12.0  # device buffers, in dialects that allocate them on every call

    # One card's and one host's rates. They count only as far as the log leaves open, and widen the range.
    h_msm_ns_per_point: MeasuredBySize = (9.05, 8.2)
    staging_gbps: Measured = 8.0  # the driver's copy of pageable memory into its pinned buffer
    link_gbps: Assumed = 43.0  # PCIe 5 x16, where no line gives the circuit's size
    staging_error: Assumed = 0.3
    link_error: Assumed = 0.04  # of pinned copies, at the rate that the batch additions give
    sm_activity_error: Assumed = 0.04
    link_tolerance: Assumed = 1.25  # the factor by which a/b/c may cross faster or slower than the points
    fastest_card_share: Assumed = 0.3  # of the usual H MSM: what any phase must hold beside its upload
    unhidden_stream_share: Assumed = 0.1  # of a stream, the most that must arrive before any kernel starts

    # Reading the log.
    floor_quantile: Assumed = 0.1  # of an upload's times: its fastest calls
    kernel_floor_quantile: Assumed = 0.03  # lower, since kernels hardly vary and the host only adds to them
    h_msm_noise_ms: Assumed = 30.0  # what a busy host adds to msm_invoke in several calls running
    ntt_msm_h_noise_ms: Assumed = 125.0  # the same where no CUZK_NTT_H sets allocation and pinning apart

    # No constants: these are the factors that a range varies, and that samples fit.
    timed_kernels_scale: float = 1.0  # on kernel time that is read off a phase
    hidden_h_msm_scale: float = 1.0  # on the H MSM, as far as uploads and host work hide it
    small_kernels_scale: float = 1.0  # on kernel time that is a ratio to the H MSM's
    tail_scale: float = 1.0
    slowdown_scale: float = 1.0  # on what slower kernels add
    host_scale: float = 1.0


@dataclass(frozen=True)
class Ranges:
    """The least and the most of each factor, on a card and a host that the log does not name."""

    timed_kernels: AssumedRange = (0.97, 1.01)
    card_rate: AssumedRange = (0.5, 2.0)  # the H MSM, where nothing times it
    small_kernels: AssumedRange = (0.7, 1.45)
    tail: AssumedRange = (0.7, 1.45)
    slowdown: AssumedRange = (0.8, 1.15)
    host: AssumedRange = (0.45, 1.8)
    range_errors: Assumed = 2.0  # standard errors from the middle of a range to its end
    # What is left of a doubt once more is known.
    reference_card_doubt: Assumed = 0.3  # of the card's rate and its kernels' ratios
    profiled_doubt: Assumed = 0.5  # of the rate of a pageable upload

    @classmethod
    def error(cls, ends: tuple[float, float]) -> float:
        """The standard error of a factor's logarithm."""
        return math.log(ends[1] / ends[0]) / (2 * cls.range_errors)


@dataclass(frozen=True)
class Fitting:
    """How far samples are trusted. Errors are standard errors, as shares of the time."""

    utilisation_error: Assumed = 0.006  # against kernels plus time on the link
    carry_error: Assumed = 0.005  # more, where few of the calls were sampled
    most_stretch: Assumed = 1.5  # how far beyond its range samples may take a factor, as a power
    most_miss_errors: Assumed = 4.0  # a figure further than this from the model is not of this prover alone
    most_error: Assumed = 0.08  # a figure less sure than this says nothing new
    most_slowdown: Assumed = 1.15  # slower calls may share the card, and its utilisation
