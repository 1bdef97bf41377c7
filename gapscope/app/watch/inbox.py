"""Where a log's reader leaves new lines, and says how the reading goes."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC
from typing import Any

import zstandard

from gapscope.app.watch.saved import Place, SavedWatch
from gapscope.evidence.hostfacts import HostFacts
from gapscope.logs.read.limits import MIB
from gapscope.logs.read.markers import has_hint
from gapscope.model.host_status import HostStatus

BACKLOG_BYTES = 16 * MIB  # of what a log already holds, so much is read at a time
PIECE_BYTES = 1 << 17
_FULL_BYTES = 8 * MIB
_LONGEST_LINE_BYTES = MIB
_TAIL_BYTES = 4096  # searched first, since each text that is not there costs a pass over all the lines
_MOST_NOTES = 20
_SAME_LOSS_S = 3600
_HOLE = bytes(32) + b"\n"  # as a crash leaves in a file, so it is read as a place where lines are missing

Clock = Callable[[], float]


class Packed:
    """Whole lines, compressed in pieces. A hundred logs' last hour would not fit in memory as text."""

    def __init__(self) -> None:
        self._frames: deque[tuple[bytes, int]] = deque()
        self._loose = bytearray()
        self.size_bytes = 0

    def add(self, text: bytes) -> None:
        self._loose += text
        self.size_bytes += len(text)
        if len(self._loose) >= PIECE_BYTES:
            self._pack()

    def extend(self, other: "Packed") -> None:
        if other._frames:
            self._pack()
            self._frames += other._frames
            self.size_bytes += other.size_bytes - len(other._loose)
        self.add(bytes(other._loose))

    def keep_last(self, size_bytes: int) -> None:
        while self._frames and self.size_bytes - self._frames[0][1] >= size_bytes:
            self.size_bytes -= self._frames.popleft()[1]

    def pieces(self) -> Iterator[bytes]:
        if self._frames:
            unpacker = zstandard.ZstdDecompressor()
            yield from (unpacker.decompress(frame) for frame, _ in self._frames)
        yield bytes(self._loose)

    def text(self) -> bytes:
        return b"".join(self.pieces())

    def _pack(self) -> None:
        if self._loose:
            # The copy drops the room that the compressor set aside for the worst case.
            frame = bytes(memoryview(zstandard.compress(self._loose, 1)))
            self._frames.append((frame, len(self._loose)))
            self._loose = bytearray()


@dataclass
class Batch:
    """New lines, and between which two moments they were written."""

    streams: dict[str, Packed]  # stdout and stderr may be kept apart
    earliest_s: float  # minus infinity if the log held them before it was followed
    latest_s: float


class Inbox:
    """One thread adds to it and another takes from it."""

    def __init__(self, name: str, clock: Clock = time.time) -> None:
        self.name, self.clock = name, clock
        self.key: object = None  # names its bookmark; a pipe has none
        self.saved = SavedWatch()  # by an earlier watch. The reader removes the streams that no longer fit
        self.problem: str | None = None  # why the log cannot be read now
        self.has_started = False  # what the log already held has been read
        self.has_ended = False  # a pipe was closed
        self.has_stalled_jobs = False
        self.clock_ahead_s = 0.0  # of the log's host
        self.facts: HostFacts | None = None
        self.status: HostStatus | None = None  # as last asked; None for a pipe, and until the first answer
        self.loss: tuple[float, str] | None = None  # when lines were last found to be missing, and why
        self.losses = 0
        self.last_line_s: float | None = None  # when a prover's line last came, since the start
        self.notes: deque[str] = deque(maxlen=_MOST_NOTES)
        self.taken_places: dict[str, Place | None] = {}  # up to which `take` has handed out each stream
        self._room = threading.Condition()
        self._batch: Batch | None = None
        self._unfinished: dict[str, bytes] = {}
        self._places: dict[str, Place | None] = {}  # None while lines are being added
        self._read_s = -math.inf
        self._is_closed = self._has_gap = False

    @property
    def has_lines(self) -> bool:
        return self._batch is not None

    @property
    def is_full(self) -> bool:
        batch, most_bytes = self._batch, _FULL_BYTES if self.has_started else BACKLOG_BYTES
        return batch is not None and sum(e.size_bytes for e in list(batch.streams.values())) >= most_bytes

    def add(self, text: bytes, stream: str = "", written_s: float | None = None) -> None:
        """Any piece of text; a line waits here for its end. Blocks while too much is yet to be analysed."""
        lines, newline, rest = (self._unfinished.get(stream, b"") + text).rpartition(b"\n")
        self._unfinished[stream] = rest[-_LONGEST_LINE_BYTES:]
        if not newline:
            return
        with self._room:
            self._room.wait_for(lambda: self._is_closed or not self.is_full)
            at_s = self.clock() if written_s is None else written_s
            packed = self._stream(stream, at_s)
            if has_hint(lines[-_TAIL_BYTES:]) or has_hint(lines):
                assert self._batch
                self._batch.latest_s = max(self._batch.latest_s, at_s)
                self.last_line_s = at_s if self.has_started else None
                if self._has_gap:
                    lines, self._has_gap = _HOLE + lines, False
            packed.add(lines + newline)
            self._places[stream] = None

    def reached(self, stream: str, position: dict[str, Any]) -> None:
        """Where the reader would go on after all that it has added."""
        with self._room:
            self._places[stream] = Place(position, self._unfinished.get(stream, b"").decode("latin-1"))

    def resume(self, stream: str) -> dict[str, Any] | None:
        """The position that an earlier watch had reached."""
        if not (saved := self.saved.streams.get(stream)):
            return None
        self._unfinished[stream] = saved.place.unfinished.encode("latin-1")
        self.reached(stream, saved.place.position)
        return saved.place.position

    def start_afresh(self, stream: str, is_new_log: bool) -> None:
        """The next text does not follow from the last. A new log has no use for an earlier watch's lines."""
        self._unfinished[stream] = b""
        if is_new_log:
            self.saved.streams.pop(stream, None)

    def tell_status(self, status: HostStatus) -> None:
        self.clock_ahead_s = status.now.replace(tzinfo=UTC).timestamp() - self.clock()
        self.status = status

    def note_loss(self, text: str, goes_on: bool = False) -> None:
        """The jobs in hand may have ended in the missing lines, so they must not be taken for stalled.

        One that had stalled before keeps its alarm, and so does one after which nothing more is written.
        """
        lost_s, why = self.loss or (-math.inf, None)
        is_news = not (goes_on and why == text and self.clock() - lost_s < _SAME_LOSS_S)
        self.loss = self.clock(), text
        if not is_news:
            return
        self.losses += 1
        self.notes.append(text)
        self._has_gap = not (goes_on or self.has_stalled_jobs)
        if goes_on and not self.has_stalled_jobs:
            with self._room:
                for stream in self._unfinished:
                    self._stream(stream, -math.inf).add(_HOLE)

    def caught_up(self) -> None:
        """All that the log holds by now has been added."""
        self.problem, self.has_started, self._read_s = None, True, self.clock()

    def take(self) -> Batch | None:
        with self._room:
            batch, self._batch, self.taken_places = self._batch, None, dict(self._places)
            self._room.notify_all()
        return batch

    def _stream(self, name: str, at_s: float) -> Packed:
        self._batch = self._batch or Batch({}, self._read_s, at_s)
        return self._batch.streams.setdefault(name, Packed())

    def close(self) -> None:
        with self._room:
            self._is_closed = True
            self._room.notify_all()
