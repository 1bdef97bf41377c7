from functools import cache
from pathlib import Path

import pytest

from gapscope.prover.build import KERNEL_SOURCES
from gapscope.prover.cpu import CpuDevice
from gapscope.prover.cuda import CudaDevice, NoCudaError, load_cupy
from gapscope.prover.memory import Arena

KERNELS = (*KERNEL_SOURCES, Path(__file__).with_name("probe.cu"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            load_cupy()
        except NoCudaError:
            pytest.skip("needs an NVIDIA GPU and CuPy")


@cache
def compiled(kind):
    device = CudaDevice() if kind == "cuda" else CpuDevice()
    device.compile(KERNELS, ["-DNARROW_LIMBS"] if kind == "cpu-with-gpu-limbs" else [])
    return device


@pytest.fixture(params=["cpu", "cpu-with-gpu-limbs", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return compiled(request.param)


class Desk:
    """An arena and a stream on the device under test."""

    def __init__(self, device, memory):
        self.device, self.memory, self.stream = device, memory, device.stream()

    def put(self, data):
        address = self.memory.on_device(len(data))
        self.stream.write(address, data)
        return address


@pytest.fixture
def desk(device):
    with Arena(device) as memory:
        yield Desk(device, memory)
