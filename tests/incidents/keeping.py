"""The ways in which a host keeps a prover's lines."""

import os
from datetime import UTC, datetime
from typing import NamedTuple


class Line(NamedTuple):
    time: datetime  # by the host's clock
    text: str
    stream: str
    writer: str


# For a line, the file that it goes to and how it stands there; or None.
FORMS = {
    "both streams": lambda line: ("prover.log", line.text),
    "two files": lambda line: (f"prover.{line.stream}.log", line.text),
    "stdout": lambda line: ("prover.log", line.text) if line.stream == "stdout" else None,
    "stderr": lambda line: ("prover.log", line.text) if line.stream == "stderr" else None,
    "journal": lambda line: ("prover.log", f"{line.time:%b %d %H:%M:%S} rig {line.writer}: {line.text}"),
}


def keep(lines, form, folder, clock_ahead, rotated_at=0):
    """Writes the files, each dated at its last line by the true clock. Earlier lines go to NAME.1."""
    files = {}
    for row, line in enumerate(lines):
        if kept := FORMS[form](line):
            name = f"{kept[0]}.1" if row < rotated_at else kept[0]
            files.setdefault(folder / name, []).append((line.time - clock_ahead, kept[1]))
    for path, own in files.items():
        path.write_text("".join(f"{text}\n" for _, text in own))
        os.utime(path, (own[-1][0].replace(tzinfo=UTC).timestamp(),) * 2)
    return list(files)
