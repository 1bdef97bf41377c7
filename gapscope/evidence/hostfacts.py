"""What a log never says about its host. `gapscope fetch` saves it in a file beside the log."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from gapscope.util.versioned import read_versioned, validated, write_versioned

FORMAT = "gapscope-host"
VERSION = 1
Count = Annotated[int, Meta(ge=1, le=10**9)]


@dataclass(frozen=True)
class GpuFacts:
    """One card, as nvidia-smi saw it at the time of the fetch. Unknown values are None."""

    index: Annotated[int, Meta(ge=0, le=10**9)]
    name: str | None = None
    memory_mib: Count | None = None
    pcie_generation: Count | None = None  # the most that card and slot allow
    pcie_generation_now: Count | None = None  # an idle card lowers this, so a low value is no fault
    pcie_width: Count | None = None  # the card's most
    pcie_width_now: Count | None = None
    uuid: str | None = None  # GPU-8f3c...
    bus_id: str | None = None  # 00000000:3B:00.0


@dataclass(frozen=True)
class HostFacts:
    host: str
    gpus: tuple[GpuFacts, ...] = ()
    cpu_count: Count | None = None
    ram_gib: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    # The running daemon's CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER, which renumber its GPUs.
    # None means "not set" where `has_daemon_environment` holds, and "unknown" otherwise.
    cuda_visible_devices: str | None = None
    cuda_device_order: str | None = None
    has_daemon_environment: bool = False


def facts_path(log: Path) -> Path:
    return log.with_name(f"{log.name}.host.json")


def save_facts(log: Path, facts: HostFacts) -> None:
    write_versioned(facts_path(log), FORMAT, VERSION, asdict(facts), again=True)


def facts_beside(log: Path) -> HostFacts | None:
    """The facts saved with `log`, or None where there are none. A damaged file is an error."""
    if not log.name or not (path := facts_path(log)).is_file():
        return None
    remedy = "Fetch the log again, or delete that file."
    return validated(read_versioned(path, FORMAT, VERSION, remedy), HostFacts, path, remedy)
