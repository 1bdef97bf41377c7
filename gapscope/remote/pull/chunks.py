"""Reading a stretch of a file in chunks, each checked on the host and each a place to resume from."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from gapscope.remote.pull.listing import RemoteFile
from gapscope.remote.ssh.shell import CommandFailed, Shell

SUMMED_BYTES = 4096  # WINDOW in host.sh
_REPLACED_STATUS = 75
# Chunks double from the first size to the largest, which packs to well under a channel's window.
_FIRST_CHUNK_BYTES = 1 << 20
_LARGEST_CHUNK_BYTES = 32 << 20
_WORTH_A_SECOND_SHELL_BYTES = 64 << 20


class Replaced(Exception):
    """The file was rotated or truncated after it was listed."""


class Cut(NamedTuple):
    offset: int
    tail_sum: str  # of the bytes that lead up to it


def line_end(shell: Shell, file: RemoteFile, near: int) -> Cut:
    offset, tail_sum = shell.ask("line_end", file.path, near).decode().splitlines()
    return Cut(int(offset), tail_sum)


def request_chunk(shell: Shell, file: RemoteFile, start: Cut, end: Cut, pattern: bytes) -> Iterator[bytes]:
    """The kept lines, gzipped. After reading, the host confirms that it is still the file that was listed."""
    head = Cut(SUMMED_BYTES if file.is_packed else min(file.size_bytes, SUMMED_BYTES), file.head_sum)
    checks: list[int | str] = [*(start if start.offset else head), *(() if file.is_packed else end)]
    packed = shell.stream("send_checked", file.path, start.offset, end.offset, pattern, file.inode, *checks)

    def checked() -> Iterator[bytes]:
        try:
            yield from packed
        except CommandFailed as failure:
            if failure.status == _REPLACED_STATUS:
                raise Replaced from failure
            raise

    return checked()


def confirm_unchanged(shell: Shell, file: RemoteFile, start: Cut, end: Cut) -> None:
    """Raises Replaced unless it is still the file that was listed."""
    deque(request_chunk(shell, file, start, end, b"^$"), maxlen=0)


def read_chunks(
    shell: Shell,
    file: RemoteFile,
    start: Cut,
    end: Cut,
    pattern: bytes,
    take: Callable[[Iterator[bytes], Cut], None],
) -> None:
    """Hand each chunk and its end to `take`, in order.

    gzip on the host sets the pace, so on a large file a second shell packs the next chunk meanwhile.
    """
    is_large = not file.is_packed and end.offset - start.offset > _WORTH_A_SECOND_SHELL_BYTES
    idle = deque([shell, *([twin] if is_large and (twin := shell.twin()) else [])])
    asked: deque[tuple[Shell, Iterator[bytes], Cut]] = deque()
    chunk_bytes = end.offset if file.is_packed else _FIRST_CHUNK_BYTES  # an archive cannot be entered midway
    try:
        while asked or start.offset < end.offset:
            while idle and start.offset < end.offset:
                lane, near = idle.popleft(), start.offset + chunk_bytes
                stop = line_end(lane, file, near) if near < end.offset else end
                if stop.offset <= start.offset:
                    raise Replaced
                asked.append((lane, request_chunk(lane, file, start, stop, pattern), stop))
                start, chunk_bytes = stop, min(2 * chunk_bytes, _LARGEST_CHUNK_BYTES)
            lane, packed, stop = asked.popleft()
            take(packed, stop)
            idle.append(lane)
    except Replaced:
        for _, packed, _ in asked:  # the shells are used again, so no reply may be left unread
            with suppress(Replaced):
                deque(packed, maxlen=0)
        raise
