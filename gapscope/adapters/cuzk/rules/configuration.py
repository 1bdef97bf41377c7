"""The rule on settings that do not do what they seem to."""

from collections.abc import Iterator
from dataclasses import replace

from gapscope.adapters.cuzk.config import config_problems
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome

_NAME = ("configuration", "A setting does not do what it seems to")


def configuration(context: CuzkContext) -> Iterator[Outcome]:
    problems = list(config_problems(context.stitched, context.host, context.analysis.evidence.config))
    if problems:
        remedies = [remedy("set", setting=setting, why="") for _, setting in problems if setting]
        finding = context.finding(_NAME, None, None, [sentence for sentence, _ in problems], remedies)
        yield replace(finding, severity="notice")
