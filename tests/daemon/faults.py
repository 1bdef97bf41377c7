"""Half an hour of a daemon's life, with one fault or none. It ends at the present moment."""

import re
from dataclasses import replace
from datetime import timedelta
from math import inf

from tests.daemon import DIALECTS, Config, Daemon, Job
from tests.incidents.keeping import Line

LENGTH_MS = 1_800_000
HANGS = {"synth": 9000, "tracker": 0, "prep": 1500, "msm": 1125, "batch": 830, "tail": 85, "b_g2": 500}
FAULTS = (*(f"hang in {stage}" for stage in HANGS), "kill", "failed call", "failed synthesis")


def lines_of(rng, fault, began):
    """The lines, and the id of the job that the fault strikes. `began` is the start, by the host's clock."""
    every_ms, partitions = rng.choice([100_000, 150_000]), rng.choice([2, 3])
    jobs = [Job(f"porep-1-{n}", partitions, 1000 + n * every_ms) for n in range(LENGTH_MS // every_ms)]
    jobs.append(Job("wdpost-1-0", None, 200_000, "window-post"))
    victim, partition = rng.randrange(3, 6), rng.randrange(partitions)
    config = Config(
        dialect=rng.choice([*DIALECTS[1:], *["lock-timed"] * 5]),
        workers=rng.choice([1, 2]),
        jobs=jobs,
        seed=rng.randrange(1000),
        epoch=began,
        killed_at_ms=LENGTH_MS,
    )
    if config.dialect == "lock-timed":
        config.gpus = rng.choice([1, 2])
    configs = [config]
    if fault and (stage := fault.removeprefix("hang in ")) in HANGS:
        setattr(
            config,
            stage,
            lambda _, call: inf if (call.order, call.partition) == (victim, partition) else HANGS[stage],
        )
    elif fault == "failed call":
        jobs[victim].fails_at = partition
    elif fault == "failed synthesis":
        jobs[victim].synthesis_fails_at = partition
    elif fault == "kill":
        config.killed_at_ms = jobs[victim].arrive_ms + rng.uniform(100, 11_000)
        again_ms = jobs[victim + 1].arrive_ms - 1000
        later = [replace(job, arrive_ms=job.arrive_ms - again_ms) for job in jobs[victim + 1 : -1]]
        epoch = began + timedelta(milliseconds=again_ms)
        configs.append(replace(config, jobs=later, epoch=epoch, killed_at_ms=LENGTH_MS - again_ms))
    lines = [line for process, each in enumerate(configs) for line in _printed(Daemon(each), process)]
    return lines, jobs[victim].id


def _printed(daemon, process):
    for at_ms, text in zip(daemon.printed_ms, daemon.lines, strict=True):
        stream = "stdout" if re.match(r"\d{4}-", text) else "stderr"
        yield Line(daemon.c.epoch + timedelta(milliseconds=at_ms), text, stream, f"cuzk[{812 + process}]")
