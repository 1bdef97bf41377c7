"""Copy the program's output to ours and to its log. Run as a script: tee.py LOG UNTIL_NS.

This is a process of its own so that it outlives gapscope: a program whose output nobody reads is killed
by its next write. For the same reason it reads on when neither copy can be written.
"""

import os
import select
import sys
import time
from contextlib import suppress


def _write(file: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(file, data) :]
        except BlockingIOError:
            select.select([], [file], [])


def copy(log_path: str, until_ns: int) -> None:
    """The log ends at the first line's end after `until_ns`, on the monotonic clock."""
    log, is_saving, is_mid_line = None, bool(log_path), False
    while data := os.read(0, 1 << 16):
        saved = data
        if is_saving and time.monotonic_ns() >= until_ns:
            rest, newline, _ = data.partition(b"\n")
            saved, is_saving = (rest + newline, not newline) if is_mid_line else (b"", False)
        elif not is_saving:
            saved = b""
        try:
            if saved:
                log = log or os.open(log_path, os.O_WRONLY | os.O_APPEND)
                _write(log, saved)
                is_mid_line = not saved.endswith(b"\n")
        except OSError as problem:
            is_saving = False
            message = f"cannot write {log_path}: {problem.strerror}. The log ends here. The program runs on."
            with suppress(OSError):
                _write(2, os.fsencode(f"gapscope: {message}\n"))
        with suppress(OSError):
            _write(1, data)


if __name__ == "__main__":
    copy(sys.argv[1], int(sys.argv[2]))
