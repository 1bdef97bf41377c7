"""Steady days: nothing goes wrong in them, but little stays the same. Each seed gives another host."""

import math
import random

from tests.daemon import DIALECTS, Config, Job

HOUR_MS = 3_600_000
# Partitions, and the size against PoRep's.
KINDS = {
    "porep-c2": ("porep", 10, 1.0),
    "snap-update": ("snap", 16, 0.62),
    "window-post": ("wdpost", None, 0.96),
    "winning-post": ("winpost", None, 0.05),
}
_MEANS_MS = {
    **{"synth": 36_000, "pageable_upload": 1900, "pinned_upload": 295, "last_ntts": 148, "msm": 1125},
    **{"batch": 830, "tail": 85, "prep": 1500, "b_g2": 500},
}


def steady_day(seed, hours=24.0):
    rng = random.Random(seed)
    gpus, slots = rng.choice([1, 1, 2, 4]), rng.choice([4, 8, 18, 18, 28])
    unpinned_share = rng.choice([0, 0, 0.05, 0.3])
    noise, phases = rng.choice([0.03, 0.1, 0.2]), {}
    for name, mean_ms in _MEANS_MS.items():
        phases[name] = _duration(rng, name, mean_ms, noise / (3 if name in ("msm", "last_ntts") else 1))
    proof_ms = 10 * max(4200 / gpus, 40_000 / slots)  # about what the host can do
    return Config(
        dialect=rng.choice([*DIALECTS[1:], *["lock-timed"] * 7] if gpus == 1 else ["lock-timed"]),
        gpus=gpus,
        workers=rng.choice([1, 2, 2, 3]),
        slots=slots,
        budget=slots + rng.choice([4, 12]) * gpus,
        jobs=_jobs(rng, hours * HOUR_MS, proof_ms),
        pinned=lambda call: call.daemon.rng.random() >= unpinned_share,
        seed=seed,
        **phases,
    )


def _duration(rng, name, mean_ms, noise):
    """Noise from call to call and from job to job, rare outliers, a daily drift, and a shared CPU."""
    drift, peak_ms = rng.uniform(0, 0.06), rng.uniform(0, 24 * HOUR_MS)
    crowding = {"synth": 0.015, "prep": 0.02, "b_g2": 0.03}.get(name, 0)
    by_job = {}

    def draw(own, call):
        daemon = call.daemon
        if call.order not in by_job:
            by_job[call.order] = own.lognormvariate(0, noise / 2)
        factor = by_job[call.order] * own.lognormvariate(0, noise) * (3 if own.random() < 0.002 else 1)
        factor *= 1 + drift * math.cos(2 * math.pi * (daemon.now - peak_ms) / (24 * HOUR_MS))
        return mean_ms * factor * (1 + crowding * (daemon.synthesising - 10))

    return draw


def _jobs(rng, length_ms, proof_ms):
    """Spells of rush, trickle and no work, each with its own mix of kinds; and PoSt by the clock."""
    arrivals, at_ms = [], 0.0
    while at_ms < length_ms:
        end_ms = min(at_ms + rng.uniform(0.01, 0.1) * length_ms, length_ms)
        load, snap_share = rng.choice([0, 0, 0.05, 0.2, 0.5, 1.5]), rng.choice([0, 0, 0.5, 1])
        while load and (at_ms := at_ms + rng.expovariate(load / proof_ms)) < end_ms:
            arrivals.append((at_ms, "snap-update" if rng.random() < snap_share else "porep-c2"))
        at_ms = end_ms
    if rng.random() < 0.6:  # far enough apart that the engine overwrites none
        posts = range(600_000, int(length_ms), 900_000)
        arrivals += [(at_ms, ("window-post", "winning-post")[n % 2]) for n, at_ms in enumerate(posts)]
    jobs = []
    for number, (at_ms, kind) in enumerate(sorted(arrivals) or [(0, "porep-c2")]):
        prefix, partitions, scale = KINDS[kind]
        jobs.append(Job(f"{prefix}-1000-{number}", partitions, at_ms, kind, scale=scale))
    return jobs
