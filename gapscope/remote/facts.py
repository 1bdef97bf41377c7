"""Asking a host what its log never says."""

import re

from gapscope.evidence.hostfacts import GpuFacts, HostFacts
from gapscope.remote.shell import Shell

_GPU_QUERY = (
    "index,name,memory.total,pcie.link.gen.max,pcie.link.gen.current,"
    "pcie.link.width.max,pcie.link.width.current"
)
_GPU_ROW = re.compile(r"^(\d+), (.*), ([^,]*), ([^,]*), ([^,]*), ([^,]*), ([^,\n]*)$", re.MULTILINE)
_PATIENCE_S = 30  # nvidia-smi can hang beyond killing when a card has fallen off the bus


def ask_facts(shell: Shell, host: str) -> HostFacts:
    answer = shell.ask("facts", _GPU_QUERY, patience_s=_PATIENCE_S).decode(errors="replace")
    cpus = re.search(r"^cpus, (\d+)", answer, re.MULTILINE)
    ram_kib = re.search(r"^MemTotal: *(\d+) kB", answer, re.MULTILINE)
    return HostFacts(
        host=host,
        gpus=tuple(
            GpuFacts(int(index), None if name.startswith("[") else name, *map(_figure, figures))
            for index, name, *figures in _GPU_ROW.findall(answer)
        ),
        cpu_count=cpus and _figure(cpus[1]),
        ram_gib=ram_kib and (round(int(ram_kib[1]) / 2**20, 1) or None),
    )


def _figure(text: str) -> int | None:
    """nvidia-smi writes [N/A] or [Not Supported] for what it does not know."""
    return int(text) or None if text.strip().isdecimal() else None
