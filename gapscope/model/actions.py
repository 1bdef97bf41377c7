"""What a user can do. Every remedy takes its wording from `catalogues/actions/`."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

# The least demanding first.
Takes = Literal["no change", "setting", "upgrade", "code change", "hardware", "investigation"]


@dataclass(frozen=True)
class ActionType:
    takes: Takes
    text: str  # with a {name} for each value
    change: str | None = None


@dataclass(frozen=True)
class Remedy:
    takes: Takes
    text: str
    action: str | None = None  # the id of the change in the ranking that it stands for
    id: str | None = None  # in the catalogue; None for the sum of several


@cache
def action_types() -> dict[str, ActionType]:
    return {
        name: ActionType(**entry)
        for file in files("gapscope.model").joinpath("catalogues/actions").iterdir()
        for name, entry in tomllib.loads(file.read_text(encoding="utf-8")).items()
    }


def remedy(name: str, /, **values: object) -> Remedy:
    action = action_types()[name]
    return Remedy(action.takes, action.text.format(**values), action.change, name)
