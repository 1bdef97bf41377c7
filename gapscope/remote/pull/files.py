"""Logs in files. A file is known by its content, not its name, so rotation of any kind cannot fool it."""

import io
import posixpath
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

from gapscope.logs.read.overlap import overlap
from gapscope.remote.pull import lines, startup
from gapscope.remote.pull.chunks import (
    SUMMED_BYTES,
    Cut,
    Replaced,
    confirm_unchanged,
    line_end,
    read_chunks,
    request_chunk,
)
from gapscope.remote.pull.listing import Listing, RemoteFile, list_files, search_around
from gapscope.remote.pull.packed import unpack, whole_lines
from gapscope.remote.pull.record import Location
from gapscope.remote.pull.source import Transfer
from gapscope.remote.ssh.shell import CommandFailed
from gapscope.util.errors import GapscopeError

_PROBE_BYTES = 1 << 20
_OPENING_BYTES = 4096  # fewer equal bytes could be another run that began the same way
_MOST_LISTINGS = 4
_MOST_VANISHED = 50
_QUOTED_CHARACTERS = 200


@dataclass(frozen=True)
class Files:
    patterns: tuple[str, ...]
    open_as: tuple[str, ...] = ()  # /proc links to the same log, for when it has been deleted
    was_found: bool = False  # by the search, rather than named by the user

    @property
    def label(self) -> str:
        return " and ".join(self.patterns)

    @property
    def location(self) -> Location:
        return Location("files", self.patterns)

    def pull(self, transfer: Transfer) -> bytes:
        for _ in range(_MOST_LISTINGS):
            try:
                return _Pass(self, transfer).run()
            except Replaced:
                transfer.copy.rewind()
        raise GapscopeError(f"{self.label} keeps being replaced while it is read. Fetch again to resume.")


@dataclass(eq=False)
class Bookmark:
    """How far one file has been read. It fits any file that has the same bytes at both checksums."""

    head_sum: str
    offset: int
    tail_sum: str
    inode: int | None = None  # None once no file on the host fits
    packed_bytes: int | None = None  # the size of the archive that it was read to its end in
    unfinished: str = ""  # the bytes after `offset` that had no newline yet, as Latin-1
    is_live: bool = False  # it was the newest file of its log, so lines may have followed

    @property
    def cut(self) -> Cut:
        return Cut(self.offset, self.tail_sum)

    def move_to(self, cut: Cut) -> None:
        (self.offset, self.tail_sum), self.unfinished = cut, ""


@dataclass
class _Position:
    """How a fetch of files is stored in the fetch record."""

    since_s: int | None
    files: list[Bookmark] = field(default_factory=list)


@dataclass
class _Tail:
    """A file that ends inside a line."""

    file: RemoteFile
    mark: Bookmark
    size_bytes: int
    is_new: bool  # this fetch read some of the file


def _blocks(text: io.BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: text.read(_PROBE_BYTES), b"")


class _Pass:
    def __init__(self, source: Files, transfer: Transfer) -> None:
        self._source, self._transfer = source, transfer
        self._shell, self._copy = transfer.shell, transfer.copy
        position = self._copy.position_as(_Position) or _Position(transfer.since_s)
        self._bookmarks, self._since_s = position.files, position.since_s
        self._sums: dict[tuple[str, int], str] = {}
        self._done_bytes = self._total_bytes = 0
        self._has_lost_a_file, self._had_lines = False, self._copy.lines > 0

    def run(self) -> bytes:
        listing, strays = self._list()
        families = [self._without_copies(family) for family in listing.families] or [[]]
        # A renamed file does not show whose it was, unless there is only one log.
        logs = [strays + families[0]] if len(families) == 1 else [*([file] for file in strays), *families]
        marks = {file: self._bookmark_of(file) for log in logs for file in log}
        self._close_vanished([mark for mark in marks.values() if mark])
        self._total_bytes = max(1, sum(self._unread_bytes(file, mark) for file, mark in marks.items()))
        # Of a glob's many matches, the old ones are deleted in time, and that loses nothing.
        newest = logs[-len(self._source.patterns) :]
        unfinished = [self._read_log(log, is_live=log in newest) for log in logs]
        self._checkpoint()
        return b"".join(map(self._kept, unfinished)).removesuffix(b"\n")

    def _list(self) -> tuple[Listing, list[RemoteFile]]:
        """Also the files that were fetched before and now have a name that no rotation gives."""
        patterns = (*self._source.open_as, *self._source.patterns)
        inodes = {mark.inode for mark in self._bookmarks if mark.inode and not mark.packed_bytes}
        listing = list_files(self._shell, patterns, inodes)
        strays = [file for file in listing.strays if self._bookmark_of(file)]
        if any(mark not in map(self._bookmark_of, (*listing.files[::-1], *strays)) for mark in self._live()):
            around = (f for each in self._source.patterns for f in search_around(self._shell, each, inodes))
            if moved := [file for file in around if self._bookmark_of(file)]:
                folders = {posixpath.dirname(file.path) for file in moved}
                listing = list_files(self._shell, patterns, inodes, folders)
                listed = {file.inode for file in listing.files}
                strays = list({f.inode: f for f in (*moved, *strays) if f.inode not in listed}.values())
        self._complain_about(listing, strays)
        return listing, sorted(strays, key=lambda file: file.modified_s)

    def _live(self) -> list[Bookmark]:
        return [mark for mark in self._bookmarks if mark.is_live and mark.inode is not None and mark.offset]

    def _without_copies(self, family: list[RemoteFile]) -> list[RemoteFile]:
        """Until copytruncate has done copying, the rotation is only the start of the log."""
        files = [file for file in family if file.size_bytes]
        if len(files) < 2 or files[-1].is_packed:
            return files
        return [file for file in files[:-1] if not self._is_start_of(files[-1], file)] + files[-1:]

    def _is_start_of(self, log: RemoteFile, file: RemoteFile) -> bool:
        size = file.size_bytes
        may_be = size <= log.size_bytes and (size < SUMMED_BYTES or file.head_sum == log.head_sum)
        return may_be and not file.is_packed and self._sum(file, size) == self._sum(log, size)

    def _complain_about(self, listing: Listing, strays: list[RemoteFile]) -> None:
        label = self._source.label
        if listing.forbidden:
            raise GapscopeError(
                f"this user may not read {listing.forbidden[0]}. Add --sudo, or log in as root."
            )
        for path in listing.withheld:
            self._transfer.note(f"left out {path}, which this user may not read; add --sudo to take it")
        if listing.files or strays:
            return
        if listing.special:
            raise GapscopeError(
                f"{listing.special[0]} is not a plain file. Name a log, or a glob such as DIR/*.log."
            )
        if label.isdecimal():
            raise GapscopeError(f"there is no file {label} on the host. If that is a port, write -p {label}.")
        raise GapscopeError(f"there is no {label} on the host. Check the path, or leave it out to search.")

    def _bookmark_of(self, file: RemoteFile) -> Bookmark | None:
        """The furthest one that fits. A short one is checked by its tail alone, which is all of it."""
        alike = [m for m in self._bookmarks if m.head_sum == file.head_sum or 0 < m.offset < SUMMED_BYTES]
        if file.is_packed:
            for mark in alike:
                if (mark.head_sum, mark.packed_bytes) == (file.head_sum, file.size_bytes):
                    return mark
        if ends := sorted({mark.offset for mark in alike if (file.path, mark.offset) not in self._sums}):
            sums = self._shell.ask("sums_before", file.path, *ends).decode().splitlines()
            self._sums.update(zip(((file.path, end) for end in ends), sums, strict=True))
        fitting = (mark for mark in alike if self._sums[file.path, mark.offset] == mark.tail_sum)
        return max(fitting, key=lambda mark: mark.offset, default=None)

    def _close_vanished(self, present: list[Bookmark]) -> None:
        vanished = [mark for mark in self._bookmarks if mark not in present]
        if any(mark in vanished for mark in self._live()):
            self._transfer.note_loss(
                "the log was truncated, removed or moved far after the last fetch, and no copy was found; "
                "any lines written between that fetch and then are missing"
            )
        for mark in vanished:
            if mark.inode is not None and mark.offset:
                self._has_lost_a_file = True
                self._copy.add_text(self._kept(mark.unfinished))
            mark.inode, mark.unfinished, mark.is_live = None, "", False
        forgotten = vanished[:-_MOST_VANISHED] + [mark for mark in vanished if not mark.offset]
        self._bookmarks = [mark for mark in self._bookmarks if mark not in forgotten]

    def _unread_bytes(self, file: RemoteFile, mark: Bookmark | None) -> int:
        if not mark:
            return file.size_bytes
        if file.is_packed:
            return 0 if mark.packed_bytes else file.size_bytes
        return file.size_bytes - mark.offset

    def _read_log(self, files: list[RemoteFile], is_live: bool) -> str:
        """Returns the line that the newest file ends in, if that is unfinished."""
        tails: list[_Tail] = []
        since_s = self._since_s
        marks = [self._bookmark_of(file) for file in files]
        for number, file in enumerate(files):
            lines_before = self._copy.lines
            # A log that earlier fetches have added to has its start-up lines already.
            is_first = not (self._had_lines and any(marks))
            if mark := self._read_file(file, tails, since_s, files[:number] if is_first else None):
                if self._copy.lines > lines_before or (self._had_lines and marks[number]):
                    since_s = None  # later files are wanted from their first line
                mark.is_live = is_live and file is files[-1]
            if self._copy.lines > lines_before and not marks[number] and any(marks[number + 1 :]):
                self._transfer.note(
                    f"{file.path} seems older than lines that were saved before, but was added after them; "
                    f"to have all in order, delete {self._copy.path} and fetch again"
                )
        return "".join(tail.mark.unfinished for tail in tails)

    def _read_file(
        self, file: RemoteFile, tails: list[_Tail], since_s: int | None, earlier: list[RemoteFile] | None
    ) -> Bookmark | None:
        """Up to its last line end. `tails` are the pieces of a line that earlier files left unfinished.

        If `since_s` cuts the log, its start-up lines are looked for here and in the `earlier` files.
        """
        mark = self._bookmark_of(file)
        tails[:] = [tail for tail in tails if tail.mark is not mark]  # the same file under a second name
        if mark and file.is_packed and mark.packed_bytes == file.size_bytes and not mark.unfinished:
            self._leave_out(tails)
            return mark
        if not mark and self._since_s and file.modified_s < self._since_s:
            return None
        if (size_bytes := self._text_size(file)) is None:
            if not (tails and tails[-1].file.head_sum == file.head_sum):  # or it is just being packed
                self._leave_out(tails)
            return None
        is_read = mark and mark.offset == size_bytes
        end = mark.cut if mark and is_read else line_end(self._shell, file, size_bytes)
        offset_before = mark and mark.offset
        if not mark:
            start = min(self._start_of(file, size_bytes, since_s), end.offset) if since_s else 0
            if since_s and earlier is not None and start < end.offset:
                self._copy.add_text(self._startup_lines(earlier, file, start))
            mark = Bookmark(file.head_sum, start, self._sum(file, start), is_live=True)
            self._skip_known_lines(file, mark, end)
            self._bookmarks.append(mark)
        mark.inode, mark.head_sum = file.inode, file.head_sum
        if tails and end.offset:
            if not mark.offset:
                self._join(tails, file, mark)
            self._leave_out(tails, is_news=not offset_before)
        self._read_up_to(file, mark, end)
        mark.packed_bytes = file.size_bytes if file.is_packed else mark.packed_bytes
        if (loose_bytes := size_bytes - mark.offset) > 0:
            mark.unfinished = self._shell.ask("part", file.path, mark.offset, loose_bytes).decode("latin-1")
            tails.append(_Tail(file, mark, size_bytes, is_new=mark.offset != offset_before))
        self._checkpoint()
        return mark

    def _join(self, tails: list[_Tail], file: RemoteFile, mark: Bookmark) -> None:
        """Finish the line with the start of `file`, unless that is a line of its own."""
        begun = "".join(tail.mark.unfinished for tail in tails)
        rest = self._shell.ask("first_line", file.path)
        if not rest.endswith(b"\n") or b"\0" in rest:
            return
        if lines.matches(lines.DAEMON, rest) and lines.matches(lines.DAEMON, begun.encode("latin-1")):
            return
        start = Cut(len(rest), self._sum(file, len(rest)))
        ends = [Cut(tail.size_bytes, self._sum(tail.file, tail.size_bytes)) for tail in tails]
        confirm_unchanged(self._shell, file, mark.cut, start)
        for tail, end in zip(tails, ends, strict=True):
            confirm_unchanged(self._shell, tail.file, tail.mark.cut, end)
        self._copy.add_text(self._kept(begun + rest[:-1].decode("latin-1")))
        for tail, end in zip(tails, ends, strict=True):
            tail.mark.move_to(end)
        mark.move_to(start)
        tails.clear()

    def _leave_out(self, tails: list[_Tail], is_news: bool = False) -> None:
        """A cut line would be read with a wrong number at its end. It is saved if it is ever finished."""
        begun = "".join(tail.mark.unfinished for tail in tails)
        if self._kept(begun) and (is_news or any(tail.is_new for tail in tails)):
            self._transfer.note_loss(
                f"{tails[-1].file.path} ends inside a line, and the next file does not finish it, so lines "
                f"may be missing there; left out the piece: {begun[-_QUOTED_CHARACTERS:]}"
            )
        for tail in tails:
            tail.mark.unfinished = ""
        tails.clear()

    def _read_up_to(self, file: RemoteFile, mark: Bookmark, end: Cut) -> None:
        def take(packed: Iterator[bytes], stop: Cut) -> None:
            self._copy.add_packed(packed)
            self._done_bytes += file.size_bytes if file.is_packed else stop.offset - mark.offset
            mark.move_to(stop)
            self._checkpoint()
            self._transfer.report_share(min(1, self._done_bytes / self._total_bytes))

        read_chunks(self._shell, file, mark.cut, end, self._transfer.pattern, take)

    def _skip_known_lines(self, file: RemoteFile, mark: Bookmark, end: Cut) -> None:
        """A trimmed log, or an early copy of one, fits no bookmark and yet starts with saved lines."""
        has_twin = any(other.head_sum == file.head_sum for other in self._bookmarks)
        if not (self._has_lost_a_file or has_twin) or end.offset <= mark.offset:
            return
        span = (file.path, mark.offset, min(end.offset, mark.offset + _PROBE_BYTES), self._transfer.pattern)
        opening = b"".join(unpack(self._shell.stream("opening", *span, _OPENING_BYTES)))
        if len(opening) < _OPENING_BYTES or not lines.matches(lines.DAEMON, opening):
            return
        with self._copy.text() as saved:
            if not overlap(_blocks(saved), [opening], opening).size_bytes:
                return
            saved.seek(0)
            packed = request_chunk(self._shell, file, mark.cut, end, self._transfer.pattern)
            for text in overlap(_blocks(saved), whole_lines(unpack(packed)), opening).rest:
                self._copy.add_text(text)
        mark.move_to(end)

    def _startup_lines(self, earlier: list[RemoteFile], file: RemoteFile, end: int) -> bytes:
        if lines.matches(
            startup.FIRST_LINE, self._shell.ask("part", file.path, end, 512).partition(b"\n")[0]
        ):
            return b""
        found = b""
        for each in (file, *reversed(earlier)):
            if size_bytes := end if each is file else self._text_size(each):
                packed = self._shell.stream("send_kept", each.path, 0, size_bytes, startup.PATTERN)
                found = b"".join(unpack(packed)) + found
            if lines.matches(startup.FIRST_LINE, found):
                break
        return startup.of_last_run(found.split(b"\n"))

    def _text_size(self, file: RemoteFile) -> int | None:
        if not file.is_packed:
            return file.size_bytes
        try:
            return int(self._shell.ask("unpacked_size", file.path))
        except CommandFailed as failure:
            self._transfer.note(f"left out {file.path}, which the host cannot unpack ({failure.complaint})")
            return None

    def _start_of(self, file: RemoteFile, size_bytes: int, since_s: int) -> int:
        moment = datetime.fromtimestamp(since_s, UTC).strftime("%Y-%m-%dT%H:%M:%S")
        offset = int(self._shell.ask("offset_of_time", file.path, size_bytes, moment))
        if offset < 0:
            self._transfer.note(
                f"{file.path} has no timestamps that --since can go by, so all of it was taken"
            )
        return max(0, offset)

    def _sum(self, file: RemoteFile, end: int) -> str:
        if (file.path, end) not in self._sums:
            self._sums[file.path, end] = self._shell.ask("sums_before", file.path, end).decode().strip()
        return self._sums[file.path, end]

    def _kept(self, unfinished: str) -> bytes:
        line = unfinished.encode("latin-1")
        return line + b"\n" if line and lines.matches(self._transfer.pattern, line) else b""

    def _checkpoint(self) -> None:
        self._copy.checkpoint(asdict(_Position(self._since_s, self._bookmarks)))
