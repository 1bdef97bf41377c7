"""Asking a host what its log never says."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from gapscope.evidence.hostfacts import GpuFacts, HostFacts
from gapscope.remote.pull import discover
from gapscope.remote.pull.smi_fields import ask_known_fields
from gapscope.remote.ssh.shell import Shell

_GPU_FIELDS = (
    *("index", "name", "memory.total", "pcie.link.gen.max", "pcie.link.gen.gpucurrent"),
    *("pcie.link.width.max", "pcie.link.width.current", "uuid", "pci.bus_id"),
)
_CELL_PATTERNS = {"index": r"(\d+)", "name": r"(.*)"}  # only a name can hold a comma
CGROUP_FOLDER = "/sys/fs/cgroup"
_PATIENCE_S = 30  # nvidia-smi can hang beyond killing when a card has fallen off the bus


def ask_facts(
    shell: Shell, host: str, earlier: HostFacts | None, note: Callable[[str], None], processes: Sequence[str]
) -> HostFacts:
    """What the host cannot tell now is taken from `earlier`. `processes` are the prover's, if it runs."""
    arguments = discover.PROCESS_NAMES, CGROUP_FOLDER, *processes[:1]
    fields, raw_answer = ask_known_fields(
        _GPU_FIELDS, lambda names: shell.ask("facts", names, *arguments, patience_s=_PATIENCE_S)
    )
    answer = raw_answer.decode(errors="replace")
    # Daemons that differ leave it unknown which of them wrote the log.
    environments = {
        frozenset(line.split("\t")) for line in re.findall(r"^daemon\t(.*)", answer, re.MULTILINE)
    }
    is_known = len(environments) == 1 and "unreadable" not in min(environments)
    settings = dict(entry.partition("=")[::2] for entry in min(environments)) if is_known else {}
    facts = HostFacts(
        host=host,
        gpus=tuple(_gpus(answer, fields)),
        cpu_count=_cpu_count(answer),
        ram_gib=_ram_gib(answer),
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
    # A daemon that has stopped wrote the log with the settings and limits that were seen while it ran.
    limits = (facts, earlier) if processes or not earlier.has_daemon_environment else (earlier, facts)
    return replace(
        facts if is_known or len(environments) > 1 else earlier,
        host=host,
        gpus=facts.gpus,
        cpu_count=limits[0].cpu_count or limits[1].cpu_count,
        ram_gib=limits[0].ram_gib or limits[1].ram_gib,
    )


def _cpu_count(answer: str) -> int | None:
    """The CPUs that the prover may run on, or fewer if a cgroup gives it the time of fewer."""
    counts = [int(count) for count in re.findall(r"(?m)^cpus, (\d+)", answer)]
    if allowed := re.search(r"(?m)^Cpus_allowed_list:(.*)", answer):
        ranges = re.findall(r"(\d+)(?:-(\d+))?", allowed[1])
        counts = [sum(int(last or first) - int(first) + 1 for first, last in ranges)]
        counts += [int(count) for count in re.findall(r"(?m)^online, (\d+)", answer)]
    quotas = re.findall(r"(?m)^cpu_quota, (\d+) ([1-9]\d*)$", answer)
    counts += [math.ceil(int(quota_us) / int(period_us)) for quota_us, period_us in quotas]
    return min(filter(None, counts), default=None)


def _ram_gib(answer: str) -> float | None:
    """The machine's RAM, or a cgroup's limit if that is lower."""
    if not (total_kib := re.search(r"(?m)^MemTotal: *(\d+) kB", answer)):
        return None
    limits_bytes = map(int, re.findall(r"(?m)^memory_limit, (\d+)$", answer))
    return round(min([int(total_kib[1]) * 1024, *limits_bytes]) / 2**30, 1) or None


def _gpus(answer: str, fields: Collection[str]) -> Iterator[GpuFacts]:
    pattern = ", ".join(_CELL_PATTERNS.get(field, r"([^,\n]*)") for field in fields)
    for row in re.finditer(f"^{pattern}$", answer, re.MULTILINE):
        cells = dict.fromkeys(_GPU_FIELDS, "[N/A]") | dict(zip(fields, row.groups(), strict=True))
        yield GpuFacts(
            index=int(cells["index"]),
            name=_text(cells["name"]),
            memory_mib=_figure(cells["memory.total"]),
            pcie_generation=_figure(cells["pcie.link.gen.max"]),
            pcie_generation_now=_figure(cells["pcie.link.gen.gpucurrent"]),
            pcie_width=_figure(cells["pcie.link.width.max"]),
            pcie_width_now=_figure(cells["pcie.link.width.current"]),
            uuid=_text(cells["uuid"]),
            bus_id=_text(cells["pci.bus_id"]),
        )


def _text(text: str) -> str | None:
    return None if text.startswith("[") else text


def _figure(text: str) -> int | None:
    """nvidia-smi writes [N/A] or [Not Supported] for what it does not know."""
    return int(text) or None if text.strip().isdecimal() else None
