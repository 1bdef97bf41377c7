"""Something that an operator can do, and why it may make no sense for a log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from gapscope.model.actions import Remedy, Setting, remedy
from gapscope.model.change import Change
from gapscope.util.errors import GapscopeError


class RuledOutError(GapscopeError):
    """The log or the host's facts show that it cannot be done, or cannot help."""


class AlreadySoError(RuledOutError):
    """The log already runs that way."""


@dataclass(frozen=True)
class Action:
    change: Change
    label: str  # empty for a step that only goes with others
    remedy: Remedy
    answers: tuple[str, ...] = ()  # ids of findings
    extrapolations: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    price_factor: float | None = 1.0  # on the host's price an hour; None if there is no telling
    needs: str | None = None  # what the host must have, and is not known to: "365 GiB of RAM"


def combined(actions: Sequence[Action]) -> Change:
    return reduce(or_, (action.change for action in actions), Change())


def as_setting(action: Action, key: str, value: int | tuple[int, ...], why: str = "") -> Action:
    return replace(action, remedy=remedy("set", setting=Setting.named(key, value), why=why))
