"""Decide which files are one host's log, from a look at each one's head and tail."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum, auto
from functools import cached_property
from itertools import combinations
from pathlib import Path

from gapscope.logs.join.repeats import repeat_of
from gapscope.logs.join.rotation import forwards
from gapscope.logs.join.segment import INVERSION_MS, JUNCTION_MS, OVERLAP_SECONDS, Segment, twins
from gapscope.logs.parse.reader import read_file, source_at
from gapscope.logs.parse.refusals import no_log_in
from gapscope.logs.read.blocks import Block
from gapscope.logs.read.limits import MIB
from gapscope.logs.read.markers import find_sign
from gapscope.logs.read.overlap import overlap
from gapscope.logs.read.paths import STDIN, Found, expand, name_of, rotation_family
from gapscope.logs.read.source import NotALogError, Source
from gapscope.util.errors import GapscopeError

_EDGE_BYTES = 1 << 15
_OPENING_BYTES = 512
# How far to look for the first line of a prover, and to decompress in search of the last.
_SEARCH_BYTES = 64 * MIB
_UNPACK_BYTES = 16 * MIB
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
class _Preview:
    """An edge is empty where the file is no log, cannot be read twice, or is too long to unpack."""

    file: Found
    head: Segment
    tail: Segment
    host: str | None = None
    opening: bytes = b""
    ending: bytes = b""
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


def group_by_host(paths: Sequence[Path], by_host_name: bool = True) -> list[list[Path]]:
    """The files of each host's log, in the order in which the hosts were first named.

    Without `by_host_name`, separate captures from one host stay apart.
    """
    files = expand(paths)
    if len(files) == 1:
        return [[files[0].path]]
    previews = [
        preview
        for preview in map(_preview, files)
        if preview.head.tables or preview.is_faulty or not preview.file.folder
    ]
    for path in paths:
        if (
            path != STDIN
            and path.is_dir()
            and not any(preview.file.path.is_relative_to(path) for preview in previews)
        ):
            raise no_log_in(name_of(path))
    group_of = {preview: [preview] for preview in previews}
    for (reason, *_), a, b in sorted(_links(previews, by_host_name), key=lambda link: link[0]):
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
    for preview in previews:
        groups.setdefault(id(group_of[preview]), []).append(preview.file.path)
    return list(groups.values())


def _links(
    previews: list[_Preview], by_host_name: bool
) -> Iterator[tuple[tuple[_Reason, int, bool, int], _Preview, _Preview]]:
    """Pairs that may be one host's, each with a key that sorts the likeliest first."""
    for (first, a), (second, b) in combinations(enumerate(previews), 2):
        is_near = a.file.path.parent == b.file.path.parent
        are_two_streams = {a.streams, b.streams} == {(True, False), (False, True)}
        twin_count = len(a.head.twin_keys & b.head.twin_keys) if are_two_streams else 0
        if by_host_name and a.host and a.host == b.host:
            reason = _Reason.SAME_HOST_NAME
        elif a.family == b.family:
            reason = _Reason.ROTATED_NAME
        elif _continues(a, b) or _continues(b, a) or _is_earlier_copy(a, b):
            reason = _Reason.CONTINUES
        elif are_two_streams:
            reason = _Reason.TWIN_STREAMS if twin_count else _Reason.TWO_STREAMS
        elif is_near and a.file.folder not in (None, a.file.path.parent) and a.head.tables and b.head.tables:
            reason = _Reason.SAME_SUBFOLDER
        else:
            continue
        yield (reason, -twin_count, not is_near, second - first), a, b


def _continues(a: _Preview, b: _Preview) -> bool:
    """Whether b takes up, in mid-run, the run that a has."""
    if not a.head.tables or not b.head.tables or b.head.begins_a_run:
        return False
    if b.head.carries_on(a.tail):
        return True
    if a.times and b.times and a.times[0] > b.times[0]:
        return False
    if a.epochs_ms and b.epochs_ms:
        return abs(a.epochs_ms[-1] - b.epochs_ms[0]) < _EPOCH_MS
    shares_a_job = not a.tail.jobs.isdisjoint(b.head.jobs)
    if a.tail.offsets and b.head.offsets:
        gap_ms = b.head.offsets[0] - a.tail.offsets[1]
        if shares_a_job:
            return gap_ms > -INVERSION_MS or _repeats(a, b)
        return 0 <= gap_ms < JUNCTION_MS and b.head.offsets[0] > JUNCTION_MS
    return shares_a_job and a.streams == b.streams


def _clash(a: _Preview, b: _Preview) -> bool:
    """Whether two files cannot be one daemon's."""
    if a.host and b.host and a.host != b.host:
        return True
    if not a.times or not b.times:
        return False
    shared = min(a.times[1], b.times[1]) - max(a.times[0], b.times[0])
    if shared.total_seconds() <= OVERLAP_SECONDS or _is_earlier_copy(a, b):
        return False
    return not any(_follows_a_clock_step(*pair) or _repeats(*pair) for pair in ((a, b), (b, a)))


def _follows_a_clock_step(a: _Preview, b: _Preview) -> bool:
    """Whether b takes up a's work although their times overlap."""
    if a.family != b.family or b.head.begins_a_run:
        return b.head.carries_on(a.tail)
    if a.tail.offsets and b.head.offsets:
        return -INVERSION_MS < b.head.offsets[0] - a.tail.offsets[1] < JUNCTION_MS
    return b.head.first_job in a.tail.jobs


def _is_earlier_copy(a: _Preview, b: _Preview) -> bool:
    """Whether one file is the beginning of the other. Files that are equal are left to their names."""
    if not a.head.tables or not b.head.tables or a.opening != b.opening or a.ending == b.ending:
        return False
    with suppress(GapscopeError):
        return overlap(_text_of(a.file.path), _text_of(b.file.path)).is_nested
    return False


def _text_of(path: Path) -> Iterator[bytes]:
    return (block.data for block in source_at(path).blocks() if block.data)


def _repeats(a: _Preview, b: _Preview) -> bool:
    """Whether b holds some of a's own lines."""
    if any(edge.tables and b.head.tables and repeat_of(edge, b.head) for edge in (a.head, a.tail)):
        return True
    # The shared lines may lie between the edges. Then it is the same start of the engine, seen twice.
    return not b.head.begins_a_run and any(
        abs(x - y) < _EPOCH_MS for x in a.epochs_ms for y in b.epochs_ms[:1]
    )


def _preview(file: Found) -> _Preview:
    preview = _Preview(file, Segment({}), Segment({}))
    if file.path != STDIN and file.path.is_file():
        try:
            _read_edges(preview)
        except GapscopeError as problem:
            preview.is_faulty = not isinstance(problem, NotALogError)
    return preview


def _read_edges(preview: _Preview) -> None:
    source, seen, last = source_at(preview.file.path), 0, list[Block]()
    for block in source.blocks(_EDGE_BYTES):
        seen += len(block.data)
        last = [*last[-1:], block]
        if not preview.head.tables and find_sign(block.data) >= 0:
            preview.head, preview.host = _edge(source, [block])
        enough = _SEARCH_BYTES if not preview.head.tables else 0 if source.can_skip else _UNPACK_BYTES
        if seen > enough:
            skip_bytes = max(source.path.stat().st_size - _EDGE_BYTES, 0)
            last = list(source_at(source.path).blocks(_EDGE_BYTES, skip_bytes)) if source.can_skip else []
            break
    preview.tail, _ = _edge(source, last)
    preview.is_faulty, preview.opening = bool(source.damage), source.head[:_OPENING_BYTES]
    # Where the end is out of reach, the size stands for it.
    preview.ending = (
        b"".join(block.data for block in last)[-_OPENING_BYTES:] or b"%d" % source.path.stat().st_size
    )
    if not preview.head.tables:
        preview.head = preview.tail


def _edge(source: Source, blocks: list[Block]) -> tuple[Segment, str | None]:
    try:
        part = read_file(source, blocks)
    except NotALogError:
        return Segment({}), None
    tables = {name: table.rename({"slot": "seq"}) for name, table in part.tables.items()}
    return forwards(Segment(tables)), min(part.hosts, default=None)
