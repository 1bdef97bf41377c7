"""Only a prover's own package knows that prover."""

import re

import pytest

from tests.helpers import ROOT

NEUTRAL = [
    *(
        f"gapscope/{name}"
        for name in ("core", "analysis", "evidence", "ingest", "parse", "compare", "render", "watch")
    ),
    "reports",
]
CUZK = r"b_g2|batch_add|ntt_msm_h|tail_msm"
DIALECT = r"whole-lock|narrow-lock|ntt-detail|lock-timed|is_at_least|\.dialect *(==|!=|in\b|not in\b)"
IMPORT = r"(from|import) gapscope\.provers"


@pytest.mark.parametrize("folder", NEUTRAL)
def test_no_prover_is_named_outside_its_package(folder):
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".j2", ".js", ".css")]
    assert sources
    pattern = re.compile(f"{CUZK}|{DIALECT}|{IMPORT}")
    assert {str(path): found[0] for path in sources if (found := pattern.search(path.read_text()))} == {}
