"""Lines to events: one typed table for each kind of line in a prover's log."""

from gapscope.logs.join.assemble import read_events, read_texts
from gapscope.logs.join.hosts import group_by_host
from gapscope.logs.parse.events import Daemon, Events
from gapscope.logs.parse.grammar import start_kinds

__all__ = ["Daemon", "Events", "group_by_host", "read_events", "read_texts", "start_kinds"]
