"""What to simulate."""

from dataclasses import dataclass, field
from datetime import datetime

DIALECTS = ("whole-lock", "narrow-lock", "prestage", "split", "ntt-detail", "lock-timed")
EPOCH = datetime(2026, 3, 13, 10)

CIRCUITS = {
    "porep-c2": ("porep-32g", None),  # its size is in the configuration
    "snap-update": ("snap-32g", 81_000_000),
    "window-post": ("wpost-32g", 125_279_217),
    "winning-post": ("winning-32g", 3_500_000),
}


@dataclass
class Job:
    id: str
    partitions: int | None = 10  # None: a whole-job proof
    arrive_ms: float = 0
    kind: str = "porep-c2"
    circuits: int = 1
    fails_at: int | None = None  # this partition's GPU call panics; the job's others are still proved
    synthesis_fails_at: int | None = None  # this partition's synthesis fails; the others are skipped
    batched: tuple = ()  # ids of the other sectors in its batch, which TIMELINE never names
    scale: float = 1  # of all its durations


def porep_jobs(count, every_ms=0):
    return [Job(f"porep-1000-{n}", arrive_ms=n * every_ms) for n in range(count)]


@dataclass
class Config:
    """Durations are in ms: a mean that `jitter` varies, or a function of (rng, call). Infinity hangs."""

    dialect: str = "lock-timed"
    gpus: int = 1
    workers: int = 2
    jobs: list = field(default_factory=lambda: porep_jobs(3))
    slots: int = 16  # the engine runs at least two, and no more than the budget holds
    budget: int = 24  # partitions that the whole budget would hold, as the engine logs it
    resident: int = 0  # how many of those the SRS and the PCE displace
    dispatch_gap: float = 0  # the pacer, if above 0
    srs_load: float = 0
    pinned: object = True  # or a function of the call
    constraints: int = 130_278_869
    jitter: float = 0.15
    seed: int = 1
    synth: object = 9000
    pageable_upload: object = 1900
    pinned_upload: object = 295
    last_ntts: object = 148
    msm: object = 1125
    batch: object = 830
    tail: object = 85
    prep: object = 1500
    b_g2: object = 500
    pin: object = 700  # prestage and split pin on every call
    free: object = 0  # after the unlock
    tracker: object = 0
    trim: object = 0  # malloc_trim after each partition, under the tracker's lock
    idle_gpus: tuple = ()  # their workers never start
    debug: bool = False  # budget waits are logged as such only at DEBUG
    torn: float = 0  # the share of TIMELINE lines that the next line lands in
    epoch: datetime = EPOCH
    killed_at_ms: float = float("inf")  # a kill logs nothing
    stops: bool = False  # an orderly stop follows the last job
