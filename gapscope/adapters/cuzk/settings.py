"""The settings that a run's log or its host's facts give, and what it means when they change."""

import json
from collections.abc import Mapping

from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.evidence.hostfacts import HostFacts
from gapscope.evidence.sources import Evidence
from gapscope.model.change import Change

MISREAD_GIB = 50  # what the daemon makes of a size that it cannot read

# The key in cuzk.toml, and the kind of line and the field that give it.
_LOGGED = {
    "memory.total_budget in GiB": ("memory_budget", "total_budget_gib"),
    "synthesis.threads": ("synthesis_threads", "rayon_threads"),
    "pipeline.enabled": ("engine_start", "pipeline_enabled"),
    "pipeline.synthesis_concurrency": ("dispatcher_start", "synthesis_concurrency"),
    "scheduler.max_batch_size": ("dispatcher_start", "max_batch_size"),
    "scheduler.max_batch_wait_ms": ("dispatcher_start", "max_batch_wait_ms"),
}
# These are logged only when they are not 0.
_LOGGED_IF_SET = {
    "pipeline.max_gpu_queue_depth": ("pacer_enabled", "gpu_queue_target"),
    "gpus.gpu_threads": ("gpu_threads", "gpu_threads"),
}


def settings_of(stitched: StitchedRun, facts: HostFacts | None) -> dict[str, str]:
    setup, log = stitched.setup, stitched.log
    unset = 0 if log.has("daemon_start") else None
    settings = {
        "dialect": setup.dialect if setup.dialect_is_certain else None,
        "workers a GPU": setup.workers_per_gpu,
        "synthesis workers": setup.synthesis_workers,
        "gpus.devices": list(setup.gpus) if log.has("gpu_workers") else None,
        **{key: log.last(*line) for key, line in _LOGGED.items()},
        **{key: log.last(*line) or unset for key, line in _LOGGED_IF_SET.items()},
    }
    if facts:
        settings |= {
            "card": facts.gpus[0].name if facts.gpus else None,
            "CPUs": facts.cpu_count,
            "RAM in GiB": facts.ram_gib,
        }
    return {
        key: f"{value:g}" if isinstance(value, float) else str(value)
        for key, value in settings.items()
        if value is not None
    }


def threads_may_be_limited(stitched: StitchedRun, evidence: Evidence) -> bool:
    """The logged number of synthesis threads is synthesis.threads where that is set, and else the cores."""
    threads = stitched.log.last("synthesis_threads", "rayon_threads")
    if threads and evidence.facts and evidence.facts.cpu_count:
        return bool(threads < evidence.facts.cpu_count)
    if threads and evidence.config:
        return bool(evidence.config.values.get("synthesis.threads"))
    return bool(threads)


def change_between(before: Mapping[str, str], after: Mapping[str, str]) -> Change | None:
    """Of two results of `settings_of`. None if nothing changed, or anything that no replay models."""
    change = Change()
    changed = {key: after[key] for key in before.keys() & after.keys() if before[key] != after[key]}
    for key, value in changed.items():
        if key == "dialect" and value == "lock-timed":
            change |= Change(upgrade=True)
        elif key == "gpus.devices":
            change |= Change(gpus=len(json.loads(value)))
        elif key == "workers a GPU":
            change |= Change(gpu_workers=int(value))
        elif key == "synthesis workers":
            change |= Change(synthesis_workers=int(value))
        elif key == "memory.total_budget in GiB":
            # A larger budget brings more synthesis workers, unless their number is given.
            workers = int(after.get("synthesis workers", 0)) or None
            change |= Change(memory_budget_gib=float(value), synthesis_workers=workers)
        elif key == "pipeline.max_gpu_queue_depth":
            change |= Change(gpu_queue_depth=int(value))
        elif key == "synthesis.threads":
            change |= Change(cores=int(value))
        else:
            return None
    return change or None
