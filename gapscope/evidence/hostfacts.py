"""What a log never says about its host. `gapscope fetch` saves it in a file beside the log."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gapscope.core.errors import GapscopeError
from gapscope.core.versioned import read_versioned, write_versioned

FORMAT = "gapscope-host"
VERSION = 1


@dataclass(frozen=True)
class GpuFacts:
    """One card, as nvidia-smi saw it at the time of the fetch. Unknown values are None."""

    index: int
    name: str | None = None
    memory_mib: int | None = None
    pcie_generation: int | None = None  # the most that card and slot allow
    pcie_generation_now: int | None = None  # an idle card lowers this, so a low value is no fault
    pcie_width: int | None = None  # the card's most
    pcie_width_now: int | None = None


@dataclass(frozen=True)
class HostFacts:
    host: str
    gpus: tuple[GpuFacts, ...] = ()
    cpu_count: int | None = None
    ram_gib: float | None = None


def facts_path(log: Path) -> Path:
    return log.with_name(f"{log.name}.host.json")


def save_facts(log: Path, facts: HostFacts) -> None:
    write_versioned(facts_path(log), FORMAT, VERSION, asdict(facts))


def facts_beside(log: Path) -> HostFacts | None:
    """The facts saved with `log`, or None where there are none. A damaged file is an error."""
    if not log.name or not (path := facts_path(log)).is_file():
        return None
    remedy = "Fetch the log again, or delete that file."
    stored = read_versioned(path, FORMAT, VERSION, remedy)
    try:
        if not isinstance(stored.get("host"), str):
            raise ValueError("host is not text")
        gpus = stored.get("gpus") or []
        if not isinstance(gpus, list):
            raise ValueError("gpus is not a list")
        return HostFacts(
            host=stored["host"],
            gpus=tuple(_gpu(entry) for entry in gpus),
            cpu_count=_count(stored, "cpu_count"),
            ram_gib=_size(stored, "ram_gib"),
        )
    except ValueError as problem:
        raise GapscopeError(f"{path} is damaged: {problem}. {remedy}") from problem


def _gpu(entry: object) -> GpuFacts:
    if not isinstance(entry, dict) or type(entry.get("index")) is not int or entry["index"] < 0:
        raise ValueError("a GPU has no index")
    if not isinstance(entry.get("name"), str | None):
        raise ValueError("name is not text")
    counts = ("memory_mib", "pcie_generation", "pcie_generation_now", "pcie_width", "pcie_width_now")
    return GpuFacts(entry["index"], entry.get("name"), **{key: _count(entry, key) for key in counts})


def _count(stored: Mapping[str, Any], key: str) -> int | None:
    value = stored.get(key)
    if value is None or (type(value) is int and value > 0):
        return value
    raise ValueError(f"{key} is not a whole number above 0")


def _size(stored: Mapping[str, Any], key: str) -> float | None:
    value = stored.get(key)
    if value is None or (type(value) in (int, float) and 0 < value < math.inf):
        return value
    raise ValueError(f"{key} is not a number above 0")
