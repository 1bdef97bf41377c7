"""Asking a host what its log never says."""

import re
from collections.abc import Callable
from dataclasses import replace

from gapscope.evidence.hostfacts import GpuFacts, HostFacts
from gapscope.remote.pull import discover
from gapscope.remote.ssh.shell import Shell

_GPU_QUERY = (
    "index,name,memory.total,pcie.link.gen.max,pcie.link.gen.current,"
    "pcie.link.width.max,pcie.link.width.current,uuid,pci.bus_id"
)
_GPU_ROW = re.compile(r"^(\d+), (.*)" + r", ([^,\n]*)" * 7 + "$", re.MULTILINE)
_PATIENCE_S = 30  # nvidia-smi can hang beyond killing when a card has fallen off the bus


def ask_facts(shell: Shell, host: str, earlier: HostFacts | None, note: Callable[[str], None]) -> HostFacts:
    """What the host cannot tell now is taken from `earlier`."""
    answer = shell.ask("facts", _GPU_QUERY, discover.PROCESS_NAMES, patience_s=_PATIENCE_S).decode(
        errors="replace"
    )
    cpus = re.search(r"^cpus, (\d+)", answer, re.MULTILINE)
    ram_kib = re.search(r"^MemTotal: *(\d+) kB", answer, re.MULTILINE)
    # Daemons that differ leave it unknown which of them wrote the log.
    environments = {
        frozenset(line.split("\t")) for line in re.findall(r"^daemon\t(.*)", answer, re.MULTILINE)
    }
    is_known = len(environments) == 1 and "unreadable" not in min(environments)
    settings = dict(entry.partition("=")[::2] for entry in min(environments)) if is_known else {}
    facts = HostFacts(
        host=host,
        gpus=tuple(_gpu(*row) for row in _GPU_ROW.findall(answer)),
        cpu_count=cpus and _figure(cpus[1]),
        ram_gib=ram_kib and (round(int(ram_kib[1]) / 2**20, 1) or None),
        cuda_visible_devices=settings.get("CUDA_VISIBLE_DEVICES"),
        cuda_device_order=settings.get("CUDA_DEVICE_ORDER"),
        has_daemon_environment=is_known,
    )
    if not earlier:
        return facts
    if earlier.gpus and not (facts.gpus and answer.endswith("status, 0\n")):
        complaint = re.search(r"(?im)^.*(fail|unable|error|not found|no devices).*", answer)
        said = f" ({complaint[0][:200]})" if complaint else ""
        note(f"nvidia-smi failed{said}, so the GPUs that were saved before are kept")
        cards = {gpu.index: gpu for gpu in (*facts.gpus, *earlier.gpus)}
        facts = replace(facts, gpus=tuple(cards[index] for index in sorted(cards)))
    # A daemon that has stopped wrote the log with the settings that were seen while it ran.
    return replace(
        facts if is_known or len(environments) > 1 else earlier,
        host=host,
        gpus=facts.gpus,
        cpu_count=facts.cpu_count or earlier.cpu_count,
        ram_gib=facts.ram_gib or earlier.ram_gib,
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
