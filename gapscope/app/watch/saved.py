"""A watch's bookmark: the lines that it kept of one log, and where its reader stood."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gapscope.app import bookmark
from gapscope.remote.pull.record import Location


@dataclass(frozen=True)
class Place:
    position: dict[str, Any]  # in the reader's own terms
    unfinished: str  # the start of a line that had no end yet, as Latin-1


@dataclass(frozen=True)
class SavedStream:
    packed: str
    carried_lines: int  # so many at its start are from before the cut
    place: Place


@dataclass
class SavedWatch:
    streams: dict[str, SavedStream] = field(default_factory=dict)
    loss: tuple[float, str] | None = None
    has_stalled_jobs: bool = False
    is_cut_short: bool = False
    # No process leads to a host's log once its prover is dead.
    location: Location | None = None
    was_running: bool = False


def load(key: object) -> SavedWatch:
    """An empty one if there is none, or it is damaged."""
    with suppress(ValueError):
        if saved := bookmark.load("watch", key, SavedWatch):
            for stream in saved.streams.values():
                bookmark.unpack(stream.packed)
            return saved
    return SavedWatch()


def store(key: object, saved: SavedWatch) -> None:
    bookmark.store("watch", key, saved)
