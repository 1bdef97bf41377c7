"""Taking nvidia-smi samples on a host, and saving them beside its log as nvidia-smi wrote them."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from gapscope.remote.pull.packed import whole_lines
from gapscope.remote.pull.smi_fields import ask_known_fields
from gapscope.remote.request import Samples
from gapscope.remote.ssh.shell import Shell
from gapscope.util.errors import GapscopeError
from gapscope.util.files import replacing

_FIELDS = (
    *("timestamp", "index", "utilization.gpu", "utilization.memory", "memory.used"),
    *("power.draw", "power.draw.instant", "power.limit", "clocks.current.sm", "temperature.gpu"),
    *("clocks_event_reasons.active", "pcie.link.gen.gpucurrent", "pcie.link.width.current"),
    *("uuid", "pci.bus_id"),
)
_QUERY = "--query-gpu={} --format=csv"
# An older driver refuses the first.
_DMONS = ["dmon -s put --gpm-metrics 2,20,21 -o DT", "dmon -s put -o DT"]
_INTERVAL_MS = 200
_QUERY_ROW = re.compile(rb"^\d{4}/\d\d/\d\d ", re.MULTILINE)
_DMON_ROW = re.compile(rb"^ *\d{8} +\d\d:\d\d:\d\d ", re.MULTILINE)
_QUERY_SUFFIX, _DMON_SUFFIX = ".smi.csv", ".dmon.txt"
_PATIENCE_S = 30  # nvidia-smi can hang beyond killing when a card has fallen off the bus
_OVERRUN_S = 15


def take_samples(shell: Shell, seconds: int, log: Path, note: Callable[[str], None]) -> Samples | None:
    """A failure is only noted, so that it never costs the log. What came before it is saved."""
    received: dict[bytes, bytearray] = defaultdict(bytearray)
    with ExitStack() as cleanup:
        if own := shell.another():  # then a hung nvidia-smi leaves the first shell free
            shell = cleanup.enter_context(closing(own))
        try:
            _sample(shell, seconds, received)
        except GapscopeError as problem:
            if not own and not isinstance(problem, _Unsupported):
                raise
            note(f"{'sampling stopped early' if received[b'q'] else 'took no GPU samples'}: {problem}")
    if not (rows := len(_QUERY_ROW.findall(received[b"q"]))):
        return None
    files = {_QUERY_SUFFIX: received[b"q"]}
    if _DMON_ROW.search(received[b"d"]):
        files[_DMON_SUFFIX] = received[b"d"]
    else:
        note("nvidia-smi dmon gave nothing on this host, so the samples hold no PCIe rates")
    stem = _free_stem(log.with_name(f"{log.name}.samples"), int(received[b"t"]))
    for suffix, text in files.items():
        with replacing(Path(stem + suffix)) as scratch:
            scratch.write_bytes(text)
    return Samples(tuple(Path(stem + suffix) for suffix in files), rows)


class _Unsupported(GapscopeError):
    """nvidia-smi answered, but not with samples."""


def _sample(shell: Shell, seconds: int, received: dict[bytes, bytearray]) -> None:
    def ask(options: str) -> bytes:
        return shell.ask("smi", *options.split(), patience_s=_PATIENCE_S)

    names, answer = ask_known_fields(_FIELDS, lambda names: ask(_QUERY.format(names)))
    if not _QUERY_ROW.search(answer):
        said = answer.decode(errors="replace").strip().partition("\n")[0][:200] or "no answer"
        raise _Unsupported(f"nvidia-smi does not work on the host ({said})")
    query = _QUERY.format(",".join(names.values()))
    dmon = next((each for each in _DMONS if _DMON_ROW.search(ask(f"{each} -c 1"))), "")
    lines = shell.stream(
        "sample", seconds, f"{query} -lms {_INTERVAL_MS}", dmon, patience_s=seconds + _OVERRUN_S
    )
    for batch in whole_lines(lines):
        for line in batch.splitlines(keepends=True):
            received[line[:1]] += line[1:]
    if not _QUERY_ROW.search(received[b"q"]):
        raise _Unsupported("nvidia-smi printed none in that time")


def _free_stem(folder: Path, start_s: int) -> str:
    """If the start's name is taken, that of the next free second."""
    stems = (
        str(folder / f"{datetime.fromtimestamp(time_s, UTC):%Y%m%dT%H%M%SZ}") for time_s in count(start_s)
    )
    return next(
        s for s in stems if not any(os.path.lexists(s + end) for end in (_QUERY_SUFFIX, _DMON_SUFFIX))
    )
