"""The reference prover's speed, as in docs/method.md, from CUPTI's records of it and of cuzk's.

python benchmarks/prover_speed.py FOLDER --record     on a GPU: record the runs there first
python benchmarks/prover_speed.py fixtures/prover/h100-streaming

Recording needs what `gapscope prove --no-report` needs. Every proof is verified.
"""

import argparse
import csv
import gzip
import json
import re
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from gapscope.groth16.budget import MemoryBudget
from gapscope.groth16.calibration import busy_ns, median_kernel_ns
from gapscope.groth16.cuda import CudaDevice
from gapscope.groth16.device import BLOCK_THREADS
from gapscope.groth16.memory import Arena
from gapscope.groth16.msm import Windows
from gapscope.groth16.session import open_session
from gapscope.groth16.settings import PRESETS, Recorder, Scenario, Settings, SrsPlace
from gapscope.groth16.srs import chunk_points
from gapscope.recorder.files import Activity

TUNED = PRESETS[Scenario.TUNED]
WITHIN_24_GB, WITHIN_16_GB = (TUNED.changed(memory_limit_mib=gb * 10**9 >> 20) for gb in (24, 16))
PREFETCHED = Settings(srs=SrsPlace.PREFETCHED)
# By log domain. Each pair that a prediction is checked against is back to back.
RUNS = {
    27: {
        "pinned": Settings(),
        "prefetched": PREFETCHED,
        "tuned": TUNED,
        "tuned-24gb": WITHIN_24_GB,
        "tuned-24gb-unpacked": WITHIN_24_GB.changed(pack_threads=0),
        "tuned-16gb": WITHIN_16_GB,
    },
    24: {
        "pinned": Settings(),
        "prefetched": PREFETCHED,
        "one-worker": Settings(gpu_workers=1),
        "one-worker-prefetched": PREFETCHED.changed(gpu_workers=1),
        "pageable": PRESETS[Scenario.PAGEABLE],
        "pageable-prefetched": PRESETS[Scenario.PAGEABLE].changed(srs=SrsPlace.PREFETCHED),
        "tuned": TUNED,
        "tuned-unrecorded": TUNED,
    },
}
PARTITIONS = {27: 16, 24: 30}
RECORDINGS = Path(__file__).parent.parent / "fixtures/recordings"
CUZK = {27: RECORDINGS / "full-size-pinned", 24: RECORDINGS / "release-pinned"}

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
    windows = Windows.best_for(domain, domain // chunk_points(domain), precomputed)
    buckets = windows.used_buckets
    return {
        "ntt": (6 * log_domain // 2 + 3) * domain * FR_PRODUCT,
        # The first point into a bucket is only copied.
        "h_msm": (windows.count * domain - buckets) * MIXED_ADDITION + 2 * buckets * FULL_ADDITION,
    }


@contextmanager
def sampling_memory(device: CudaDevice) -> Iterator[list[int]]:
    """All that is in use on the card, in MiB, ten times a second."""
    samples: list[int] = []
    stop = threading.Event()

    def sample() -> None:
        while not stop.wait(0.1):
            samples.append((device.memory_bytes - device.free_bytes()) >> 20)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        stop.set()
        sampler.join()


def record(folder: Path, log_domains: list[int]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    device, peak_mib = CudaDevice(), {}
    with TemporaryDirectory() as scratch:
        card = {"name": device.name, "multiply_adds_per_ms": multiply_adds_per_ms(device, Path(scratch))}
    budget = MemoryBudget.on(device)
    for log_domain in log_domains:
        with sampling_memory(device) as samples, open_session(budget, log_domain) as session:
            making_key_mib = max(samples, default=0)
            for name, settings in RUNS[log_domain].items():
                samples.clear()
                run = folder / f"{name}-{log_domain}"
                recorder = Recorder.NONE if name.endswith("unrecorded") else Recorder.CUPTI
                session.run(
                    settings, PARTITIONS[log_domain], Path(f"{run}.log"), Path(f"{run}.gpu.csv.gz"), recorder
                )
                peak_mib[run.name] = max(making_key_mib, *samples)
                (folder / "card.json").write_text(json.dumps(card | {"peak_mib": peak_mib}, indent=2) + "\n")


@dataclass(frozen=True)
class Run:
    log: str
    activities: list[Activity]

    @classmethod
    def read(cls, stem: Path) -> "Run":
        activities = []
        if (path := Path(f"{stem}.gpu.csv.gz")).exists():
            with gzip.open(path, "rt") as file:
                for row in csv.DictReader(file):
                    times_ns = (round(float(row[edge]) * 1000) for edge in ("start_us", "end_us"))
                    size = int(row["bytes"] or 0)
                    activities.append(Activity(*times_ns, row["kind"], row["name"], size, row["host_memory"]))
        return cls(Path(f"{stem}.log").read_text(), activities)

    def times_ms(self, event: str) -> list[int]:
        return sorted(map(int, re.findall(rf"^TIMELINE,(\d+),{event},", self.log, re.MULTILINE)))

    def of_kind(self, *kinds: str) -> list[Activity]:
        return [activity for activity in self.activities if activity.kind in kinds]

    def cells(self) -> list[str]:
        starts_ms, ends_ms = self.times_ms("GPU_START"), self.times_ms("GPU_END")
        count, settled = len(ends_ms), ends_ms[len(ends_ms) // 5 :]
        steady_ms = (settled[-1] - settled[0]) / (len(settled) - 1)
        if not self.activities:
            return [f"{steady_ms:,.1f}", *[""] * 5]
        kernel_ms, link_ms = (
            busy_ns(self.of_kind(*kinds)) / 1e6 / count for kinds in (("kernel", "memset"), ("h2d",))
        )
        size = sum(copy.size for copy in self.of_kind("h2d")) / count
        return [
            f"{steady_ms:,.1f}",
            f"{kernel_ms * count / (ends_ms[-1] - starts_ms[0]):.1%}",
            f"{kernel_ms:,.0f}",
            f"{size / 1e9:.1f} at {size / link_ms / 1e6:.0f}",
            f"{link_ms:,.0f}",
            f"{steady_ms / max(kernel_ms, link_ms):.2f}",
        ]


def print_table(header: str, rows: list[list[str]]) -> None:
    print(
        f"\n| {header} |", "|---" * len(rows[0]) + "|", *(f"| {' | '.join(row)} |" for row in rows), sep="\n"
    )


def print_tables(folder: Path, log_domains: list[int]) -> None:
    card, phase_rows = json.loads((folder / "card.json").read_text()), []
    rate = card["multiply_adds_per_ms"]
    print(f"{card['name']}: {rate / 1e9:.2f} trillion wide multiply-adds a second")
    for log_domain in log_domains:
        runs = {name: Run.read(folder / f"{name}-{log_domain}") for name in RUNS[log_domain]}
        rows = [["cuzk", *Run.read(CUZK[log_domain]).cells(), ""]]
        rows += [
            [name, *run.cells(), f"{card['peak_mib'][f'{name}-{log_domain}']:,}"]
            for name, run in runs.items()
        ]
        header = (
            "Steady, ms | Computing | Kernels, ms | GB sent, at GB/s | Link, ms | Over the larger | Card, MiB"
        )
        print_table(f"2^{log_domain} | {header}", rows)
        work = multiply_adds(log_domain, precomputed="h_multiples=0" not in runs["tuned"].log)
        cells = [
            f"{ns / 1e6:.1f}" + (f" (floor {work[phase] / rate:.1f})" if phase in work else "")
            for phase, ns in median_kernel_ns(runs["tuned"].activities).items()
        ]
        phase_rows.append([f"tuned, 2^{log_domain}", *cells])
    print_table("Kernels, ms | NTTs | H MSM | Batch additions | Tail MSMs", phase_rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--log-domains", type=int, nargs="+", choices=RUNS, default=list(RUNS))
    arguments = parser.parse_args()
    if arguments.record:
        record(arguments.folder, arguments.log_domains)
    print_tables(arguments.folder, arguments.log_domains)


if __name__ == "__main__":
    main()
