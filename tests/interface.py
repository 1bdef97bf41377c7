"""Everything that a program may rely on, as a set of strings. Run it on a release to record that release's:

python tests/interface.py > fixtures/released/interface.txt
"""

import inspect
import json
from pathlib import Path

import typer
from typer.testing import CliRunner

import gapscope
from gapscope.cli import app

RECORDINGS = Path(__file__).parent.parent / "fixtures" / "recordings"
MIXED, OLD = (str(RECORDINGS / f"{name}.log") for name in ("release-mixed", "narrow-1worker"))
COMMANDS = {
    "diagnose": ["diagnose", MIXED],
    "fleet": ["diagnose", MIXED, OLD, "--no-partitions"],
    "ranking": ["whatif", OLD],
    "whatif": ["whatif", OLD, "--pinned"],
    "compare": ["compare", OLD, MIXED, "--fail-if-slower", "5"],
}


def keys(value, path):
    yield path
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from keys(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from keys(inner, f"{path}[]")


def interface():
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"flag {name} {flag}" for each in command.params for flag in each.opts if flag[0] == "-")
    for name, arguments in COMMANDS.items():
        yield from keys(json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout), f"json {name}")
    diagnosis = gapscope.load(MIXED)
    for table in ("events", "calls", "breakdown", "spans", "gaps", "causes"):
        for column, dtype in diagnosis.to_polars(table).schema.items():
            yield f"column {table} {column} {dtype.base_type()}"
            yield from (f"value {table} {column} {value}" for value in getattr(dtype, "categories", ()))
    yield from (f"name {name}" for name in gapscope.__all__)
    for function in (gapscope.load, diagnosis.to_polars, diagnosis.to_pandas, diagnosis.to_dict):
        for each in inspect.signature(function).parameters.values():
            yield f"argument {function.__name__} {each.name} {each.kind.name} {each.default!r}"


if __name__ == "__main__":
    print(*sorted(set(interface())), sep="\n")
