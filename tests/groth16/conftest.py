"""Each `.cu` file compiles both under NVRTC and for the host. So a machine with no GPU tests the very kernels
that a GPU runs, with the GPU's 32-bit limbs too, against Python's integers and arkworks.

On an idle card, `pytest tests/groth16 -m gpu` also runs both recorders and compute-sanitizer.
"""

from functools import cache
from pathlib import Path

import pytest

from gapscope.groth16.budget import MemoryBudget
from gapscope.groth16.build import KERNEL_SOURCES, host_library
from gapscope.groth16.cpu import CpuDevice
from gapscope.groth16.cuda import CudaDevice, NoCudaError, load_cupy
from gapscope.groth16.memory import Arena
from gapscope.groth16.session import open_session
from gapscope.groth16.settings import Recorder, Settings

PROBE = Path(__file__).with_name("probe.cu")
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
# For large cases that test indexing. The small ones test the GPU's limbs, which are slow on the host.
with_native_limbs = pytest.mark.parametrize("device", ["cpu", CUDA], indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            load_cupy()
        except NoCudaError:
            pytest.skip("needs an NVIDIA GPU and CuPy")


class Libraries:
    """Calls the first that has the function, so that no test compiles the product's library a second time."""

    def __init__(self, *libraries):
        self._libraries = libraries

    def call(self, name, *arguments):
        next(each for each in self._libraries if hasattr(each._library, name)).call(name, *arguments)


@cache
def compiled(kind):
    if kind == "cuda":
        device = CudaDevice()
        device.compile((*KERNEL_SOURCES, PROBE))
        return device
    device = CpuDevice()
    device.compile()
    if kind == "cpu":
        device.host = Libraries(host_library([PROBE]), device.host)
    else:
        device.host = Libraries(
            host_library([*KERNEL_SOURCES, PROBE], ["-DNARROW_LIMBS", "-O1"]), device.host
        )
    return device


def prove(session, folder, settings, partitions=2):
    return session.run(settings, partitions, folder / "run.log", folder / "activity", Recorder.AUTO).proofs


@pytest.fixture(scope="session")
def session():
    with open_session(MemoryBudget.on(CpuDevice()), 9) as session:
        yield session


@pytest.fixture(scope="session")
def proofs(session, tmp_path_factory):
    return prove(session, tmp_path_factory.mktemp("run"), Settings())


@pytest.fixture(params=["cpu", "cpu-with-gpu-limbs", CUDA])
def device(request):
    return compiled(request.param)


class Scratch:
    """An arena and a stream on the device under test."""

    def __init__(self, device, memory):
        self.device, self.memory, self.stream = device, memory, device.stream()

    def put(self, data):
        address = self.memory.on_device(len(data))
        self.stream.write(address, data)
        return address


@pytest.fixture
def scratch(device):
    with Arena(device) as memory:
        yield Scratch(device, memory)
