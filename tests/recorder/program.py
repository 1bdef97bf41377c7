"""A CUDA program for the stand-in: it starts CUDA as the driver does, and then runs its argument."""

import ctypes
import os
import signal
import sys
import time

gpu = ctypes.CDLL(os.environ["STAND_IN"])
if library := os.environ.get("CUDA_INJECTION64_PATH"):
    ctypes.CDLL(library).InitializeInjection()


def work(seconds, name=b"k", device=0, each_s=0.01):
    """Kernels end to end, the last one left running."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        gpu.launch(name, device)
        time.sleep(each_s)


def work_until(path):
    while not os.access(path, os.F_OK):
        work(0.05)


exec(
    sys.argv[1],
    {"gpu": gpu, "work": work, "work_until": work_until, "os": os, "signal": signal, "time": time},
)
