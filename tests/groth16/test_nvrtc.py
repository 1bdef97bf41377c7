"""Every kernel compiles for a real card, with the options that the prover gives CuPy. No GPU is needed."""

import ctypes
import os
import re
from importlib.metadata import PackageNotFoundError, files

import pytest

from gapscope.groth16.build import KERNEL_SOURCES
from gapscope.groth16.cuda import NVRTC_OPTIONS, kernel_names

# Optimising takes most of the compiler's time, and the code is never run here.
OWN_OPTIONS = ("-arch=sm_90", "--ptxas-options=-v", "--Ofast-compile=max")


@pytest.fixture(scope="module")
def nvrtc():
    try:
        paths = {file.name: str(file.locate()) for file in files("nvidia-cuda-nvrtc")}
    except PackageNotFoundError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs nvidia-cuda-nvrtc, from the dev extra")
    ctypes.CDLL(next(path for name, path in paths.items() if name.startswith("libnvrtc-builtins.so")))
    return ctypes.CDLL(next(path for name, path in paths.items() if name.startswith("libnvrtc.so")))


def compile_source(nvrtc, text):
    """Whether it compiled, and the compiler's report."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"kernels.cu", 0, None, None) == 0
    options = [option.encode() for option in (*NVRTC_OPTIONS, *OWN_OPTIONS)]
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    report = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, report)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return status == 0, report.value.decode()


@pytest.mark.parametrize("source", KERNEL_SOURCES, ids=lambda path: path.name)
def test_kernels_compile_without_a_warning(nvrtc, source, monkeypatch):
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")  # a cached result has no report
    compiled, report = compile_source(nvrtc, source.read_text())
    assert compiled, report
    assert "warning" not in report
    assert sorted(re.findall(r"Compiling entry function '(\w+)'", report)) == sorted(kernel_names(source))
