"""Asking a host what its log never says."""

import re

from gapscope.evidence.hostfacts import GpuFacts, HostFacts
from gapscope.remote.discover import PROCESS_NAMES
from gapscope.remote.shell import Shell

_GPU_QUERY = (
    "index,name,memory.total,pcie.link.gen.max,pcie.link.gen.current,"
    "pcie.link.width.max,pcie.link.width.current,uuid,pci.bus_id"
)
_GPU_ROW = re.compile(r"^(\d+), (.*)" + r", ([^,\n]*)" * 7 + "$", re.MULTILINE)
_PATIENCE_S = 30  # nvidia-smi can hang beyond killing when a card has fallen off the bus


def ask_facts(shell: Shell, host: str) -> HostFacts:
    answer = shell.ask("facts", _GPU_QUERY, PROCESS_NAMES, patience_s=_PATIENCE_S).decode(errors="replace")
    cpus = re.search(r"^cpus, (\d+)", answer, re.MULTILINE)
    ram_kib = re.search(r"^MemTotal: *(\d+) kB", answer, re.MULTILINE)
    # Daemons that differ leave it unknown which of them wrote the log.
    environments = {
        frozenset(line.split("\t")) for line in re.findall(r"^daemon\t(.*)", answer, re.MULTILINE)
    }
    is_known = len(environments) == 1 and "unreadable" not in min(environments)
    settings = dict(entry.partition("=")[::2] for entry in environments.pop()) if is_known else {}
    return HostFacts(
        host=host,
        gpus=tuple(_gpu(*row) for row in _GPU_ROW.findall(answer)),
        cpu_count=cpus and _figure(cpus[1]),
        ram_gib=ram_kib and (round(int(ram_kib[1]) / 2**20, 1) or None),
        cuda_visible_devices=settings.get("CUDA_VISIBLE_DEVICES"),
        cuda_device_order=settings.get("CUDA_DEVICE_ORDER"),
        has_daemon_environment=is_known,
    )


def _gpu(index: str, name: str, *rest: str) -> GpuFacts:
    memory_mib, generation, generation_now, width, width_now = map(_figure, rest[:5])
    uuid, bus_id = map(_text, rest[5:])
    return GpuFacts(
        int(index), _text(name), memory_mib, generation, generation_now, width, width_now, uuid, bus_id
    )


def _text(text: str) -> str | None:
    return None if text.startswith("[") else text


def _figure(text: str) -> int | None:
    """nvidia-smi writes [N/A] or [Not Supported] for what it does not know."""
    return int(text) or None if text.strip().isdecimal() else None
