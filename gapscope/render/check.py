"""Hosts' health as a monitoring plugin prints it, and as JSON."""

import re
from dataclasses import asdict
from datetime import datetime
from typing import Any

from gapscope.model.health import Health, Limits
from gapscope.util.text import shown

SCHEMA = 1


def check_line(health: Health, limits: Limits, label_prefix: str = "") -> str:
    """STATE host: sentence [window] | performance data"""
    window = f" [{health.since:%Y-%m-%d %H:%M} to {health.until:%Y-%m-%d %H:%M} UTC]" if health.until else ""
    least = limits.min_computing_share
    figures = (  # label, value, unit, the range that warns
        ("seconds_per_proof", health.seconds_per_proof, "s", f"{limits.max_seconds_per_proof or ''}"),
        (
            "computing",
            health.computing_share and 100 * health.computing_share,
            "%",
            f"{100 * least:g}:" if least else "",
        ),
        ("complete_jobs", health.complete_jobs, "", ""),
        ("failed_jobs", health.failed_jobs, "", ""),
        ("lost_jobs", health.lost_jobs, "", ""),
        ("last_line_age", health.last_line_age_s, "s", ""),
    )
    prefix = re.sub(r"[^\w.-]", "_", label_prefix, flags=re.ASCII)
    data = " ".join(
        f"{prefix}{name}={round(value, 2)}{unit};{warns};;0"
        for name, value, unit, warns in figures
        if value is not None
    )
    # A bar would begin the performance data.
    text = shown(f"{health.name}: {health.sentence}", 600).replace("|", "/")
    return f"{health.state.name} {text}{window}" + (f" | {data}" if data else "")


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
