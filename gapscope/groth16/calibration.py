"""Measuring a card and its link into a device profile."""

import statistics
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gapscope.groth16 import contention, machine
from gapscope.groth16.device import Device, Stream
from gapscope.groth16.memory import Arena
from gapscope.groth16.progress import step
from gapscope.groth16.session import Session
from gapscope.groth16.settings import Recorder, Settings
from gapscope.recorder.files import Activity
from gapscope.util.errors import GapscopeError

SETTINGS = Settings(gpu_workers=1, synthesis_workers=1, prep_threads=4)
PARTITIONS = 5
_UPLOAD_BYTES = 512 << 20
_UPLOADS = 5
_MAX_CONTENDERS = 32
_KERNEL_KEYS = {
    "ntt": "ntt_ns_per_element",
    "h_msm": "h_msm_ns_per_point",
    "batch_add": "batch_add_ns_per_point",
    "tail_msm": "tail_msm_ns_per_point",
}


def calibrate(session: Session) -> dict[str, Any]:
    """The fields of a device profile."""
    device, circuit = session.budget.device, session.key.circuit
    with TemporaryDirectory() as folder:
        outcome = session.run(
            SETTINGS, PARTITIONS, Path(folder, "log"), Path(folder, "activity"), Recorder.AUTO
        )
    if outcome.why_no_activity:
        raise GapscopeError(f"the kernels could not be timed. {outcome.why_no_activity} Calibrate again.")
    kernel_ns = {phase: ns / circuit.domain for phase, ns in median_kernel_ns(outcome.activities).items()}
    with step("Timing uploads"):
        rates = upload_rates(device)
    return {
        "gpu_name": device.name,
        "gpu_memory_mib": device.memory_bytes >> 20,
        "log_domain": circuit.log_domain,
        "kernel_ns": {key: round(kernel_ns[phase], 4) for phase, key in _KERNEL_KEYS.items()},
        **rates,
    }


def upload_rates(device: Device) -> dict[str, float]:
    """GB/s from each kind of host memory, alone and with most cores copying memory."""
    contenders = min(max(machine.cores() - 2, 1), _MAX_CONTENDERS)
    contenders = min(contenders, max(machine.available_bytes() // 2 // contention.BYTES_EACH, 1))
    stream, rates = device.stream(), {}
    with Arena(device) as memory:
        target = memory.on_device(_UPLOAD_BYTES)
        sources = {kind: memory.on_host(_UPLOAD_BYTES, kind == "pinned") for kind in ("pinned", "pageable")}
        contended = memory.on_host(contenders * contention.BYTES_EACH, pinned=False)
        for suffix, threads in (("gbps", 0), ("contended_gbps", contenders)):
            with contention.contending(device.host, contended, threads):
                for kind, source in sources.items():
                    times_ns = [_upload_ns(stream, target, source) for _ in range(_UPLOADS)]
                    rates[f"{kind}_{suffix}"] = round(_UPLOAD_BYTES / statistics.median(times_ns), 2)
    return rates


def _upload_ns(stream: Stream, target: int, source: int) -> int:
    started = time.monotonic_ns()
    stream.upload(target, source, _UPLOAD_BYTES)
    stream.sync()
    return time.monotonic_ns() - started


def busy_ns(activities: Iterable[Activity]) -> int:
    """The time in which at least one of them runs."""
    total = reached = 0
    for activity in sorted(activities):
        total += max(activity.end_ns - max(activity.start_ns, reached), 0)
        reached = max(reached, activity.end_ns)
    return total


def median_kernel_ns(activities: Iterable[Activity]) -> dict[str, float]:
    """Each phase's kernel time in the median partition. Phases that run side by side each count in full."""
    partitions: list[dict[str, list[Activity]]] = []
    msm, reduced = "tail_msm", False  # the MSM that is running, and whether its buckets have been summed
    for kernel in sorted(activity for activity in activities if activity.kind == "kernel"):
        family = kernel.name.partition("_")[0]
        if family == "msm":
            if reduced and kernel.name != "msm_reduce":
                msm = "tail_msm"
            reduced = kernel.name == "msm_reduce"
            partitions[-1][msm].append(kernel)
        elif family in ("ntt", "ones"):
            if msm == "tail_msm":
                partitions.append({"ntt": [], "h_msm": [], "batch_add": [], "tail_msm": []})
                msm, reduced = "h_msm", False
            partitions[-1]["ntt" if family == "ntt" else "batch_add"].append(kernel)
    return {phase: statistics.median(busy_ns(each[phase]) for each in partitions) for phase in partitions[0]}
