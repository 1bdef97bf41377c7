"""Make one host's log from its files."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import polars as pl

from gapscope.logs.join.clocks import on_one_wall_clock, without_wild_readings
from gapscope.logs.join.daemons import by_daemon
from gapscope.logs.join.notes import Assembly, warnings_about
from gapscope.logs.join.provers import by_prover
from gapscope.logs.join.repeats import without_overlaps, without_repeats
from gapscope.logs.join.rotation import forwards, in_order
from gapscope.logs.join.segment import OVERLAP_SECONDS, Segment, chained, twins
from gapscope.logs.join.streams import by_stream, joined
from gapscope.logs.parse.events import END_SEQ, Daemon, Events, Notes, Origin
from gapscope.logs.parse.lines import TEARABLE, TIMING_MARKER, last_start, read_line
from gapscope.logs.parse.parsed_file import ParsedFile
from gapscope.logs.parse.reader import MAX_EXAMPLES, read_file, source_at, too_many_lines
from gapscope.logs.parse.refusals import EmptyLogError, no_log_in
from gapscope.logs.parse.tables import combined, frame_of
from gapscope.logs.read.blocks import Block, read_ahead
from gapscope.logs.read.limits import MAX_LINES
from gapscope.logs.read.markers import provers
from gapscope.logs.read.paths import STDIN, Found, expand, name_of, rotation_rank
from gapscope.logs.read.source import NotALogError, Source
from gapscope.util.errors import GapscopeError

OnProgress = Callable[[int, int | None], None]
# Fewer shared events than this could be two small pieces of a log that has both streams.
_MIN_TWINS = 5


def read_events(
    paths: Sequence[Path], *, keep_text: bool = False, on_progress: OnProgress | None = None
) -> Events:
    """Read one host's log from files, folders or `-` for standard input.

    Rotated files are put in order by what they hold, and stdout and stderr saved apart are joined.
    Repeated lines are read once. Where daemons share a file, each one's lines come after the other's.
    `on_progress` gets the bytes read and their total, which is None for a pipe.
    """
    return _assembled(*_read_files(paths, keep_text, on_progress))


def read_texts(texts: Mapping[str, Iterable[bytes]]) -> Events:
    """The same for files that are in memory, by name. One that holds no line of a prover is left out."""
    parts, refusals = list[ParsedFile](), list[NotALogError]()
    for name, pieces in texts.items():
        source = source_at(Path(name))
        source.name = name
        try:
            parts.append(read_file(source, source.blocks_of(iter(pieces))))
        except NotALogError as refusal:
            refusals.append(refusal)
    if not parts:
        raise refusals[0] if refusals else EmptyLogError("The log is empty.")
    return _assembled(parts, [])


def _assembled(parts: list[ParsedFile], left_out: list[str]) -> Events:
    if sum(part.lines_read for part in parts) > MAX_LINES:
        raise too_many_lines()
    if len(parts) > 1 and any(part.loose_end for part in parts):
        _mend_junctions(parts)
    files = [_segment(source, part) for source, part in enumerate(parts)]
    assembly, logs, daemons, first_seq = Assembly(), list[Segment](), list[Daemon](), 0
    for name, segments in by_prover(by_daemon(files, [part.writers for part in parts])):
        logs.append(_one_daemons_log(segments, assembly))
        daemons.append(Daemon(first_seq, first_seq + logs[-1].end, name))
        first_seq += logs[-1].end
    log, daemons[-1] = chained(logs), daemons[-1]._replace(end_seq=END_SEQ)
    hosts = set[str]().union(*(part.hosts for part in parts))
    notes = Notes(
        lines_read=sum(part.lines_read for part in parts),
        torn_repaired=sum(part.torn_repaired for part in parts),
        unreadable=sum(part.unreadable for part in parts),
        examples=[example for part in parts for example in part.examples][:MAX_EXAMPLES],
        streams_joined=assembly.streams_joined,
        host=next(iter(hosts)) if len(hosts) == 1 else None,
        writer=parts[-1].writers.names[parts[-1].writers.commonest],
        hosts=sorted(hosts),
        writers=[name for part in parts for name in part.writers.names],
        warnings=left_out + warnings_about(parts, daemons, assembly, log),
    )
    return Events(log.tables, [Origin(part.name, part.numbers, part.texts) for part in parts], notes, daemons)


def _read_files(
    paths: Sequence[Path], keep_text: bool, on_progress: OnProgress | None
) -> tuple[list[ParsedFile], list[str]]:
    """The files that are logs, and a warning for each named file that is none."""
    files = sorted(expand(paths), key=lambda found: rotation_rank(found.path))
    done, total = 0, _total_bytes(files)

    def blocks_of(source: Source) -> Iterator[Block]:
        # A thread that waits on a pipe could not be interrupted.
        for block in read_ahead(source.blocks()) if total else source.blocks():
            yield block
            if on_progress:
                on_progress(done + source.bytes_read, total)

    parts, refusals = list[ParsedFile](), list[NotALogError]()
    for file in files:
        source = source_at(file.path)
        try:
            parts.append(read_file(source, blocks_of(source), keep_text=keep_text))
        except NotALogError as refusal:
            if file.folder is None or len(files) == 1 or source.damage:
                refusals.append(refusal)
        done += source.bytes_read
    telling = [refusal for refusal in refusals if not isinstance(refusal, EmptyLogError)]
    if not parts:
        if not paths:
            raise GapscopeError(
                f"No log was given. Give a {provers()} log, a folder of logs, or - for a pipe."
            )
        raise next(iter(telling + refusals), no_log_in(name_of(paths[0])))
    return parts, [f"A file was left out: {refusal}" for refusal in telling]


def _total_bytes(files: list[Found]) -> int | None:
    if any(file.path == STDIN or not file.path.is_file() for file in files):
        return None
    return sum(file.path.stat().st_size for file in files)


def _segment(source: int, part: ParsedFile) -> Segment:
    number, tables = pl.Series("source", [source], pl.UInt16), {}
    for name, table in part.tables.items():
        tables[name] = table.hstack([table["slot"].alias("seq"), number.new_from_index(0, table.height)])
    return Segment(tables, rotation_rank(part.path))


def _one_daemons_log(files: list[Segment], assembly: Assembly) -> Segment:
    faults, count = assembly.faults, sum(file.count for file in files)
    segments = [without_repeats(part) for file in files for part in by_stream(forwards(file))]
    assembly.repeats += count - sum(segment.count for segment in segments)
    segments = [without_wild_readings(segment, faults) for segment in segments]
    outs = [segment for segment in segments if segment.has_stdout and not segment.has_stderr]
    errs = [segment for segment in segments if segment.has_stderr and not segment.has_stdout]
    others = [segment for segment in segments if segment not in outs + errs]
    if outs and errs:
        tried = replace(assembly)
        out, err = (_in_one_piece(stream, tried) for stream in (outs, errs))
        if not any(other.has_stdout for other in others) or twins(out, err).height >= _MIN_TWINS:
            segments = [*others, joined(out, err, faults)]
            assembly.repeats, assembly.streams_joined = tried.repeats, True
    return on_one_wall_clock(_in_one_piece(segments, assembly), faults)


def _in_one_piece(segments: list[Segment], assembly: Assembly) -> Segment:
    if len(segments) == 1:
        return segments[0]
    pieces = without_overlaps(in_order(segments))
    log = without_repeats(chained(pieces))
    assembly.repeats += sum(segment.count for segment in segments) - log.count
    if log.count == sum(piece.count for piece in pieces):
        timed = [(piece, piece.times) for piece in pieces if piece.times]
        assembly.files_overlap |= any(
            (a_times[1] - b_times[0]).total_seconds() > OVERLAP_SECONDS and not b.carries_on(a)
            for (a, a_times), (b, b_times) in pairwise(timed)
        )
    return log


def _mend_junctions(parts: list[ParsedFile]) -> None:
    """Finish the lines that begin in one file and end in the next."""
    part_of = {forwards(_segment(source, part)): part for source, part in enumerate(parts)}
    ordered = [part_of[segment] for segment in in_order(list(part_of))]
    for before, after in pairwise(ordered):
        _mend(before, after)


def _mend(before: ParsedFile, after: ParsedFile) -> None:
    tear = before.loose_end
    if tear is None:
        return
    cut_text, first = tear.text, next(iter(after.opening), "")
    is_tear = not tear.is_whole_line
    for line in after.opening if is_tear else [first]:
        if TEARABLE.search(line) or (not is_tear and last_start(line)):
            break
        whole = tear.completed_by(line)
        if whole and whole.kind:
            before.forget(2 * tear.index, 2 * tear.index + tear.is_whole_line)
            row = frame_of(whole.kind, [{"slot": 2 * tear.index, **whole.row}])
            old = before.tables.get(whole.kind.name)
            before.tables[whole.kind.name] = row if old is None else combined([old, row], "slot")
            if before.texts:
                before.texts.mended[2 * tear.index] = tear.text[whole.start :]
            if TIMING_MARKER.search(cut_text) and not read_line(cut_text):
                before.uncount(tear.number)
            if TIMING_MARKER.search(line):
                after.uncount(1)
            return
