"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _narrowing(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Narrow the window", show_default=False, **settings)


_TIME_FORMS = (
    "90s after the daemon's start, -2h before the log's end, or in UTC: 18:00, yesterday, 2026-03-13T10:00."
)
Since = Annotated[str | None, _narrowing("--since", metavar="TIME", help=f"Start here: {_TIME_FORMS}")]
Until = Annotated[str | None, _narrowing("--until", metavar="TIME", help="End here; same forms as --since.")]
Job = Annotated[str | None, _narrowing("--job", metavar="ID", help="From this job's first call to its last.")]
Gpu = Annotated[list[int] | None, _narrowing("--gpu", metavar="N", help="Only this GPU; may be repeated.")]
SkipWarmup = Annotated[
    bool, _narrowing("--skip-warmup", metavar="", help="Start after the daemon's cold first calls.")
]
RunNumber = Annotated[
    int | None, _narrowing("--run", metavar="N", help="Only this start of the daemon, counting from 1.")
]
Activity = Annotated[
    Path | None,
    typer.Option(
        "--activity", metavar="FILE", help="A trace from `record` or Nsight Systems: measures the GPU."
    ),
]
Profile = Annotated[
    Path | None,
    typer.Option("--profile", metavar="FILE", help="Device profile from `calibrate`: narrows the ranges."),
]
Samples = Annotated[
    list[Path] | None,
    typer.Option(
        "--samples", metavar="FILE", help="nvidia-smi's output: narrows the ranges; may be repeated."
    ),
]
Aliases = Annotated[
    list[str] | None,
    typer.Option(
        "--alias", metavar="NEW=OLD", help="Read a renamed field as the known one; may be repeated."
    ),
]
Grammars = Annotated[
    list[Path] | None,
    typer.Option("--grammar", metavar="FILE", help="TOML on your own timing lines; may be repeated."),
]
Json = Annotated[bool, typer.Option("--json", metavar="", help="Print the result as JSON, and nothing else.")]
Config = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="The daemon's cuzk.toml, unless it was fetched with the log."
    ),
]
CostPerHour = Annotated[
    float | None,
    typer.Option("--cost-per-hour", metavar="PRICE", help="What the host costs; gives the cost of a proof."),
]
