"""Measure the estimate's constants from the recordings' GPU activity, and print them beside those in use."""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import gapscope
from gapscope.adapters.cuzk.estimate.parameters import Parameters
from gapscope.adapters.cuzk.stitch.circuits import VECTOR_BYTES_PER_CONSTRAINT
from gapscope.app.diagnosis import Request, diagnose_log
from gapscope.util.arrays import floats
from gapscope.util.intervals import Intervals

RECORDINGS = Path(__file__).parent.parent / "fixtures" / "recordings"
# By how a recording's name starts. The recordings of a family share a set-up.
FAMILIES = {
    "release": ("release", "two-gpus"),
    "full size": ("full-size",),
    "whole daemon": ("whole-daemon",),
    "slow links": ("link",),
    "sampled": ("sampled",),
    "shared card": ("neighbour",),
    "small card": ("small-card",),
    "sweep": ("sweep",),
    "cores": ("cores",),
    "ntt-detail": ("ntth",),
    "no CUZK_NTT_H": ("prestage", "narrow", "static"),
}
PHASES = ("upload_ntt", "h_msm", "batch_add", "tail_msm")


def names_of(family: str) -> list[str]:
    names = sorted(path.name.removesuffix(".truth.json") for path in RECORDINGS.glob("*.truth.json"))
    return [name for name in names if name.startswith(FAMILIES[family])]


def log_of(name: str) -> Path:
    return next(path for end in ("log", "log.xz") if (path := RECORDINGS / f"{name}.{end}").exists())


def truth_of(name: str) -> dict:
    return json.loads((RECORDINGS / f"{name}.truth.json").read_text())


@cache
def readings(name: str) -> dict:
    """What one recording says of each constant. A key with a domain is of a constant that depends on it."""
    truth, path = truth_of(name), RECORDINGS / f"{name}.gpu.csv.gz"
    found = {}
    if (dmon := RECORDINGS / f"{name}.dmon.txt.gz").exists():
        (sampled,) = gapscope.load(log_of(name), samples=dmon).to_dict(partitions=False)["runs"][0]["samples"]
        computing = truth["gpus"][0]["causes"]["compute"] / truth["gpus"][0]["window_ms"]
        found["sm_activity_share"] = sampled["sm_activity_share"] / computing
    # Only mutex lines place the phases to the millisecond.
    if path.exists() and truth["dialect"] == "lock-timed" and len(truth["gpus"]) == 1:
        found |= activity_readings(name, pl.read_csv(path, infer_schema_length=None), truth["setup"])
    return found


def activity_readings(name: str, activity: pl.DataFrame, setup: dict) -> dict:
    def instants(kept: pl.Expr) -> Intervals:
        return Intervals.covering(
            *(floats(activity.filter(kept), f"{n}_us") / 1000 for n in ("start", "end"))
        )

    run = diagnose_log([log_of(name)], Request()).main_run.analysis.run
    calls, floors = run.model.groups[0].inputs, run.model.groups[0].floors
    busy = instants(pl.col("kind").is_in(["kernel", "memset"]))
    copying = instants(pl.col("kind") == "h2d") - busy
    kernels, uploads = ({p: each.overlap(*run.extent(p)) for p in PHASES} for each in (busy, copying))
    host = {p: run.model.duration_ms(p) - kernels[p] - uploads[p] for p in PHASES}
    ntt_ms, h_msm_ms, batch_add_ms, tail_ms = (np.median(kernels[p]) for p in PHASES)
    size, tail_rest_ms = setup["log_domain"], calls["tail_msm_ms"] - tail_ms
    sorting = instants(pl.col("name").is_in(["sort", "breakdown"]))
    pinned = activity.filter(pl.col("bytes") > 1e7, kind="h2d", host_memory="pinned")
    link_gbps = pinned["bytes"].sum() / (pinned["end_us"] - pinned["start_us"]).sum() / 1000
    found = {
        ("ntt_to_h_msm", size): ntt_ms / h_msm_ms,
        ("batch_add_to_h_msm", size): batch_add_ms / h_msm_ms,
        ("h_msm_ns_per_point", size): h_msm_ms * 1e6 / 2**size,
        ("usual_tail_kernels_ms", size): tail_ms,
        "digit_sort_ns_per_point": np.median(sorting.overlap(*run.extent("h_msm"))) * 1e6 / 2**size,
        "h_msm_host_ms": floors.msm_invoke - h_msm_ms - np.median(uploads["h_msm"]),
        "tail_upload_share": uploads["tail_msm"].mean() / np.sqrt(tail_ms * tail_rest_ms).mean(),
        "tail_rest_ms": tail_rest_ms.mean(),
        "batch_add_host_ms": host["batch_add"].mean(),
    }
    alone, beside = (calls["tail_msm_ms"][calls["b_g2_overlap"] == share] for share in (0, 1))
    if len(alone) >= 3:
        found["tail_kernel_share"] = tail_ms / floors.tail_msm
        if len(beside) >= 3:
            found["tail_slowdown"] = np.median(beside) / np.median(alone)
    if (pageable := calls["pinned"] == 0).any():
        size_bytes = setup["constraints"] * VECTOR_BYTES_PER_CONSTRAINT
        upload_ms = np.quantile(calls["ntt_kernels_ms"][pageable], Parameters.floor_quantile)
        found["staging_gbps"] = size_bytes / 1e6 / (upload_ms - size_bytes / link_gbps / 1e6)
        found["pageable_host_ms"] = host["upload_ntt"][pageable].mean()
        found["last_ntts_share"] = floors.last_ntts / ntt_ms
    return found


def measure(families: Iterable[str]) -> dict:
    """Each constant is the median over the families of their own medians, so that none counts twice."""
    medians = defaultdict(list)
    for family in families:
        found = [readings(name) for name in names_of(family)]
        for key in {key for each in found for key in each}:
            medians[key].append(np.median([each[key] for each in found if key in each]))
    slope, intercept = np.polyfit(medians.pop("tail_rest_ms"), medians.pop("batch_add_host_ms"), 1)
    constants = {"batch_add_host_ms": float(intercept), "batch_add_host_to_tail": float(slope)}
    for key in medians:
        if isinstance(key, str):
            constants[key] = float(np.median(medians[key]))
        else:
            constants[key[0]] = tuple(float(np.median(medians[key[0], size])) for size in (24, 27))
    return constants


if __name__ == "__main__":
    print("| Constant | Measured | In use |\n|---|---|---|")
    for constant, value in sorted(measure(FAMILIES).items()):
        shown = (", ".join(f"{x:.3g}" for x in np.ravel(v)) for v in (value, getattr(Parameters, constant)))
        print(f"| `{constant}` | {' | '.join(shown)} |")
