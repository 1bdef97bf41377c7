"""Lines to events: one typed table for each kind of line in a prover's log."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Daemon", "Events", "group_by_host", "read_events", "read_texts", "start_kinds"]

if TYPE_CHECKING:
    from gapscope.logs.join.assemble import read_events, read_texts
    from gapscope.logs.join.hosts import group_by_host
    from gapscope.logs.parse.events import Daemon, Events
    from gapscope.logs.parse.grammar import start_kinds
else:
    _MODULES = {
        "Daemon": "parse.events",
        "Events": "parse.events",
        "group_by_host": "join.hosts",
        "read_events": "join.assemble",
        "read_texts": "join.assemble",
        "start_kinds": "parse.grammar",
    }

    def __getattr__(name: str) -> object:
        """These load polars, which `fetch` does without when it imports `logs.read.markers`."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
