"""Logs of every shape that the report, the trace and Markdown must bear, each diagnosed once."""

import lzma
import tempfile
from dataclasses import replace
from datetime import timedelta
from functools import cache
from pathlib import Path

from gapscope.analysis.window import Selection
from gapscope.app.diagnosis import Request, diagnose_log
from gapscope.app.fleet import rank_fleet, summarise_host
from gapscope.model.advice import Advice, Baseline, Prediction, Unranked
from tests.daemon import EPOCH, Config, Daemon, Job, porep_jobs
from tests.helpers import RECORDINGS, grep, recording

HOSTILE_IDS = (
    "</script><script>window.hacked=1</script>",
    '"><img src=x onerror="window.hacked=1">',
    "$\\nope{$ #1e73be",
    "<!--<script>",
    "\u8bc1\u660e\u202e\x07\uffff|*`@me",
)
LONG_PAUSE_MS = 900_000
SLOW_JOBS = range(100, 110)


def _long():
    """1,500 calls, with a spell of pageable uploads and later a long pause."""
    jobs = porep_jobs(150)
    for job in jobs[130:]:
        job.arrive_ms = 3_700_000 + LONG_PAUSE_MS
    return Daemon(Config(jobs=jobs, pinned=lambda call: call.order not in SLOW_JOBS)).text


def _damaged():
    lines = recording("two-gpus").splitlines(keepends=True)[200:500]
    return "".join([*lines[:100], "CUZK_TIMING: gpu_tid=0 batch_add_ms=<b>\n", *lines[100:]])


def _restarted():
    """Started again an hour later with more synthesis workers, though still too few."""
    return "".join(
        Daemon(
            Config(jobs=porep_jobs(3), slots=slots, synth=20_000, epoch=EPOCH + timedelta(hours=hours))
        ).text
        for hours, slots in enumerate((2, 4))
    )


def _unpacked(name):
    return lzma.decompress((RECORDINGS.parent / f"{name}.log.xz").read_bytes()).decode()


# Too slow to diagnose for every test of every shape, or like another in all but one thing.
RARE_LOGS = {
    "out-of-memory": lambda: _unpacked("cases/oom"),
    "restarted": _restarted,
    "batches": lambda: _unpacked("engine/batch"),
    "srs-reload": lambda: _unpacked("engine/srs-reload"),
}
LOGS = {
    "mixed": lambda: recording("release-mixed"),
    "two-gpus": lambda: recording("two-gpus"),
    "starved": lambda: recording("release-starved"),
    "old": lambda: recording("narrow-1worker"),
    "restarts": lambda: "".join(map(recording, ("static-lock", "release-bursty", "full-size-pinned"))),
    "damaged": _damaged,
    "timing-only": lambda: grep(recording("ntth-pageable"), "CUZK_TIMING"),
    "ntt-only": lambda: grep(recording("ntth-pageable"), "CUZK_NTT_H"),
    "gpu-timing-only": lambda: grep(recording("release-pageable"), "GPU_TIMING"),
    "timeline-only": lambda: grep(recording("release-starved"), "TIMELINE"),
    "eight-gpus": lambda: (
        Daemon(Config(gpus=8, idle_gpus=(5,), jobs=porep_jobs(8), slots=24, budget=40)).text
    ),
    "failed": lambda: Daemon(Config(jobs=[Job("a"), Job("b", fails_at=3), Job("w", partitions=None)])).text,
    "no-calls": lambda: (
        "2026-03-13T10:00:01.000000Z ERROR cuzk_core::engine: synthesis failed error=no memory\n"
    ),
    "hostile": lambda: Daemon(Config(jobs=[Job(id, partitions=2) for id in HOSTILE_IDS], workers=1)).text,
    "similar-ids": lambda: (
        Daemon(
            Config(
                jobs=[
                    Job("porep-1", partitions=11),
                    Job("porep-10", partitions=2),
                    Job("porep-1-2", partitions=2),
                ]
            )
        ).text
    ),
    "long": _long,
    "hung": lambda: _unpacked("cases/hung"),
}
REQUESTS = {
    "measured": ("mixed", {"activity": RECORDINGS / "release-mixed.gpu.csv.gz"}),
    "narrowed": ("two-gpus", {"selection": Selection(since=4000.0, until=-6000.0, gpus=(1,))}),
}
SAMPLES = [*LOGS, *REQUESTS]


def diagnose_text(text, **request):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.log")
        path.write_text(text, encoding="utf-8")
        return diagnose_log([path], Request(keep_text=True, **request))


@cache
def sample_text(name):
    return (LOGS | RARE_LOGS)[name]()


@cache
def sample(name):
    log, request = REQUESTS.get(name, (name, {}))
    return replace(diagnose_text(sample_text(log), **request), name=name)


def advised():
    """The mixed recording with fixed advice, so that what is shown does not hang on the model."""
    diagnosis = sample("mixed")
    finding = diagnosis.main_run.findings.found[0]

    def prediction(label, gain, **more):
        seconds = [5 * (1 - share) for share in (gain, gain + 0.05, gain - 0.05)]
        names = (label, label, f"--{label}", "setting", f"Do {label}.")
        return Prediction(
            *names, (), 1e4, *seconds, gain, gain - 0.05, gain + 0.05, not gain, "starved", {}, **more
        )

    advice = Advice(
        Baseline(15_000, 15_300, 0.02, -0.04, 5.0, 30, 30, "h2d_points", {}),
        (prediction("alpha", 0.2, answers=(finding.id,)), prediction("beta", 0)),
        prediction("gamma", 0.4, extrapolations=("This goes beyond the log.",)),
        (Unranked("delta", "delta", "The card is unknown."),),
        "Fix alpha first.",
    )
    run = replace(diagnosis.main_run, advice=advice, findings=advice.applied_to(diagnosis.main_run.findings))
    return replace(diagnosis, runs=[run], main_run=run)


def fleet():
    hosts = [
        summarise_host(replace(sample(log), name=name), report)
        for log, name, report in (
            ("mixed", "rig-1", "rig-1.html"),
            ("mixed", "rig-2", "rig #2?.html"),
            ("two-gpus", "rig-3", None),
            ("mixed", "rig-4", "rig-4.html"),
            ("starved", HOSTILE_IDS[0], "javascript:x.html"),
        )
    ]
    return rank_fleet(hosts, [("<i>notes.txt", "It is no cuzk log.")])
