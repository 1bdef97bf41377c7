"""Settings that make the suite cheaper where a worker runs on every core."""

import gc
import os
import sys

import pytest

# Thread pools of their own would only compete with the other workers.
for name in ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# Without saved bytecode, each command that a test starts would compile its libraries again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# The shared fixtures are many objects, which the collector would otherwise search again and again.
gc.set_threshold(50_000)


@pytest.fixture
def own_cache(tmp_path_factory, monkeypatch):
    """For the bookmarks of `check` and `watch`."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


def pytest_xdist_auto_num_workers():
    """One more than the cores, because many tests wait for a server or a child process."""
    return int(os.environ.get("PYTEST_XDIST_AUTO_NUM_WORKERS") or min(_cores(), 8) + 1)


def _cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
