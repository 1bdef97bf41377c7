"""A log's older files. A job that hung before a rotation shows only in those."""

from contextlib import suppress
from pathlib import Path

from gapscope.logs.read.rotated import oldest_first, rotated_name


def rotations_of(log: Path, is_dated: bool = False) -> list[Path]:
    """Those beside it, oldest first. A log that is named as a rotation has none, unless it `is_dated`."""
    own, written_ns = rotated_name(log.name), dict[Path, int]()
    if own.live != log.name and not is_dated:
        return []
    with suppress(OSError):
        for path in log.parent.iterdir():
            name = rotated_name(path.name)
            if name.live == own.live and name.rank < own.rank:
                with suppress(OSError):  # it is being rotated
                    if path.is_file() and (status := path.stat()).st_size:
                        written_ns[path] = status.st_mtime_ns
    return oldest_first(written_ns, str, written_ns.__getitem__)
