"""What a user can do. Every remedy takes its wording from `catalogues/actions/`."""

import json
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

# The least demanding first.
Takes = Literal["no change", "setting", "upgrade", "code change", "hardware", "investigation"]
RESTART_REMINDER = "The daemon reads cuzk.toml only when it starts, so restart it once it is idle."


@dataclass(frozen=True)
class Setting:
    """One entry of the prover's configuration file."""

    section: str
    key: str
    value: int | str | tuple[int, ...] | tuple[str, ...]

    @classmethod
    def named(cls, name: str, value: int | str | tuple[int, ...] | tuple[str, ...]) -> "Setting":
        section, _, key = name.partition(".")
        return cls(section, key, value)

    @property
    def name(self) -> str:
        return f"{self.section}.{self.key}"

    @property
    def line(self) -> str:
        """As it stands under its section's heading."""
        return f"{self.key} = {json.dumps(self.value)}"

    def __str__(self) -> str:
        return f"{self.section}.{self.line}"


def toml_block(settings: Iterable[Setting]) -> str:
    """Ready to paste, with no newline at its end. Empty if there are no settings."""
    sections: dict[str, dict[str, str]] = {}
    for each in settings:
        sections.setdefault(each.section, {})[each.key] = each.line
    return "\n\n".join("\n".join([f"[{name}]", *lines.values()]) for name, lines in sections.items())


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
    settings: tuple[Setting, ...] = ()  # what the text says to set


@cache
def action_types() -> dict[str, ActionType]:
    return {
        name: ActionType(**entry)
        for file in files("gapscope.model").joinpath("catalogues/actions").iterdir()
        for name, entry in tomllib.loads(file.read_text(encoding="utf-8")).items()
    }


def remedy(name: str, /, **values: object) -> Remedy:
    """Each value that is a Setting is kept as data too."""
    action = action_types()[name]
    settings = tuple(each for each in values.values() if isinstance(each, Setting))
    return Remedy(action.takes, action.text.format(**values), action.change, name, settings)
