"""Logs in files. A file is known by its content, not its name, so rotation of any kind cannot fool it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from gapscope.core.errors import GapscopeError
from gapscope.remote import lines, overlap
from gapscope.remote.chunks import SUMMED_BYTES, Cut, Replaced, line_end, read_chunks, request_chunk
from gapscope.remote.listing import Listing, RemoteFile, list_files
from gapscope.remote.packed import unpack
from gapscope.remote.shell import CommandFailed
from gapscope.remote.source import Transfer

_PROBE_BYTES = 1 << 20
_MOST_LISTINGS = 4
_MOST_VANISHED = 50


@dataclass(frozen=True)
class Files:
    patterns: tuple[str, ...]
    open_as: tuple[str, ...] = ()  # /proc links to the same log, for when it has been deleted

    @property
    def label(self) -> str:
        return " and ".join(self.patterns)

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


class _Pass:
    def __init__(self, source: Files, transfer: Transfer) -> None:
        self._source, self._transfer = source, transfer
        self._shell, self._copy = transfer.shell, transfer.copy
        self._bookmarks = [Bookmark(**stored) for stored in self._copy.position.get("files", ())]
        self._since_s = self._copy.position.get("since_s", transfer.since_s)
        self._sums: dict[tuple[str, int], str] = {}
        self._done_bytes = self._total_bytes = 0
        self._has_lost_a_file = False

    def run(self) -> bytes:
        inodes = {mark.inode for mark in self._bookmarks if mark.inode and not mark.packed_bytes}
        listing = list_files(self._shell, (*self._source.open_as, *self._source.patterns), inodes)
        self._complain_about(listing)
        families = [[file for file in family if file.size_bytes] for family in listing.families]
        strays = [file for file in listing.strays if self._bookmark_of(file)]
        files = strays + [file for family in families for file in family]
        growing = [family[-1] for family in families if family] or strays
        marks = [self._bookmark_of(file) for file in files]
        self._close_vanished([mark for mark in marks if mark])
        unread_bytes = [self._unread_bytes(file, mark) for file, mark in zip(files, marks, strict=True)]
        self._total_bytes = max(1, sum(unread_bytes))
        for file in files:
            self._read_file(file, is_growing=file in growing and not file.is_packed)
        self._checkpoint()
        return b"".join(self._kept(mark.unfinished) for mark in self._bookmarks)

    def _complain_about(self, listing: Listing) -> None:
        label = self._source.label
        if listing.forbidden:
            raise GapscopeError(
                f"this user may not read {listing.forbidden[0]}. Add --sudo, or log in as root."
            )
        if listing.files or any(self._bookmark_of(file) for file in listing.strays):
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
        for mark in vanished:
            if mark.inode is not None and mark.offset:
                self._has_lost_a_file = True
                self._copy.add_text(self._kept(mark.unfinished))
                if mark is self._bookmarks[-1]:
                    self._transfer.note(
                        "the log was truncated or removed after the last fetch; lines written between that "
                        "fetch and then are no longer on the host"
                    )
            mark.inode, mark.unfinished = None, ""
        forgotten = vanished[:-_MOST_VANISHED] + [mark for mark in vanished if not mark.offset]
        self._bookmarks = [mark for mark in self._bookmarks if mark not in forgotten]

    def _unread_bytes(self, file: RemoteFile, mark: Bookmark | None) -> int:
        if not mark:
            return file.size_bytes
        return file.size_bytes * (not mark.packed_bytes) if file.is_packed else file.size_bytes - mark.offset

    def _read_file(self, file: RemoteFile, is_growing: bool) -> None:
        mark = self._bookmark_of(file)
        if mark and file.is_packed and mark.packed_bytes == file.size_bytes:
            return
        if not mark and self._since_s and file.modified_s < self._since_s:
            return
        if (size_bytes := self._text_size(file)) is None:
            return
        if is_growing:
            end = line_end(self._shell, file, size_bytes)
        else:
            end = Cut(size_bytes, self._sum(file, size_bytes))
        if not mark:
            start = min(self._start_of(file, size_bytes), end.offset)
            mark = Bookmark(file.head_sum, start, self._sum(file, start))
            self._skip_known_lines(file, mark, end)
            self._bookmarks.append(mark)
        mark.inode, mark.head_sum = file.inode, file.head_sum
        self._read_up_to(file, mark, end)
        mark.packed_bytes = file.size_bytes if file.is_packed else mark.packed_bytes
        loose_bytes = size_bytes - mark.offset
        loose = self._shell.ask("part", file.path, mark.offset, loose_bytes) if loose_bytes > 0 else b""
        mark.unfinished = loose.decode("latin-1") if self._kept(loose.decode("latin-1")) else ""
        self._checkpoint()

    def _read_up_to(self, file: RemoteFile, mark: Bookmark, end: Cut) -> None:
        def take(packed: Iterator[bytes], stop: Cut) -> None:
            self._copy.add_packed(packed)
            self._done_bytes += file.size_bytes if file.is_packed else stop.offset - mark.offset
            (mark.offset, mark.tail_sum), mark.unfinished = stop, ""
            self._checkpoint()
            self._transfer.report_share(min(1, self._done_bytes / self._total_bytes))

        read_chunks(self._shell, file, Cut(mark.offset, mark.tail_sum), end, self._transfer.pattern, take)

    def _skip_known_lines(self, file: RemoteFile, mark: Bookmark, end: Cut) -> None:
        """A trimmed log, or an early copy of one, fits no bookmark and yet starts with saved lines."""
        has_twin = any(other.head_sum == file.head_sum for other in self._bookmarks)
        if not (self._has_lost_a_file or has_twin) or end.offset <= mark.offset:
            return
        span = (file.path, mark.offset, min(end.offset, mark.offset + _PROBE_BYTES), self._transfer.pattern)
        opening = b"".join(unpack(self._shell.stream("opening", *span, overlap.PROOF_BYTES)))
        if len(opening) < overlap.PROOF_BYTES or not lines.matches(lines.DAEMON, opening):
            return
        with self._copy.text() as known:
            if (found := overlap.find(known, opening)) is None:
                return
            known.seek(found)
            start = Cut(mark.offset, mark.tail_sum)
            packed = request_chunk(self._shell, file, start, end, self._transfer.pattern)
            for text in overlap.after_common_lines(unpack(packed), known):
                self._copy.add_text(text)
        mark.offset, mark.tail_sum = end

    def _text_size(self, file: RemoteFile) -> int | None:
        if not file.is_packed:
            return file.size_bytes
        try:
            return int(self._shell.ask("unpacked_size", file.path))
        except CommandFailed as failure:
            self._transfer.note(f"left out {file.path}, which the host cannot unpack ({failure.complaint})")
            return None

    def _start_of(self, file: RemoteFile, size_bytes: int) -> int:
        if not self._since_s:
            return 0
        moment = datetime.fromtimestamp(self._since_s, UTC).strftime("%Y-%m-%dT%H:%M:%S")
        offset = int(self._shell.ask("offset_of_time", file.path, size_bytes, moment))
        if offset < 0:
            self._transfer.note(f"{file.path} has no timestamps for --since to go by, so all of it was taken")
        return max(0, offset)

    def _sum(self, file: RemoteFile, end: int) -> str:
        if (file.path, end) not in self._sums:
            self._sums[file.path, end] = self._shell.ask("sums_before", file.path, end).decode().strip()
        return self._sums[file.path, end]

    def _kept(self, unfinished: str) -> bytes:
        line = unfinished.encode("latin-1")
        return line + b"\n" if line and lines.matches(self._transfer.pattern, line) else b""

    def _checkpoint(self) -> None:
        self._copy.checkpoint({"since_s": self._since_s, "files": [asdict(mark) for mark in self._bookmarks]})
