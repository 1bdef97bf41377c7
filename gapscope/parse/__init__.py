"""Lines to events: one typed table for each kind of line in a prover's log."""

from gapscope.parse.assemble import read_events, read_texts
from gapscope.parse.events import Daemon, Events
from gapscope.parse.grammar import start_kinds
from gapscope.parse.hosts import group_by_host

__all__ = ["Daemon", "Events", "group_by_host", "read_events", "read_texts", "start_kinds"]
