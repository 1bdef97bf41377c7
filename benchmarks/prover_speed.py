"""The reference prover's speed on this GPU, from CUPTI's records of `--scenario tuned`.

python benchmarks/prover_speed.py [--log-domains 20 22 24 26]

Needs what `gapscope prove --no-report` needs, and cupti-python. Every proof is verified.
"""

import argparse
import re
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from gapscope.prover.calibration import busy_ns, median_kernel_ns
from gapscope.prover.cuda import CudaDevice
from gapscope.prover.device import BLOCK_THREADS
from gapscope.prover.memory import Arena
from gapscope.prover.msm import Windows
from gapscope.prover.rig import Room
from gapscope.prover.session import Session, open_session
from gapscope.prover.settings import PRESETS, Recorder, Scenario, Settings, SrsPlace

TUNED = PRESETS[Scenario.TUNED]
HEADLINE_LOG_DOMAIN = 24
CUZK = {"ntt": "36 ms", "h_msm": "151 ms", "batch_add": "21 ms"}  # from fixtures/recordings, on an H100
PHASES = {
    "ntt": "NTT kernels",
    "h_msm": "H MSM kernels, sort and reduction included",
    "batch_add": "batch addition kernels",
    "tail_msm": "tail MSM kernels",
}

# 32 x 32 -> 64-bit multiply-adds in each operation, as native/field.hpp and native/curve.hpp do them.
FR_PRODUCT = 8 * 8 + 8 * 6
FP_PRODUCT, FP_SQUARE, FP_DOT = 2 * 144, 78 + 144, 3 * 144
MIXED_ADDITION = 6 * FP_PRODUCT + 2 * FP_SQUARE + FP_DOT
FULL_ADDITION = MIXED_ADDITION + 4 * FP_PRODUCT

MULTIPLIER_KERNEL = """
#include "limbs.hpp"
KERNEL(multiply_only, 4, u32* words, u64 rounds) {
    Limb x[16], sum[2][16];
    UNROLL for (int i = 0; i < 16; i++) x[i] = sum[0][i] = sum[1][i] = words[threadIdx.x * 16 + i];
    ROLLED for (u32 round = 0; round < u32(rounds); round++) {
        UNROLL for (int row = 0; row < 16; row++) {
            Chain chain;
            Limb* into = sum[row % 2];
            UNROLL for (int i = 0; i < 16; i += 2) chain.add_product(into[i], into[i + 1], x[i], x[row]);
        }
    }
    if (BLOCK == 0) UNROLL for (int i = 0; i < 16; i++) words[threadIdx.x * 16 + i] = sum[0][i] ^ sum[1][i];
}
"""
PRODUCTS_PER_ROUND = 16 * 8


@dataclass(frozen=True)
class Figures:
    kernel_ms: dict[str, float]
    steady_ms: float
    computing: float
    precomputed: bool


def multiply_adds_per_ms(device: CudaDevice, folder: Path) -> float:
    """The card's ceiling: a kernel that does nothing but the wide multiply-add."""
    source = folder / "multiply.cu"
    source.write_text(MULTIPLIER_KERNEL)
    device.compile([source])
    blocks, rounds, stream, times_ms = device.multiprocessors * 64, 2000, device.stream(), []
    with Arena(device) as memory:
        words = memory.on_device(BLOCK_THREADS * 64)
        stream.write(words, bytes(range(256)) * (BLOCK_THREADS // 4))
        for _ in range(9):
            started = time.perf_counter()
            stream.launch_blocks("multiply_only", blocks, words, rounds)
            stream.sync()
            times_ms.append((time.perf_counter() - started) * 1000)
    return blocks * BLOCK_THREADS * rounds * PRODUCTS_PER_ROUND / statistics.median(times_ms)


def multiply_adds(log_domain: int, precomputed: bool) -> dict[str, int]:
    domain = 1 << log_domain
    windows = Windows.best_for(domain, share_buckets=precomputed)
    buckets = windows.used_buckets
    return {
        "ntt": (6 * log_domain // 2 + 3) * domain * FR_PRODUCT,
        # The first point into a bucket is only copied.
        "h_msm": (windows.count * domain - buckets) * MIXED_ADDITION + 2 * buckets * FULL_ADDITION,
    }


def measure(
    session: Session,
    partitions: int,
    folder: Path,
    recorder: Recorder = Recorder.CUPTI,
    settings: Settings = TUNED,
) -> Figures:
    log = folder / "run.log"
    outcome = session.run(settings, partitions, log, folder / "run.gpu.csv.gz", recorder)
    starts_ms, ends_ms = (
        sorted(map(int, re.findall(rf"^TIMELINE,(\d+),{event},", log.read_text(), re.MULTILINE)))
        for event in ("GPU_START", "GPU_END")
    )
    settled = ends_ms[partitions // 5 :]
    kernels = [activity for activity in outcome.activities if activity.kind == "kernel"]
    return Figures(
        kernel_ms={phase: ns / 1e6 for phase, ns in median_kernel_ns(kernels).items()} if kernels else {},
        steady_ms=(settled[-1] - settled[0]) / (len(settled) - 1),
        computing=busy_ns(kernels) / 1e6 / (ends_ms[-1] - starts_ms[0]),
        precomputed="h_multiples=0" not in log.read_text(),
    )


def beside_floor(run: Figures, phase: str, rate: float) -> str:
    work = multiply_adds(HEADLINE_LOG_DOMAIN, run.precomputed).get(phase)
    return f"{run.kernel_ms[phase]:.1f} ms" + (f" (floor {work / rate:.1f})" if work else "")


def print_headline(session: Session, partitions: int, folder: Path, rate: float) -> Figures:
    steady_ms: dict[Recorder, list[float]] = {Recorder.CUPTI: [], Recorder.NONE: []}
    recorded = []
    for recorder in (Recorder.CUPTI, Recorder.NONE, Recorder.NONE, Recorder.CUPTI):
        run = measure(session, partitions, folder, recorder)
        steady_ms[recorder].append(run.steady_ms)
        recorded += [run] if run.kernel_ms else []
    figures = max(recorded, key=lambda run: run.steady_ms)
    plain = measure(session, partitions, folder, settings=TUNED.changed(srs=SrsPlace.RESIDENT))
    runs = (figures, plain)
    print(f"\n| Per partition, 2^{HEADLINE_LOG_DOMAIN} | cuzk | `tuned` | `tuned --srs resident` |")
    print("|---|---|---|---|")
    for phase, label in PHASES.items():
        print(
            f"| {label} | {CUZK.get(phase, '')} |", *(f"{beside_floor(run, phase, rate)} |" for run in runs)
        )
    print("| steady time | 380 ms |", *(f"{run.steady_ms:.1f} ms |" for run in runs))
    print("| GPU computing | 56% |", *(f"{run.computing:.1%} |" for run in runs))
    with_cupti, without = map(statistics.mean, steady_ms.values())
    print(f"| cost of instrumentation | | {with_cupti / without - 1:+.1%} | |")
    for recorder, times in steady_ms.items():
        print(f"steady ms with --recorder {recorder}:", *(f"{ms:.1f}" for ms in times), flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-domains", type=int, nargs="+", default=[24, 20, 21, 22, 23, 25, 26])
    parser.add_argument("--partitions", type=int, default=40, help="halved for each size above 2^24")
    arguments = parser.parse_args()
    device = CudaDevice()
    header = "| Domain | NTT | H MSM | Batch add | Tail MSMs | Steady | GPU computing | Multiples |"
    rows = []
    with TemporaryDirectory() as name:
        folder = Path(name)
        rate = multiply_adds_per_ms(device, folder)
        print(f"{device.name}: {rate / 1e9:.2f} trillion wide multiply-adds a second", flush=True)
        room = Room.on(device)
        for log_domain in arguments.log_domains:
            partitions = max(arguments.partitions >> max(log_domain - HEADLINE_LOG_DOMAIN, 0), 5)
            with open_session(room, log_domain) as session:
                if log_domain == HEADLINE_LOG_DOMAIN:
                    figures = print_headline(session, partitions, folder, rate)
                else:
                    figures = measure(session, partitions, folder)
            times = " | ".join(f"{ms:.1f}" for ms in (*figures.kernel_ms.values(), figures.steady_ms))
            multiples = "yes" if figures.precomputed else "no room"
            rows.append(f"| 2^{log_domain} | {times} | {figures.computing:.0%} | {multiples} |")
            print(rows[-1], file=sys.stderr, flush=True)
    print("\nMilliseconds per partition:\n", header, "|---" * 8 + "|", *sorted(rows), sep="\n")


if __name__ == "__main__":
    main()
