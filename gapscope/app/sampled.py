"""Bringing nvidia-smi's samples to a log's runs: read, place, and let each prover fit its estimate."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gapscope.adapters import Adapter
from gapscope.evidence.hostfacts import HostFacts
from gapscope.evidence.samples.placing import place_samples
from gapscope.evidence.samples.reading import Samples, read_samples, samples_beside
from gapscope.evidence.samples.sampling import Sampling
from gapscope.util.errors import GapscopeError


class SampleFiles(NamedTuple):
    read: list[Samples]
    unreadable: dict[str, str]  # by path, a sentence


class SampledRuns(NamedTuple):
    adapters: list[Adapter]
    samples: list[Sampling]
    unused: dict[str, str]  # by path, a sentence on why the file changes no figure


def read_sample_files(given: Sequence[Path], logs: Sequence[Path]) -> SampleFiles:
    """A bad file is an error if it was given, but not if it only lies beside a log."""
    files = SampleFiles([read_samples(path) for path in dict.fromkeys(given)], {})
    seen = {path.resolve() for path in given}
    for path in (path for log in logs for path in samples_beside(log) if path.resolve() not in seen):
        try:
            files.read.append(read_samples(path))
        except GapscopeError as problem:
            files.unreadable[str(path)] = f"Set aside the samples in {path.name}: {problem}"
    return files


def apply_samples(files: SampleFiles, adapters: list[Adapter], facts: HostFacts | None) -> SampledRuns:
    placed = place_samples(files.read, [adapter.run for adapter in adapters], facts)
    runs = SampledRuns([], [], files.unreadable | placed.unused)
    for adapter, samples in zip(adapters, placed.runs, strict=True):
        fitted, notes = adapter.with_samples(samples.sure) if samples.sure else (adapter, [])
        runs.adapters.append(fitted)
        runs.samples.append(replace(samples, notes=(*notes, *samples.notes)))
    return runs
