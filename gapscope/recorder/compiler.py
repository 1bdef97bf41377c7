"""Compiling C++ into a shared library in the user's cache, for the recorder and the reference prover."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gapscope.util.errors import GapscopeError
from gapscope.util.files import replacing

_REMEDY = "Install g++ 8 or later (apt install g++), or name another C++17 compiler in CXX."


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
        command = [*compiler, *options, "-x", "c++", "-", "-o", str(scratch)]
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
