"""Compiling the native sources for the host, on first use."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gapscope.util.errors import GapscopeError
from gapscope.util.files import replacing

NATIVE = Path(__file__).parent / "native"
KERNEL_SOURCES = tuple(sorted(NATIVE.glob("*.cu")))
HOST_SOURCES = tuple(sorted(NATIVE.glob("*.cpp")))
# Vector moves of limbs that were just stored one by one stall the processor.
_OPTIONS = ("-std=c++17", "-O2", "-fno-tree-vectorize", "-fPIC", "-shared", "-pthread")
_REMEDY = "Install g++ 8 or later (apt install g++), or name another C++17 compiler in CXX."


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
        compile_library(sources, options, path, "the prover")
    return HostLibrary(path)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gapscope"


def compile_library(sources: Sequence[Path], options: Sequence[str], path: Path, what: str) -> None:
    compiler = _compiler(what)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        writable = os.access(path.parent, os.W_OK)
    except OSError:
        writable = False
    if not writable:
        raise GapscopeError(f"cannot write to {path.parent}. Set XDG_CACHE_HOME to a folder that you own.")
    with replacing(path) as scratch:
        command = [*compiler, *options, f"-I{NATIVE}", "-x", "c++", "-", "-o", str(scratch)]
        unit = "".join(f'#include "{source}"\n' for source in sources)
        result = subprocess.run(command, input=unit, capture_output=True, text=True, errors="replace")
        if result.returncode:
            errors = [line for line in result.stderr.splitlines() if "error" in line]
            reason = errors[0] if errors else f"exit status {result.returncode}"
            raise GapscopeError(f"{compiler[0]} could not build {what}: {reason}. {_REMEDY}")


def _compiler(what: str) -> list[str]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if shutil.which(chosen[0]):
            return chosen
        raise GapscopeError(f"CXX names {chosen[0]}, which is not installed. {_REMEDY}")
    for name in ("g++", "clang++", "c++"):
        if shutil.which(name):
            return [name]
    raise GapscopeError(f"{what} needs a C++ compiler, and none is on the PATH. {_REMEDY}")


def _processor_flags() -> list[str]:
    try:
        features = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return []
    return [f"-m{feature}" for feature in ("adx", "bmi2", "avx512ifma") if feature in features]
