"""Decide which files are one host's log, from a look at each one's head and tail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum, auto
from functools import cached_property
from itertools import combinations
from pathlib import Path

from gapscope.core.errors import GapscopeError
from gapscope.ingest.blocks import Block
from gapscope.ingest.limits import MIB
from gapscope.ingest.paths import STDIN, Found, expand, name_of, rotation_family
from gapscope.ingest.source import NotALogError, Source
from gapscope.parse.notes import OVERLAP_SECONDS
from gapscope.parse.reader import read_part
from gapscope.parse.refusals import no_log_in
from gapscope.parse.rotation import forwards, overlap
from gapscope.parse.stretch import INVERSION_MS, Stretch, twins

_EDGE_BYTES = 1 << 15
# How far to look for the first cuzk line, and to decompress in search of the last.
_SEARCH_BYTES = 64 * MIB
_UNPACK_BYTES = 16 * MIB
# With no job in common, offsets this close still mean that one file carries on from another.
_JUNCTION_MS = 60_000
# Two estimates of when the engine started that differ by less than this are of one start.
_EPOCH_MS = 50


class _Reason(IntEnum):
    """Why two files may be one host's, the best reason first."""

    SAME_HOST_NAME = auto()
    ROTATED_NAME = auto()
    CONTINUES = auto()
    TWIN_STREAMS = auto()  # stdout and stderr that tell of the same events
    SAME_SUBFOLDER = auto()
    TWO_STREAMS = auto()


@dataclass(eq=False)
class _Peek:
    """An edge is empty where the file is no log, cannot be read twice, or is too long to unpack."""

    file: Found
    head: Stretch
    tail: Stretch
    host: str | None = None
    is_faulty: bool = False  # reading it will say why, so it must not be skipped

    @property
    def streams(self) -> tuple[bool, bool]:
        return self.head.has_stdout or self.tail.has_stdout, self.head.has_stderr or self.tail.has_stderr

    @property
    def times(self) -> tuple[datetime, datetime] | None:
        known = [time for edge in (self.head, self.tail) for time in edge.times or ()]
        return (min(known), max(known)) if known else None

    @cached_property
    def family(self) -> Path:
        return rotation_family(self.file.path)

    @cached_property
    def epochs_ms(self) -> list[float]:
        """When the engine started, by the head and by the tail."""
        found = []
        for edge in (self.head, self.tail):
            ties = twins(edge, edge)
            if ties.height:
                starts = (ties["time"].dt.epoch("ms") - ties["offset_ms"]).sort()
                found.append(starts[len(starts) // 2])
        return found


def group_by_host(paths: Sequence[Path]) -> list[list[Path]]:
    """The files of each host's log, in the order in which the hosts were first named."""
    files = expand(paths)
    if len(files) == 1:
        return [[files[0].path]]
    peeks = [peek for peek in map(_peek, files) if peek.head.tables or peek.is_faulty or not peek.file.folder]
    for path in paths:
        if path != STDIN and path.is_dir() and not any(peek.file.path.is_relative_to(path) for peek in peeks):
            raise no_log_in(name_of(path))
    group_of = {peek: [peek] for peek in peeks}
    for (reason, *_), a, b in sorted(_links(peeks), key=lambda link: link[0]):
        ours, theirs = group_of[a], group_of[b]
        if ours is theirs:
            continue
        is_paired = reason in (_Reason.TWIN_STREAMS, _Reason.TWO_STREAMS) and any(
            one.streams == other.streams for one in ours for other in theirs
        )
        if not is_paired and not any(_clash(one, other) for one in ours for other in theirs):
            ours += theirs
            group_of.update(dict.fromkeys(theirs, ours))
    groups = dict[int, list[Path]]()
    for peek in peeks:
        groups.setdefault(id(group_of[peek]), []).append(peek.file.path)
    return list(groups.values())


def _links(peeks: list[_Peek]) -> Iterator[tuple[tuple[_Reason, int, bool, int], _Peek, _Peek]]:
    """Pairs that may be one host's, each with a key that sorts the likeliest first."""
    for (first, a), (second, b) in combinations(enumerate(peeks), 2):
        is_near = a.file.path.parent == b.file.path.parent
        are_two_streams = {a.streams, b.streams} == {(True, False), (False, True)}
        twin_count = len(a.head.twin_keys & b.head.twin_keys) if are_two_streams else 0
        if a.host and a.host == b.host:
            reason = _Reason.SAME_HOST_NAME
        elif a.family == b.family:
            reason = _Reason.ROTATED_NAME
        elif _continues(a, b) or _continues(b, a):
            reason = _Reason.CONTINUES
        elif are_two_streams:
            reason = _Reason.TWIN_STREAMS if twin_count else _Reason.TWO_STREAMS
        elif is_near and a.file.folder not in (None, a.file.path.parent) and a.head.tables and b.head.tables:
            reason = _Reason.SAME_SUBFOLDER
        else:
            continue
        yield (reason, -twin_count, not is_near, second - first), a, b


def _continues(a: _Peek, b: _Peek) -> bool:
    """Whether b takes up, in mid-run, the run that a has."""
    if not a.head.tables or not b.head.tables or b.head.begins_a_run:
        return False
    if a.times and b.times and a.times[0] > b.times[0]:
        return False
    if a.epochs_ms and b.epochs_ms:
        return abs(a.epochs_ms[-1] - b.epochs_ms[0]) < _EPOCH_MS
    shares_a_job = not a.tail.jobs.isdisjoint(b.head.jobs)
    if a.tail.offsets and b.head.offsets:
        gap_ms = b.head.offsets[0] - a.tail.offsets[1]
        if shares_a_job:
            return gap_ms > -INVERSION_MS or _repeats(a, b)
        return 0 <= gap_ms < _JUNCTION_MS and b.head.offsets[0] > _JUNCTION_MS
    return shares_a_job and a.streams == b.streams


def _clash(a: _Peek, b: _Peek) -> bool:
    """Whether two files cannot be one daemon's."""
    if a.host and b.host and a.host != b.host:
        return True
    if not a.times or not b.times:
        return False
    shared = min(a.times[1], b.times[1]) - max(a.times[0], b.times[0])
    return shared.total_seconds() > OVERLAP_SECONDS and not (_repeats(a, b) or _repeats(b, a))


def _repeats(a: _Peek, b: _Peek) -> bool:
    """Whether b holds some of a's own lines."""
    if any(edge.tables and b.head.tables and overlap(edge, b.head) for edge in (a.head, a.tail)):
        return True
    # The shared lines may lie between the edges. Then it is the same start of the engine, seen twice.
    return not b.head.begins_a_run and any(
        abs(x - y) < _EPOCH_MS for x in a.epochs_ms for y in b.epochs_ms[:1]
    )


def _peek(file: Found) -> _Peek:
    peek = _Peek(file, Stretch({}), Stretch({}))
    if file.path != STDIN and file.path.is_file():
        try:
            _read_edges(peek)
        except GapscopeError as problem:
            peek.is_faulty = not isinstance(problem, NotALogError)
    return peek


def _read_edges(peek: _Peek) -> None:
    source, seen, last = Source(peek.file.path), 0, list[Block]()
    for block in source.blocks(_EDGE_BYTES):
        seen += len(block.data)
        last = [*last[-1:], block]
        if not peek.head.tables and (b"cuzk_" in block.data.lower() or b"TIMELINE," in block.data):
            peek.head, peek.host = _edge(source, [block])
        enough = _SEARCH_BYTES if not peek.head.tables else 0 if source.can_skip else _UNPACK_BYTES
        if seen > enough:
            skip_bytes = max(source.path.stat().st_size - _EDGE_BYTES, 0)
            last = list(Source(source.path).blocks(_EDGE_BYTES, skip_bytes)) if source.can_skip else []
            break
    peek.tail, _ = _edge(source, last)
    peek.is_faulty = bool(source.damage)
    if not peek.head.tables:
        peek.head = peek.tail


def _edge(source: Source, blocks: list[Block]) -> tuple[Stretch, str | None]:
    try:
        part = read_part(source, blocks)
    except NotALogError:
        return Stretch({}), None
    tables = {name: table.rename({"slot": "seq"}) for name, table in part.tables.items()}
    return forwards(Stretch(tables)), min(part.hosts, default=None)
