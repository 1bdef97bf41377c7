"""Building the recorder's library, and finding a CUPTI for it."""

import hashlib
import os
import platform
import sys
from pathlib import Path

from gapscope.recorder.compiler import cache_folder, compile_library
from gapscope.util.errors import GapscopeError

_SOURCE = Path(__file__).with_name("injection.cpp")
_OPTIONS = (
    *("-std=c++17", "-O2", "-fPIC", "-shared", "-pthread", "-fvisibility=hidden"),
    "-Wl,-z,nodelete",  # its thread runs on if the driver is unloaded
    "-Wl,--no-as-needed,-ldl",
)
_CUPTI_NAMES = ("libcupti.so.13", "libcupti.so.12")  # the versions whose records cupti.hpp describes


def injection_library() -> Path:
    """Compiled on first use, and kept."""
    texts = [path.read_bytes() for path in (_SOURCE, *sorted(_SOURCE.parent.glob("*.hpp")))]
    digest = hashlib.sha256(repr((texts, _OPTIONS, platform.machine(), platform.libc_ver())).encode())
    path = cache_folder() / f"recorder-{digest.hexdigest()[:20]}.so"
    if not path.is_file():
        compile_library([_SOURCE], _OPTIONS, path, "the recorder")
    return path.absolute()


def cupti_libraries() -> list[Path]:
    """In the order to try them: pip's before the toolkit's, and the newest first."""
    if chosen := os.environ.get("GAPSCOPE_CUPTI"):
        if not Path(chosen).is_file():
            raise GapscopeError(f"GAPSCOPE_CUPTI names {chosen}, which is no file. Correct it, or unset it.")
        return [Path(chosen).absolute()]
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    folders = [
        *(Path(site, "nvidia", package, "lib") for site in sys.path for package in ("cu13", "cuda_cupti")),
        *(toolkit / "extras/CUPTI/lib64", toolkit / "lib64"),
        Path(f"/usr/lib/{platform.machine()}-linux-gnu"),
    ]
    found = [
        path.resolve() for folder in folders for name in _CUPTI_NAMES if (path := folder / name).exists()
    ]
    if not found:
        raise GapscopeError(
            "CUPTI is not installed. Install gapscope's cuda13 extra (cuda12 if nvidia-smi shows CUDA 12), "
            "or name a libcupti.so in GAPSCOPE_CUPTI."
        )
    return list(dict.fromkeys(found))
