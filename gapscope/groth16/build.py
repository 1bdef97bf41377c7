"""Compiling the native sources for the host, on first use."""

import ctypes
import hashlib
import platform
from collections.abc import Sequence
from pathlib import Path

from gapscope.recorder.compiler import cache_folder, compile_library
from gapscope.util.errors import GapscopeError

NATIVE = Path(__file__).parent / "native"
KERNEL_SOURCES = tuple(sorted(NATIVE.glob("*.cu")))
HOST_SOURCES = tuple(sorted(NATIVE.glob("*.cpp")))
# Vector moves of limbs that were just stored one by one stall the processor.
_OPTIONS = ("-std=c++17", "-O2", "-fno-tree-vectorize", "-fPIC", "-shared", "-pthread")


class HostLibrary:
    """A call takes whole numbers, addresses and bytes, and runs without the GIL."""

    def __init__(self, path: Path) -> None:
        try:
            self._library = ctypes.CDLL(str(path))
        except OSError as problem:
            remedy = "Delete that file, or set XDG_CACHE_HOME to a folder that may hold programs."
            raise GapscopeError(f"cannot load the prover's host library: {problem}. {remedy}") from problem

    def call(self, name: str, *arguments: "int | bytes | ctypes.Array[ctypes.c_char]") -> None:
        words = [ctypes.c_uint64(value) if isinstance(value, int) else value for value in arguments]
        getattr(self._library, name)(*words)


def source_digest(sources: Sequence[Path], *salt: object) -> str:
    """Changes with the sources, with any header that they could include, and with the salt."""
    texts = [path.read_bytes() for path in (*sources, *sorted(NATIVE.glob("*.hpp")))]
    return hashlib.sha256(repr((texts, salt)).encode()).hexdigest()[:20]


def host_library(sources: Sequence[Path], flags: Sequence[str] = ()) -> HostLibrary:
    options = [*_OPTIONS, *_processor_flags(), *flags]
    digest = source_digest(sources, options, platform.machine(), platform.libc_ver())
    path = cache_folder() / f"prover-{digest}.so"
    if not path.is_file():
        compile_library(sources, [*options, f"-I{NATIVE}"], path, "the prover")
    return HostLibrary(path)


def _processor_flags() -> list[str]:
    try:
        features = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return []
    return [f"-m{feature}" for feature in ("adx", "bmi2", "avx512ifma") if feature in features]
