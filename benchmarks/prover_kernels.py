"""One transform and one H MSM on random input, for Nsight Compute:

ncu --clock-control none --kernel-id '::regex:ntt_forward|msm_:1|2' --page raw --section SpeedOfLight \\
    --metrics sm__pipe_fmaheavy_cycles_active.avg.pct_of_peak_sustained_elapsed \\
    python benchmarks/prover_kernels.py

A whole proof makes a poor target: before each replay the profiler saves all pinned host memory.
"""

import argparse

import numpy as np

from gapscope.groth16.bls import FR_BYTES, G1, R
from gapscope.groth16.cuda import CudaDevice
from gapscope.groth16.device import Device
from gapscope.groth16.keys import GeneratorTable
from gapscope.groth16.memory import Arena
from gapscope.groth16.msm import Pippenger
from gapscope.groth16.ntt import Ntt
from gapscope.groth16.srs import chunk_points as points_in_a_chunk


def run_kernels(device: Device, log_domain: int) -> None:
    domain, stream = 1 << log_domain, device.stream()
    chunk_points = points_in_a_chunk(domain)
    limbs = np.random.default_rng().integers(0, 2**64, (domain, 4), dtype=np.uint64)
    limbs[:, 3] %= np.uint64(R >> 192)
    device.compile()
    with Arena(device) as memory:
        scalars, points = memory.on_device(limbs.nbytes), memory.on_device(domain * G1.affine_bytes)
        stream.write(scalars, limbs.tobytes())
        GeneratorTable(memory, stream, G1, width=8).multiply(points, scalars, domain)
        ntt, msm = Ntt(memory, log_domain), Pippenger(memory, device, domain, chunk_points)
        ntt.load(stream)
        ntt.forward(stream, scalars)
        for first in range(0, domain, chunk_points):
            chunk = (points + first * G1.affine_bytes, scalars + first * FR_BYTES, chunk_points)
            msm.add(stream, *chunk, fresh=first == 0)
        msm.reduce(stream)
        stream.sync()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-domain", type=int, default=24)
    run_kernels(CudaDevice(), parser.parse_args().log_domain)


if __name__ == "__main__":
    main()
