"""Only a prover's own package knows that prover, and the wheel holds every package."""

import re
import tomllib

import pytest

from tests.helpers import ROOT

NEUTRAL = [
    *(f"gapscope/{name}" for name in ("util", "model", "analysis", "evidence", "logs", "render")),
    "reports",
]
CUZK = r"b_g2|batch_add|ntt_msm_h|tail_msm"
DIALECT = r"whole-lock|narrow-lock|ntt-detail|lock-timed|is_at_least|\.dialect *(==|!=|in\b|not in\b)"
IMPORT = r"(from|import) gapscope\.adapters"


@pytest.mark.parametrize("folder", NEUTRAL)
def test_no_prover_is_named_outside_its_package(folder):
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".j2", ".js", ".css")]
    assert sources
    pattern = re.compile(f"{CUZK}|{DIALECT}|{IMPORT}")
    assert {str(path): found[0] for path in sources if (found := pattern.search(path.read_text()))} == {}


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {
        path.parent for top in ("gapscope", "parsers", "reports") for path in (ROOT / top).rglob("*.py")
    }
    names = {".".join(folder.relative_to(ROOT).parts).removeprefix("gapscope.") for folder in folders}
    assert {name.removeprefix("gapscope.") for name in listed} == names
