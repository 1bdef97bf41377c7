"""The rule on settings that do not do what they seem to."""

from collections.abc import Iterator

from gapscope.adapters.cuzk.config import config_problems
from gapscope.adapters.cuzk.rules.context import CuzkContext
from gapscope.model.actions import remedy
from gapscope.model.findings import Outcome


def configuration(context: CuzkContext) -> Iterator[Outcome]:
    problems = list(config_problems(context.stitched, context.host, context.analysis.evidence.config))
    problems.sort(key=lambda problem: problem[1] is None)  # those with a correction first
    if problems:
        evidence = [sentence for sentence, _ in problems]
        remedies = [remedy("set", setting=setting, why="") for _, setting in problems if setting]
        yield context.finding("configuration", None, None, evidence, remedies)
