"""Every setting that a run's log or its host's facts give, for a comparison to list those that changed."""

from gapscope.adapters.cuzk.stitch import StitchedRun
from gapscope.evidence.hostfacts import HostFacts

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
