"""The packages keep to their layers, the catalogues match the code, and the wheel holds every package."""

import re
import tomllib
from contextlib import chdir
from string import Formatter
from typing import get_args

from importlinter.cli import lint_imports

from gapscope.model.actions import Takes, action_types
from gapscope.model.findings import Severity, finding_types
from tests.helpers import ROOT

SOURCE = "".join(path.read_text() for path in (ROOT / "gapscope").rglob("*.py"))


def test_imports_keep_to_the_contracts():
    with chdir(ROOT):
        assert lint_imports(no_cache=True) == 0


def test_every_remedy_is_in_the_catalogue_with_its_values_and_every_entry_is_used():
    actions = action_types()
    for name, values in re.findall(r'\bremedy\(\s*"([\w-]+)"(\)|,)', SOURCE):
        wants_values = any(field for _, field, _, _ in Formatter().parse(actions[name].text))
        assert wants_values == (values == ","), name
    assert [name for name in actions if f'"{name}"' not in SOURCE] == []
    assert {each.takes for each in actions.values()} <= set(get_args(Takes))


def test_every_finding_is_in_the_catalogue():
    findings = finding_types()
    assert set(re.findall(r'\.finding\(\s*"([\w-]+)"', SOURCE)) <= set(findings)
    suspects = re.findall(r'\b(?:ruled_out|not_checked)\(\s*"([\w-]+)"', SOURCE)
    assert suspects and [name for name in suspects if not findings[name].suspect] == []
    assert {each.severity for each in findings.values()} == set(get_args(Severity))


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {
        path.parent for top in ("gapscope", "parsers", "reports") for path in (ROOT / top).rglob("*.py")
    }
    names = {".".join(folder.relative_to(ROOT).parts).removeprefix("gapscope.") for folder in folders}
    assert {name.removeprefix("gapscope.") for name in listed} == names
