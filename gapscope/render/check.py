"""Hosts' health as a monitoring plugin prints it, and as JSON."""

import re
from dataclasses import asdict
from datetime import datetime
from itertools import count
from pathlib import PurePath
from typing import Any

from gapscope.model.health import Health, Limits, State
from gapscope.util.text import shown

SCHEMA = 1


def check_lines(hosts: list[Health], limits: Limits, is_quiet: bool = False) -> list[str]:
    """A line for each host. The first has all the data, since a monitor reads no text after a second bar."""
    lines = [_line(health) for health in hosts if not (is_quiet and health.state is State.OK)]
    prefixes = _label_prefixes([health.name for health in hosts])
    data = [
        each
        for health, prefix in zip(hosts, prefixes, strict=True)
        for each in _figures(health, limits, prefix)
    ]
    return [f"{lines[0]} | {' '.join(data)}", *lines[1:]] if lines and data else lines


def _line(health: Health) -> str:
    window = (
        f" [{health.since:%Y-%m-%d %H:%M} to {health.until:%Y-%m-%d %H:%M} {health.zone}]"
        if health.until
        else ""
    )
    text = shown(f"{health.name}: {health.sentence}", 600).replace("|", "/")  # a bar would begin the data
    return f"{health.state.name} {text}{window}"


def _figures(health: Health, limits: Limits, prefix: str) -> list[str]:
    least, computing = limits.min_computing_share, health.computing_share
    figures = (  # label, value, unit, the range that warns
        ("seconds_per_proof", health.seconds_per_proof, "s", f"{limits.max_seconds_per_proof or ''}"),
        ("computing", computing and 100 * computing, "%", f"{100 * least:g}:" if least else ""),
        ("complete_jobs", health.complete_jobs, "", ""),
        ("failed_jobs", health.failed_jobs, "", ""),
        ("lost_jobs", health.lost_jobs, "", ""),
        ("stalled_jobs", health.stalled_jobs, "", ""),
        ("last_line_age", health.last_line_age_s, "s", ""),
    )
    return [
        f"{prefix}{name}={round(value, 2)}{unit};{warns};;0"
        for name, value, unit, warns in figures
        if value is not None
    ]


def _label_prefixes(names: list[str]) -> list[str]:
    """As little of each path as tells the hosts apart. It does not depend on their states."""
    if len(names) == 1:
        return [""]

    def label(name: str, parts: int) -> str:
        return re.sub(r"[^\w.-]", "_", "_".join(PurePath(name).parts[-parts:]), flags=re.ASCII)

    labels, taken = [""] * len(names), set[str]()
    for row, name in sorted(enumerate(names), key=lambda each: each[1]):
        others = [other for other in names if other != name]
        tried = range(1, len(PurePath(name).parts) + 1)
        parts = next((n for n in tried if all(label(other, n) != label(name, n) for other in others)), 1)
        numbered = (label(name, parts) + (f"-{n}" if n > 1 else "") for n in count(1))
        labels[row] = next(each for each in numbered if each not in taken)
        taken.add(labels[row])
    return [f"{each}_" for each in labels]


def check_data(hosts: list[Health]) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "state": hosts[0].state.name.lower(),
        "hosts": [health_data(each) for each in hosts],
    }


def health_data(health: Health) -> dict[str, Any]:
    data = {
        key: f"{value.isoformat()}Z" if isinstance(value, datetime) else value
        for key, value in asdict(health).items()
    }
    problems = [each._asdict() | {"state": each.state.name.lower()} for each in health.problems]
    return data | {"state": health.state.name.lower(), "sentence": health.sentence, "problems": problems}
