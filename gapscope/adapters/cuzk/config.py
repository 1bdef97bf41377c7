"""What the daemon makes of a cuzk.toml: the keys that it ignores, and the values that it misreads."""

import difflib
import json
import math
import re
from collections.abc import Iterator, Sequence

from gapscope.adapters.cuzk.host import Host, most_synthesis_workers, size_gib
from gapscope.adapters.cuzk.remedies import budget_setting, is_outdated
from gapscope.adapters.cuzk.settings import MISREAD_GIB, settings_of
from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.evidence.config import Config
from gapscope.model.actions import Setting
from gapscope.model.change import Change
from gapscope.util.errors import GapscopeError
from gapscope.util.text import shown

Problem = tuple[str, Setting | None]  # a sentence, and the correction where the intent is plain

_BUDGET, _MARGIN, _IDLE = "memory.total_budget", "memory.safety_margin", "memory.eviction_min_idle"
_WORKERS = "pipeline.max_parallel_synthesis"
_TYPES: dict[str, type] = {
    **dict.fromkeys((_BUDGET, _MARGIN, _IDLE), str),
    **dict.fromkeys(("daemon.listen", "daemon.status_listen", "srs.param_cache", "logging.level"), str),
    **dict.fromkeys(("gpus.gpu_threads", "gpus.gpu_workers_per_device", "synthesis.threads"), int),
    **dict.fromkeys(("scheduler.max_batch_size", "scheduler.max_batch_wait_ms"), int),
    **dict.fromkeys((_WORKERS, "pipeline.synthesis_concurrency", "pipeline.max_gpu_queue_depth"), int),
    "gpus.devices": list,
    "pipeline.enabled": bool,
}
_TYPE_NAMES = {str: "text in quotes", int: "a whole number from 0", list: "a list", bool: "true or false"}
_IGNORED = {
    "synthesis.partition_workers": f"{_WORKERS} has taken its place",
    "memory.pinned_budget": f"{_BUDGET} has taken its place",
    "memory.working_memory_budget": f"{_BUDGET} has taken its place",
    "srs.preload": "each SRS loads when a job first needs it",
    "pipeline.synthesis_lookahead": "the memory budget bounds the queue",
    "pipeline.slot_size": "every partition is proved by itself",
    "scheduler.sort_by_type": "jobs are not sorted by kind",
    "logging.format": "the log has only one format",
}
_LOGGED_AS = {
    _BUDGET: f"{_BUDGET} in GiB",
    _WORKERS: "synthesis workers",
    "gpus.gpu_workers_per_device": "workers a GPU",
}
_MEANT_GIB = {"m": 2**-10, "g": 1.0, "t": 2.0**10}
_MEANT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def config_problems(stitched: StitchedRun, host: Host, config: Config | None) -> Iterator[Problem]:
    if stitched.setup.prover != "cuzk":
        return
    if host.is_overcommitted and host.most_budget_gib:
        sentence = (
            f"The memory budget is about {host.budget_gib:.0f} GiB, but the daemon may use only "
            f"{host.ram_gib:.0f} GiB of RAM, so it can be killed for lack of memory."
        )
        if host.says_automatic:
            sentence += """ An "auto" budget follows the machine's RAM, and not a container's limit."""
        yield sentence, budget_setting(host.most_budget_gib)
    if config and stitched.log.is_last:  # the file says nothing of earlier runs
        yield from _not_in_force(stitched, host, config)
    for name, value in config.values.items() if config else ():
        if name in _IGNORED:
            if not is_outdated(stitched):
                yield f"This build ignores {name}: {_IGNORED[name]}.", None
        elif name not in _TYPES:
            yield _unknown(name), None
        elif type(value) is not _TYPES[name] or (isinstance(value, int) and value < 0):
            wanted = _TYPE_NAMES[_TYPES[name]]
            yield f"The daemon refuses to start with {_entry(name, value)}: it must be {wanted}.", None
        elif name in (_BUDGET, _MARGIN):
            yield from _misread_size(name, str(value), host)
        elif name == _IDLE:
            yield from _misread_time(str(value))
    if config and _MARGIN in config.values and not host.says_automatic:
        yield f'{_MARGIN} counts only where {_BUDGET} is "auto".', None


def check_settings(
    host: Host, config: Config | None, change: Change, settings: Sequence[Setting]
) -> Iterator[str]:
    written = next((str(each.value) for each in settings if each.name == _BUDGET), None)
    gib = size_gib(written) if written else change.memory_budget_gib
    if not gib:
        return
    needs = f"A budget of {math.floor(gib)} GiB needs {host.ram_for_gib(gib)} GiB of RAM"
    if host.most_budget_gib is not None:
        if gib > host.most_budget_gib:
            raise GapscopeError(
                f"{needs}, and the daemon may use only {host.ram_gib:.0f} GiB, so nothing was written. "
                f"Give --memory-budget-gib {host.most_budget_gib} or less."
            )
    elif gib > (host.budget_gib or 0):
        yield f"{needs}. Check `free -g` and any container's limit, or the daemon may be killed."
        if config and host.says_automatic and host.budget_gib:
            yield (
                f"{config.path.name} leaves the budget automatic. If the daemon ran with that file, its "
                f"{host.budget_gib:.0f} GiB were all that the host has to give: add RAM first."
            )


def _not_in_force(stitched: StitchedRun, host: Host, config: Config) -> Iterator[Problem]:
    """As where the file was edited, and the daemon has not been restarted."""
    logged = settings_of(stitched, None)
    for name, value in config.values.items():
        ran = logged.get(_LOGGED_AS.get(name, name))
        if ran is None or type(value) is not _TYPES.get(name):
            continue
        if name == _BUDGET:
            gib = size_gib(str(value)) or 0  # a misread size has a sentence of its own
            differs, ran = gib >= 1 and abs(gib - float(ran)) > 1, f"{ran} GiB"
        elif type(value) is not int or (name, value) in (("synthesis.threads", 0), (_WORKERS, 0)):
            continue
        elif name == _WORKERS:  # the budget bounds them too
            most = most_synthesis_workers(host.budget_gib) if host.budget_gib else value
            differs = int(ran) != max(min(value, most), 2)
        else:
            differs = ran != str(value)
        if differs:
            yield (
                f"{config.path.name} has {_entry(name, value)}, but the daemon ran with {ran}. Restart it if "
                "the file is newer than the run, or else give the file that it started with.",
                None,
            )


def _unknown(name: str) -> str:
    key = name.rpartition(".")[2]
    meant = [each for each in _TYPES if each.endswith(f".{key}")] or difflib.get_close_matches(
        name, _TYPES, cutoff=0.8
    )
    hint = f" Did you mean {meant[0]}?" if meant else ""
    return f"{shown(name, 80)} is no key that cuzk is known to read, and it skips such keys silently.{hint}"


def _entry(name: str, value: object) -> str:
    return shown(f"{name} = {json.dumps(value, default=str, ensure_ascii=False)}", 120)


def _misread_size(name: str, text: str, host: Host) -> Iterator[Problem]:
    gib = size_gib(text)
    if (name, text) == (_BUDGET, "auto"):
        return
    if gib is not None:
        if text.strip().isdigit() and 0 < gib < 2**-10:
            yield f"The daemon reads {_entry(name, text)} as bytes. Add the unit, GiB.", None
        if name == _BUDGET and gib > (host.ram_gib or math.inf) and not host.is_overcommitted:
            sentence = (
                f"The daemon may use only {host.ram_gib:.0f} GiB of RAM, less than {_entry(name, text)}."
            )
            yield sentence, budget_setting(host.most_budget_gib or 0)
        return
    unit = next((unit for unit in ("GiB", "MiB", "GB", "MB") if text.strip().endswith(unit)), "GiB")
    taken = "0" if unit.startswith("M") else f"{MISREAD_GIB} {unit}"
    sentence = (
        f"The daemon reads {_entry(name, text)} as {taken}: a size is a whole number of GiB, MiB, GB or MB."
    )
    meant = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)\s*([mgt])(i?b?)", text.strip().lower())
    if not meant:
        yield sentence, None
        return
    scale = _MEANT_GIB[meant[2]]
    if meant[3] == "b":  # a decimal unit
        scale = 1000 ** ("mgt".index(meant[2]) + 2) / 2**30
    meant_gib = math.floor(float(meant[1]) * scale)
    if name == _BUDGET:
        meant_gib = min(meant_gib, host.most_budget_gib or meant_gib)
    yield sentence, Setting.named(name, f"{meant_gib}GiB") if meant_gib else None


def _misread_time(text: str) -> Iterator[Problem]:
    if re.fullmatch(r"\+?[0-9]{1,18}\s*[ms]?", text.strip()):
        return
    sentence = f"The daemon reads {_entry(_IDLE, text)} as five minutes: a time is a whole number of m or s."
    meant = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)\s*(s|sec|m|min|h|hr|hour|d|day)s?", text.strip().lower())
    if not meant or text.strip().lower().endswith("ms"):
        yield sentence, None
        return
    seconds = round(float(meant[1]) * _MEANT_SECONDS[meant[2][0]])
    yield sentence, Setting.named(_IDLE, f"{seconds}s" if seconds % 60 else f"{seconds // 60}m")
