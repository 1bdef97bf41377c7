"""An NVIDIA GPU, through CuPy. It is the first one that CUDA_VISIBLE_DEVICES leaves visible."""

import importlib
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from gapscope.groth16.build import HOST_SOURCES, KERNEL_SOURCES, NATIVE, host_library, source_digest
from gapscope.groth16.device import BLOCK_THREADS, Device, Stream
from gapscope.util.errors import GapscopeError

NVRTC_OPTIONS = ("--std=c++17", f"-I{NATIVE}")
_DEFAULT_STACK_BYTES = 1024
_INSTALL = 'Install gapscope with its cuda12 or cuda13 extra, to match the driver (pip install ".[cuda13]")'

# Called around each kernel and copy with CuPy's stream, then its kind, name, size and host memory.
Observer = Callable[[Any, str, str, int, str], AbstractContextManager[None]]


class NoCudaError(GapscopeError):
    pass


def kernel_names(source: Path) -> list[str]:
    return re.findall(r"^KERNEL\((\w+),", source.read_text(), re.MULTILINE)


def load_cupy() -> Any:
    """CuPy, if it has a GPU to work with."""
    try:
        with warnings.catch_warnings(action="ignore"):
            cupy = importlib.import_module("cupy")
    except ImportError as problem:
        raise NoCudaError(f"CuPy is not installed, or does not load. {_INSTALL}.") from problem
    try:
        cupy.cuda.runtime.getDeviceCount()
    except Exception as problem:  # a missing driver and a missing library raise unrelated errors
        remedy = "Check nvidia-smi, and that CuPy's CUDA version is not above the driver's."
        raise NoCudaError(f"CUDA finds no GPU ({_first_line(problem)}). {remedy}") from problem
    return cupy


def _first_line(problem: Exception) -> str:
    return str(problem).strip().partition("\n")[0]


class CudaDevice(Device):
    kind = "cuda"

    def __init__(self) -> None:
        self.cupy = load_cupy()
        self.runtime = self.cupy.cuda.runtime
        self.errors = (self.runtime.CUDARuntimeError, self.cupy.cuda.driver.CUDADriverError)
        properties = self.runtime.getDeviceProperties(0)
        self.name = properties["name"].decode()
        self.memory_bytes = properties["totalGlobalMem"]
        self.multiprocessors = properties["multiProcessorCount"]
        self.max_threads = self.multiprocessors * properties["maxThreadsPerMultiProcessor"]
        self.kernels: dict[str, Any] = {}
        self.observer: Observer = unobserved
        self._pinned: list[range] = []
        try:
            self._nvtx: Any = importlib.import_module("cupy.cuda.nvtx")
        except ImportError:
            self._nvtx = None

    def compile(self, kernels: Sequence[Path] = KERNEL_SOURCES, flags: Sequence[str] = ()) -> None:
        """Build the host library and the kernels side by side. CuPy caches the kernels on disk."""
        with ThreadPoolExecutor() as pool:
            modules = [pool.submit(self._compile_module, source, flags) for source in kernels]
            self.host = host_library(HOST_SOURCES)
            for module in modules:
                self.kernels |= module.result()

    def _compile_module(self, source: Path, flags: Sequence[str]) -> dict[str, Any]:
        # CuPy's cache does not look into included files, so the digest has to be in the text.
        code = f"{source.read_text()}// {source_digest([source])}\n"
        try:
            self.runtime.free(0)  # gives this thread a context
            module = self.cupy.RawModule(code=code, options=(*NVRTC_OPTIONS, *flags))
            return {name: module.get_function(name) for name in kernel_names(source)}
        except self.errors:
            raise
        except Exception as problem:  # CuPy reports a missing NVRTC in several ways
            remedy = f"{_INSTALL}, which brings NVRTC, or use --device cpu."
            raise GapscopeError(
                f"cannot compile {source.name}: {_first_line(problem)}. {remedy}"
            ) from problem

    def stream(self, high_priority: bool = False) -> Stream:
        return _CudaStream(self, high_priority)

    @contextmanager
    def allocated(self, size: int) -> Iterator[int]:
        address = self.runtime.malloc(size)
        try:
            yield address
        finally:
            # After a fault every call fails, and only the first error names the cause.
            with suppress(*self.errors):
                self.runtime.free(address)

    def free_bytes(self) -> int:
        return int(self.runtime.memGetInfo()[0])

    def free_stacks(self) -> None:
        self.runtime.deviceSetLimit(self.runtime.cudaLimitStackSize, _DEFAULT_STACK_BYTES)

    @contextmanager
    def pinned(self, address: int, size: int) -> Iterator[None]:
        self.runtime.hostRegister(address, size, 0)
        self._pinned.append(span := range(address, address + size))
        try:
            yield
        finally:
            self._pinned.remove(span)
            with suppress(*self.errors):
                self.sync()  # no copy may still be reading it
                self.runtime.hostUnregister(address)

    def host_memory(self, address: int) -> str:
        return "pinned" if any(address in span for span in self._pinned) else "pageable"

    @contextmanager
    def named_range(self, name: str) -> Iterator[None]:
        if self._nvtx:
            self._nvtx.RangePush(name)
        try:
            yield
        finally:
            if self._nvtx:
                self._nvtx.RangePop()

    def sync(self) -> None:
        self.runtime.deviceSynchronize()


def unobserved(*_: object) -> AbstractContextManager[None]:
    return nullcontext()


class _CudaStream(Stream):
    def __init__(self, device: CudaDevice, high_priority: bool) -> None:
        self._device = device
        self._cuda = device.cupy.cuda
        self._stream = self._cuda.Stream(non_blocking=True, priority=-1 if high_priority else 0)

    def launch_blocks(self, kernel: str, blocks: int, *arguments: int) -> None:
        if blocks:
            with self._stream, self._device.observer(self._stream, "kernel", kernel, 0, ""):
                self._device.kernels[kernel]((blocks,), (BLOCK_THREADS,), arguments)

    def upload(self, target: int, source: int, size: int) -> None:
        self._copy("h2d", self._cuda.runtime.memcpyHostToDevice, target, source, size)

    def download(self, target: int, source: int, size: int) -> None:
        self._copy("d2h", self._cuda.runtime.memcpyDeviceToHost, target, source, size)

    def _copy(self, kind: str, direction: int, target: int, source: int, size: int) -> None:
        if size:
            host_memory = self._device.host_memory(source) if kind == "h2d" else ""
            with self._device.observer(self._stream, kind, "", size, host_memory):
                self._cuda.runtime.memcpyAsync(target, source, size, direction, self._stream.ptr)

    def mark(self) -> object:
        return self._stream.record(self._cuda.Event(block=True, disable_timing=True))

    def wait(self, mark: object) -> None:
        self._stream.wait_event(mark)

    def sync(self) -> None:
        self._stream.synchronize()

    def sleep_until(self, mark: Any) -> None:
        mark.synchronize()
