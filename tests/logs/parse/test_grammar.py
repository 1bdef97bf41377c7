"""The grammars are all that the readers know of a prover."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gapscope
from gapscope.logs import read_events
from gapscope.logs.parse.grammar import DROPPED, UNKNOWN, grammars, kinds
from tests.logs.texts import DAEMON_LINES, write

NEW_GRAMMAR = r"""
prover = "oven"
syntax = "message"
signs = ["oven::"]
headers = [
    '(?P<time>\d{4}-\d\d-\d\dT[\d:.]+) INFO oven::\w+ > ',
    '\{"ts":"(?P<time>[^"]+)","logger":"oven::\w+","msg":"(?P<message>.*)"\}',
]

[baked]
meaning = "A loaf is done."
pattern = 'baked (?P<loaves>\d+) in (?P<baking_ms>\S+)$'
fields.time = { type = "time", meaning = "as printed" }
fields.loaves = { meaning = "how many" }
fields.baking_ms = { type = "duration", unit = "ms", meaning = "how long" }
"""
WITH_NEW_GRAMMAR = """
import json, sys, tomllib
from pathlib import Path
from gapscope.logs.read.markers import grammar_files
grammar_files()["oven.toml"] = tomllib.loads(sys.argv[1])
from gapscope.logs import read_events
from gapscope.remote.pull import lines
for path in map(Path, sys.argv[2:]):
    events = read_events([path])
    rows = events.table("baked", "time", "loaves", "baking_ms").unique(maintain_order=True).rows()
    print(json.dumps([*events.provers, lines.matches(lines.DAEMON, path.read_bytes()), rows], default=str))
"""


def test_a_new_grammar_adds_a_provers_lines(tmp_path):
    lines = [
        "2026-03-13T10:00:01.123 INFO oven::top > baked 3 in 1.5s",
        "2026-03-13T10:00:01.124 INFO oven::top > cooling",
        '{"ts":"2026-03-13T18:00:02.000+0800","logger":"oven::top","msg":"baked 1 in 250\u00b5s"}',
    ]
    logs = [
        write(tmp_path / "plain", lines * 200),
        write(tmp_path / "docker", [json.dumps({"log": line + "\n"}) for line in lines]),
    ]
    printed = subprocess.check_output([sys.executable, "-c", WITH_NEW_GRAMMAR, NEW_GRAMMAR, *logs])
    rows = [["2026-03-13 10:00:01.123000", 3, 1500.0], ["2026-03-13 10:00:02", 1, 0.25]]
    assert list(map(json.loads, printed.splitlines())) == [["oven", True, rows]] * 2


def test_no_reader_names_a_provers_lines():
    package = Path(gapscope.__file__).parent
    words = [marker for grammar in grammars() for marker in grammar.markers]
    words += [f'"{name}"' for name in kinds() if name not in (DROPPED, UNKNOWN)]
    readers = [file for stage in ("read", "parse", "join") for file in package.glob(f"logs/{stage}/*.py")]
    for file in [*readers, package / "remote/pull/lines.py"]:
        assert re.findall("|".join(words), file.read_text()) == [], file.name


def test_a_misspelt_kind_or_column_is_an_error():
    events = read_events([DAEMON_LINES])
    assert events.provers == {"cuzk", "reference"}
    for ask in (events.table, events.count, lambda kind: events.column(kind, "seq")):
        with pytest.raises(KeyError, match="Try 'gpu_end'"):
            ask("gpu_ends")
    for ask in (events.table, events.column):
        with pytest.raises(KeyError, match="Try 'gpu_ms'"):
            ask("gpu_end", "gpums")
